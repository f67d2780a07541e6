// Package sim runs a whole cluster from one seed, on one goroutine and a simulated clock.
//
// Every decision is made by the real replicacore, controllercore, coordinatorcore, consumercore,
// txncore, sharestatecore, sharepartitioncore and producerstate. Around them stand models of what
// their drivers own: logs, the store, the network and the processes. The models fail in all the ways
// that the real things can. Oracles, which can see every broker's state, check the guarantees of
// replication and of groups after each step, and those of transactions at the end.
//
// A run has two parts. First faults are injected at random while producers write and groups
// consume. Then the faults stop, and the cluster must recover: every ISR must fill, every group
// become stable, and every partition and group commit again. One seed in three also has
// transactions, all under the same protocol. In another one in three, members also use the consumer
// protocol. One in six has a share group in place of the other groups.
//
// All randomness comes from one generator, so a seed repeats exactly. Adding, removing or
// reordering a draw changes what every seed does.
//
// The files fall into four groups:
//
//   - The run: sim.go and queue.go are the event loop, and script.go the order of a run's parts.
//   - The models: broker.go, controller.go, replica.go, fetch.go, producers.go, share_partition.go,
//     coordinator*.go and confirm.go drive the cores. disk.go, network.go and store.go are their
//     surroundings. client.go is what all clients share, groups.go and member.go are the members of
//     classic groups, consumer*.go those of groups that convert, shares.go those of a share group, and
//     transactions.go and transactor.go the transactional producers.
//   - The faults: faults.go, corruption.go, fulldisk.go, restore.go and rollback.go.
//   - The oracles: oracle_*.go.
package sim

import (
	"fmt"
	"io"
	"math/rand/v2"
	"runtime/debug"
	"strconv"
	"time"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/internal/shard"
)

const (
	topic = "t"

	faultPhase      = 12 * time.Second
	recoveryTimeout = 30 * time.Second
	// maxSteps ends a run that spins without letting time pass.
	maxSteps = 500_000

	sessionTimeout    = 1500 * time.Millisecond
	heartbeatInterval = 400 * time.Millisecond
	maxLag            = time.Second
	// longPoll is how long a fetch or a poll waits for something new.
	longPoll = 400 * time.Millisecond
	// requestTimeout is how long any other call waits for its reply.
	requestTimeout = 300 * time.Millisecond
)

var topicID = brokerkit.TopicID{1}

// Stats counts the notable events of a run, by name.
type Stats map[string]int

// Run simulates the cluster that a seed describes, and returns the first guarantee that was
// violated. If trace is not nil, it writes the events there.
func Run(seed uint64, trace io.Writer) (stats Stats, err error) {
	w := newWorld(seed, trace)
	defer func() {
		if cause := recover(); cause != nil {
			stats, err = w.stats, fmt.Errorf("at %v: panic: %v\n%s", w.clock, cause, debug.Stack())
		}
	}()
	w.begin()
	steps := 0
	for ; w.err == nil && !w.finished; steps++ {
		next := w.queue.pop()
		w.clock = next.at
		w.step(next)
		if steps == maxSteps {
			w.failf("the cluster is still busy after %d steps", steps)
		}
	}
	w.stats["steps"] = steps
	return w.stats, w.err
}

// scenario is what differs between seeds, besides the order of events. A trace begins with it,
// field names included.
type scenario struct {
	// The last of the partitions are journals: that of groups, and then any of transactions.
	brokers, partitions, replicas, minISR int
	// groups has a letter for each member, which names its group.
	groups       string
	initialDelay time.Duration
	// lazy counts records as safe before they are synced.
	lazy bool
	// unclean is unclean.leader.election.enable.
	unclean bool
	// loss, repeat and delay are the probabilities that a message is lost, duplicated or delayed.
	loss, repeat, delay float64
	// slowSyncs is the probability that a sync takes very long.
	slowSyncs float64
	// ambushes is the probability that an ISR proposal triggers [world.destroyProposedFollower].
	ambushes float64
	// These are the longest pauses between events of each kind. Zero turns retention off.
	faultGap, produceGap, retentionGap, churnGap time.Duration
	// format is the version of the store's format.
	format int
	// quiet stops the producers while the cluster recovers.
	quiet bool
	// protocol is that of the transactions, or empty if there are none.
	protocol protocol
}

// world is one run: the cluster, its oracles and the queue of events.
type world struct {
	scenario
	rng   *rand.Rand
	clock time.Duration
	queue queue
	// scheduled counts the events, and so orders those of the same instant.
	scheduled int

	machines []*machine // broker N is at N-1
	network  network
	store    *store
	oracles  []*partitionOracle // by partition
	settings map[string]string
	faults   []func()
	// backup is a copy of the store that has yet to be restored.
	backup map[string][]byte
	// faultsOff is set before the faults begin and after they end.
	faultsOff    bool
	lastRecordID int32
	finished     bool

	// journal is the oracle of the partition that holds the group coordinator's journal.
	journal *partitionOracle
	// batches maps the id of each model record in a journal to the real batch that it stands for.
	batches     map[int32]shard.Batch
	groupOracle *groupOracle
	memberSlots []*memberSlot
	uuids       int
	// consumers is nil in a run that has only classic groups.
	consumers *consumerGroups
	// commitsPaused stops the members' commits, so that the journal's replicas can catch up.
	commitsPaused bool
	// transactions is nil in a run that has none.
	transactions *transactions
	// shares is nil in a run that has no share group. One that has it has no other groups.
	shares *shareGroup

	trace io.Writer
	stats Stats
	err   error
}

func newWorld(seed uint64, trace io.Writer) *world {
	w := &world{rng: rand.New(rand.NewPCG(seed, 0)), faultsOff: true, trace: trace, stats: Stats{}}
	w.scenario = scenario{
		brokers: pick(w, 3, 3, 4, 5), partitions: pick(w, 2, 2, 3), replicas: pick(w, 2, 3, 3, 3), minISR: pick(w, 1, 2, 2, 2, 2, 3), format: pick(w, 1, 2, 2),
		lazy: w.chance(0.2), unclean: w.chance(0.2), quiet: w.chance(0.5), ambushes: pick(w, 0, 0, 0.3),
		loss: pick(w, 0, 0.01, 0.05), repeat: pick(w, 0, 0.02, 0.1), delay: pick(w, 0, 0.02, 0.1), slowSyncs: 0.02,
		faultGap:     pick(w, 400*time.Millisecond, time.Second, 2*time.Second),
		produceGap:   pick(w, 100*time.Millisecond, 300*time.Millisecond, time.Second),
		retentionGap: pick(w, 0, 0, 30*time.Millisecond, 2*time.Second),
		churnGap:     pick(w, time.Second, 4*time.Second, time.Minute),
		groups:       pick(w, "aa", "aaa", "aaa", "aab"), initialDelay: pick(w, 0, 0, 100*time.Millisecond),
	}
	groupJournal := w.partitions - 1
	if w.protocol = protocolOf(seed); w.protocol != "" {
		w.allowTransactions()
	}
	if hasShareGroup(seed) {
		w.allowShareGroup()
	}
	w.settings = map[string]string{
		"broker.session.timeout.ms":               strconv.FormatInt(sessionTimeout.Milliseconds(), 10),
		"unclean.leader.election.enable":          strconv.FormatBool(w.unclean),
		"leader.imbalance.check.interval.seconds": pick(w, "3", "300"),
	}
	if w.lazy {
		w.settings["log.flush.interval.ms"] = "2000"
	}
	w.network = newNetwork(w.brokers)
	w.store = newStore(w)
	for i := range w.partitions {
		w.oracles = append(w.oracles, newPartitionOracle(w, int32(i)))
	}
	w.journal = w.oracles[groupJournal]
	w.batches = map[int32]shard.Batch{}
	if w.protocol != "" {
		w.transactions = newTransactions(w)
	}
	w.groupOracle = newGroupOracle(w)
	if hasConsumerGroups(seed) {
		w.consumers = newConsumerGroups(w)
		w.churnGap = min(w.churnGap, 2*time.Second) // a group converts only when its members change
	}
	if hasShareGroup(seed) {
		w.shares = newShareGroup(w)
	}
	for i := range w.brokers {
		m := &machine{w: w, id: brokerkit.BrokerID(i + 1)}
		m.newDisk()
		w.machines = append(w.machines, m)
	}
	w.tracef("seed %d: %+v", seed, w.scenario)
	return w
}

func (w *world) now() time.Time { return time.Unix(1e9, 0).Add(w.clock) }

func (w *world) machine(id brokerkit.BrokerID) *machine { return w.machines[id-1] }

func (w *world) chance(p float64) bool { return p > 0 && w.rng.Float64() < p }

// upTo returns a positive duration of at most d.
func (w *world) upTo(d time.Duration) time.Duration {
	return time.Duration(w.rng.Int64N(int64(d/time.Microsecond))+1) * time.Microsecond
}

func pick[T any](w *world, from ...T) T { return from[w.rng.IntN(len(from))] }

func (w *world) tracef(format string, args ...any) {
	if w.trace != nil {
		fmt.Fprintf(w.trace, "%10.6f %s\n", w.clock.Seconds(), fmt.Sprintf(format, args...))
	}
}

// note counts an event and traces it.
func (w *world) note(what, format string, args ...any) {
	w.stats[what]++
	w.tracef(what+": "+format, args...)
}

func (w *world) failf(format string, args ...any) {
	if w.err == nil {
		w.err = fmt.Errorf("at %v: %w", w.clock, fmt.Errorf(format, args...))
	}
}

type event struct {
	at    time.Duration
	order int
	// in is the process that the event happens in, or nil for the world outside.
	in *process
	do func()
}

func (w *world) after(d time.Duration, do func()) { w.schedule(d, nil, do) }

func (w *world) schedule(d time.Duration, in *process, do func()) {
	w.scheduled++
	w.queue.push(event{w.clock + max(d, 0), w.scheduled, in, do})
}

// step runs one event, and then the oracles. The events of a paused process are put off until it
// resumes, and then run in a random order.
func (w *world) step(e event) {
	switch p := e.in; {
	case p != nil && p.dead:
	case p != nil && p.pausedUntil > w.clock:
		w.schedule(p.pausedUntil-w.clock+w.upTo(5*time.Millisecond), p, e.do)
	default:
		e.do()
		for _, o := range w.oracles {
			o.check()
		}
	}
}
