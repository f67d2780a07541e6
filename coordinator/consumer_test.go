package coordinator_test

import (
	"bytes"
	"context"
	"log/slog"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/assignor"
	"github.com/brokerkit/brokerkit/coordinator"
)

func topicT(partitions int32) []coordinator.Topic {
	return []coordinator.Topic{{Topic: assignor.Topic{Name: "t", Partitions: partitions}, ID: brokerkit.TopicID{1}}}
}

// A consumerSite is a coordinator with consumer groups, and a topic t of four partitions.
type consumerSite struct {
	*coordinator.Coordinator
	t          *testing.T
	protocol   *coordinator.ConsumerProtocol
	journal    *moody
	partitions atomic.Int32

	logMu sync.Mutex
	log   bytes.Buffer
}

// newConsumerSite must be called in a bubble, which then fails if Close leaves a goroutine behind.
func newConsumerSite(t *testing.T, opts coordinator.ConsumerOptions) *consumerSite {
	protocol, err := coordinator.NewConsumerProtocol(topicT(4), opts)
	require.NoError(t, err)
	s := &consumerSite{t: t, protocol: protocol, journal: new(moody)}
	s.partitions.Store(1)
	s.Coordinator = coordinator.New(coordinator.Options{Consumer: protocol, Partitions: s.partitions.Load, Logger: slog.New(slog.NewTextHandler(s, nil))})
	t.Cleanup(func() { s.Close() })
	s.Load(0, 1, s.journal)
	return s
}

func (s *consumerSite) Write(line []byte) (int, error) {
	s.logMu.Lock()
	defer s.logMu.Unlock()
	return s.log.Write(line)
}

func (s *consumerSite) logged() string {
	s.logMu.Lock()
	defer s.logMu.Unlock()
	return s.log.String()
}

func consumerOf(group, id, strategy string) *coordinator.ConsumerHeartbeatRequest {
	return &coordinator.ConsumerHeartbeatRequest{
		Group: group, MemberID: id, Assignor: strategy, RebalanceTimeout: time.Minute, Topics: []string{"t"}, Owned: []coordinator.TopicIDPartition{},
	}
}

// run has the members send a heartbeat each second, and consume what they are told to.
func (s *consumerSite) run(seconds int, members ...*coordinator.ConsumerHeartbeatRequest) {
	s.t.Helper()
	for range seconds {
		for _, m := range members {
			result, err := s.ConsumerHeartbeat(s.t.Context(), *m)
			require.NoError(s.t, err)
			m.Epoch, m.Owned = result.Epoch, result.Assigned
		}
		time.Sleep(time.Second)
		synctest.Wait()
	}
}

// describe is for group g.
func (s *consumerSite) describe() coordinator.ConsumerDescription {
	d, err := s.DescribeConsumerGroup(s.t.Context(), "g")
	require.NoError(s.t, err)
	return d
}

// afterCalling returns the options for a strategy "mine", which is range once before has returned.
func afterCalling(before func()) coordinator.ConsumerOptions {
	mine := assignor.New("mine", func(g assignor.Group) (assignor.Plan, error) {
		before()
		return assignor.Range().Assign(g)
	})
	return coordinator.ConsumerOptions{Assignors: []coordinator.ServerAssignor{{Assignor: mine}}}
}

func TestAConsumerGroupOutlivesItsCoordinatorAndFollowsItsTopics(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newConsumerSite(t, coordinator.ConsumerOptions{})
		a, b := consumerOf("g", "a", ""), consumerOf("g", "b", "")
		a.InstanceID, a.ClientID, a.ClientHost, a.Rack = "i", "client", "host", "east"
		b.Topics, b.Pattern = nil, new("t.*")
		s.run(6, a, b)
		before := s.describe()
		require.Equal(t, coordinator.Stable, before.State)
		require.Equal(t, coordinator.ConsumerMember{
			ConsumerIdentity: coordinator.ConsumerIdentity{MemberID: "a", InstanceID: "i", ClientID: "client", ClientHost: "host", Rack: "east"},
			Epoch:            before.Epoch, Topics: []string{"t"}, Assigned: a.Owned, Revoking: []coordinator.TopicIDPartition{}, Target: a.Owned,
		}, before.Members[0])
		require.Len(t, b.Owned, 2)

		s.Load(0, 2, s.journal)
		s.run(2, a, b)
		require.Equal(t, before, s.describe())
		listed, err := s.List(t.Context())
		require.NoError(t, err)
		require.Equal(t, []coordinator.Summary{{Group: "g", Type: coordinator.ConsumerGroup, State: coordinator.Stable, ProtocolType: "consumer", Generation: before.Epoch}}, listed)

		require.NoError(t, s.protocol.SetTopics(topicT(6)))
		s.run(4, a, b)
		require.Len(t, b.Owned, 3)
		old := coordinator.Membership{Group: "g", MemberID: "b", Generation: before.Epoch}
		_, err = s.Commit(t.Context(), old, at(int(b.Owned[0].Partition), 7))
		require.NoError(t, err)
		_, err = s.Commit(t.Context(), old, at(int(a.Owned[0].Partition), 7))
		require.ErrorIs(t, err, coordinator.ErrStaleEpoch)

		s.run(50, b)
		require.Len(t, b.Owned, 6)
		require.Contains(t, s.logged(), `reason="a expired"`)
	})
}

func TestAnAssignorThatHangsHoldsUpNeitherOtherGroupsNorClose(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var calls atomic.Int32
		release := make(chan struct{})
		defer close(release)
		s := newConsumerSite(t, afterCalling(func() {
			if calls.Add(1) == 1 {
				<-release
			}
		}))
		stuck, other := consumerOf("g", "a", "mine"), consumerOf("h", "a", "mine")
		s.run(1, stuck)
		s.run(12, stuck, other)
		require.Len(t, other.Owned, 4)
		require.Equal(t, coordinator.Assigning, s.describe().State)
		require.EqualValues(t, 2, calls.Load())
		require.Contains(t, s.logged(), `still waiting for its assignor or its pattern" group=g`)

		require.NoError(t, s.Close())
		require.Contains(t, s.logged(), "closing while an assignor")
	})
}

func TestAnAssignorThatPanicsOrExitsIsReportedAndTriedAgain(t *testing.T) {
	for want, fault := range map[string]func(){"panic in the assignor": func() { panic("no") }, "did not finish": runtime.Goexit} {
		synctest.Test(t, func(t *testing.T) {
			var calls atomic.Int32
			s := newConsumerSite(t, afterCalling(func() {
				if calls.Add(1) == 2 {
					fault()
				}
			}))
			a, b := consumerOf("g", "a", "mine"), consumerOf("g", "b", "")
			s.run(2, a)
			s.run(5, a, b)
			require.Len(t, a.Owned, 4)
			require.ErrorContains(t, s.describe().AssignmentError, want)
			require.Contains(t, s.logged(), want)
			s.run(10, a, b)
			require.Len(t, b.Owned, 2)
		})
	}
}

func TestAPlanReachesOnlyTheLoadThatAskedForIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var calls atomic.Int32
		release := make(chan struct{})
		s := newConsumerSite(t, afterCalling(func() {
			if calls.Add(1) == 1 {
				<-release
			}
		}))
		a, b := consumerOf("g", "a", "mine"), consumerOf("g", "b", "")
		s.run(1, a)
		s.Load(0, 2, s.journal)
		s.run(5, a, b)
		before := s.describe()
		require.Equal(t, coordinator.Stable, before.State)
		close(release)
		s.run(2, a, b)
		require.Equal(t, before, s.describe())
	})
}

func TestAPlanIsKeptWhileThePartitionsAreUnknown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		release := make(chan struct{})
		s := newConsumerSite(t, afterCalling(func() { <-release }))
		a := consumerOf("g", "a", "mine")
		s.run(1, a)
		s.partitions.Store(0)
		close(release)
		synctest.Wait()
		s.partitions.Store(1)
		require.Equal(t, coordinator.Assigning, s.describe().State)
		s.run(2, a)
		require.Len(t, a.Owned, 4)
	})
}

// toTheChosen gives topic t to the member whose data is "chosen".
type toTheChosen struct{}

func (toTheChosen) Name() string { return "chosen" }

func (toTheChosen) JoinData(context.Context, assignor.Member) []byte { return []byte("chosen") }

func (toTheChosen) Assign(g assignor.Group) (plan assignor.Plan, err error) {
	for _, m := range g.Members {
		if string(m.UserData) == "chosen" {
			plan.Add(m.ID, "t", 0, 1, 2, 3)
		}
	}
	return plan, nil
}

func TestTheDefaultAssignorCanBeOnesOwnWithDataFromAHook(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newConsumerSite(t, coordinator.ConsumerOptions{DefaultAssignor: "chosen", Assignors: []coordinator.ServerAssignor{{
			Assignor: toTheChosen{},
			UserData: func(_ context.Context, who coordinator.ConsumerIdentity) ([]byte, error) {
				return []byte(who.Rack), nil
			},
		}}})
		a, b := consumerOf("g", "a", ""), consumerOf("g", "b", "")
		b.Rack = "chosen"
		s.run(4, a, b)
		require.Len(t, b.Owned, 4)
	})
}

func TestWrongConsumerOptionsAndTopicsAreRefusedByCause(t *testing.T) {
	only := func(a assignor.Assignor) coordinator.ConsumerOptions {
		return coordinator.ConsumerOptions{Assignors: []coordinator.ServerAssignor{{Assignor: a}}}
	}
	for want, opts := range map[string]coordinator.ConsumerOptions{
		`"chosen" uses members' data`:     only(toTheChosen{}),
		`two assignors are named "range"`: only(assignor.Range()),
		"is nil or has no name":           only(nil),
		`the default is "mine"`:           {DefaultAssignor: "mine"},
		"must exceed the heartbeat":       {SessionTimeout: time.Second},
	} {
		_, err := coordinator.NewConsumerProtocol(nil, opts)
		require.ErrorContains(t, err, want)
	}
	for want, topics := range map[string][]coordinator.Topic{
		`"t" has no id of its own`: append(topicT(1), topicT(1)...),
		`"u" has no id of its own`: {{Topic: assignor.Topic{Name: "u"}}},
		"has -1 partitions":        topicT(-1),
		"is listed twice":          append(topicT(1), coordinator.Topic{Topic: assignor.Topic{Name: "t"}, ID: brokerkit.TopicID{2}}),
	} {
		_, err := coordinator.NewConsumerProtocol(topics, coordinator.ConsumerOptions{})
		require.ErrorContains(t, err, want)
	}
}
