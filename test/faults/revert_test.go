package faults

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/brokerkit/brokerkit/test/internal/netns"
)

// revertDirectory puts an older copy of a broker's directory back while the others run.
func (a *attempt) revertDirectory() error {
	b := a.backups[a.seed]
	if err := b.node.end(a.coin()); err != nil {
		return err
	}
	if err := a.putBack(b); err != nil {
		return err
	}
	sleep(a.ctx, a.lasts/2)
	return b.node.start()
}

// revertDirectoryInOutage stops the brokers in turn, while the clients go on writing. It
// puts the copy back, and starts them in another order.
func (a *attempt) revertDirectoryInOutage() error {
	b := a.backups[a.seed]
	order := shuffled(a.rng, a.nodes)
	if a.coin() { // the last to stop is the last in every ISR
		order = append(slices.DeleteFunc(order, func(n *node) bool { return n == b.node }), b.node)
	}
	for _, n := range order {
		a.note("stopping broker %d", n.id)
		if err := n.end(a.coin()); err != nil {
			return err
		}
		sleep(a.ctx, a.gap())
	}
	if err := a.putBack(b); err != nil {
		return err
	}
	return a.startInAnyOrder(a.nodes)
}

// gap is mostly short, and sometimes longer than a session.
func (a *attempt) gap() time.Duration {
	if a.rng.IntN(4) == 0 {
		return 3 * sessionTimeout / 2
	}
	return time.Duration(a.rng.Int64N(int64(sessionTimeout / 4)))
}

func (a *attempt) startInAnyOrder(nodes []*node) error {
	for i, n := range shuffled(a.rng, nodes) {
		if i > 0 {
			sleep(a.ctx, a.gap())
		}
		a.note("starting broker %d", n.id)
		if err := n.start(); err != nil {
			return err
		}
	}
	return nil
}

// putBack replaces a stopped broker's directory with its backup, which must lack records
// that have been acknowledged.
func (a *attempt) putBack(b *backup) error {
	a.note("putting %s back on broker %d", filepath.Base(b.path), b.node.id)
	if err := errors.Join(copyTree(b.node.dir(), b.path), os.RemoveAll(b.path)); err != nil {
		return err
	}
	a.cleanUp = a.noteUnassigned
	for _, s := range a.live() {
		batches, err := storedIn(b.node.replicaDir(s))
		if err != nil {
			return err
		}
		if len(batches) > 0 && batches[len(batches)-1].batch.LastOffset() < s.tip.Load() {
			return nil
		}
	}
	return errors.New("the copy lacks no record")
}

// restoreCopy empties the store, and fills it from what brokerkit store copy saved.
func (a *attempt) restoreCopy() error {
	return a.restore(func(b *backup) error {
		// A running broker must not find the store empty, or it would take it for another cluster's.
		mend, err := a.network.Cut(a.linksToStore(a.nodes[len(a.voters):])...)
		if err != nil {
			return err
		}
		if a.voters != nil {
			a.warnRaftClients()
			err = each(a.voterNodes(), func(n *node) error { return os.RemoveAll(n.raftDir()) })
		} else {
			a.server.Kill()
			err = errors.Join(os.RemoveAll(a.server.Dir()), a.server.Restart())
		}
		if err != nil {
			return err
		}
		return errors.Join(a.runStoreCopy(b.path, a.storeURL), mend())
	})
}

// restoreSnapshot puts the store's own files back. On Raft those are every voter's, or one
// voter's, from which the store is then recovered.
func (a *attempt) restoreSnapshot() error {
	return a.restore(func(b *backup) error {
		if a.voters == nil {
			a.server.Kill()
			return errors.Join(copyTree(a.server.Dir(), b.path), a.server.Restart())
		}
		putBack := func(n *node) error { return copyTree(n.raftDir(), filepath.Join(b.path, fmt.Sprint(n.id))) }
		a.warnRaftClients()
		if a.coin() {
			return each(a.voterNodes(), putBack)
		}
		n := a.nodes[a.rng.IntN(len(a.voters))]
		if err := putBack(n); err != nil {
			return err
		}
		for _, other := range a.nodes {
			if other != n {
				other.expectFormerQuorum()
			}
		}
		return a.recoverStore(n)
	})
}

func (c *cluster) recoverStore(n *node) error {
	said, err := c.command("store", "recover", "--dir", n.dir())
	c.note("recovering the store on broker %d: %s", n.id, said)
	return err
}

// restore replaces the store. Raft's voters must stop for that, even if the other brokers run on.
func (a *attempt) restore(replace func(*backup) error) error {
	b, stopped := a.backups[a.seed], a.nodes
	if a.hot {
		stopped = a.voterNodes()
	}
	if err := endAll(stopped, a.coin()); err != nil {
		return err
	}
	a.note("restoring %s", filepath.Base(b.path))
	if err := errors.Join(replace(b), os.RemoveAll(b.path)); err != nil {
		return err
	}
	a.conclude = func() error { return a.finishRestore(b.added.name) }
	a.cleanUp = func() error { return errors.Join(a.retire(b.added, b.altered), a.noteUnassigned()) }
	return a.startInAnyOrder(stopped)
}

// loseMajority destroys the files of most voters, and recovers the store from another.
// Only two lose their records as well, since a partition has three replicas.
func (a *attempt) loseMajority() error {
	voters := shuffled(a.rng, a.voterNodes())
	lost, survivor := voters[:len(voters)/2+1], voters[len(voters)-1]
	if err := endAll(voters, false); err != nil {
		return err
	}
	for i, n := range lost {
		dir := n.dir()
		if i >= replicas-1 {
			dir = n.raftDir()
		}
		a.note("removing %s", dir)
		if err := removeExisting(dir); err != nil {
			return err
		}
	}
	a.warnRaftClients()
	if err := a.recoverStore(survivor); err != nil {
		return err
	}
	a.conclude = func() error { return a.finishRestore("") }
	a.cleanUp = a.noteUnassigned
	return a.startInAnyOrder(voters)
}

func (c *cluster) warnRaftClients() {
	for _, n := range c.nodes[len(c.voters):] {
		n.expectNewStore()
	}
}

func removeExisting(dir string) error {
	if _, err := os.Stat(dir); err != nil {
		return err
	}
	return os.RemoveAll(dir)
}

// linksToStore returns the links between some brokers and the store's server or voters.
func (c *cluster) linksToStore(nodes []*node) (links []netns.Link) {
	for _, n := range nodes {
		if c.voters == nil {
			links = append(links, netns.Link{From: n.host.Addr, To: storeAddr}, netns.Link{From: storeAddr, To: n.host.Addr})
		}
		for _, voter := range c.voterNodes() {
			if voter != n {
				links = append(links, netns.Link{From: n.host.Addr, To: voter.host.Addr, Port: raftPort})
			}
		}
	}
	return links
}
