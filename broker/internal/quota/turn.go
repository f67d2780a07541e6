package quota

import (
	"time"

	"github.com/brokerkit/brokerkit"
)

// A Turn is one connection's place among those that share a quota on work whose size is known only
// afterwards. If each simply waited for the group to be out of debt, the quickest could run it into
// debt again every time. With a turn, a connection waits only for the debt that it first found.
type Turn struct {
	group brokerkit.QuotaEntity
	at    time.Time // zero while it is not waiting
}

// Wait returns how long the connection has yet to wait, given its group's [Ledger.Delay]. When it
// returns zero, the turn is used up.
func (t *Turn) Wait(now time.Time, limit *Limit, delay time.Duration) time.Duration {
	if t.at.IsZero() || t.group != limit.Group {
		*t = Turn{limit.Group, now.Add(delay)}
	}
	wait := min(t.at.Sub(now), delay)
	if wait <= 0 {
		*t = Turn{}
		return 0
	}
	return wait
}
