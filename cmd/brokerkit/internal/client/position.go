package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/cmd/brokerkit/internal/cli"
)

type partition = brokerkit.TopicPartition

func sorted[V any](m map[partition]V) []partition {
	return slices.SortedFunc(maps.Keys(m), partition.Compare)
}

// A selection maps topics to some of their partitions, or to nil for all.
type selection map[string][]int32

// parseSelection reads arguments of the form TOPIC or TOPIC:0,1,2.
func parseSelection(args []string) (selection, error) {
	chosen := selection{}
	for _, arg := range args {
		topic, list, some := strings.Cut(arg, ":")
		if _, twice := chosen[topic]; twice {
			return nil, cli.Usagef("the topic %q is named twice; list its partitions together, as in %[1]s:0,1", topic)
		}
		chosen[topic] = nil
		for number := range strings.SplitSeq(list, ",") {
			n, err := strconv.ParseUint(number, 10, 31)
			if topic == "" || some && err != nil {
				return nil, cli.Usagef("%q is not TOPIC or TOPIC:PARTITION[,...]", arg)
			}
			if some {
				chosen[topic] = append(chosen[topic], int32(n))
			}
		}
	}
	return chosen, nil
}

func (sel selection) topics() []string { return slices.Sorted(maps.Keys(sel)) }

func (sel selection) wholeTopics() bool {
	return !slices.ContainsFunc(sel.topics(), func(topic string) bool { return sel[topic] != nil })
}

// partitions describes those selected, which must exist. An empty selection is every one.
func (s *session) partitions(ctx context.Context, sel selection) (map[partition]kadm.PartitionDetail, error) {
	m, err := s.metadata(ctx, sel.topics()...)
	if err != nil {
		return nil, err
	}
	found := map[partition]kadm.PartitionDetail{}
	for _, t := range m.Topics.Sorted() {
		numbers := sel[t.Topic]
		if numbers == nil {
			numbers = t.Partitions.Numbers()
		}
		for _, n := range numbers {
			p, ok := t.Partitions[n]
			if !ok {
				return nil, noSuchPartition(t.Topic, n, len(t.Partitions))
			}
			found[partition{Topic: t.Topic, Partition: n}] = p
		}
	}
	return found, nil
}

func noSuchPartition(topic string, n int32, count int) error {
	return fmt.Errorf("topic %s has no partition %d: its last is %d", topic, n, count-1)
}

const positionSyntax = "earliest, latest, an offset, -N for N before the end, a time such as 2026-01-31T08:00:00Z, or an age such as 15m"

// A position is a place in each of several partitions.
type position struct {
	kind positionKind
	// n is an offset, a distance from the end, or Unix milliseconds.
	n int64
}

type positionKind int

const (
	atStart positionKind = iota
	atOffset
	beforeEnd
	atTime
)

func parsePosition(flag, text string) (position, error) {
	switch strings.ToLower(text) {
	case "earliest":
		return position{kind: atStart}, nil
	case "latest":
		return position{kind: beforeEnd}, nil
	}
	if n, err := strconv.ParseUint(strings.TrimPrefix(text, "-"), 10, 63); err == nil {
		if text[0] == '-' {
			return position{beforeEnd, int64(n)}, nil
		}
		return position{atOffset, int64(n)}, nil
	}
	// Negative times have other meanings in Kafka's protocol.
	if t, err := time.Parse(time.RFC3339, text); err == nil {
		return position{atTime, max(t.UnixMilli(), 0)}, nil
	}
	if age, err := time.ParseDuration(text); err == nil && age >= 0 {
		return position{atTime, max(time.Now().Add(-age).UnixMilli(), 0)}, nil
	}
	return position{}, cli.Usagef("--%s is %q, and must be %s", flag, text, positionSyntax)
}

// A span is what one partition holds, and the offset in it that a position stands for.
type span struct{ start, at, end int64 }

// locate finds a position in each selected partition.
func (s *session) locate(ctx context.Context, sel selection, pos position) (map[partition]span, error) {
	return s.locateWith(ctx, sel, pos, func(partition, int64) (int64, error) { return 0, kerr.OffsetNotAvailable })
}

// locateWith asks findEnd for the end of each partition whose leader does not know it yet.
func (s *session) locateWith(ctx context.Context, sel selection, pos position, findEnd func(tp partition, start int64) (int64, error)) (map[partition]span, error) {
	partitions, err := s.partitions(ctx, sel)
	if err != nil {
		return nil, err
	}
	for _, tp := range sorted(partitions) {
		if partitions[tp].Leader < 0 {
			return nil, refusal("partition "+tp.String(), kerr.LeaderNotAvailable, "it has no leader")
		}
	}
	const earliest, latest = -2, -1
	times := []int64{earliest, latest}
	if pos.kind == atTime {
		times = append(times, pos.n)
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
	spans := map[partition]span{}
	for _, tp := range sorted(found) {
		sp := span{found[tp][0], found[tp][0], found[tp][1]}
		switch pos.kind {
		case atOffset:
			sp.at = pos.n
			if sp.at < sp.start || sp.at > sp.end {
				return nil, fmt.Errorf("offset %d is outside partition %v, which runs from %d to %d", sp.at, tp, sp.start, sp.end)
			}
		case beforeEnd:
			sp.at = max(sp.start, sp.end-pos.n)
		case atTime:
			sp.at = found[tp][2]
		}
		spans[tp] = sp
	}
	return spans, nil
}
