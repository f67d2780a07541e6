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
	// refusalSweeps is how long a request waits at most.
	refusalSweeps = 120
)

var errNoMemory = errors.New("a request waited 30 seconds for others to leave room within queued.max.request.bytes")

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
	waiting  []*want  // oldest first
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
	} else if !a.proven {
		ceiling = b.limit / 4 * 3
	}
	switch {
	case b.used+n <= ceiling:
		b.used, c.pooled = b.used+n, c.pooled+n
		a.pooled += n
	case b.beyond == nil || b.beyond == a:
		b.beyond, c.excess = a, c.excess+n
		a.excess.Add(n)
	default:
		return false
	}
	return true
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
	// The way past the limit goes by age, so that no request waits for ever. The rest goes
	// to the newest, so that a backlog of idlers does not stand before everyone else.
	for b.beyond == nil && len(b.waiting) > 0 {
		b.offerLocked(max(0, slices.IndexFunc(b.waiting, func(w *want) bool { return w.claim.account.proven })))
	}
	for i := len(b.waiting) - 1; i >= 0; i-- {
		b.offerLocked(i)
	}
}

func (b *budget) offerLocked(i int) {
	if w := b.waiting[i]; b.grantLocked(w.claim, w.bytes) {
		b.answerLocked(i, nil)
	}
}

// sweep refuses those that have waited too long, and evicts those that keep them waiting.
func (b *budget) sweep() {
	b.mu.Lock()
	starved, ordinaryStarved := false, false
	for i := len(b.waiting) - 1; i >= 0; i-- {
		w := b.waiting[i]
		if w.sweeps++; w.sweeps > refusalSweeps {
			b.answerLocked(i, errNoMemory)
		} else if w.sweeps > 1 {
			starved, ordinaryStarved = true, ordinaryStarved || w.claim.staysOrdinary(w.bytes)
		}
	}
	var evicted []*account
	for a := range b.accounts {
		held := a.pooled + a.excess.Load()
		// A large request can only be kept waiting by other large ones that are under way.
		inTheWay := ordinaryStarved || starved && (a == b.beyond || held > ordinaryBytes && a.wants == 0)
		switch stalls := a.judgeLocked(held); {
		case !inTheWay:
		case stalls >= evictionSweeps:
			evicted = append(evicted, a)
		case stalls >= nudgeSweeps:
			signal(a.nudge)
		}
	}
	if b.sweeper != nil {
		b.sweeper.Reset(sweepInterval)
	}
	b.mu.Unlock()
	for _, a := range evicted {
		a.evict()
	}
}

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
