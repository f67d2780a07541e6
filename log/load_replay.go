package log

import (
	"slices"
	"time"

	"github.com/brokerkit/brokerkit/internal/producerstate"
	"github.com/brokerkit/brokerkit/log/internal/epochcache"
	"github.com/brokerkit/brokerkit/log/internal/segment"
	"github.com/brokerkit/brokerkit/log/record"
)

// replay restores producers and epochs from the latest snapshot and the batches after it.
func (ld *loader) replay() error {
	first := ld.segments[0].Base
	end := ld.active().Next
	now := time.Now().UnixMilli()
	producersFrom, err := ld.readSnapshot(first, end, now)
	if err != nil {
		return err
	}
	if err := ld.readDeletedProducers(first, now); err != nil {
		return err
	}
	ld.transactions.Restore(ld.producers, producersFrom)
	saved, ok, err := ld.readEpochs()
	if err != nil {
		return err
	}
	from := first
	if ok {
		from = producersFrom
		ld.epochs = saved.Within(ld.start, producersFrom)
	} else {
		ld.log.checkpoint.invalidateEpochsSum()
	}
	for i := ld.find(from); i < len(ld.segments) && from < end; i++ {
		s := ld.segments[i]
		v := segmentView{Meta: s.Meta, log: ld.log, segment: s, indexInMemory: s.indexInMemory}
		scan, h, err := v.scanFrom(from, segment.ScanWindow, nil)
		h, err = ld.nextToReplay(&scan, h, err)
		for previous := int64(-1); h != nil; h, err = ld.nextToReplay(&scan, h, err) {
			if h.LastOffset() >= ld.start { // a log that was emptied may have begun at any epoch
				if last := ld.epochs.Last(); h.LeaderEpoch() < last && !ld.correctEpoch(&scan, h, previous) {
					return scan.Corrupt("a batch has leader epoch %d, and the one before has %d", h.LeaderEpoch(), last)
				}
				ld.epochs.Assign(h.LeaderEpoch(), h.BaseOffset())
			}
			if h.LastOffset() >= producersFrom {
				if h, err = withMarker(&scan, h); err != nil {
					return err
				}
				ld.replayProducer(h, now)
			}
			previous = h.BaseOffset()
			ld.replayedBytes += int64(h.Size())
			scan.Skip(h)
			h, err = scan.Header()
		}
		if err != nil {
			return err
		}
	}
	ld.epochs = ld.epochs.Within(ld.start, end)
	ld.producers.ExtendExpiryAfterLoad(now, ld.log.options().ProducerExpiry)
	return nil
}

// withMarker takes the header that a scanner has just returned. If that is a marker's, it returns the
// whole batch, unless that is damaged.
func withMarker(scan *segment.Scanner, h record.Batch) (record.Batch, error) {
	const longestMarker = 1024
	if !h.Control() || h.Size() > longestMarker {
		return h, nil
	}
	b, err := scan.Peek(int64(h.Size()))
	if err == nil && record.Batch(b).CheckCRC() != nil {
		b = b[:record.HeaderSize]
	}
	return b, err
}

func (ld *loader) replayProducer(b record.Batch, now int64) {
	activeAt := min(b.MaxTimestamp(), now)
	if activeAt == record.NoTimestamp && b.Transactional() {
		activeAt = now
	}
	ld.producers.Update(b, activeAt)
	ld.transactions.Update(b, activeAt)
	ld.evictOldProducers(now)
}

// readEpochs returns the saved epoch table, if its checksum is the one in the checkpoint. That
// table is complete up to the latest snapshot.
func (ld *loader) readEpochs() (saved epochcache.Table, ok bool, err error) {
	text, err := ld.dir.ReadDerived(ld.dir.Join(epochsName))
	if err != nil || !ld.found || segment.Checksum(text) != ld.point.EpochsSum {
		return nil, false, err
	}
	saved, ok = epochcache.Decode(text)
	return saved, ok, nil
}

// readSnapshot takes the latest valid snapshot within the log, if there is one, and returns
// the offset to replay from.
func (ld *loader) readSnapshot(first, end, now int64) (offset int64, err error) {
	for _, offset := range slices.Backward(ld.files[segment.ExtSnapshot]) {
		if offset < first || offset > end {
			continue
		}
		data, err := ld.dir.ReadDerived(ld.dir.File(offset, segment.ExtSnapshot))
		if err != nil {
			return 0, err
		}
		if ps, ok := producerstate.DecodeSnapshot(data, offset, now); ok {
			ld.producers = ps
			return offset, nil
		}
	}
	return first, nil
}
