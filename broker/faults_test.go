package broker_test

import (
	"bytes"
	"context"
	"flag"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker"
	"github.com/brokerkit/brokerkit/broker/brokertest"
	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/log/vfs"
)

var (
	faultSeeds = flag.Uint64("seeds", 8, "how many seeds TestFaults runs")
	faultFirst = flag.Uint64("first", 1, "the first of them")
)

const (
	stormBrokers = 4
	stormFaults  = 30
)

// A storm is a run of faults against a whole cluster. A seed fixes the faults, but not
// how goroutines interleave, so replaying a failure may take -count.
type storm struct {
	*brokertest.Cluster
	t   *testing.T
	rng *rand.Rand
	// frail is the only broker that loses data. Every commit reaches two, so none is lost.
	frail brokerkit.BrokerID
	// damaged is set once it may hold damage that nobody has come across.
	damaged bool
	down    map[brokerkit.BrokerID]bool
	// broken holds the brokers whose disks have given errors, and which need a restart.
	broken map[brokerkit.BrokerID]bool
	load   *load
}

func TestFaults(t *testing.T) {
	for seed := *faultFirst; seed < *faultFirst+*faultSeeds; seed++ {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			synctest.Test(t, func(t *testing.T) {
				t.Logf("to replay: go test ./broker -run TestFaults -first %d -seeds 1 -count 20", seed)
				s := newStorm(t, seed)
				s.load = startLoad(t, s.Cluster)
				for range stormFaults {
					s.strike()
					time.Sleep(time.Duration(s.rng.ExpFloat64() * float64(500*time.Millisecond)))
				}
				s.mend()
				s.load.finish()
				s.check()
			})
		})
	}
}

func newStorm(t *testing.T, seed uint64) *storm {
	s := &storm{t: t, rng: rand.New(rand.NewPCG(seed, 0)), down: map[brokerkit.BrokerID]bool{}, broken: map[brokerkit.BrokerID]bool{}}
	s.frail = s.anyBroker()
	s.Cluster = brokertest.Start(t, brokertest.Config{Brokers: stormBrokers, InMemory: true, LogLevel: slog.LevelInfo, Settings: map[string]string{
		"leader.return.delay.ms":                        "2000",
		"replica.lag.time.max.ms":                       "1500",
		"replica.fetch.max.bytes":                       fmt.Sprint(1 << (8 + s.rng.IntN(10))),
		"replica.high.watermark.checkpoint.interval.ms": "1000",
		"log.roll.ms":                                   "700",
		"log.retention.check.interval.ms":               "900",
		"log.cleaner.backoff.ms":                        "800",
		"log.cleaner.min.cleanable.ratio":               "0.01",
		"log.max.open.files":                            "16",
		"offsets.topic.num.partitions":                  "2",
		"group.initial.rebalance.delay.ms":              "0",
		"auto.create.topics.enable":                     "false",
		"max.incremental.fetch.session.cache.slots":     "100",
	}})
	for _, topic := range stormTopics {
		s.CreateTopic(topic)
	}
	return s
}

func (s *storm) anyBroker() brokerkit.BrokerID {
	return brokerkit.BrokerID(1 + s.rng.IntN(stormBrokers))
}

func (s *storm) strike() {
	id := s.anyBroker()
	faults := []struct {
		name   string
		weight int
		do     func()
	}{
		{"crash", 3, func() { s.crash(id) }},
		{"restart", 3, func() { s.restart(id) }},
		{"start all", 3, s.startAll},
		{"wipe the frail broker", 1, func() { s.Wipe(s.frail); s.down[s.frail] = true }},
		{"damage the frail broker", 2, s.damage},
		{"isolate", 2, func() { s.Isolate(id) }},
		{"cut a link", 2, func() { s.Cut(id, id%stormBrokers+1) }},
		{"cut off clients", 1, func() { s.Cut(id, brokertest.Clients) }},
		{"hold", 2, func() { s.Hold(id) }},
		{"lose the store", 1, s.loseStore},
		{"lose responses", 1, func() { s.Inject(brokertest.Fault{LoseResponse: true, Times: 5}) }},
		{"fill a disk", 2, func() { s.fillDisk(id) }},
		{"fail a disk call", 1, func() { s.failDisk(id) }},
		{"heal", 6, s.heal},
		{"reassign", 3, func() { s.administer(id, s.reassign) }},
		{"elect", 2, func() { s.administer(id, electAll(controller.PreferredElection)) }},
		{"make a topic again", 1, func() { s.administer(id, remake) }},
		{"move the controller", 1, func() { s.Heal(); s.startAll(); s.MoveController(id) }},
	}
	for {
		if f := faults[s.rng.IntN(len(faults))]; s.rng.IntN(6) < f.weight {
			s.t.Logf("%s: %s (broker %d, frail %d)", time.Now().Format("04:05.000"), f.name, id, s.frail)
			f.do()
			return
		}
	}
}

func (s *storm) crash(id brokerkit.BrokerID) {
	if !s.down[id] {
		s.Crash(id)
		s.down[id] = true
	}
}

func (s *storm) restart(id brokerkit.BrokerID) {
	for _, end := range []brokerkit.BrokerID{brokertest.Store, 1, 2, 3, 4} {
		if end != id {
			s.Mend(id, end)
		}
	}
	// A clean stop reads back what it syncs, and rightly fails if that was damaged meanwhile.
	if s.broken[id] || s.damaged && id == s.frail {
		s.crash(id)
	}
	s.Restart(id)
	s.down[id], s.broken[id] = false, false
	s.load.through(id, s.Broker(id))
}

func (s *storm) startAll() {
	for id := brokerkit.BrokerID(1); id <= stormBrokers; id++ {
		if s.down[id] || s.broken[id] {
			s.restart(id)
		}
	}
}

func (s *storm) loseStore() {
	for id := brokerkit.BrokerID(1); id <= stormBrokers; id++ {
		s.Cut(id, brokertest.Store)
	}
}

func (s *storm) heal() {
	s.Heal()
	for id := brokerkit.BrokerID(1); id <= stormBrokers; id++ {
		s.Disk(id).SetCapacity(-1)
	}
}

// fillDisk leaves little room or none, except on an empty disk, where a broker would not start.
func (s *storm) fillDisk(id brokerkit.BrokerID) {
	if disk, thirds := s.Disk(id), 1+s.rng.Int64N(4); disk.Used() > 0 {
		disk.SetCapacity(disk.Used() * thirds / 3)
	}
}

// failDisk fails a few of the calls that are to come.
func (s *storm) failDisk(id brokerkit.BrokerID) {
	outcomes := make(chan error, 200)
	for range cap(outcomes) {
		if s.rng.IntN(50) == 0 {
			outcomes <- syscall.EIO
		} else {
			outcomes <- nil
		}
	}
	close(outcomes)
	if !s.down[id] {
		s.broken[id] = true
		s.Disk(id).Intercept(func(vfs.Call) error { return <-outcomes })
	}
}

// damage spoils one record, or one batch's length, in some segment.
func (s *storm) damage() {
	disk, dir := s.Disk(s.frail), path.Join(brokertest.Dir, s.anyPartition().String())
	names, _ := disk.List(dir) // it may be no replica
	names = slices.DeleteFunc(names, func(name string) bool { return !strings.HasSuffix(name, ".log") })
	which, inHeader := s.rng.Int(), s.rng.IntN(2) == 0
	if len(names) == 0 {
		return
	}
	name := path.Join(dir, names[which%len(names)])
	data, _ := vfs.ReadFile(disk, name) // cleanup may have removed it
	f, err := disk.Open(name, os.O_RDWR)
	if err != nil {
		return
	}
	defer f.Close()
	if at := bytes.LastIndex(data, []byte(valuePrefix)); at >= 0 {
		if inHeader {
			at = 8
		}
		_, _ = f.WriteAt([]byte{'?'}, int64(at))
		_ = f.Sync()
		s.damaged = true
		s.t.Logf("damaged %s at byte %d", name, at)
	}
}

func (s *storm) anyPartition() brokerkit.TopicPartition {
	topics := []string{plain, compacted, retained, remade, "__consumer_offsets"}
	return brokerkit.TopicPartition{Topic: topics[s.rng.IntN(len(topics))], Partition: s.rng.Int32N(stormPartitions)}
}

// administer asks through a broker that may well be unable to answer.
func (s *storm) administer(id brokerkit.BrokerID, ask func(context.Context, *broker.Broker)) {
	if !s.down[id] {
		ctx, cancel := context.WithTimeout(s.t.Context(), time.Second)
		defer cancel()
		ask(ctx, s.Broker(id))
	}
}

func (s *storm) reassign(ctx context.Context, b *broker.Broker) {
	var moves []controller.Reassignment
	for range 3 {
		move := controller.Reassignment{TopicPartition: s.anyPartition()}
		for _, i := range s.rng.Perm(stormBrokers)[:3] {
			move.Replicas = append(move.Replicas, brokerkit.BrokerID(i+1))
		}
		moves = append(moves, move)
	}
	_, _ = b.Controller().Reassign(ctx, moves)
}

func electAll(kind controller.Election) func(context.Context, *broker.Broker) {
	return func(ctx context.Context, b *broker.Broker) { _, _ = b.Controller().ElectLeaders(ctx, kind, nil) }
}

func remake(ctx context.Context, b *broker.Broker) {
	_, _ = b.Controller().DeleteTopics(ctx, []controller.TopicRef{{Name: remade}})
	_ = b.CreateTopic(ctx, broker.Topic{Name: remade, Partitions: stormPartitions})
}

// mend ends every fault, and waits for every ISR to fill. It holds an unclean election
// only where the frail broker was the last in sync, and that must lose nothing.
func (s *storm) mend() {
	s.t.Log("mending")
	s.heal()
	s.startAll()
	var behind []brokerkit.PartitionState
	for deadline := time.Now().Add(time.Minute); ; {
		time.Sleep(3 * time.Second)
		require.True(s.t, time.Now().Before(deadline), "these never recovered: %+v", behind)
		node := s.Broker(s.WaitController()).Controller()
		behind = nil
		for _, topic := range node.Metadata().Topics() {
			for _, p := range topic.Partitions {
				if len(p.ISR) < len(p.Replicas) || len(p.Replicas) != 3 || p.Leader == brokerkit.NoBroker {
					behind = append(behind, p)
				}
				if p.Leader == brokerkit.NoBroker && (len(p.ISR) == 0 || slices.Equal(p.ISR, ids{s.frail})) {
					_, err := node.ElectLeaders(s.t.Context(), controller.UncleanElection, []brokerkit.TopicPartition{p.TopicPartition})
					require.NoError(s.t, err)
				}
			}
		}
		if len(behind) == 0 {
			break
		}
	}
	if s.damaged { // consumers check CRCs for themselves, and could not get past it
		s.damaged = false
		s.Wipe(s.frail)
		s.down[s.frail] = true
		s.mend()
	}
}
