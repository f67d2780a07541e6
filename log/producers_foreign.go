package log

import (
	"bytes"

	"github.com/brokerkit/brokerkit/log/record"
)

// ForgetForeignProducer is for a log whose batches below an offset were copied from another cluster,
// where a producer id may have meant another producer. Call it before a leader's append of a batch. It
// forgets the sequences and the epoch that those batches gave the batch's id, so that they neither refuse
// it nor make it a duplicate.
//
// It forgets them only if the batch shows itself to be another producer's: it has sequence 0, an earlier
// epoch, or the sequences of a copied batch with other bytes. So a producer that has moved here with its
// records may still retry, and may leave no gap. An open transaction is never forgotten. Recovery and
// followers may remember it all again, so call it before each append.
func (l *Log) ForgetForeignProducer(batch record.Batch, below int64) {
	if batch.CheckLength() != nil || batch.Control() {
		return
	}
	l.mu.Lock()
	original, found := l.mu.producers.Original(batch)
	isAnother := l.mu.producers.StartsOver(batch)
	l.mu.Unlock()
	if found {
		isAnother = original.LastOffset < below && !l.hasBatchAt(original.LastOffset, batch)
	}
	if !isAnother {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.mu.producers.ForgetForeign(batch, below)
	l.countProducersLocked()
}

// hasBatchAt reports whether the batch that holds an offset can be read, and differs from the given one only
// in what a leader assigns.
func (l *Log) hasBatchAt(offset int64, batch record.Batch) bool {
	region, _, err := l.Read(offset, offset+1, 0, true)
	if err != nil {
		return false
	}
	defer region.Close()
	if region.Len() != int64(len(batch)) {
		return false
	}
	stored, err := region.AppendTo(nil)
	if err != nil {
		return false
	}
	record.Batch(stored).SetBaseOffset(batch.BaseOffset())
	record.Batch(stored).SetLeaderEpoch(batch.LeaderEpoch())
	return bytes.Equal(stored, batch)
}
