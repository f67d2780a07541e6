package server

import (
	"context"
	"sync/atomic"
)

// ownBytes is what each connection may hold without asking the budget. Most requests
// need no more, so they neither take its lock nor ever wait.
const ownBytes = 16 << 10

// An account is one connection's standing with a budget.
type account struct {
	budget *budget
	ctx    context.Context // ends its waits
	evict  func()          // closes the connection
	// probe, unless nil, returns how many bytes the client has received so far.
	probe func() int64
	// nudge asks a request that waits by choice to answer now, and settled says that the
	// account is within the limit again. Either may hold a stale token.
	nudge, settled chan struct{}

	own atomic.Int64
	// moved counts the bytes read, written and given back since it last made headway.
	moved atomic.Int64
	// delivered is what probe last returned. It shows what moved cannot: the progress of
	// sendfile, or of a write that has yet to return.
	delivered atomic.Int64
	// working counts what it waits for that is the broker's to finish, and not the client's.
	working atomic.Int32
	// excess is what it holds past the limit. It changes under the budget's lock.
	excess atomic.Int64

	// The budget's lock guards these.
	pooled          int64
	deliveredBefore int64 // when it last made headway
	proven          bool  // it has given memory back before
	wants, stalls   int
}

func (b *budget) open(ctx context.Context, evict func(), probe func() int64) *account {
	a := &account{budget: b, ctx: ctx, evict: evict, probe: probe, nudge: make(chan struct{}, 1), settled: make(chan struct{}, 1)}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.accounts[a] = struct{}{}
	return a
}

// close gives back what all its claims hold. None may be used afterwards.
func (a *account) close() {
	a.budget.mu.Lock()
	delete(a.budget.accounts, a)
	pooled := a.pooled
	a.budget.mu.Unlock()
	a.budget.give(a, pooled, a.excess.Load())
}

// settle waits until the account holds nothing past the limit. A connection calls it before
// each request, so that it cannot pile up several there.
func (a *account) settle() error {
	for a.excess.Load() > 0 {
		select {
		case <-a.settled:
		case <-a.ctx.Done():
			return a.ctx.Err()
		}
	}
	return nil
}

// work marks the start of what [account.working] counts, and rest its end.
func (a *account) work() { a.working.Add(1) }
func (a *account) rest() { a.working.Add(-1) }

// judgeLocked returns for how many sweeps the account has held memory without headway.
func (a *account) judgeLocked(held int64) (stalls int) {
	delivered := a.delivered.Load()
	moved := max(a.moved.Load(), delivered-a.deliveredBefore)
	if a.stalls++; moved >= min(held, paceBytes) || a.working.Load() > 0 && a.wants == 0 {
		a.moved.Store(0)
		a.stalls, a.deliveredBefore = 0, delivered
	}
	return a.stalls
}

// A claim is the memory of one buffer or one request. One goroutine uses it at a time.
type claim struct {
	account *account
	// It comes from the connection's own, from within the budget's limit, or from past it.
	own, pooled, excess int64
}

func (c *claim) size() int64 { return c.own + c.pooled + c.excess }

// grow adds n bytes. Unless wait is set, it fails if they are not to be had at once.
func (c *claim) grow(n int64, wait bool) error {
	if n == 0 || c.growOwn(n) {
		return nil
	}
	return c.account.budget.take(c, n, wait)
}

func (c *claim) growOwn(n int64) bool {
	if n > ownBytes {
		return false
	}
	if c.account.own.Add(n) > ownBytes {
		c.account.own.Add(-n)
		return false
	}
	c.own += n
	return true
}

// shrink gives back all but n bytes.
func (c *claim) shrink(n int64) {
	if c.size() <= n {
		return
	}
	if n > c.own {
		c.growOwn(n - c.own) // to keep nothing of the budget's, if that will do
	}
	surplus := c.size() - n
	excess := min(surplus, c.excess)
	pooled := min(surplus-excess, c.pooled)
	own := surplus - excess - pooled
	c.own, c.pooled, c.excess = c.own-own, c.pooled-pooled, c.excess-excess
	c.account.own.Add(-own)
	if pooled+excess > 0 {
		c.account.budget.give(c.account, pooled, excess)
	}
}

// absorb takes over another claim on the same account.
func (c *claim) absorb(other *claim) {
	c.own, c.pooled, c.excess = c.own+other.own, c.pooled+other.pooled, c.excess+other.excess
	other.own, other.pooled, other.excess = 0, 0, 0
}
