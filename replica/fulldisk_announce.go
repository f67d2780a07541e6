package replica

import (
	"slices"
	"time"
)

// A full leader takes no more records, so its followers soon have them all. It waits for that
// before it gives up leadership, or what it acknowledged alone would be lost.
const (
	maxCatchUpWait       = time.Second
	catchUpCheckInterval = 10 * time.Millisecond
)

// DiskFull is [Stats.DiskFull] for the controller, which moves leadership away on hearing of
// it. So it is set up to a second later, once followers have what this broker leads. The
// channel is closed when it changes.
func (m *Manager) DiskFull() (full bool, changed <-chan struct{}) {
	state := m.dir.Space.announced.Load()
	return state.full != nil, state.changed
}

// Announce must not be called concurrently.
func (s *Space) Announce(full error) {
	if old := s.announced.Swap(&spaceState{full, make(chan struct{})}); old != nil {
		close(old.changed)
	}
}

// announceSpace runs until the manager closes.
func (m *Manager) announceSpace() {
	for s := m.dir.Space; ; {
		state := s.state.Load()
		if announced, _ := m.DiskFull(); announced != (state.full != nil) {
			if state.full != nil {
				m.awaitFollowers()
			}
			s.Announce(state.full)
		}
		select {
		case <-state.changed:
		case <-m.ctx.Done():
			return
		}
	}
}

func (m *Manager) awaitFollowers() {
	waiting := m.all()
	for until := time.Now().Add(maxCatchUpWait); time.Now().Before(until); {
		waiting = slices.DeleteFunc(waiting, (*Partition).fullyReplicated)
		if len(waiting) == 0 || !sleep(m.ctx, catchUpCheckInterval) {
			return
		}
	}
}

// fullyReplicated reports whether a change of leader would lose nothing that this broker wrote.
// The journal acknowledges only what is committed.
func (p *Partition) fullyReplicated() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.isJournal() || !p.core.HasOtherInSyncReplica() || p.core.HighWatermark() >= p.log.EndOffset()
}
