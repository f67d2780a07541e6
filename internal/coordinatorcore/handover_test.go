package coordinatorcore

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/internal/consumercore"
)

func TestAFormerOwnerThatHasKeptItsEpochCannotCommit(t *testing.T) {
	r := newConsumerRig(t, Options{})
	a, b := newClient("a", "t"), newClient("b", "t")
	r.converge(a, b)
	had, epoch := a.Owned, a.Epoch

	r.unsubscribe(a)
	r.holdJobs = false
	r.wait(time.Second)
	require.NoError(t, r.commit("a", epoch, had...), "nobody else has them yet")
	r.beat(b)
	require.Len(t, b.Owned, 4)
	require.ErrorIs(t, r.commit("a", epoch, had...), consumercore.ErrStaleEpoch)
}

// unsubscribe has a member give up all its partitions before the group has a new target, so that it keeps its epoch.
func (r *consumerRig) unsubscribe(c *client) {
	epoch := c.Epoch
	r.holdJobs = true
	c.Topics, c.Owned = []string{}, []consumercore.Partition{}
	r.beat(c)
	require.Equal(r.t, epoch, c.Epoch)
}

// compactAndFailOver leaves the next coordinator only the last record of each key.
func (r *consumerRig) compactAndFailOver() {
	r.journal = compacted(r.journal)
	r.committed = len(r.journal)
	require.NoError(r.t, r.failOver(0))
}

func TestAFormerOwnerCannotCommitWhatAnotherHasHadAndGivenUp(t *testing.T) {
	for name, giveUp := range map[string]func(*consumerRig, *client){
		"by leaving":       func(r *consumerRig, b *client) { r.leave(b, consumercore.LeaveEpoch) },
		"by unsubscribing": (*consumerRig).unsubscribe,
		"by stopping, and then being removed": func(r *consumerRig, b *client) {
			r.leave(b, consumercore.StaticLeaveEpoch)
			r.leave(b, consumercore.LeaveEpoch)
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newConsumerRig(t, Options{})
			a, b := newClient("a", "t"), newStaticClient("b", "i", "t")
			r.converge(a, b)
			had := a.Owned
			r.unsubscribe(a)
			r.holdJobs = false
			r.wait(time.Second)
			r.beat(b)
			require.Len(t, b.Owned, 4)

			giveUp(r, b)
			require.ErrorIs(t, r.commit("a", a.Epoch, had...), consumercore.ErrStaleEpoch)
			r.compactAndFailOver()
			require.ErrorIs(t, r.commit("a", a.Epoch, had...), consumercore.ErrStaleEpoch)
			require.Empty(t, r.committedOffsets())
		})
	}
}

func TestAMemberThatIsBehindMayCommitWhatNobodyHasHad(t *testing.T) {
	r := newConsumerRig(t, Options{})
	unsubscribed := consumercore.Partition{Topic: r.topics.ID("u")}
	a, b, c := newClient("a", "t"), newClient("b", "t"), newClient("c", "t")
	r.beat(a)
	r.wait(time.Second)
	require.Empty(t, a.Owned)
	require.NoError(t, r.commit("a", a.Epoch, consumercore.Partition{Topic: r.topics.ID("t")}), "before its first assignment")

	r.converge(a, b)
	for range 3 {
		r.beat(b, c)
		r.wait(time.Second)
	}
	require.Less(t, a.Epoch, b.Epoch)
	require.NoError(t, r.commit("a", a.Epoch, append(a.Owned, unsubscribed)...), "during a rebalance")
}

func TestAFormerOwnerCannotCommitWhileOnlySomeTargetsAreStored(t *testing.T) {
	r := newConsumerRig(t, Options{})
	a, b := newClient("a", "t"), newClient("b", "t")
	r.converge(a, b)
	had := a.Owned
	r.unsubscribe(a)
	r.holdJobs = false
	r.wait(time.Second)

	// The targets of a large group take several appends, of which the last has their epoch.
	targets := &r.journal[len(r.journal)-1]
	targets.Records = targets.Records[:len(targets.Records)-1]
	r.holdJobs = true
	require.NoError(t, r.failOver(0))
	r.beat(b)
	require.Len(t, b.Owned, 4)
	require.Equal(t, a.Epoch, b.Epoch)
	require.ErrorIs(t, r.commit("a", a.Epoch, had...), consumercore.ErrStaleEpoch)
	r.leave(b, consumercore.LeaveEpoch)
	require.ErrorIs(t, r.commit("a", a.Epoch, had...), consumercore.ErrStaleEpoch)
}

func TestAStaticMemberThatReturnsUnderItsIDCannotCommitFromBeforeAHandover(t *testing.T) {
	r := newConsumerRig(t, Options{})
	a, b := newStaticClient("a", "i", "t"), newClient("b", "t")
	r.converge(a)
	old := a.Epoch
	r.converge(a, b)
	moved := b.Owned
	r.leave(b, consumercore.LeaveEpoch)
	r.converge(a)

	r.leave(a, consumercore.StaticLeaveEpoch)
	a = newStaticClient("a", "i", "t")
	r.beat(a)
	require.NoError(t, r.commit("a", a.Epoch, moved...))
	require.ErrorIs(t, r.commit("a", old, moved...), consumercore.ErrStaleEpoch)
}

func TestAGroupThatChangesItsKindWhileEmptyReusesNoEpoch(t *testing.T) {
	for name, classicLeaves := range map[string]bool{"and is upgraded": false, "twice": true} {
		t.Run(name, func(t *testing.T) {
			r := newConsumerRig(t, Options{})
			a := newClient("a", "t")
			r.converge(a)
			had, old := a.Owned, a.Epoch
			r.leave(a, consumercore.LeaveEpoch)
			joined, err := r.joinClassic()
			require.NoError(t, err)
			require.Greater(t, joined.Generation, old)
			if classicLeaves {
				r.compactAndFailOver()
			}

			a = newClient("a", "t")
			r.beat(a)
			require.Greater(t, a.Epoch, old)
			r.wait(15 * time.Second)
			r.converge(a)
			require.NoError(t, r.commit("a", a.Epoch, had...))
			require.ErrorIs(t, r.commit("a", old, had...), consumercore.ErrStaleEpoch)
		})
	}
}

func TestAStaticMembersRestartRebalancesOnlyIfThePlanWithholdsWhatItOwned(t *testing.T) {
	for want, kept := range map[State][]int32{Stable: {2, 3}, PreparingRebalance: {2}} {
		r := newConsumerRig(t, Options{})
		c, d := r.startClassicGroup("i", r.encodeShare(nil, 2, 3))
		d.cooperative = true
		require.ErrorIs(t, r.join(c), errWaiting)
		require.NoError(t, r.join(d))
		require.NoError(t, r.sync(c, map[string][]byte{c.MemberID: r.encodeShare(nil, 0, 1), d.MemberID: r.encodeShare(nil, kept...)}))

		_ = r.join(newClassicClient("i", "t")) // it waits if there is a rebalance
		require.Equal(t, want, r.summary().State)
	}
}
