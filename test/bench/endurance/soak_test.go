package endurance

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/brokerkit/brokerkit/test/internal/measure"
	"github.com/brokerkit/brokerkit/test/internal/rival"
	"github.com/brokerkit/brokerkit/test/internal/wire"
)

var soakLength = flag.Duration("soak", 10*time.Minute, "how long BenchmarkSoak runs")

// churning makes every log, that of the groups included, roll and shrink all the time.
var churning = map[string]string{
	"log.segment.bytes":               "1048576",
	"log.retention.bytes":             "33554432",
	"log.retention.check.interval.ms": "1000",
	"log.cleaner.backoff.ms":          "1000",
	"offsets.topic.segment.bytes":     "1048576",
	"offsets.topic.num.partitions":    "2",
}

// A soak is a broker under a stream, and a crowd of so many connections.
type soak struct {
	name  string
	crowd int
	*rival.Cluster
	resident []float64 // MiB, at even intervals
	streamed uint64
}

// run returns once the load has stopped, after ctx ends, and all of it has been read back.
func (s *soak) run(ctx context.Context, batch []byte) error {
	errs := make([]error, s.crowd+1)
	var running sync.WaitGroup
	for i := range s.crowd {
		running.Go(func() { errs[i] = s.visit(ctx, i, batch) })
	}
	s.streamed, errs[s.crowd] = stream(ctx, s.Addrs()[0])
	running.Wait()
	return errors.Join(errs...)
}

// visit is one of the crowd. It is a group of its own, and once a second it produces a record,
// reads it back and commits. Now and then it connects anew.
func (s *soak) visit(ctx context.Context, place int, batch []byte) (err error) {
	time.Sleep(time.Second * time.Duration(place) / time.Duration(s.crowd))
	var c client
	var m member
	if c.Conn, err = wire.Dial(s.Addrs()[0]); err != nil {
		return err
	}
	if m, err = c.found(fmt.Sprint("visitor-", place)); err != nil {
		return errors.Join(err, c.Close())
	}
	for turn, tick := place, time.Tick(time.Second); err == nil && ctx.Err() == nil; <-tick {
		if turn++; turn%20 == 0 {
			_ = c.Close()
			if c.Conn, err = wire.Dial(s.Addrs()[0]); err != nil {
				return err
			}
		}
		var offset int64
		if offset, err = c.produce(batch); err == nil {
			offset, err = c.fetch(offset, 1)
		}
		if err == nil {
			err = c.commit(m, offset)
		}
	}
	return errors.Join(err, c.Close())
}

// part makes each round take its reading from the next fiftieth of the run, of five from first on.
func (s *soak) part(first int) measure.Contender {
	round := -1
	return func(*testing.B) measure.Sample {
		round++
		return measure.Sample{"resident MiB": s.resident[first+round%5]}
	}
}

// BenchmarkSoak runs once, however many rounds there are, and compares the last tenth of
// the run with the third. Its two brokers run at the same time.
func BenchmarkSoak(b *testing.B) {
	const readings = 50
	length := sized(*soakLength, time.Second)
	soaks := []*soak{{name: "10", crowd: 10}, {name: "1,000", crowd: sized(1000, 20)}}
	for _, s := range soaks {
		s.Cluster = rival.Brokerkit(b, rival.Config{Synced: true, Settings: churning})
		s.CreateTopic(topic, 1, 1, nil)
		s.CreateTopic(streamTopic, streamPartitions, 1, nil)
	}
	ctx, cancel := context.WithCancel(b.Context())
	defer cancel()
	ended, batch := make(chan error, len(soaks)), batchOf(b, 1)
	for _, s := range soaks {
		go func() { ended <- s.run(ctx, batch) }()
	}
	for tick := time.Tick(length / readings); len(soaks[0].resident) < readings; {
		select {
		case err := <-ended:
			b.Fatal(err)
		case <-tick:
		}
		for _, s := range soaks {
			s.resident = append(s.resident, float64(s.Resident())/(1<<20))
		}
	}
	cancel()
	for range soaks {
		require.NoError(b, <-ended)
	}

	for _, s := range soaks {
		b.Run(fmt.Sprint("connections=", s.crowd), func(b *testing.B) {
			b.Logf("%d records streamed in %v; resident MiB: %.0f", s.streamed, length, s.resident)
			if length >= 20*time.Second {
				s.requireRetention(b)
			}
			measure.Compare(b, fmt.Sprintf("The end of a long run, %s connections", s.name),
				measure.Contenders{measure.Ours: s.part(readings - 5), "early": s.part(10)},
				measure.Metric{Unit: "resident MiB", Cost: true, Target: 1 / 1.1})
		})
	}
}

func (s *soak) requireRetention(b *testing.B) {
	cl, err := kgo.NewClient(kgo.SeedBrokers(s.Addrs()...))
	require.NoError(b, err)
	defer cl.Close()
	starts, err := kadm.NewClient(cl).ListStartOffsets(b.Context(), streamTopic)
	require.NoError(b, err)
	require.Positive(b, starts[streamTopic][0].Offset, "retention has deleted nothing")
}
