package log

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/brokerkit/brokerkit/internal/producerstate"
	"github.com/brokerkit/brokerkit/log/record"
)

// Transactions (KIP-98).
//
// A producer's first transactional batch opens a transaction, and a marker ends it. Its records are
// stored as they come, among those of other producers, so a reader of committed records needs two
// things. It stops at the last stable offset, below which every transaction has ended. And it skips
// the batches of aborted transactions, which txnindex.go finds for it.
//
// Package producerstate has the rules by which a leader admits batches and markers.

// maxOpenTransactions is how many transactions a leader lets one log have open.
const maxOpenTransactions = 1 << 14

// Verification is a token from [Log.BeginVerification]. The zero value is never valid.
type Verification uint64

// Unguarded is a [Verification] that is always valid, for a caller that orders a producer's batches
// and markers itself.
const Unguarded = Verification(producerstate.Unguarded)

// TransactionOptions says how [Log.AppendTransactional] judges a batch.
type TransactionOptions struct {
	// Verification is needed for a batch that opens a transaction.
	Verification Verification
	// EpochPerTransaction is set under KIP-890's protocol, where each marker moves its producer to
	// a new epoch. A transaction then begins at sequence 0, and a marker in the epoch of an open
	// transaction is that of an earlier one.
	EpochPerTransaction bool
	// Unsequenced skips the check of the sequence, for a batch that a coordinator writes in a
	// producer's name.
	Unsequenced bool
}

// BeginVerification comes before a leader asks the coordinator whether a producer's transaction
// includes this log. The token becomes void if a marker ends that transaction meanwhile, so that a
// late batch cannot open one that nobody will end. needed is false if there is nothing to ask: the
// transaction is open here, or the producer's epoch is out of date.
func (l *Log) BeginVerification(from record.Producer) (v Verification, needed bool) {
	now := time.Now().UnixMilli()
	l.mu.Lock()
	defer l.mu.Unlock()
	token, needed := l.mu.guard.Begin(l.mu.producers, from, now)
	return Verification(token), needed
}

// AppendTransactional is [Log.AppendValidated] for a transactional batch, or for one from
// [record.AppendMarker]. It may also give [ErrTransactionState] or [ErrCoordinatorEpoch]. A marker
// that repeats its producer's last is written again, and changes nothing.
func (l *Log) AppendTransactional(batch record.Batch, epoch int32, opts TransactionOptions) (Appended, error) {
	return l.appendChecked(batch, epoch, producerstate.Rules{
		Verification: producerstate.Verification(opts.Verification), EpochPerTransaction: opts.EpochPerTransaction, Unsequenced: opts.Unsequenced,
	}, nil)
}

// checkTransactionRoomLocked returns an error if a batch would open one transaction too many.
func (l *Log) checkTransactionRoomLocked(h record.Batch) error {
	open := len(l.mu.transactions.All())
	if open < maxOpenTransactions || !h.Transactional() || h.Control() || l.mu.transactions.IsOpen(h.ProducerID()) {
		return nil
	}
	return fmt.Errorf("%w: this log has %d transactions open", ErrTooManyProducers, open)
}

// Stable returns the offsets that a reader of committed records may read, if replication has
// committed those below a high watermark. They run from the start to the last stable offset: the
// first offset of any transaction whose marker is not below the watermark, or else the watermark.
func (l *Log) Stable(highWatermark int64) Span {
	l.tryRefresh()
	l.mu.Lock()
	defer l.mu.Unlock()
	return Span{l.mu.start, l.mu.lastStable(highWatermark)}
}

// lastStable is not below the start, even if an open transaction's first records are deleted.
func (c *contents) lastStable(highWatermark int64) int64 {
	return max(c.transactions.LastStable(highWatermark), min(c.start, highWatermark))
}

// finalOffsetLocked returns the offset below which neither a power failure nor a new leader can
// take a marker away.
func (l *Log) finalOffsetLocked() int64 {
	if l.options().HoldCleanup {
		return min(l.mu.durable, l.mu.cleanupLimit)
	}
	return l.mu.durable
}

// addProducersBatchLocked extends the active segment by a batch that has a producer. An abort enters
// the index under the same lock that lets the last stable offset pass it.
func (l *Log) addProducersBatchLocked(b record.Batch) {
	now := time.Now().UnixMilli()
	l.updateProducerLocked(b, now)
	active := l.mu.active()
	interval := l.options().IndexIntervalBytes
	aborted, aborts := l.mu.transactions.Update(b, now)
	if !b.Control() {
		active.Add(b, interval)
		return
	}
	active.AddIndexedMarker(b, interval)
	if aborts {
		active.Txns.Append(aborted)
	}
	l.mu.transactions.Forget(l.finalOffsetLocked())
}

// OldestTransaction returns when the oldest open transaction began, or the zero time if none is
// open. For one that was open when the log was opened, that is the time of one of its batches.
func (l *Log) OldestTransaction() time.Time {
	l.tryRefresh()
	l.mu.Lock()
	defer l.mu.Unlock()
	if oldest, ok := l.mu.transactions.Oldest(); ok {
		return time.UnixMilli(oldest.Since)
	}
	return time.Time{}
}

// ProducerInfo is what a log remembers of an idempotent or transactional producer.
type ProducerInfo struct {
	ID    int64
	Epoch int16
	// LastSequence is -1 if the producer has written no record in this epoch.
	LastSequence int32
	// LastTime is that of its last batch or marker.
	LastTime time.Time
	// CoordinatorEpoch is that of its last marker, or -1.
	CoordinatorEpoch int32
	// TransactionStart is the first offset of its open transaction, or -1.
	TransactionStart int64
}

// Producers returns the producers that the log remembers, in order of id.
func (l *Log) Producers() []ProducerInfo {
	l.tryRefresh()
	l.mu.Lock()
	all := make([]ProducerInfo, 0, len(l.mu.producers))
	for id, p := range l.mu.producers {
		all = append(all, ProducerInfo{id, p.Epoch(), p.LastSequence(), record.Time(p.LastTimestamp()), p.CoordinatorEpoch(), p.TransactionStart})
	}
	l.mu.Unlock()
	slices.SortFunc(all, func(a, b ProducerInfo) int { return cmp.Compare(a.ID, b.ID) })
	return all
}
