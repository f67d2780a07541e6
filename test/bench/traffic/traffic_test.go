package traffic

import (
	"flag"
	"math"
	"slices"
	"testing"
	"time"

	"github.com/brokerkit/brokerkit/test/internal/bare"
	"github.com/brokerkit/brokerkit/test/internal/measure"
	"github.com/brokerkit/brokerkit/test/internal/rival"
)

const kafkaName = "Kafka"

var (
	warmUp = flag.Duration("warm-up", 5*time.Minute, "the longest that Kafka may take to warm up to one kind of work")
	alone  = flag.Bool("alone", false, "leave Kafka out, which is quicker while tuning")
	length = flag.Duration("sample", time.Second, "how long one run lasts in the rows on default settings")
)

func TestMain(m *testing.M) {
	bare.RunIfAsked()
	measure.Main(m)
}

// Each cluster serves several kinds of work, since Kafka takes long to warm up.

func BenchmarkOneBroker(b *testing.B) {
	all := startSides(b, 1)
	b.Run("produce", all.produce)
	b.Run("consume", all.consume)
	b.Run("latency", all.latency)
	b.Run("tools", all.tools)
}

func BenchmarkThreeBrokers(b *testing.B) {
	all := startSides(b, 3)
	b.Run("produce", all.produceReplicated)
	b.Run("latency", all.latency)
}

// sized returns full, or with -short a token amount.
func sized[T any](full, token T) T {
	if testing.Short() {
		return token
	}
	return full
}

func runTime() time.Duration { return sized(700*time.Millisecond, 10*time.Millisecond) }

func eachSize(b *testing.B, prefix string, run func(b *testing.B, size int, label string)) {
	b.Run(prefix+"100B", func(b *testing.B) { run(b, 100, "100 B") })
	if !testing.Short() {
		b.Run(prefix+"1KiB", func(b *testing.B) { run(b, 1024, "1 KiB") })
	}
}

// sides holds a cluster of each product.
type sides struct {
	size        int
	ours, kafka *brokers
}

func startSides(b *testing.B, size int) *sides {
	cfg := rival.Config{Brokers: size, Settings: map[string]string{"log.segment.delete.delay.ms": "50"}}
	all := &sides{size: size, ours: &brokers{Cluster: rival.Brokerkit(b, cfg)}}
	if !*alone {
		all.kafka = &brokers{Cluster: rival.Kafka(b, cfg)}
	}
	return all
}

// contenders gives the same work to both products and to bare system calls.
func (all *sides) contenders(on func(side) measure.Contender) measure.Contenders {
	contenders := measure.Contenders{measure.Ours: on(all.ours), measure.Bare: on(systemCalls{})}
	if all.kafka != nil {
		contenders[kafkaName] = on(all.kafka)
	}
	return contenders
}

func (all *sides) compare(b *testing.B, work string, contenders measure.Contenders, metrics ...measure.Metric) {
	if all.kafka == nil {
		metrics = slices.DeleteFunc(metrics, func(m measure.Metric) bool { return m.Unit == resident })
		for i, m := range metrics {
			if m.Against == "" || m.Against == kafkaName {
				metrics[i].Against, metrics[i].Target = measure.Bare, 0
			}
		}
	} else if !testing.Short() {
		all.warm(b, contenders[kafkaName])
		share := all.kafka.compilingShare(b)
		defer func() { b.Logf("while it was measured, they took %.0f%%", 100*share()) }()
	}
	measure.Compare(b, work, contenders, metrics...)
}

// warm repeats the work until Kafka's compilers have all but finished with it.
func (all *sides) warm(b *testing.B, work measure.Contender) {
	const finished = 0.05 // their share of Kafka's CPU time
	all.kafka.warming = true
	defer func() { all.kafka.warming = false }()
	defer flushDisk()
	began, share := time.Now(), 1.0
	for math.Abs(share) > finished && time.Since(began) < *warmUp {
		since := all.kafka.compilingShare(b)
		work(b)
		work(b)
		share = since()
	}
	b.Logf("after %.0f s of warming up, compilers take %.0f%% of Kafka's time", time.Since(began).Seconds(), 100*share)
}
