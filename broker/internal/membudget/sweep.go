package membudget

import "github.com/brokerkit/brokerkit/internal/syncx"

// sweep refuses the waiters that have waited too long, and evicts the accounts that keep the
// others waiting. It calls the accounts' hooks without the lock.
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

// holders returns the accounts that hold more than their reserve.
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

// demand sums up the waiters at a sweep.
type demand struct {
	// starved is set if a claim has waited for a whole interval, and ordinaryStarved if an
	// ordinary one has.
	starved, ordinaryStarved bool
	// heldByWaiters is how much of the pool the waiters' accounts hold.
	heldByWaiters int64
}

// ageWaitersLocked counts a sweep for each waiter, and refuses those that have waited too long.
func (b *Budget) ageWaitersLocked() (d demand) {
	for i := len(b.waiters) - 1; i >= 0; i-- {
		w := b.waiters[i]
		d.heldByWaiters += w.claim.account.pooled
		w.sweeps++
		if w.sweeps > refusalSweeps || w.sweeps > retrySweeps && w.isOrdinary() && w.claim.account.pooled == 0 {
			b.wakeLocked(i, errNoMemory)
		} else if w.sweeps > 1 {
			d.starved = true
			d.ordinaryStarved = d.ordinaryStarved || w.isOrdinary()
		}
	}
	return d
}

// findStalled returns the accounts to evict, and asks those that are halfway there to yield.
func (b *Budget) findStalled() (stalled []*Account) {
	b.mu.Lock()
	defer b.mu.Unlock()
	d := b.ageWaitersLocked()
	for a := range b.accounts {
		held := a.pooled + a.overLimit.Load()
		stalls := a.countStallLocked(held)
		// A large request is kept waiting only by other large ones.
		inTheWay := d.ordinaryStarved || d.starved && (a == b.overLimitHolder || held > OrdinaryBytes)
		switch {
		case !inTheWay:
		case a.waiters > 0:
			if d.ordinaryStarved && d.heldByWaiters > b.limit/2 && stalls >= gridlockSweeps {
				stalled = append(stalled, a)
			}
		case stalls >= EvictionSweeps:
			stalled = append(stalled, a)
		case stalls >= yieldSweeps:
			syncx.Signal(a.yield)
		}
	}
	if b.sweeper != nil {
		b.sweeper.Reset(SweepInterval)
	}
	return stalled
}

// countStallLocked counts a sweep against an account that holds so many bytes, unless it has made
// progress. It returns how many sweeps in a row have found none.
func (a *Account) countStallLocked(held int64) (stalls int) {
	delivered := a.delivered.Load()
	moved := max(a.progress.Load(), delivered-a.deliveredBefore)
	a.stalledSweeps++
	if moved >= min(held, MinProgressBytes) || a.working.Load() > 0 && a.waiters == 0 {
		a.progress.Store(0)
		a.deliveredBefore = delivered
		a.stalledSweeps = 0
	}
	return a.stalledSweeps
}
