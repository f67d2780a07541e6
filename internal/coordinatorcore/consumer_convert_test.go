package coordinatorcore

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/assignor"
	"github.com/brokerkit/brokerkit/internal/consumercore"
	"github.com/brokerkit/brokerkit/internal/shard"
	"github.com/brokerkit/brokerkit/log/record"
)

func (r *consumerRig) encodeShare(userData []byte, numbers ...int32) []byte {
	encoded, err := assignor.EncodeAssignment(assignor.Share{Partitions: map[string][]int32{"t": numbers}, UserData: userData})
	require.NoError(r.t, err)
	return encoded
}

// startClassicGroup returns a stable classic group, in which c leads and has partitions 0 and 1
// of topic t, and d has the given assignment.
func (r *consumerRig) startClassicGroup(instanceOfD string, assignmentOfD []byte) (c, d *classicClient) {
	c, d = newClassicClient("", "t"), newClassicClient(instanceOfD, "t")
	require.NoError(r.t, r.join(c))
	require.ErrorIs(r.t, r.join(d), errWaiting)
	require.NoError(r.t, r.join(c))
	require.NoError(r.t, r.sync(c, map[string][]byte{c.MemberID: r.encodeShare(nil, 0, 1), d.MemberID: assignmentOfD}))
	_ = r.sync(d, nil) // the assignment may be malformed
	return c, d
}

func (r *consumerRig) summary() Summary { return r.shard.List()[0] }

func TestALiveGroupConvertsBothWaysInOneAppendEach(t *testing.T) {
	r := newConsumerRig(t, Options{})
	c, d := r.startClassicGroup("", r.encodeShare(nil, 2, 3))
	require.NoError(t, r.commit(c.MemberID, c.Generation, r.partitionsOfT(0)...))

	r.holdJobs = true
	a, next := newClient("a", "t"), len(r.journal)
	r.beat(a)
	require.Len(t, r.journal, next+1)
	require.Nil(t, r.journal[next].Records[0].Value, "the classic record is deleted first")
	require.NoError(t, r.checkReplay())
	require.NoError(t, r.failOver(0))
	r.holdJobs, r.heldJobs = false, nil
	require.NoError(t, r.commit(d.MemberID, d.Generation, r.partitionsOfT(2)...))
	r.beat(a)
	require.Empty(t, a.Owned, "the classic members still have everything")
	r.settle([]*classicClient{c, d}, a)
	require.Len(t, a.Owned, 1)
	require.Equal(t, 3, len(c.owned["t"])+len(d.owned["t"]))

	next = len(r.journal)
	r.leave(a, consumercore.LeaveEpoch)
	require.Len(t, r.journal, next+2, "the removal and the downgrade")
	require.Len(t, compacted(r.journal), 3, "two offsets and the classic record")
	require.NoError(t, r.checkReplay())
	require.Equal(t, Summary{Group: "g", State: PreparingRebalance, ProtocolType: consumerType, Generation: c.Generation}, r.summary())
	require.ErrorIs(t, r.heartbeat(c), ErrRebalancing)
	require.NoError(t, r.commit(c.MemberID, c.Generation, r.partitionsOfT(0)...))
	require.ErrorIs(t, r.join(c), errWaiting)
	require.NoError(t, r.join(d))
	require.Len(t, append(c.joined.Members, d.joined.Members...), 2, "one of them leads")
}

func TestAFailedUpgradeLeavesTheClassicGroupUntouched(t *testing.T) {
	for name, failure := range map[string]struct {
		assignment func(*consumerRig) []byte
		prepare    func(*consumerRig, *client)
		want       error
		cause      string
	}{
		"user data":            {assignment: func(r *consumerRig) []byte { return r.encodeShare([]byte{1}, 2) }, want: ErrGroupNotFound, cause: "user data"},
		"malformed assignment": {assignment: func(*consumerRig) []byte { return []byte{0, 0, 1} }, want: ErrGroupNotFound, cause: "assignment"},
		"shared partition":     {assignment: func(r *consumerRig) []byte { return r.encodeShare(nil, 1) }, want: ErrGroupNotFound, cause: "shares t-1"},
		"malformed subscription": {want: ErrGroupNotFound, cause: "subscription", prepare: func(r *consumerRig, _ *client) {
			r.shard.groups["g"].leader.protocols[0].Metadata[2] = 0x7f
		}},
		"turned off":  {prepare: func(r *consumerRig, _ *client) { r.shard.opts.Consumer.NoUpgrade = true }, want: ErrGroupNotFound, cause: "turned off"},
		"too large":   {prepare: func(r *consumerRig, _ *client) { r.shard.opts.Consumer.MaxGroupSize = 1 }, want: ErrGroupNotFound, cause: "limit is 1"},
		"full":        {prepare: func(r *consumerRig, _ *client) { r.shard.opts.Consumer.MaxGroupSize = 2 }, want: ErrGroupFull},
		"no memory":   {prepare: func(r *consumerRig, _ *client) { r.otherUsage.Members = 1 << 20 }, want: ErrLimit},
		"bad pattern": {prepare: func(_ *consumerRig, a *client) { a.Pattern = new("(") }, want: consumercore.ErrInvalidPattern},
		"not a join":  {prepare: func(_ *consumerRig, a *client) { a.Epoch = 1 }, want: ErrUnknownMember},
		"not stored":  {prepare: func(r *consumerRig, _ *client) { r.refusal = errDiskFull }, want: shard.ErrUnavailable},
	} {
		t.Run(name, func(t *testing.T) {
			r := newConsumerRig(t, Options{})
			var assignment []byte
			if failure.assignment != nil {
				assignment = failure.assignment(r)
			}
			c, d := r.startClassicGroup("", assignment)
			require.ErrorIs(t, r.join(c), errWaiting)
			a := newClient("a", "t")
			if failure.prepare != nil {
				failure.prepare(r, a)
			}
			before, appends := r.summary(), len(r.journal)

			err := r.try(a)
			require.ErrorIs(t, err, failure.want)
			require.ErrorContains(t, err, failure.cause)
			require.Equal(t, before, r.summary())
			require.Len(t, r.journal, appends)
			require.ErrorIs(t, c.joinErr, errWaiting)
			require.NoError(t, r.join(d))
			require.NoError(t, c.joinErr)
		})
	}
}

func TestAGroupOfAnotherProtocolTypeIsNotUpgraded(t *testing.T) {
	r := newConsumerRig(t, Options{})
	c := newClassicClient("", "t")
	req := r.joinRequest(c)
	req.ProtocolType = "connect"
	require.NoError(t, r.sendJoin(c, req))
	require.ErrorContains(t, r.try(newClient("a", "t")), `its protocol type is "connect"`)
}

func TestAnUpgradeTellsWaitingMembersToJoinAgain(t *testing.T) {
	r := newConsumerRig(t, Options{})
	c, d := r.startClassicGroup("", r.encodeShare(nil, 2, 3))
	newcomer := newClassicClient("", "t")
	require.ErrorIs(t, r.join(newcomer), errWaiting)
	require.ErrorIs(t, r.join(c), errWaiting)
	a := newClient("a", "t")
	r.beat(a)
	require.Equal(t, []error{ErrRebalancing, ErrRebalancing}, []error{c.joinErr, newcomer.joinErr})
	require.NoError(t, r.join(newcomer))
	require.Len(t, r.describe("g").Members, 4, "the newcomer never learned its first id")
	r.settle([]*classicClient{c, d, newcomer}, a)
	require.Len(t, newcomer.owned["t"], 1)
}

func TestAGroupCanBeUpgradedBeforeItsFirstGeneration(t *testing.T) {
	r := newConsumerRig(t, Options{InitialDelay: 3 * time.Second})
	c, a := newClassicClient("", "t"), newClient("a", "t")
	require.ErrorIs(t, r.join(c), errWaiting)
	r.converge(a)
	require.ErrorIs(t, c.joinErr, ErrRebalancing)
	require.Len(t, a.Owned, 4)
}

func TestAnUpgradeLeavesACooperativeMemberWhatAPlanHasWithheld(t *testing.T) {
	r := newConsumerRig(t, Options{})
	c, d := r.startClassicGroup("", r.encodeShare(nil, 2, 3))
	d.cooperative = true
	require.ErrorIs(t, r.join(c), errWaiting)
	require.NoError(t, r.join(d))
	require.NoError(t, r.sync(c, map[string][]byte{c.MemberID: r.encodeShare(nil, 0, 1), d.MemberID: r.encodeShare(nil, 2)}))
	require.NoError(t, r.failOver(0))

	a := newClient("a", "t")
	for range 3 {
		r.beat(a)
		r.wait(time.Second)
	}
	require.Empty(t, a.Owned, "d has not learned that it must give up partition 3")
	r.settle([]*classicClient{c, d}, a)
	require.Len(t, a.Owned, 1)
}

func TestAClassicStaticMemberRestartsOnTheConsumerProtocolWithItsPartitions(t *testing.T) {
	r := newConsumerRig(t, Options{})
	c, d := r.startClassicGroup("i", r.encodeShare(nil, 2, 3))
	successor := newStaticClient("a", "i", "t")
	r.beat(successor)
	require.Equal(t, r.partitionsOfT(2, 3), successor.Owned)
	require.ErrorIs(t, r.heartbeat(d), ErrFencedInstance)
	r.settle([]*classicClient{c}, successor)
	require.Equal(t, r.partitionsOfT(2, 3), successor.Owned)
}

func TestAGroupRebalancesAfterAnyDowngradeAndSoDoesItsNextCoordinator(t *testing.T) {
	for name, lastGoes := range map[string]func(*consumerRig, *classicClient, *client){
		"leaves": func(r *consumerRig, _ *classicClient, a *client) { r.leave(a, consumercore.LeaveEpoch) },
		"expires": func(r *consumerRig, c *classicClient, a *client) {
			for range 9 {
				require.NoError(t, r.heartbeat(c))
				r.wait(5 * time.Second)
			}
			require.ErrorIs(t, r.try(a), ErrUnknownMember, "so it joins again")
		},
		"is removed": func(r *consumerRig, _ *classicClient, _ *client) {
			errs, err := call(r, func(s *Shard, reply func([]error, error)) { s.Leave("g", []Leaver{{InstanceID: "j"}}, reply) })
			require.NoError(t, err)
			require.NoError(t, errs[0])
		},
		"is replaced": func(r *consumerRig, _ *classicClient, _ *client) {
			require.NoError(t, r.join(newClassicClient("j", "t")))
		},
		"is replaced while the target is stale": func(r *consumerRig, _ *classicClient, a *client) {
			r.holdJobs = true
			a.Topics = []string{"t", "u"}
			r.beat(a)
			require.NoError(t, r.join(newClassicClient("j", "t", "u")))
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newConsumerRig(t, Options{})
			c, a := r.startMixedGroup("", "j")
			lastGoes(r, c, a)
			require.False(t, r.summary().IsConsumer)
			require.ErrorIs(t, r.heartbeat(c), ErrRebalancing)
			require.NoError(t, r.checkReplay())
			require.NoError(t, r.failOver(0))
			require.ErrorIs(t, r.heartbeat(c), ErrRebalancing)
		})
	}
}

func TestAStaticMemberThatIsRestartingKeepsItsGroupAConsumerGroup(t *testing.T) {
	r := newConsumerRig(t, Options{})
	_, a := r.startMixedGroup("", "j")
	r.leave(a, consumercore.StaticLeaveEpoch)
	require.True(t, r.summary().IsConsumer)
}

func TestADowngradeBetweenAJoinAndItsSyncIsNoFatalError(t *testing.T) {
	r := newConsumerRig(t, Options{})
	c, a := r.startMixedGroup("", "")
	d := newClassicClient("", "t")
	d.protocols = []string{"sticky", "range"}
	require.NoError(t, r.join(d))
	r.settle([]*classicClient{c, d}, a)
	require.NoError(t, r.join(d))
	require.Equal(t, "sticky", d.joined.Protocol)
	r.leave(a, consumercore.LeaveEpoch)
	require.ErrorIs(t, r.sync(d, nil), ErrRebalancing)
}

func TestAGroupThatMayNotBeDowngradedServesItsClassicMembers(t *testing.T) {
	r := newConsumerRig(t, Options{})
	r.shard.opts.Consumer.NoDowngrade = true
	c, a := r.startMixedGroup("", "")
	r.leave(a, consumercore.LeaveEpoch)
	r.settle([]*classicClient{c})
	r.setTopic("t", 6)
	r.settle([]*classicClient{c})
	require.Len(t, c.owned["t"], 6)

	require.NoError(t, r.failOver(0)) // to a coordinator that may
	r.wait(0)
	require.False(t, r.summary().IsConsumer)
}

func TestADowngradeThatTheJournalRefusesIsReportedOnceAndTriedAgain(t *testing.T) {
	r := newConsumerRig(t, Options{})
	c, a := r.startMixedGroup("", "")
	a.Epoch = consumercore.LeaveEpoch
	r.step(func(s *Shard) {
		s.ConsumerHeartbeat(a.ConsumerHeartbeatRequest, func(ConsumerHeartbeatResult, error) {})
	})
	r.holdJobs = true
	r.refusal, r.transitions = record.ErrTooLarge, nil
	r.wait(downgradeRetry)
	require.Len(t, r.describe("g").Members, 1)
	require.NoError(t, r.heartbeat(c))
	require.Len(t, r.transitions, 1)
	require.Contains(t, r.transitions[0].Reason, record.ErrTooLarge.Error())

	r.refusal = nil
	r.wait(downgradeRetry)
	require.False(t, r.summary().IsConsumer)
	require.NoError(t, r.checkReplay())
}

func TestADowngradeDoesNotFenceAClassicMemberThatIsBehind(t *testing.T) {
	r := newConsumerRig(t, Options{})
	c, a := r.startMixedGroup("", "")
	r.beat(newClient("b", "t"))
	r.wait(time.Second)
	require.Greater(t, r.describe("g").TargetEpoch, c.Generation)
	r.leave(newClient("b", "t"), consumercore.LeaveEpoch)
	r.leave(a, consumercore.LeaveEpoch)

	require.NoError(t, r.commit(c.MemberID, c.Generation, r.partitionsOfT(c.owned["t"]...)...))
	require.ErrorIs(t, r.heartbeat(c), ErrRebalancing)
	require.NoError(t, r.join(c))
	require.False(t, r.summary().IsConsumer)
	require.ErrorIs(t, r.heartbeat(c), ErrRebalancing)
	require.NoError(t, r.checkReplay())
}
