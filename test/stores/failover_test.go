package stores

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/internal/testing/fakecluster"
	"github.com/brokerkit/brokerkit/test/internal/backend"
	"github.com/brokerkit/brokerkit/test/internal/relay"
)

const (
	partitions, ledByVictim = 10_000, 3_000
	// countingLatency is added each way while round trips are counted. It is long
	// enough that requests which overlap are seen to.
	countingLatency = 50 * time.Millisecond
)

// A failover is three brokers that hold every partition, before the victim dies.
// The survivors reach the store through a relay.
type failover struct {
	*fakecluster.Cluster
	victim brokerkit.BrokerID
	link   *relay.Relay
	calls  atomic.Int64
}

// prepareFailover makes broker 1 the controller, so that is the victim that costs most.
func prepareFailover(t testing.TB, kind *backend.Kind, victim brokerkit.BrokerID) *failover {
	root, addr := backend.NewRoot(), kind.Shared(t).Addr
	f := &failover{victim: victim, link: relay.Start(t, addr)}
	f.Cluster = fakecluster.New(t, countingStore{kind.Open(t, root, f.link.Addr), &f.calls})
	direct := kind.Open(t, root, addr)
	f.Configure = func(cfg *controller.Config) {
		if cfg.Settings = map[string]string{"broker.session.timeout.ms": "30000"}; cfg.ID == victim {
			cfg.Store = direct
		}
	}
	f.Start(1, 2, 3)

	var specs []controller.TopicSpec
	others := []brokerkit.BrokerID{victim%3 + 1, (victim+1)%3 + 1}
	for i := range partitions {
		if i%100 == 0 {
			specs = append(specs, controller.TopicSpec{Name: fmt.Sprint("topic-", i/100)})
		}
		replicas := []brokerkit.BrokerID{others[i%2], victim, others[1-i%2]}
		if i < ledByVictim {
			replicas[0], replicas[1] = replicas[1], replicas[0]
		}
		specs[i/100].Assignment = append(specs[i/100].Assignment, replicas)
	}
	_, err := f.Broker(1).CreateTopics(f.Context(), specs, controller.AdminOptions{})
	require.NoError(t, err)
	f.Await("10000 led, 3000 by the victim, in sync in 10000", f.census)
	require.EqualValues(t, 1, f.Broker(1).Metadata().Controller)
	return f
}

func (f *failover) census(m *controller.Metadata) string {
	var led, byVictim, inSync int
	for _, topic := range m.Topics() {
		for _, p := range topic.Partitions {
			if p.Leader != brokerkit.NoBroker {
				led++
			}
			if p.Leader == f.victim {
				byVictim++
			}
			if len(p.ISR) == 3 {
				inSync++
			}
		}
	}
	return fmt.Sprintf("%d led, %d by the victim, in sync in %d", led, byVictim, inSync)
}

// run ends the victim's session, and returns what it took until every survivor had
// applied the new leaders.
func (f *failover) run(latency time.Duration) (calls, roundTrips int) {
	f.link.SetLatency(latency)
	defer f.link.SetLatency(0)
	f.calls.Store(0)
	before := f.link.RoundTrips()
	_ = f.Broker(f.victim).Close()
	f.Await("10000 led, 0 by the victim, in sync in 0", f.census)
	return int(f.calls.Load()), f.link.RoundTrips() - before
}

type countingStore struct {
	controller.Store
	calls *atomic.Int64
}

func (s countingStore) Get(ctx context.Context, keys ...string) ([]controller.Entry, error) {
	s.calls.Add(1)
	return s.Store.Get(ctx, keys...)
}

func (s countingStore) List(ctx context.Context, key string) ([]controller.Entry, error) {
	s.calls.Add(1)
	return s.Store.List(ctx, key)
}

func (s countingStore) Commit(ctx context.Context, txn controller.Txn) ([]controller.Version, error) {
	s.calls.Add(1)
	return s.Store.Commit(ctx, txn)
}

func TestAFailoverTakesTensOfStoreCalls(t *testing.T) {
	for _, kind := range backend.Kinds {
		t.Run(kind.Name, func(t *testing.T) {
			calls, _ := prepareFailover(t, kind, 2).run(0)
			require.Less(t, calls, 20)
		})
	}
}

// BenchmarkFailover kills a broker that leads 3,000 of 10,000 partitions and follows
// the rest. It starts the clock when the session ends, so leaves out the session
// timeout. Round trips are counted on the wire, in a run of their own with latency added.
//
//	test/run ./stores -run '^$' -bench Failover -benchtime 3x
func BenchmarkFailover(b *testing.B) {
	for _, kind := range backend.Kinds {
		for i, role := range []string{"controller", "broker"} {
			victim := brokerkit.BrokerID(i + 1)
			b.Run(kind.Name+"/"+role+"/time", func(b *testing.B) { benchmarkFailover(b, kind, victim, 0) })
			b.Run(kind.Name+"/"+role+"/trips", func(b *testing.B) { benchmarkFailover(b, kind, victim, countingLatency) })
		}
	}
}

func benchmarkFailover(b *testing.B, kind *backend.Kind, victim brokerkit.BrokerID, latency time.Duration) {
	var calls, trips int
	for b.Loop() {
		b.StopTimer()
		f := prepareFailover(b, kind, victim)
		b.StartTimer()
		c, t := f.run(latency)
		b.StopTimer()
		calls, trips = calls+c, trips+t
		for _, survivor := range f.Running() {
			require.NoError(b, survivor.Close())
		}
		b.StartTimer()
	}
	b.ReportMetric(float64(calls)/float64(b.N), "store-calls/op")
	if latency > 0 {
		b.ReportMetric(float64(trips)/float64(b.N), "round-trips/op")
		b.ReportMetric(0, "ns/op")
	}
}
