package datadir

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"sync"

	"github.com/brokerkit/brokerkit/log/vfs"
)

// BrokerEpochFile is text: a line "EPOCH running" or "EPOCH stopped", then a line "crc32 HEX". It
// lets the controller tell the directory from an older copy of it, and a clean stop from a crash or
// from a copy of a running broker's directory. Its length is fixed and it is overwritten in place,
// so it can change on a full disk too. If it is missing or damaged, the start counts as one after a
// crash.
const BrokerEpochFile = "broker.epoch"

// registration is what [BrokerEpochFile] holds.
type registration struct {
	mu      sync.Mutex
	epoch   int64
	stopped bool
	// written is set once this run has recorded an epoch, and closed once it may record no more.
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
	_, _ = fmt.Sscanf(string(text), "%d %s", &epoch, &state) // the comparison below catches any error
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

// ErrStopped is what [Dir.RecordEpoch] returns after [Dir.RecordStop].
var ErrStopped = errors.New("the broker has stopped")

// RecordedEpoch returns the last broker epoch that was recorded, or zero, and whether the run
// that recorded it stopped cleanly.
func (d *Dir) RecordedEpoch() (epoch int64, clean bool) {
	r := &d.registration
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.epoch, r.stopped
}

// RecordEpoch durably notes that the broker is running under an epoch.
func (d *Dir) RecordEpoch(epoch int64) error {
	r := &d.registration
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.closed {
		return ErrStopped
	}
	if err := d.saveBrokerEpoch(epoch, false); err != nil {
		return err
	}
	r.epoch, r.stopped = epoch, false
	r.written = true
	return nil
}

// RecordStop ends the recording of epochs. If the stop is clean and this run has recorded an
// epoch, it durably marks that epoch as stopped.
func (d *Dir) RecordStop(clean bool) error {
	r := &d.registration
	r.mu.Lock()
	defer r.mu.Unlock()
	r.closed = true
	if !r.written || !clean {
		return nil
	}
	return d.saveBrokerEpoch(r.epoch, true)
}
