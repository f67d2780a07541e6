package traffic

import (
	"flag"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/test/internal/bare"
	"github.com/brokerkit/brokerkit/test/internal/measure"
	"github.com/brokerkit/brokerkit/test/internal/rival"
)

const kafkaName = "Kafka"

var (
	warmUp = flag.Duration("warm-up", 10*time.Second, "how long Kafka does each kind of work before it is measured")
	alone  = flag.Bool("alone", false, "compare with bare system calls only, which is quicker while tuning")
)

func TestMain(m *testing.M) {
	bare.RunIfAsked()
	measure.Main(m)
}

func runTime() time.Duration {
	if testing.Short() {
		return 10 * time.Millisecond
	}
	return 700 * time.Millisecond
}

// A layout describes a topic.
type layout struct {
	partitions, replicas int
	synced               bool
}

func policy(synced bool) string {
	if synced {
		return "synced"
	}
	return "unsynced"
}

// A side is something that serves topics.
type side interface {
	newTopic(b *testing.B, l layout) topic
}

// A topic is one run's, and is empty at first.
type topic struct {
	name    string
	leaders []string // an address for each partition
	// cpu and resident count every broker. resident may be nil.
	cpu      func() time.Duration
	resident func() int64
	remove   func()
}

// brokers is a cluster that lasts for many runs.
type brokers struct {
	*rival.Cluster
	topics int
}

func (c *brokers) newTopic(_ *testing.B, l layout) topic {
	c.topics++
	name, flushAfter := fmt.Sprintf("t%d", c.topics), int64(math.MaxInt64)
	if l.synced {
		flushAfter = 1
	}
	c.CreateTopic(name, l.partitions, l.replicas, map[string]string{"flush.messages": strconv.FormatInt(flushAfter, 10)})
	t := topic{name: name, cpu: c.CPU, resident: c.Resident, remove: func() { c.DeleteTopic(name) }}
	for p := range int32(l.partitions) {
		t.leaders = append(t.leaders, c.Leader(name, p))
	}
	return t
}

// systemCalls starts bare brokers for each run.
type systemCalls struct{}

func (systemCalls) newTopic(b *testing.B, l layout) topic {
	c := bare.Start(b, l.replicas, l.synced)
	t := topic{name: "t", remove: func() { c.Close(b) }, cpu: func() (sum time.Duration) {
		for _, p := range c.Processes {
			spent, err := p.CPU()
			require.NoError(b, err)
			sum += spent
		}
		return sum
	}}
	for range l.partitions {
		t.leaders = append(t.leaders, c.Leader)
	}
	return t
}

// sides holds both products, side by side.
type sides struct {
	ours, kafka *brokers
	// warm holds the kinds of work that Kafka has warmed up to.
	warm map[string]bool
}

func startSides(b *testing.B, n int) *sides {
	cfg := rival.Config{Brokers: n, Settings: map[string]string{"log.segment.delete.delay.ms": "50"}}
	s := &sides{ours: &brokers{Cluster: rival.Brokerkit(b, cfg)}, warm: map[string]bool{}}
	if !*alone {
		s.kafka = &brokers{Cluster: rival.Kafka(b, cfg)}
	}
	return s
}

// compare gives the same work to both products and to bare system calls.
func (s *sides) compare(b *testing.B, work string, on func(side) measure.Contender, metrics ...measure.Metric) {
	s.compareWith(b, work, on, on(systemCalls{}), metrics...)
}

func (s *sides) compareWith(b *testing.B, work string, on func(side) measure.Contender, bare measure.Contender, metrics ...measure.Metric) {
	contenders := measure.Contenders{measure.Ours: on(s.ours)}
	if bare != nil {
		contenders[measure.Bare] = bare
	}
	if s.kafka == nil {
		metrics = slices.DeleteFunc(metrics, func(m measure.Metric) bool {
			return m.Unit == resident || m.Unit == cpuPerGB && !strings.HasPrefix(work, "Produce") || m.Against != ""
		})
		for i := range metrics {
			metrics[i].Against, metrics[i].Target = measure.Bare, 0
		}
		measure.Compare(b, work, contenders, metrics...)
		return
	}
	contenders[kafkaName] = on(s.kafka)
	kind := b.Name()[:strings.LastIndexByte(b.Name(), '/')]
	for end := time.Now().Add(*warmUp); !s.warm[kind] && !testing.Short() && time.Now().Before(end); {
		contenders[kafkaName](b)
	}
	s.warm[kind] = true
	measure.Compare(b, work, contenders, metrics...)
}

func eachSize(b *testing.B, prefix string, run func(b *testing.B, size int, label string)) {
	b.Run(prefix+"100B", func(b *testing.B) { run(b, 100, "100 B") })
	if !testing.Short() {
		b.Run(prefix+"1KiB", func(b *testing.B) { run(b, 1024, "1 KiB") })
	}
}
