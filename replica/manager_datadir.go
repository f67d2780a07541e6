package replica

import (
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/internal/guard/guardfs"
	"github.com/brokerkit/brokerkit/internal/syncx"
	"github.com/brokerkit/brokerkit/replica/internal/datadir"
)

// CheckDirectory returns the error that [Open] would for a directory that is another
// broker's or in a format that this release does not support. It changes nothing, so a
// broker can call it before it writes anything else there. It uses only ID, Dir and FS.
func CheckDirectory(cfg Config) error {
	if err := datadir.CheckIdentity(guardfs.Wrap(cfg.FS), cfg.Dir, cfg.ID); err != nil {
		return fmt.Errorf("replica: %w", err)
	}
	return nil
}

// Identity says whose data the directory holds.
func (m *Manager) Identity() brokerkit.DirectoryIdentity { return m.dir.Identity() }

// RecordedEpoch returns the last broker epoch that was recorded in the directory, or zero if there
// is none. Clean is set if the manager that recorded it was closed with all its logs intact and synced.
func (m *Manager) RecordedEpoch() (epoch int64, clean bool) {
	return m.dir.RecordedEpoch()
}

// RecordEpoch durably notes the broker epoch under which the broker is about to register. A
// controller.Node calls it, so that the controller can recognise an older copy of the directory.
func (m *Manager) RecordEpoch(epoch int64) error {
	err := m.dir.RecordEpoch(epoch)
	if errors.Is(err, datadir.ErrStopped) {
		return fmt.Errorf("replica: %w", ErrClosed)
	}
	if err != nil {
		return fmt.Errorf("replica: record the broker epoch: %w", err)
	}
	return nil
}

// allIntact reports whether every replica has its log.
func allIntact(partitions []*Partition) bool {
	for _, p := range partitions {
		p.mu.Lock()
		status := p.core.Status()
		p.mu.Unlock()
		if status != brokerkit.ReplicaIntact {
			return false
		}
	}
	return true
}

// recordStop is called once the replicas have stopped, and while the directory is still locked. It
// syncs whatever their flush policies had called safe without a sync. If that succeeds and all were
// intact, it notes that the stop was clean.
func (m *Manager) recordStop(intact bool) {
	var unsynced atomic.Bool
	inParallel(m.all(), func(p *Partition) {
		if l := p.log; l != nil && (l.Err() != nil || l.SyncedOffset() < l.SafeOffset() && l.Sync() != nil) {
			unsynced.Store(true)
		}
	})
	if err := m.dir.RecordStop(intact && !unsynced.Load()); err != nil {
		m.logger.Warn("could not note a clean stop, so the next start counts as one after a crash", "err", err)
	}
}

func (m *Manager) saveWatermarks(interval time.Duration) {
	for syncx.Sleep(m.ctx, interval) {
		if m.dir.Space.Admit(datadir.KeptFromJournal) == nil { // leave the last of the reserve for writes that matter more
			m.saveCatalog()
		}
	}
}

// saveCatalog only logs a failure, since saved watermarks are allowed to be old.
func (m *Manager) saveCatalog() {
	if err := m.dir.Catalog.Save(); err != nil {
		m.logger.Warn("could not save high watermarks", "err", err)
	}
}
