package server

import (
	"errors"
	"math"
	"slices"
	"sync"
	"time"
)

const (
	// OrdinaryBytes is the most that an ordinary frame or request needs.
	OrdinaryBytes = 2 << 20

	// While requests wait for memory, the budget looks this often at who holds it.
	SweepInterval = 250 * time.Millisecond
	// A holder that has moved less than paceBytes in nudgeSweeps is asked to finish,
	// and in evictionSweeps loses its connection.
	MinProgressBytes            = 256 << 10
	yieldSweeps, EvictionSweeps = 2, 4
	// A holder that is itself waiting for more has impasseSweeps, and loses its connection
	// only if those like it hold most of the budget.
	gridlockSweeps = 20
	// A large request waits for its turn for refusalSweeps at most. An ordinary one that has
	// waited for retrySweeps lies under newer ones, and is served sooner if it comes again.
	refusalSweeps, retrySweeps = 120, 20
)

var errNoMemory = errors.New("a request waited too long for others to leave room within queued.max.request.bytes")

// A Budget bounds the memory that requests and responses hold across connections.
//
// It cannot deadlock, although a request takes its memory in steps: one connection at a
// time may go past the limit, and so finish whatever the others hold. Nor can idlers keep
// it. Those that hold memory and make no headway are closed once others wait, and part of
// it is kept for ordinary requests on connections that have completed one before.
type Budget struct {
	limit int64

	mu              sync.Mutex
	used            int64
	overLimitHolder *Account // the one that may go past the limit; never nil while any waits
	overLimitGrants int
	waiters         []*waiter // oldest first
	accounts        map[*Account]struct{}
	sweeper         *time.Timer // set while any waits
}

// A waiter is a claim's wish for more.
type waiter struct {
	claim  *Claim
	bytes  int64
	sweeps int
	result chan error
}

// New0 returns a budget of so many bytes, or without bound if that is not positive.
func New0(limit int64) *Budget {
	if limit <= 0 {
		limit = math.MaxInt64
	}
	return &Budget{limit: limit, accounts: map[*Account]struct{}{}}
}

func (c *Claim) staysOrdinary(more int64) bool { return c.Size()+more <= OrdinaryBytes }

// IsScarce reports whether the claim holds any of a budget that is more than half used.
func (c *Claim) IsScarce() bool {
	if c.overLimit > 0 || c.pooled == 0 {
		return c.overLimit > 0
	}
	b := c.account.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.used > b.limit/2
}

func (w *waiter) isOrdinary() bool { return w.claim.staysOrdinary(w.bytes) }

// acquire adds n bytes to c, after waiting for them if it may.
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

func (b *Budget) grantLocked(c *Claim, n int64) bool {
	a, ceiling := c.account, b.limit
	if !c.staysOrdinary(n) {
		ceiling = b.limit / 2
	} else if !a.hasReleased && a.pooled == 0 {
		ceiling = b.limit / 4 * 3
	}
	switch {
	case b.used+n <= ceiling:
		b.used, c.pooled = b.used+n, c.pooled+n
		a.pooled += n
	case b.overLimitHolder == nil || b.overLimitHolder == a:
		b.grantOverLimitLocked(c, n)
	default:
		return false
	}
	return true
}

func (b *Budget) grantOverLimitLocked(c *Claim, n int64) {
	b.overLimitHolder, c.overLimit = c.account, c.overLimit+n
	c.account.overLimit.Add(n)
}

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

// release takes back bytes from within the limit and from past it.
func (b *Budget) release(a *Account, pooled, excess int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.used, a.pooled, a.hasReleased = b.used-pooled, a.pooled-pooled, true
	a.progress.Add(pooled + excess)
	if a.overLimit.Add(-excess) == 0 && b.overLimitHolder == a {
		b.overLimitHolder = nil
		signal(a.withinLimit)
	}
	b.distributeLocked()
}

func (b *Budget) distributeLocked() {
	if b.overLimitHolder == nil && len(b.waiters) > 1 {
		// It goes past the limit even if it would fit, since that room is for those below.
		i := b.nextOverLimitLocked()
		b.grantOverLimitLocked(b.waiters[i].claim, b.waiters[i].bytes)
		b.wakeLocked(i, nil)
	}
	if a := b.overLimitHolder; a != nil && a.waiters > 0 { // its other goroutine
		b.tryGrantLocked(slices.IndexFunc(b.waiters, func(w *waiter) bool { return w.claim.account == a }))
	}
	// Those that have begun come first, and then the newest, so that a backlog of idlers does
	// not stand before everyone else. None overtakes an ordinary one that needs more.
	for _, begun := range [...]bool{true, false} {
		for i := len(b.waiters) - 1; i >= 0; i-- {
			w := b.waiters[i]
			if (w.claim.account.pooled > 0) == begun && !b.tryGrantLocked(i) && w.isOrdinary() {
				return
			}
		}
	}
}

// nextOverLimitLocked chooses who goes past the limit: the oldest of the large requests, which
// may have no other way, and now and then the oldest of all.
func (b *Budget) nextOverLimitLocked() int {
	if b.overLimitGrants++; b.overLimitGrants%8 == 0 {
		return 0
	}
	return max(0, slices.IndexFunc(b.waiters, func(w *waiter) bool { return !w.isOrdinary() }))
}

func (b *Budget) tryGrantLocked(i int) (granted bool) {
	w := b.waiters[i]
	if granted = b.grantLocked(w.claim, w.bytes); granted {
		b.wakeLocked(i, nil)
	}
	return granted
}

// sweep refuses those that have waited too long, and evicts those that keep them waiting.
func (b *Budget) sweep() {
	for _, a := range b.holders() {
		if a.probe != nil {
			a.delivered.Store(a.probe())
		}
	}
	for _, a := range b.findStalled() {
		a.evict()
	}
}

func (b *Budget) holders() (holders []*Account) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for a := range b.accounts {
		if a.pooled+a.overLimit.Load() > 0 {
			holders = append(holders, a)
		}
	}
	return holders
}

func (b *Budget) findStalled() (stalled []*Account) {
	b.mu.Lock()
	defer b.mu.Unlock()
	starved, ordinaryStarved, heldByWaiters := false, false, int64(0)
	for i := len(b.waiters) - 1; i >= 0; i-- {
		w := b.waiters[i]
		heldByWaiters += w.claim.account.pooled
		if w.sweeps++; w.sweeps > refusalSweeps || w.sweeps > retrySweeps && w.isOrdinary() && w.claim.account.pooled == 0 {
			b.wakeLocked(i, errNoMemory)
		} else if w.sweeps > 1 {
			starved, ordinaryStarved = true, ordinaryStarved || w.isOrdinary()
		}
	}
	for a := range b.accounts {
		held := a.pooled + a.overLimit.Load()
		// A large request is kept waiting only by other large ones.
		inTheWay := ordinaryStarved || starved && (a == b.overLimitHolder || held > OrdinaryBytes)
		switch stalls := a.countStallLocked(held); {
		case !inTheWay:
		case a.waiters > 0:
			if ordinaryStarved && heldByWaiters > b.limit/2 && stalls >= gridlockSweeps {
				stalled = append(stalled, a)
			}
		case stalls >= EvictionSweeps:
			stalled = append(stalled, a)
		case stalls >= yieldSweeps:
			signal(a.yield)
		}
	}
	if b.sweeper != nil {
		b.sweeper.Reset(SweepInterval)
	}
	return stalled
}

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
