package raft

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	hraft "github.com/hashicorp/raft"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/internal/formats"
)

// checkFormat refuses what a later release wrote, and only reads: opening the files for
// use writes to them. It passes over every other fault, for that opening to report.
func checkFormat(cfg *Config, dir string) error {
	err := formats.CheckDirectory(cfg.Dir)
	if err == nil {
		err = newDisk().inspect(cfg, dir)
	}
	if errors.Is(err, brokerkit.ErrFormat) {
		return err
	}
	return nil
}

func (d *disk) inspect(cfg *Config, dir string) error {
	path := filepath.Join(dir, logName)
	if info, err := os.Stat(path); err != nil || info.Size() == 0 {
		return err
	}
	if err := d.openFile(path, true); err != nil {
		return err
	}
	defer d.close()
	if err := d.loadIdentity(cfg.ID); err != nil {
		return err
	}
	d.snapshots = hraft.NewDiscardSnapshotStore()
	if len(snapshotDirs(dir)) > 0 {
		if err := d.inspectSnapshot(cfg, dir); err != nil {
			return err
		}
	}
	first, _ := d.FirstIndex() // d.err reports each failure
	last, _ := d.LastIndex()
	for index := max(1, first); index <= last && d.err() == nil; index++ {
		_ = d.GetLog(index, &hraft.Log{})
	}
	return d.err()
}

func (d *disk) inspectSnapshot(cfg *Config, dir string) (err error) {
	if d.snapshots, err = hraft.NewFileSnapshotStoreWithLogger(dir, 1, newLibraryLogger(cfg.Logger)); err != nil {
		return err
	}
	kept, err := d.snapshots.List()
	if err != nil || len(kept) == 0 {
		return err
	}
	_, contents, err := d.snapshots.Open(kept[0].ID)
	if err != nil {
		return err
	}
	defer contents.Close()
	var version [1]byte
	if _, err = contents.Read(version[:]); err == nil {
		err = checkVersion(version[:])
	}
	if err != nil {
		return fmt.Errorf("snapshot %s: %w", kept[0].ID, err)
	}
	return nil
}
