package quota

import (
	"hash/maphash"
	"maps"
	"math"
	"sync"
	"time"

	"github.com/brokerkit/brokerkit"
)

const (
	// maxBuckets is how many groups have a bucket of their own. Past it new groups share one for
	// each user, and past twice as many, one for all. Either kind is kept apart for each rate.
	maxBuckets = 1 << 16
	// sweepInterval is the least time between two searches for full buckets.
	sweepInterval = time.Second
	// maxDelay keeps a delay within what a response can say.
	maxDelay = math.MaxInt32 * time.Millisecond
)

// A Ledger holds the buckets of one broker. It is safe for concurrent use.
type Ledger struct {
	seed maphash.Seed

	mu sync.Mutex
	// buckets is keyed by a hash, so that it holds no name that a client chose.
	buckets map[uint64]*bucket
	sweptAt time.Time
}

// NewLedger returns a ledger in which nobody has used anything.
func NewLedger() *Ledger { return &Ledger{seed: maphash.MakeSeed(), buckets: map[uint64]*bucket{}} }

type bucketName struct {
	kind  brokerkit.QuotaKind
	group brokerkit.QuotaEntity
	// sharedRate is zero for a group's own bucket.
	sharedRate float64
}

type bucket struct {
	// balance is as of at, and is negative for a debt.
	balance        float64
	at             time.Time
	rate, capacity float64
}

func (b *bucket) balanceAt(now time.Time) float64 {
	return min(b.capacity, b.balance+b.rate*max(now.Sub(b.at).Seconds(), 0))
}

// delay returns how long it takes to pay the debt, in whole milliseconds.
func (b *bucket) delay() time.Duration {
	const roundingError = 1e-6
	millis := math.Ceil(-b.balance/b.rate*1000 - roundingError)
	return time.Duration(min(max(millis, 0), float64(maxDelay/time.Millisecond))) * time.Millisecond
}

// Delay returns how long it is until a group is out of debt.
func (l *Ledger) Delay(now time.Time, limit *Limit) time.Duration { return l.Charge(now, limit, 0) }

// Charge records that a group has used an amount, and returns how long it is until it is out of
// debt. A negative amount is a refund.
func (l *Ledger) Charge(now time.Time, limit *Limit, amount float64) time.Duration {
	if !limit.IsSet() {
		return 0
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	b := l.bucketLocked(now, limit)
	b.balance = min(b.balance-amount, b.capacity)
	return b.delay()
}

// Reserve charges for work that is yet to be done, and returns how long that must wait for the
// debt before it. Callers are thus served in order. If the wait would be longer than patience, it
// charges nothing and reports false.
func (l *Ledger) Reserve(now time.Time, limit *Limit, amount float64, patience time.Duration) (wait time.Duration, ok bool) {
	if !limit.IsSet() {
		return 0, true
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	b := l.bucketLocked(now, limit)
	wait = b.delay()
	if wait > patience {
		return wait, false
	}
	b.balance -= amount
	return wait, true
}

// bucketLocked returns a group's bucket, filled up to now. A debt is kept in units and not in time,
// so it is paid sooner once the quota has been raised.
func (l *Ledger) bucketLocked(now time.Time, limit *Limit) *bucket {
	key := maphash.Comparable(l.seed, bucketName{kind: limit.Kind, group: limit.Group})
	if l.buckets[key] == nil {
		l.sweepLocked(now)
		key = l.keyForNewGroupLocked(key, limit)
	}
	capacity := limit.Rate * limit.Burst.Seconds()
	b := l.buckets[key]
	if b == nil {
		b = &bucket{balance: capacity, capacity: capacity}
		l.buckets[key] = b
	}
	b.balance = min(b.balanceAt(now), capacity)
	if now.After(b.at) { // callers read the clock before they take the lock
		b.at = now
	}
	b.rate = limit.Rate
	b.capacity = capacity
	return b
}

func (l *Ledger) keyForNewGroupLocked(own uint64, limit *Limit) uint64 {
	if len(l.buckets) < maxBuckets {
		return own
	}
	users := maphash.Comparable(l.seed, bucketName{limit.Kind, brokerkit.QuotaEntity{User: limit.Group.User}, limit.Rate})
	if len(l.buckets) < 2*maxBuckets || l.buckets[users] != nil {
		return users
	}
	return maphash.Comparable(l.seed, bucketName{kind: limit.Kind, sharedRate: limit.Rate})
}

// sweepLocked forgets the buckets that are full, unless it has just done so.
func (l *Ledger) sweepLocked(now time.Time) {
	if now.Sub(l.sweptAt) < sweepInterval {
		return
	}
	l.sweptAt = now
	maps.DeleteFunc(l.buckets, func(_ uint64, b *bucket) bool { return b.balanceAt(now) >= b.capacity })
}
