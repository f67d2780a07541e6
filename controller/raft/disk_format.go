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
	if err := d.openFile(cfg, path, true); err != nil {
		return err
	}
	defer d.close()
	if len(snapshotDirs(dir)) == 0 {
		return nil
	}
	return inspectSnapshot(cfg, dir)
}

func inspectSnapshot(cfg *Config, dir string) error {
	snapshots, err := hraft.NewFileSnapshotStoreWithLogger(dir, 1, newLibraryLogger(cfg.Logger))
	if err != nil {
		return err
	}
	kept, err := snapshots.List()
	if err != nil || len(kept) == 0 {
		return err
	}
	_, contents, err := snapshots.Open(kept[0].ID)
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
