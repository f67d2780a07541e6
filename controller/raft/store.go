package raft

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync"
	"time"

	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/controller/internal/lease"
	"github.com/brokerkit/brokerkit/internal/guard/guardnet"
	"github.com/brokerkit/brokerkit/internal/slicex"
	"github.com/brokerkit/brokerkit/internal/syncx"
)

// Store is a [controller.Store] kept by the voters. A call that finds no leader
// fails with [ErrNoQuorum] when its context ends, or after the longer of ten
// seconds and twenty election timeouts.
//
// A Store closes itself on finding that the cluster which it has been using was superseded by
// [Recover], or was founded by mistake at the address of another's voter. Its calls then fail with
// an error that says so and wraps [controller.ErrStoreClosed]. Close it, and open another.
type Store struct {
	cfg    Config
	client *client
	voter  *voter // nil in a Store that is only a client

	sessions  lease.Sessions
	announcer *announcer

	closeOnce sync.Once
	closeErr  error
}

var _ controller.Store = (*Store)(nil)

// Open starts this broker's voter, if it is one, and returns once a leader answers.
// That takes a majority of the voters, and the first time all of them, so open them
// at once and not in turn. The context bounds only this call.
//
// Files in a later format are refused with brokerkit.ErrFormat, and left untouched.
// Damaged ones are set aside once the other voters have a leader, or refused if no other is listed.
func Open(ctx context.Context, cfg Config) (*Store, error) {
	_, isVoter := cfg.self()
	return open(ctx, cfg, isVoter)
}

// Connect is [Open] for a program that is never a voter. It ignores ID and Dir.
func Connect(ctx context.Context, cfg Config) (*Store, error) { return open(ctx, cfg, false) }

func open(ctx context.Context, cfg Config, isVoter bool) (*Store, error) {
	s, err := start(ctx, cfg, isVoter)
	if err != nil {
		return nil, fmt.Errorf("raft: %w", err)
	}
	for warnings := newThrottledLogger(s.cfg.Logger); ; {
		_, latest := s.client.call(ctx, request{Op: opHello}, 0)
		if latest == nil {
			return s, nil
		}
		if errors.Is(latest, ErrDenied) {
			return nil, errors.Join(fmt.Errorf("raft: open: %w", latest), s.Close())
		}
		if err == nil || errors.Is(latest, ErrNoQuorum) {
			err = latest
		}
		if !syncx.Sleep(ctx, s.cfg.retryPause()) {
			if !errors.Is(err, ctx.Err()) {
				err = fmt.Errorf("%w: %w", ctx.Err(), err)
			}
			return nil, errors.Join(fmt.Errorf("raft: open: %w", err), s.Close())
		}
		warnings.warn("raft: waiting for the voters", "error", err)
		lacksSecurity := strings.Contains(err.Error(), errNoLogins.Error()) || strings.Contains(err.Error(), tls.RecordHeaderError{Msg: "first record"}.Error())
		if lacksSecurity {
			warnings.warn("raft: some voters have no TLS or logins yet: to turn those on, first restart each voter with a trusted network (?trusted-network=true)")
		}
	}
}

// start returns a Store that may have no leader yet.
func start(ctx context.Context, cfg Config, isVoter bool) (_ *Store, err error) {
	cfg.Listener = guardnet.Listener(cfg.Listener)
	defer func() {
		if cfg.Listener != nil && err != nil {
			_ = cfg.Listener.Close()
		}
	}()
	cfg, err = cfg.complete()
	switch {
	case err != nil:
		return nil, err
	case isVoter && cfg.Dir == "":
		return nil, fmt.Errorf("%d is a voter, and has no directory", cfg.ID)
	case !isVoter && cfg.Listener != nil:
		return nil, fmt.Errorf("there is a listener, but %d is not a voter", cfg.ID)
	}
	s := &Store{cfg: cfg}
	s.client = &client{cfg: &s.cfg, peers: newPeers(&s.cfg)}
	s.client.alive, s.client.stop = context.WithCancelCause(context.Background())
	s.announcer = newAnnouncer(s.client, &s.sessions)
	if isVoter {
		self, _ := cfg.self()
		if err := cfg.checkVoterSecurity(ctx, self.Addr); err != nil {
			return nil, err
		}
		if cfg.Listener == nil {
			if cfg.Listener, err = new(net.ListenConfig).Listen(ctx, "tcp", self.Addr); err != nil {
				return nil, fmt.Errorf("open the port of voter %d: %w", cfg.ID, err)
			}
		}
		if s.voter, err = startVoter(&s.cfg, s.client, s.announcer, cfg.Listener); err != nil {
			return nil, err
		}
		s.announcer.announce(self.Addr)
	}
	return s, nil
}

// Close ends the Store's sessions and watches, and stops its voter, which first hands
// over if it leads. Without a quorum it waits for neither beyond a few seconds.
func (s *Store) Close() error {
	s.closeOnce.Do(func() {
		s.sessions.Close()
		s.client.stop(controller.ErrStoreClosed)
		s.announcer.wait()
		if s.voter != nil {
			s.closeErr = s.voter.close()
		}
		s.client.peers.close()
	})
	return s.closeErr
}

// limits keep an entry small enough that replicating it delays little else.
var limits = controller.Limits{Conditions: 1 << 10, Writes: 1 << 13, Bytes: 1 << 20, Overhead: 16}

// Limits implements [controller.Store].
func (s *Store) Limits() controller.Limits { return limits }

// call is for a request that the leader answers at once.
func (s *Store) call(ctx context.Context, what string, req request) (*reply, error) {
	err := checkKeys(req.Keys...)
	if err == nil {
		var r *reply
		if r, err = s.client.call(ctx, req, req.Commit.extraTimeout()); err == nil {
			return r, nil
		}
	}
	return nil, fmt.Errorf("raft: %s: %w", what, err)
}

// extraTimeout keeps a large commit from being sent again just for being slow, which would
// put a second copy through the log. It is carried to the leader, and then to the rest.
func (c *commit) extraTimeout() time.Duration {
	if c == nil {
		return 0
	}
	size := 0
	for _, w := range c.Then {
		size += len(w.Key) + len(w.Value) + limits.Overhead
	}
	return 2 * transferTime(size)
}

func checkKeys(keys ...string) error {
	for _, key := range keys {
		if err := controller.CheckKey(key); err != nil {
			return err
		}
	}
	return nil
}

// Get implements [controller.Store]. The entries are a snapshot.
func (s *Store) Get(ctx context.Context, keys ...string) ([]controller.Entry, error) {
	entries, err := s.read(ctx, request{Op: opGet, Keys: keys})
	if err == nil && len(entries) != len(keys) {
		return nil, fmt.Errorf("raft: read: the leader gave %d entries for %d keys", len(entries), len(keys))
	}
	return entries, err
}

// List implements [controller.Store].
func (s *Store) List(ctx context.Context, key string) ([]controller.Entry, error) {
	return s.read(ctx, request{Op: opList, Keys: []string{key}})
}

func (s *Store) read(ctx context.Context, req request) ([]controller.Entry, error) {
	r, err := s.call(ctx, "read", req)
	if err != nil {
		return nil, err
	}
	return slicex.Map(r.Entries, func(e entry) controller.Entry { return controller.Entry(e) }), nil
}

// Commit implements [controller.Store]. It follows a change of leader, and takes
// effect once however often it has to be sent.
func (s *Store) Commit(ctx context.Context, txn controller.Txn) ([]controller.Version, error) {
	if err := limits.Check(txn); err != nil {
		return nil, err
	}
	r, err := s.call(ctx, "nothing was written", request{Op: opHello})
	if err != nil {
		return nil, err
	}
	if txn.Session != 0 && !s.sessions.Live(txn.Session) {
		return nil, controller.ErrSessionLost
	}
	const unsure = "the commit may or may not take effect"
	r, err = s.call(ctx, unsure, request{Op: opCommit, Commit: newCommit(rand.Text(), r.Outcome.Index, txn)})
	switch {
	case err != nil:
		return nil, err
	case r.Outcome.Forgotten:
		return nil, fmt.Errorf("raft: %s: it was delayed behind %d others", unsure, maxCommitRecords)
	case r.Outcome.SessionLost:
		return nil, controller.ErrSessionLost
	case r.Outcome.Conflict != "":
		return nil, fmt.Errorf("%w: %s", controller.ErrConflict, r.Outcome.Conflict)
	}
	return slicex.Map(txn.Then, func(w controller.Write) controller.Version {
		if w.Delete {
			return controller.Absent
		}
		return controller.Version(r.Outcome.Index)
	}), nil
}

// Watch implements [controller.Store]. It is a long poll of the leader. It remembers the
// log index that it has reached, so under a new leader it carries on without missing a change.
func (s *Store) Watch(ctx context.Context, key string, changed func(controller.WatchEvent)) error {
	if err := checkKeys(key); err != nil {
		return fmt.Errorf("raft: watch: %w", err)
	}
	req := request{Op: opWatch, Keys: []string{key}, Timeout: 10 * s.cfg.ElectionTimeout}
	for {
		r, err := s.client.call(ctx, req, req.Timeout)
		switch {
		case errors.Is(err, controller.ErrStoreClosed):
			return err
		case ctx.Err() != nil:
			return ctx.Err()
		case err != nil:
			syncx.Sleep(ctx, s.cfg.retryPause())
			continue
		}
		req.After = max(req.After, r.Outcome.Index)
		if r.Resync || len(r.Keys) > 0 {
			changed(controller.WatchEvent{Resync: r.Resync, Keys: r.Keys})
		}
	}
}
