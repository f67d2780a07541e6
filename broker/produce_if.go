package broker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/internal/fetchtag"
	"github.com/brokerkit/brokerkit/internal/syncx"
	"github.com/brokerkit/brokerkit/log"
	"github.com/brokerkit/brokerkit/log/record"
	"github.com/brokerkit/brokerkit/wiring"
)

// ErrConflict means that a conditional write was refused, and never will be written. It comes as a
// [ConflictError].
var ErrConflict = log.ErrConflict

// A ConflictError reports a [Condition] that did not hold. It matches [ErrConflict].
type ConflictError struct {
	// Expected is the condition's offset. Actual is the partition's end, or the offset of the key's last
	// record, or -1 if the key is absent.
	Expected, Actual int64
}

// Error gives both offsets.
func (e *ConflictError) Error() string {
	return (&log.ConflictError{Expected: e.Expected, Actual: e.Actual}).Error()
}

// Unwrap returns [ErrConflict].
func (e *ConflictError) Unwrap() error { return ErrConflict }

// A Condition is what must be true for [Broker.ProduceIf] to write, and says to which partition. Get one
// from [LastIs] or [EndIs].
type Condition struct {
	onKey, onEnd bool
	key          []byte
	partition    int32
	offset       int64
}

// LastIs holds if the last record with a key is at the given offset or, for -1, if the key has none or
// that record is a tombstone. Aborted records do not count, and an open transaction that has written the
// key is waited for. The write goes to the key's partition.
func LastIs(key []byte, offset int64) Condition {
	return Condition{onKey: true, key: key, offset: offset}
}

// EndIs holds if the partition's next record would get the given offset. The marker that ends a
// transaction takes an offset too.
func EndIs(partition int32, offset int64) Condition {
	return Condition{onEnd: true, partition: partition, offset: offset}
}

// ProduceIf writes records to one partition if a condition holds, and returns the offset of the first. No
// other write comes between the test and the records, which are written all or none, and so must fit in
// one batch. Under [LastIs], each must have a key of that partition, or none.
//
// Like [Broker.Produce], it creates a missing topic, and retries through a change of leader. An error
// matches either [ErrOutcomeUnknown] or [ErrNotWritten]. If the condition does not hold, it also matches
// [ErrConflict].
func (b *Broker) ProduceIf(ctx context.Context, topic string, cond Condition, records ...Record) (first int64, err error) {
	ctx, cancel := b.whileOpen(ctx)
	defer cancel()
	to, err := b.partitionFor(ctx, topic, cond, records)
	if err != nil {
		return -1, fmt.Errorf("broker: produce to %q: %w: %w", topic, ErrNotWritten, err)
	}
	return b.producer.write(ctx, to, &cond, records)
}

// partitionFor checks a conditional write, and returns its partition.
func (b *Broker) partitionFor(ctx context.Context, name string, cond Condition, records []Record) (to topicIDPartition, err error) {
	if len(records) == 0 {
		return to, errors.New("a conditional write needs a record")
	}
	if err := cmp.Or(cond.check(), checkNotInternal(name)); err != nil {
		return to, err
	}
	if err := b.checkTablesFormat(ctx); err != nil {
		return to, err
	}
	topic, err := b.findTopic(ctx, name, b.producer.autoCreate)
	if err != nil {
		return to, err
	}
	if cond.onEnd {
		return partitionOf(topic, cond.partition), checkPartition(topic, cond.partition)
	}
	to = partitionOfKey(topic, cond.key)
	for i, r := range records {
		if r.Key != nil && partitionOfKey(topic, r.Key) != to {
			return to, fmt.Errorf("record %d has a key of another partition than the condition's, %d", i, to.Partition)
		}
	}
	return to, nil
}

// checkTablesFormat waits until the cluster's format is known, since a leader of format 1 might ignore a
// condition.
func (b *Broker) checkTablesFormat(ctx context.Context) error {
	if b.node.Metadata().Format == 0 {
		if err := b.node.Ready(ctx); err != nil {
			return cmp.Or(context.Cause(ctx), err)
		}
	}
	return b.tables.CheckFormat()
}

func (c *Condition) check() error {
	switch {
	case !c.onKey && !c.onEnd:
		return errors.New("the condition is from neither LastIs nor EndIs")
	case c.offset < -1 || c.offset == -1 && c.onEnd:
		return fmt.Errorf("the condition's offset is %d, which no partition can have", c.offset)
	case c.onKey:
		return wiring.CheckKey(c.key)
	}
	return nil
}

func partitionOf(topic *controller.Topic, partition int32) topicIDPartition {
	return topicIDPartition{brokerkit.TopicPartition{Topic: topic.Name, Partition: partition}, topic.ID}
}

func partitionOfKey(topic *controller.Topic, key []byte) topicIDPartition {
	return partitionOf(topic, record.Partition(key, int32(len(topic.Partitions))))
}

// write writes one batch, if cond is nil or holds.
func (p *producer) write(ctx context.Context, to topicIDPartition, cond *Condition, records []Record) (first int64, err error) {
	send := p.sendBatch
	if cond != nil {
		send = (&conditionalSender{producer: p, Condition: cond, unansweredIn: -1}).send
	}
	first, inDoubt, err := p.produceBatch(ctx, to, records, time.Now(), send)
	switch {
	case err == nil:
		return first, nil
	case inDoubt:
		return -1, fmt.Errorf("broker: produce to %s: %w: %w", to.TopicPartition, ErrOutcomeUnknown, err)
	}
	return -1, &unwrittenError{to.TopicPartition, err}
}

// A conditionalSender sends the copies of one conditional batch.
type conditionalSender struct {
	*Condition
	producer *producer
	// unansweredIn is the leader epoch of the last copy that may have arrived and had no answer, or -1.
	unansweredIn int32
}

// send is a [batchSender]. It waits out an open transaction by asking again, since a wait at the leader
// would hold up the other batches of the connection.
func (s *conditionalSender) send(ctx context.Context, to topicIDPartition, batch []byte) (result produceResult, sent bool, err error) {
	backoff := syncx.Backoff{Min: time.Millisecond, Max: retryPause}
	for {
		state, _ := s.producer.broker.node.Metadata().Partition(to.TopicPartition) // if it is gone, the request fails
		conditional := kmsg.ProduceRequestTopicPartition{Partition: to.Partition, Records: batch}
		fetchtag.SetCondition(&conditional, fetchtag.Condition{
			Key: s.key, Offset: s.offset, LeaderEpoch: state.LeaderEpoch, Resent: s.unansweredIn == state.LeaderEpoch,
		})
		result, sent, err = s.producer.sendProduce(ctx, to, conditional)
		if err != nil {
			if sent {
				s.unansweredIn = state.LeaderEpoch
			}
			return result, sent, err
		}
		if actual, conflicts := fetchtag.ConflictOf(result.ProduceResponseTopicPartition); conflicts {
			result.err = &ConflictError{Expected: s.offset, Actual: actual}
		}
		if result.ErrorCode != kerr.ConcurrentTransactions.Code || !backoff.Wait(ctx, nil) {
			return result, true, nil
		}
	}
}
