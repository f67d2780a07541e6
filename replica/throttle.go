package replica

import (
	"math"
	"sync"
	"time"
)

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
