package replica

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/brokerkit/brokerkit/internal/replicacore"
	"github.com/brokerkit/brokerkit/log"
	"github.com/brokerkit/brokerkit/log/record"
)

// gapConfirmTimeout bounds the wait of [Partition.confirmsGap].
const gapConfirmTimeout = time.Second

// Acks says what an append waits for.
type Acks int8

const (
	// AcksAll waits until the batch is committed: safe on every in-sync replica, of
	// which there must be min.insync.replicas.
	AcksAll Acks = iota
	// AcksLeader waits until the leader's flush policy has made it safe. It is lost
	// if the leader is replaced before the followers have it.
	AcksLeader
	// AcksNone waits for nothing.
	AcksNone
)

// AppendOptions adjusts [Partition.Append]. The zero value is the safest.
type AppendOptions struct {
	Acks Acks
	// MaxDecompressedBytes, if positive, lowers message.max.decompressed.bytes for this call, so
	// that a caller can bound what all its appends expand to at once.
	MaxDecompressedBytes int

	// Verification is needed for a batch that opens a transaction. Without a valid one, that gives
	// [log.ErrTransactionState].
	Verification Verification
	// EpochPerTransaction is set if the producer follows KIP-890's protocol, under which each
	// transaction begins at sequence 0.
	EpochPerTransaction bool

	// TopicPartitions is how many partitions the topic has. If it is given, a table refuses records
	// whose keys belong in another.
	TopicPartitions int32
	// If, unless nil, makes the append conditional. It needs [AcksAll].
	If *Condition
}

// Pending is a batch in the leader's log, which may not be acknowledged yet. The
// zero value has nothing to wait for.
type Pending struct {
	// First and Last are the offsets of the batch's records. After a conflict, both are -1.
	First, Last int64
	// StartOffset is the log's.
	StartOffset int64
	// AppendTime is the records' time if the broker set it. Otherwise it is zero,
	// except that for a duplicate it is, as in Kafka, the original's latest time.
	AppendTime time.Time
	// Duplicate is set if an idempotent producer had sent the batch before. The
	// other fields are then the original's, and Wait waits for it to be committed.
	Duplicate bool

	p      *Partition
	ticket replicacore.Ticket
	// conflict is set if the batch was refused, because its condition did not hold.
	conflict *conflict
}

// Append checks one encoded batch against the topic's settings and writes it to
// the log, after those of earlier calls. It does not wait for the disk or for
// followers: [Pending.Wait] does. After an error, nothing was written.
//
// Only before it returns [log.ErrOutOfOrderSequence] does it wait, for up to a second, to confirm
// that it still leads. If it cannot, it returns [ErrNotLeader].
//
// It may change the batch's header, and keeps none of it.
func (p *Partition) Append(batch []byte, opts AppendOptions) (Pending, error) {
	if opts.Acks < AcksAll || opts.Acks > AcksNone {
		return Pending{}, p.wrap(fmt.Errorf("%d is not a value of Acks", opts.Acks))
	}
	if opts.If != nil {
		return p.appendIf(batch, opts)
	}
	return p.write(p.validate(batch, opts, AnyEpoch))
}

// leaderWrite is a batch for the leader of an epoch, which may be [AnyEpoch], to append.
type leaderWrite struct {
	batch record.Batch
	// invalid is why the batch is refused. That is held back until the role is checked, since a
	// broker that does not lead should say only that.
	invalid error
	epoch   int32
	acks    Acks
	// keep is how many pieces of the disk's reserve the write must leave.
	keep        int
	transaction log.TransactionOptions
	condition   *Condition
}

// validate takes no lock, so that producers validate in parallel.
func (p *Partition) validate(data []byte, opts AppendOptions, epoch int32) leaderWrite {
	topic := p.topic.Load()
	rules := topic.rules(time.Now())
	if topic.Table {
		rules.Partition, rules.Partitions = p.tp.Partition, opts.TopicPartitions
	}
	if opts.MaxDecompressedBytes > 0 {
		rules.MaxDecompressedBytes = min(rules.MaxDecompressedBytes, opts.MaxDecompressedBytes)
	}
	w := leaderWrite{
		epoch: epoch, acks: opts.Acks, keep: p.keptFromLeader(), condition: opts.If,
		transaction: log.TransactionOptions{Verification: opts.Verification, EpochPerTransaction: opts.EpochPerTransaction},
	}
	w.batch, w.invalid = record.Validate(data, rules)
	return w
}

func (p *Partition) write(w leaderWrite) (Pending, error) {
	pending, epoch, err := p.writeAsLeader(w)
	if errors.Is(err, log.ErrOutOfOrderSequence) && !p.confirmsGap(epoch) {
		return Pending{}, p.wrap(fmt.Errorf("%w, perhaps: a producer is ahead of the log, and the leadership is not confirmed", ErrNotLeader))
	}
	return pending, err
}

// confirmsGap reports whether a gap in a producer's sequence numbers, found in the given epoch, is
// real. If this broker has been replaced, the new leader may have the missing batches, and the
// producer would take an out-of-order error to mean that they were lost.
func (p *Partition) confirmsGap(epoch int32) bool {
	p.mu.Lock()
	followed := p.isrIsFetchingLocked()
	p.mu.Unlock()
	if !followed { // so a leader that is cut off does not wait for each batch
		return false
	}
	ctx, cancel := context.WithTimeout(p.m.ctx, gapConfirmTimeout)
	defer cancel()
	return p.ConfirmLeader(ctx, epoch) == nil
}

// writeAsLeader also returns the leader epoch in which it offered the batch to the log.
func (p *Partition) writeAsLeader(w leaderWrite) (Pending, int32, error) {
	p.writeMu.Lock()
	defer p.writeMu.Unlock()
	p.mu.Lock()
	err := p.checkAppendLocked(w.epoch, w.acks == AcksAll, w.keep)
	if err == nil && w.invalid == nil && w.batch.ProducerID() >= 0 {
		err = p.checkProducersLocked()
	}
	epoch := p.core.State().LeaderEpoch
	p.mu.Unlock()
	if err == nil && p.topic.Load().imported.InProgress() {
		return Pending{}, epoch, p.wrap(refusalWhileImporting(w))
	}
	if err = cmp.Or(err, w.invalid); err != nil {
		return Pending{}, epoch, p.wrap(err)
	}
	p.forgetImportedProducer(w.batch)
	var appended log.Appended
	err = p.m.dir.Space.WriteRecords(w.keep, len(w.batch), func() (err error) {
		switch {
		case w.condition != nil:
			appended, err = p.appendToLogIf(w.condition, w.batch, epoch)
		case w.batch.Transactional():
			appended, err = p.log.AppendTransactional(w.batch, epoch, w.transaction)
		default:
			appended, err = p.log.AppendValidated(w.batch, epoch)
		}
		return err
	})

	p.mu.Lock()
	defer p.mu.Unlock()
	if errors.Is(err, log.ErrTooManyProducers) {
		p.m.events.Log(slog.LevelWarn, "refused a new producer until others have been silent for ten minutes: see producer.max.count", "", "partition", p.tp, "err", err)
	}
	if cause, ok := errors.AsType[*log.ConflictError](err); ok {
		return p.pendingConflictLocked(cause), epoch, nil
	}
	if err != nil && w.condition != nil { // it may have come from reading the key
		return Pending{}, epoch, p.handleReadErrorLocked(epoch, err)
	}
	if err != nil {
		p.handleLogErrorLocked(epoch, err)
		return Pending{}, epoch, p.wrapLog(err)
	}
	pending := Pending{First: appended.First, Last: appended.Last, StartOffset: p.log.StartOffset(), Duplicate: appended.Duplicate}
	if w.batch.LogAppendTime() || appended.Duplicate {
		pending.AppendTime = appended.Time
	}
	if w.acks != AcksNone {
		pending.p, pending.ticket = p, p.core.Ticket(appended.Last+1, w.acks == AcksAll || appended.Duplicate)
	}
	p.wakeFollowersLocked()
	if p.log.SafeOffset() > appended.First { // a lazy flush policy, or a quick disk
		p.applyEffectsLocked(p.core.Tick(time.Now()))
	}
	return pending, epoch, nil
}

// Ready reports whether [Pending.Wait] would return at once.
func (w Pending) Ready() bool {
	if w.p == nil {
		return true
	}
	w.p.mu.Lock()
	defer w.p.mu.Unlock()
	done, _ := w.outcomeLocked()
	return done
}

func (w Pending) outcomeLocked() (done bool, err error) {
	done, err = w.ticket.Outcome()
	if done && err == nil && w.conflict != nil {
		return w.conflict.outcome(w.p.core)
	}
	return done, err
}

// Wait returns nil once the batch is acknowledged. After an error the batch may
// or may not be committed in the end; an idempotent producer can send it again.
//
// The exception is a [log.ConflictError]: the batch's [Condition] did not hold, and it was not written.
func (w Pending) Wait(ctx context.Context) error {
	if w.p == nil {
		return nil
	}
	if w.conflict != nil {
		return w.p.awaitConfirmation(ctx, w.outcomeLocked)
	}
	return unacknowledged(w.p.await(ctx, w.ticket.Outcome))
}

// WaitLeader is [Pending.Wait] as if the batch had been appended with [AcksLeader]. It lets
// a caller bound the wait for the followers apart from the wait for this broker's disk.
// It reports no conflict.
func (w Pending) WaitLeader(ctx context.Context) error {
	w.ticket = w.ticket.OnLeader()
	w.conflict = nil
	return w.Wait(ctx)
}
