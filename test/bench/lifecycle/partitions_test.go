package lifecycle

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/brokerkit/brokerkit/test/internal/measure"
	"github.com/brokerkit/brokerkit/test/internal/rival"
)

const (
	ourDescriptors = 1024
	topicSize      = 100
	// idleWindow holds one pass of each side's cleaner over all logs.
	idleWindow = 10 * time.Second
)

// BenchmarkPartitionGrowth compares the cost of a partition among 10,000 with that among 1,000.
func BenchmarkPartitionGrowth(b *testing.B) {
	each := func(topics int) measure.Contender {
		return func(b *testing.B) measure.Sample {
			c := newCrowd(b, rival.Brokerkit, rival.Config{Descriptors: ourDescriptors}, topics)
			defer c.retire()
			empty, n := c.Resident(), float64(len(c.records))
			create := c.create()
			_, restart := c.restart()
			held := c.Resident() - empty
			requireStored(b, c.Cluster, c.records)
			return measure.Sample{"ms to create": millis(create) / n, "ms to restart": millis(restart) / n, "KiB": float64(held>>10) / n}
		}
	}
	measure.Compare(b, "One partition of 10,000",
		measure.Contenders{measure.Ours: each(sized(100, 2)), "of 1,000": each(sized(10, 1))},
		measure.Metric{Unit: "ms to create", Cost: true, Target: 1 / 1.3},
		measure.Metric{Unit: "ms to restart", Cost: true, Target: 1 / 1.3},
		measure.Metric{Unit: "KiB", Cost: true, Target: 1 / 1.3})
}

// BenchmarkPartitions gives one broker 10,000 partitions. Kafka may open all the files it likes.
func BenchmarkPartitions(b *testing.B) {
	with := func(product rival.Product, descriptors int) measure.Contender {
		return func(b *testing.B) measure.Sample {
			c := newCrowd(b, product, rival.Config{Descriptors: descriptors}, sized(100, 1))
			defer c.retire()
			create := c.create()
			stop, restart := c.restart()
			requireStored(b, c.Cluster, c.records)
			return measure.Sample{"s to create": create.Seconds(), toStop: stop.Seconds(), "s to restart": restart.Seconds(), "% of a core idle": c.idle()}
		}
	}
	measure.Compare(b, "10,000 partitions",
		measure.Contenders{measure.Ours: with(rival.Brokerkit, ourDescriptors), kafka: with(rival.Kafka, 0)},
		measure.Metric{Unit: "s to create", Cost: true, Target: 2},
		measure.Metric{Unit: toStop, Cost: true, Limit: stopLimit},
		measure.Metric{Unit: "s to restart", Cost: true, Target: 2},
		measure.Metric{Unit: "% of a core idle", Cost: true, Target: 2})
}

// A crowd is a lone broker with many topics, and a record of 1 KiB for each partition.
type crowd struct {
	*rival.Cluster
	b       *testing.B
	topics  []string
	records []*kgo.Record
}

func newCrowd(b *testing.B, product rival.Product, cfg rival.Config, topics int) *crowd {
	cfg.Settings = map[string]string{"log.cleaner.backoff.ms": fmt.Sprint(idleWindow.Milliseconds())}
	c := &crowd{b: b, Cluster: product(b, cfg)}
	for t := range topics {
		c.topics = append(c.topics, fmt.Sprint("t", t))
		for p := range int32(topicSize) {
			c.records = append(c.records, &kgo.Record{Topic: c.topics[t], Partition: p, Value: fmt.Appendf(nil, "%1024d", len(c.records))})
		}
	}
	return c
}

// create times the topics, one after another, until every partition answers. Then it fills them.
func (c *crowd) create() time.Duration {
	took := timed(func() {
		for _, topic := range c.topics {
			c.CreateTopic(topic, topicSize, 1, nil)
		}
	})
	client := connect(c.b, c.Cluster)
	defer client.Close()
	require.NoError(c.b, client.ProduceSync(patient(c.b), c.records...).FirstErr())
	return took
}

// restart times from SIGTERM until the process has ended, and until every partition answers again.
func (c *crowd) restart() (stop, whole time.Duration) {
	stop = timed(func() { c.Stop(1) })
	began := time.Now()
	c.start()
	return stop, stop + time.Since(began)
}

// start returns once every partition answers.
func (c *crowd) start() {
	c.Restart(1)
	for _, topic := range c.topics {
		c.AwaitTopic(topic)
	}
}

// idle returns the percentage of a core that the broker uses with no client.
func (c *crowd) idle() float64 {
	before := c.CPU()
	window := sized(idleWindow, 100*time.Millisecond)
	time.Sleep(window)
	return 100 * (c.CPU() - before).Seconds() / window.Seconds()
}

// retire leaves the files until the benchmark ends. For a while after many are deleted, ext4
// without a journal is slow to create more, which the next contender would pay for.
func (c *crowd) retire() { c.Kill(1) }
