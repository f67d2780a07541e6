package replica

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/brokerkit/brokerkit/internal/replicacore"
	"github.com/brokerkit/brokerkit/log"
	"github.com/brokerkit/brokerkit/log/record"
)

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
}

// Pending is a batch in the leader's log, which may not be acknowledged yet. The
// zero value has nothing to wait for.
type Pending struct {
	// First and Last are the offsets of the batch's records.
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
}

// Append checks one encoded batch against the topic's settings and writes it to
// the log, after those of earlier calls. It does not wait for the disk or for
// followers: [Pending.Wait] does. After an error, nothing was written.
//
// It may change the batch's header, and keeps none of it.
func (p *Partition) Append(batch []byte, opts AppendOptions) (Pending, error) {
	return p.append(batch, opts, AnyEpoch)
}

func (p *Partition) append(data []byte, opts AppendOptions, epoch int32) (Pending, error) {
	acks := opts.Acks
	if acks < AcksAll || acks > AcksNone {
		return Pending{}, p.wrap(fmt.Errorf("%d is not a value of Acks", acks))
	}
	// The batch is validated before locking, so that producers validate in parallel. The verdict
	// is held back until the role is checked, since a broker that does not lead should say only
	// that.
	topic := p.topic.Load()
	rules := topic.rules(time.Now())
	if opts.MaxDecompressedBytes > 0 {
		rules.MaxDecompressedBytes = min(rules.MaxDecompressedBytes, opts.MaxDecompressedBytes)
	}
	batch, invalid := record.Validate(data, rules)
	if invalid == nil && batch.Transactional() {
		invalid = fmt.Errorf("%w: transactions are not supported", record.ErrInvalid)
	}

	p.writeMu.Lock()
	defer p.writeMu.Unlock()
	p.mu.Lock()
	err := p.checkAppendLocked(epoch, acks == AcksAll)
	if err == nil && invalid == nil && batch.ProducerID() >= 0 {
		err = p.checkProducersLocked()
	}
	epoch = p.core.State().LeaderEpoch
	p.mu.Unlock()
	if err != nil {
		return Pending{}, p.wrap(err)
	}
	if invalid != nil {
		return Pending{}, p.wrap(invalid)
	}
	var appended log.Appended
	err = p.m.dir.Space.WriteRecords(p.keptFromLeader(), len(batch), func() (err error) {
		appended, err = p.log.AppendValidated(batch, epoch)
		return err
	})

	p.mu.Lock()
	defer p.mu.Unlock()
	if errors.Is(err, log.ErrOutOfOrderSequence) && !p.isrIsFetchingLocked() {
		// This broker may have been replaced, and the new leader may have the missing batches.
		// The producer would take an out-of-order error to mean that they were lost.
		return Pending{}, p.wrap(fmt.Errorf("%w, perhaps: a producer is ahead of the log, and an in-sync follower is silent", ErrNotLeader))
	}
	if errors.Is(err, log.ErrTooManyProducers) {
		p.m.events.Log(slog.LevelWarn, "refused a new producer until others have been silent for ten minutes: see producer.max.count", "", "partition", p.tp, "err", err)
	}
	if err != nil {
		p.handleLogErrorLocked(epoch, err)
		return Pending{}, p.wrapLog(err)
	}
	pending := Pending{First: appended.First, Last: appended.Last, StartOffset: p.log.StartOffset(), Duplicate: appended.Duplicate}
	if topic.LogAppendTime || appended.Duplicate {
		pending.AppendTime = appended.Time
	}
	if acks != AcksNone {
		pending.p, pending.ticket = p, p.core.Ticket(appended.Last+1, acks == AcksAll || appended.Duplicate)
	}
	p.wakeFollowersLocked()
	if p.log.SafeOffset() > appended.First { // a lazy flush policy, or a quick disk
		p.applyEffectsLocked(p.core.Tick(time.Now()))
	}
	return pending, nil
}

// Ready reports whether [Pending.Wait] would return at once.
func (w Pending) Ready() bool {
	if w.p == nil {
		return true
	}
	w.p.mu.Lock()
	defer w.p.mu.Unlock()
	done, _ := w.ticket.Outcome()
	return done
}

// Wait returns nil once the batch is acknowledged. After an error the batch may
// or may not be committed in the end; an idempotent producer can send it again.
func (w Pending) Wait(ctx context.Context) error {
	if w.p == nil {
		return nil
	}
	return w.p.await(ctx, w.ticket.Outcome)
}

// WaitLeader is [Pending.Wait] as if the batch had been appended with [AcksLeader]. It lets
// a caller bound the wait for the followers apart from the wait for this broker's disk.
func (w Pending) WaitLeader(ctx context.Context) error {
	w.ticket = w.ticket.OnLeader()
	return w.Wait(ctx)
}
