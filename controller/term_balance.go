package controller

import (
	"context"
	"fmt"
	"time"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/internal/controllercore"
	"github.com/brokerkit/brokerkit/internal/guard"
)

// VotingStore is optional for a [Store] that the brokers keep themselves, and a raft.Store is one.
type VotingStore interface {
	// RetireVoter takes away a broker's vote, and succeeds if it has none. It must refuse if the other
	// voters would have no quorum. For a retiring broker, the controller repeats it until it succeeds.
	RetireVoter(ctx context.Context, id brokerkit.BrokerID) error
}

// CheckNewVoter is for a [VotingStore] to call before it gives a broker a vote. It returns
// [ErrInvalidRequest] if the broker is retiring or retired. It needs no controller.
func CheckNewVoter(ctx context.Context, store Store, id brokerkit.BrokerID) error {
	entries, err := store.Get(ctx, controllercore.BrokerRecordKey(id))
	if err != nil {
		return err
	}
	switch controllercore.DecodeRetirement(entries[0].Value) {
	case controllercore.Retiring:
		return fmt.Errorf("%w: broker %d is retiring: cancel that first", ErrInvalidRequest, id)
	case controllercore.Retired:
		return fmt.Errorf("%w: broker %d is retired for good: start it with a new id and an empty directory", ErrInvalidRequest, id)
	}
	return nil
}

// startBalanceJob runs the balancer's next job, if it has one, on a goroutine of its own. The outcome
// returns to the loop as a function to call.
func (t *term) startBalanceJob(ctx context.Context) {
	job := t.core.TakeBalanceJob()
	if job == nil {
		return
	}
	t.jobs.Go(func() {
		if job.Cluster != nil {
			moves, err := t.node.plan(ctx, job.Cluster)
			t.jobOutcomes <- func(now time.Time) { t.core.FinishPlan(now, moves, err) }
			return
		}
		err := t.node.retireVoter(ctx, job.Voter)
		t.jobOutcomes <- func(now time.Time) { t.core.FinishVoteRemoval(now, err) }
	})
}

func (n *Node) retireVoter(ctx context.Context, id brokerkit.BrokerID) error {
	if n.voters == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	err := guard.Call("VotingStore.RetireVoter", func() error { return n.voters.RetireVoter(ctx, id) })
	if logPanic(n.log, err) {
		return guard.ErrPanic // the text goes to a client, so the stack is kept out of it
	}
	return err
}
