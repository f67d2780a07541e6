package coordinator

import (
	"errors"
	"sync/atomic"
	"time"

	core "github.com/brokerkit/brokerkit/internal/coordinatorcore"
)

// totalUsage is the sum of all the partitions' usage. Each updates it after an event, so
// partitions that run at the same time can exceed a limit by one request each.
type totalUsage struct{ groups, members, offsets, bytes atomic.Int64 }

func (t *totalUsage) load() core.Usage {
	return core.Usage{Groups: t.groups.Load(), Members: t.members.Load(), Offsets: t.offsets.Load(), Bytes: t.bytes.Load()}
}

func (t *totalUsage) add(u core.Usage) {
	t.groups.Add(u.Groups)
	t.members.Add(u.Members)
	t.offsets.Add(u.Offsets)
	t.bytes.Add(u.Bytes)
}

// warnOfLimit logs at most one refusal a minute. Kafka's error codes cannot tell the client
// which limit it met, so the log must.
func (c *Coordinator) warnOfLimit(group string, err error) {
	if !errors.Is(err, ErrLimit) {
		return
	}
	now := time.Now().Unix()
	last := c.lastLimitWarning.Load()
	if now-last >= 60 && c.lastLimitWarning.CompareAndSwap(last, now) {
		c.logger.Warn("refusing to hold more for groups", "group", group, "error", err)
	}
}
