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
	"github.com/brokerkit/brokerkit/internal/slicex"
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
	group string       // empty until known; no other group is listened to afterwards
	addrs []string     // the voters as the leader last gave them
	route *leaderRoute // to the voter that last answered as leader
}

// A leaderRoute is the voter that last answered as leader. Its context ends when another voter
// answers as leader, which cancels the calls that still wait on this one.
type leaderRoute struct {
	addr          string
	current       context.Context
	end           context.CancelFunc
	lastTryFailed bool // set if the last try failed; guarded by client.mu
}

// call sends req to one voter after another until a leader answers. extraWait is how long the
// leader may take beyond the usual timeout, as it does for a long poll.
func (c *client) call(parent context.Context, req request, extraWait time.Duration) (*reply, error) {
	ctx, cancel := syncx.JoinContext(parent, c.alive)
	defer cancel()
	ctx, cancel = context.WithTimeout(ctx, c.cfg.quorumWait()+extraWait)
	defer cancel()

	reasons := map[string]error{}
	for timeout := c.cfg.requestTimeout(); ctx.Err() == nil; syncx.Sleep(ctx, c.cfg.retryPause()) {
		req.Wait = timeout + extraWait
		queue := c.candidates()
		tried := map[string]bool{}
		inOtherGroup, denied := 0, 0
		for len(queue) > 0 && ctx.Err() == nil {
			addr := queue[0]
			queue = queue[1:]
			if tried[addr] {
				continue
			}
			tried[addr] = true
			r, err := c.try(ctx, addr, req)
			if err == nil || errors.As(err, &refusalError{}) {
				return r, err
			}
			// A try that the call's deadline cut short must not replace an earlier, real reason.
			// The clock is read too, since a dialer can see the deadline pass before ctx does.
			if deadline, _ := ctx.Deadline(); ctx.Err() == nil && time.Now().Before(deadline) || reasons[addr] == nil {
				reasons[addr] = err
			}
			if r != nil && r.Unable == errOtherGroup.Error() {
				inOtherGroup++
			}
			if isSecurityRefusal(err) {
				denied++
			}
			if r != nil && r.Leader != "" {
				queue = append([]string{r.Leader}, queue...)
			}
			if errors.Is(err, errTimeout) && req.Op != opRenew { // it may only have a slow disk
				timeout = min(2*timeout, c.cfg.quorumWait())
			}
		}
		if denied > 0 && denied == len(tried) && len(queue) == 0 && req.Op == opHello {
			return nil, fmt.Errorf("%w (%s)", ErrDenied, describeReasons(reasons))
		}
		if inOtherGroup > 0 && inOtherGroup == len(tried) && len(queue) == 0 {
			c.closeIfUsed(errVotersReplaced)
		}
	}
	return nil, c.noLeaderError(parent, reasons)
}

func (c *client) noLeaderError(ctx context.Context, reasons map[string]error) error {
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
	told := slicex.Map(slices.Sorted(maps.Keys(byAddr)), func(addr string) string { return addr + ": " + byAddr[addr].Error() })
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
		c.closeWithCause(why)
	}
}

// closeIfUsed stops a client that a leader has answered.
func (c *client) closeIfUsed(why error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.route != nil {
		c.closeWithCause(why)
	}
}

func (c *client) closeWithCause(why error) {
	c.stop(fmt.Errorf("%w, and must be opened again: %w", controller.ErrStoreClosed, why))
}

// candidates returns the addresses to try, the likeliest leader first. An address may be repeated.
func (c *client) candidates() []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	var addrs []string
	if c.route != nil && !c.route.lastTryFailed {
		addrs = append(addrs, c.route.addr)
	}
	if c.peers.own != nil {
		addrs = append(addrs, c.peers.own.voter.self.Addr)
	}
	addrs = slices.Concat(addrs, c.addrs, slicex.Map(c.cfg.Voters, func(v Voter) string { return v.Addr }))
	if c.route != nil && c.route.lastTryFailed {
		addrs = append(slices.DeleteFunc(addrs, func(addr string) bool { return addr == c.route.addr }), c.route.addr)
	}
	return addrs
}

// otherVoterAddrs returns where the voters are, as far as is known, without this Store's own.
func (c *client) otherVoterAddrs() []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	addrs := slices.Clone(c.addrs)
	if len(addrs) == 0 {
		addrs = slicex.Map(c.cfg.Voters, func(v Voter) string { return v.Addr })
	}
	return slices.DeleteFunc(addrs, func(addr string) bool { return c.peers.own != nil && addr == c.peers.own.voter.self.Addr })
}

func (c *client) currentGroup() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.group
}

func (c *client) try(parent context.Context, addr string, req request) (*reply, error) {
	ctx, cancel := context.WithTimeout(parent, req.Wait)
	defer cancel()
	c.mu.Lock()
	req.Group = c.group
	if c.route != nil && c.route.addr == addr {
		defer context.AfterFunc(c.route.current, cancel)()
	}
	c.mu.Unlock()

	r, err := c.peers.call(ctx, addr, &req)
	if r != nil && supersedes(r.Group, req.Group) {
		c.changeGroup(r.Group, errSuperseded)
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	same := c.route != nil && c.route.addr == addr
	if err != nil {
		if same && !errors.Is(parent.Err(), context.Canceled) {
			c.route.lastTryFailed = true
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
		c.route = &leaderRoute{addr: addr}
		c.route.current, c.route.end = context.WithCancel(c.alive)
	}
	c.group = r.Group
	c.addrs = r.Addrs
	c.route.lastTryFailed = false
	return r, nil
}
