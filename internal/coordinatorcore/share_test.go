package coordinatorcore

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/internal/consumercore"
	"github.com/brokerkit/brokerkit/internal/shard"
	"github.com/brokerkit/brokerkit/internal/sharegroupcore"
)

const byPolicy = sharegroupcore.ByPolicy

func TestANewWorkerIsAskedBackAsSoonAsItHasPartitions(t *testing.T) {
	r := newShareRig(t, Options{})
	a, b := newWorker("a", "t"), newWorker("b", "t")
	require.Equal(t, minHeartbeatInterval, r.beat(a))
	r.wait(minHeartbeatInterval)
	require.Equal(t, 5*time.Second, r.beat(a))
	require.Len(t, a.assigned, 4)

	interval := r.beat(b)
	require.Equal(t, time.Second, interval, "the rest of the assignment interval, and a margin")
	r.wait(interval)
	require.Equal(t, 5*time.Second, r.beat(b))
	require.Len(t, b.assigned, 2, "though the first has yet to hear that it has lost them")
}

func TestOnlyPartitionsWithStateAreAssignedAndTheRestAreRetried(t *testing.T) {
	r := newShareRig(t, Options{})
	refusals := 0
	r.fails = func(p sharegroupcore.Partition) bool {
		if p.Number == 2 {
			refusals++
		}
		return p.Number == 2
	}
	a := newWorker("a", "t")
	r.run(a)
	require.Equal(t, map[string][]int32{"t": {0, 1, 3}}, r.topics.ByName(a.assigned))
	require.InDelta(t, 10, refusals, 5, "it backs off")
	d, err := r.describe()
	require.NoError(t, err)
	require.ErrorIs(t, d.AssignmentError, errStoreDown)

	r.restart()
	r.fails = func(sharegroupcore.Partition) bool { return false }
	r.run(a)
	require.Len(t, a.assigned, 4)
	require.Equal(t, map[int32]int64{0: byPolicy, 1: byPolicy, 2: byPolicy, 3: byPolicy}, r.starts("t"))
}

func TestPartitionsThatAppearLaterStartAtZeroEvenAfterAFailover(t *testing.T) {
	r := newShareRig(t, Options{})
	r.holdShareJobs = true
	a := newWorker("a", "u", "later")
	r.beat(a)
	r.setTopic("u", 3)
	r.restart()
	r.setTopic("later", 1)
	r.run(a)
	require.Empty(t, a.assigned)

	r.restart()
	r.holdShareJobs = false
	r.run(a)
	require.Equal(t, map[int32]int64{0: byPolicy, 1: byPolicy, 2: 0}, r.starts("u"))
	require.Equal(t, map[int32]int64{0: 0}, r.starts("later"))

	r.leave(a)
	r.setTopic("u", 4)
	r.run(a)
	require.Equal(t, map[int32]int64{0: byPolicy, 1: byPolicy, 2: 0, 3: 0}, r.starts("u"), "one added while the group was empty")
}

func TestStateGoesWithItsTopicButNotWhileThatIsMerelyAbsent(t *testing.T) {
	r := newShareRig(t, Options{})
	a := newWorker("a", "t", "u")
	r.run(a)
	oldT, oldU := r.topicsByName["t"], r.topics.ID("u")
	r.setTopic("t", 0)
	r.run(a)
	require.Len(t, a.assigned, 2)
	require.Len(t, r.store, 6)

	r.topicsByName["t"] = oldT
	r.setTopic("u", 0)
	r.step(func(s *Shard) { s.DeleteTopicOffsets(DeletedTopic{"u", oldU}) })
	r.run(a)
	require.Len(t, a.assigned, 4)
	require.Len(t, r.store, 4)

	r.setTopic("t", 0)
	r.setTopic("t", 1)
	r.run(a)
	require.Equal(t, []sharegroupcore.Partition{r.partition("t", 0)}, a.assigned)
	require.Len(t, r.store, 1, "another topic has its name")
	require.Equal(t, map[int32]int64{0: 0}, r.starts("t"))
}

func TestAWorkersEpochsSubscriptionAndSession(t *testing.T) {
	r := newShareRig(t, Options{})
	a := newWorker("a", "t", "u")
	r.beat(a)
	first := a.Epoch
	r.run(a)

	a.Topics = nil
	result, err := r.try(a)
	require.NoError(t, err)
	require.Nil(t, result.Assigned, "nothing has changed")
	missed := *a
	missed.Epoch = first
	result, err = r.try(&missed)
	require.NoError(t, err)
	require.Len(t, result.Assigned, 6, "it may have missed a reply")
	missed.Epoch = a.Epoch + 1
	_, err = r.try(&missed)
	require.ErrorIs(t, err, consumercore.ErrFencedEpoch)

	a.Topics = []string{"u"}
	r.beat(a)
	require.Len(t, a.assigned, 2, "before there is a new target")

	r.wait(44 * time.Second)
	r.restart()
	r.wait(44 * time.Second)
	r.beat(a)
	r.wait(45 * time.Second)
	_, err = r.try(a)
	require.ErrorIs(t, err, ErrUnknownMember)
	r.wait(30 * time.Minute)
	d, err := r.describe()
	require.NoError(t, err, "retention leaves it")
	require.Equal(t, Empty, d.State)
	require.Equal(t, d.Epoch, d.TargetEpoch)
}

func TestOffsetsChangeOnlyWhileNobodyIsAMember(t *testing.T) {
	r := newShareRig(t, Options{})
	start := func(topic string, number int32, offset int64) sharegroupcore.Start {
		return sharegroupcore.Start{Partition: r.partition(topic, number), Offset: offset}
	}
	_, err := r.deleteOffsets(r.topics.ID("u"))
	require.ErrorIs(t, err, ErrGroupNotFound)
	errs, err := r.alter(start("u", 0, 3), start("u", 2, 1), start("absent", 0, 1), start("u", 1, -2), start("u", 0, 7))
	require.NoError(t, err)
	for i, want := range []error{nil, ErrUnknownPartition, ErrUnknownPartition, ErrInvalidRequest, nil} {
		require.ErrorIs(t, errs[i], want)
	}
	a := newWorker("a", "u")
	r.run(a)
	require.Equal(t, map[int32]int64{0: 7, 1: byPolicy}, r.starts("u"))
	_, err = r.alter(start("u", 0, 1))
	require.ErrorIs(t, err, ErrGroupNotEmpty)
	_, err = r.deleteOffsets(r.topics.ID("u"))
	require.ErrorIs(t, err, ErrGroupNotEmpty)
	require.ErrorIs(t, r.beginDeletion().err, ErrGroupNotEmpty)

	r.leave(a)
	r.holdShareJobs = true
	altered := begin(r, func(s *Shard, reply func([]error, error)) {
		s.AlterShareOffsets("g", []sharegroupcore.Start{start("u", 0, 2)}, reply)
	})
	_, err = r.try(a)
	require.ErrorIs(t, err, ErrBusy)
	require.ErrorIs(t, r.beginDeletion().err, ErrBusy)
	require.Zero(t, altered.replies)
	r.holdShareJobs = false
	r.flush()
	require.Equal(t, answer[[]error]{result: []error{nil}, replies: 1}, *altered)
	require.Equal(t, map[int32]int64{0: 2, 1: byPolicy}, r.starts("u"))

	errs, err = r.deleteOffsets(r.topics.ID("t"), r.topics.ID("u"))
	require.NoError(t, err)
	require.Equal(t, []error{ErrNoShareState, nil}, errs)
	require.Empty(t, r.store)
	require.NoError(t, r.checkReplay())
}

func TestAnInterruptedDeletionIsFinishedAndCannotHarmASuccessor(t *testing.T) {
	r := newShareRig(t, Options{})
	a := newWorker("a", "t")
	r.run(a)
	r.leave(a)
	r.holdShareJobs = true
	deletion := r.beginDeletion()
	late := r.heldShareJobs[0]
	r.restart()
	require.ErrorIs(t, deletion.err, errNotCoordinator)

	r.holdShareJobs = false
	r.wait(0)
	require.Empty(t, r.store)
	require.Equal(t, answer[struct{}]{replies: 1}, *r.beginDeletion())
	require.Empty(t, compacted(r.journal))
	require.Zero(t, r.shard.Usage())

	r.restart()
	r.holdShareJobs = true
	r.run(a)
	r.restart() // so that the next job's epoch comes from the journal
	r.holdShareJobs = false
	r.wait(0)
	r.perform(late)
	require.Len(t, r.store, 4)
}

func TestAWorkerThatJoinsAfterAFailedDeletionStartsByPolicy(t *testing.T) {
	r := newShareRig(t, Options{})
	_, err := r.alter(sharegroupcore.Start{Partition: r.partition("u", 0), Offset: 5}, sharegroupcore.Start{Partition: r.partition("u", 1), Offset: 5})
	require.NoError(t, err)
	r.fails = func(p sharegroupcore.Partition) bool { return p.Number == 1 }
	require.ErrorIs(t, r.beginDeletion().err, errStoreDown)
	a := newWorker("a", "u")
	r.run(a)
	require.Empty(t, a.assigned)

	r.fails = func(sharegroupcore.Partition) bool { return false }
	r.run(a)
	require.Len(t, a.assigned, 2)
	require.Equal(t, map[int32]int64{0: byPolicy, 1: byPolicy}, r.starts("u"))
}

func TestAShareGroupAndTheOtherKindsRefuseEachOther(t *testing.T) {
	r := newShareRig(t, Options{})
	a := newWorker("a", "t")
	r.beat(a)
	for range 2 {
		require.ErrorIs(t, r.consumerRig.try(newClient("c", "t")), ErrGroupNotFound)
		require.ErrorIs(t, r.commit("", NoGeneration, r.partition("t", 0)), ErrGroupNotFound)
		_, err := askShard(r, func(s *Shard, reply func(JoinResult, error)) {
			s.Join(JoinRequest{Group: "g", SessionTimeout: time.Minute, ProtocolType: consumerType, Protocols: []Protocol{{Name: "range"}}}, reply)
		})
		require.ErrorIs(t, err, ErrInconsistentProtocol)
		_, err = askShard(r, func(s *Shard, reply func([]error, error)) {
			s.DeleteOffsets("g", []brokerkit.TopicPartition{{Topic: "t"}}, reply)
		})
		require.ErrorIs(t, err, ErrGroupNotFound)
		_, err = r.shard.Describe("g")
		require.ErrorIs(t, err, ErrGroupNotFound)
		r.wait(time.Minute) // and again, once it is empty
	}

	require.NoError(t, r.beginDeletion().err)
	require.NoError(t, r.commit("", NoGeneration, r.partition("t", 0)))
	_, err := r.try(newWorker("a", "t"))
	require.ErrorIs(t, err, ErrGroupNotFound)
	_, err = r.alter(sharegroupcore.Start{Partition: r.partition("t", 0)})
	require.ErrorIs(t, err, ErrGroupNotFound)
}

func TestShareGroupsKeepToTheirLimits(t *testing.T) {
	r := newShareRig(t, Options{Limits: Usage{Groups: 1, Bytes: 100_000}, Share: &ShareOptions{MaxGroupSize: 2}})
	r.refusal = errors.New("the disk is full")
	a := newWorker("a", "t")
	_, err := r.try(a)
	require.ErrorIs(t, err, shard.ErrUnavailable)
	_, err = r.alter(sharegroupcore.Start{Partition: r.partition("t", 0)})
	require.ErrorIs(t, err, shard.ErrUnavailable)
	require.Zero(t, r.shard.Usage(), "a refused append leaves nothing")
	r.refusal = nil

	r.run(a, newWorker("b", "t"))
	_, err = r.try(newWorker("c", "t"))
	require.ErrorIs(t, err, ErrGroupFull)
	other := newWorker("c", "t")
	other.Group = "other"
	_, err = r.try(other)
	require.ErrorContains(t, err, "the limit is 1 groups")
	r.setTopic("u", 10_000)
	_, err = r.try(newWorker("a", "u"))
	require.ErrorContains(t, err, "the limit is 100000 bytes")

	r.setTopic("t", 10_000)
	r.run(a)
	require.Len(t, a.assigned, 2, "it keeps what it had")
	d, err := r.describe()
	require.NoError(t, err)
	require.ErrorIs(t, d.AssignmentError, ErrLimit)
}

func TestEveryShareGroupBeginsAtTheSameEpoch(t *testing.T) {
	r := newShareRig(t, Options{})
	epochOfNewGroup := func() int32 {
		a := newWorker("a", "t")
		r.run(a)
		epoch := a.Epoch
		r.leave(a)
		require.NoError(t, r.beginDeletion().err)
		return epoch
	}
	first := epochOfNewGroup()
	require.Equal(t, first, epochOfNewGroup())
}
