package membudget

import (
	"errors"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/brokerkit/brokerkit/internal/syncx"
)

// OrdinaryBytes is the most that an ordinary frame or request needs. A claim of more is large.
const OrdinaryBytes = 2 << 20

const (
	// SweepInterval is how often the accounts are checked for progress while any claim waits.
	SweepInterval = 250 * time.Millisecond
	// MinProgressBytes is how much an account must move to show progress, unless it holds less.
	MinProgressBytes = 256 << 10
	// EvictionSweeps is how many sweeps without progress get an account evicted.
	EvictionSweeps = 4
	// yieldSweeps is how many get it asked to answer early.
	yieldSweeps = 2
	// gridlockSweeps replaces EvictionSweeps for an account that is itself waiting for more. It is
	// evicted only if such accounts hold most of the budget.
	gridlockSweeps = 20

	// refusalSweeps is the longest that any claim waits.
	refusalSweeps = 120
	// retrySweeps is the longest that an ordinary claim waits if its account holds nothing. Newer
	// waiters go first, so by then it is served sooner if its client sends it again.
	retrySweeps = 20
)

var errNoMemory = errors.New("a request waited too long for others to leave room within queued.max.request.bytes")

// A Budget is a limit on memory that many accounts share. It is safe for concurrent use.
type Budget struct {
	limit int64

	mu   sync.Mutex
	used int64 // of the pool; never more than limit
	// overLimitHolder is the one account that may be over the limit. It is never nil while any
	// claim waits.
	overLimitHolder *Account
	// overLimitGrants counts how often that right has passed to a waiter.
	overLimitGrants int
	waiters         []*waiter // oldest first
	accounts        map[*Account]struct{}
	sweeper         *time.Timer // set while any claim waits
}

// A waiter is a claim that is blocked until it can grow by so many bytes.
type waiter struct {
	claim  *Claim
	bytes  int64
	sweeps int // how many it has waited through
	result chan error
}

// New returns a budget of limit bytes. If limit is not positive, there is no bound.
func New(limit int64) *Budget {
	if limit <= 0 {
		limit = math.MaxInt64
	}
	return &Budget{limit: limit, accounts: map[*Account]struct{}{}}
}

func (w *waiter) isOrdinary() bool { return w.claim.staysOrdinary(w.bytes) }

// acquire adds n bytes to c. If there is no room, it waits if wait is set, and fails if not.
func (b *Budget) acquire(c *Claim, n int64, wait bool) error {
	b.mu.Lock()
	if granted := b.grantLocked(c, n); granted || !wait {
		b.mu.Unlock()
		if granted {
			return nil
		}
		return errNoMemory
	}
	w := &waiter{claim: c, bytes: n, result: make(chan error, 1)}
	b.waiters = append(b.waiters, w)
	c.account.waiters++
	if b.sweeper == nil {
		b.sweeper = time.AfterFunc(SweepInterval, b.sweep)
	}
	b.mu.Unlock()

	select {
	case err := <-w.result:
		return err
	case <-c.account.ctx.Done():
		b.mu.Lock()
		defer b.mu.Unlock()
		if i := slices.Index(b.waiters, w); i >= 0 {
			b.wakeLocked(i, c.account.ctx.Err())
		}
		return <-w.result
	}
}

// grantLocked adds n bytes to c, from the pool or over the limit, and reports whether it could.
func (b *Budget) grantLocked(c *Claim, n int64) bool {
	a := c.account
	ceiling := b.limit
	if !c.staysOrdinary(n) {
		ceiling = b.limit / 2
	} else if !a.hasReleased && a.pooled == 0 {
		ceiling = b.limit / 4 * 3
	}
	switch {
	case b.used+n <= ceiling:
		b.used += n
		c.pooled += n
		a.pooled += n
	case b.overLimitHolder == nil || b.overLimitHolder == a:
		b.grantOverLimitLocked(c, n)
	default:
		return false
	}
	return true
}

func (b *Budget) grantOverLimitLocked(c *Claim, n int64) {
	b.overLimitHolder = c.account
	c.overLimit += n
	c.account.overLimit.Add(n)
}

// wakeLocked removes the waiter at index i, and ends its wait with err.
func (b *Budget) wakeLocked(i int, err error) {
	w := b.waiters[i]
	b.waiters = slices.Delete(b.waiters, i, i+1)
	w.claim.account.waiters--
	w.claim.account.stalledSweeps = 0
	w.result <- err
	if len(b.waiters) == 0 && b.sweeper != nil {
		b.sweeper.Stop()
		b.sweeper = nil
	}
}

// release takes back an account's bytes, from the pool and from over the limit.
func (b *Budget) release(a *Account, pooled, overLimit int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.used -= pooled
	a.pooled -= pooled
	a.hasReleased = true
	a.progress.Add(pooled + overLimit)
	if a.overLimit.Add(-overLimit) == 0 && b.overLimitHolder == a {
		b.overLimitHolder = nil
		syncx.Signal(a.withinLimit)
	}
	b.distributeLocked()
}

// distributeLocked grants what room there is to the waiters.
func (b *Budget) distributeLocked() {
	if b.overLimitHolder == nil && len(b.waiters) > 1 {
		// This waiter goes over the limit even if it would fit, to leave the pool's room to the others.
		i := b.nextOverLimitLocked()
		b.grantOverLimitLocked(b.waiters[i].claim, b.waiters[i].bytes)
		b.wakeLocked(i, nil)
	}
	if a := b.overLimitHolder; a != nil && a.waiters > 0 {
		// The holder must not wait, and its connection's other goroutine does.
		b.tryGrantLocked(slices.IndexFunc(b.waiters, func(w *waiter) bool { return w.claim.account == a }))
	}
	// Accounts that already hold memory go first, so that they can finish. Within each pass the
	// newest goes first, so that a backlog of idle clients does not block everyone else. Granting
	// stops at the first ordinary claim that does not fit, so that smaller ones cannot starve it.
	for _, holdsMemory := range [...]bool{true, false} {
		for i := len(b.waiters) - 1; i >= 0; i-- {
			w := b.waiters[i]
			if (w.claim.account.pooled > 0) == holdsMemory && !b.tryGrantLocked(i) && w.isOrdinary() {
				return
			}
		}
	}
}

// nextOverLimitLocked returns the index of the waiter that goes over the limit next. That is the
// oldest large one, which may never fit in the pool. Every eighth time it is the oldest of all,
// so that large ones cannot starve the rest.
func (b *Budget) nextOverLimitLocked() int {
	b.overLimitGrants++
	if b.overLimitGrants%8 == 0 {
		return 0
	}
	return max(0, slices.IndexFunc(b.waiters, func(w *waiter) bool { return !w.isOrdinary() }))
}

// tryGrantLocked grants and wakes the waiter at index i, if there is room for it.
func (b *Budget) tryGrantLocked(i int) (granted bool) {
	w := b.waiters[i]
	granted = b.grantLocked(w.claim, w.bytes)
	if granted {
		b.wakeLocked(i, nil)
	}
	return granted
}
