package assignor

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kbin"
)

// The "consumer" protocol, which a coordinator relays as opaque bytes:
//
//	subscription  version:int16 topics:[string] userData:bytes
//	              owned:partitions (v1) generation:int32 (v2) rack:string (v3)
//	assignment    version:int16 assigned:partitions userData:bytes
//	partitions    [topic:string [int32]]
//
// Versions only ever add fields at the end.
const protocolVersion = 3

// EncodeSubscription returns the metadata that m sends in JoinGroup. ID and
// InstanceID are not part of it. Equal members give equal bytes, whatever the
// order of their lists, since a coordinator rebalances when the bytes change.
func EncodeSubscription(m Member) ([]byte, error) {
	topics := sortedSet(m.Topics)
	if err := checkLengths("subscription", topics, slices.Collect(maps.Keys(m.Owned)), []string{m.Rack}); err != nil {
		return nil, err
	}
	b := kbin.AppendInt16(nil, protocolVersion)
	b = kbin.AppendArrayLen(b, len(topics))
	for _, topic := range topics {
		b = kbin.AppendString(b, topic)
	}
	b = kbin.AppendNullableBytes(b, m.UserData)
	b = appendPartitions(b, sortedLists(m.Owned))
	b = kbin.AppendInt32(b, m.Generation)
	if m.Rack == "" {
		return kbin.AppendNullableString(b, nil), nil
	}
	return kbin.AppendString(b, m.Rack), nil
}

// DecodeSubscription reads a member's JoinGroup metadata, leaving ID and
// InstanceID for the caller to set. The result shares no memory with data.
//
// Some clients send fewer fields than their version promises, so any field after
// the topics may be missing; a missing generation is [NoGeneration]. Of a newer
// version, the known fields are read. A field cut short is [ErrMalformed].
func DecodeSubscription(data []byte) (Member, error) {
	r := kbin.Reader{Src: bytes.Clone(data)} // backs every string of the result
	version := r.Int16()
	has := func(since int16) bool { return version >= since && len(r.Src) > 0 }

	m := Member{Generation: NoGeneration}
	if n := r.ArrayLen(); n > 0 {
		m.Topics = make([]string, 0, min(int(n), len(r.Src)/2))
		for ; n > 0 && r.Ok(); n-- {
			m.Topics = append(m.Topics, r.UnsafeString())
		}
	}
	if has(0) {
		m.UserData = bytes.Clone(r.NullableBytes())
	}
	if has(1) {
		m.Owned = readPartitions(&r)
	}
	if has(2) {
		m.Generation = r.Int32()
	}
	if has(3) {
		if rack := r.UnsafeNullableString(); rack != nil {
			m.Rack = *rack
		}
	}
	if err := checkDecoded("subscription", &r, version, len(data)); err != nil {
		return Member{}, err
	}
	return m, nil
}

// EncodeAssignment returns the bytes that carry a share in SyncGroup.
func EncodeAssignment(s Share) ([]byte, error) {
	lists := sortedLists(s.Partitions)
	size := 2 + 4 + 4 + len(s.UserData)
	for _, list := range lists {
		if len(list.topic) > math.MaxInt16 {
			return nil, checkLengths("assignment", []string{list.topic})
		}
		size += 2 + len(list.topic) + 4 + 4*len(list.partitions)
	}
	b := kbin.AppendInt16(make([]byte, 0, size), protocolVersion)
	b = appendPartitions(b, lists)
	return kbin.AppendNullableBytes(b, s.UserData), nil
}

// DecodeAssignment reads what [EncodeAssignment] wrote, as leniently as
// [DecodeSubscription]. No bytes at all are an empty share: a coordinator sends
// that to a member whom the leader left out.
func DecodeAssignment(data []byte) (Share, error) {
	if len(data) == 0 {
		return Share{}, nil
	}
	r := kbin.Reader{Src: bytes.Clone(data)} // backs every string of the result
	version := r.Int16()
	s := Share{Partitions: readPartitions(&r)}
	if len(r.Src) > 0 {
		s.UserData = bytes.Clone(r.NullableBytes())
	}
	if err := checkDecoded("assignment", &r, version, len(data)); err != nil {
		return Share{}, err
	}
	return s, nil
}

func checkLengths(what string, lists ...[]string) error {
	for _, list := range lists {
		for _, s := range list {
			if len(s) > math.MaxInt16 {
				return fmt.Errorf("assignor: %w %s: name %.20q... is longer than %d bytes", ErrMalformed, what, s, math.MaxInt16)
			}
		}
	}
	return nil
}

func checkDecoded(what string, r *kbin.Reader, version int16, size int) error {
	switch {
	case version < 0:
		return fmt.Errorf("assignor: %w %s: version %d", ErrMalformed, what, version)
	case !r.Ok():
		return fmt.Errorf("assignor: %w %s: a field runs past the end of its %d bytes", ErrMalformed, what, size)
	}
	return nil
}

type partitionList struct {
	topic      string
	partitions []int32
}

func sortedLists(byTopic map[string][]int32) []partitionList {
	lists := make([]partitionList, 0, len(byTopic))
	for topic, partitions := range byTopic {
		if !slices.IsSorted(partitions) {
			partitions = slices.Sorted(slices.Values(partitions))
		}
		if len(partitions) > 0 {
			lists = append(lists, partitionList{topic, partitions})
		}
	}
	slices.SortFunc(lists, func(a, b partitionList) int { return strings.Compare(a.topic, b.topic) })
	return lists
}

func appendPartitions(b []byte, lists []partitionList) []byte {
	b = kbin.AppendArrayLen(b, len(lists))
	for _, list := range lists {
		b = kbin.AppendString(b, list.topic)
		b = kbin.AppendArrayLen(b, len(list.partitions))
		for _, p := range list.partitions {
			b = kbin.AppendInt32(b, p)
		}
	}
	return b
}

// scanPartitions passes each topic of a partition list to visit, with its
// partitions still encoded. Both are views of the reader's bytes.
func scanPartitions(r *kbin.Reader, visit func(topic string, partitions []byte)) {
	for n := r.ArrayLen(); n > 0; n-- {
		topic := r.UnsafeString()
		partitions := r.Span(4 * int(max(r.ArrayLen(), 0)))
		if !r.Ok() {
			return
		}
		visit(topic, partitions)
	}
}

// readPartitions returns nil for an empty list. The keys are views of the
// reader's bytes.
func readPartitions(r *kbin.Reader) map[string][]int32 {
	var topics, total int
	ahead := *r
	scanPartitions(r, func(_ string, partitions []byte) {
		if len(partitions) > 0 {
			topics++
			total += len(partitions) / 4
		}
	})
	if total == 0 {
		return nil
	}
	byTopic, all := make(map[string][]int32, topics), make([]int32, total)
	scanPartitions(&ahead, func(topic string, partitions []byte) {
		n := len(partitions) / 4
		if n == 0 {
			return
		}
		list := all[:n:n]
		all = all[n:]
		for i := range list {
			list[i] = int32At(partitions, i)
		}
		if earlier, ok := byTopic[topic]; ok {
			list = append(earlier, list...)
		}
		byTopic[topic] = list
	})
	return byTopic
}

func int32At(b []byte, i int) int32 { return int32(binary.BigEndian.Uint32(b[4*i:])) }
