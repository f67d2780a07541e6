package coordinatorcore

import (
	"errors"
	"flag"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/assignor"
	"github.com/brokerkit/brokerkit/internal/consumercore"
	"github.com/brokerkit/brokerkit/internal/shard"
)

var consumerSeeds = flag.Uint64("consumer-seeds", 20, "how many seeds TestConsumerSimulation runs")

// TestConsumerSimulation puts a consumer group through crashes, lost replies, slow members, slow
// and failing assignors, changes of topics and subscriptions, refused appends and failovers.
// Throughout, no two members consume one partition, and a member can commit what it consumes.
// Once the faults end, every partition is consumed.
func TestConsumerSimulation(t *testing.T) {
	seen := map[string]int{}
	for seed := range *consumerSeeds {
		t.Run(strconv.FormatUint(seed, 10), func(t *testing.T) {
			w := &consumerWorld{rng: rand.New(rand.NewPCG(seed, 0)), seen: seen}
			w.consumerRig = newConsumerRig(t, Options{}, &faultyAssignor{w.maybeFail})
			w.run()
		})
	}
	for _, event := range []string{"lost reply", "fenced", "removed", "unreleased instance", "unavailable", "lost append", "failed plan", "old epoch", "slow revocation"} {
		require.Positive(t, seen[event], "no seed had: %s", event)
	}
}

type consumerWorld struct {
	*consumerRig
	rng     *rand.Rand
	members []*simulatedMember
	started int
	healed  bool
	seen    map[string]int
}

// A simulatedMember consumes its request's Owned, which lags behind assigned when it revokes.
type simulatedMember struct {
	*client
	assigned []consumercore.Partition
	waiting  bool
	// sendsAll is set after an error or a change of subscription, and sendsOwned when Owned changes.
	sendsAll, sendsOwned bool
}

var simulatedTopics = []string{"t", "u", "v"}

func (w *consumerWorld) chance(oneIn int) bool { return !w.healed && w.rng.IntN(oneIn) == 0 }

func pickOne[T any](w *consumerWorld, options ...T) T { return options[w.rng.IntN(len(options))] }

func (w *consumerWorld) maybeFail(assignor.Group, *assignor.Plan) error {
	if w.chance(2) {
		w.seen["failed plan"]++
		panic("a fault in the assignor")
	}
	return nil
}

func (w *consumerWorld) run() {
	for range 600 {
		if w.chance(6) {
			w.disturb()
		}
		if len(w.members) > 0 {
			w.act(pickOne(w, w.members...))
		}
		for w.committed < len(w.journal) && !w.chance(4) {
			w.commitOne()
			w.checkOwners()
		}
		w.heldJobs = append(w.heldJobs, w.shard.TakeJobs()...)
		if len(w.heldJobs) > 0 && w.chance(3) {
			i := w.rng.IntN(len(w.heldJobs))
			w.finish(w.heldJobs[i])
			w.heldJobs = slices.Delete(w.heldJobs, i, i+1)
		}
		w.advance(time.Duration(w.rng.IntN(1000))*time.Millisecond, w.checkOwners)
		w.checkOwners()
		require.NoError(w.t, w.shard.Check())
	}
	w.checkAnyCompaction()
	w.heal()
	w.checkAnyCompaction()
}

func (w *consumerWorld) disturb() {
	w.refusal = nil
	switch n := w.rng.IntN(12); {
	case n < 4 && len(w.members) < 6 || len(w.members) == 0:
		w.start()
	case n < 6:
		w.stop(pickOne(w, w.members...))
	case n < 8:
		w.subscribe(pickOne(w, w.members...))
	case n == 8:
		name := pickOne(w, simulatedTopics...)
		w.setTopic(name, pickOne(w, 0, w.topicsByName[name].Partitions+1, w.topicsByName[name].Partitions+3))
	case n == 9:
		w.refusal = errDiskFull
	case n == 10:
		w.advance(pickOne(w, 6*time.Second, 30*time.Second), w.checkOwners)
	default:
		inFlight := len(w.journal) - w.committed
		surviving := w.rng.IntN(inFlight + 1)
		w.seen["lost append"] += inFlight - surviving
		require.NoError(w.t, w.failOver(surviving))
		w.heldJobs = nil
	}
}

func (w *consumerWorld) start() {
	w.started++
	m := &simulatedMember{client: newStaticClient("m"+strconv.Itoa(w.started), pickOne(w, "", "", "i", "j"))}
	if slices.ContainsFunc(w.members, func(other *simulatedMember) bool { return other.InstanceID == m.InstanceID }) {
		m.InstanceID = ""
	}
	m.Assignor = pickOne(w, "", "", "range", "faulty")
	w.subscribe(m)
	w.members = append(w.members, m)
}

// stop ends a member, which may say goodbye.
func (w *consumerWorld) stop(m *simulatedMember) {
	w.members = slices.DeleteFunc(w.members, func(other *simulatedMember) bool { return other == m })
	if w.chance(3) {
		return
	}
	m.Epoch = consumercore.LeaveEpoch
	if m.InstanceID != "" {
		m.Epoch = consumercore.StaticLeaveEpoch
	}
	w.step(func(s *Shard) {
		s.ConsumerHeartbeat(m.ConsumerHeartbeatRequest, func(ConsumerHeartbeatResult, error) {})
	})
}

func (w *consumerWorld) subscribe(m *simulatedMember) {
	m.Topics = slices.DeleteFunc(slices.Clone(simulatedTopics), func(string) bool { return w.chance(3) })
	m.Pattern = new(pickOne(w, "", "", "t|u", "v"))
	m.sendsAll = true
}

func (w *consumerWorld) act(m *simulatedMember) {
	if m.waiting {
		return
	}
	if len(m.Owned) > len(m.assigned) {
		if w.chance(2) {
			w.seen["slow revocation"]++
		} else {
			m.Owned, m.sendsOwned = m.assigned, true
		}
	}
	req := m.ConsumerHeartbeatRequest
	if !m.sendsAll {
		req.Topics, req.Pattern, req.RebalanceTimeout, req.Assignor = nil, nil, 0, ""
		if !m.sendsOwned {
			req.Owned = nil
		}
	}
	m.waiting, m.sendsAll, m.sendsOwned = true, false, false
	w.step(func(s *Shard) {
		s.ConsumerHeartbeat(req, func(result ConsumerHeartbeatResult, err error) { w.receive(m, result, err) })
	})
}

func (w *consumerWorld) receive(m *simulatedMember, result ConsumerHeartbeatResult, err error) {
	m.waiting = false
	retry := func(event string) {
		w.seen[event]++
		m.sendsAll = true
	}
	rejoin := func(event string) {
		retry(event)
		m.Epoch, m.Owned, m.assigned = consumercore.JoinEpoch, []consumercore.Partition{}, nil
	}
	switch {
	case w.chance(8):
		retry("lost reply")
	case errors.Is(err, shard.ErrUnavailable), errors.Is(err, errNotCoordinator):
		retry("unavailable")
	case errors.Is(err, consumercore.ErrUnreleasedInstance):
		retry("unreleased instance")
	case errors.Is(err, consumercore.ErrFencedEpoch):
		rejoin("fenced")
	case errors.Is(err, ErrUnknownMember):
		rejoin("removed")
	default:
		require.NoError(w.t, err)
		m.Epoch = result.Epoch
		if result.Assigned != nil {
			m.assigned, m.sendsOwned = result.Assigned, true
			m.Owned = append(slices.Clone(m.Owned), m.assigned...)
			slices.SortFunc(m.Owned, consumercore.Partition.Compare)
			m.Owned = slices.Compact(m.Owned)
		}
	}
}

// checkOwners looks at what the members believe. One that a timeout has removed may believe
// anything, but its commits must be refused.
func (w *consumerWorld) checkOwners() {
	g := w.shard.groups["g"]
	if g == nil {
		return
	}
	owners := map[consumercore.Partition]string{}
	for _, m := range w.members {
		if len(m.Owned) == 0 {
			continue
		}
		err := g.consumer.CheckCommit(m.MemberID, m.Epoch, func() []consumercore.Partition {
			w.seen["old epoch"]++
			return m.Owned
		})
		if !g.consumer.Has(m.MemberID) {
			require.ErrorIs(w.t, err, ErrUnknownMember)
			continue
		}
		require.NoError(w.t, err)
		for _, p := range m.Owned {
			if other, taken := owners[p]; taken {
				w.t.Fatalf("both %s and %s consume %v", other, m.MemberID, p)
			}
			owners[p] = m.MemberID
		}
	}
}

// heal ends the faults, and requires that just the subscribed partitions come to be consumed.
func (w *consumerWorld) heal() {
	w.healed, w.refusal = true, nil
	w.start()
	for range 16 {
		for _, m := range w.members {
			w.act(m)
			w.flush()
			w.checkOwners()
		}
		w.wait(5 * time.Second)
	}
	d := w.describe("g")
	require.Equal(w.t, consumercore.Stable, d.State)
	require.Len(w.t, d.Members, len(w.members))

	// The member that started last subscribes to every topic.
	unowned := 0
	for _, topic := range w.topicsByName {
		unowned += int(topic.Partitions)
	}
	matches := map[string][]string{"t|u": {"t", "u"}, "v": {"v"}}
	for _, m := range w.members {
		unowned -= len(m.Owned)
		for _, p := range m.Owned {
			require.Contains(w.t, slices.Concat(m.Topics, matches[*m.Pattern]), w.topics.Name(p.Topic))
		}
	}
	require.Zero(w.t, unowned)
}

// checkAnyCompaction requires the same state from a journal that lacks any superseded records.
func (w *consumerWorld) checkAnyCompaction() {
	require.NoError(w.t, w.checkReplay())
	remaining := map[string]int{}
	for _, b := range w.journal {
		for _, rec := range b.Records {
			remaining[string(rec.Key)]++
		}
	}
	for _, keepOneIn := range []int{2, 10} {
		var thinned shard.Batch
		left := maps.Clone(remaining)
		for _, b := range w.journal {
			for _, rec := range b.Records {
				left[string(rec.Key)]--
				if left[string(rec.Key)] == 0 || w.rng.IntN(keepOneIn) == 0 {
					thinned.Records = append(thinned.Records, rec)
				}
			}
		}
		again, err := w.replayed([]shard.Batch{thinned})
		require.NoError(w.t, err)
		again.Begin(w.now, Usage{})
		again.Start()
		require.NoError(w.t, again.Check())
		require.Equal(w.t, durableState(w.shard), durableState(again))
		require.Equal(w.t, w.shard.Usage(), again.Usage())
	}
}
