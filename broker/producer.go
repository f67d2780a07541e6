package broker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"math"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/internal/producerstate"
	"github.com/brokerkit/brokerkit/internal/settings"
	"github.com/brokerkit/brokerkit/log/record"
)

// A producer is the idempotent producer behind [Broker.Produce].
//
// The goal is to retry through a change of leader without duplicates, and to tell each caller whether its
// failed records may have been written. A client library's producer cannot do that. It merges the records
// of different callers, so that one's bad record fails the others, and it does not say which failures came
// before a write.
//
// So here every batch belongs to one caller, and has a producer id to itself while it is in flight.
// Concurrent callers share the leader's fsync, and [produceMerger] a request, instead of a batch.
// For each batch:
//
//  1. Take an idle [producerSequence] of the partition, or a new producer id if none is idle.
//  2. Send the batch, and send the same bytes again after each retriable failure. The leader recognises a
//     repeat by its producer id and sequence number.
//  3. After a success, advance the sequence number and make it idle again. After a failure that certainly
//     wrote nothing, make it idle unchanged. After any other failure, discard it: the leader might take
//     its next batch for a repeat.
type producer struct {
	*leaderRouter
	merger        *produceMerger
	autoCreate    bool
	maxBatchBytes int // the largest batch that fits in a request
	// retryWindow is the least time for which a leader recognises a retry.
	retryWindow time.Duration

	topicsMu sync.Mutex
	topics   map[brokerkit.TopicID]*producerTopicState
}

// producerTopicState is what the producer remembers of one topic. topicsMu guards it.
type producerTopicState struct {
	// keylessCalls drives the round robin for records that have no key.
	keylessCalls uint64
	// idle holds, by partition, the sequences that no batch in flight is using.
	idle map[int32][]producerSequence
}

// A producerSequence is a producer id and its next sequence number in one partition. A leader that sees
// the same pair again answers with the first copy's offset.
type producerSequence struct {
	producerID int64
	next       int32
}

func newProducer(b *Broker) *producer {
	const requestOverhead = 1024
	limits := settings.ForBroker(b.cfg.Settings)
	router := newLeaderRouter(b)
	maxBatches := min(maxMergedBatches, limits.MaxRequestBytes/(2*maxMergedBatchBytes), limits.MaxRequestElements/8)
	merger := &produceMerger{router: router, maxBatches: maxBatches, gathering: map[topicIDPartition]*mergedProduce{}}
	return &producer{
		leaderRouter: router, merger: merger, autoCreate: limits.AutoCreateTopics, maxBatchBytes: limits.MaxRequestBytes - requestOverhead,
		retryWindow: min(producerstate.RetryWindow, limits.ProducerIDExpiration), topics: map[brokerkit.TopicID]*producerTopicState{},
	}
}

func (p *producer) close() {
	p.leaderRouter.close()
	p.merger.close()
}

// produceBatch appends one batch and returns its first offset. After an error, inDoubt
// says whether it may have been written all the same.
func (p *producer) produceBatch(ctx context.Context, to topicIDPartition, records []Record, now time.Time, send batchSender) (first int64, inDoubt bool, err error) {
	var seq producerSequence
	var batch []byte
	buf := batchBuffers.Get().(*[]byte)
	reusable := true // false once a request is abandoned: the client may still be reading buf
	err = p.retry(ctx, func() (again bool, err error) {
		if batch == nil {
			if seq, err = p.acquireSequence(ctx, to); err != nil {
				return false, cmp.Or(context.Cause(ctx), err)
			}
			if !reusable {
				buf = new([]byte)
			}
			opts := record.BatchOptions{DefaultTime: now, Producer: &record.Producer{ID: seq.producerID, Sequence: seq.next}}
			if *buf, err = record.AppendBatch((*buf)[:0], opts, records...); err != nil {
				return false, err
			}
			batch = *buf
		}
		if len(batch) > p.maxBatchBytes {
			return false, fmt.Errorf("a batch of %d bytes is over the limit of %d: %w", len(batch), p.maxBatchBytes, kerr.MessageTooLarge)
		}
		result, sent, err := send(ctx, to, batch)
		if err != nil {
			inDoubt = inDoubt || sent
			reusable = false
			return true, err
		}
		first = result.BaseOffset
		err = result.err
		inDoubt = inDoubt || ambiguousErrorCodes[result.ErrorCode]
		if errors.Is(err, kerr.OutOfOrderSequenceNumber) && !inDoubt {
			batch = nil // an unclean election has lost the earlier batches of this producer id, so start again with another
			return true, err
		}
		// kerr calls a corrupt batch retriable, but ours would be the same bytes again.
		return kerr.IsRetriable(err) && !errors.Is(err, kerr.CorruptMessage) || errors.Is(err, kerr.ConcurrentTransactions), err
	})
	if err == nil {
		seq.next = nextSequence(seq.next, len(records))
		inDoubt = false
	}
	if batch != nil && !inDoubt {
		p.releaseSequence(to, seq)
	}
	if reusable {
		batchBuffers.Put(buf)
	}
	if !inDoubt || !errors.Is(err, ErrConflict) {
		return first, inDoubt, err
	}
	// A conflict settles the earlier tries too, as long as the leader would have recognised them.
	if time.Since(now) < p.retryWindow {
		return first, false, err
	}
	return first, true, fmt.Errorf("a retry after more than %v may have been refused because of its own first copy", p.retryWindow)
}

// A batchSender sends one copy of a batch. After an error, sent says whether it may have arrived.
type batchSender func(ctx context.Context, to topicIDPartition, batch []byte) (result produceResult, sent bool, err error)

// A produceResult is a leader's answer to a batch, and the error that it stands for.
type produceResult struct {
	*kmsg.ProduceResponseTopicPartition
	err error
}

// sendBatch is the [batchSender] of a write that has no condition.
func (p *producer) sendBatch(ctx context.Context, to topicIDPartition, batch []byte) (produceResult, bool, error) {
	return p.sendProduce(ctx, to, kmsg.ProduceRequestTopicPartition{Partition: to.Partition, Records: batch})
}

func (p *producer) sendProduce(ctx context.Context, to topicIDPartition, batch kmsg.ProduceRequestTopicPartition) (result produceResult, sent bool, err error) {
	answer, sent, err := p.merger.send(ctx, to, batch)
	if err != nil {
		return result, sent, err
	}
	return produceResult{answer, leaderError(answer.ErrorCode, answer.ErrorMessage)}, true, nil
}

// nextSequence returns the sequence number that follows a batch. They wrap around to zero.
func nextSequence(first int32, records int) int32 { return (first + int32(records)) & math.MaxInt32 }

var batchBuffers = sync.Pool{New: func() any { return new([]byte) }}

// ambiguousErrorCodes holds the codes that a leader can give after it has appended a batch. They leave it
// unknown whether the batch was written.
var ambiguousErrorCodes = map[int16]bool{
	kerr.NotLeaderForPartition.Code:        true,
	kerr.NotEnoughReplicasAfterAppend.Code: true,
	kerr.RequestTimedOut.Code:              true,
	kerr.KafkaStorageError.Code:            true,
	kerr.UnknownServerError.Code:           true,
}

func leaderError(code int16, message *string) error {
	err := kerr.ErrorForCode(code)
	if err != nil && message != nil {
		return fmt.Errorf("%s: %w", *message, err)
	}
	return err
}

func (p *producer) acquireSequence(ctx context.Context, to topicIDPartition) (producerSequence, error) {
	p.topicsMu.Lock()
	t := p.topicLocked(to.id)
	if idle := t.idle[to.Partition]; len(idle) > 0 {
		defer p.topicsMu.Unlock()
		t.idle[to.Partition] = idle[:len(idle)-1]
		return idle[len(idle)-1], nil
	}
	p.topicsMu.Unlock()
	id, err := p.broker.node.NextProducerID(ctx)
	return producerSequence{producerID: id}, err
}

func (p *producer) releaseSequence(to topicIDPartition, seq producerSequence) {
	p.topicsMu.Lock()
	defer p.topicsMu.Unlock()
	if t := p.topics[to.id]; t != nil {
		t.idle[to.Partition] = append(t.idle[to.Partition], seq)
	}
}

// nextPartition rotates over the topic's partitions, passing over those that have no leader.
func (p *producer) nextPartition(topic *controller.Topic) (partition int32) {
	p.topicsMu.Lock()
	defer p.topicsMu.Unlock()
	t := p.topicLocked(topic.ID)
	for range topic.Partitions {
		partition = int32(t.keylessCalls % uint64(len(topic.Partitions)))
		t.keylessCalls++
		if topic.Partitions[partition].Leader != brokerkit.NoBroker {
			break
		}
	}
	return partition
}

func (p *producer) topicLocked(id brokerkit.TopicID) *producerTopicState {
	if p.topics[id] == nil {
		p.topics[id] = &producerTopicState{idle: map[int32][]producerSequence{}}
	}
	return p.topics[id]
}

// dropDeletedTopics forgets the state of each topic as it is deleted. It returns when the broker stops.
func (p *producer) dropDeletedTopics(deleted iter.Seq[*controller.Topic]) {
	for t := range deleted {
		p.topicsMu.Lock()
		delete(p.topics, t.ID)
		p.topicsMu.Unlock()
	}
}
