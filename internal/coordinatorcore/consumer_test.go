package coordinatorcore

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/internal/consumercore"
	"github.com/brokerkit/brokerkit/internal/shard"
)

var errDiskFull = errors.New("the disk is full")

// handover returns a group in which a has all of t, and has yet to hear that half is for b.
func handover(t *testing.T) (r *consumerRig, a, b *client) {
	r = newConsumerRig(t, Options{})
	a, b = newClient("a", "t"), newClient("b", "t")
	r.converge(a)
	require.Len(t, a.Owned, 4)
	r.beat(b, b)
	require.Empty(t, b.Owned)
	return r, a, b
}

func TestAPartitionMovesOnlyAfterItsOwnerHasGivenItUp(t *testing.T) {
	r, a, b := handover(t)
	all, epoch := a.Owned, a.Epoch
	r.beat(a)
	require.Len(t, a.Owned, 2)
	require.Equal(t, epoch, a.Epoch, "it revokes at its old epoch")

	kept := a.Owned
	for _, unconfirmed := range [][]consumercore.Partition{all, nil} {
		a.Owned = unconfirmed
		require.NoError(t, r.try(a))
		r.beat(b)
		require.Empty(t, b.Owned)
		require.Equal(t, consumercore.Reconciling, r.describe("g").State)
	}

	a.Owned = kept
	r.beat(a, b)
	require.Equal(t, []int32{epoch + 1, epoch + 1}, []int32{a.Epoch, b.Epoch})
	require.ElementsMatch(t, all, slices.Concat(a.Owned, b.Owned))
	require.Equal(t, []Summary{{Group: "g", State: Stable, ProtocolType: "consumer", Generation: epoch + 1, IsConsumer: true}}, r.shard.List())
}

func TestAJoinIsAskedBackSoonAndASteadyHeartbeatWritesNothing(t *testing.T) {
	r := newConsumerRig(t, Options{})
	a := newClient("", "t")
	joined, err := r.send(a.ConsumerHeartbeatRequest)
	require.NoError(t, err)
	require.Equal(t, consumercore.Reply{MemberID: "1", Epoch: 1, Assigned: []consumercore.Partition{}, AwaitsTarget: true}, joined.Reply)
	require.Equal(t, minHeartbeatInterval, joined.Interval)

	a.MemberID, a.Epoch = joined.MemberID, joined.Epoch
	r.beat(a)
	require.Len(t, a.Owned, 4)
	appends := len(r.journal)
	steady, err := r.send(ConsumerHeartbeatRequest{Group: "g", Heartbeat: consumercore.Heartbeat{MemberID: "1", Epoch: a.Epoch}})
	require.NoError(t, err)
	require.Equal(t, ConsumerHeartbeatResult{consumercore.Reply{MemberID: "1", Epoch: 2}, 5 * time.Second}, steady)
	require.Len(t, r.journal, appends)
}

func TestAMemberIsAskedBackSoonUntilItsPartitionsAreReleased(t *testing.T) {
	r, a, b := handover(t)
	interval := func(c *client) time.Duration {
		result, err := r.send(c.ConsumerHeartbeatRequest)
		require.NoError(t, err)
		return result.Interval
	}
	require.Equal(t, 50*time.Millisecond, interval(b))
	r.converge(a, b)
	require.Equal(t, 5*time.Second, interval(b))
	require.Equal(t, 10*time.Second, releaseInterval(1000), "many that wait are asked back no sooner than usual")
}

func TestOnlyThePreviousEpochWithNoForeignPartitionIsForgiven(t *testing.T) {
	r, a, b := handover(t)
	all := a.Owned
	r.beat(a)
	require.NoError(t, r.try(a)) // the reply that raises its epoch is lost

	for name, change := range map[string]func(*client){
		"too old":                func(c *client) { c.Epoch-- },
		"too new":                func(c *client) { c.Epoch += 2 },
		"has revoked partitions": func(c *client) { c.Owned = all },
		"does not say":           func(c *client) { c.Owned = nil },
	} {
		wrong := *a
		change(&wrong)
		require.ErrorIs(t, r.try(&wrong), consumercore.ErrFencedEpoch, name)
	}
	r.beat(a)
	require.Equal(t, b.Epoch, a.Epoch)

	again := newClient("a", "t")
	r.beat(again)
	require.Equal(t, a, again, "a fenced member joins again and gets its partitions back")
}

func TestASilentMemberIsRemovedEvenIfTheJournalRefusesAtFirst(t *testing.T) {
	r, a, b := handover(t)
	r.converge(a, b)
	r.wait(30 * time.Second)
	r.beat(b)
	r.refusal = errDiskFull
	r.wait(20 * time.Second)
	require.Len(t, r.describe("g").Members, 2)
	r.refusal = nil
	r.converge(b)
	require.Len(t, b.Owned, 4)
	require.ErrorIs(t, r.try(a), ErrUnknownMember)
}

func TestAMemberThatDoesNotRevokeInTimeIsRemoved(t *testing.T) {
	for _, failsOver := range []bool{false, true} {
		r, a, b := handover(t)
		require.NoError(t, r.try(a))
		if failsOver {
			r.wait(10 * time.Second)
			require.NoError(t, r.failOver(0))
		}
		r.wait(a.RebalanceTimeout - time.Second)
		require.NoError(t, r.try(a))
		r.wait(time.Second)
		require.ErrorIs(t, r.try(a), ErrUnknownMember)
		r.converge(b)
		require.Len(t, b.Owned, 4)
	}
}

func TestNoReplyComesBeforeItsRecordsAreCommitted(t *testing.T) {
	r, a, b := handover(t)
	r.beat(a)
	var errs []error
	for _, c := range []*client{a, b} {
		r.step(func(s *Shard) {
			s.ConsumerHeartbeat(c.ConsumerHeartbeatRequest, func(_ ConsumerHeartbeatResult, err error) { errs = append(errs, err) })
		})
	}
	require.Empty(t, errs)
	require.NoError(t, r.failOver(0))
	require.Equal(t, []error{errNotCoordinator, errNotCoordinator}, errs)
	require.Len(t, r.describe("g").Members[0].Revoking, 2)
}

func TestARefusedJoinLeavesNoGroup(t *testing.T) {
	r := newConsumerRig(t, Options{})
	r.refusal = errDiskFull
	require.ErrorIs(t, r.try(newClient("a", "t")), shard.ErrUnavailable)
	require.Zero(t, r.shard.Usage())
}

func TestACommitSurvivesANewEpochOnlyForPartitionsHeldSince(t *testing.T) {
	r, a, b := handover(t)
	all, old := a.Owned, a.Epoch
	r.beat(a)
	require.NoError(t, r.commit("a", old, all...), "it is still revoking")
	r.beat(a, b)
	require.NoError(t, r.failOver(0))

	require.NoError(t, r.commit("a", old, a.Owned...))
	require.ErrorIs(t, r.commit("a", old, b.Owned[0]), consumercore.ErrStaleEpoch, "a former owner")
	require.ErrorIs(t, r.commit("b", old, b.Owned[0]), consumercore.ErrStaleEpoch, "before it was the owner")
	require.ErrorIs(t, r.commit("a", a.Epoch+1, a.Owned...), consumercore.ErrStaleEpoch)
	require.ErrorIs(t, r.commit("c", a.Epoch, a.Owned...), ErrUnknownMember)
	require.ErrorIs(t, r.commit("", NoGeneration, a.Owned...), ErrUnknownMember)

	moved := b.Owned[0]
	r.leave(b, consumercore.LeaveEpoch)
	r.converge(a)
	require.ErrorIs(t, r.commit("a", old, moved), consumercore.ErrStaleEpoch, "another has had it meanwhile")
	r.leave(a, consumercore.LeaveEpoch)
	require.NoError(t, r.commit("", NoGeneration, moved))
}

func TestATransactionalCommitIsCheckedAlike(t *testing.T) {
	r, a, b := handover(t)
	old := a.Epoch
	r.converge(a, b)
	commit := func(who Membership, partitions []consumercore.Partition) error {
		_, err := call(r, func(s *Shard, reply func([]error, error)) {
			guard, _ := s.BeginVerification(shard.Producer{ID: 1})
			s.CommitInTransaction(guard, who, r.offsetsOf(partitions), reply)
		})
		return err
	}
	who := Membership{Group: "g", MemberID: "a", Generation: old}
	require.NoError(t, commit(who, a.Owned))
	require.ErrorIs(t, commit(who, b.Owned), consumercore.ErrStaleEpoch)
	require.NoError(t, commit(Membership{Group: "g", Generation: NoGeneration}, b.Owned[:1]))
	r.endTransaction(1, true)
	require.Len(t, r.committedOffsets(), 3)
}

func TestAStaticMemberIsReplacedOnlyOnceItHasLeft(t *testing.T) {
	r := newConsumerRig(t, Options{})
	a, b := newStaticClient("a", "i", "t"), newClient("b", "t")
	require.NoError(t, r.try(a)) // the reply to its join is lost
	r.converge(a, b)
	owned, epoch := a.Owned, a.Epoch

	successor := newStaticClient("a2", "i", "t")
	require.ErrorIs(t, r.try(successor), consumercore.ErrUnreleasedInstance)
	require.ErrorIs(t, r.try(newStaticClient("b", "j", "t")), ErrInvalidRequest)
	r.leave(a, consumercore.StaticLeaveEpoch)
	a.Epoch = epoch
	require.ErrorIs(t, r.try(a), consumercore.ErrFencedEpoch)
	require.NoError(t, r.failOver(0))

	r.beat(successor)
	require.Equal(t, owned, successor.Owned)
	require.Equal(t, epoch, r.describe("g").Epoch, "there is no rebalance")
	require.ErrorIs(t, r.try(a), ErrFencedInstance)

	r.leave(successor, consumercore.StaticLeaveEpoch)
	r.wait(40 * time.Second)
	r.converge(b)
	require.Len(t, b.Owned, 4, "its session has ended")
}

func TestAClassicStaticMemberIsReplacedAtOnceAndNotItsSubscription(t *testing.T) {
	r := newConsumerRig(t, Options{})
	r.converge(newStaticClient("a", "i", "t"))
	// Member a as Kafka stores it in a converted group, subscribed to t and to the pattern "t".
	classic := hexRecord(t, "0005 000167 000161", "0000 0269 00 01 01 020274 0274 00004e20 00 01 00 07 01 0000afc8 01 00")
	r.journal[len(r.journal)-1].Records = append(r.journal[len(r.journal)-1].Records, classic)
	require.NoError(t, r.failOver(0))
	require.True(t, r.describe("g").Members[0].Classic)

	successor := newStaticClient("a2", "i", "u")
	r.converge(successor)
	require.Equal(t, map[string][]int32{"u": {0, 1}}, r.owned(successor))
	require.False(t, r.describe("g").Members[0].Classic)
}

func TestAnUnsubscribedTopicIsRevokedWithoutANewTarget(t *testing.T) {
	for _, whileRevoking := range []bool{false, true} {
		r := newConsumerRig(t, Options{})
		a := newClient("a", "t", "u")
		r.converge(a)
		if whileRevoking {
			r.beat(newClient("b", "t"))
			require.NoError(t, r.try(a))
			require.NotEmpty(t, r.describe("g").Members[0].Revoking)
		}
		r.holdJobs = true
		a.Topics = []string{"t"}
		r.beat(a)
		require.NotContains(t, r.owned(a), "u")
		r.beat(a)
		require.NotContains(t, r.owned(a), "u")
		require.Contains(t, r.topics.ByName(r.describe("g").Members[0].Target), "u")
	}
}

func TestAnEmptyGroupHasEqualEpochs(t *testing.T) {
	r := newConsumerRig(t, Options{})
	r.holdJobs = true
	a := newClient("a", "t")
	r.beat(a)
	r.leave(a, consumercore.LeaveEpoch)
	require.Len(t, r.heldJobs, 1)
	r.holdJobs = false
	r.flush()
	require.Equal(t, consumercore.Description{State: consumercore.Empty, Epoch: 3, TargetEpoch: 3, Assignor: "uniform"}, r.describe("g").Description)
}

func TestAGroupFollowsItsTopicsAndNoOthers(t *testing.T) {
	r := newConsumerRig(t, Options{})
	a := newClient("a", "t", "later")
	r.converge(a)
	epoch := a.Epoch
	r.setTopic("u", 3)
	r.converge(a)
	require.Equal(t, epoch, a.Epoch)

	r.setTopic("later", 1)
	r.setTopic("t", 5)
	r.converge(a)
	require.Equal(t, map[string][]int32{"later": {0}, "t": {0, 1, 2, 3, 4}}, r.owned(a))

	r.setTopic("t", 0)
	r.setTopic("t", 5)
	r.converge(a)
	require.Len(t, a.Owned, 6)
	require.Len(t, r.owned(a)["t"], 5, "they have the new topic's id")
}

func TestAPatternMatchesWholeNamesThatItsMemberMayDescribe(t *testing.T) {
	r := newConsumerRig(t, Options{})
	for _, name := range []string{"t1", "at1", "t1x", "t9"} {
		r.setTopic(name, 1)
	}
	hidden := "t9"
	a := newClient("a")
	a.Pattern = new(`t|t\d`)
	a.MayDescribe = func(topic string) bool { return topic != hidden }
	r.converge(a)
	require.Equal(t, map[string][]int32{"t": {0, 1, 2, 3}, "t1": {0}}, r.owned(a))

	epoch := a.Epoch
	r.setTopic("other", 1)
	r.converge(a)
	require.Equal(t, epoch, a.Epoch)

	r.setTopic("t", 0)
	r.setTopic("t2", 1)
	r.converge(a)
	require.Equal(t, map[string][]int32{"t1": {0}, "t2": {0}}, r.owned(a))

	hidden = "t1"
	for range 20 {
		r.wait(30 * time.Second)
		r.beat(a)
	}
	r.converge(a)
	require.Equal(t, map[string][]int32{"t2": {0}, "t9": {0}}, r.owned(a))

	a.Pattern = new("")
	r.converge(a)
	require.Empty(t, a.Owned)
}

func TestWrongHeartbeatsAreRefusedByCause(t *testing.T) {
	long := strings.Repeat("x", consumercore.MaxNameBytes+1)
	for text, c := range map[string]struct {
		change func(*client)
		want   error
	}{
		"invalid group id":          {func(c *client) { c.Group = "" }, ErrInvalidGroupID},
		"no such group":             {func(c *client) { c.Epoch = 1 }, ErrGroupNotFound},
		"member id is empty":        {func(c *client) { c.MemberID = " " }, ErrInvalidRequest},
		"epoch is -3":               {func(c *client) { c.Epoch = -3 }, ErrInvalidRequest},
		"with an instance id":       {func(c *client) { c.Epoch = -2 }, ErrInvalidRequest},
		"timeout is -1s":            {func(c *client) { c.RebalanceTimeout = -time.Second }, ErrInvalidRequest},
		"needs a rebalance timeout": {func(c *client) { c.RebalanceTimeout = 0 }, ErrInvalidRequest},
		"topics or a pattern":       {func(c *client) { c.Topics = nil }, ErrInvalidRequest},
		"list of owned partitions":  {func(c *client) { c.Owned = nil }, ErrInvalidRequest},
		"must own no partitions":    {func(c *client) { c.Owned = make([]consumercore.Partition, 1) }, ErrInvalidRequest},
		"200001 topics":             {func(c *client) { c.Topics = make([]string, consumercore.MaxTopics+1) }, ErrInvalidRequest},
		"1000001 partitions":        {func(c *client) { c.Epoch, c.Owned = 1, make([]consumercore.Partition, consumercore.MaxOwned+1) }, ErrInvalidRequest},
		"a name has 32768 bytes":    {func(c *client) { c.Topics = []string{long} }, ErrInvalidRequest},
		"not one of uniform, range": {func(c *client) { c.Assignor = "mine" }, consumercore.ErrUnknownAssignor},
		"unexpected )":              {func(c *client) { c.Pattern = new("a)|(b") }, consumercore.ErrInvalidPattern},
		"it has 32768 bytes":        {func(c *client) { c.Pattern = &long }, consumercore.ErrInvalidPattern},
		"it expands to":             {func(c *client) { c.Pattern = new(strings.Repeat(".{1000}", 100)) }, consumercore.ErrInvalidPattern},
	} {
		r := newConsumerRig(t, Options{})
		a := newClient("a", "t")
		c.change(a)
		err := r.try(a)
		require.ErrorIs(t, err, c.want, text)
		require.ErrorContains(t, err, text)
		require.Empty(t, r.shard.groups)
	}
}

func TestConsumerGroupsCountTowardsTheLimits(t *testing.T) {
	r := newConsumerRig(t, Options{MaxGroupSize: 2, Limits: Usage{Groups: 1, Bytes: 1 << 16}})
	a, b := newStaticClient("a", "i", "t"), newClient("b", "t")
	r.converge(a, b)
	require.ErrorIs(t, r.try(newClient("c", "t")), ErrGroupFull)
	r.leave(a, consumercore.StaticLeaveEpoch)
	a = newStaticClient("a2", "i", "t")
	r.beat(a)

	other := newClient("c", "t")
	other.Group = "h"
	require.ErrorIs(t, r.try(other), ErrLimit)
	greedy := *b
	for _, letter := range "wxyz" {
		greedy.Topics = append(greedy.Topics, strings.Repeat(string(letter), 30_000))
	}
	require.ErrorIs(t, r.try(&greedy), ErrLimit)

	r.setTopic("t", 1000)
	r.beat(a, b)
	r.wait(time.Second)
	require.ErrorIs(t, r.describe("g").AssignmentError, ErrLimit)
	r.beat(a, b)
	require.Len(t, slices.Concat(a.Owned, b.Owned), 4)
}
