package coordinatorcore

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/log/record"
)

// The records are those of Kafka's __consumer_offsets. A key begins with its
// type and a value with its version, both int16. A nil value deletes.
//
//	key 0, 1   group, topic, partition   value 0-4   offset, leader epoch, metadata, times, topic id
//	key 2      group                     value 0-4   generation, protocol, leader, members
//	key 3...   other kinds of group, which are skipped unless consumercore or sharegroupcore is to read them
const (
	legacyOffsetKey = 0
	offsetKey       = 1
	groupKey        = 2

	// These are the versions that Kafka 4.2 writes.
	offsetValue         = 4
	expiringOffsetValue = 1
	groupValue          = 3
	newestValue         = 4

	// maxStringBytes is the longest string that a record can hold.
	maxStringBytes = math.MaxInt16
	// noTime stands for a time that is not set.
	noTime = -1
)

func (c change) encode(group string) record.Record {
	var rec record.Record
	switch c.kind {
	case changeConsumer:
		rec.Key, rec.Value = c.consumer.Encode(group)
	case changeShare:
		rec.Key, rec.Value = c.share.Encode(group)
	case putGroup, deleteGroup, deleteClassicRecord:
		key := kmsg.GroupMetadataKey{Version: groupKey, Group: group}
		rec.Key = key.AppendTo(nil)
	default:
		key := kmsg.OffsetCommitKey{Version: offsetKey, Group: group, Topic: c.offset.Topic, Partition: c.offset.Partition}
		rec.Key = key.AppendTo(make([]byte, 0, 10+len(group)+len(key.Topic)))
	}
	switch c.kind {
	case putOffset:
		rec.Value = encodeOffset(c.offset)
	case putGroup:
		rec.Value = encodeSnapshot(c.snapshot)
	}
	return rec
}

func encodeOffset(o Offset) []byte {
	v := kmsg.OffsetCommitValue{
		Version:         offsetValue,
		Offset:          o.Offset,
		LeaderEpoch:     o.LeaderEpoch,
		Metadata:        o.Metadata,
		CommitTimestamp: toMillis(o.Committed),
		ExpireTimestamp: toMillis(o.Expires),
		TopicID:         o.TopicID,
	}
	if !o.Expires.IsZero() {
		v.Version = expiringOffsetValue
	}
	return v.AppendTo(make([]byte, 0, 48+len(o.Metadata)))
}

func encodeSnapshot(sn *snapshot) []byte {
	v := kmsg.GroupMetadataValue{
		Version:               groupValue,
		ProtocolType:          sn.protocolType,
		Generation:            sn.generation,
		CurrentStateTimestamp: toMillis(sn.stateSince),
	}
	if len(sn.members) > 0 {
		v.Protocol, v.Leader = &sn.protocol, &sn.leader
	}
	for _, m := range sn.members {
		stored := kmsg.GroupMetadataValueMember{
			MemberID:               m.ID,
			ClientID:               m.ClientID,
			ClientHost:             m.ClientHost,
			RebalanceTimeoutMillis: int32(min(m.rebalanceTimeout.Milliseconds(), math.MaxInt32)),
			SessionTimeoutMillis:   int32(min(m.sessionTimeout.Milliseconds(), math.MaxInt32)),
			Subscription:           m.Metadata,
			Assignment:             m.Assignment,
		}
		if m.InstanceID != "" {
			stored.InstanceID = &m.InstanceID
		}
		v.Members = append(v.Members, stored)
	}
	return v.AppendTo(nil)
}

// decode returns the group that a record is about, and what it does to it.
// The change shares no memory with the record.
func decode(rec record.Record) (string, change, error) {
	if len(rec.Key) < 2 {
		return "", change{}, errors.New("its key has no type")
	}
	switch int16(binary.BigEndian.Uint16(rec.Key)) {
	case legacyOffsetKey, offsetKey:
		return decodeOffset(rec)
	case groupKey:
		return decodeGroup(rec)
	}
	return "", change{}, nil
}

func decodeOffset(rec record.Record) (string, change, error) {
	var key kmsg.OffsetCommitKey
	if err := key.ReadFrom(rec.Key); err != nil {
		return "", change{}, fmt.Errorf("reading an offset's key: %w", err)
	}
	tp := brokerkit.TopicPartition{Topic: key.Topic, Partition: key.Partition}
	if rec.Value == nil {
		return key.Group, change{kind: deleteOffset, offset: Offset{TopicPartition: tp}}, nil
	}
	var v kmsg.OffsetCommitValue
	if err := readValue(rec.Value, v.ReadFrom); err != nil {
		return "", change{}, fmt.Errorf("reading the offset of group %q in %v: %w", key.Group, tp, err)
	}
	return key.Group, change{kind: putOffset, offset: Offset{
		TopicPartition: tp,
		TopicID:        v.TopicID,
		Offset:         v.Offset,
		LeaderEpoch:    v.LeaderEpoch,
		Metadata:       v.Metadata,
		Committed:      fromMillis(v.CommitTimestamp),
		Expires:        fromMillis(v.ExpireTimestamp),
	}}, nil
}

func decodeGroup(rec record.Record) (string, change, error) {
	var key kmsg.GroupMetadataKey
	if err := key.ReadFrom(rec.Key); err != nil {
		return "", change{}, fmt.Errorf("reading a group's key: %w", err)
	}
	if rec.Value == nil {
		return key.Group, change{kind: deleteGroup}, nil
	}
	sn, err := decodeSnapshot(rec.Value)
	if err != nil {
		return "", change{}, fmt.Errorf("reading group %q: %w", key.Group, err)
	}
	return key.Group, change{kind: putGroup, snapshot: sn}, nil
}

func decodeSnapshot(value []byte) (*snapshot, error) {
	var v kmsg.GroupMetadataValue
	if err := readValue(value, v.ReadFrom); err != nil {
		return nil, err
	}
	sn := &snapshot{generation: v.Generation, protocolType: v.ProtocolType, protocol: orEmpty(v.Protocol), leader: orEmpty(v.Leader)}
	if v.Version >= 2 {
		sn.stateSince = fromMillis(v.CurrentStateTimestamp)
	}
	ids, instances := make(map[string]bool), make(map[string]bool)
	for _, m := range v.Members {
		instance := orEmpty(m.InstanceID)
		if ids[m.MemberID] || instances[instance] {
			return nil, fmt.Errorf("member %q is listed twice", m.MemberID)
		}
		ids[m.MemberID] = true
		instances[instance] = instance != "" // dynamic members all have the empty one

		session := time.Duration(max(m.SessionTimeoutMillis, 1)) * time.Millisecond
		sn.members = append(sn.members, storedMember{
			Member: Member{
				ID: m.MemberID, InstanceID: instance, ClientID: m.ClientID, ClientHost: m.ClientHost,
				Metadata: slices.Clone(m.Subscription), Assignment: slices.Clone(m.Assignment),
			},
			sessionTimeout:   session,
			rebalanceTimeout: positiveOr(time.Duration(m.RebalanceTimeoutMillis)*time.Millisecond, session),
		})
	}
	return sn, nil
}

func readValue(value []byte, read func([]byte) error) error {
	if len(value) >= 2 {
		if version := binary.BigEndian.Uint16(value); version > newestValue {
			return fmt.Errorf("its value has version %d, and the newest known is %d", version, newestValue)
		}
	}
	return read(value)
}

func toMillis(t time.Time) int64 {
	if t.IsZero() {
		return noTime
	}
	return t.UnixMilli()
}

func fromMillis(ms int64) time.Time {
	if ms == noTime {
		return time.Time{}
	}
	return time.UnixMilli(ms)
}

func orEmpty(s *string) string {
	if s == nil {
		return ""
	}
	return *s
}
