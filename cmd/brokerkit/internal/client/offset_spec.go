package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/brokerkit/brokerkit/cmd/brokerkit/internal/cli"
)

const offsetSpecSyntax = "earliest, latest, an offset, -N for N before the end, a time such as 2026-01-31T08:00:00Z, or an age such as 15m"

// An offsetSpec says how to choose an offset in each of several partitions. The help calls it POSITION.
type offsetSpec struct {
	kind offsetSpecKind
	// n is an offset, a distance from the end, or Unix milliseconds.
	n int64
}

type offsetSpecKind int

const (
	atStart offsetSpecKind = iota
	atOffset
	beforeEnd
	atTime
)

// countsRecords reports whether the spec is -N, which consume takes for a number of records.
func (spec offsetSpec) countsRecords() bool { return spec.kind == beforeEnd && spec.n > 0 }

func parseOffsetSpec(flag, text string) (offsetSpec, error) {
	switch strings.ToLower(text) {
	case "earliest":
		return offsetSpec{kind: atStart}, nil
	case "latest":
		return offsetSpec{kind: beforeEnd}, nil
	}
	if n, err := strconv.ParseUint(strings.TrimPrefix(text, "-"), 10, 63); err == nil {
		if text[0] == '-' {
			return offsetSpec{beforeEnd, int64(n)}, nil
		}
		return offsetSpec{atOffset, int64(n)}, nil
	}
	// Negative times have other meanings in Kafka's protocol.
	if t, err := time.Parse(time.RFC3339, text); err == nil {
		return offsetSpec{atTime, max(t.UnixMilli(), 0)}, nil
	}
	if age, err := time.ParseDuration(text); err == nil && age >= 0 {
		return offsetSpec{atTime, max(time.Now().Add(-age).UnixMilli(), 0)}, nil
	}
	return offsetSpec{}, cli.Usagef("--%s is %q, and must be %s", flag, text, offsetSpecSyntax)
}

// An offsetRange is a partition's start and end offsets, and the offset between them that an offsetSpec
// chose.
type offsetRange struct{ start, at, end int64 }

// resolveOffsets returns the range of each selected partition, with the offset that spec stands for in it.
func (s *session) resolveOffsets(ctx context.Context, sel selection, spec offsetSpec) (map[partition]offsetRange, error) {
	return s.resolveOffsetsWith(ctx, sel, spec, func(partition, int64) (int64, error) { return 0, kerr.OffsetNotAvailable })
}

// resolveOffsetsWith is resolveOffsets, but asks findEnd for the end of each partition whose leader does
// not know it yet.
func (s *session) resolveOffsetsWith(ctx context.Context, sel selection, spec offsetSpec, findEnd func(tp partition, start int64) (int64, error)) (map[partition]offsetRange, error) {
	partitions, err := s.partitions(ctx, sel)
	if err != nil {
		return nil, err
	}
	for _, tp := range sortedPartitions(partitions) {
		if partitions[tp].Leader < 0 {
			return nil, refusal("partition "+tp.String(), kerr.LeaderNotAvailable, "it has no leader")
		}
	}
	const earliest, latest = -2, -1
	times := []int64{earliest, latest}
	if spec.kind == atTime {
		times = append(times, spec.n)
	}
	found := map[partition][]int64{}
	for _, millis := range times {
		listed, err := s.admin.ListOffsetsAfterMilli(ctx, millis, sel.topics()...)
		for tp := range partitions {
			o, ok := listed.Lookup(tp.Topic, tp.Partition)
			if millis == latest && errors.Is(o.Err, kerr.OffsetNotAvailable) {
				o.Offset, o.Err = findEnd(tp, found[tp][0])
			}
			if !ok || o.Err != nil { // the failures of partitions that were not selected do not matter
				return nil, refusal("partition "+tp.String(), cmp.Or[error](o.Err, err, kerr.UnknownTopicOrPartition), "")
			}
			found[tp] = append(found[tp], o.Offset)
		}
	}
	ranges := map[partition]offsetRange{}
	for _, tp := range sortedPartitions(found) {
		rng := offsetRange{found[tp][0], found[tp][0], found[tp][1]}
		switch spec.kind {
		case atOffset:
			rng.at = spec.n
			if rng.at < rng.start || rng.at > rng.end {
				return nil, fmt.Errorf("offset %d is outside partition %v, which runs from %d to %d", rng.at, tp, rng.start, rng.end)
			}
		case beforeEnd:
			rng.at = max(rng.start, rng.end-spec.n)
		case atTime:
			rng.at = found[tp][2]
		}
		ranges[tp] = rng
	}
	return ranges, nil
}
