package zookeeper

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math"
	"path"
	"slices"

	"github.com/go-zookeeper/zk"

	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/controller/internal/fanout"
)

// ZooKeeper has no put. A multi must say of each znode whether it is created or
// set, create every missing ancestor and delete every descendant. So a commit
// surveys the znodes concerned, plans a multi that is right if they stay so, and
// starts again if the multi finds that they did not. A commit that only updates,
// as a failover does, guesses that its znodes exist and takes one round trip.

const (
	// maxPacket is a little under the default of the server's jute.maxbuffer.
	maxPacket = 1<<20 - 1024
	// createBytes bounds the encoding of a create, and opBytes that of any other
	// operation, besides path and data.
	createBytes, opBytes = 72, 24
	// maxRaces bounds how often a commit is planned again because others wrote.
	maxRaces = 100
)

// Limits implements [controller.Store]. It takes half of ZooKeeper's default
// packet of 1 MiB, and leaves half for the ancestors that a commit creates.
func (s *Store) Limits() controller.Limits {
	return controller.Limits{Conditions: 256, Writes: 4096, Bytes: 512 << 10, Overhead: createBytes + len(s.cfg.Root)}
}

// Commit implements [controller.Store].
func (s *Store) Commit(ctx context.Context, txn controller.Txn) ([]controller.Version, error) {
	if err := s.Limits().Check(txn); err != nil {
		return nil, err
	}
	conn, err := s.connOf(txn.Session)
	if err != nil {
		return nil, err
	}
	txn = s.onServer(txn)
	return call(ctx, conn, "commit", func(ctx context.Context, c *zk.Conn) ([]controller.Version, error) {
		return commit(ctx, c, txn, s.aclOf)
	})
}

// onServer returns a deep copy of txn with znodes for keys.
func (s *Store) onServer(txn controller.Txn) controller.Txn {
	txn.If, txn.Then = slices.Clone(txn.If), slices.Clone(txn.Then)
	for i, c := range txn.If {
		txn.If[i].Key = s.znode(c.Key)
	}
	for i, w := range txn.Then {
		txn.Then[i].Key, txn.Then[i].Value = s.znode(w.Key), bytes.Clone(w.Value)
	}
	return txn
}

func commit(ctx context.Context, c *zk.Conn, txn controller.Txn, acl func(znode string) []zk.ACL) ([]controller.Version, error) {
	seen, guessed := guess(txn)
	for races := 0; ; guessed = false {
		if !guessed {
			var err error
			if seen, err = survey(ctx, c, txn); err != nil {
				return nil, err
			}
		}
		p, err := makePlan(txn, seen, acl)
		if err != nil {
			return nil, err
		}
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		results, err := c.Multi(p.ops...)
		switch {
		case err == nil && p.partial:
		case err == nil:
			return p.versions(results), nil
		case !outdated(err) || races == maxRaces:
			return nil, err
		default:
			races++
		}
	}
}

// outdated reports whether a multi changed nothing because a znode was not as planned.
func outdated(err error) bool {
	return errors.Is(err, zk.ErrNoNode) || errors.Is(err, zk.ErrNodeExists) ||
		errors.Is(err, zk.ErrBadVersion) || errors.Is(err, zk.ErrNotEmpty)
}

// A tree is what is believed of the znodes that a transaction concerns.
type tree struct {
	stats map[string]*zk.Stat // nil or missing where there is no znode
	// doomed lists what lies below the znodes to be deleted, children first.
	doomed []string
}

// guess returns a tree in which txn's znodes all exist and its conditions hold,
// and whether txn is so plain that this is worth trying.
func guess(txn controller.Txn) (tree, bool) {
	seen := tree{stats: make(map[string]*zk.Stat, len(txn.If)+len(txn.Then))}
	anyStat := new(zk.Stat)
	for _, w := range txn.Then {
		if w.Delete || w.Ephemeral {
			return tree{}, false
		}
		seen.stats[w.Key] = anyStat
	}
	for _, c := range txn.If {
		if c.Version <= controller.Absent || c.Version > math.MaxInt32 {
			return tree{}, false
		}
		seen.stats[c.Key] = &zk.Stat{Version: int32(c.Version - 1)}
	}
	return seen, true
}

// survey reads the state of txn's znodes, their ancestors, and the descendants of
// those that it deletes.
func survey(ctx context.Context, c *zk.Conn, txn controller.Txn) (tree, error) {
	seen := tree{stats: map[string]*zk.Stat{"/": nil}}
	znodes := []string{"/"}
	add := func(znode string) {
		for _, ok := seen.stats[znode]; !ok; _, ok = seen.stats[znode] {
			seen.stats[znode], znodes = nil, append(znodes, znode)
			znode = path.Dir(znode)
		}
	}
	for _, c := range txn.If {
		add(c.Key)
	}
	for _, w := range txn.Then {
		add(w.Key)
	}
	if err := catchUp(c); err != nil {
		return tree{}, err
	}
	stats := make([]*zk.Stat, len(znodes))
	err := fanout.Each(ctx, len(znodes), readWidth, func(i int) error {
		exists, stat, err := c.Exists(znodes[i])
		if exists {
			stats[i] = stat
		}
		return err
	})
	if err != nil {
		return tree{}, err
	}
	for i, znode := range znodes {
		seen.stats[znode] = stats[i]
	}

	var parents []string
	for _, w := range txn.Then {
		if stat := seen.stats[w.Key]; w.Delete && stat != nil && stat.NumChildren > 0 {
			parents = append(parents, w.Key)
		}
	}
	seen.doomed, err = descendants(ctx, c, parents)
	return seen, err
}

// descendants lists all that lies below the znodes of level, children first.
func descendants(ctx context.Context, c *zk.Conn, level []string) ([]string, error) {
	var all []string
	for len(level) > 0 {
		below := make([][]string, len(level))
		err := fanout.Each(ctx, len(level), readWidth, func(i int) error {
			names, _, err := c.Children(level[i])
			for _, name := range names {
				below[i] = append(below[i], level[i]+"/"+name)
			}
			if errors.Is(err, zk.ErrNoNode) {
				return nil
			}
			return err
		})
		if err != nil {
			return nil, err
		}
		level = slices.Concat(below...)
		all = append(all, level...)
	}
	slices.Reverse(all)
	return all, nil
}

// A plan is one multi.
type plan struct {
	ops   []any // as the client takes them
	bytes int
	// partial is set when the multi only deletes descendants, to make room.
	partial bool
	// last holds, for each write, the index of its last operation, or -1 for a delete.
	last []int

	acl  func(znode string) []zk.ACL
	seen tree
}

// anyVersion makes an operation unconditional.
const anyVersion = -1

// makePlan returns the multi that applies txn to seen, which it changes.
func makePlan(txn controller.Txn, seen tree, acl func(znode string) []zk.ACL) (*plan, error) {
	p := &plan{acl: acl, seen: seen}
	for _, c := range txn.If {
		if version(seen.stats[c.Key]) != c.Version {
			return nil, fmt.Errorf("%w: %s", controller.ErrConflict, c.Key)
		}
		p.require(c.Key)
	}
	guards, guardBytes := len(p.ops), p.bytes
	for _, znode := range seen.doomed {
		p.delete(znode)
	}
	for _, w := range txn.Then {
		p.write(w)
	}
	if p.bytes <= maxPacket {
		return p, nil
	}
	if len(seen.doomed) == 0 {
		return nil, fmt.Errorf("%w: with the ancestors it creates, it does not fit ZooKeeper's packet", controller.ErrInvalidTxn)
	}
	p.ops, p.bytes, p.partial = p.ops[:guards], guardBytes, true
	for _, znode := range seen.doomed {
		if len(p.ops) > guards && p.bytes+opBytes+len(znode) > maxPacket {
			break
		}
		p.delete(znode)
	}
	return p, nil
}

// require makes the multi fail unless znode is still as it was seen. ZooKeeper
// cannot check for absence, but it can create a znode and delete it again.
func (p *plan) require(znode string) {
	if stat := p.seen.stats[znode]; stat != nil {
		p.add(&zk.CheckVersionRequest{Path: znode, Version: stat.Version}, znode, nil)
		return
	}
	for p.seen.stats[path.Dir(znode)] == nil {
		znode = path.Dir(znode)
	}
	p.create(znode, nil, zk.FlagPersistent)
	p.delete(znode)
}

func (p *plan) write(w controller.Write) {
	stat := p.seen.stats[w.Key]
	switch {
	case w.Delete:
		if stat != nil {
			p.delete(w.Key)
		} else {
			p.require(w.Key) // lest one created since the survey outlive the commit
		}
		p.last = append(p.last, -1)
		return
	case w.Ephemeral && stat != nil:
		// Only creating a znode sets its owner. That restarts its version, which must differ.
		p.delete(w.Key)
		p.create(w.Key, w.Value, zk.FlagEphemeral)
		if stat.Version == 0 {
			p.set(w.Key, w.Value)
		}
	case w.Ephemeral:
		p.createWithAncestors(w.Key, w.Value, zk.FlagEphemeral)
	case stat != nil:
		p.set(w.Key, w.Value)
	default:
		p.createWithAncestors(w.Key, w.Value, zk.FlagPersistent)
	}
	p.last = append(p.last, len(p.ops)-1)
}

func (p *plan) createWithAncestors(znode string, data []byte, flags int32) {
	if parent := path.Dir(znode); p.seen.stats[parent] == nil {
		p.createWithAncestors(parent, nil, zk.FlagPersistent)
	}
	p.create(znode, data, flags)
	p.seen.stats[znode] = new(zk.Stat)
}

func (p *plan) create(znode string, data []byte, flags int32) {
	p.add(&zk.CreateRequest{Path: znode, Data: data, Acl: p.acl(znode), Flags: flags}, znode, data)
	p.bytes += createBytes - opBytes
}

func (p *plan) set(znode string, data []byte) {
	p.add(&zk.SetDataRequest{Path: znode, Data: data, Version: anyVersion}, znode, data)
}

func (p *plan) delete(znode string) {
	p.add(&zk.DeleteRequest{Path: znode, Version: anyVersion}, znode, nil)
}

func (p *plan) add(op any, znode string, data []byte) {
	p.ops = append(p.ops, op)
	p.bytes += opBytes + len(znode) + len(data)
}

// versions returns what each write left, given the multi's results.
func (p *plan) versions(results []zk.MultiResponse) []controller.Version {
	versions := make([]controller.Version, len(p.last))
	for i, op := range p.last {
		switch {
		case op < 0:
		case results[op].Stat != nil:
			versions[i] = version(results[op].Stat)
		default:
			versions[i] = version(new(zk.Stat)) // newly created
		}
	}
	return versions
}
