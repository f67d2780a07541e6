package raft

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

var errStopped = errors.New("the voter has stopped")

// A voter runs one node after another on its directory, and answers for them.
type voter struct {
	cfg    *Config
	self   Voter
	peers  *peers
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

// startVoter takes over d and l.
func startVoter(cfg *Config, p *peers, d *disk, l net.Listener) *voter {
	v := &voter{
		cfg: cfg, peers: p, nag: newNagger(cfg.Logger),
		started: make(chan struct{}), done: make(chan error, 1), changed: make(chan struct{}),
	}
	v.self, _ = cfg.self()
	v.server = newServer(v)
	p.own = v.server
	cfg.Logger.Info("raft: the voter is starting", "voter", v.self.String(), "raft_id", d.RaftID, "has_state", d.joined() != "")

	ctx, stop := context.WithCancel(context.Background())
	v.stop = stop
	go func() { v.done <- v.run(ctx, d) }()
	<-v.started
	v.server.serve(l)
	return v
}

// run outlasts any failure of the disk. Meanwhile the Store is a client of the others.
func (v *voter) run(ctx context.Context, d *disk) error {
	for {
		err := runNode(ctx, v, d)
		closeErr := d.close()
		if ctx.Err() != nil {
			return closeErr
		}
		v.cfg.Logger.Error("raft: the voter has stopped, and will start again when its disk works", "error", err)
		for err != nil {
			v.setNode(nil, fmt.Errorf("its disk has failed: %w", err))
			if !sleep(ctx, v.restartPause()) {
				return nil
			}
			if d, err = openDisk(v.cfg); err != nil {
				v.nag.warn("raft: the voter cannot start again", "error", err)
			}
		}
		v.cfg.Logger.Info("raft: the voter is starting again", "raft_id", d.RaftID)
	}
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
	var r *reply
	switch group := n.disk.joined(); {
	case req.Op == opStatus:
		r = &reply{Status: n.status()}
	case req.Group != "" && group != "" && req.Group != group:
		err = errOtherGroup
	case req.Op == opRaft:
		r, err = n.transport.receive(ctx, req)
	case t == nil || t.node != n:
		r = n.redirect()
	default:
		r, err = t.answer(ctx, req)
	}
	// This comes last, for the reply may rest on a write that was not made.
	if failed := n.disk.err(); failed != nil {
		err = fmt.Errorf("its disk has failed: %w", failed)
	}
	if err != nil {
		return failure(err)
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
