package assignors

import (
	"context"
	"errors"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/IBM/sarama"
	kafkago "github.com/segmentio/kafka-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/brokerkit/brokerkit/assignor"
	"github.com/brokerkit/brokerkit/assignor/kafkagobalancer"
	"github.com/brokerkit/brokerkit/assignor/kgobalancer"
	"github.com/brokerkit/brokerkit/assignor/saramabalancer"
	"github.com/brokerkit/brokerkit/test/internal/kafka"
	"github.com/brokerkit/brokerkit/test/internal/proc"
)

// A peer is one client's way to join a group, with id as its client id and a as its strategy. It
// returns a function that lists the values it has consumed so far.
type peer struct {
	name string
	join func(t *testing.T, g *liveGroup, id string, a assignor.Assignor) (consumed func() []string)
}

var (
	kgoPeer     = peer{"kgobalancer", joinWithKgobalancer}
	saramaPeer  = peer{"sarama", joinWithSarama}
	kafkaGoPeer = peer{"kafka-go", joinWithKafkaGo}
	javaPeer    = peer{"java", joinWithJava}
	kcatPeer    = peer{"kcat", joinWithKcat}
)

// heartbeat is how soon a member hears of a rebalance.
const heartbeat = 100 * time.Millisecond

func joinWithJava(t *testing.T, g *liveGroup, id string, a assignor.Assignor) func() []string {
	class := map[string]string{
		"range": "RangeAssignor", "roundrobin": "RoundRobinAssignor", "sticky": "StickyAssignor", "cooperative-sticky": "CooperativeStickyAssignor",
	}[a.Name()]
	p := proc.Background(t, kafka.Command(t, kafka.ConsoleConsumer,
		"--bootstrap-server", g.addr, "--group", g.name, "--include", strings.Join(g.topics, "|"), "--from-beginning",
		"--command-property", "client.id="+id,
		"--command-property", "heartbeat.interval.ms=100",
		"--command-property", "partition.assignment.strategy=org.apache.kafka.clients.consumer."+class))
	return func() []string { return strings.Fields(p.Stdout()) }
}

func joinWithKcat(t *testing.T, g *liveGroup, id string, a assignor.Assignor) func() []string {
	p := proc.Background(t, exec.Command("kcat", slices.Concat([]string{
		"-b", g.addr, "-u", "-X", "client.id=" + id, "-X", "heartbeat.interval.ms=100", "-X", "auto.offset.reset=earliest",
		"-X", "partition.assignment.strategy=" + a.Name(), "-G", g.name,
	}, g.topics)...))
	return func() []string { return strings.Fields(p.Stdout()) }
}

func joinWithKgobalancer(t *testing.T, g *liveGroup, id string, a assignor.Assignor) func() []string {
	cl, err := kgo.NewClient(kgo.SeedBrokers(g.addr), kgo.ClientID(id), kgo.ConsumerGroup(g.name), kgo.ConsumeTopics(g.topics...),
		kgo.HeartbeatInterval(heartbeat), kgo.FetchMaxWait(heartbeat), kgo.Balancers(kgobalancer.New(g.watched(a))))
	require.NoError(t, err)
	var in inbox
	var wg sync.WaitGroup
	wg.Go(func() {
		for t.Context().Err() == nil {
			cl.PollFetches(t.Context()).EachRecord(func(r *kgo.Record) { in.add(r.Value) })
		}
	})
	t.Cleanup(func() {
		wg.Wait()
		cl.Close()
	})
	return in.list
}

func joinWithSarama(t *testing.T, g *liveGroup, id string, a assignor.Assignor) func() []string {
	return joinWithSaramaConfig(t, g, id, a, sarama.NewConfig())
}

func joinWithSaramaConfig(t *testing.T, g *liveGroup, id string, a assignor.Assignor, config *sarama.Config) func() []string {
	config.ClientID = id
	config.Consumer.Offsets.Initial = sarama.OffsetOldest
	config.Consumer.Group.Heartbeat.Interval = heartbeat
	config.Consumer.Group.Rebalance.GroupStrategies = []sarama.BalanceStrategy{saramabalancer.New(g.watched(a), func(err error) { t.Error(err) })}
	group, err := sarama.NewConsumerGroup([]string{g.addr}, g.name, config)
	require.NoError(t, err)
	var in inbox
	var wg sync.WaitGroup
	wg.Go(func() {
		for t.Context().Err() == nil {
			if err := group.Consume(t.Context(), g.topics, &in); !errors.Is(err, context.Canceled) && !assert.NoError(t, err) {
				return
			}
		}
	})
	t.Cleanup(func() {
		wg.Wait()
		assert.NoError(t, group.Close())
	})
	return in.list
}

func joinWithKafkaGo(t *testing.T, g *liveGroup, id string, a assignor.Assignor) func() []string {
	reader := kafkago.NewReader(kafkago.ReaderConfig{
		Brokers:           []string{g.addr},
		Dialer:            &kafkago.Dialer{ClientID: id},
		GroupID:           g.name,
		GroupTopics:       g.topics,
		GroupBalancers:    []kafkago.GroupBalancer{kafkagobalancer.New(g.watched(a), g.topics, func(err error) { t.Error(err) })},
		HeartbeatInterval: heartbeat,
		JoinGroupBackoff:  heartbeat,
		MaxWait:           5 * heartbeat,
	})
	var in inbox
	var wg sync.WaitGroup
	wg.Go(func() {
		for t.Context().Err() == nil {
			if m, err := reader.FetchMessage(t.Context()); err == nil {
				in.add(m.Value)
			}
		}
	})
	t.Cleanup(func() {
		wg.Wait()
		assert.NoError(t, reader.Close())
	})
	return in.list
}

// An inbox collects the values that a Go client consumes. It is also a
// sarama.ConsumerGroupHandler.
type inbox struct {
	mu     sync.Mutex
	values []string
}

func (in *inbox) add(value []byte) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.values = append(in.values, string(value))
}

func (in *inbox) list() []string {
	in.mu.Lock()
	defer in.mu.Unlock()
	return slices.Clone(in.values)
}

func (*inbox) Setup(sarama.ConsumerGroupSession) error   { return nil }
func (*inbox) Cleanup(sarama.ConsumerGroupSession) error { return nil }

func (in *inbox) ConsumeClaim(_ sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	for m := range claim.Messages() {
		in.add(m.Value)
	}
	return nil
}

// watched is a strategy that reports each plan it is asked for.
type watched struct {
	assignor.Assignor
	onAssign func()
}

func (w watched) Assign(g assignor.Group) (assignor.Plan, error) {
	w.onAssign()
	return w.Assignor.Assign(g)
}

func (w watched) Cooperative() bool { return assignor.IsCooperative(w.Assignor) }

func (w watched) JoinData(ctx context.Context, self assignor.Member) []byte {
	if j, ok := w.Assignor.(assignor.Joiner); ok {
		return j.JoinData(ctx, self)
	}
	return nil
}

func (w watched) Assigned(ctx context.Context, share assignor.Share) {
	if o, ok := w.Assignor.(assignor.Observer); ok {
		o.Assigned(ctx, share)
	}
}
