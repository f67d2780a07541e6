package controllercore

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit"
)

func TestAMoveAddsThenRemovesWhoeverIsController(t *testing.T) {
	r := newRig(t, 4)
	id := r.create("t", ids{1, 2})
	require.NoError(t, r.move(t0, 3, 4))
	r.want(t0, "replicas=[3 4 1 2] isr=[1 2] leader=1 epoch=0 adding=[3 4] removing=[1 2]")
	r.failOver(2)
	r.setISR(t0, 1, 2, 4)
	require.Empty(t, r.removalsOf(1))
	r.failOver(3)
	r.setISR(t0, 1, 2, 3, 4)
	r.want(t0, "replicas=[3 4] isr=[3 4] leader=3 epoch=1")

	r.confirmRemovals(1)
	r.failOver(4)
	require.Empty(t, r.removalsOf(1))
	require.Equal(t, []brokerkit.Removal{{TopicPartition: t0, TopicID: id}}, r.removalsOf(2))
}

func TestDroppingAReplicaBeginsALeaderEpoch(t *testing.T) {
	r := newRig(t, 3)
	r.create("t", ids{1, 2, 3})
	require.NoError(t, r.move(t0, 1, 3, 2))
	r.want(t0, "replicas=[1 3 2] isr=[1 3 2] leader=1 epoch=0")
	require.NoError(t, r.move(t0, 1, 2))
	r.want(t0, "replicas=[1 2] isr=[1 2] leader=1 epoch=1")
	require.Len(t, r.removalsOf(3), 1)

	require.NoError(t, r.move(t0, 1, 2, 3))
	require.Empty(t, r.removalsOf(3), "a replica that is wanted again")
}

func TestAMoveNeverLeavesFewerCopiesInSync(t *testing.T) {
	r := newRig(t, 4)
	r.create("t", ids{1, 2, 3})
	r.setISR(t0, 1, 2)
	require.NoError(t, r.move(t0, 1, 3))
	r.want(t0, "replicas=[1 3 2] isr=[1 2] leader=1 epoch=0 adding=[] removing=[2]")
	r.setISR(t0, 1, 2, 3)
	r.want(t0, "replicas=[1 3] isr=[1 3] leader=1 epoch=1")
}

func TestADeadReplicaCanBeReplaced(t *testing.T) {
	r := newRig(t, 3)
	r.create("t", ids{1, 2})
	r.kill(2)
	require.NoError(t, r.move(t0, 1, 3))
	r.setISR(t0, 1, 3)
	r.want(t0, "replicas=[1 3] isr=[1 3] leader=1 epoch=1")
}

func TestCancellingRestoresTheReplicasThatTheFirstMoveFound(t *testing.T) {
	r := newRig(t, 4)
	r.create("t", ids{2, 1})
	require.ErrorIs(t, r.move(t0), ErrNoReassignment)
	require.NoError(t, r.move(t0, 3, 1))
	require.NoError(t, r.move(t0, 4, 1))
	r.failOver(2)
	require.NoError(t, r.move(t0))
	r.want(t0, "replicas=[2 1] isr=[2 1] leader=2 epoch=1")
	require.Len(t, r.removalsOf(3), 1)
	require.Len(t, r.removalsOf(4), 1)
}

func TestCancellingMustNotDropTheOnlyCopy(t *testing.T) {
	r := newRig(t, 4)
	r.create("t", ids{2})
	require.NoError(t, r.move(t0, 3, 4))
	r.setISR(t0, 2, 3)
	r.kill(2)
	require.ErrorIs(t, r.move(t0), ErrInvalidAssignment)
	r.want(t0, "replicas=[3 4 2] isr=[3] leader=3 epoch=1 adding=[3 4] removing=[2]")
}

func TestInvalidMovesChangeNothing(t *testing.T) {
	r := newRig(t, 2)
	r.create("t", ids{1})
	for _, replicas := range []ids{{}, {2, 2}, {1, 9}, {-1}} {
		require.ErrorIs(t, r.Reassign(r.now, []Reassignment{{t0, replicas}})[0], ErrInvalidAssignment, replicas)
	}
	for _, unknown := range []brokerkit.TopicPartition{tp("u", 0), tp("t", 1), tp("t", -1)} {
		require.ErrorIs(t, r.Reassign(r.now, []Reassignment{{unknown, ids{2}}})[0], ErrUnknownTopic)
	}
	require.Empty(t, r.flush().Writes)
}

// Without the mark, a leader whose log is damaged would not salvage it.
func TestAnUncleanElectionThatFinishesAMoveStaysMarked(t *testing.T) {
	r := newRig(t, 2)
	r.create("t", ids{1, 2})
	r.setISR(t0, 1)
	require.NoError(t, r.move(t0, 2))
	r.kill(1)
	require.NoError(t, r.elect(t0, true))
	r.want(t0, "replicas=[2] isr=[2] leader=2 epoch=2 unclean")
}
