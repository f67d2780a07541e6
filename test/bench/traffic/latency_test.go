package traffic

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/log/record"
	"github.com/brokerkit/brokerkit/test/internal/measure"
)

const (
	p50 = "p50 µs"
	p99 = "p99 µs"
)

// A relay is one record at a time, on its way to a consumer that is waiting for it.
type relay struct {
	layout
	batch record.Batch
}

func (r relay) contender(s side) measure.Contender {
	return func(b *testing.B) measure.Sample {
		t := s.newTopic(b, r.layout)
		defer t.remove()
		producer, consumer := t.connect(b, 0, r.batch), t.connect(b, 0, nil)
		defer producer.Close()
		defer consumer.Close()

		require.NoError(b, consumer.sendFetch(0))
		var took []time.Duration
		var offset int64
		// Only the last period counts. Kafka's followers may take a second to start on a new topic.
		for _, period := range []time.Duration{0, runTime() / 4, 3 * runTime() / 2} {
			took = took[:0]
			for end := time.Now().Add(period); len(took) == 0 || time.Now().Before(end); offset++ {
				d, err := r.pass(producer, consumer, offset)
				require.NoError(b, err)
				took = append(took, d)
			}
		}
		slices.Sort(took)
		percentile := func(p int) float64 { return float64(took[len(took)*p/100]) / float64(time.Microsecond) }
		return measure.Sample{p50: percentile(50), p99: percentile(99)}
	}
}

// pass times one record, and leaves the consumer waiting for the next.
func (r relay) pass(producer, consumer *client, offset int64) (time.Duration, error) {
	began := time.Now()
	if err := producer.sendProduce(); err != nil {
		return 0, err
	}
	got, err := consumer.awaitBatches()
	took := time.Since(began)
	if err != nil {
		return 0, err
	}
	if len(got) != len(r.batch) || record.Batch(got).BaseOffset() != offset {
		return 0, fmt.Errorf("offset %d came as %d bytes at offset %d", offset, len(got), record.Batch(got).BaseOffset())
	}
	return took, errors.Join(record.Batch(got).CheckCRC(), consumer.sendFetch(offset+1), producer.awaitAck())
}

func (all *sides) latency(b *testing.B) {
	name := map[int]string{1: "one replica", 3: "three replicas"}[all.size]
	for _, synced := range []bool{false, true} {
		eachSize(b, policy(synced)+"/", func(b *testing.B, size int, label string) {
			r := relay{layout{partitions: 1, replicas: all.size, synced: synced}, encodeBatch(b, 1, size)}
			all.compare(b, fmt.Sprintf("Produce to consume, %s, %s, %s", name, policy(synced), label), all.contenders(r.contender),
				measure.Metric{Unit: p50, Cost: true, Target: 2},
				measure.Metric{Unit: p99, Cost: true, Target: 2})
		})
	}
}
