package replica

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/log/vfs"
)

// BrokerEpochFile is text: a line "EPOCH running" or "EPOCH stopped", then a line "crc32 HEX". By it
// the controller tells the directory from an older copy, and a clean stop from a crash or from a
// copy of a running broker's. Its length is fixed and it is overwritten in place, so it changes on
// a full disk too. If it is missing or damaged, the start counts as one after a crash.
const BrokerEpochFile = "broker.epoch"

// registration is what that file holds.
type registration struct {
	mu      sync.Mutex
	epoch   int64
	stopped bool
	// written is set once this manager has recorded an epoch, and closed once it may no longer.
	written, closed bool
}

func encodeBrokerEpoch(epoch int64, stopped bool) []byte {
	state := "running"
	if stopped {
		state = "stopped"
	}
	text := fmt.Appendf(nil, "%020d %s\n", epoch, state)
	return appendChecksum(text, text)
}

func (d *Dir) loadBrokerEpoch() error {
	name := filepath.Join(d.Path, BrokerEpochFile)
	text, err := vfs.ReadFile(d.FS, name)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	var epoch int64
	var state string
	_, _ = fmt.Sscanf(string(text), "%d %s", &epoch, &state) // the comparison finds what is wrong
	stopped := state == "stopped"
	if epoch <= 0 || epoch > math.MaxInt64/2 || !bytes.Equal(text, encodeBrokerEpoch(epoch, stopped)) {
		d.logger.Warn("the record of the last registration is damaged, so this start counts as one after a crash", "file", name)
		return nil
	}
	d.registration.epoch, d.registration.stopped = epoch, stopped
	return nil
}

func (d *Dir) saveBrokerEpoch(epoch int64, stopped bool) error {
	f, err := d.FS.Open(filepath.Join(d.Path, BrokerEpochFile), os.O_RDWR|os.O_CREATE)
	if err != nil {
		return err
	}
	text := encodeBrokerEpoch(epoch, stopped)
	_, err = f.WriteAt(text, 0)
	if err == nil && d.registration.epoch == 0 { // it is new, or damaged and perhaps longer
		err = errors.Join(f.Truncate(int64(len(text))), d.FS.SyncDir(d.Path))
	}
	if err == nil {
		err = f.Sync()
	}
	return errors.Join(err, f.Close())
}

// RecordedEpoch returns the last broker epoch that was recorded in the directory, or zero if there
// is none. Clean is set if the manager that recorded it was closed with all its logs intact and synced.
func (m *Manager) RecordedEpoch() (epoch int64, clean bool) {
	r := &m.dir.registration
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.epoch, r.stopped
}

// RecordEpoch durably notes the broker epoch under which the broker is about to register. A
// controller.Node calls it, so that the controller can recognise an older copy of the directory.
func (m *Manager) RecordEpoch(epoch int64) error {
	r := &m.dir.registration
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.closed {
		return fmt.Errorf("replica: %w", ErrClosed)
	}
	if err := m.dir.saveBrokerEpoch(epoch, false); err != nil {
		return fmt.Errorf("replica: record the broker epoch: %w", err)
	}
	r.epoch, r.stopped, r.written = epoch, false, true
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

// recordStop is called once the replicas have stopped, and while the directory is still locked. If
// they were intact, it syncs whatever they have called safe and notes that the stop was clean.
func (m *Manager) recordStop(intact bool) {
	var unsynced atomic.Bool
	inParallel(m.all(), func(p *Partition) {
		if l := p.log; l != nil && (l.Err() != nil || l.SyncedOffset() < l.SafeOffset() && l.Sync() != nil) {
			unsynced.Store(true)
		}
	})
	r := &m.dir.registration
	r.mu.Lock()
	defer r.mu.Unlock()
	r.closed = true
	if !r.written || !intact || unsynced.Load() {
		return
	}
	if err := m.dir.saveBrokerEpoch(r.epoch, true); err != nil {
		m.logger.Warn("could not note a clean stop, so the next start counts as one after a crash", "err", err)
	}
}
