package broker

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"iter"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit/log/record"
)

const (
	// maxCachedBatchBytes limits one source's cache, apart from a single batch that is larger.
	maxCachedBatchBytes = 32 << 20
	// decodedRecordBytes is about what a Record takes besides its key, value and headers.
	decodedRecordBytes = 128
)

// A batchCache keeps, for each partition, the batch in which the last fetch stopped. A producer may put
// thousands of jobs in a batch, of which a fetch takes a few. Without the cache each fetch would carry
// and decode them all. Its zero value is empty.
type batchCache struct {
	byPartition map[int32]*jobBatch
	bytes       int
}

// A jobBatch is a batch that has been decoded, or that could not be.
type jobBatch struct {
	header      []byte
	first, last int64
	records     []Record
	bytes       int
	err         error
}

func decodeJobBatch(batch record.Batch, maxDecompressed int) *jobBatch {
	b := &jobBatch{header: batch[:record.HeaderSize], first: batch.BaseOffset(), last: batch.LastOffset(), err: batch.CheckCRC()}
	if b.err != nil {
		return b
	}
	for r, err := range batch.Records(maxDecompressed) {
		if err != nil {
			b.err = err
			return b
		}
		b.records = append(b.records, r)
		b.bytes += decodedRecordBytes + len(r.Key) + len(r.Value)
		for _, h := range r.Headers {
			b.bytes += decodedRecordBytes + len(h.Key) + len(h.Value)
		}
	}
	return b
}

// headers yields each cached batch's partition and header.
func (c *batchCache) headers() iter.Seq2[int32, []byte] {
	return func(yield func(int32, []byte) bool) {
		for partition, b := range c.byPartition {
			if !yield(partition, b.header) {
				return
			}
		}
	}
}

// jobsOf returns a job for each offset that a partition's answer has acquired.
func (c *batchCache) jobsOf(w *worker, p *kmsg.ShareFetchResponseTopicPartition) (jobs []*job) {
	var batches []*jobBatch
	var splitErr error
	for batch, err := range record.Split(p.Records) {
		if err != nil {
			splitErr = err
			break
		}
		// A copy, or a batch in the cache would keep the whole response alive.
		batches = append(batches, decodeJobBatch(bytes.Clone(batch), w.maxDecompressed))
	}
	cached := c.take(p.Partition)
	var b *jobBatch
	for _, r := range p.AcquiredRecords {
		for offset := r.FirstOffset; offset <= r.LastOffset; offset++ {
			for len(batches) > 0 && batches[0].last < offset {
				batches = batches[1:]
			}
			j := &job{jobKey: jobKey{p.Partition, offset}, attempt: int(r.DeliveryCount)}
			j.ctx, j.cancel = context.WithCancelCause(w.ctx)
			jobs = append(jobs, j)
			switch {
			case len(batches) > 0 && batches[0].first <= offset:
				b = batches[0]
			case cached != nil && cached.first <= offset && offset <= cached.last:
				b = cached
			default: // it must not be taken for an offset with no record
				j.err = fmt.Errorf("the job's batch was not delivered: %w", cmp.Or(splitErr, record.ErrCorrupt))
				continue
			}
			j.message, j.err = b.messageAt(offset, Message{Topic: w.queue.Topic, Partition: p.Partition, Attempt: j.attempt})
		}
	}
	if b != nil && b.err == nil && jobs[len(jobs)-1].offset < b.last {
		c.keep(p.Partition, b)
	}
	return jobs
}

// messageAt gives m a copy of the record at an offset. It returns nil if compaction has removed that.
func (b *jobBatch) messageAt(offset int64, m Message) (*Message, error) {
	if b.err != nil {
		return nil, fmt.Errorf("the job's batch cannot be read: %w", b.err)
	}
	i, found := slices.BinarySearchFunc(b.records, offset, func(r Record, offset int64) int { return cmp.Compare(r.Offset, offset) })
	if !found {
		return nil, nil
	}
	r := b.records[i]
	m.Record = Record{Offset: r.Offset, Time: r.Time, Key: bytes.Clone(r.Key), Value: bytes.Clone(r.Value)}
	for _, h := range r.Headers {
		m.Headers = append(m.Headers, record.Header{Key: strings.Clone(h.Key), Value: bytes.Clone(h.Value)})
	}
	return &m, nil
}

func (c *batchCache) take(partition int32) *jobBatch {
	b := c.byPartition[partition]
	if b != nil {
		delete(c.byPartition, partition)
		c.bytes -= b.bytes
	}
	return b
}

func (c *batchCache) keep(partition int32, b *jobBatch) {
	if len(c.byPartition) > 0 && c.bytes+b.bytes > maxCachedBatchBytes {
		return
	}
	if c.byPartition == nil {
		c.byPartition = map[int32]*jobBatch{}
	}
	c.byPartition[partition] = b
	c.bytes += b.bytes
}
