package replica

import (
	"math"
	"slices"
	"sync"
	"time"

	"github.com/brokerkit/brokerkit"
)

// throttles holds the limits on one transfer: the one that the settings give its partition, and the one
// on the controller's own moves. Each is nil unless it applies.
type throttles struct{ configured, move *throttle }

// sendThrottles returns the limits on what the leader sends to a follower outside the ISR.
func (p *Partition) sendThrottles(follower brokerkit.BrokerID) (t throttles) {
	if p.topic.Load().LeaderThrottled.Has(p.tp.Partition, int32(p.m.cfg.ID)) {
		t.configured = &p.m.leaderThrottle
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.isMovingToLocked(follower) {
		t.move = &p.m.moveSendThrottle
	}
	return t
}

// fetchThrottles returns the limits on what this replica fetches. There are none on a member of the
// ISR, for which producers wait.
func (p *Partition) fetchThrottles() (t throttles) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.core.InISR(p.m.cfg.ID) {
		return t
	}
	if p.topic.Load().FollowerThrottled.Has(p.tp.Partition, int32(p.m.cfg.ID)) {
		t.configured = &p.m.followerThrottle
	}
	if p.isMovingToLocked(p.m.cfg.ID) {
		t.move = &p.m.moveFetchThrottle
	}
	return t
}

func (p *Partition) isMovingToLocked(id brokerkit.BrokerID) bool {
	state := p.core.State()
	return state.Throttled && slices.Contains(state.Adding, id)
}

func (t throttles) delay() (longest time.Duration) {
	for _, each := range [...]*throttle{t.configured, t.move} {
		if each != nil {
			longest = max(longest, each.delay())
		}
	}
	return longest
}

func (t throttles) spend(bytes int64) {
	for _, each := range [...]*throttle{t.configured, t.move} {
		if each != nil {
			each.spend(bytes)
		}
	}
}

// throttle limits a rate of bytes. The size of a transfer is known only afterwards, so each one
// runs up a debt, and the next is allowed once time has paid that off.
type throttle struct {
	mu   sync.Mutex
	rate int64 // bytes a second
	// debt is in bytes, as of at.
	debt float64
	at   time.Time
}

func (t *throttle) setRate(rate int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.repayLocked()
	t.rate = rate
	if rate == math.MaxInt64 {
		t.debt = 0
	}
}

func (t *throttle) repayLocked() {
	now := time.Now()
	t.debt = max(0, t.debt-now.Sub(t.at).Seconds()*float64(t.rate))
	t.at = now
}

func (t *throttle) spend(bytes int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.repayLocked()
	if t.rate != math.MaxInt64 {
		t.debt += float64(bytes)
	}
}

// delay returns how long to wait before asking again, or zero to go ahead. It is
// at most a second, so that a new rate soon takes effect.
func (t *throttle) delay() time.Duration {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.repayLocked()
	switch {
	case t.debt >= float64(t.rate):
		return time.Second
	case t.debt < 1:
		return 0
	}
	return max(time.Duration(t.debt/float64(t.rate)*float64(time.Second)), time.Millisecond)
}
