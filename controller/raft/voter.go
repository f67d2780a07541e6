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
)

var errStopped = errors.New("the voter has stopped")

// A voter runs one node after another on its directory, and answers for them.
type voter struct {
	cfg    *Config
	self   Voter
	peers  *peers
	client *client // the Store's
	server *server
	nag    *nagger

	started chan struct{} // closed once the first node runs, or has failed to
	stop    context.CancelFunc
	done    chan error // the last node's error in closing its files
	// standing counts the elector's candidacies.
	standing atomic.Int32

	mu      sync.Mutex
	node    *node // nil while down
	down    error
	term    *term         // nil unless the node leads, and has applied all that came before
	changed chan struct{} // closed and replaced whenever term changes
}

// startVoter takes over l, unless it fails.
func startVoter(cfg *Config, c *client, l net.Listener) (*voter, error) {
	d, err := openDisk(cfg)
	switch damaged := errors.Is(err, boltfile.ErrDamaged); {
	case damaged && len(cfg.Voters) == 1:
		return nil, fmt.Errorf("%w; if there are other voters, list them, and this one will copy theirs; if not, restore a backup", err)
	case err != nil && !damaged:
		return nil, err
	}
	v := &voter{
		cfg: cfg, peers: c.peers, client: c, nag: newNagger(cfg.Logger),
		started: make(chan struct{}), done: make(chan error, 1), changed: make(chan struct{}),
	}
	v.self, _ = cfg.self()
	v.server = newServer(v)
	c.peers.own = v.server
	if err == nil {
		c.group = d.joined()
		cfg.Logger.Info("raft: the voter is starting", "voter", v.self.String(), "raft_id", d.RaftID, "has_state", d.joined() != "")
	}

	ctx, stop := context.WithCancel(context.Background())
	v.stop = stop
	go func() { v.done <- v.run(ctx, d, err) }()
	<-v.started
	v.server.serve(l)
	return v, nil
}

// run outlasts any failure of the disk. Meanwhile the Store is a client of the others.
// It is given either a disk or why there is none.
func (v *voter) run(ctx context.Context, d *disk, down error) error {
	for {
		if down != nil {
			if d = v.reopen(ctx, down); d == nil {
				return nil
			}
		}
		down = runNode(ctx, v, d)
		closeErr := d.close()
		if ctx.Err() != nil && !errors.As(down, new(*discard)) {
			return closeErr
		}
	}
}

// reopen returns the voter's files once they work, or new ones in their place. It returns nil if ctx ends.
func (v *voter) reopen(ctx context.Context, down error) *disk {
	if !errors.As(down, new(*discard)) {
		v.cfg.Logger.Error("raft: the voter has stopped, and will start again when its disk works or the others can refill it", "error", down)
	}
	for {
		v.setNode(nil, diskFailure(down))
		why, discarded := errors.AsType[*discard](down)
		if errors.Is(down, boltfile.ErrDamaged) && v.othersCommit(ctx, "", nil) == nil {
			why, discarded = &discard{label: labelDamaged, cause: down}, true
		}
		var err error
		if discarded {
			err = v.setAside(why)
		}
		if !discarded || err != nil {
			sleep(ctx, v.restartPause())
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
		v.nag.warn("raft: the voter cannot start again", "error", cmp.Or(err, down))
	}
}

// diskFailure is what a voter tells those who ask it.
func diskFailure(cause error) error {
	if errors.As(cause, new(*discard)) {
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
	v.node, v.down = n, down
}

// replaceTerm does nothing unless from is the present term.
func (v *voter) replaceTerm(from, to *term) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.term == from {
		close(v.changed)
		v.term, v.changed = to, make(chan struct{})
	}
}

// leading returns the present term, if any, and a channel that is closed when that changes.
func (v *voter) leading() (*term, <-chan struct{}) {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.term, v.changed
}

func (v *voter) answer(ctx context.Context, req *request) *reply {
	v.mu.Lock()
	n, t, err := v.node, v.term, v.down
	v.mu.Unlock()
	if n == nil {
		return failure(err)
	}
	n.judgeSelf(req.Group, req.From, req.Progress, req.Seen)
	older := n.meet(req.Group, req.Progress)
	if req.Op == opRaft && req.Raft != nil {
		n.meetClaim(req.Group, req.Raft.To)
	}
	var r *reply
	switch group := n.disk.joined(); {
	case req.Op == opStatus:
		r = &reply{Status: n.status(), Seen: n.disk.peerProgress.all()}
	case req.Group != "" && group != "" && req.Group != group:
		r = &reply{Unable: errOtherGroup.Error(), Group: group}
	case older != nil:
		err = fmt.Errorf("it will not hear from the sender: %w", older)
	case req.Op == opRaft:
		r, err = n.transport.receive(ctx, req)
	case t == nil || t.node != n || n.disk.older.Load():
		r = n.redirect()
	default:
		r, err = t.answer(ctx, req)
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
	if t, _ := v.leading(); t != nil {
		t.handOver(t.survey(), func(status) bool { return true })
	}
	v.server.close()
	v.stop()
	if err := <-v.done; err != nil {
		return fmt.Errorf("raft: close: %w", err)
	}
	return nil
}
