package coordinator

import (
	"errors"
	"sync/atomic"
	"time"

	core "github.com/brokerkit/brokerkit/internal/coordinatorcore"
)

// A tally is what all the partitions hold. They add to it after each event, so those
// that run at once can pass a limit by one request each.
type tally struct{ groups, members, offsets, bytes atomic.Int64 }

func (t *tally) load() core.Usage {
	return core.Usage{Groups: t.groups.Load(), Members: t.members.Load(), Offsets: t.offsets.Load(), Bytes: t.bytes.Load()}
}

func (t *tally) add(u core.Usage) {
	t.groups.Add(u.Groups)
	t.members.Add(u.Members)
	t.offsets.Add(u.Offsets)
	t.bytes.Add(u.Bytes)
}

// warnOfLimit logs at most one refusal a minute. Kafka's answers cannot say which limit it was.
func (c *Coordinator) warnOfLimit(group string, err error) {
	if !errors.Is(err, ErrLimit) {
		return
	}
	if now, last := time.Now().Unix(), c.warned.Load(); now-last >= 60 && c.warned.CompareAndSwap(last, now) {
		c.opts.Logger.Warn("refusing to hold more for groups", "group", group, "error", err)
	}
}
