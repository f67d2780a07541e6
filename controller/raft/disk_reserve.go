package raft

import (
	"os"
	"path/filepath"
	"time"

	"github.com/brokerkit/brokerkit/internal/formats"
	"github.com/brokerkit/brokerkit/internal/reserve"
	"github.com/brokerkit/brokerkit/internal/syncx"
	"github.com/brokerkit/brokerkit/log/vfs"
)

const (
	reserveInterval = 5 * time.Second
	// keptFromSnapshots is the part of the reserve that is left to the log, which works without them.
	keptFromSnapshots = reserve.Pieces / 4
	// keptFromPeersFile is large, since that file is written again every few seconds.
	keptFromPeersFile = reserve.Pieces * 3 / 4
)

// openDisk is [openFiles], with the reserve of disk space to draw on.
func openDisk(cfg *Config) (d *disk, err error) {
	space := reserve.New(vfs.OS(), cfg.Dir, nil)
	err = space.Do(func() (err error) {
		d, err = openFiles(cfg)
		return err
	})
	if err != nil {
		return nil, err
	}
	d.pages.Reserve, d.snapshots.reserve = space, space
	return d, nil
}

// keepReserve maintains the reserve, unless a broker shares the directory and does.
func (n *node) keepReserve() {
	for syncx.Sleep(n.alive, reserveInterval) {
		if _, err := os.Stat(filepath.Join(n.cfg.Dir, formats.DirectoryFile)); err == nil {
			continue
		}
		if err := n.disk.pages.Reserve.Refill(0); err != nil {
			n.warnings.warn("raft: the voter's reserve of disk space is not whole", "dir", n.cfg.Dir, "error", err)
		}
	}
}

// makeRoom returns err. If that is for a full disk, it leaves more room for the next snapshot.
func (s *snapshotStore) makeRoom(err error) error {
	if vfs.IsFull(err) && s.reserve != nil {
		s.reserve.Release(keptFromSnapshots)
	}
	return err
}

func (k snapshotSink) Write(p []byte) (int, error) {
	n, err := k.SnapshotSink.Write(p)
	return n, k.store.makeRoom(err)
}
