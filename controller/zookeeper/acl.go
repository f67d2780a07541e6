package zookeeper

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/go-zookeeper/zk"

	"github.com/brokerkit/brokerkit/controller/internal/fanout"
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

// isOpen reports whether a znode's list gives strangers more than [Store.aclOf] would. A list that
// does not is left alone, since an operator may have written it.
func (s *Store) isOpen(znode string, list []zk.ACL) bool {
	allowed := int32(zk.PermRead)
	if s.isSecret(znode) {
		allowed = 0
	}
	return slices.ContainsFunc(list, func(entry zk.ACL) bool { return entry.Scheme == "world" && entry.Perms&^allowed != 0 })
}

// secureExisting closes the znodes that were created before the store had a user.
//
// It goes from the top down, so that no open znode can be added behind it. The root alone comes
// last, and so marks the work as finished: an open that finds the root and its children closed
// looks no further.
func (s *Store) secureExisting(ctx context.Context, c *zk.Conn) error {
	root := s.znode("/")
	if err := catchUp(c); err != nil {
		return err
	}
	list, _, err := c.GetACL(root)
	if errors.Is(err, zk.ErrNoNode) {
		// Left to the first commit, it could be created by someone else meanwhile.
		return s.createRoot(ctx, c)
	} else if err != nil {
		return err
	}
	rootIsOpen := s.isOpen(root, list)
	top, err := s.topLevel(c, rootIsOpen)
	if err != nil {
		return err
	}
	if err := s.secureTrees(ctx, c, top, rootIsOpen); err != nil || !rootIsOpen {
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

// topLevel returns the root's children that are the store's. Without a Root, there may be others.
func (s *Store) topLevel(c *zk.Conn, rootIsOpen bool) (znodes []string, err error) {
	names, _, err := c.Children(s.znode("/"))
	if err != nil {
		return nil, err
	}
	own := append(controllercore.Roots(), path.Dir(controllercore.ClusterIDKey))
	for _, name := range names {
		switch key := "/" + name; {
		case s.cfg.Root != "" || slices.Contains(own, key):
			znodes = append(znodes, s.znode(key))
		case rootIsOpen && key != "/zookeeper":
			return nil, fmt.Errorf("the cluster has no root of its own, and anyone may change /, which it shares with %s: "+
				"close / with setAcl, or copy the cluster's metadata to a root", key)
		}
	}
	return znodes, nil
}

// secureTrees goes below a znode that is closed already only if thorough is set.
func (s *Store) secureTrees(ctx context.Context, c *zk.Conn, level []string, thorough bool) error {
	for ; len(level) > 0; thorough = true {
		children := make([][]string, len(level))
		err := fanout.Each(ctx, len(level), readWidth, func(i int) error {
			wasOpen, err := s.secureOne(c, level[i])
			if err == nil && (wasOpen || thorough) {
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

func (s *Store) secureOne(c *zk.Conn, znode string) (wasOpen bool, err error) {
	list, _, err := c.GetACL(znode)
	if err != nil || !s.isOpen(znode, list) {
		return false, err
	}
	_, err = c.SetACL(znode, s.aclOf(znode), -1)
	return true, err
}
