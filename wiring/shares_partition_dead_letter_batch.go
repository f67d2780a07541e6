package wiring

import (
	"bytes"
	"context"
	"errors"
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/brokerkit/brokerkit/internal/settings"
	"github.com/brokerkit/brokerkit/internal/sharepartitioncore"
	"github.com/brokerkit/brokerkit/log"
	"github.com/brokerkit/brokerkit/log/record"
	"github.com/brokerkit/brokerkit/replica"
)

const (
	// deadLetterBatchBytes is where a batch stops growing, if its topic allows so much.
	deadLetterBatchBytes = 256 << 10
	// maxDeadLetterBytes keeps a single letter within what one call to another broker may have.
	maxDeadLetterBytes = 2_000_000
	// deadLetterCopyTime is how long a batch goes on copying records before it is sent with what it has.
	deadLetterCopyTime = time.Second
	// Each scan of the log decodes a whole batch. So a scan goes on to the next letter's record, unless
	// it would pass more than this.
	maxPassedOffsets, maxPassedBytes = 1024, 1 << 20
)

// A deadLetterBatch gathers one dead letter for each offset, until it is full.
type deadLetterBatch struct {
	p                     *sharePartition
	copyRecords, needsKey bool
	// pending has the offsets that are still to be added.
	pending []sharepartitioncore.DeadLetters
	// maxBytes is the topic's limit on a batch, and bytes no less than this one's size.
	maxBytes, bytes int
	full            bool

	// records and letters run parallel.
	records []record.Record
	letters []sharepartitioncore.DeadLetters
	// keyless is left out, since the topic would refuse the whole batch for any one of them.
	keyless []sharepartitioncore.DeadLetters
	// stripped has the offsets whose keys and values should have been copied, and were not.
	stripped []int64
}

func newDeadLetterBatch(p *sharePartition, letters []sharepartitioncore.DeadLetters, topic settings.Topic, copyRecords bool) *deadLetterBatch {
	return &deadLetterBatch{
		p: p, copyRecords: copyRecords, needsKey: topic.Compact, pending: slices.Clone(letters),
		maxBytes: min(topic.MaxMessageBytes, maxDeadLetterBytes), bytes: record.HeaderSize,
	}
}

func (b *deadLetterBatch) wantsMore() bool { return !b.full && len(b.pending) > 0 }

// next returns the offset that is to be added next.
func (b *deadLetterBatch) next() int64 { return b.pending[0].First }

// fill deals with at least one offset, unless it fails.
func (b *deadLetterBatch) fill() error {
	if !b.copyRecords {
		b.addUnreadBelow(math.MaxInt64)
		return nil
	}
	select {
	case b.p.all.copying <- struct{}{}:
		defer func() { <-b.p.all.copying }()
	case <-b.p.ctx.Done():
		return context.Cause(b.p.ctx)
	}
	ctx, cancel := context.WithTimeout(b.p.ctx, callTimeout)
	defer cancel()
	first, began := b.next(), time.Now()
	err := b.scan(ctx)
	for err == nil && b.wantsMore() && time.Since(began) < deadLetterCopyTime {
		err = b.scan(ctx)
	}
	if err != nil && b.next() == first {
		return err
	}
	return nil // the next batch meets any error again
}

// scan adds the next offset's letter, and those of others nearby.
func (b *deadLetterBatch) scan(ctx context.Context) error {
	from := b.next()
	passedBytes := 0
	for rec, err := range b.p.replica.RecordsUncommitted(ctx, from) {
		if err != nil && b.next() != from { // it may be about a record that is not wanted
			return nil
		}
		if err != nil {
			end, err := endOfUnreadable(err, from)
			b.addUnreadBelow(end)
			return err
		}
		b.addUnreadBelow(rec.Offset)
		if b.wantsMore() && rec.Offset == b.next() {
			b.add(rec.Key, rec.Value, true)
			passedBytes = 0
		} else {
			passedBytes += maxEncodedSize(rec)
		}
		if !b.wantsMore() || b.next()-rec.Offset > maxPassedOffsets || passedBytes > maxPassedBytes {
			return nil
		}
	}
	b.addUnreadBelow(math.MaxInt64)
	return nil
}

// endOfUnreadable returns where to go on after a read at an offset has failed for good. It returns any
// other failure.
func endOfUnreadable(err error, offset int64) (int64, error) {
	if deleted, ok := errors.AsType[*log.RangeError](err); ok && deleted.Start > offset {
		return deleted.Start, nil
	}
	if damage, ok := errors.AsType[*log.CorruptError](err); ok && !errors.Is(err, replica.ErrRepairing) {
		return max(offset+1, damage.Offsets.To), nil
	}
	if errors.Is(err, record.ErrTooLarge) {
		return offset + 1, nil
	}
	return 0, err
}

// addUnreadBelow adds letters that have only headers, for the offsets below end.
func (b *deadLetterBatch) addUnreadBelow(end int64) {
	for b.wantsMore() && b.next() < end {
		b.add(nil, nil, false)
	}
}

// add adds the next offset's letter, or finds that the batch is full. An empty one never is. If the
// record was read, key and value are its own.
func (b *deadLetterBatch) add(key, value []byte, read bool) {
	d := b.pending[0]
	d.Last = d.First
	letter := record.Record{Key: key, Value: value, Headers: b.headers(d)}
	if record.HeaderSize+maxEncodedSize(letter) > b.maxBytes {
		letter.Key, letter.Value = nil, nil
		read = false
	}
	switch size := maxEncodedSize(letter); {
	case b.needsKey && letter.Key == nil:
		b.keyless = append(b.keyless, d)
	case len(b.records) > 0 && b.bytes+size > min(b.maxBytes, deadLetterBatchBytes):
		b.full = true
		return
	default:
		// The originals would keep the whole of their batch in memory.
		letter.Key, letter.Value = bytes.Clone(letter.Key), bytes.Clone(letter.Value)
		b.bytes += size
		b.records = append(b.records, letter)
		b.letters = append(b.letters, d)
		if b.copyRecords && !read {
			b.stripped = append(b.stripped, d.First)
		}
	}
	b.pending[0].First++
	if b.pending[0].First > b.pending[0].Last {
		b.pending = b.pending[1:]
	}
}

func (b *deadLetterBatch) headers(d sharepartitioncore.DeadLetters) []record.Header {
	reason := "Offset delivery count exceeded the threshold."
	if d.Rejected {
		reason = "Offset rejected by client."
	}
	return []record.Header{
		{Key: "__dlq.errors.topic", Value: []byte(b.p.name.Topic)},
		{Key: "__dlq.errors.partition", Value: strconv.AppendInt(nil, int64(b.p.name.Partition), 10)},
		{Key: "__dlq.errors.offset", Value: strconv.AppendInt(nil, d.First, 10)},
		{Key: "__dlq.errors.group", Value: []byte(b.p.key.Group)},
		{Key: "__dlq.errors.delivery.count", Value: strconv.AppendInt(nil, int64(d.Deliveries), 10)},
		{Key: "__dlq.errors.message", Value: []byte(reason)},
	}
}

// maxEncodedSize allows for the longest form of each length in a record.
func maxEncodedSize(r record.Record) int {
	const recordOverhead, headerOverhead = 32, 4
	size := recordOverhead + len(r.Key) + len(r.Value)
	for _, h := range r.Headers {
		size += headerOverhead + len(h.Key) + len(h.Value)
	}
	return size
}
