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

	r.holdJobs = true
	a.Topics, a.Owned = []string{}, []consumercore.Partition{}
	r.beat(a)
	require.Equal(t, epoch, a.Epoch)
	r.holdJobs = false
	r.wait(time.Second)
	require.NoError(t, r.commit("a", epoch, had...), "nobody else has them yet")
	r.beat(b)
	require.Len(t, b.Owned, 4)
	require.ErrorIs(t, r.commit("a", epoch, had...), consumercore.ErrStaleEpoch)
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
