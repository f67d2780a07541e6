package zookeeper

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/go-zookeeper/zk"

	"github.com/brokerkit/brokerkit/internal/controllercore"
)

// aclOf returns the access list that a znode is given.
func (s *Store) aclOf(znode string) []zk.ACL {
	switch {
	case s.cfg.Username == "":
		return zk.WorldACL(zk.PermAll)
	case s.isSecret(znode):
		return zk.AuthACL(zk.PermAll)
	}
	return append(zk.AuthACL(zk.PermAll), zk.WorldACL(zk.PermRead)...)
}

func (s *Store) isSecret(znode string) bool {
	return strings.HasPrefix(znode, s.znode(controllercore.CredentialsDir)+"/")
}

// isExposed reports whether a znode's ACL gives anonymous clients more than [Store.aclOf] would. An
// ACL that does not is left alone, since an operator may have written it.
func (s *Store) isExposed(znode string, list []zk.ACL) bool {
	allowed := int32(zk.PermRead)
	if s.isSecret(znode) {
		allowed = 0
	}
	return slices.ContainsFunc(list, func(entry zk.ACL) bool { return entry.Scheme == "world" && entry.Perms&^allowed != 0 })
}

// secureExisting restricts the ACLs of the znodes that were created before the store had a user.
//
// It works from the top down, so that nobody can add an exposed znode beneath one that it has
// passed. The exception is the root, which comes last and so marks the work as finished: an Open
// that finds the root and its children restricted looks no further. The root's children are then
// checked once more, in case one was added meanwhile.
func (s *Store) secureExisting(ctx context.Context, c *zk.Conn) error {
	root := s.znode("/")
	if err := syncWithLeader(c); err != nil {
		return err
	}
	list, _, err := c.GetACL(root)
	if errors.Is(err, zk.ErrNoNode) {
		// If that were left to the first commit, someone else could create it first.
		return s.createRoot(ctx, c)
	} else if err != nil {
		return err
	}
	rootExposed := s.isExposed(root, list)
	top, err := s.topLevel(c, rootExposed)
	if err != nil {
		return err
	}
	if err := s.secureTrees(ctx, c, top, rootExposed); err != nil || !rootExposed {
		return err
	}
	if _, err := s.secureOne(c, root); err != nil {
		return err
	}
	if top, err = s.topLevel(c, false); err != nil {
		return err
	}
	return s.secureTrees(ctx, c, top, false)
}

// createRoot creates the root and its ancestors. If someone else gets there first, what they made
// is secured.
func (s *Store) createRoot(ctx context.Context, c *zk.Conn) error {
	znode := "/"
	for name := range strings.SplitSeq(s.cfg.Root[1:], "/") {
		znode = path.Join(znode, name)
		exists, _, err := c.Exists(znode)
		if err == nil && !exists {
			_, err = c.Create(znode, nil, 0, s.aclOf(znode))
		}
		if errors.Is(err, zk.ErrNodeExists) || err == nil && exists && znode == s.cfg.Root {
			return s.secureExisting(ctx, c)
		} else if err != nil {
			return fmt.Errorf("create %s: %w", znode, err)
		}
	}
	return nil
}

// topLevel returns those children of the root that belong to the store. With an empty Root, other
// programs' znodes may lie beside them.
func (s *Store) topLevel(c *zk.Conn, rootExposed bool) (znodes []string, err error) {
	names, _, err := c.Children(s.znode("/"))
	if err != nil {
		return nil, err
	}
	own := append(controllercore.Roots(), path.Dir(controllercore.ClusterIDKey))
	for _, name := range names {
		switch key := "/" + name; {
		case s.cfg.Root != "" || slices.Contains(own, key):
			znodes = append(znodes, s.znode(key))
		case rootExposed && key != "/zookeeper":
			return nil, fmt.Errorf("the cluster has no root of its own, and anyone may change /, which it shares with %s: "+
				"close / with setAcl, or copy the cluster's metadata to a root", key)
		}
	}
	return znodes, nil
}

// secureTrees secures the znodes of level and their descendants, a level at a time. Unless thorough
// is set, it skips the descendants of a first-level znode that is restricted already.
func (s *Store) secureTrees(ctx context.Context, c *zk.Conn, level []string, thorough bool) error {
	for ; len(level) > 0; thorough = true {
		children := make([][]string, len(level))
		err := pipeline(ctx, len(level), func(i int) error {
			wasExposed, err := s.secureOne(c, level[i])
			if err == nil && (wasExposed || thorough) {
				children[i], _, err = c.Children(level[i])
			}
			for j, name := range children[i] {
				children[i][j] = path.Join(level[i], name)
			}
			if err != nil && !errors.Is(err, zk.ErrNoNode) {
				return fmt.Errorf("%s: %w", level[i], err)
			}
			return nil
		})
		if err != nil {
			return err
		}
		level = slices.Concat(children...)
	}
	return nil
}

func (s *Store) secureOne(c *zk.Conn, znode string) (wasExposed bool, err error) {
	list, _, err := c.GetACL(znode)
	if err != nil || !s.isExposed(znode, list) {
		return false, err
	}
	_, err = c.SetACL(znode, s.aclOf(znode), -1)
	return true, err
}
