package broker

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"golang.org/x/sync/errgroup"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/internal/settings"
	"github.com/brokerkit/brokerkit/internal/topicname"
	"github.com/brokerkit/brokerkit/log/record"
)

// Record is a key, a value, headers and a time. Its offset is set by the broker.
type Record = record.Record

// ErrNotWritten marks an error after which the records are certainly not in the
// topic, and can be produced again without duplicates. After any other error from
// [Broker.Produce], they may be.
var ErrNotWritten = errors.New("not written")

// ErrOutcomeUnknown means that a write was sent, or [Broker.Transact] asked for a commit, and the answer
// could not be learnt. It may have taken effect, or may yet. A transaction does so whole or not at all.
var ErrOutcomeUnknown = errors.New("it may or may not have been committed")

// A Receipt says what became of one record.
type Receipt struct {
	Partition int32 // -1 if none was chosen
	Offset    int64 // -1 unless Err is nil
	Err       error
}

// concurrentPartitions is how many partitions one call writes to at a time.
const concurrentPartitions = 64

// Produce writes records to a topic, and returns once every in-sync replica has
// them. It retries through a change of leader, without duplicates, until ctx ends.
// A missing topic is created, unless auto.create.topics.enable is false.
//
// A record with a key goes to the partition that Kafka's Java client would choose.
// Those with a nil key go together to one partition, the next one for each call.
// Records keep their order within a partition, and one without a time gets the present.
//
// There is a receipt for each record, even after an error, because partitions
// succeed and fail separately. The error matches [ErrNotWritten] only if no record
// at all was written. A leader's refusal also matches its code in package kerr.
func (b *Broker) Produce(ctx context.Context, topic string, records ...Record) ([]Receipt, error) {
	return b.produce(ctx, topic, nil, records)
}

// ProduceTo is like [Broker.Produce], but writes every record to the given partition, whatever its key.
// If there is no such partition, the error matches [controller.ErrUnknownTopic].
func (b *Broker) ProduceTo(ctx context.Context, topic string, partition int32, records ...Record) ([]Receipt, error) {
	return b.produce(ctx, topic, &partition, records)
}

func (b *Broker) produce(ctx context.Context, topic string, chosen *int32, records []Record) ([]Receipt, error) {
	if len(records) == 0 {
		return nil, nil
	}
	ctx, cancel := b.whileOpen(ctx)
	defer cancel()
	receipts := make([]Receipt, len(records))
	parts, err := b.producer.splitByPartition(ctx, topic, chosen, records)
	if err != nil {
		err = fmt.Errorf("broker: produce to %q: %w: %w", topic, ErrNotWritten, err)
		for i := range receipts {
			receipts[i] = Receipt{Partition: -1, Offset: -1, Err: err}
		}
		return receipts, err
	}

	var sending errgroup.Group
	sending.SetLimit(concurrentPartitions)
	for _, part := range parts[1:] {
		sending.Go(func() error {
			b.producer.produceToPartition(ctx, part, receipts)
			return nil
		})
	}
	// The first partition is written here, so that a call with only one starts no goroutine.
	b.producer.produceToPartition(ctx, parts[0], receipts)
	_ = sending.Wait() // failures are in the receipts
	return receipts, produceError(receipts)
}

// produceError returns the error of a whole call to Produce. A failure that may have been written takes
// precedence. Otherwise it is the first failure, which matches ErrNotWritten only if no record was
// written.
func produceError(receipts []Receipt) error {
	var refused error
	written := 0
	for _, r := range receipts {
		switch {
		case r.Err == nil:
			written++
		case !errors.Is(r.Err, ErrNotWritten):
			return r.Err
		case refused == nil:
			refused = r.Err
		}
	}
	if unwritten, ok := errors.AsType[*unwrittenError](refused); ok && written > 0 {
		return fmt.Errorf("broker: only %d of %d records were written: %s: %w", written, len(receipts), unwritten.to, unwritten.cause)
	}
	return refused
}

// An unwrittenError is a failure after which the records are certainly not in the partition.
type unwrittenError struct {
	to    brokerkit.TopicPartition
	cause error
}

func (e *unwrittenError) Error() string {
	return fmt.Sprintf("broker: produce to %s: %v: %v", e.to, ErrNotWritten, e.cause)
}

func (e *unwrittenError) Unwrap() []error { return []error{ErrNotWritten, e.cause} }

// partitionRecords holds the records of one call to Produce that go to one partition.
type partitionRecords struct {
	topicIDPartition
	records       []Record
	indexes       []int     // of each record among the call's; nil if these are all of the call's records
	maxBatchBytes int       // the largest batch that the topic accepts
	now           time.Time // for the records that have no time
}

// index returns where the i'th of these records stands among the call's records and receipts.
func (part *partitionRecords) index(i int) int {
	if part.indexes == nil {
		return i
	}
	return part.indexes[i]
}

// batchLength returns how many records, from the given one on, make up the next batch.
func (part *partitionRecords) batchLength(from int) int {
	size := record.HeaderSize
	for n := range part.records[from:] {
		size += maxEncodedSize(&part.records[from+n])
		if n > 0 && size > part.maxBatchBytes {
			return n
		}
	}
	return len(part.records) - from
}

// splitByPartition chooses each record's partition, unless the caller has, and groups the records by it. It
// fails the whole call, before anything is sent, for an internal topic or a record that is too large.
func (p *producer) splitByPartition(ctx context.Context, name string, chosen *int32, records []Record) ([]*partitionRecords, error) {
	if err := checkNotInternal(name); err != nil {
		return nil, err
	}
	topic, err := p.broker.findTopic(ctx, name, p.autoCreate)
	if err != nil {
		return nil, err
	}
	md := p.broker.node.Metadata()
	cfg := &p.broker.cfg
	limit := min(p.maxBatchBytes, settings.MaxMessageBytes(topic.Settings, md.BrokerSettings(cfg.ID), md.BrokerSettings(controller.AllBrokers), cfg.Settings))

	keyed := 0
	for i := range records {
		if err := checkSize(&records[i], limit); err != nil {
			return nil, fmt.Errorf("record %d: %w", i, err)
		}
		if records[i].Key != nil {
			keyed++
		}
	}
	now := time.Now()
	newPart := func(partition int32, records []Record) *partitionRecords {
		return &partitionRecords{topicIDPartition: topicIDPartition{brokerkit.TopicPartition{Topic: name, Partition: partition}, topic.ID}, records: records, maxBatchBytes: limit, now: now}
	}
	if chosen != nil {
		return []*partitionRecords{newPart(*chosen, records)}, checkPartition(topic, *chosen)
	}
	keyless := int32(0)
	if keyed < len(records) {
		keyless = p.nextPartition(topic)
	}
	if keyed == 0 || len(topic.Partitions) == 1 {
		return []*partitionRecords{newPart(keyless, records)}, nil
	}

	var parts []*partitionRecords
	byPartition := map[int32]*partitionRecords{}
	for i, r := range records {
		partition := keyless
		if r.Key != nil {
			partition = record.Partition(r.Key, int32(len(topic.Partitions)))
		}
		part := byPartition[partition]
		if part == nil {
			part = newPart(partition, nil)
			byPartition[partition] = part
			parts = append(parts, part)
		}
		part.records = append(part.records, r)
		part.indexes = append(part.indexes, i)
	}
	return parts, nil
}

func checkNotInternal(topic string) error {
	if !topicname.IsInternal(topic) {
		return nil
	}
	coordinator := map[string]string{topicname.Offsets: "group", topicname.Transactions: "transaction", topicname.ShareState: "share"}[topic]
	return fmt.Errorf("only the %s coordinator writes to it: %w", coordinator, kerr.InvalidTopicException)
}

// maxEncodedSize returns an upper bound on the bytes that r takes up in a batch.
func maxEncodedSize(r *Record) int {
	const recordOverhead, headerOverhead = 36, 10 // every varint at its longest
	n := recordOverhead + len(r.Key) + len(r.Value)
	for _, h := range r.Headers {
		n += headerOverhead + len(h.Key) + len(h.Value)
	}
	return n
}

// checkSize fails if a batch of r alone would exceed the limit. It encodes r only if the bound leaves
// doubt.
func checkSize(r *Record, limit int) error {
	if record.HeaderSize+maxEncodedSize(r) <= limit {
		return nil
	}
	batch, err := record.AppendBatch(nil, record.BatchOptions{}, *r)
	if err == nil && len(batch) > limit {
		err = fmt.Errorf("a batch of %d bytes is over the limit of %d: %w", len(batch), limit, kerr.MessageTooLarge)
	}
	return err
}

// produceToPartition writes one partition's records batch by batch, and fills in their receipts. After the
// first failure it sends no more, so that no record is written after a gap.
func (p *producer) produceToPartition(ctx context.Context, part *partitionRecords, receipts []Receipt) {
	var failure error
	for done := 0; done < len(part.records); {
		n := part.batchLength(done)
		first := int64(0)
		inDoubt := false
		if failure == nil {
			first, inDoubt, failure = p.produceBatch(ctx, part.topicIDPartition, part.records[done:done+n], part.now, p.sendBatch)
		}
		var err error
		if inDoubt {
			err = fmt.Errorf("broker: produce to %s: %w: %w", part.TopicPartition, ErrOutcomeUnknown, failure)
		} else if failure != nil {
			err = &unwrittenError{part.TopicPartition, failure}
		}
		for i := range n {
			index := part.index(done + i)
			receipts[index] = Receipt{Partition: part.Partition, Offset: first + int64(i), Err: err}
			if err != nil {
				receipts[index].Offset = -1
			}
		}
		done += n
	}
}
