package sharestatecore

import (
	"fmt"
	"math"
	"slices"
)

// A limit only ever refuses a request that would add something. Nothing is evicted, and no replay
// is refused.
//
// A state often has to grow before it can shrink: an acknowledgement in the middle of a range splits
// it. So the limit on bytes refuses only the delivery of new records, and writes about the records in
// flight may use headroom beyond it. So may a small state, which is not what has filled the memory.

const (
	// MaxRanges bounds the ranges of a write and of a state, so that either fits in a call between brokers.
	MaxRanges = 280_000
	// maxRecordRanges bounds those of a record, so that its batch fits in [MaxRecordBytes].
	maxRecordRanges = 25_000
	// MaxRecordBytes bounds the batches that a shard appends.
	MaxRecordBytes = 1 << 20
	// maxGroupBytes is the longest string that a record can hold.
	maxGroupBytes = math.MaxInt16

	// These estimate memory, besides that of a group's id. A slice of ranges has room to spare.
	bytesPerKey, bytesPerRange = 256, 40
	// smallStateRanges is the most that a small state has.
	smallStateRanges = 16
)

// Usage counts what shards hold.
type Usage struct {
	Keys int64
	// Bytes estimates their memory.
	Bytes int64
}

// Plus returns the sum of two usages.
func (u Usage) Plus(v Usage) Usage { return Usage{u.Keys + v.Keys, u.Bytes + v.Bytes} }

// Minus returns the difference of two usages.
func (u Usage) Minus(v Usage) Usage { return Usage{u.Keys - v.Keys, u.Bytes - v.Bytes} }

// Usage returns what this shard holds.
func (s *Shard) Usage() Usage { return s.usage }

func usageOf(key Key, e entry) Usage {
	return Usage{Keys: 1, Bytes: int64(bytesPerKey + len(key.Group) + bytesPerRange*e.ranges.count)}
}

// heldFor returns a key's part of the shard's usage.
func (s *Shard) heldFor(key Key) Usage {
	if e, ok := s.entries[key]; ok {
		return usageOf(key, e)
	}
	return Usage{}
}

// checkGrowth refuses to give a key the state next, if that would add to what is over its limit.
func (s *Shard) checkGrowth(key Key, next entry, mayUseHeadroom bool) error {
	growth := usageOf(key, next).Minus(s.heldFor(key))
	total := s.usage.Plus(s.otherUsage).Plus(growth)
	limits := s.opts.Limits
	var headroom int64
	if mayUseHeadroom {
		headroom = max(limits.Bytes, MaxRanges*bytesPerRange)
	}
	switch {
	case growth.Keys > 0 && total.Keys > limits.Keys:
		return fmt.Errorf("%w: the coordinator has %d share partitions", ErrLimit, limits.Keys)
	// New keys stop at three quarters, so that idle ones cannot take the room that deliveries need.
	case growth.Keys > 0 && total.Bytes > limits.Bytes/4*3, growth.Bytes > 0 && total.Bytes-headroom > limits.Bytes:
		return fmt.Errorf("%w: the state of share partitions may take %d bytes", ErrLimit, limits.Bytes)
	}
	return checkRangeCount(next.ranges.count)
}

// mayUseHeadroom reports whether a write to a state may exceed the limit on bytes.
func mayUseHeadroom(e entry, w WriteRequest) bool {
	if e.ranges.count <= smallStateRanges {
		return true
	}
	last := e.ranges.last().Last
	return !slices.ContainsFunc(w.Ranges, func(r Range) bool { return r.State == Available && r.Last > last })
}

func checkRangeCount(n int) error {
	if n > MaxRanges {
		return fmt.Errorf("%w: a share partition may have %d ranges, and this would be %d", ErrLimit, MaxRanges, n)
	}
	return nil
}

// Check returns [ErrInvalid] for a key that cannot have state.
func (k Key) Check() error {
	switch {
	case k.Group == "" || len(k.Group) > maxGroupBytes:
		return fmt.Errorf("%w: the group's id has %d bytes, and must have 1 to %d", ErrInvalid, len(k.Group), maxGroupBytes)
	case k.Partition < 0:
		return fmt.Errorf("%w: the partition is %d", ErrInvalid, k.Partition)
	}
	return nil
}

func checkEpoch(kind string, epoch int32) error {
	if epoch < 0 {
		return fmt.Errorf("%w: the %s epoch is %d", ErrInvalid, kind, epoch)
	}
	return nil
}

func checkStartOffset(offset int64) error {
	if offset < NoOffset {
		return fmt.Errorf("%w: the start offset is %d", ErrInvalid, offset)
	}
	return nil
}

func checkRanges(ranges []Range) error {
	for _, r := range ranges {
		switch {
		case r.First < 0 || r.Last < r.First || r.Last == math.MaxInt64:
			return fmt.Errorf("%w: a range goes from offset %d to %d", ErrInvalid, r.First, r.Last)
		case r.State != Available && r.State.stage() == 0:
			return fmt.Errorf("%w: a range has state %d, which cannot be stored", ErrInvalid, r.State)
		case r.Deliveries < 0:
			return fmt.Errorf("%w: a range has %d deliveries", ErrInvalid, r.Deliveries)
		case r.Refunds < 0 || r.RetryAtMs < 0:
			return fmt.Errorf("%w: a range has %d refunds, and the retry time %d", ErrInvalid, r.Refunds, r.RetryAtMs)
		}
	}
	return nil
}
