package faults

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
)

// A backup is older state, which a fault of a later round puts back.
type backup struct {
	path string
	// node is the broker whose directory it is, unless it is the store's.
	node *node
	// added was created after a backup of the store, and altered was changed after it.
	added, altered topic
}

func (a *attempt) takeBackup() error {
	a.backupsTaken++
	b := &backup{path: filepath.Join(a.scratch, fmt.Sprint("backup-", a.backupsTaken))}
	a.backups[a.seed] = b
	a.note("taking backup %d, for: %v", a.backupsTaken, a.card)
	if !a.kind.revertsStore() {
		b.node = a.targets[0]
		return a.copyDirectory(b)
	}

	// The backup has a retention that would delete all of this topic's records.
	b.altered = topic{name: fmt.Sprint("altered", a.backupsTaken), partitions: 1, settings: map[string]string{"retention.ms": "1"}}
	if err := a.createUnused(b.altered); err != nil {
		return err
	}
	take := a.snapshotStore
	if a.kind == restoredCopy {
		take = a.copyStore
	}
	if err := take(b); err != nil {
		return err
	}
	b.altered.partitions, b.altered.settings = 2, map[string]string{"retention.ms": "-1"}
	b.added = topic{name: fmt.Sprint("added", a.backupsTaken), partitions: 1}
	if err := a.alter(b.altered); err != nil {
		return err
	}
	if err := a.create(b.added); err != nil || a.backupIsCold() {
		return err
	}
	return a.awaitHealth()
}

// copyDirectory takes a cold copy, or a hot one: at an instant, as a disk's snapshot is, or
// file by file while the broker writes.
func (a *attempt) copyDirectory(b *backup) error {
	n := b.node
	switch {
	case !a.hot:
		if err := n.stop(); err != nil {
			return err
		}
		return errors.Join(copyTree(b.path, n.dir()), n.start())
	case a.coin():
		a.note("copying the files of broker %d as it runs", n.id)
		return copyTree(b.path, n.dir())
	}
	defer n.thaw()
	return errors.Join(n.freeze(), copyTree(b.path, n.dir()))
}

// copyStore backs the store up with brokerkit store copy, for which the brokers must stop.
func (a *attempt) copyStore(b *backup) error {
	if err := endAll(a.nodes, a.coin()); err != nil {
		return err
	}
	if err := a.runStoreCopy(a.storeURL, b.path); err != nil {
		return err
	}
	return each(a.nodes, (*node).start)
}

// runStoreCopy runs Raft's voters without their brokers for as long as the copy takes.
func (c *cluster) runStoreCopy(source, target string) error {
	err := each(c.voterNodes(), func(n *node) error {
		return n.spawn("store", "run", c.storeURL, "--dir", n.dir(), "--id", fmt.Sprint(n.id))
	})
	if err != nil {
		return err
	}
	err = c.await("store copy", func(context.Context) error { // killed brokers' sessions must expire first
		_, err := c.command("store", "copy", source, target, "--timeout", "10s")
		return err
	})
	return errors.Join(err, endAll(c.voterNodes(), false))
}

// snapshotStore copies the store's own files at an instant, with the brokers running.
func (a *attempt) snapshotStore(b *backup) error {
	if a.voters == nil {
		return errors.Join(a.server.Signal(syscall.SIGSTOP), copyTree(b.path, a.server.Dir()), a.server.Signal(syscall.SIGCONT))
	}
	err := each(a.voterNodes(), (*node).freeze)
	for _, n := range a.voterNodes() {
		err = errors.Join(err, copyTree(filepath.Join(b.path, fmt.Sprint(n.id)), n.raftDir()))
	}
	for _, n := range a.voterNodes() {
		n.thaw()
	}
	return err
}

// copyTree makes target a copy of source, leaving out what vanishes meanwhile.
func copyTree(target, source string) error {
	if _, err := os.Stat(source); err != nil {
		return err
	}
	if err := os.RemoveAll(target); err != nil {
		return err
	}
	return fs.WalkDir(os.DirFS(source), ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
		case entry.IsDir():
			return os.MkdirAll(filepath.Join(target, name), 0o700)
		default:
			err = copyFile(filepath.Join(target, name), filepath.Join(source, name))
		}
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		return err
	})
}

func copyFile(target, source string) error {
	from, err := os.Open(source)
	if err != nil {
		return err
	}
	defer from.Close()
	to, err := os.Create(target)
	if err != nil {
		return err
	}
	_, err = io.Copy(to, from)
	return errors.Join(err, to.Close())
}
