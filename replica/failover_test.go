package replica

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/log/record"
)

// send tries each broker in turn until one commits the batch, for at most an hour.
func (c *testCluster) send(batch []byte) {
	for try := range 36_000 {
		var m *Manager
		c.locked(func() { m = c.brokers[brokerkit.BrokerID(1+try%3)].m })
		if m != nil {
			if p, err := m.Partition(t0); err == nil {
				if pending, err := p.Append(slices.Clone(batch), AppendOptions{}); err == nil && wait(pending) == nil {
					return
				}
			}
		}
		time.Sleep(100 * time.Millisecond)
	}
	c.t.Error("a batch was never committed")
}

// failOver isolates a broker, or cuts its power, and has another member of the ISR lead.
func (c *testCluster) failOver(rng *rand.Rand) {
	victim, crash := brokerkit.BrokerID(1+rng.IntN(3)), rng.IntN(2) == 0
	if crash {
		c.cutPower(victim)
		c.start(victim)
	} else {
		c.isolate(victim)
		time.Sleep(300 * time.Millisecond)
	}
	c.change(func() {
		isr := slices.Clone(c.states[0].ISR)
		if len(isr) > 1 {
			isr = slices.DeleteFunc(isr, func(id brokerkit.BrokerID) bool { return id == victim })
		}
		rng.Shuffle(len(isr), func(i, j int) { isr[i], isr[j] = isr[j], isr[i] })
		c.electLocked(isr, false)
	})
	c.isolate()
}

func TestIdempotentProducersLoseAndRepeatNothingThroughFailovers(t *testing.T) {
	const producers, batches = 4, 150
	for seed := range uint64(3) {
		inCluster(t, func(t *testing.T, c *testCluster) {
			c.set("min.insync.replicas", "2")
			want := make([][]string, producers)
			var producing sync.WaitGroup
			for id := range producers {
				var encoded [][]byte
				for i := range int32(batches) {
					want[id] = append(want[id], fmt.Sprintf("%d:%d", id, i))
					encoded = append(encoded, batchOf(t, &record.Producer{ID: int64(id), Sequence: i}, want[id][i]))
				}
				producing.Go(func() {
					for _, batch := range encoded {
						c.send(batch)
						time.Sleep(100 * time.Millisecond) // so it wakes at the same instants as the faults
					}
				})
			}
			rng := rand.New(rand.NewPCG(seed, 0))
			for range 30 {
				c.failOver(rng)
			}
			producing.Wait()
			c.heal()

			require.Equal(t, ids{1, 2, 3}, c.isr())
			all := consume(t, c.on(c.states[0].Leader), 0)
			c.requireLogs(all, 1, 2, 3)
			got := make([][]string, producers)
			for _, value := range strings.Fields(all) {
				got[value[0]-'0'] = append(got[value[0]-'0'], value)
			}
			require.Equal(t, want, got)
		})
	}
}
