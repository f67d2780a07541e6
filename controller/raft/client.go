package raft

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/internal/syncx"
)

// ErrNoQuorum is wrapped by the error of a call that no leader answered. The rest of
// the error says what each voter did.
var ErrNoQuorum = errors.New("no quorum of voters is reachable")

// ErrDenied is wrapped by the error of [Connect] when every voter refuses its TLS settings or its login.
var ErrDenied = errors.New("no voter lets this store in")

// A client sends requests to whichever voter leads.
type client struct {
	cfg   *Config
	peers *peers
	// alive ends with the error that every call then returns.
	alive context.Context
	stop  context.CancelCauseFunc

	mu    sync.Mutex
	group string   // empty until known; no other group is listened to afterwards
	addrs []string // the voters as the leader last gave them
	route *route   // to the voter that last answered as leader
}

// A route ends when another voter answers as leader, which frees the calls that
// still wait on this one.
type route struct {
	addr    string
	current context.Context
	end     context.CancelFunc
	doubted bool // set if the last try failed; guarded by client.mu
}

// call sends req until a leader answers, which may hold it for that long on purpose.
func (c *client) call(parent context.Context, req request, hold time.Duration) (*reply, error) {
	ctx, cancel := syncx.JoinContext(parent, c.alive)
	defer cancel()
	ctx, cancel = context.WithTimeout(ctx, c.cfg.quorumWait()+hold)
	defer cancel()

	reasons := map[string]error{}
	for patience := c.cfg.patience(); ctx.Err() == nil; sleep(ctx, c.cfg.retryPause()) {
		req.Wait = patience + hold
		queue, tried := c.candidates(), map[string]bool{}
		foreign, denied := 0, 0
		for len(queue) > 0 && ctx.Err() == nil {
			addr := queue[0]
			if queue = queue[1:]; tried[addr] {
				continue
			}
			tried[addr] = true
			r, err := c.try(ctx, addr, req)
			if err == nil || errors.As(err, &refusal{}) {
				return r, err
			}
			// A try that the deadline cut short says nothing. A dialer can see that before ctx does.
			if deadline, _ := ctx.Deadline(); ctx.Err() == nil && time.Now().Before(deadline) || reasons[addr] == nil {
				reasons[addr] = err
			}
			if r != nil && r.Unable == errOtherGroup.Error() {
				foreign++
			}
			if isTurnedAway(err) {
				denied++
			}
			if r != nil && r.Leader != "" {
				queue = append([]string{r.Leader}, queue...)
			}
			if errors.Is(err, errSilent) && req.Op != opRenew { // it may only have a slow disk
				patience = min(2*patience, c.cfg.quorumWait())
			}
		}
		if denied > 0 && denied == len(tried) && len(queue) == 0 && req.Op == opHello {
			return nil, fmt.Errorf("%w (%s)", ErrDenied, describeReasons(reasons))
		}
		if foreign > 0 && foreign == len(tried) && len(queue) == 0 {
			c.abandonIfUsed(errVotersReplaced)
		}
	}
	return nil, c.gaveUp(parent, reasons)
}

func (c *client) gaveUp(ctx context.Context, reasons map[string]error) error {
	if c.alive.Err() != nil {
		return context.Cause(c.alive)
	}
	if len(reasons) == 0 && ctx.Err() != nil {
		return ctx.Err()
	}
	err := fmt.Errorf("%w (%s)", ErrNoQuorum, describeReasons(reasons))
	if ctx.Err() != nil {
		return fmt.Errorf("%w: %w", ctx.Err(), err)
	}
	return err
}

func describeReasons(byAddr map[string]error) string {
	told := convert(slices.Sorted(maps.Keys(byAddr)), func(addr string) string { return addr + ": " + byAddr[addr].Error() })
	return strings.Join(told, "; ")
}

// changeGroup follows the cluster to another group, unless a leader of the old one has
// answered. Its versions and sessions mean nothing in the new, and whatever was built on them
// may be ahead of it, so then the client stops.
func (c *client) changeGroup(group string, why error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.group == group || supersedes(c.group, group):
	case c.route == nil:
		c.group = group
	default:
		c.abandon(why)
	}
}

// abandonIfUsed stops a client that a leader has answered.
func (c *client) abandonIfUsed(why error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.route != nil {
		c.abandon(why)
	}
}

func (c *client) abandon(why error) {
	c.stop(fmt.Errorf("%w, and must be opened again: %w", controller.ErrStoreClosed, why))
}

// candidates returns where to ask, in order, with repeats.
func (c *client) candidates() []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	var addrs []string
	if c.route != nil && !c.route.doubted {
		addrs = append(addrs, c.route.addr)
	}
	if c.peers.own != nil {
		addrs = append(addrs, c.peers.own.voter.self.Addr)
	}
	addrs = slices.Concat(addrs, c.addrs, convert(c.cfg.Voters, func(v Voter) string { return v.Addr }))
	if c.route != nil && c.route.doubted {
		addrs = append(slices.DeleteFunc(addrs, func(addr string) bool { return addr == c.route.addr }), c.route.addr)
	}
	return addrs
}

func (c *client) try(parent context.Context, addr string, req request) (*reply, error) {
	ctx, cancel := context.WithTimeout(parent, req.Wait)
	defer cancel()
	c.mu.Lock()
	if req.Group = c.group; c.route != nil && c.route.addr == addr {
		defer context.AfterFunc(c.route.current, cancel)()
	}
	c.mu.Unlock()

	r, err := c.peers.ask(ctx, addr, &req)
	if r != nil && supersedes(r.Group, req.Group) {
		c.changeGroup(r.Group, errSuperseded)
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	same := c.route != nil && c.route.addr == addr
	if err != nil {
		if same && !errors.Is(parent.Err(), context.Canceled) {
			c.route.doubted = true
		}
		return r, err
	}
	if c.group != "" && c.group != r.Group {
		return nil, errOtherGroup
	}
	if !same {
		if c.route != nil {
			c.route.end()
		}
		c.route = &route{addr: addr}
		c.route.current, c.route.end = context.WithCancel(c.alive)
	}
	c.group, c.addrs, c.route.doubted = r.Group, r.Addrs, false
	return r, nil
}
