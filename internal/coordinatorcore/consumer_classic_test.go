package coordinatorcore

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/assignor"
	"github.com/brokerkit/brokerkit/internal/consumercore"
	"github.com/brokerkit/brokerkit/internal/shard"
)

// A classicClient is a classic member of group g.
type classicClient struct {
	Membership
	topics      []string
	protocols   []string
	cooperative bool
	owned       map[string][]int32
	// joined and joinErr are the reply to its last join, which is errWaiting until that comes.
	joined  JoinResult
	joinErr error
}

var errWaiting = errors.New("no reply yet")

func newClassicClient(instance string, topics ...string) *classicClient {
	return &classicClient{Membership: Membership{Group: "g", InstanceID: instance}, topics: topics, protocols: []string{"range"}}
}

func (r *consumerRig) joinRequest(c *classicClient) JoinRequest {
	if !c.cooperative {
		c.owned = nil
	}
	metadata, err := assignor.EncodeSubscription(assignor.Member{Topics: c.topics, Owned: c.owned, Generation: c.Generation})
	require.NoError(r.t, err)
	req := JoinRequest{
		Group: "g", MemberID: c.MemberID, InstanceID: c.InstanceID, ClientID: "c", ProtocolType: consumerType,
		SessionTimeout: 10 * time.Second, RebalanceTimeout: 20 * time.Second,
	}
	for _, name := range c.protocols {
		req.Protocols = append(req.Protocols, Protocol{name, metadata})
	}
	return req
}

func (r *consumerRig) sendJoin(c *classicClient, req JoinRequest) error {
	c.joinErr = errWaiting
	r.step(func(s *Shard) {
		s.Join(req, func(result JoinResult, err error) {
			c.joined, c.joinErr = result, err
			if err == nil {
				c.Membership = result.Membership
			}
		})
	})
	r.wait(0)
	return c.joinErr
}

func (r *consumerRig) join(c *classicClient) error { return r.sendJoin(c, r.joinRequest(c)) }

func (r *consumerRig) sync(c *classicClient, plan map[string][]byte) error {
	req := SyncRequest{Membership: c.Membership, ProtocolType: consumerType, Protocol: c.joined.Protocol, Plan: plan}
	result, err := call(r, func(s *Shard, reply func(SyncResult, error)) { s.Sync(req, reply) })
	if err != nil {
		return err
	}
	share, err := assignor.DecodeAssignment(result.Assignment)
	c.owned = share.Partitions
	return err
}

func (r *consumerRig) heartbeat(c *classicClient) (err error) {
	r.step(func(s *Shard) { err = s.Heartbeat(c.Membership) })
	r.wait(0)
	return err
}

func (r *consumerRig) rejoin(c *classicClient) {
	r.t.Helper()
	require.NoError(r.t, r.join(c))
	require.NoError(r.t, r.sync(c, nil))
}

// settle lets the members of a consumer group do as they are told until it is stable.
func (r *consumerRig) settle(classic []*classicClient, clients ...*client) {
	r.t.Helper()
	for range 6 {
		r.beat(clients...)
		for _, c := range classic {
			if err := r.heartbeat(c); err != nil {
				require.ErrorIs(r.t, err, ErrRebalancing)
				r.rejoin(c)
			}
		}
		r.wait(time.Second)
	}
	require.Equal(r.t, consumercore.Stable, r.describe("g").State)
	require.NoError(r.t, r.checkReplay())
}

// startMixedGroup returns a stable consumer group, whose two members have half of topic t each.
func (r *consumerRig) startMixedGroup(classicInstance, instance string) (*classicClient, *client) {
	c, a := newClassicClient(classicInstance, "t"), newStaticClient("a", instance, "t")
	r.converge(a)
	require.NoError(r.t, r.join(c))
	r.settle([]*classicClient{c}, a)
	require.Len(r.t, c.owned["t"], 2)
	require.Len(r.t, a.Owned, 2)
	return c, a
}

func (r *consumerRig) partitionsOfT(numbers ...int32) []consumercore.Partition {
	var partitions []consumercore.Partition
	for _, n := range numbers {
		partitions = append(partitions, consumercore.Partition{Topic: r.topics.ID("t"), Number: n})
	}
	return partitions
}

func TestAClassicMemberJoinsAConsumerGroupWithoutWaitingOrLeading(t *testing.T) {
	r := newConsumerRig(t, Options{})
	a, c := newClient("a", "t"), newClassicClient("", "t")
	r.converge(a)
	req := r.joinRequest(c)
	req.RequireMemberID = true
	require.ErrorIs(t, r.sendJoin(c, req), ErrMemberIDRequired)
	require.Len(t, r.describe("g").Members, 1)

	c.MemberID = c.joined.MemberID
	require.NoError(t, r.join(c))
	require.Equal(t, JoinResult{Membership: Membership{"g", c.MemberID, "", a.Epoch}, ProtocolType: consumerType, Protocol: "range"}, c.joined)
	require.ErrorIs(t, r.sync(c, nil), ErrRebalancing, "a newer target has been stored")
	r.rejoin(c)
	require.Empty(t, c.owned)
	require.NoError(t, r.heartbeat(c), "its partitions are not free yet")
	r.beat(a, a)
	require.ErrorIs(t, r.heartbeat(c), ErrRebalancing)
	r.rejoin(c)
	require.Len(t, c.owned["t"], 2)
	require.NoError(t, r.heartbeat(c))
}

func TestAClassicMembersWrongRequestsAreRefused(t *testing.T) {
	r := newConsumerRig(t, Options{})
	c, a := r.startMixedGroup("i", "")
	for name, wrong := range map[string]struct {
		change func(*JoinRequest)
		want   error
	}{
		"protocol type":     {func(req *JoinRequest) { req.ProtocolType = "connect" }, ErrInconsistentProtocol},
		"protocol":          {func(req *JoinRequest) { req.Protocols[0].Name = "other" }, ErrInconsistentProtocol},
		"no protocol":       {func(req *JoinRequest) { req.Protocols = nil }, ErrInconsistentProtocol},
		"metadata":          {func(req *JoinRequest) { req.Protocols[0].Metadata = []byte{0} }, assignor.ErrMalformed},
		"another's id":      {func(req *JoinRequest) { req.MemberID, req.InstanceID = "a", "" }, ErrUnknownMember},
		"too long an id":    {func(req *JoinRequest) { req.MemberID, req.InstanceID = string(make([]byte, 1<<15)), "" }, ErrUnknownMember},
		"unknown instance":  {func(req *JoinRequest) { req.InstanceID = "j" }, ErrUnknownMember},
		"replaced instance": {func(req *JoinRequest) { req.MemberID = "old" }, ErrFencedInstance},
	} {
		req, appends := r.joinRequest(c), len(r.journal)
		wrong.change(&req)
		require.ErrorIs(t, r.sendJoin(new(classicClient), req), wrong.want, name)
		require.Len(t, r.journal, appends, name)
	}

	for want, who := range map[error]Membership{
		ErrIllegalGeneration: {"g", c.MemberID, "i", c.Generation - 1},
		ErrFencedInstance:    {"g", "old", "i", c.Generation},
		ErrUnknownMember:     {"g", "a", "", a.Epoch},
	} {
		require.ErrorIs(t, r.heartbeat(&classicClient{Membership: who}), want)
		require.ErrorIs(t, r.sync(&classicClient{Membership: who}, nil), want)
	}
	require.ErrorIs(t, r.sync(&classicClient{Membership: c.Membership, joined: JoinResult{Protocol: "other"}}, nil), ErrInconsistentProtocol)
}

func TestAClassicMemberGetsItsAssignmentOnlyOnceItIsCommittedAndInItsOwnVersion(t *testing.T) {
	r := newConsumerRig(t, Options{})
	c, _ := r.startMixedGroup("", "")
	req := r.joinRequest(c)
	req.Protocols[0].Metadata = subscription("t")
	joinErr, syncErr := errWaiting, errWaiting
	var synced SyncResult
	r.step(func(s *Shard) { s.Join(req, func(_ JoinResult, err error) { joinErr = err }) })
	r.step(func(s *Shard) {
		s.Sync(SyncRequest{Membership: c.Membership}, func(result SyncResult, err error) { synced, syncErr = result, err })
	})
	require.Equal(t, []error{errWaiting, errWaiting}, []error{joinErr, syncErr})
	r.flush()
	require.NoError(t, errors.Join(joinErr, syncErr))
	require.Equal(t, []byte{0, 0}, synced.Assignment[:2])
}

func TestACooperativeMemberKeepsAPartitionUntilItSaysOtherwise(t *testing.T) {
	r := newConsumerRig(t, Options{})
	c, a := r.startMixedGroup("", "")
	c.cooperative = true
	had, generation := r.partitionsOfT(c.owned["t"]...), c.Generation
	b, d := newClient("b", "t"), newClient("d", "t")
	r.beat(b, d)
	r.wait(time.Second)
	require.ErrorIs(t, r.heartbeat(c), ErrRebalancing)
	r.rejoin(c)
	require.Len(t, c.owned["t"], 1)
	require.Equal(t, generation, c.Generation)
	r.beat(a, a, b, d)
	require.Len(t, append(b.Owned, d.Owned...), 1, "only what a gave up")
	require.NoError(t, r.commit(c.MemberID, generation, had...))

	require.ErrorIs(t, r.heartbeat(c), ErrRebalancing)
	r.rejoin(c)
	r.beat(b, d)
	require.Len(t, append(b.Owned, d.Owned...), 2)
	require.ErrorIs(t, r.commit(c.MemberID, generation, had...), ErrIllegalGeneration)
	require.ErrorIs(t, r.commit(c.MemberID, c.Generation+1), ErrIllegalGeneration)
	require.NoError(t, r.commit(c.MemberID, c.Generation, r.partitionsOfT(c.owned["t"]...)...))
}

func TestAClassicMemberIsRemovedByItsOwnTimeouts(t *testing.T) {
	for name, fault := range map[string]struct {
		begin, eachSecond func(*consumerRig, *classicClient)
		lasts             int
	}{
		"silent": {
			begin:      func(r *consumerRig, _ *classicClient) { require.NoError(t, r.failOver(0)) },
			eachSecond: func(*consumerRig, *classicClient) {},
			lasts:      10,
		},
		"does not join": {
			begin: func(r *consumerRig, _ *classicClient) {
				r.setTopic("t", 6)
				r.beat(newClient("b", "t"))
			},
			eachSecond: func(r *consumerRig, c *classicClient) { require.ErrorIs(t, r.heartbeat(c), ErrRebalancing) },
			lasts:      20,
		},
		"does not sync": {
			begin:      func(r *consumerRig, c *classicClient) { require.NoError(t, r.join(c)) },
			eachSecond: func(r *consumerRig, c *classicClient) { require.NoError(t, r.heartbeat(c)) },
			lasts:      20,
		},
		"gives nothing up": {
			begin: func(_ *consumerRig, c *classicClient) { c.cooperative, c.topics = true, []string{"u"} },
			eachSecond: func(r *consumerRig, c *classicClient) {
				owned := c.owned
				r.rejoin(c)
				c.owned = owned
			},
			lasts: 20,
		},
	} {
		r := newConsumerRig(t, Options{})
		c, _ := r.startMixedGroup("", "")
		require.NoError(t, r.heartbeat(c))
		fault.begin(r, c)
		for range fault.lasts {
			require.True(t, r.shard.groups["g"].consumer.Has(c.MemberID), name)
			fault.eachSecond(r, c)
			r.wait(time.Second)
		}
		require.ErrorIs(t, r.heartbeat(c), ErrUnknownMember, name)
	}
}

func TestClassicMembersGoOnWhileTheAssignorHangs(t *testing.T) {
	r := newConsumerRig(t, Options{})
	c, _ := r.startMixedGroup("", "")
	r.holdJobs = true
	r.beat(newClient("b", "t"))
	r.wait(2 * time.Second)
	require.Len(t, r.heldJobs, 1)
	require.NoError(t, r.heartbeat(c))
	r.rejoin(c)
	require.Len(t, c.owned["t"], 2)
}

func TestAClassicStaticMemberReplacesEitherKindAndBringsItsOwnSubscription(t *testing.T) {
	r := newConsumerRig(t, Options{})
	c, a := r.startMixedGroup("i", "")
	b := newStaticClient("b", "j")
	b.Pattern = new("t")
	r.settle([]*classicClient{c}, a, b)

	sameAsC, epoch := newClassicClient("i", "t"), a.Epoch
	r.rejoin(sameAsC)
	require.Equal(t, c.owned, sameAsC.owned)
	require.Equal(t, epoch, r.describe("g").Epoch, "nobody else is disturbed")
	require.ErrorIs(t, r.heartbeat(c), ErrFencedInstance)

	unlikeB := newClassicClient("j", "u")
	require.NoError(t, r.join(unlikeB))
	require.ErrorIs(t, r.try(b), ErrFencedInstance)
	r.settle([]*classicClient{sameAsC, unlikeB}, a)
	require.Equal(t, map[string][]int32{"u": {0, 1}}, unlikeB.owned)
	require.Equal(t, 4, len(a.Owned)+len(sameAsC.owned["t"]))
}

func TestAClassicJoinThatCannotBeStoredAddsNoMember(t *testing.T) {
	r := newConsumerRig(t, Options{MaxGroupSize: 2})
	a := newClient("a", "t")
	r.converge(a)
	r.refusal = errDiskFull
	require.ErrorIs(t, r.join(newClassicClient("", "t")), shard.ErrUnavailable)
	r.refusal = nil
	require.NoError(t, r.join(newClassicClient("", "t")))
	require.ErrorIs(t, r.join(newClassicClient("", "t")), ErrGroupFull)
}

func TestARemovedClassicMemberCannotJoinWithoutLearningThatItHasLostItsPartitions(t *testing.T) {
	r := newConsumerRig(t, Options{})
	c, a := r.startMixedGroup("", "")
	c.cooperative = true
	had := r.partitionsOfT(c.owned["t"]...)
	r.converge(a)
	r.converge(a)
	r.converge(a)
	require.Len(t, a.Owned, 4, "c has expired")

	joinErr := r.join(c)
	r.wait(time.Second)
	_ = r.join(c) // would bring it to the target epoch, in which any commit is taken
	require.ErrorIs(t, r.commit(c.MemberID, c.Generation, had...), ErrUnknownMember)
	require.ErrorIs(t, joinErr, ErrUnknownMember)
}

func TestTheMemberIDsThatAConsumerGroupGivesOutAreBoundedAndEnd(t *testing.T) {
	r := newConsumerRig(t, Options{MaxGroupSize: 3})
	c, a := r.startMixedGroup("", "")
	d := newClassicClient("", "t")
	req := r.joinRequest(d)
	req.RequireMemberID = true
	require.ErrorIs(t, r.sendJoin(d, req), ErrMemberIDRequired)
	d.MemberID = d.joined.MemberID
	r.settle([]*classicClient{c}, a)
	r.settle([]*classicClient{c}, a)
	require.ErrorIs(t, r.join(d), ErrUnknownMember, "the id has expired")

	r.otherUsage.Members = 1 << 20
	require.ErrorIs(t, r.sendJoin(d, req), ErrLimit)
	r.otherUsage.Members = 0
	for range 3 + sparePendingMembers {
		r.step(func(s *Shard) {
			s.Join(req, func(_ JoinResult, err error) { require.ErrorIs(t, err, ErrMemberIDRequired) })
		})
	}
	require.ErrorIs(t, r.sendJoin(d, req), ErrGroupFull)

	r.leave(a, consumercore.LeaveEpoch)
	require.NoError(t, r.join(c), "the classic group waits for none of them")
}
