package client

import (
	"context"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/brokerkit/brokerkit/cmd/brokerkit/internal/cli"
)

func (c *consumer) isolation() kgo.IsolationLevel {
	if c.uncommitted {
		return kgo.ReadUncommitted()
	}
	return kgo.ReadCommitted()
}

// lastStableOffsets returns where an open transaction ends each partition that has one, and counts a
// position before the end from there. If a leader does not say, its partition is read once the
// transaction has ended.
func (c *consumer) lastStableOffsets(ctx context.Context, sel selection, spec offsetSpec) map[partition]int64 {
	if c.uncommitted {
		return nil
	}
	listed, _ := c.admin.ListCommittedOffsets(ctx, sel.topics()...)
	stable := map[partition]int64{}
	for tp, rng := range c.unread {
		o, ok := listed.Lookup(tp.Topic, tp.Partition)
		if !ok || o.Err != nil || o.Offset >= rng.end {
			continue
		}
		stable[tp] = o.Offset
		if spec.kind == beforeEnd {
			c.unread[tp] = offsetRange{rng.start, max(rng.start, o.Offset-spec.n), rng.end}
		}
	}
	return stable
}

// endAt shortens the unread ranges to their last stable offsets, and says so.
func (c *consumer) endAt(stable map[partition]int64) {
	for _, tp := range sortedPartitions(stable) {
		rng := c.unread[tp]
		c.unread[tp] = offsetRange{rng.start, rng.at, stable[tp]}
		if !c.follow {
			cli.Notef(c.cmd, "Partition %v is read up to offset %d, where a transaction is open. --uncommitted reads on.", tp, stable[tp])
		}
	}
}
