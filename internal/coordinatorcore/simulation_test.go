package coordinatorcore

import (
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit"
)

var (
	firstSeed = flag.Uint64("seed", 0, "the first seed to simulate")
	seeds     = flag.Uint64("seeds", 150, "how many seeds to simulate")
)

const simPartitions = 7

// TestSimulation runs consumers that start, leave, die, stall and lose answers
// against a journal that lags, refuses and fails over. Throughout, no partition
// has two owners in a generation, no acknowledged offset is lost, and only a
// replaced process is fenced. Once the faults stop, the group settles.
func TestSimulation(t *testing.T) {
	plans := 0
	for seed := *firstSeed; seed < *firstSeed+*seeds; seed++ {
		w := newWorld(seed)
		require.NoError(t, w.run(), "replay with: go test ./internal/coordinatorcore -run Simulation -seeds 1 -seed %d", seed)
		plans += len(w.generations)
	}
	require.Greater(t, plans, 3*int(*seeds), "too few generations were formed to show anything")
}

type world struct {
	*rig
	rng       *rand.Rand
	faulty    bool
	consumers []*consumer
	failure   error

	unanswered  int
	generations map[int32]*[simPartitions]string // who was told that they own what
	newest      map[string]*consumer             // the last process to have asked for each instance id
	lastOffset  int64                            // offsets are unique and rising
	acked       [simPartitions]int64
}

// A consumer follows the protocol, one request at a time.
type consumer struct {
	Membership
	protocols []Protocol
	next      func(*consumer) // nil while a request is out
	request   int             // answers to earlier ones are dropped
	members   []Member
	owned     []byte
}

func newWorld(seed uint64) *world {
	rng := rand.New(rand.NewPCG(seed, 0))
	return &world{
		rig: newRig(Options{
			InitialDelay:           time.Duration(rng.IntN(2)) * time.Second,
			RetentionCheckInterval: 24 * time.Hour,
		}),
		rng: rng, faulty: true, generations: map[int32]*[simPartitions]string{}, newest: map[string]*consumer{},
	}
}

func (w *world) run() error {
	for i := 0; i < 1500 && w.failure == nil; i++ {
		w.disturb()
		w.must(w.shard.Check())
	}
	w.faulty, w.refusal = false, nil
	w.start()
	for range 200 {
		for _, c := range slices.Clone(w.consumers) {
			w.act(c)
		}
		for w.commitOne() {
			w.must(w.shard.Check())
		}
		w.advance(300*time.Millisecond, func() {})
	}
	w.must(w.checkSettled())
	w.must(w.checkReplay())
	w.shard.Abandon(errNotCoordinator)
	if w.unanswered != 0 {
		w.must(fmt.Errorf("requests outnumber answers by %d", w.unanswered))
	}
	return w.failure
}

func (w *world) must(err error) {
	if w.failure == nil {
		w.failure = err
	}
}

func (w *world) disturb() {
	if len(w.consumers) == 0 {
		w.start()
	}
	c := w.consumers[w.rng.IntN(len(w.consumers))]
	switch n := w.rng.IntN(1000); {
	case n < 20 && len(w.consumers) < 6:
		w.start()
	case n < 26:
		w.kill(c)
	case n < 34:
		w.kill(c)
		w.step(func(s *Shard) {
			s.Leave(c.Group, []Leaver{{c.MemberID, c.InstanceID}}, counted(w, func([]error, error) {}))
		})
	case n < 44: // it tires of waiting, or its subscription changes
		c.protocols[0].Metadata = subscription("t", strconv.Itoa(w.rng.IntN(2)))
		c.next = w.join
	case n < 54:
		w.must(w.failOver(w.rng.IntN(len(w.journal) - w.committed + 1)))
	case n < 60:
		w.refusal = errors.New("too few replicas")
	case n < 100:
		w.refusal = nil
	case n < 104:
		w.advance(7*time.Second, func() { w.must(w.shard.Check()) })
	case n < 200:
		w.advance(time.Duration(w.rng.IntN(1000))*time.Millisecond, func() { w.must(w.shard.Check()) })
	case n < 400:
		w.commitOne()
	default:
		w.act(c)
	}
}

func (w *world) start() {
	c := &consumer{Membership: Membership{Group: "g"}, next: w.join}
	if w.rng.IntN(2) == 0 {
		c.InstanceID = "instance" + strconv.Itoa(w.rng.IntN(3))
	}
	c.protocols = []Protocol{{"range", subscription("t")}, {"sticky", subscription("t")}}
	if w.rng.IntN(2) == 0 {
		slices.Reverse(c.protocols)
	}
	w.consumers = append(w.consumers, c)
}

func (w *world) kill(c *consumer) {
	c.request++
	w.consumers = slices.DeleteFunc(w.consumers, func(other *consumer) bool { return other == c })
}

func (w *world) act(c *consumer) {
	if next := c.next; next != nil {
		c.next = nil
		c.request++
		next(c)
	}
}

// counted tracks that a reply is called exactly once.
func counted[T any](w *world, reply func(T, error)) func(T, error) {
	w.unanswered++
	answered := false
	return func(result T, err error) {
		if answered {
			w.must(errors.Join(errors.New("a request was answered again"), err))
		}
		answered = true
		w.unanswered--
		reply(result, err)
	}
}

// deliver returns a reply that calls ok on success, and otherwise does what a client would.
func deliver[T any](w *world, c *consumer, ok func(T)) func(T, error) {
	request := c.request
	return counted(w, func(result T, err error) {
		if c.request != request {
			return
		}
		c.next = w.join
		switch {
		case err == nil:
			ok(result)
		case errors.Is(err, ErrUnknownMember):
			c.MemberID = ""
		case errors.Is(err, ErrFencedInstance):
			if w.newest[c.InstanceID] == c {
				w.must(fmt.Errorf("%s was fenced, though it is the newest of its instance", c.MemberID))
			}
			w.kill(c)
		case errors.Is(err, errNotCoordinator) && c.owned != nil:
			c.next = w.work
		}
	})
}

func (w *world) join(c *consumer) {
	if c.MemberID == "" {
		w.newest[c.InstanceID] = c
	}
	c.owned = nil
	req := JoinRequest{
		Group: c.Group, MemberID: c.MemberID, InstanceID: c.InstanceID, ClientID: "c",
		SessionTimeout: 6 * time.Second, RebalanceTimeout: time.Duration(2+w.rng.IntN(8)) * time.Second,
		ProtocolType: consumerType, Protocols: c.protocols,
		RequireMemberID: w.rng.IntN(2) == 0, CanSkipAssignment: w.rng.IntN(2) == 0,
	}
	reply := deliver(w, c, func(r JoinResult) { c.Membership, c.members, c.next = r.Membership, r.Members, w.sync })
	request := c.request
	w.step(func(s *Shard) {
		s.Join(req, func(r JoinResult, err error) {
			if errors.Is(err, ErrMemberIDRequired) && c.request == request {
				c.MemberID = r.MemberID
			}
			reply(r, err)
		})
	})
}

// sync sends a different plan each time, so that mixing two is noticed.
func (w *world) sync(c *consumer) {
	req := SyncRequest{Membership: c.Membership, Plan: map[string][]byte{}}
	for p := range byte(simPartitions) {
		if len(c.members) > 0 {
			id := c.members[w.rng.IntN(len(c.members))].ID
			req.Plan[id] = append(req.Plan[id], p)
		}
	}
	reply := deliver(w, c, func(r SyncResult) {
		c.owned, c.next = append([]byte{}, r.Assignment...), w.work
		w.claim(c)
	})
	w.step(func(s *Shard) { s.Sync(req, reply) })
	if w.faulty && c.next == nil && w.rng.IntN(4) == 0 {
		c.next = w.sync // it will not wait for the answer
	}
}

func (w *world) claim(c *consumer) {
	if w.generations[c.Generation] == nil {
		w.generations[c.Generation] = new([simPartitions]string)
	}
	owners, name := w.generations[c.Generation], c.MemberID
	if c.InstanceID != "" {
		name = c.InstanceID
	}
	for _, p := range c.owned {
		if owners[p] != "" && owners[p] != name {
			w.must(fmt.Errorf("%s and %s own partition %d in generation %d", owners[p], name, p, c.Generation))
		}
		owners[p] = name
	}
}

func (w *world) work(c *consumer) {
	if len(c.owned) == 0 || w.rng.IntN(3) == 0 {
		w.step(func(s *Shard) { deliver(w, c, func(bool) { c.next = w.work })(true, s.Heartbeat(c.Membership)) })
		return
	}
	p := c.owned[w.rng.IntN(len(c.owned))]
	tp := brokerkit.TopicPartition{Topic: "t", Partition: int32(p)}
	w.read(tp)
	w.lastOffset++
	offset := w.lastOffset
	reply := deliver(w, c, func([]error) { c.next, w.acked[p] = w.work, max(w.acked[p], offset) })
	w.step(func(s *Shard) { s.Commit(c.Membership, []Offset{{TopicPartition: tp, Offset: offset}}, reply) })
}

// read requires the last acknowledged offset or a later one. What it sees is then as good as acknowledged.
func (w *world) read(tp brokerkit.TopicPartition) {
	want := w.acked[tp.Partition]
	reply := counted(w, func(found []Offset, err error) {
		got := append(found, Offset{})[0].Offset
		if err == nil && got < want {
			w.must(fmt.Errorf("%v is at %d, after %d was acknowledged", tp, got, want))
		}
		w.acked[tp.Partition] = max(w.acked[tp.Partition], got)
	})
	w.step(func(s *Shard) { s.FetchOffsets("g", []brokerkit.TopicPartition{tp}, reply) })
}

func (w *world) checkSettled() error {
	d, err := w.shard.Describe("g")
	if err != nil || d.State != Stable || len(d.Members) != len(w.consumers) {
		return fmt.Errorf("%d consumers settled as %+v, %w", len(w.consumers), d, err)
	}
	owned := 0
	for _, c := range w.consumers {
		if c.Generation != d.Generation {
			return fmt.Errorf("%s is left in generation %d of %d", c.MemberID, c.Generation, d.Generation)
		}
		owned += len(c.owned)
	}
	if owned != simPartitions {
		return fmt.Errorf("%d partitions of %d are owned", owned, simPartitions)
	}
	return nil
}
