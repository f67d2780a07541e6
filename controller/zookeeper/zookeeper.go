// Package zookeeper is a [controller.Store] on Apache ZooKeeper.
//
// Each key is a znode below a root, and a commit is one multi, ZooKeeper's transaction. A store
// holds one shared connection for reads, watches and ordinary writes; when its ZooKeeper session
// expires, it starts another. Each [controller.Session] has a connection of its own, which ends
// with its one ZooKeeper session. The session's keys are that connection's ephemeral znodes.
package zookeeper

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/go-zookeeper/zk"
	"golang.org/x/sync/errgroup"

	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/controller/internal/changes"
	"github.com/brokerkit/brokerkit/internal/guard/guardnet"
	"github.com/brokerkit/brokerkit/internal/tlsclient"
)

const (
	// maxRequestsInFlight bounds a pipeline. By default a server stops reading its sockets when
	// 1,000 requests are outstanding.
	maxRequestsInFlight = 900
	// sharedTimeout is the session timeout of the shared connection. A server that
	// is silent for two thirds of it is given up for another.
	sharedTimeout = 9 * time.Second
)

// Config says how to reach ZooKeeper.
type Config struct {
	// Servers lists the ensemble, each as HOST:PORT or as HOST for port 2181. Names
	// are resolved at each connection.
	Servers []string
	// Root is put before every key, so that clusters can share servers. It is a
	// path such as "/brokerkit/orders", or empty. It is created when first needed.
	Root string
	// TLS, unless nil, secures the connections.
	TLS *tls.Config
	// Dial makes the connections, beneath TLS. Nil uses TCP.
	Dial func(ctx context.Context, network, addr string) (net.Conn, error)
	// Username and Password, if set, log in with the digest scheme. The store's znodes
	// can then be changed only by that user, and read by anyone unless they hold credentials.
	// Open restricts in the same way any that were created without a user.
	Username, Password string
}

// Store is a [controller.Store] on ZooKeeper. Brokers in one process may share it.
type Store struct {
	cfg     Config // its Root has no trailing slash
	shared  *conn
	watches *watchRegistry

	mu       sync.Mutex
	sessions map[controller.SessionID]*session // those not yet closed; nil after Close
}

var _ controller.Store = (*Store)(nil)

// Open connects to ZooKeeper, and waits until it answers or ctx ends.
func Open(ctx context.Context, cfg Config) (*Store, error) {
	if len(cfg.Servers) == 0 || slices.Contains(cfg.Servers, "") {
		return nil, errors.New("zookeeper: Servers must list at least one server, and no empty one")
	}
	root := strings.TrimSuffix(cfg.Root, "/")
	if err := controller.CheckKey(cmp.Or(root, "/")); err != nil || root == "/" {
		return nil, fmt.Errorf("zookeeper: root %q is not a path such as /brokerkit", cfg.Root)
	}
	if (cfg.Username == "") != (cfg.Password == "") {
		return nil, errors.New("zookeeper: a login needs both Username and Password")
	}
	cfg.Root = root
	cfg.Servers = slices.Clone(cfg.Servers)
	cfg.Dial = withTLS(guardnet.Dial(cfg.Dial), guardnet.TLS(cfg.TLS))
	s := &Store{cfg: cfg, watches: newWatchRegistry(), sessions: map[controller.SessionID]*session{}}
	var err error
	if s.shared, err = connect(ctx, cfg, sharedTimeout, s.watches); err != nil {
		return nil, err
	}
	if cfg.Username == "" {
		return s, nil
	}
	_, err = call(ctx, s.shared, "close the znodes to others", func(ctx context.Context, c *zk.Conn) (struct{}, error) {
		return struct{}{}, s.secureExisting(ctx, c)
	})
	if err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

// withTLS adds TLS to dial, unless config is nil. It completes the handshake as part of the dial,
// so that a refused certificate is reported as the reason that the dial failed.
func withTLS(dial guardnet.DialFunc, config *tls.Config) guardnet.DialFunc {
	if config == nil {
		return dial
	}
	return func(ctx context.Context, network, addr string) (net.Conn, error) {
		socket, err := dial(ctx, network, addr)
		if err != nil {
			return nil, err
		}
		conn := tlsclient.New(socket, addr, config)
		if err := conn.HandshakeContext(ctx); err != nil {
			_ = socket.Close()
			return nil, err
		}
		return conn, nil
	}
}

// Close ends every session and watch, and disconnects.
func (s *Store) Close() error {
	s.mu.Lock()
	sessions := s.sessions
	s.sessions = nil
	s.mu.Unlock()
	var closing sync.WaitGroup
	for _, session := range sessions {
		closing.Go(func() { _ = session.Close() })
	}
	s.shared.close(controller.ErrStoreClosed)
	closing.Wait()
	return nil
}

// znode returns the path of key on the servers.
func (s *Store) znode(key string) string { return path.Join(s.cfg.Root, key) }

// Get implements [controller.Store].
func (s *Store) Get(ctx context.Context, keys ...string) ([]controller.Entry, error) {
	for _, key := range keys {
		if err := controller.CheckKey(key); err != nil {
			return nil, fmt.Errorf("zookeeper: %w", err)
		}
	}
	keys = slices.Clone(keys) // the reads may outlast this call
	return call(ctx, s.shared, "get", func(ctx context.Context, c *zk.Conn) ([]controller.Entry, error) {
		if err := syncWithLeader(c); err != nil {
			return nil, err
		}
		return s.read(ctx, c, keys)
	})
}

// List implements [controller.Store].
func (s *Store) List(ctx context.Context, key string) ([]controller.Entry, error) {
	if err := controller.CheckKey(key); err != nil {
		return nil, fmt.Errorf("zookeeper: %w", err)
	}
	return call(ctx, s.shared, "list "+key, func(ctx context.Context, c *zk.Conn) ([]controller.Entry, error) {
		if err := syncWithLeader(c); err != nil {
			return nil, err
		}
		names, _, err := c.Children(s.znode(key))
		if err != nil && !errors.Is(err, zk.ErrNoNode) {
			return nil, err
		}
		entries, err := s.read(ctx, c, childKeys(key, names))
		return slices.DeleteFunc(entries, func(e controller.Entry) bool { return !e.Exists() }), err
	})
}

// syncWithLeader makes the reads that follow it current. Each server answers reads from
// its own copy, which may lag the leader's.
func syncWithLeader(c *zk.Conn) error {
	_, err := c.Sync("/")
	return err
}

// pipeline calls do for 0 to n-1 concurrently, so that many requests cost few round trips. It
// starts no more calls after the first error or the end of ctx, and returns whichever came first
// once the calls under way have returned.
func pipeline(ctx context.Context, n int, do func(i int) error) error {
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(maxRequestsInFlight)
	for i := 0; i < n && groupCtx.Err() == nil; i++ {
		group.Go(func() error {
			if groupCtx.Err() != nil {
				return context.Cause(groupCtx)
			}
			err := do(i)
			return cmp.Or(context.Cause(ctx), err)
		})
	}
	return cmp.Or(group.Wait(), context.Cause(ctx))
}

// childKeys returns the sorted keys of the named children of key.
func childKeys(key string, names []string) []string {
	keys := make([]string, 0, len(names))
	for _, name := range names {
		if child := path.Join(key, name); changes.Covers(key, child) {
			keys = append(keys, child)
		}
	}
	slices.Sort(keys)
	return keys
}

// read gets the keys. It reports to the watchers any that it finds without a trigger: see watch.go.
func (s *Store) read(ctx context.Context, c *zk.Conn, keys []string) ([]controller.Entry, error) {
	entries := make([]controller.Entry, len(keys))
	err := pipeline(ctx, len(keys), func(i int) error {
		entries[i].Key = keys[i]
		znode := s.znode(keys[i])
		armed := s.watches.isArmed(znode)
		value, stat, err := c.Get(znode)
		if errors.Is(err, zk.ErrNoNode) {
			return nil
		} else if err != nil {
			return fmt.Errorf("%s: %w", keys[i], err)
		}
		if !armed {
			s.watches.reportUnarmed(znode)
		}
		entries[i].Value = value
		entries[i].Version = version(stat)
		entries[i].Session = controller.SessionID(stat.EphemeralOwner)
		return nil
	})
	if err != nil {
		return nil, err
	}
	return entries, nil
}

// version counts a znode's data versions from one, leaving zero for absence.
func version(stat *zk.Stat) controller.Version {
	if stat == nil {
		return controller.Absent
	}
	return controller.Version(uint32(stat.Version)) + 1
}
