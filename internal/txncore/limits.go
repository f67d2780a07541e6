package txncore

import (
	"fmt"
	"math"

	"github.com/brokerkit/brokerkit"
)

// A limit only ever refuses a request that would add something. Nothing is evicted, and neither a
// replay nor the end of a transaction is refused, so no limit can leave a transaction open.

const (
	// maxIDBytes is the longest string that a record can hold.
	maxIDBytes = math.MaxInt16
	// MaxRecordBytes bounds a batch of one record. A journal must take that much: if it took a
	// transaction's partitions and then refused its decision, the transaction could never end.
	MaxRecordBytes = 1 << 20
	// maxPartitionBytes bounds the encoded partitions, and leaves room for the id and the rest.
	maxPartitionBytes = MaxRecordBytes - 64<<10

	// These estimate memory, besides that of names.
	bytesPerID, bytesPerPartition = 400, 48
)

// Usage counts what shards hold.
type Usage struct {
	// IDs counts transactional ids, and Open those whose transaction has begun and is not complete.
	IDs, Open int64
	// Bytes estimates their memory.
	Bytes int64
}

// Plus returns the sum of two usages.
func (u Usage) Plus(v Usage) Usage { return Usage{u.IDs + v.IDs, u.Open + v.Open, u.Bytes + v.Bytes} }

// Minus returns the difference of two usages.
func (u Usage) Minus(v Usage) Usage { return Usage{u.IDs - v.IDs, u.Open - v.Open, u.Bytes - v.Bytes} }

// Usage returns what this shard holds.
func (s *Shard) Usage() Usage { return s.usage }

func usageOf(id string, e entry) Usage {
	u := Usage{IDs: 1, Bytes: bytesPerID + int64(len(id))}
	if e.state.Open() {
		u.Open = 1
	}
	for _, p := range e.partitions {
		u.Bytes += bytesPerPartition + int64(len(p.Topic))
	}
	return u
}

// checkGrowth refuses to give t the entry next, if that would add to what is over its limit.
func (s *Shard) checkGrowth(t *transaction, next entry) error {
	growth := usageOf(t.id, next).Minus(t.counted)
	total := s.usage.Plus(s.otherUsage).Plus(growth)
	limits := s.opts.Limits
	switch {
	case growth.IDs > 0 && total.IDs > limits.IDs:
		return fmt.Errorf("%w: the coordinator has %d transactional ids", ErrLimit, limits.IDs)
	case growth.Open > 0 && total.Open > limits.Open:
		return fmt.Errorf("%w: the coordinator has %d open transactions", ErrLimit, limits.Open)
	// New ids stop at three quarters, so that idle ids cannot take the room that transactions need.
	case growth.IDs > 0 && total.Bytes > limits.Bytes/4*3, growth.Bytes > 0 && total.Bytes > limits.Bytes:
		return fmt.Errorf("%w: transactional ids and their partitions may take %d bytes", ErrLimit, limits.Bytes)
	case len(next.partitions) > s.opts.MaxPartitions:
		return fmt.Errorf("%w: a transaction may have %d partitions", ErrLimit, s.opts.MaxPartitions)
	case encodedBytes(next.partitions) > maxPartitionBytes:
		return fmt.Errorf("%w: the names of a transaction's partitions may take %d bytes", ErrLimit, maxPartitionBytes)
	}
	return nil
}

// encodedBytes is the most that sorted partitions take in a record.
func encodedBytes(partitions []brokerkit.TopicPartition) int {
	const perTopic, perPartition = 8, 4
	size := perPartition * len(partitions)
	for topic := range byTopic(partitions) {
		size += perTopic + len(topic[0].Topic)
	}
	return size
}

func checkID(id string) error {
	if id == "" || len(id) > maxIDBytes {
		return fmt.Errorf("%w: it has %d bytes, and must have 1 to %d", ErrInvalidID, len(id), maxIDBytes)
	}
	return nil
}
