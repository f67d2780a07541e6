package server

import (
	"context"
	"sync/atomic"
)

// reservedBytes is what each connection may hold without asking the budget. Most requests
// need no more, so they neither take its lock nor ever wait.
const reservedBytes = 16 << 10

// An Account is one connection's standing with a budget.
type Account struct {
	budget *Budget
	ctx    context.Context // ends its waits
	evict  func()          // closes the connection
	// probe, unless nil, returns how many bytes the client has received so far.
	probe func() int64
	// yield asks a request that waits by choice to answer now, and settled says that the
	// account is within the limit again. Either may hold a stale token.
	yield, withinLimit chan struct{}

	reserved atomic.Int64
	// progress counts the bytes read, written and given back since it last made headway.
	progress atomic.Int64
	// delivered is what probe last returned. It shows what moved cannot: the progress of
	// sendfile, or of a write that has yet to return.
	delivered atomic.Int64
	// working counts what it waits for that is the broker's to finish, and not the client's.
	working atomic.Int32
	// overLimit is what it holds past the limit. It changes under the budget's lock.
	overLimit atomic.Int64

	// The budget's lock guards these.
	pooled                 int64
	deliveredBefore        int64 // when it last made headway
	hasReleased            bool  // it has given memory back before
	waiters, stalledSweeps int
}

func (b *Budget) Open(ctx context.Context, evict func(), probe func() int64) *Account {
	a := &Account{budget: b, ctx: ctx, evict: evict, probe: probe, yield: make(chan struct{}, 1), withinLimit: make(chan struct{}, 1)}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.accounts[a] = struct{}{}
	return a
}

// Close gives back what all its claims hold. None may be used afterwards.
func (a *Account) Close() {
	a.budget.mu.Lock()
	delete(a.budget.accounts, a)
	pooled := a.pooled
	a.budget.mu.Unlock()
	a.budget.release(a, pooled, a.overLimit.Load())
}

// WaitWithinLimit waits until the account holds nothing past the limit. A connection calls it before
// each request, so that it cannot pile up several there.
func (a *Account) WaitWithinLimit() error {
	for a.overLimit.Load() > 0 {
		select {
		case <-a.withinLimit:
		case <-a.ctx.Done():
			return a.ctx.Err()
		}
	}
	return nil
}

// BeginWork marks the start of what [account.working] counts, and rest its end.
func (a *Account) BeginWork() { a.working.Add(1) }
func (a *Account) EndWork()   { a.working.Add(-1) }

// countStallLocked returns for how many sweeps the account has held memory without headway.
func (a *Account) countStallLocked(held int64) (stalls int) {
	delivered := a.delivered.Load()
	moved := max(a.progress.Load(), delivered-a.deliveredBefore)
	if a.stalledSweeps++; moved >= min(held, MinProgressBytes) || a.working.Load() > 0 && a.waiters == 0 {
		a.progress.Store(0)
		a.stalledSweeps, a.deliveredBefore = 0, delivered
	}
	return a.stalledSweeps
}

// A Claim is the memory of one buffer or one request. One goroutine uses it at a time.
type Claim struct {
	account *Account
	// It comes from the connection's own, from within the budget's limit, or from past it.
	reserved, pooled, overLimit int64
}

func (c *Claim) Size() int64 { return c.reserved + c.pooled + c.overLimit }

// Grow adds n bytes. Unless wait is set, it fails if they are not to be had at once.
func (c *Claim) Grow(n int64, wait bool) error {
	if n == 0 || c.growReserved(n) {
		return nil
	}
	return c.account.budget.acquire(c, n, wait)
}

func (c *Claim) growReserved(n int64) bool {
	if n > reservedBytes {
		return false
	}
	if c.account.reserved.Add(n) > reservedBytes {
		c.account.reserved.Add(-n)
		return false
	}
	c.reserved += n
	return true
}

// ShrinkTo gives back all but n bytes.
func (c *Claim) ShrinkTo(n int64) {
	if c.Size() <= n {
		return
	}
	if n > c.reserved {
		c.growReserved(n - c.reserved) // to keep nothing of the budget's, if that will do
	}
	surplus := c.Size() - n
	excess := min(surplus, c.overLimit)
	pooled := min(surplus-excess, c.pooled)
	own := surplus - excess - pooled
	c.reserved, c.pooled, c.overLimit = c.reserved-own, c.pooled-pooled, c.overLimit-excess
	c.account.reserved.Add(-own)
	if pooled+excess > 0 {
		c.account.budget.release(c.account, pooled, excess)
	}
}

// Absorb takes over another claim on the same account.
func (c *Claim) Absorb(other *Claim) {
	c.reserved, c.pooled, c.overLimit = c.reserved+other.reserved, c.pooled+other.pooled, c.overLimit+other.overLimit
	other.reserved, other.pooled, other.overLimit = 0, 0, 0
}
