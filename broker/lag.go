package broker

import (
	"cmp"
	"context"
	"fmt"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/brokerkit/brokerkit"
)

// Lag is how far one group is behind in one partition.
type Lag struct {
	Group string
	brokerkit.TopicPartition
	// Committed is the group's offset, and End the partition's high watermark.
	Committed, End int64
}

// Lag returns the lag of each group that this broker coordinates, in each partition for
// which the group has committed an offset. It asks the leaders for their ends, and leaves
// out a partition whose leader does not say.
func (b *Broker) Lag(ctx context.Context) ([]Lag, error) {
	ctx, cancel := b.whileOpen(ctx)
	defer cancel()
	lags, topics, err := b.committedOffsets(ctx)
	if err != nil {
		return nil, fmt.Errorf("broker: list the groups: %w", cmp.Or(context.Cause(ctx), err))
	}
	if len(lags) == 0 {
		return nil, nil
	}
	client, err := kgo.NewClient(kgo.SeedBrokers(b.addr), kgo.Dialer(b.Dial), kgo.ClientID(ClientID), kgo.RequestRetries(1))
	if err != nil {
		return nil, fmt.Errorf("broker: %w", err)
	}
	defer client.Close()
	ends, err := kadm.NewClient(client).ListEndOffsets(ctx, topics.Topics()...)
	if err != nil && len(ends) == 0 {
		return nil, fmt.Errorf("broker: find the partitions' ends: %w", cmp.Or(context.Cause(ctx), err))
	}
	known := lags[:0]
	for _, lag := range lags {
		if end, ok := ends.Lookup(lag.Topic, lag.Partition); ok && end.Err == nil {
			lag.End = end.Offset
			known = append(known, lag)
		}
	}
	return known, nil
}

// committedOffsets returns a Lag, with End not yet set, for each offset of the groups coordinated here. It
// also returns the partitions that those offsets are in.
func (b *Broker) committedOffsets(ctx context.Context) (lags []Lag, topics kadm.TopicsSet, err error) {
	ctx = b.groups.ShareConfirmation(ctx)
	groups, err := b.groups.List(ctx)
	if err != nil {
		return nil, nil, err
	}
	for _, g := range groups {
		offsets, _ := b.groups.Offsets(ctx, g.Group, nil) // A group that has just moved is another broker's to report.
		for _, o := range offsets {
			lags = append(lags, Lag{Group: g.Group, TopicPartition: o.TopicPartition, Committed: o.Offset})
			topics.Add(o.Topic, o.Partition)
		}
	}
	return lags, topics, ctx.Err()
}
