package bench

import (
	"fmt"
	"log/slog"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/brokerkit/brokerkit/broker"
	"github.com/brokerkit/brokerkit/broker/brokertest"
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

// startup times a cluster from its start to its first acknowledged record or, with group,
// from there to a new group's first record.
func startup(start testCluster, brokers int, group bool, producing ...kgo.Opt) contender {
	return func(b *testing.B) (float64, time.Duration) {
		began := time.Now()
		reach, stop := start(b, brokers)
		defer stop()
		producer, err := kgo.NewClient(append(reach, producing...)...)
		require.NoError(b, err)
		defer producer.Close()
		require.NoError(b, producer.ProduceSync(b.Context(), &kgo.Record{Topic: "t"}).FirstErr())
		if !group {
			return 1, time.Since(began)
		}
		began = time.Now()
		consumer, err := kgo.NewClient(append(reach, kgo.ConsumerGroup("g"), kgo.ConsumeTopics("t"))...)
		require.NoError(b, err)
		defer consumer.Close()
		require.Equal(b, 1, consumer.PollFetches(b.Context()).NumRecords())
		return 1, time.Since(began)
	}
}

// Clients have their default settings. By those, a producer lingers for ten milliseconds,
// which is most of either side's time; the second case leaves that out.
func BenchmarkTestCluster(b *testing.B) {
	for _, c := range []struct {
		name      string
		group     bool
		producing []kgo.Opt
	}{{"acknowledged", false, nil}, {"unlingering", false, []kgo.Opt{kgo.ProducerLinger(0)}}, {"consumed", true, nil}} {
		for _, brokers := range []int{1, 3} {
			b.Run(fmt.Sprintf("%s/brokers=%d", c.name, brokers), func(b *testing.B) {
				rates := race(b, "runs/s", map[string]contender{
					"brokertest": startup(ourTestCluster, brokers, c.group, c.producing...),
					"kfake":      startup(kfakeTestCluster, brokers, c.group, c.producing...),
				})
				b.ReportMetric(rates["kfake"]/rates["brokertest"], "x-kfake-time")
			})
		}
	}
}
