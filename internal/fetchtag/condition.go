package fetchtag

import (
	"errors"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Conditional is the tag of a partition's field in a Produce request, which makes its batch
// conditional, and of the field in the response that reports a conflict:
//
//	request    resent bool | leader epoch i32 | offset i64 | key nullable bytes
//	response   the actual offset i64
const Conditional = 30001

// Condition is what must be true for a batch to be appended: the key's last record is at Offset or, if
// Key is nil, the partition ends there. Package replica explains the other fields.
type Condition struct {
	Key         []byte
	Offset      int64
	LeaderEpoch int32
	Resent      bool
}

// SetCondition adds the request's field.
func SetCondition(p *kmsg.ProduceRequestTopicPartition, c Condition) {
	const fixedBytes = 1 + 4 + 8 + 4
	value := kbin.AppendBool(make([]byte, 0, fixedBytes+len(c.Key)), c.Resent)
	value = kbin.AppendInt32(value, c.LeaderEpoch)
	value = kbin.AppendInt64(value, c.Offset)
	p.UnknownTags.Set(Conditional, kbin.AppendNullableBytes(value, c.Key))
}

// ConditionOf returns the request's field, or nil if it has none. The key is not copied.
func ConditionOf(p *kmsg.ProduceRequestTopicPartition) (*Condition, error) {
	value, found := find(&p.UnknownTags, Conditional)
	if !found {
		return nil, nil
	}
	r := kbin.Reader{Src: value}
	c := &Condition{Resent: r.Bool(), LeaderEpoch: r.Int32(), Offset: r.Int64(), Key: r.NullableBytes()}
	if !r.Ok() || len(r.Src) > 0 {
		return nil, errors.New("the batch's condition is malformed")
	}
	return c, nil
}

// SetConflict adds the response's field.
func SetConflict(p *kmsg.ProduceResponseTopicPartition, actual int64) {
	p.UnknownTags.Set(Conditional, kbin.AppendInt64(nil, actual))
}

// ConflictOf returns the offset in the response's field, if it has one.
func ConflictOf(p *kmsg.ProduceResponseTopicPartition) (actual int64, found bool) {
	value, found := find(&p.UnknownTags, Conditional)
	r := kbin.Reader{Src: value}
	actual = r.Int64()
	return actual, found && r.Ok()
}

func find(tags *kmsg.Tags, wanted uint32) (value []byte, found bool) {
	if tags.Len() == 0 {
		return nil, false
	}
	tags.Each(func(tag uint32, v []byte) {
		if tag == wanted {
			value = v
			found = true
		}
	})
	return value, found
}
