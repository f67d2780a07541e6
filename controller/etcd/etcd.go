// Package etcd is a [controller.Store] on etcd 3.4 or later.
//
// Each key is an etcd key below a root, its version is its mod revision, and a session is a lease.
// A commit is one etcd transaction. The server by default allows 128 operations in one, so a commit
// with more groups its writes into nested transactions, and thousands fit.
package etcd

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"

	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/controller/internal/changes"
	"github.com/brokerkit/brokerkit/controller/internal/lease"
	"github.com/brokerkit/brokerkit/internal/guard/guardnet"
)

const (
	// maxOps is the default of etcd's --max-txn-ops. A nested transaction may have only maxOps less
	// the length of its parent's longest list, so each of our two levels takes half.
	maxOps = 128
	// maxReadsInFlight is how many transactions, each of up to maxOps reads, are sent at once.
	maxReadsInFlight = 64
	// grpcWindowBytes is how much a server may send unacknowledged. With gRPC's default of 64 KiB,
	// a new controller would take a round trip for every few hundred partitions that it loads.
	grpcWindowBytes = 16 << 20
	// requestTimeout bounds each request, which would otherwise wait out an outage.
	requestTimeout = 10 * time.Second
)

// Config says how to reach etcd.
type Config struct {
	// Endpoints lists the servers, each as HOST:PORT or as a URL.
	Endpoints []string
	// Root is put before every key, so that clusters can share servers. It is a
	// path such as "/brokerkit/orders", or empty.
	Root string
	// TLS, unless nil, secures the connections.
	TLS *tls.Config
	// Username and Password name an etcd user who may read and write below Root.
	Username, Password string
}

// Store is a [controller.Store] on etcd. Brokers in one process may share it.
type Store struct {
	client *clientv3.Client
	root   string // has no trailing slash
	// alive ends when Close begins.
	alive context.Context
	stop  context.CancelCauseFunc

	sessions  lease.Sessions
	closeOnce func() error
}

var _ controller.Store = (*Store)(nil)

// Open connects to etcd, and waits until it answers or ctx ends.
func Open(ctx context.Context, cfg Config) (*Store, error) {
	if len(cfg.Endpoints) == 0 || slices.Contains(cfg.Endpoints, "") {
		return nil, errors.New("etcd: Endpoints must list at least one server, and no empty one")
	}
	root := strings.TrimSuffix(cfg.Root, "/")
	if err := controller.CheckKey(cmp.Or(root, "/")); err != nil || root == "/" {
		return nil, fmt.Errorf("etcd: root %q is not a path such as /brokerkit", cfg.Root)
	}
	if err := cfg.checkSecurity(); err != nil {
		return nil, fmt.Errorf("etcd: %w", err)
	}
	s := &Store{root: root}
	failure := new(lastFailure)
	s.closeOnce = sync.OnceValue(s.close)
	var err error
	if s.client, err = connect(ctx, cfg, failure); err != nil {
		return nil, fmt.Errorf("etcd: connect to %s: %w", strings.Join(cfg.Endpoints, ","), failure.annotate(err))
	}
	s.alive, s.stop = context.WithCancelCause(context.Background())
	_, err = s.client.Get(ctx, root+"/", clientv3.WithCountOnly())
	if err == nil {
		err = s.checkLogin(ctx, cfg)
	}
	if err != nil {
		_ = s.Close()
		return nil, fmt.Errorf("etcd: connect to %s: %w", strings.Join(cfg.Endpoints, ","), failure.annotate(err))
	}
	return s, nil
}

// connect returns a client. ctx bounds only logging in; the client outlives it.
func connect(ctx context.Context, cfg Config, failure *lastFailure) (*clientv3.Client, error) {
	clientCtx, abort := context.WithCancel(context.Background())
	defer context.AfterFunc(ctx, abort)()
	client, err := clientv3.New(clientv3.Config{
		Context:              clientCtx,
		Endpoints:            slices.Clone(cfg.Endpoints),
		TLS:                  guardnet.TLS(cfg.TLS),
		Username:             cfg.Username,
		Password:             cfg.Password,
		Logger:               zap.NewNop(),
		DialKeepAliveTime:    10 * time.Second, // the least that gRPC allows
		DialKeepAliveTimeout: 5 * time.Second,
		DialOptions: []grpc.DialOption{
			// By default gRPC waits up to two minutes to redial after a long outage.
			grpc.WithConnectParams(grpc.ConnectParams{
				Backoff:           backoff.Config{BaseDelay: 50 * time.Millisecond, Multiplier: 1.6, Jitter: 0.2, MaxDelay: time.Second},
				MinConnectTimeout: 5 * time.Second,
			}),
			grpc.WithInitialWindowSize(grpcWindowBytes), grpc.WithInitialConnWindowSize(grpcWindowBytes),
			grpc.WithChainUnaryInterceptor(failure.intercept),
		},
	})
	if err != nil {
		abort()
		return nil, cmp.Or(ctx.Err(), err)
	}
	return client, nil
}

// Close ends every session and watch, and disconnects.
func (s *Store) Close() error { return s.closeOnce() }

func (s *Store) close() error {
	s.stop(controller.ErrStoreClosed)
	s.sessions.Close()
	if err := s.client.Close(); err != nil {
		return fmt.Errorf("etcd: close: %w", err)
	}
	return nil
}

// request runs do under requestTimeout. Its error tells a closed store, a cancelled caller and a
// silent server apart; what names the request in it.
func (s *Store) request(ctx context.Context, what string, do func(context.Context) error) error {
	if err := cmp.Or(context.Cause(s.alive), ctx.Err()); err != nil {
		return err
	}
	bounded, cancel := context.WithTimeout(clientv3.WithRequireLeader(ctx), requestTimeout)
	defer cancel()
	err := do(bounded)
	switch {
	case err == nil:
		return nil
	case s.alive.Err() != nil:
		return controller.ErrStoreClosed
	case ctx.Err() == nil && bounded.Err() != nil:
		return fmt.Errorf("etcd: %s: no answer from %s in %v", what, strings.Join(s.client.Endpoints(), ","), requestTimeout)
	}
	return fmt.Errorf("etcd: %s: %w", what, cmp.Or(ctx.Err(), err))
}

// Limits implements [controller.Store]. It fits etcd's defaults of 128 operations
// and 1.5 MiB for a request.
func (s *Store) Limits() controller.Limits {
	return controller.Limits{
		Conditions: maxOps / 2,
		Writes:     maxOps / 2 * maxOps / 2 / 2, // a delete takes two operations
		Bytes:      1 << 20,
		Overhead:   32 + len(s.root),
	}
}

// Get implements [controller.Store].
func (s *Store) Get(ctx context.Context, keys ...string) ([]controller.Entry, error) {
	entries := make([]controller.Entry, len(keys))
	reads := make([]clientv3.Op, len(keys))
	for i, key := range keys {
		if err := controller.CheckKey(key); err != nil {
			return nil, fmt.Errorf("etcd: %w", err)
		}
		entries[i].Key = key
		reads[i] = clientv3.OpGet(s.root + key)
	}
	batches := slices.Collect(slices.Chunk(reads, maxOps))
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(maxReadsInFlight)
	for i, batch := range batches {
		group.Go(func() error {
			if groupCtx.Err() != nil {
				return context.Cause(groupCtx) // another batch has failed, or ctx has ended
			}
			err := s.readBatch(ctx, batch, entries[i*maxOps:])
			return cmp.Or(context.Cause(ctx), err)
		})
	}
	if err := cmp.Or(group.Wait(), context.Cause(ctx)); err != nil {
		return nil, err
	}
	return entries, nil
}

// readBatch makes the reads in one transaction. If read i finds its key, it sets entries[i].
func (s *Store) readBatch(ctx context.Context, reads []clientv3.Op, entries []controller.Entry) error {
	return s.request(ctx, "get", func(ctx context.Context) error {
		resp, err := s.client.Txn(ctx).Then(reads...).Commit()
		if err != nil {
			return err
		}
		for i, read := range resp.Responses {
			for _, kv := range read.GetResponseRange().GetKvs() {
				entries[i] = s.entry(kv)
			}
		}
		return nil
	})
}

// List implements [controller.Store].
func (s *Store) List(ctx context.Context, key string) ([]controller.Entry, error) {
	if err := controller.CheckKey(key); err != nil {
		return nil, fmt.Errorf("etcd: %w", err)
	}
	var children []controller.Entry
	err := s.request(ctx, "list "+key, func(ctx context.Context) error {
		resp, err := s.client.Get(ctx, s.childPrefix(key), clientv3.WithPrefix())
		if err != nil {
			return err
		}
		for _, kv := range resp.Kvs {
			if entry := s.entry(kv); entry.Key != key && changes.Covers(key, entry.Key) {
				children = append(children, entry)
			}
		}
		return nil
	})
	return children, err
}

// childPrefix returns the prefix of the etcd keys that lie below key.
func (s *Store) childPrefix(key string) string { return s.root + strings.TrimSuffix(key, "/") + "/" }

func (s *Store) entry(kv *mvccpb.KeyValue) controller.Entry {
	return controller.Entry{
		Key:     strings.TrimPrefix(string(kv.Key), s.root),
		Value:   kv.Value,
		Version: controller.Version(kv.ModRevision),
		Session: controller.SessionID(kv.Lease),
	}
}

// Commit implements [controller.Store].
func (s *Store) Commit(ctx context.Context, txn controller.Txn) ([]controller.Version, error) {
	if err := cmp.Or(s.Limits().Check(txn), context.Cause(s.alive)); err != nil {
		return nil, err
	}
	if txn.Session != 0 && !s.sessions.Live(txn.Session) {
		return nil, controller.ErrSessionLost
	}
	conditions := make([]clientv3.Cmp, len(txn.If))
	for i, c := range txn.If {
		conditions[i] = clientv3.Compare(clientv3.ModRevision(s.root+c.Key), "=", int64(c.Version))
	}
	var resp *clientv3.TxnResponse
	err := s.request(ctx, "commit", func(ctx context.Context) (err error) {
		resp, err = s.client.Txn(ctx).If(conditions...).Then(s.operations(txn)...).Commit()
		return err
	})
	switch {
	case errors.Is(err, rpctypes.ErrLeaseNotFound):
		return nil, controller.ErrSessionLost
	case err != nil:
		return nil, err
	case !resp.Succeeded:
		return nil, controller.ErrConflict
	}
	versions := make([]controller.Version, len(txn.Then))
	for i, w := range txn.Then {
		if !w.Delete {
			versions[i] = controller.Version(resp.Header.Revision)
		}
	}
	return versions, nil
}

// operations returns txn's writes, nested when they are many.
func (s *Store) operations(txn controller.Txn) []clientv3.Op {
	var ops []clientv3.Op
	for _, w := range txn.Then {
		switch {
		case w.Delete:
			ops = append(ops, clientv3.OpDelete(s.childPrefix(w.Key), clientv3.WithPrefix()), clientv3.OpDelete(s.root+w.Key))
		case w.Ephemeral:
			ops = append(ops, clientv3.OpPut(s.root+w.Key, string(w.Value), clientv3.WithLease(clientv3.LeaseID(txn.Session))))
		default:
			ops = append(ops, clientv3.OpPut(s.root+w.Key, string(w.Value)))
		}
	}
	if len(ops) <= maxOps {
		return ops
	}
	var nested []clientv3.Op
	for group := range slices.Chunk(ops, maxOps/2) {
		nested = append(nested, clientv3.OpTxn(nil, group, nil))
	}
	return nested
}
