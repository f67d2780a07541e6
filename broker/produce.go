package broker

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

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
	if len(records) == 0 {
		return nil, nil
	}
	ctx, cancel := b.whileOpen(ctx)
	defer cancel()
	receipts := make([]Receipt, len(records))
	shares, err := b.producer.divide(ctx, topic, records)
	if err != nil {
		err = fmt.Errorf("broker: produce to %q: %w: %w", topic, ErrNotWritten, err)
		for i := range receipts {
			receipts[i] = Receipt{Partition: -1, Offset: -1, Err: err}
		}
		return receipts, err
	}

	var sending sync.WaitGroup
	slots := make(chan struct{}, concurrentPartitions)
	for _, s := range shares[1:] {
		slots <- struct{}{}
		sending.Go(func() {
			b.producer.deliver(ctx, s, receipts)
			<-slots
		})
	}
	b.producer.deliver(ctx, shares[0], receipts)
	sending.Wait()
	return receipts, summarize(receipts)
}

// summarize returns the first failure, marked as not written only if all are.
func summarize(receipts []Receipt) error {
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

type unwrittenError struct {
	to    brokerkit.TopicPartition
	cause error
}

func (e *unwrittenError) Error() string {
	return fmt.Sprintf("broker: produce to %s: %v: %v", e.to, ErrNotWritten, e.cause)
}

func (e *unwrittenError) Unwrap() []error { return []error{ErrNotWritten, e.cause} }

// A share is the records of one call that go to one partition.
type share struct {
	target
	records    []Record
	places     []int     // of each record among the call's; nil if the share is all of them
	batchBytes int       // the most that the topic accepts
	now        time.Time // for the records that have no time
}

func (s *share) place(i int) int {
	if s.places == nil {
		return i
	}
	return s.places[i]
}

// divide gives each record its partition, and refuses what no leader would accept.
func (p *producer) divide(ctx context.Context, name string, records []Record) ([]*share, error) {
	if name == topicname.Offsets {
		return nil, fmt.Errorf("only the group coordinator writes to it: %w", kerr.InvalidTopicException)
	}
	topic, err := p.broker.findTopic(ctx, name, p.autoCreate)
	if err != nil {
		return nil, err
	}
	md := p.broker.node.Metadata()
	cfg := &p.broker.cfg
	limit := min(p.requestBytes, settings.MaxMessageBytes(topic.Settings, md.BrokerSettings(cfg.ID), md.BrokerSettings(controller.AllBrokers), cfg.Settings))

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
	keyless := int32(0)
	if keyed < len(records) {
		keyless = p.nextPartition(topic)
	}
	newShare := func(partition int32, records []Record) *share {
		return &share{target: target{brokerkit.TopicPartition{Topic: name, Partition: partition}, topic.ID}, records: records, batchBytes: limit, now: now}
	}
	if keyed == 0 || len(topic.Partitions) == 1 {
		return []*share{newShare(keyless, records)}, nil
	}

	var shares []*share
	byPartition := map[int32]*share{}
	for i, r := range records {
		partition := keyless
		if r.Key != nil {
			partition = record.Partition(r.Key, int32(len(topic.Partitions)))
		}
		s := byPartition[partition]
		if s == nil {
			s = newShare(partition, nil)
			byPartition[partition] = s
			shares = append(shares, s)
		}
		s.records = append(s.records, r)
		s.places = append(s.places, i)
	}
	return shares, nil
}

// sizeBound is at least the number of bytes that r takes up in a batch.
func sizeBound(r *Record) int {
	const recordOverhead, headerOverhead = 36, 10 // every varint at its longest
	n := recordOverhead + len(r.Key) + len(r.Value)
	for _, h := range r.Headers {
		n += headerOverhead + len(h.Key) + len(h.Value)
	}
	return n
}

func checkSize(r *Record, limit int) error {
	if record.HeaderSize+sizeBound(r) <= limit {
		return nil
	}
	batch, err := record.AppendBatch(nil, record.BatchOptions{}, *r)
	if err == nil && len(batch) > limit {
		err = fmt.Errorf("a batch of %d bytes is over the limit of %d: %w", len(batch), limit, kerr.MessageTooLarge)
	}
	return err
}

// deliver writes a share batch by batch, and fills in its receipts. It stops at
// the first failure, so that no record is written after a gap.
func (p *producer) deliver(ctx context.Context, s *share, receipts []Receipt) {
	var failure error
	for done := 0; done < len(s.records); {
		n := 1
		size := record.HeaderSize + sizeBound(&s.records[done])
		for ; done+n < len(s.records); n++ {
			size += sizeBound(&s.records[done+n])
			if size > s.batchBytes {
				break
			}
		}
		first := int64(0)
		inDoubt := false
		if failure == nil {
			first, inDoubt, failure = p.write(ctx, s.target, s.records[done:done+n], s.now)
		}
		var err error
		if inDoubt {
			err = fmt.Errorf("broker: produce to %s: may have been written: %w", s.TopicPartition, failure)
		} else if failure != nil {
			err = &unwrittenError{s.TopicPartition, failure}
		}
		for i := range n {
			place := s.place(done + i)
			receipts[place] = Receipt{Partition: s.Partition, Offset: first + int64(i), Err: err}
			if err != nil {
				receipts[place].Offset = -1
			}
		}
		done += n
	}
}
