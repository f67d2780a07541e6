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
// Nothing is forgotten if the log has this very batch, which is then a retry, or if the id has a
// transaction open. Recovery and followers may remember it all again, so call it before each append.
func (l *Log) ForgetForeignProducer(batch record.Batch, below int64) {
	if batch.CheckLength() != nil || batch.Control() {
		return
	}
	l.mu.Lock()
	original, found := l.mu.producers.Original(batch)
	l.mu.Unlock()
	if found && original.LastOffset < below && l.hasBatchAt(original.LastOffset, batch) {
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
