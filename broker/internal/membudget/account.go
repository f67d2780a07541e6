package membudget

import (
	"context"
	"sync/atomic"
)

// reservedBytes is each account's reserve: what it may hold without asking the budget. Most
// requests need no more, so they never take the budget's lock or wait.
const reservedBytes = 16 << 10

// An Account is one connection's use of a budget. It is safe for concurrent use.
type Account struct {
	budget *Budget
	// These are the arguments of [Budget.Open].
	ctx   context.Context
	evict func()
	probe func() int64
	// yield is described at [Account.Yield]. withinLimit is signalled when the account is no longer
	// over the limit. Either may hold a stale signal.
	yield, withinLimit chan struct{}

	// reserved is how much of its reserve is in use.
	reserved atomic.Int64
	// progress counts the bytes read, written and released since a sweep last found progress.
	progress atomic.Int64
	// delivered is what probe last returned. It shows what progress cannot: how far sendfile has
	// come, or a write that has yet to return.
	delivered atomic.Int64
	// working counts the calls of BeginWork that have had no EndWork.
	working atomic.Int32
	// overLimit is what it holds over the limit. It changes only under the budget's lock.
	overLimit atomic.Int64

	// The budget's lock guards these.
	pooled          int64 // what it holds of the pool
	deliveredBefore int64 // delivered, when a sweep last found progress
	hasReleased     bool  // it has given memory back before
	waiters         int   // how many of its claims wait
	stalledSweeps   int   // how many sweeps in a row have found no progress
}

// Open returns a new account, whose waits end with ctx. The budget calls evict to have the
// connection closed. probe, unless nil, returns how many bytes the client has received so far.
func (b *Budget) Open(ctx context.Context, evict func(), probe func() int64) *Account {
	a := &Account{budget: b, ctx: ctx, evict: evict, probe: probe, yield: make(chan struct{}, 1), withinLimit: make(chan struct{}, 1)}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.accounts[a] = struct{}{}
	return a
}

// Close releases what all the account's claims hold. None of them may be used afterwards.
func (a *Account) Close() {
	a.budget.mu.Lock()
	delete(a.budget.accounts, a)
	pooled := a.pooled
	a.budget.mu.Unlock()
	a.budget.release(a, pooled, a.overLimit.Load())
}

// WaitWithinLimit waits until the account holds nothing over the limit. A connection calls it
// before each request, so that it cannot pile up several requests there.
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

// BeginWork says that the connection is waiting for the broker, and not for its client. Until the
// matching EndWork that counts as progress, unless the account is also waiting for memory.
func (a *Account) BeginWork() { a.working.Add(1) }

// EndWork undoes one BeginWork.
func (a *Account) EndWork() { a.working.Add(-1) }

// AddProgress records that n bytes were read from the client or written to it.
func (a *Account) AddProgress(n int) { a.progress.Add(int64(n)) }

// Yield returns a channel that is signalled when others need the account's memory. A request that
// waits by choice, such as a long poll, should then answer at once. The signal may be stale.
func (a *Account) Yield() <-chan struct{} { return a.yield }

// Context returns the context that ends the account's waits.
func (a *Account) Context() context.Context { return a.ctx }
