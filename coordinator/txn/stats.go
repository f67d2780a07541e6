package txn

import (
	"sync"
	"sync/atomic"
	"time"

	core "github.com/brokerkit/brokerkit/internal/txncore"
)

// Stats is a snapshot of a coordinator's loaded partitions. Its counts run from [New].
type Stats struct {
	// IDs is how many transactional ids it has. Open is how many of those have a transaction that
	// has begun, and has yet to get all its markers.
	IDs, Open int
	// OldestOpen is when the oldest of those began, or zero.
	OldestOpen time.Time
	// Committed and Aborted count the transactions that have got all their markers. TimedOut counts
	// those that it decided to abort for their age.
	Committed, Aborted, TimedOut int64
}

// Stats returns a snapshot. It does no I/O, and is not confirmed.
func (c *Coordinator) Stats() Stats {
	t := &c.totals
	s := Stats{
		IDs: int(t.ids.Load()), Open: int(t.open.Load()),
		Committed: t.committed.Load(), Aborted: t.aborted.Load(), TimedOut: t.timedOut.Load(),
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	for m := range t.machines {
		if began := m.oldestOpen.Load(); began != nil && (s.OldestOpen.IsZero() || began.Before(s.OldestOpen)) {
			s.OldestOpen = *began
		}
	}
	return s
}

// totals sums up all the partitions. Each updates it after an event, so partitions that run at the
// same time can exceed a limit by one event's requests each.
type totals struct {
	ids, open, bytes             atomic.Int64
	committed, aborted, timedOut atomic.Int64

	mu       sync.Mutex
	machines map[*machine]struct{} // those that have started and are not abandoned
}

func (t *totals) usage() core.Usage {
	return core.Usage{IDs: t.ids.Load(), Open: t.open.Load(), Bytes: t.bytes.Load()}
}

func (t *totals) addUsage(u core.Usage) {
	t.ids.Add(u.IDs)
	t.open.Add(u.Open)
	t.bytes.Add(u.Bytes)
}

func (t *totals) addOutcomes(o core.Outcomes) {
	t.committed.Add(o.Committed)
	t.aborted.Add(o.Aborted)
	t.timedOut.Add(int64(len(o.TimedOut)))
}

func (t *totals) addMachine(m *machine) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.machines == nil {
		t.machines = map[*machine]struct{}{}
	}
	t.machines[m] = struct{}{}
}

func (t *totals) removeMachine(m *machine) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.machines, m)
}
