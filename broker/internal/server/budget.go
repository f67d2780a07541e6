package server

import (
	"errors"
	"math"
	"slices"
	"sync"
	"time"
)

const (
	// ordinaryBytes is the most that an ordinary frame or request needs.
	ordinaryBytes = 2 << 20

	// While requests wait for memory, the budget looks this often at who holds it.
	sweepInterval = 250 * time.Millisecond
	// A holder that has moved less than paceBytes in nudgeSweeps is asked to finish,
	// and in evictionSweeps loses its connection.
	paceBytes                   = 256 << 10
	nudgeSweeps, evictionSweeps = 2, 4
	// A holder that is itself waiting for more has impasseSweeps, and loses its connection
	// only if those like it hold most of the budget.
	impasseSweeps = 20
	// A large request waits for its turn for refusalSweeps at most. An ordinary one that has
	// waited for retrySweeps lies under newer ones, and is served sooner if it comes again.
	refusalSweeps, retrySweeps = 120, 20
)

var errNoMemory = errors.New("a request waited too long for others to leave room within queued.max.request.bytes")

// A budget bounds the memory that requests and responses hold across connections.
//
// It cannot deadlock, although a request takes its memory in steps: one connection at a
// time may go past the limit, and so finish whatever the others hold. Nor can idlers keep
// it. Those that hold memory and make no headway are closed once others wait, and part of
// it is kept for ordinary requests on connections that have completed one before.
type budget struct {
	limit int64

	mu       sync.Mutex
	used     int64
	beyond   *account // the one that may go past the limit; never nil while any waits
	turns    int
	waiting  []*want // oldest first
	accounts map[*account]struct{}
	sweeper  *time.Timer // set while any waits
}

// A want is a claim's wish for more.
type want struct {
	claim  *claim
	bytes  int64
	sweeps int
	answer chan error
}

// newBudget returns a budget of so many bytes, or without bound if that is not positive.
func newBudget(limit int64) *budget {
	if limit <= 0 {
		limit = math.MaxInt64
	}
	return &budget{limit: limit, accounts: map[*account]struct{}{}}
}

func (c *claim) staysOrdinary(more int64) bool { return c.size()+more <= ordinaryBytes }

// isScarce reports whether the claim holds any of a budget that is more than half used.
func (c *claim) isScarce() bool {
	if c.excess > 0 || c.pooled == 0 {
		return c.excess > 0
	}
	b := c.account.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.used > b.limit/2
}

func (w *want) isOrdinary() bool { return w.claim.staysOrdinary(w.bytes) }

// take adds n bytes to c, after waiting for them if it may.
func (b *budget) take(c *claim, n int64, wait bool) error {
	b.mu.Lock()
	if granted := b.grantLocked(c, n); granted || !wait {
		b.mu.Unlock()
		if granted {
			return nil
		}
		return errNoMemory
	}
	w := &want{claim: c, bytes: n, answer: make(chan error, 1)}
	b.waiting = append(b.waiting, w)
	c.account.wants++
	if b.sweeper == nil {
		b.sweeper = time.AfterFunc(sweepInterval, b.sweep)
	}
	b.mu.Unlock()

	select {
	case err := <-w.answer:
		return err
	case <-c.account.ctx.Done():
		b.mu.Lock()
		defer b.mu.Unlock()
		if i := slices.Index(b.waiting, w); i >= 0 {
			b.answerLocked(i, c.account.ctx.Err())
		}
		return <-w.answer
	}
}

func (b *budget) grantLocked(c *claim, n int64) bool {
	a, ceiling := c.account, b.limit
	if !c.staysOrdinary(n) {
		ceiling = b.limit / 2
	} else if !a.proven && a.pooled == 0 {
		ceiling = b.limit / 4 * 3
	}
	switch {
	case b.used+n <= ceiling:
		b.used, c.pooled = b.used+n, c.pooled+n
		a.pooled += n
	case b.beyond == nil || b.beyond == a:
		b.exceedLocked(c, n)
	default:
		return false
	}
	return true
}

func (b *budget) exceedLocked(c *claim, n int64) {
	b.beyond, c.excess = c.account, c.excess+n
	c.account.excess.Add(n)
}

func (b *budget) answerLocked(i int, err error) {
	w := b.waiting[i]
	b.waiting = slices.Delete(b.waiting, i, i+1)
	w.claim.account.wants--
	w.claim.account.stalls = 0
	w.answer <- err
	if len(b.waiting) == 0 && b.sweeper != nil {
		b.sweeper.Stop()
		b.sweeper = nil
	}
}

// give takes back bytes from within the limit and from past it.
func (b *budget) give(a *account, pooled, excess int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.used, a.pooled, a.proven = b.used-pooled, a.pooled-pooled, true
	a.moved.Add(pooled + excess)
	if a.excess.Add(-excess) == 0 && b.beyond == a {
		b.beyond = nil
		signal(a.settled)
	}
	b.distributeLocked()
}

func (b *budget) distributeLocked() {
	if b.beyond == nil && len(b.waiting) > 1 {
		// It goes past the limit even if it would fit, since that room is for those below.
		i := b.nextBeyondLocked()
		b.exceedLocked(b.waiting[i].claim, b.waiting[i].bytes)
		b.answerLocked(i, nil)
	}
	if a := b.beyond; a != nil && a.wants > 0 { // its other goroutine
		b.offerLocked(slices.IndexFunc(b.waiting, func(w *want) bool { return w.claim.account == a }))
	}
	// Those that have begun come first, and then the newest, so that a backlog of idlers does
	// not stand before everyone else. None overtakes an ordinary one that needs more.
	for _, begun := range [...]bool{true, false} {
		for i := len(b.waiting) - 1; i >= 0; i-- {
			w := b.waiting[i]
			if (w.claim.account.pooled > 0) == begun && !b.offerLocked(i) && w.isOrdinary() {
				return
			}
		}
	}
}

// nextBeyondLocked chooses who goes past the limit: the oldest of the large requests, which
// may have no other way, and now and then the oldest of all.
func (b *budget) nextBeyondLocked() int {
	if b.turns++; b.turns%8 == 0 {
		return 0
	}
	return max(0, slices.IndexFunc(b.waiting, func(w *want) bool { return !w.isOrdinary() }))
}

func (b *budget) offerLocked(i int) (granted bool) {
	w := b.waiting[i]
	if granted = b.grantLocked(w.claim, w.bytes); granted {
		b.answerLocked(i, nil)
	}
	return granted
}

// sweep refuses those that have waited too long, and evicts those that keep them waiting.
func (b *budget) sweep() {
	for _, a := range b.holders() {
		if a.probe != nil {
			a.delivered.Store(a.probe())
		}
	}
	for _, a := range b.findStalled() {
		a.evict()
	}
}

func (b *budget) holders() (holders []*account) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for a := range b.accounts {
		if a.pooled+a.excess.Load() > 0 {
			holders = append(holders, a)
		}
	}
	return holders
}

func (b *budget) findStalled() (stalled []*account) {
	b.mu.Lock()
	defer b.mu.Unlock()
	starved, ordinaryStarved, heldByWaiters := false, false, int64(0)
	for i := len(b.waiting) - 1; i >= 0; i-- {
		w := b.waiting[i]
		heldByWaiters += w.claim.account.pooled
		if w.sweeps++; w.sweeps > refusalSweeps || w.sweeps > retrySweeps && w.isOrdinary() && w.claim.account.pooled == 0 {
			b.answerLocked(i, errNoMemory)
		} else if w.sweeps > 1 {
			starved, ordinaryStarved = true, ordinaryStarved || w.isOrdinary()
		}
	}
	for a := range b.accounts {
		held := a.pooled + a.excess.Load()
		// A large request is kept waiting only by other large ones.
		inTheWay := ordinaryStarved || starved && (a == b.beyond || held > ordinaryBytes)
		switch stalls := a.judgeLocked(held); {
		case !inTheWay:
		case a.wants > 0:
			if ordinaryStarved && heldByWaiters > b.limit/2 && stalls >= impasseSweeps {
				stalled = append(stalled, a)
			}
		case stalls >= evictionSweeps:
			stalled = append(stalled, a)
		case stalls >= nudgeSweeps:
			signal(a.nudge)
		}
	}
	if b.sweeper != nil {
		b.sweeper.Reset(sweepInterval)
	}
	return stalled
}

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
