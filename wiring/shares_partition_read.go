package wiring

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"

	"github.com/brokerkit/brokerkit/internal/sharepartitioncore"
	"github.com/brokerkit/brokerkit/log"
	"github.com/brokerkit/brokerkit/log/record"
	"github.com/brokerkit/brokerkit/replica"
	"github.com/brokerkit/brokerkit/zerocopy"
)

const (
	// shareReadBytes bounds one read, since the log verifies all that it returns.
	shareReadBytes = 1 << 20
	// maxEmptyReads is how many reads may find only batches to skip before other partitions get a turn.
	maxEmptyReads = 16
	// Headers are read a window at a time where batches are shorter than shortBatch, and otherwise singly.
	headerWindow = 32 << 10
	shortBatch   = 2 << 10
)

var headerBuffers = sync.Pool{New: func() any { return new([headerWindow]byte) }}

// A shareRead acquires one partition's records for a fetch, and gathers the batches that hold them.
type shareRead struct {
	p             *sharePartition
	readCommitted bool
	// maxBytes is exceeded only by the first batch, and only with atLeastOne.
	maxBytes   int64
	atLeastOne bool
	// cached is the header of a batch that counts towards bytes, but gets no region.
	cached []byte

	// acquisition is nil if the partition is not loaded.
	acquisition *sharepartitioncore.Acquisition
	regions     []zerocopy.Region
	bytes       int64
	// unfinished is set if it stopped among batches that have nothing to deliver.
	unfinished bool
}

func (r *shareRead) run(ctx context.Context, req sharepartitioncore.Request) error {
	select {
	case r.p.reading <- struct{}{}:
		defer func() { <-r.p.reading }()
	case <-ctx.Done():
		return nil
	}
	r.p.prepare(func(core *sharepartitioncore.Partition) { r.acquisition = core.Begin(req) })
	if r.acquisition == nil {
		return nil
	}
	err := r.readOn()
	if err != nil || r.bytes > 0 {
		return err
	}
	var rewound bool
	r.p.prepare(func(*sharepartitioncore.Partition) { rewound = r.acquisition.Rewind() })
	if rewound {
		return r.readOn()
	}
	return nil
}

// readOn reads until the acquisition wants no more, or the log has no more.
func (r *shareRead) readOn() error {
	for empty := 0; ; {
		var wanted sharepartitioncore.Wanted
		var more bool
		r.p.prepare(func(*sharepartitioncore.Partition) { wanted, more = r.acquisition.Next() })
		if !more {
			return nil
		}
		before := r.bytes
		if more, err := r.readFrom(wanted); !more {
			return err
		}
		if r.bytes == before {
			empty++
		}
		if empty == maxEmptyReads {
			r.unfinished = true
			return nil
		}
	}
}

// readFrom offers the acquisition one read of the log, and reports whether another may find more.
func (r *shareRead) readFrom(wanted sharepartitioncore.Wanted) (more bool, err error) {
	got, err := r.p.read(wanted.From, min(r.maxBytes-r.bytes, shareReadBytes), r.atLeastOne && r.bytes == 0, r.readCommitted)
	if deleted, ok := errors.AsType[*log.RangeError](err); ok && deleted.Start > wanted.From {
		r.p.advanceLogStart(deleted.Start)
		return true, nil
	}
	switch {
	case errors.Is(err, replica.ErrRepairing): // the partition signals when it has the records
		return false, nil
	case err != nil || got.Next <= wanted.From:
		return false, err
	}
	batches, positions, cached, err := scanBatches(got, wanted, r.cached)
	var send []int
	if err == nil {
		r.p.prepare(func(*sharepartitioncore.Partition) { send = r.acquisition.Offer(wanted.From, batches) })
	}
	if i := slices.Index(send, cached); i >= 0 {
		r.bytes += positions[cached+1] - positions[cached]
		send = slices.Delete(send, i, i+1)
	}
	if len(send) == 0 {
		got.Region.Close()
	}
	for len(send) > 0 {
		n := 1
		for n < len(send) && send[n] == send[0]+n {
			n++
		}
		from, to := positions[send[0]], positions[send[0]+n]
		r.regions = append(r.regions, got.Region.Slice(from, to-from))
		r.bytes += to - from
		send = send[n:]
	}
	return err == nil, err
}

// close gives back the batches. It is for when they will not be sent.
func (r *shareRead) close() {
	for _, region := range r.regions {
		region.Close()
	}
}

func (p *sharePartition) read(offset, maxBytes int64, atLeastOne, committed bool) (replica.ReadResult, error) {
	return p.replica.Read(replica.ReadRequest{
		Offset: offset, MaxBytes: int(max(0, maxBytes)), AtLeastOne: atLeastOne, Committed: committed,
		LeaderEpoch: p.leaderEpoch, LastFetchedEpoch: replica.AnyEpoch,
	})
}

// advanceLogStart reports the records that were deleted before the group had finished with them.
func (p *sharePartition) advanceLogStart(logStart int64) {
	var from, lost int64
	p.prepare(func(core *sharepartitioncore.Partition) {
		from = core.StartOffset()
		lost = core.AdvanceLogStart(logStart)
	})
	if lost > 0 {
		p.all.counters.lost.Add(lost)
		p.log(slog.LevelWarn, "records were deleted before a share group had finished with them", "offsets", lost, "from", from, "log_start", logStart)
	}
}

// scanBatches reads the headers of the batches that are wanted, and at least one. It also returns
// where each begins in the region, and where the last ends; and the index of the one that has
// cachedHeader, or -1.
func scanBatches(got replica.ReadResult, wanted sharepartitioncore.Wanted, cachedHeader []byte) (batches []sharepartitioncore.Batch, positions []int64, cached int, err error) {
	cached = -1
	size := got.Region.Len()
	if size == 0 { // compaction has removed all that the read covered
		return []sharepartitioncore.Batch{{First: wanted.From, Last: got.Next - 1}}, nil, -1, nil
	}
	buffer := headerBuffers.Get().(*[headerWindow]byte)
	defer headerBuffers.Put(buffer)
	aborted := indexAborted(got.Aborted())
	var window []byte
	var position, records int64
	windowSize := int64(record.HeaderSize)
	for position < size && records < wanted.Records {
		if len(window) < record.HeaderSize {
			if window, err = got.Region.Slice(position, min(windowSize, size-position)).AppendTo(buffer[:0]); err != nil {
				return nil, nil, -1, fmt.Errorf("%w: %w", replica.ErrStorage, err)
			}
		}
		length, err := record.CheckHeader(window)
		if err != nil || int64(length) > size-position {
			return nil, nil, -1, fmt.Errorf("%w: a batch after offset %d has changed since it was verified", record.ErrCorrupt, wanted.From)
		}
		h := record.Batch(window)
		b := sharepartitioncore.Batch{First: h.BaseOffset(), Last: h.LastOffset()}
		if !h.Control() && !aborted.has(h) {
			b.Records = int64(h.Count())
		}
		if bytes.Equal(window[:record.HeaderSize], cachedHeader) {
			cached = len(batches)
		}
		batches = append(batches, b)
		positions = append(positions, position)
		position += int64(length)
		if b.Last+1 >= wanted.To {
			break
		}
		records += min(b.Records, b.Last+1-wanted.From)
		window = window[min(length, len(window)):]
		windowSize = record.HeaderSize
		if length < shortBatch {
			windowSize = headerWindow
		}
	}
	return batches, append(positions, position), cached, nil
}

// abortedIndex holds each producer's aborted transactions, in order.
type abortedIndex map[int64][]log.AbortedTransaction

func indexAborted(transactions []log.AbortedTransaction) abortedIndex {
	if len(transactions) == 0 {
		return nil
	}
	index := abortedIndex{}
	for _, t := range transactions {
		index[t.ProducerID] = append(index[t.ProducerID], t)
	}
	return index
}

// has reports whether a batch was aborted. It must be asked of batches in the log's order.
func (index abortedIndex) has(h record.Batch) bool {
	if !h.Transactional() {
		return false
	}
	rest := index[h.ProducerID()]
	for len(rest) > 0 && rest[0].Last < h.BaseOffset() {
		rest = rest[1:]
		index[h.ProducerID()] = rest
	}
	return len(rest) > 0 && rest[0].First <= h.LastOffset()
}
