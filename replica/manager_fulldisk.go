package replica

import (
	"slices"
	"time"

	"github.com/brokerkit/brokerkit/internal/syncx"
)

// A leader whose disk is full takes no more records, so its followers soon have them all. It waits
// for that before it tells the controller, which moves leadership away. Otherwise records that it
// acknowledged under AcksLeader would be lost.
const (
	maxCatchUpWait       = time.Second
	catchUpCheckInterval = 10 * time.Millisecond
)

// DiskFull is [Stats.DiskFull] for the controller, which moves leadership away on hearing of
// it. So it is set up to a second later, once followers have what this broker leads. The
// channel is closed when it changes.
func (m *Manager) DiskFull() (full bool, changed <-chan struct{}) {
	return m.dir.Space.Announced()
}

// announceSpace publishes each change between full and not full for [Manager.DiskFull], until
// the manager closes.
func (m *Manager) announceSpace() {
	space := m.dir.Space
	for {
		changed, full := space.Watch()
		if announced, _ := space.Announced(); announced != (full != nil) {
			if full != nil {
				m.awaitFollowers()
			}
			space.Announce(full)
		}
		select {
		case <-changed:
		case <-m.ctx.Done():
			return
		}
	}
}

// awaitFollowers waits up to maxCatchUpWait for every partition to be fully replicated.
func (m *Manager) awaitFollowers() {
	waiting := m.all()
	for until := time.Now().Add(maxCatchUpWait); time.Now().Before(until); {
		waiting = slices.DeleteFunc(waiting, (*Partition).fullyReplicated)
		if len(waiting) == 0 || !syncx.Sleep(m.ctx, catchUpCheckInterval) {
			return
		}
	}
}

const (
	spaceCheckInterval = time.Second
	// reserveCheckInterval is how often a disk with plenty of room is searched for missing pieces.
	reserveCheckInterval = 30 * time.Second
)

// watchSpace notices when the disk fills or has room again, and applies retention while it is full.
// It runs until the manager closes.
func (m *Manager) watchSpace() {
	m.background.Go(m.announceSpace)
	s := m.dir.Space
	checked := time.Now()
	fullPeers := 0
	savesDue := 0
	for syncx.Sleep(m.ctx, spaceCheckInterval) {
		// Save the watermarks when any broker's disk fills. Commits may then stop, so after a
		// crash no new commit would raise a stale watermark. A second save catches the commits
		// that were under way.
		was := fullPeers
		fullPeers = m.cluster.Load().fullPeers()
		if fullPeers > was {
			savesDue = 2
		}
		if savesDue > 0 {
			savesDue--
			m.saveCatalog()
		}

		if s.Full() != nil {
			m.dir.Pool.ApplyRetention(m.ctx)
		}
		s.MeasureLogs(m.logBytes)
		if s.Full() != nil || s.Low() || time.Since(checked) >= reserveCheckInterval {
			s.Check()
			checked = time.Now()
		}
	}
}

// logBytes returns the size of all the logs.
func (m *Manager) logBytes() (total int64) {
	for _, p := range m.all() {
		p.mu.Lock()
		if p.log != nil {
			total += p.log.Size()
		}
		p.mu.Unlock()
	}
	return total
}

// fullPeers counts the brokers whose disks are full, this one included.
func (c *clusterState) fullPeers() (n int) {
	for _, peer := range c.peers {
		if peer.DiskFull {
			n++
		}
	}
	return n
}
