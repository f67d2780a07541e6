package raft

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/brokerkit/brokerkit/controller/internal/boltfile"
	"github.com/brokerkit/brokerkit/internal/syncx"
)

var errStopped = errors.New("the voter has stopped")

// A voter runs one node after another on its directory, and answers for them.
type voter struct {
	cfg      *Config
	self     Voter
	peers    *peers
	client   *client // the Store's
	server   *server
	warnings *throttledLogger

	started chan struct{} // closed once the first node runs, or has failed to
	stop    context.CancelFunc
	done    chan error // the last node's error in closing its files
	// candidacies counts the elector's candidacies.
	candidacies atomic.Int32

	mu         sync.Mutex
	node       *node // nil while down
	down       error
	leadership *leadership   // nil unless the node leads, and has applied all that came before
	changed    chan struct{} // closed and replaced whenever leadership changes
}

// startVoter takes over l, unless it fails.
func startVoter(cfg *Config, c *client, a *announcer, l net.Listener) (*voter, error) {
	d, err := openDisk(cfg)
	switch damaged := errors.Is(err, boltfile.ErrDamaged); {
	case damaged && len(cfg.Voters) == 1:
		return nil, fmt.Errorf("%w; if there are other voters, list them, and this one will copy theirs; if not, restore a backup", err)
	case err != nil && !damaged:
		return nil, err
	}
	v := &voter{
		cfg: cfg, peers: c.peers, client: c, warnings: newThrottledLogger(cfg.Logger),
		started: make(chan struct{}), done: make(chan error, 1), changed: make(chan struct{}),
	}
	v.self, _ = cfg.self()
	v.server = newServer(v, a)
	c.peers.own = v.server
	if err == nil {
		c.group = d.groupID()
		cfg.Logger.Info("raft: the voter is starting", "voter", v.self.String(), "raft_id", d.RaftID, "has_state", d.groupID() != "")
	}

	ctx, stop := context.WithCancel(context.Background())
	v.stop = stop
	go func() { v.done <- v.run(ctx, d, err) }()
	<-v.started
	v.server.serve(l)
	return v, nil
}

// run keeps a node running, and starts another after each failure of the disk. Meanwhile the Store
// is a client of the other voters. It is given either an open disk, or the error in opening it.
func (v *voter) run(ctx context.Context, d *disk, down error) error {
	for {
		if down != nil {
			d = v.reopen(ctx, down)
			if d == nil {
				return nil
			}
		}
		down = runNode(ctx, v, d)
		closeErr := d.close()
		if ctx.Err() != nil && !errors.As(down, new(*discardError)) {
			return closeErr
		}
	}
}

// reopen returns the voter's files once they work, or new ones in their place. It returns nil if ctx ends.
func (v *voter) reopen(ctx context.Context, down error) *disk {
	if !errors.As(down, new(*discardError)) {
		v.cfg.Logger.Error("raft: the voter has stopped, and will start again when its disk works or the others can refill it", "error", down)
	}
	for {
		v.setNode(nil, diskFailure(down))
		why, discarded := errors.AsType[*discardError](down)
		if errors.Is(down, boltfile.ErrDamaged) && v.othersCommit(ctx, "", nil) == nil {
			why, discarded = &discardError{label: labelDamaged, cause: down}, true
		}
		var err error
		if discarded {
			err = v.setAside(why)
		}
		if !discarded || err != nil {
			syncx.Sleep(ctx, v.restartPause())
		}
		if ctx.Err() != nil {
			return nil
		}
		if err == nil {
			d, err := openDisk(v.cfg)
			if err == nil {
				v.cfg.Logger.Info("raft: the voter is starting again", "raft_id", d.RaftID)
				return d
			}
			down = err
		}
		v.warnings.warn("raft: the voter cannot start again", "error", cmp.Or(err, down))
	}
}

// diskFailure is what a voter tells those who ask it.
func diskFailure(cause error) error {
	if errors.As(cause, new(*discardError)) {
		return fmt.Errorf("it is setting its files aside: %w", cause)
	}
	return fmt.Errorf("its disk has failed: %w", cause)
}

// restartPause is long enough for the others to elect one of themselves.
func (v *voter) restartPause() time.Duration { return 10 * v.cfg.ElectionTimeout }

func (v *voter) setNode(n *node, down error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.node == nil && v.down == nil {
		close(v.started)
	}
	v.node = n
	v.down = down
}

// replaceLeadership does nothing unless from is the current one.
func (v *voter) replaceLeadership(from, to *leadership) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.leadership == from {
		close(v.changed)
		v.leadership = to
		v.changed = make(chan struct{})
	}
}

// currentLeadership returns the current leadership, if any, and a channel that is closed when that changes.
func (v *voter) currentLeadership() (*leadership, <-chan struct{}) {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.leadership, v.changed
}

func (v *voter) answer(ctx context.Context, req *request) *reply {
	v.mu.Lock()
	n := v.node
	l := v.leadership
	err := v.down
	v.mu.Unlock()
	if n == nil {
		return failure(err)
	}
	n.checkOwnProgress(req.Group, req.From, req.Progress, req.Seen)
	older := n.observePeer(req.Group, req.Progress)
	if req.Op == opRaft && req.Raft != nil {
		n.observeRecipient(req.Group, req.Raft.To)
	}
	var r *reply
	switch group := n.disk.groupID(); {
	case req.Op == opStatus:
		r = &reply{Status: n.status(), Seen: n.disk.peerTracker.all()}
	case req.Group != "" && group != "" && req.Group != group:
		r = &reply{Unable: errOtherGroup.Error(), Group: group}
	case older != nil:
		err = fmt.Errorf("it will not hear from the sender: %w", older)
	case req.Op == opRaft:
		r, err = n.transport.receive(ctx, req)
	case l == nil || l.node != n || n.disk.older.Load():
		r = n.redirect()
	default:
		r, err = l.answer(ctx, req)
	}
	// This comes last, for the reply may rest on a write that was not made.
	if failed := n.disk.err(); failed != nil {
		err = diskFailure(failed)
	}
	if err != nil {
		return failure(err)
	}
	if req.Op == opStatus || req.Op == opRaft {
		r.Progress = n.progress()
	}
	return r
}

func (v *voter) close() error {
	if l, _ := v.currentLeadership(); l != nil {
		l.transferLeadership(l.probeMembers(), func(status) bool { return true })
	}
	v.server.close()
	v.stop()
	if err := <-v.done; err != nil {
		return fmt.Errorf("raft: close: %w", err)
	}
	return nil
}
