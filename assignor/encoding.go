package assignor

import (
	"bytes"
	"fmt"
	"maps"
	"math"
	"slices"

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
	r := kbin.Reader{Src: bytes.Clone(data)} // backs the result's strings and user data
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
		m.UserData = slices.Clip(r.NullableBytes())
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
	return encodeAssignment(sortedLists(s.Partitions), s.UserData)
}

// EncodePlan returns [EncodeAssignment] of every share, by member id. It is much
// faster where shares have many topics, since it sorts their names only once.
func EncodePlan(plan Plan) (map[string][]byte, error) {
	var (
		encoded = make(map[string][]byte, len(plan.Members))
		order   topicOrder
	)
	for id, share := range plan.Members {
		b, err := encodeAssignment(order.lists(share.Partitions), share.UserData)
		if err != nil {
			return nil, fmt.Errorf("%w, in the share of %q", err, id)
		}
		encoded[id] = b
	}
	return encoded, nil
}

func encodeAssignment(lists []partitionList, userData []byte) ([]byte, error) {
	size := 2 + 4 + 4 + len(userData)
	for _, list := range lists {
		if len(list.topic) > math.MaxInt16 {
			return nil, checkLengths("assignment", []string{list.topic})
		}
		size += 2 + len(list.topic) + 4 + 4*len(list.partitions)
	}
	b := kbin.AppendInt16(make([]byte, 0, size), protocolVersion)
	b = appendPartitions(b, lists)
	return kbin.AppendNullableBytes(b, userData), nil
}

// DecodeAssignment reads what [EncodeAssignment] wrote, as leniently as
// [DecodeSubscription]. No bytes at all are an empty share: a coordinator sends
// that to a member whom the leader left out.
func DecodeAssignment(data []byte) (Share, error) {
	if len(data) == 0 {
		return Share{}, nil
	}
	r := kbin.Reader{Src: bytes.Clone(data)} // backs the result's strings and user data
	version := r.Int16()
	s := Share{Partitions: readPartitions(&r)}
	if len(r.Src) > 0 {
		s.UserData = slices.Clip(r.NullableBytes())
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
				return fmt.Errorf("%w %s: name %.20q... is longer than %d bytes", ErrMalformed, what, s, math.MaxInt16)
			}
		}
	}
	return nil
}

func checkDecoded(what string, r *kbin.Reader, version int16, size int) error {
	switch {
	case version < 0:
		return fmt.Errorf("%w %s: version %d", ErrMalformed, what, version)
	case !r.Ok():
		return fmt.Errorf("%w %s: a field runs past the end of its %d bytes", ErrMalformed, what, size)
	}
	return nil
}
