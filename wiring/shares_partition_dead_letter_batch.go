package wiring

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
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
	maxDeadLetterBytes = maxShareCallBytes - 1<<10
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
	// compressed is set, to the whole batch, for a letter that fits only so.
	compressed []byte
	// refusal is why a letter was left out. The topic would refuse the whole batch for that one.
	refusal error
	// unread has the offsets whose records should have been copied, and are gone.
	unread []int64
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

// fill adds at least one letter, unless it fails or the topic would refuse them all.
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
	began := time.Now()
	err := b.scan(ctx)
	for err == nil && b.wantsMore() && (len(b.records) == 0 || time.Since(began) < deadLetterCopyTime) {
		err = b.scan(ctx)
	}
	if len(b.records) == 0 {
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
			b.add(&rec)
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
		b.add(nil)
	}
}

// add adds the next offset's letter or leaves it out, or finds that the batch is full. An empty one never
// is. The source is nil unless its record is to be copied.
func (b *deadLetterBatch) add(source *record.Record) {
	d := b.pending[0]
	d.Last = d.First
	letter := b.letterFor(d, source)
	size := maxEncodedSize(letter)
	if len(b.records) > 0 && b.bytes+size > min(b.maxBytes, deadLetterBatchBytes) {
		b.full = true
		return
	}
	if err := b.admit(letter, size); err != nil {
		b.refusal = fmt.Errorf("%w: the letter for offset %d %w", errLettersRefused, d.First, err)
	} else {
		b.bytes += size
		b.records = append(b.records, letter)
		b.letters = append(b.letters, d)
		if b.copyRecords && source == nil {
			b.unread = append(b.unread, d.First)
		}
	}
	b.pending[0].First++
	if b.pending[0].First > b.pending[0].Last {
		b.pending = b.pending[1:]
	}
}

// admit returns why the topic would refuse a letter. One that is too large is compressed, as its record
// may have been, and then fills the batch.
func (b *deadLetterBatch) admit(letter record.Record, size int) error {
	if b.needsKey && letter.Key == nil {
		return errors.New("has no key, and the topic is compacted")
	}
	if record.HeaderSize+size <= b.maxBytes {
		return nil
	}
	batch, err := record.AppendBatch(nil, record.BatchOptions{DefaultTime: time.Now(), Codec: record.Zstd}, letter)
	if err != nil {
		return fmt.Errorf("cannot be compressed: %w", err)
	}
	if len(batch) > b.maxBytes {
		return fmt.Errorf("takes %d bytes, and the limit is %d: the topic's max.message.bytes, up to %d", len(batch), b.maxBytes, maxDeadLetterBytes)
	}
	b.compressed = batch
	b.full = true
	return nil
}

func (b *deadLetterBatch) encode() ([]byte, error) {
	if b.compressed != nil {
		return b.compressed, nil
	}
	return record.AppendBatch(nil, record.BatchOptions{DefaultTime: time.Now()}, b.records...)
}

// letterFor returns a letter that shares no memory with its source, which would keep its whole batch alive.
func (b *deadLetterBatch) letterFor(d sharepartitioncore.DeadLetters, source *record.Record) (letter record.Record) {
	if source != nil {
		letter.Key = bytes.Clone(source.Key)
		letter.Value = bytes.Clone(source.Value)
		for _, h := range source.Headers {
			if !strings.HasPrefix(h.Key, "__dlq.errors.") { // a letter that was sent back has those of its last failure
				letter.Headers = append(letter.Headers, record.Header{Key: strings.Clone(h.Key), Value: bytes.Clone(h.Value)})
			}
		}
	}
	reason := "Offset delivery count exceeded the threshold."
	if d.Rejected {
		reason = "Offset rejected by client."
	}
	letter.Headers = append(letter.Headers, []record.Header{
		{Key: "__dlq.errors.topic", Value: []byte(b.p.name.Topic)},
		{Key: "__dlq.errors.partition", Value: strconv.AppendInt(nil, int64(b.p.name.Partition), 10)},
		{Key: "__dlq.errors.offset", Value: strconv.AppendInt(nil, d.First, 10)},
		{Key: "__dlq.errors.group", Value: []byte(b.p.key.Group)},
		{Key: "__dlq.errors.delivery.count", Value: strconv.AppendInt(nil, int64(d.Deliveries), 10)},
		{Key: "__dlq.errors.message", Value: []byte(cmp.Or(d.Cause, reason))},
	}...)
	return letter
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
