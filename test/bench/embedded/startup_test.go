package embedded

import (
	"fmt"
	"log/slog"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/brokerkit/brokerkit/broker"
	"github.com/brokerkit/brokerkit/broker/brokertest"
	"github.com/brokerkit/brokerkit/test/internal/measure"
)

// A testCluster starts in memory with a topic "t" of one partition. It returns the
// options with which to reach it, and a function that stops it.
type testCluster func(b *testing.B, brokers int) ([]kgo.Opt, func())

func ourTestCluster(b *testing.B, brokers int) ([]kgo.Opt, func()) {
	c, err := brokertest.Launch(brokertest.Config{Brokers: brokers, InMemory: true, LogLevel: slog.LevelError})
	require.NoError(b, err)
	c.CreateTopic(broker.Topic{Name: "t"})
	return []kgo.Opt{kgo.SeedBrokers(c.Addrs()...), kgo.Dialer(c.Dial)}, c.Close
}

func kfakeTestCluster(b *testing.B, brokers int) ([]kgo.Opt, func()) {
	var network kfake.VirtualNetwork
	c, err := kfake.NewCluster(kfake.Ports([]int{9092, 9093, 9094}[:brokers]...), kfake.SeedTopics(1, "t"), kfake.ListenFn(network.Listen))
	require.NoError(b, err)
	return []kgo.Opt{kgo.SeedBrokers(c.ListenAddrs()...), kgo.Dialer(network.DialContext)}, c.Close
}

// A startup is timed from a cluster's start to its first acknowledged record or, with
// group, from there to a new group's first record.
type startup struct {
	brokers   int
	group     bool
	producing []kgo.Opt
}

func (s startup) once(b *testing.B, start testCluster) time.Duration {
	began := time.Now()
	reach, stop := start(b, s.brokers)
	defer stop()
	producer, err := kgo.NewClient(append(reach, s.producing...)...)
	require.NoError(b, err)
	defer producer.Close()
	require.NoError(b, producer.ProduceSync(b.Context(), &kgo.Record{Topic: "t"}).FirstErr())
	if !s.group {
		return time.Since(began)
	}
	began = time.Now()
	consumer, err := kgo.NewClient(append(reach, kgo.ConsumerGroup("g"), kgo.ConsumeTopics("t"))...)
	require.NoError(b, err)
	defer consumer.Close()
	require.Equal(b, 1, consumer.PollFetches(b.Context()).NumRecords())
	return time.Since(began)
}

// contenders makes a round the median of many runs, since one takes only milliseconds. The
// machine's speed drifts within a round, so whichever side is asked first runs both, in turns.
func (s startup) contenders(runs int) measure.Contenders {
	names, starts := [...]string{measure.Ours, "kfake"}, [...]testCluster{ourTestCluster, kfakeTestCluster}
	var took [len(names)][]time.Duration
	contenders := measure.Contenders{}
	for side, name := range names {
		contenders[name] = func(b *testing.B) measure.Sample {
			for len(took[side]) < runs {
				for i, start := range starts {
					took[i] = append(took[i], s.once(b, start))
				}
			}
			median := slices.Sorted(slices.Values(took[side]))[runs/2]
			took[side] = nil
			return measure.Sample{"ms": 1000 * median.Seconds()}
		}
	}
	return contenders
}

// Clients have their default settings. By those, a producer lingers for ten milliseconds,
// which is most of either side's time to the first acknowledgement.
func BenchmarkTestCluster(b *testing.B) {
	unlingering := []kgo.Opt{kgo.ProducerLinger(0)}
	for _, c := range []struct {
		name, work string
		startup
		runs   int
		target float64
	}{
		{"acknowledged", "start to first acknowledged record", startup{}, 11, 0.5},
		{"unlingering", "the same without the client's linger", startup{producing: unlingering}, 31, 0},
		{"consumed", "a new group's first record", startup{group: true}, 101, 1},
	} {
		for _, c.brokers = range []int{1, 3} {
			b.Run(fmt.Sprintf("%s/brokers=%d", c.name, c.brokers), func(b *testing.B) {
				measure.Compare(b, fmt.Sprintf("Test cluster of %d: %s", c.brokers, c.work),
					c.contenders(sized(c.runs, 1)), measure.Metric{Unit: "ms", Cost: true, Target: c.target})
			})
		}
	}
}
