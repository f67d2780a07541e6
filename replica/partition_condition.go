package replica

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/brokerkit/brokerkit/internal/replicacore"
	"github.com/brokerkit/brokerkit/log"
	"github.com/brokerkit/brokerkit/log/record"
)

// Conditional appends.
//
// The log recognises a producer's retry, and otherwise tests the condition against its end. A batch
// that passes is committed like any other, and so only after all that the test saw.
//
// A conflict writes nothing, so no commit vouches for it. It promises that the condition was false at
// some moment of the call, and that no copy of the batch will ever be committed. That takes:
//
//  1. The commit of the records that cause it, which a failover could otherwise undo.
//  2. A confirmation of the leadership, since the condition may hold in a successor's log.
//  3. Followers that match the leader. One that does not may have the batch from an earlier leader.
//  4. That a copy which is still on its way is refused too. It would pass if the key had been deleted
//     meanwhile. Each copy names its leader epoch, and within an epoch the leader keeps [resentConflicts].
//
// The first three begin at the append and are awaited by [Pending.Wait], so they hold up no other append.

// indexWait is how long an append waits for the key index, which takes long only to be built.
const indexWait = 50 * time.Millisecond

// Condition makes an append conditional. If it does not hold, the append still returns a [Pending],
// whose Wait gives the [log.ConflictError] once no failover can change that. The batch then uses no
// sequence number.
//
// A test of a key gives [ErrIndexing] or [log.ErrOpenTransaction] if the append must be tried again.
type Condition struct {
	// Test is what must be true of the log. OnKey says that it is from [log.LastIs].
	Test  log.Condition
	OnKey bool
	// LeaderEpoch is the epoch that the producer believes current, or [AnyEpoch].
	LeaderEpoch int32
	// Resent says that an idempotent producer has sent the batch before in this epoch, and had no answer.
	// After a conflict, that producer must not use its id again.
	Resent bool
}

func (p *Partition) appendIf(batch []byte, opts AppendOptions) (Pending, error) {
	w := p.validate(batch, opts, max(opts.If.LeaderEpoch, AnyEpoch))
	switch {
	case w.invalid != nil:
	case opts.Acks != AcksAll:
		w.invalid = fmt.Errorf("%w: a conditional append must wait for all in-sync replicas", record.ErrInvalid)
	case w.batch.Transactional():
		w.invalid = fmt.Errorf("%w: a transaction's batch cannot be conditional", record.ErrInvalid)
	case opts.If.OnKey:
		if err := p.awaitKeyIndex(w.epoch); err != nil {
			return Pending{}, err
		}
	}
	return p.write(w)
}

// awaitKeyIndex turns a leader's key index on, and keeps the wait for it outside writeMu.
func (p *Partition) awaitKeyIndex(leaderEpoch int32) error {
	v, err := p.view(leaderEpoch)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), indexWait)
	defer cancel()
	err = v.log.IndexKeys(ctx)
	switch {
	case err == nil:
		return nil
	case errors.Is(err, context.DeadlineExceeded):
		return p.wrap(ErrIndexing)
	}
	return p.handleReadError(v, err)
}

// appendToLogIf needs writeMu.
func (p *Partition) appendToLogIf(cond *Condition, batch record.Batch, epoch int32) (log.Appended, error) {
	sender := resender{partition: p.id, leaderEpoch: epoch, producerID: batch.ProducerID()}
	if earlier := p.m.resentConflicts.find(sender); earlier != nil {
		return log.Appended{}, earlier
	}
	appended, err := p.log.AppendValidatedIf(cond.Test, batch, epoch)
	cause, conflicts := errors.AsType[*log.ConflictError](err)
	if conflicts && cond.Resent && batch.ProducerID() >= 0 && mayYetHold(cause, p.log.EndOffset()) {
		if err := p.m.resentConflicts.add(sender, cause); err != nil {
			return log.Appended{}, err
		}
	}
	return appended, err
}

// mayYetHold reports whether a condition that is false could become true within the leader epoch. A key can
// become absent, but neither its last record nor the end can return to an offset that the log has passed.
func mayYetHold(cause *log.ConflictError, end int64) bool {
	return cause.Expected < 0 || cause.Expected >= end
}

// A conflict is a refusal that may not be reported yet.
type conflict struct {
	cause        *log.ConflictError
	epoch        int32
	confirmation uint64
}

func (p *Partition) pendingConflictLocked(cause *log.ConflictError) Pending {
	pending := Pending{First: -1, Last: -1, p: p, ticket: p.core.Ticket(cause.DecidedBelow, true)}
	if p.core.Leading() { // otherwise the ticket fails
		pending.conflict = &conflict{cause: cause, epoch: p.core.State().LeaderEpoch, confirmation: p.beginConfirmationLocked()}
	}
	return pending
}

// outcome is for a conflict whose cause is committed.
func (c *conflict) outcome(core *replicacore.Replica) (done bool, err error) {
	if done, err := core.Confirmed(c.epoch, c.confirmation); !done || err != nil {
		return done, err
	}
	if !core.SuccessorsMatch() {
		return false, nil
	}
	return true, c.cause
}
