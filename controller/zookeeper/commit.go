package zookeeper

import (
	"bytes"
	"context"
	"errors"
	"math"
	"path"
	"slices"

	"github.com/go-zookeeper/zk"

	"github.com/brokerkit/brokerkit/controller"
)

// Commits. ZooKeeper has no put. A multi must say of each znode whether it is created or set,
// create every missing ancestor, and delete every descendant. So a commit is optimistic:
//  1. Read the state of the znodes concerned (readTree).
//  2. Plan a multi that is right if that state still holds, and fails if it does not (makePlan).
//  3. Send it. If it fails because someone else wrote meanwhile, start again.
//
// A commit that only updates, as in a failover, skips the first step: it assumes that its znodes
// exist, and takes one round trip. A delete with too many descendants for one packet first removes
// them in partial multis, each of which checks the commit's conditions.

const (
	// maxPacket is a little under the default of the server's jute.maxbuffer.
	maxPacket = 1<<20 - 1024
	// createBytes bounds the encoding of a create, and opBytes that of any other
	// operation, besides path and data.
	createBytes, opBytes = 72, 24
	// maxReplans bounds how often a commit is planned again because others wrote.
	maxReplans = 100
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
	txn = s.withZnodePaths(txn)
	return call(ctx, conn, "commit", func(ctx context.Context, c *zk.Conn) ([]controller.Version, error) {
		return commit(ctx, c, txn, s.aclOf)
	})
}

// withZnodePaths returns a deep copy of txn in which each key is replaced by its znode's path.
func (s *Store) withZnodePaths(txn controller.Txn) controller.Txn {
	txn.If, txn.Then = slices.Clone(txn.If), slices.Clone(txn.Then)
	for i, c := range txn.If {
		txn.If[i].Key = s.znode(c.Key)
	}
	for i, w := range txn.Then {
		txn.Then[i].Key = s.znode(w.Key)
		txn.Then[i].Value = bytes.Clone(w.Value)
	}
	return txn
}

func commit(ctx context.Context, c *zk.Conn, txn controller.Txn, acl func(znode string) []zk.ACL) ([]controller.Version, error) {
	seen, assumed := assumeTree(txn)
	for replans := 0; ; assumed = false {
		if !assumed {
			var err error
			if seen, err = readTree(ctx, c, txn); err != nil {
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
		case err == nil && p.partial: // go round again for the rest
		case err == nil:
			return p.versions(results), nil
		case !isStalePlan(err) || replans == maxReplans:
			return nil, err
		default:
			replans++
		}
	}
}

// isStalePlan reports whether a multi changed nothing because a znode was not as planned.
func isStalePlan(err error) bool {
	return errors.Is(err, zk.ErrNoNode) || errors.Is(err, zk.ErrNodeExists) ||
		errors.Is(err, zk.ErrBadVersion) || errors.Is(err, zk.ErrNotEmpty)
}

// A tree is what is believed of the znodes that a transaction concerns.
type tree struct {
	stats map[string]*zk.Stat // nil or missing where there is no znode
	// descendants lists what lies below the znodes to be deleted, children first.
	descendants []string
}

// assumeTree returns a tree in which txn's znodes all exist and its conditions hold. It returns
// false if txn does more than update, so that the real state must be read.
func assumeTree(txn controller.Txn) (tree, bool) {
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

// readTree reads the state of txn's znodes, their ancestors, and the descendants of
// those that it deletes.
func readTree(ctx context.Context, c *zk.Conn, txn controller.Txn) (tree, error) {
	seen := tree{stats: map[string]*zk.Stat{"/": nil}}
	znodes := []string{"/"}
	add := func(znode string) {
		for _, ok := seen.stats[znode]; !ok; _, ok = seen.stats[znode] {
			seen.stats[znode] = nil
			znodes = append(znodes, znode)
			znode = path.Dir(znode)
		}
	}
	for _, c := range txn.If {
		add(c.Key)
	}
	for _, w := range txn.Then {
		add(w.Key)
	}
	if err := syncWithLeader(c); err != nil {
		return tree{}, err
	}
	stats := make([]*zk.Stat, len(znodes))
	err := pipeline(ctx, len(znodes), func(i int) error {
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
	seen.descendants, err = listDescendants(ctx, c, parents)
	return seen, err
}

// listDescendants lists all that lies below the znodes of level, children first.
func listDescendants(ctx context.Context, c *zk.Conn, level []string) ([]string, error) {
	var all []string
	for len(level) > 0 {
		below := make([][]string, len(level))
		err := pipeline(ctx, len(level), func(i int) error {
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
