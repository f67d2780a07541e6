package broker

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"math"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/internal/fetchtag"
	"github.com/brokerkit/brokerkit/internal/settings"
	"github.com/brokerkit/brokerkit/log"
	"github.com/brokerkit/brokerkit/log/record"
)

// In place of an offset, [Broker.Follow] can begin at either end of a partition.
const (
	Earliest int64 = -2 // the first record still held
	Latest   int64 = -1 // the next record to be committed, or the first of an open transaction
)

// ErrTruncated means that an unclean election has discarded records that
// [Broker.Follow] had yielded. Other records may now have their offsets.
var ErrTruncated = errors.New("records already read were lost")

const (
	fetchMaxBytes      = 1 << 20
	fetchMaxWaitMillis = 5000
)

// Follow yields a partition's committed records from an offset on, and waits for
// more. It carries on through a change of leader. The records are the caller's own.
// It yields a transaction's records once that is committed, and none if it is aborted.
// Until then, later records wait too.
//
// Given [Latest], it asks the leader for that offset before it returns. The loop then yields all that is
// produced afterwards, however late it begins.
//
// It skips no other record, and ends only with an error: that of ctx, [ErrClosed],
// [ErrTruncated], controller.ErrUnknownTopic if the partition does not exist or is
// deleted, or kerr.OffsetOutOfRange if the offset is not in the log, as when
// retention has overtaken the reader. Damaged records of which no replica has a sound
// copy give a [log.CorruptError] with their offsets.
func (b *Broker) Follow(ctx context.Context, topic string, partition int32, from int64) iter.Seq2[Record, error] {
	return b.read(ctx, topic, partition, from, math.MaxInt64, readCommitted)
}

// Records is like [Broker.Follow], but ends once it has yielded all that was committed
// when the loop began.
func (b *Broker) Records(ctx context.Context, topic string, partition int32, from int64) iter.Seq2[Record, error] {
	return b.read(ctx, topic, partition, from, Latest, readCommitted)
}

// FollowUncommitted is like [Broker.Follow], but also yields the records of transactions that are
// open or were aborted.
func (b *Broker) FollowUncommitted(ctx context.Context, topic string, partition int32, from int64) iter.Seq2[Record, error] {
	return b.read(ctx, topic, partition, from, math.MaxInt64, readUncommitted)
}

// RecordsUncommitted is to [Broker.Records] as [Broker.FollowUncommitted] is to [Broker.Follow].
func (b *Broker) RecordsUncommitted(ctx context.Context, topic string, partition int32, from int64) iter.Seq2[Record, error] {
	return b.read(ctx, topic, partition, from, Latest, readUncommitted)
}

// The isolation levels of Kafka's protocol.
const (
	readUncommitted int8 = 0
	readCommitted   int8 = 1
)

func (b *Broker) read(ctx context.Context, topic string, partition int32, from, end int64, isolation int8) iter.Seq2[Record, error] {
	in := topicIDPartition{TopicPartition: brokerkit.TopicPartition{Topic: topic, Partition: partition}}
	var startErr error
	if from == Latest && end != Latest {
		in, from, startErr = b.findLatest(ctx, in.TopicPartition, isolation)
	}
	return func(yield func(Record, error) bool) {
		ctx, cancel := b.whileOpen(ctx)
		defer cancel()
		f := b.newPartitionReader(in, from, end, isolation)
		defer f.close()
		err := startErr
		if err == nil {
			err = f.run(ctx, func(r Record) bool { return yield(r, nil) })
		}
		if err != nil {
			yield(Record{}, fmt.Errorf("broker: read %s at offset %d: %w", f.TopicPartition, f.next, err))
		}
	}
}

// findLatest returns the offset that [Latest] stands for now, and the topic in which it does.
func (b *Broker) findLatest(ctx context.Context, tp brokerkit.TopicPartition, isolation int8) (topicIDPartition, int64, error) {
	ctx, cancel := b.whileOpen(ctx)
	defer cancel()
	in, err := b.findPartition(ctx, tp)
	if err != nil {
		return in, Latest, err
	}
	offset, err := b.producer.listOffset(ctx, in, Latest, isolation)
	return in, offset, err
}

// A partitionReader is the consumer behind [Broker.Follow] and [Broker.Records]. It has connections of its
// own, since its long polls would hold up anyone else's requests, unless it is one of a [sharedFetcher]'s.
type partitionReader struct {
	*leaderRouter
	topicIDPartition
	// next is the offset to yield next, and end the offset at which to stop. Either may be Earliest or
	// Latest until run has resolved it.
	next, end       int64
	lastEpoch       int32 // of the batch in hand, or else the last one read
	maxDecompressed int
	isolation       int8
	// aborted is for the batches of the last fetch.
	aborted fetchedAborts
	// maxBytes is how much a fetch asks for.
	maxBytes int32
	// shared, unless nil, sends the fetches.
	shared *sharedFetcher
	// onBatchEnd, unless nil, is given the next offset after each batch.
	onBatchEnd func(next int64)
	// truncatedAt is the first offset that was lost, after [ErrTruncated].
	truncatedAt int64
}

// newPartitionReader returns a reader, which the caller closes. If the topic's id is zero, run looks it up.
func (b *Broker) newPartitionReader(in topicIDPartition, from, end int64, isolation int8) *partitionReader {
	return &partitionReader{
		leaderRouter: newLeaderRouter(b), topicIDPartition: in, next: from, end: end, lastEpoch: -1, isolation: isolation,
		maxDecompressed: settings.ForBroker(b.cfg.Settings).MaxDecompressedBytes, maxBytes: fetchMaxBytes,
	}
}

// run returns nil at the end, or when yield asks it to stop.
func (f *partitionReader) run(ctx context.Context, yield func(Record) bool) error {
	if f.id == (brokerkit.TopicID{}) {
		topic, err := f.broker.findTopic(ctx, f.Topic, false)
		if err != nil {
			return err
		}
		f.id = topic.ID
	}
	for _, offset := range []*int64{&f.next, &f.end} {
		if *offset != Earliest && *offset != Latest {
			continue
		}
		found, err := f.listOffset(ctx, f.topicIDPartition, *offset, f.isolation)
		if err != nil {
			return err
		}
		*offset = found
	}
	if f.next > f.end {
		return f.checkWithinLog(ctx)
	}
	for f.next < f.end {
		var batches []byte
		if err := f.retry(ctx, func() (again bool, err error) {
			batches, again, err = f.fetch(ctx)
			return again, err
		}); err != nil {
			return err
		}
		if more, err := f.yieldRecords(ctx, batches, yield); !more {
			return err
		}
	}
	return nil
}

// checkWithinLog is for a reader that begins past its end. That is no error if an open transaction is
// what holds the end back.
func (f *partitionReader) checkWithinLog(ctx context.Context) error {
	end, err := f.listOffset(ctx, f.topicIDPartition, Latest, readUncommitted)
	if err != nil || f.next <= end {
		return err
	}
	return fmt.Errorf("the committed records end at %d: %w", end, kerr.OffsetOutOfRange)
}

// fetch sends one Fetch from the next offset, and reports in again whether a failure is worth a retry. The
// request carries the epoch of the last batch read, so that the leader can tell if the reader has records
// that were since truncated (KIP-595).
func (f *partitionReader) fetch(ctx context.Context) (batches []byte, again bool, err error) {
	p := kmsg.NewFetchRequestTopicPartition()
	p.Partition = f.Partition
	p.FetchOffset = f.next
	p.LastFetchedEpoch = f.lastEpoch
	p.PartitionMaxBytes = f.maxBytes
	result, err := f.sendFetch(ctx, p)
	if err != nil {
		return nil, true, err
	}
	if end := result.DivergingEpoch.EndOffset; end >= 0 {
		f.truncatedAt = end
		return nil, false, fmt.Errorf("%w from offset %d on", ErrTruncated, end)
	}
	err = kerr.ErrorForCode(result.ErrorCode)
	if from, to, damaged := fetchtag.Decode(&result); damaged {
		damage := &log.CorruptError{Reason: "the leader's records are damaged", Offsets: log.Span{From: from, To: to}}
		return nil, !errors.Is(err, kerr.CorruptMessage), fmt.Errorf("%w: %w", damage, err)
	}
	f.aborted = newFetchedAborts(result.AbortedTransactions)
	return result.RecordBatches, kerr.IsRetriable(err), err
}

func (f *partitionReader) sendFetch(ctx context.Context, p kmsg.FetchRequestTopicPartition) (kmsg.FetchResponseTopicPartition, error) {
	if f.shared != nil {
		return f.shared.fetch(ctx, f.topicIDPartition, p)
	}
	req := kmsg.NewPtrFetchRequest()
	req.IsolationLevel = f.isolation
	req.MinBytes = 1
	req.MaxWaitMillis = fetchMaxWaitMillis
	req.Topics = []kmsg.FetchRequestTopic{{Topic: f.Topic, TopicID: f.id, Partitions: []kmsg.FetchRequestTopicPartition{p}}}
	resp, err := f.request(ctx, f.topicIDPartition, req)
	if err != nil {
		return kmsg.FetchResponseTopicPartition{}, err
	}
	return resp.(*kmsg.FetchResponse).Topics[0].Partitions[0], nil
}

// yieldRecords checks and decodes fetched batches, and yields their records between next and end. It
// reports whether the reader should go on.
func (f *partitionReader) yieldRecords(ctx context.Context, batches []byte, yield func(Record) bool) (more bool, err error) {
	for batch, err := range record.Split(batches) {
		if err == nil {
			err = batch.CheckCRC()
		}
		if err != nil {
			return false, err
		}
		f.lastEpoch = batch.LeaderEpoch()
		skip := f.aborted.includes(batch) || batch.Control()
		for r, err := range batch.Records(f.maxDecompressed) {
			if err == nil {
				err = context.Cause(ctx)
			}
			if err != nil {
				return false, err
			}
			if r.Offset < f.next || r.Offset >= f.end || skip {
				continue
			}
			f.next = r.Offset + 1
			if !yield(r) {
				return false, nil
			}
		}
		f.next = batch.LastOffset() + 1
		if f.onBatchEnd != nil {
			f.onBatchEnd(f.next)
		}
	}
	return true, nil
}
