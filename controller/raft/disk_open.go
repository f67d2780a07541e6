package raft

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	hraft "github.com/hashicorp/raft"
	"go.etcd.io/bbolt"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/controller/internal/boltfile"
)

// A voter's files, below Config.Dir.
const (
	dirName       = "raft"
	logName       = "log.db"
	snapshotsName = "snapshots" // hashicorp/raft's choice
)

// identity is written once, in the log's own file, so that neither can outlive the other.
type identity struct {
	ID     brokerkit.BrokerID `codec:"id"`
	RaftID string             `codec:"raft_id"`
}

// anyVoter as Config.ID opens the files of whichever voter they belong to.
const anyVoter brokerkit.BrokerID = -1

func newDisk() *disk {
	d := &disk{run: rand.Text()}
	d.healthy, d.fail = context.WithCancelCause(context.Background())
	return d
}

// openFiles locks a voter's files, creating them if need be, and checks all of them.
func openFiles(cfg *Config) (*disk, error) {
	dir := filepath.Join(cfg.Dir, dirName)
	d, err := newDisk(), checkFormat(cfg, dir)
	if err == nil {
		err = d.open(cfg, dir)
	}
	if err == nil {
		return d, nil
	}
	if d.file != nil {
		_ = d.close()
	}
	return nil, fmt.Errorf("open %s: %w", dir, err)
}

func (d *disk) open(cfg *Config, dir string) error {
	path := filepath.Join(dir, logName)
	if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) && len(snapshotDirs(dir)) > 0 {
		return fmt.Errorf("%w: there is a snapshot, but %s is missing", boltfile.ErrDamaged, logName)
	}
	fresh := identity{ID: cfg.ID, RaftID: fmt.Sprintf("%d-%s", cfg.ID, rand.Text())}
	err := boltfile.Ensure(path, func(path string) error {
		file, err := openBoltStore(path, nil)
		if err != nil {
			return err
		}
		return errors.Join(file.Set([]byte(identityKey), withChecksum([]byte(identityKey), encode(&fresh))), file.Close())
	})
	if err != nil {
		return err
	}
	if err := d.openFile(cfg, path, false); err != nil {
		return err
	}
	if cfg.wrapFile != nil {
		d.file = cfg.wrapFile(d.file)
	}
	if err := d.loadIdentity(cfg.ID); err != nil {
		return err
	}
	if d.snapshots, err = newSnapshotStore(cfg, dir, d.fail); err != nil {
		return err
	}
	d.peerTracker = loadPeerTracker(dir)
	covered, err := d.checkSnapshot(dir)
	if err != nil {
		return err
	}
	return d.checkLog(covered)
}

func (d *disk) openFile(cfg *Config, path string, readOnly bool) error {
	var check recordCheck
	store, pages, err := boltfile.Open(path, check.visit, func(opts *bbolt.Options) (*boltStore, error) {
		if err := check.result(); err != nil {
			return nil, err
		}
		opts.ReadOnly = readOnly
		return openBoltStore(path, opts)
	})
	if err != nil {
		return err
	}
	if pages.Repaired {
		cfg.Logger.Warn("raft: restored a header page that was damaged, or torn by a power cut", "file", path)
	}
	d.file, d.pages = checkedFile{store, pages}, pages
	return nil
}

func (d *disk) loadIdentity(id brokerkit.BrokerID) error {
	stored, err := d.Get([]byte(identityKey))
	if err != nil {
		return err
	}
	found, err := decode[identity](stored)
	switch {
	case errors.Is(err, brokerkit.ErrFormat):
		return err
	case err != nil:
		return fmt.Errorf("%w: the voter's identity cannot be read: %w", boltfile.ErrDamaged, err)
	case found.ID != id && id != anyVoter:
		return fmt.Errorf("it belongs to voter %d, and this is voter %d", found.ID, id)
	}
	group, _ := d.Get([]byte(groupKey)) // d.err reports each failure
	older, _ := d.Get([]byte(olderKey))
	claimed, _ := d.Get([]byte(claimedKey))
	d.identity, d.group = *found, string(group)
	d.older.Store(len(older) > 0)
	d.expectedByGroup.Store(len(claimed) > 0)
	return d.err()
}

// checkSnapshot returns the last index in the snapshot, or zero. Left to itself,
// hashicorp/raft passes over a damaged one and goes on with less than it acknowledged.
func (d *disk) checkSnapshot(dir string) (uint64, error) {
	for _, path := range snapshotDirs(dir) {
		if strings.HasSuffix(path, ".tmp") { // cut short by a crash
			if err := os.RemoveAll(path); err != nil {
				return 0, err
			}
		}
	}
	kept, err := d.snapshots.List()
	if err != nil || len(kept) == 0 {
		return 0, err
	}
	meta, contents, err := d.snapshots.Open(kept[0].ID)
	if err != nil {
		return 0, err
	}
	defer contents.Close()
	if _, err := readSnapshotState(contents); err != nil {
		return 0, fmt.Errorf("snapshot %s: %w", meta.ID, err)
	}
	d.dropSuperseded(meta.Index, meta.Term)
	return meta.Index, nil
}

// checkLog allows only entries that the snapshot covers to be missing.
func (d *disk) checkLog(covered uint64) error {
	first, _ := d.FirstIndex()
	last, _ := d.LastIndex()
	for index := max(1, min(first, covered+1)); index <= last && d.err() == nil; index++ {
		if d.GetLog(index, &hraft.Log{}) != nil && index > covered {
			return fmt.Errorf("read entry %d: %w", index, errMissing)
		}
	}
	if foundedBy(d.group, d.RaftID) && last == 0 && covered == 0 {
		// A founder that stopped before its first entry has told nobody, so it begins again.
		_ = d.SetUint64([]byte(termKey), 0)
		_ = d.Set([]byte(groupKey), nil)
		d.group = ""
	}
	return d.err()
}

func (d *disk) close() error {
	d.fail(errStopped)
	return d.file.Close()
}
