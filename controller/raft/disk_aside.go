package raft

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/brokerkit/brokerkit/controller/internal/boltfile"
	"github.com/brokerkit/brokerkit/internal/private"
	"github.com/brokerkit/brokerkit/internal/syncx"
)

const (
	// asideName is beside dirName, and has a directory for each time that was set aside.
	asideName = "raft.aside"
	// maxReplaceable is how many directories are kept of those that hold nothing which the cluster lacks.
	maxReplaceable = 4

	labelDamaged = "damaged"
	labelOlder   = "older-copy"
)

// A discardError ends a node whose files must not be used again. They are set aside, and the voter
// goes on as one that has lost its disk.
type discardError struct {
	label string
	cause error
}

func (d *discardError) Error() string { return d.cause.Error() }

func hasFilesAside(cfg *Config) bool {
	kept, _ := os.ReadDir(filepath.Join(cfg.Dir, asideName))
	return len(kept) > 0
}

// setAside moves the voter's files, which must be closed, in one rename.
func (v *voter) setAside(why *discardError) error {
	parent := filepath.Join(v.cfg.Dir, asideName)
	if err := private.MkdirAll(parent); err != nil {
		return err
	}
	path := filepath.Join(parent, time.Now().UTC().Format("20060102T150405.000Z")+"-"+why.label)
	if err := os.Rename(filepath.Join(v.cfg.Dir, dirName), path); err != nil && !errors.Is(err, os.ErrNotExist) {
		return err
	}
	if err := errors.Join(boltfile.SyncDir(parent), boltfile.SyncDir(v.cfg.Dir)); err != nil {
		return err
	}
	v.cfg.Logger.Error("raft: set the voter's files aside; it will copy the others' and vote again", "to", path, "reason", why.cause)
	pruneAside(parent)
	return nil
}

// pruneAside keeps a disk that decays again and again from filling up.
func pruneAside(parent string) {
	entries, _ := os.ReadDir(parent) // in order of time
	var replaceable []string
	for _, e := range entries {
		if strings.HasSuffix(e.Name(), "Z-"+labelDamaged) || strings.HasSuffix(e.Name(), "Z-"+labelOlder) {
			replaceable = append(replaceable, filepath.Join(parent, e.Name()))
		}
	}
	for _, path := range replaceable[:max(0, len(replaceable)-maxReplaceable)] {
		_ = os.RemoveAll(path)
	}
}

// othersCommit returns nil if the other voters commit an entry while this one is silent.
// They then hold all that was ever acknowledged, and its own files are not needed.
func (v *voter) othersCommit(ctx context.Context, group string, addrs []string) error {
	c := &client{cfg: v.cfg, peers: v.peers, group: group, addrs: addrs}
	c.alive, c.stop = context.WithCancelCause(ctx)
	defer c.stop(nil)
	if _, err := c.call(ctx, request{Op: opGet}, 0); err != nil {
		return fmt.Errorf("the other voters cannot take its place: %w", err)
	}
	return nil
}

// scrubEvery is in election timeouts: a minute by default.
const scrubEvery = 120

// scrub finds damage while the others are sound, and not at a restart of all, when a majority
// might have some.
func (n *node) scrub() {
	for syncx.Sleep(n.alive, scrubEvery*n.cfg.ElectionTimeout) {
		err := n.disk.verify()
		switch {
		case !errors.Is(err, boltfile.ErrDamaged):
		case n.hasMajorityWithout(n.probeOthers()):
			n.disk.fail(err)
		default: // it is of more use running: its state in memory is sound, and replaces a damaged snapshot
			n.cfg.Logger.Error("raft: the voter's files are damaged, and too few others are up to replace them", "error", err)
			n.raft.Snapshot()
		}
	}
}
