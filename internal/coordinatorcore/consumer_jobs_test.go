package coordinatorcore

import (
	"errors"
	"runtime"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/assignor"
	"github.com/brokerkit/brokerkit/internal/consumercore"
)

// A faultyAssignor is round robin with a fault, unless that is nil.
type faultyAssignor struct {
	fault func(assignor.Group, *assignor.Plan) error
}

func (*faultyAssignor) Name() string { return "faulty" }

func (f *faultyAssignor) Assign(g assignor.Group) (assignor.Plan, error) {
	plan, err := assignor.RoundRobin().Assign(g)
	if err == nil && f.fault != nil {
		err = f.fault(g, &plan)
	}
	return plan, err
}

func TestAFaultyAssignorHarmsOnlyItsGroupWhichKeepsItsPlan(t *testing.T) {
	adding := func(member, topic string, partition int32) func(assignor.Group, *assignor.Plan) error {
		return func(_ assignor.Group, plan *assignor.Plan) error {
			plan.Add(member, topic, partition)
			return nil
		}
	}
	for want, fault := range map[string]func(assignor.Group, *assignor.Plan) error{
		"no capacity":                   func(assignor.Group, *assignor.Plan) error { return errors.New("no capacity") },
		"panic in the assignor":         func(assignor.Group, *assignor.Plan) error { panic("index out of range") },
		"t-0, which is given out twice": adding("b", "t", 0),
		"t-4, which does not exist":     adding("b", "t", 4),
		"t--1, which does not exist":    adding("b", "t", -1),
		`gets topic "u"`:                adding("b", "u", 0),
		"the group does not have":       adding("c", "t", 0),
		"2 of 4 partitions go to no member": func(_ assignor.Group, plan *assignor.Plan) error {
			delete(plan.Members, "b")
			return nil
		},
		"it has spoiled its input": func(g assignor.Group, _ *assignor.Plan) error {
			g.Topics[0].Partitions = 0
			g.Members[0].Topics[0] = "u"
			g.Members[0].Owned["t"][0] = 9
			return errors.New("it has spoiled its input")
		},
	} {
		faulty := new(faultyAssignor)
		r := newConsumerRig(t, Options{}, faulty)
		a, b, other := newClient("a", "t"), newClient("b", "t"), newClient("o", "t")
		a.Assignor, other.Group = "faulty", "h"
		r.converge(a)

		faulty.fault = fault
		r.beat(b)
		r.converge(other)
		r.beat(a, b)
		require.Equal(t, map[string][]int32{"t": {0, 1, 2, 3}}, r.owned(a), want)
		require.Len(t, other.Owned, 4)
		require.ErrorContains(t, r.describe("g").AssignmentError, want)
		require.Len(t, r.jobErrors, 1, "it is not tried again at once")

		faulty.fault = nil
		r.wait(assignmentRetry)
		r.converge(a, b)
		require.Equal(t, map[string][]int32{"t": {1, 3}}, r.owned(b))
		require.NoError(t, r.describe("g").AssignmentError)
	}
}

func TestAnAssignorThatEndsItsGoroutineHasFailed(t *testing.T) {
	r := newConsumerRig(t, Options{}, &faultyAssignor{func(assignor.Group, *assignor.Plan) error {
		runtime.Goexit()
		return nil
	}})
	r.holdJobs = true
	a := newClient("a", "t")
	a.Assignor = "faulty"
	r.beat(a)
	var wg sync.WaitGroup
	wg.Go(func() { r.heldJobs[0].Run(t.Context()) })
	wg.Wait()
	r.step(func(s *Shard) { require.ErrorContains(t, s.FinishJob(r.heldJobs[0]), "did not finish") })
}

func TestMembersCanEscapeAnAssignorThatHangs(t *testing.T) {
	r := newConsumerRig(t, Options{}, new(faultyAssignor))
	r.holdJobs = true
	a, b := newClient("a", "t"), newClient("b", "t")
	a.Assignor = "faulty"
	r.beat(a, b)
	r.wait(30 * time.Second)
	require.Len(t, r.heldJobs, 1, "it is not called again")
	hung := r.heldJobs[0]
	r.heldJobs, r.holdJobs = nil, false

	a.Assignor = "range"
	r.converge(a, b)
	before := r.describe("g")
	require.Equal(t, "range", before.Assignor)
	require.Equal(t, map[string][]int32{"t": {2, 3}}, r.owned(b))
	r.finish(hung)
	require.Equal(t, before, r.describe("g"), "its late plan is ignored")
}

func TestASlowPlanIsUsedThoughTheGroupHasChanged(t *testing.T) {
	r := newConsumerRig(t, Options{})
	r.holdJobs = true
	a := newStaticClient("a", "i", "t")
	r.beat(a, newClient("b", "t"))
	r.leave(a, consumercore.StaticLeaveEpoch)
	successor := newStaticClient("a2", "i", "t")
	r.beat(successor)
	r.finish(r.heldJobs[0])
	r.beat(successor)
	require.Len(t, successor.Owned, 4)
	require.Equal(t, consumercore.Assigning, r.describe("g").State)
}

func TestThePlanOfADeletedGroupDoesNotReachItsSuccessor(t *testing.T) {
	r := newConsumerRig(t, Options{})
	r.holdJobs = true
	a := newClient("a", "t")
	r.beat(a)
	r.leave(a, consumercore.LeaveEpoch)
	require.NoError(t, r.deleteGroup())
	a = newClient("a", "u")
	r.beat(a)
	require.Len(t, r.heldJobs, 2)
	r.holdJobs = false
	r.converge(a)
	require.Equal(t, map[string][]int32{"u": {0, 1}}, r.owned(a))
}

func TestJoinsWithinTheIntervalShareOneAssignment(t *testing.T) {
	calls := 0
	r := newConsumerRig(t, Options{}, &faultyAssignor{func(assignor.Group, *assignor.Plan) error {
		calls++
		return nil
	}})
	for i := range 20 {
		c := newClient(strconv.Itoa(i), "t")
		c.Assignor = "faulty"
		r.beat(c)
	}
	require.Equal(t, 1, calls)
	r.wait(time.Minute / 2)
	require.Equal(t, 2, calls)
}

func TestAPanicInTheAuthorizerOnlyDelaysItsPattern(t *testing.T) {
	r := newConsumerRig(t, Options{})
	a := newClient("a")
	a.Pattern = new("t")
	a.MayDescribe = func(string) bool { panic("no rules") }
	r.beat(a)
	require.ErrorContains(t, errors.Join(r.jobErrors...), "panic in the authorizer")
	result, err := r.send(a.ConsumerHeartbeatRequest)
	require.NoError(t, err)
	require.Equal(t, 5*time.Second, result.Interval, "it is not hurried for nothing")
	require.Len(t, r.jobErrors, 1, "nor is the job tried again at once")
	a.MayDescribe = nil
	r.converge(a)
	require.Len(t, a.Owned, 4)
}

// A largeGroup has 1,000 members and 50,000 partitions. It checks no invariants as it goes.
type largeGroup struct {
	*consumerRig
	names   []string
	clients []*client
}

func newLargeGroup(tb testing.TB, topics int) *largeGroup {
	g := &largeGroup{consumerRig: newConsumerRig(tb, Options{})}
	for i := range topics {
		g.names = append(g.names, "topic-"+strconv.Itoa(i))
		g.setTopic(g.names[i], int32(50_000/topics))
	}
	for i := range 1000 {
		g.clients = append(g.clients, newClient("member-"+strconv.Itoa(i), g.names...))
	}
	g.settle()
	return g
}

// heartbeat leaves out what has not changed, as clients do.
func (g *largeGroup) heartbeat(c *client) {
	g.step(func(s *Shard) {
		s.ConsumerHeartbeat(c.ConsumerHeartbeatRequest, func(result ConsumerHeartbeatResult, err error) {
			if err != nil {
				g.t.Fatal(err)
			}
			c.Epoch, c.Owned, c.Topics, c.RebalanceTimeout = result.Epoch, result.Assigned, nil, 0
		})
	})
	g.commitOne()
}

// settle returns how many rounds of heartbeats it took for the group to be stable.
func (g *largeGroup) settle() (rounds int) {
	for rounds == 0 || g.shard.List()[0].State != Stable {
		require.Less(g.t, rounds, 10)
		rounds++
		for _, c := range g.clients {
			g.heartbeat(c)
		}
		g.advance(time.Second, func() {})
		for _, j := range g.shard.TakeJobs() {
			g.finish(j)
		}
		for g.committed < len(g.journal) {
			g.commitOne()
		}
	}
	return rounds
}

func TestAJoinToALargeGroupChangesOnlyTheTargetsThatItMust(t *testing.T) {
	g := newLargeGroup(t, 50)
	for _, b := range g.journal {
		size := 0
		for _, rec := range b.Records {
			size += len(rec.Key) + len(rec.Value)
		}
		require.Less(t, size, 100_000, "a large plan is divided")
	}

	next := len(g.journal)
	g.clients = append(g.clients, newClient("newcomer", g.names...))
	require.Equal(t, 3, g.settle(), "to join, to revoke, and to confirm")
	targets := 0
	for _, b := range g.journal[next:] {
		for _, rec := range b.Records {
			if rec.Key[1] == 7 {
				targets++
			}
		}
	}
	require.Equal(t, 50, targets, "the newcomer's, and those of the 49 that each give it a partition")
	require.NoError(t, g.shard.Check())
}

// BenchmarkJoinALargeGroup measures all that a join costs until the group is stable: the
// assignment, three heartbeats of each member, and encoding their records.
func BenchmarkJoinALargeGroup(b *testing.B) {
	for _, topics := range []int{1, 50, 500} {
		b.Run(strconv.Itoa(topics)+" topics", func(b *testing.B) {
			g := newLargeGroup(b, topics)
			for b.Loop() {
				newcomer := newClient("newcomer", g.names...)
				g.clients = append(g.clients, newcomer)
				g.settle()

				b.StopTimer()
				newcomer.Epoch = consumercore.LeaveEpoch
				g.heartbeat(newcomer)
				g.clients = g.clients[:1000]
				g.settle()
				g.journal, g.committed = nil, 0
				b.StartTimer()
			}
		})
	}
}
