package client

import (
	"context"
	"errors"
	"maps"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
)

// damageCheckInterval is how often a consumer that follows looks whether it is stuck.
const damageCheckInterval = time.Second

// findDamage returns the error of a partition that is stuck at damaged records, for --follow. franz-go
// does not report that error, and would retry for ever. So each partition that has not moved since the
// last check, and is not at its end, is fetched directly. Any other error is left to franz-go.
func (c *consumer) findDamage() error {
	if time.Since(c.checkedAt) < damageCheckInterval {
		return nil
	}
	earlier := c.checked
	c.checked = maps.Clone(c.next)
	c.checkedAt = time.Now()
	var unmoved kadm.TopicsSet
	for tp, at := range earlier {
		if c.next[tp] == at {
			unmoved.Add(tp.Topic, tp.Partition)
		}
	}
	if len(unmoved) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(c.cmd.Context(), idleTime)
	defer cancel()
	if c.group != "" { // other members read too
		committed, _ := c.committedOffsets(ctx, c.group)
		for tp, at := range committed {
			c.next[tp] = max(c.next[tp], at)
		}
	}
	ends, _ := c.admin.ListEndOffsets(ctx, unmoved.Topics()...)
	for tp, at := range earlier {
		if end, _ := ends.Lookup(tp.Topic, tp.Partition); c.next[tp] != at || at >= end.Offset {
			continue
		}
		next, err := c.nextRecord(ctx, tp, at)
		if errors.Is(err, kerr.CorruptMessage) {
			return err
		}
		c.next[tp] = max(at, next)
	}
	return nil
}
