package sharepartitioncore

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/internal/sharestatecore"
)

const modelOffsets = 60

// A world has a coordinator that keeps a state for each offset, and leaders that go on after they are
// replaced. Its events are random.
type world struct {
	t    *testing.T
	rng  *rand.Rand
	opts Options
	log  []Batch
	now  time.Time

	start   int64
	stored  [modelOffsets]sharestatecore.Range
	leaders []*Partition // the last is not fenced
	// pending holds what happens later, in any order.
	pending []func()

	deliveries [modelOffsets]int16
	confirmed  [modelOffsets]bool
	dealtWith  [modelOffsets]bool // accepted by a member, or written as a dead letter
}

func (w *world) elect() {
	state := sharestatecore.State{StartOffset: w.start}
	for offset := w.start; offset < modelOffsets; offset++ {
		r := w.stored[offset]
		r.First, r.Last = offset, offset
		state.Ranges = append(state.Ranges, r)
	}
	w.leaders = append(w.leaders, New(w.now, w.opts, state, Log{SharedEnd: modelOffsets}))
}

func (w *world) merge(p *Partition, write Write) bool {
	if p != w.leaders[len(w.leaders)-1] {
		return false
	}
	rank := map[sharestatecore.RecordState]int16{sharestatecore.Archiving: 100, sharestatecore.Acknowledged: 200}
	w.start = max(w.start, write.StartOffset)
	for _, r := range write.Ranges {
		for offset := r.First; offset <= r.Last; offset++ {
			if old := &w.stored[offset]; rank[r.State]+r.Deliveries > rank[old.State]+old.Deliveries {
				*old = r
			}
		}
	}
	return true
}

func (w *world) later(event func()) { w.pending = append(w.pending, event) }

// drive starts what a leader has to do. Some writes fail, and of those some arrive late.
func (w *world) drive(p *Partition) {
	if write, due := p.TakeWrite(); due {
		w.later(func() {
			if w.rng.IntN(5) > 0 && w.merge(p, write) {
				p.WriteStored(write.ID)
				return
			}
			p.WriteFailed(write.ID)
			if w.rng.IntN(2) == 0 {
				w.later(func() { w.merge(p, write) })
			}
		})
	}
	if letters := p.TakeDeadLetters(); letters != nil {
		w.later(func() {
			for _, d := range letters {
				for offset := d.First; offset <= d.Last; offset++ {
					require.Positive(w.t, w.deliveries[offset], "offset %d is given up undelivered", offset)
					w.dealtWith[offset] = true
				}
			}
			p.DeadLettersDone(letters)
		})
	}
	require.NoError(w.t, p.Check())
}

func (w *world) fetch(p *Partition) {
	member := string(rune('a' + w.rng.IntN(3)))
	a := reserve(p, w.log, Request{Member: member, MaxRecords: 1 + w.rng.Int64N(8), Strict: w.rng.IntN(2) == 0})
	if a.Acquired() == nil {
		return
	}
	confirmed, deliveries := w.confirmed, w.deliveries
	w.later(func() {
		if !a.Deliver(w.now) {
			return
		}
		for _, r := range a.Acquired() {
			for offset := r.First; offset <= r.Last; offset++ {
				require.False(w.t, confirmed[offset], "offset %d is delivered after it was confirmed", offset)
				require.Greater(w.t, r.Deliveries, min(deliveries[offset], w.opts.DeliveryLimit-1))
				require.LessOrEqual(w.t, r.Deliveries, w.opts.DeliveryLimit)
				w.deliveries[offset] = max(w.deliveries[offset], r.Deliveries)
				w.later(func() { w.acknowledge(p, member, offset) })
			}
		}
	})
}

func (w *world) acknowledge(p *Partition, member string, offset int64) {
	ackType := []int8{Accept, Accept, Release, Reject, Renew}[w.rng.IntN(5)]
	write, err := p.Acknowledge(w.now, member, []Ack{{First: offset, Last: offset, Types: []int8{ackType}}})
	if err != nil || ackType == Release || ackType == Renew {
		return
	}
	w.dealtWith[offset] = w.dealtWith[offset] || ackType == Accept
	w.later(func() { w.confirmed[offset] = w.confirmed[offset] || p.IsStored(write) })
}

func (w *world) step() {
	p := w.leaders[max(0, len(w.leaders)-1-w.rng.IntN(4)/3)]
	switch n := w.rng.IntN(200); {
	case n == 0:
		w.elect()
	case n < 5:
		w.now = w.now.Add(20 * time.Second)
		p.Expire(w.now)
	case n < 7:
		p.ReleaseMember("a")
	case n < 30:
		w.fetch(p)
	case len(w.pending) > 0:
		i := w.rng.IntN(len(w.pending))
		event := w.pending[i]
		w.pending = slices.Delete(w.pending, i, i+1)
		event()
	}
	w.drive(p)
}

func TestPromisesHoldThroughFailoversAndFailedWrites(t *testing.T) {
	var failovers int
	for seed := range uint64(40) {
		w := &world{t: t, rng: rand.New(rand.NewPCG(seed, 0)), now: time.Unix(1000, 0), log: batches(modelOffsets/4, 4)}
		w.opts = Options{LockDuration: 30 * time.Second, DeliveryLimit: 4, MaxInFlight: 12, Renew: true, DeadLetters: true}
		w.opts.Backoff = time.Duration(seed%2) * time.Second
		w.opts.LateAcks = seed%4 == 1
		w.elect()
		for steps := 0; w.start < modelOffsets; steps++ {
			require.Less(t, steps, 100_000, "seed %d makes no progress", seed)
			w.step()
		}
		require.NotContains(t, w.dealtWith, false, "seed %d", seed)
		failovers += len(w.leaders) - 1
	}
	require.Greater(t, failovers, 40)
}
