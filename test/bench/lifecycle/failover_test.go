package lifecycle

import (
	"context"
	"fmt"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/brokerkit/brokerkit/test/internal/measure"
	"github.com/brokerkit/brokerkit/test/internal/rival"
)

const (
	sessionTimeout = 3 * time.Second
	brokers        = 3
	producers      = 2 * brokers // and as many partitions

	shutdownPause = "ms in a controlled shutdown"
	crashPause    = "ms after a crash"
)

// BenchmarkFailover stops a broker of three under load, and reports the longest that any
// producer waited. Each round shuts down the next broker in turn, and then kills the one that
// leads the metadata quorum. That is the worst to lose. Kafka waits out the session, which is
// shortened here on both sides.
func BenchmarkFailover(b *testing.B) {
	shutdown := measure.Metric{Unit: shutdownPause, Cost: true, Target: 2}
	crash := measure.Metric{Unit: crashPause, Cost: true, Target: 2}
	measure.Compare(b, "Longest pause for a producer",
		measure.Contenders{measure.Ours: failover(b, rival.Brokerkit), kafka: failover(b, rival.Kafka)},
		sized([]measure.Metric{shutdown, crash}, []measure.Metric{crash})...)
}

func failover(b *testing.B, product rival.Product) measure.Contender {
	c := product(b, rival.Config{Brokers: brokers, Settings: map[string]string{
		"broker.session.timeout.ms":    strconv.FormatInt(sessionTimeout.Milliseconds(), 10),
		"broker.heartbeat.interval.ms": "500",
	}})
	c.CreateTopic("t", producers, brokers, nil)
	var acked []*kgo.Record
	var round, down int
	lose := func(b *testing.B, choose func() (id int), fault func(id int)) time.Duration {
		if down != 0 {
			c.Restart(down)
			c.AwaitTopic("t")
			preferLeaders(b, c)
		}
		down = choose()
		pause, records := pauseDuring(b, c, func() { fault(down) })
		acked = append(acked, records...)
		requireStored(b, c, acked)
		return pause
	}
	return func(b *testing.B) measure.Sample {
		s := measure.Sample{}
		if round++; !testing.Short() { // it costs one more start of Kafka
			s[shutdownPause] = millis(lose(b, func() int { return 1 + round%brokers }, c.Stop))
		}
		s[crashPause] = millis(lose(b, c.QuorumLeader, c.Kill))
		return s
	}
}

// preferLeaders returns once each broker leads its share again.
func preferLeaders(b *testing.B, c *rival.Cluster) {
	client := connect(b, c)
	defer client.Close()
	admin, ctx := kadm.NewClient(client), patient(b)
	require.NoError(b, c.Process(1).Await(func() error {
		if _, err := admin.ElectLeaders(ctx, kadm.ElectPreferredReplica, nil); err != nil {
			return err
		}
		md, err := admin.Metadata(ctx, "t")
		md.Topics.EachPartition(func(p kadm.PartitionDetail) {
			if p.Leader != p.Replicas[0] {
				err = fmt.Errorf("broker %d leads partition %d", p.Leader, p.Partition)
			}
		})
		return err
	}))
}

// pauseDuring runs the producers until all have recovered from a fault.
func pauseDuring(b *testing.B, c *rival.Cluster, fault func()) (longest time.Duration, acked []*kgo.Record) {
	ctx := patient(b)
	var warming, running sync.WaitGroup
	over := make(chan struct{})
	all := make([]producer, producers)
	for i := range all {
		p := &all[i]
		p.client, p.partition = connect(b, c), int32(i)
		defer p.client.Close()
		warming.Add(1)
		running.Go(func() { p.run(ctx, warming.Done, over) })
	}
	warming.Wait()
	fault()
	close(over)
	running.Wait()
	for _, p := range all {
		require.NoError(b, p.err)
		longest, acked = max(longest, p.longest), append(acked, p.acked...)
	}
	return longest, acked
}

// A producer sends one record at a time to one partition, idempotently and with acks=all.
type producer struct {
	client    *kgo.Client
	partition int32

	acked   []*kgo.Record
	longest time.Duration
	err     error
}

// run counts the waits from when it is warm until a few records after the fault is over.
func (p *producer) run(ctx context.Context, warm func(), over <-chan struct{}) {
	p.send(ctx)
	for began := time.Now(); time.Since(began) < sized(2*time.Second, 0); {
		p.send(ctx)
	}
	p.longest = 0
	warm()
	for left := 10; left > 0; p.send(ctx) {
		select {
		case <-over:
			left--
		default:
		}
	}
}

func (p *producer) send(ctx context.Context) {
	time.Sleep(5 * time.Millisecond) // so that the brokers have the CPU
	if p.err != nil {
		return
	}
	began := time.Now()
	r := &kgo.Record{Topic: "t", Partition: p.partition, Value: strconv.AppendInt(nil, began.UnixNano(), 10)}
	if p.err = p.client.ProduceSync(ctx, r).FirstErr(); p.err == nil {
		p.acked, p.longest = append(p.acked, r), max(p.longest, time.Since(began))
	}
}
