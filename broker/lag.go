package broker

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/coordinator"
)

// Lag is how far one group is behind in one partition.
type Lag struct {
	Group string
	brokerkit.TopicPartition
	// Committed is the group's offset, which for a share group is its start offset. End is the
	// partition's high watermark.
	Committed, End int64
	// Behind counts the offsets from Committed to End. For a share group it leaves out those that the
	// group has finished with.
	Behind int64
	Type   coordinator.GroupType
}

// String gives the group and how far it is behind, as well as the partition.
func (l Lag) String() string {
	return fmt.Sprintf("group %q is %d behind in %s", l.Group, l.Behind, l.TopicPartition)
}

const (
	// shareLagTimeout bounds the wait for a share group's state, whose coordinators may be down.
	shareLagTimeout = 2 * time.Second
	// shareLagCalls is how many share groups are asked about at once. Their requests are batched.
	shareLagCalls = 1000
)

// Lag returns the lag of each group that this broker coordinates, in each partition for which the
// group has committed an offset or has a start offset. It asks the leaders for their ends, and
// leaves out a partition whose leader or share coordinator does not answer.
func (b *Broker) Lag(ctx context.Context) ([]Lag, error) {
	ctx, cancel := b.whileOpen(ctx)
	defer cancel()
	confirmed := b.groups.ShareConfirmation(ctx)
	groups, err := b.groups.List(confirmed)
	if err != nil {
		return nil, fmt.Errorf("broker: list the groups: %w", cmp.Or(context.Cause(ctx), err))
	}
	// The two run side by side, so that a broker that is down delays only what depends on it.
	shared := make(chan []Lag, 1)
	go func() { shared <- b.shareLags(confirmed, groups) }()
	lags, err := b.committedLags(confirmed, groups)
	lags = append(lags, <-shared...)
	if err != nil {
		return nil, err
	}
	slices.SortStableFunc(lags, func(a, b Lag) int { return cmp.Compare(a.Group, b.Group) })
	return lags, nil
}

// committedLags is for the classic and consumer groups among groups.
func (b *Broker) committedLags(ctx context.Context, groups []coordinator.Summary) ([]Lag, error) {
	lags, topics := b.committedOffsets(ctx, groups)
	if err := context.Cause(ctx); err != nil {
		return nil, fmt.Errorf("broker: read the groups' offsets: %w", err)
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
			lag.Behind = max(lag.End-lag.Committed, 0)
			known = append(known, lag)
		}
	}
	return known, nil
}

// committedOffsets returns a Lag, with End not yet set, for each offset that the groups have committed. It
// also returns the partitions that those offsets are in.
func (b *Broker) committedOffsets(ctx context.Context, groups []coordinator.Summary) (lags []Lag, topics kadm.TopicsSet) {
	for _, g := range groups {
		if g.Type == coordinator.ShareGroup {
			continue
		}
		offsets, _ := b.groups.Offsets(ctx, g.Group, nil) // A group that has just moved is another broker's to report.
		for _, o := range offsets {
			lags = append(lags, Lag{Group: g.Group, Type: g.Type, TopicPartition: o.TopicPartition, Committed: o.Offset})
			topics.Add(o.Topic, o.Partition)
		}
	}
	return lags, topics
}

// shareLags is for the share groups among groups.
func (b *Broker) shareLags(ctx context.Context, groups []coordinator.Summary) []Lag {
	byGroup := make([][]Lag, len(groups))
	var calls errgroup.Group
	calls.SetLimit(shareLagCalls)
	for i, g := range groups {
		if g.Type == coordinator.ShareGroup {
			calls.Go(func() error {
				byGroup[i] = b.shareLag(ctx, g.Group)
				return nil
			})
		}
	}
	_ = calls.Wait() // none fails
	return slices.Concat(byGroup...)
}

func (b *Broker) shareLag(ctx context.Context, group string) (lags []Lag) {
	ctx, cancel := context.WithTimeout(ctx, shareLagTimeout)
	defer cancel()
	offsets, _ := b.groups.ShareOffsets(ctx, group, nil) // A group that has just moved is another broker's to report.
	for _, o := range offsets {
		if o.Err == nil && o.StartOffset >= 0 {
			lags = append(lags, Lag{Group: group, Type: coordinator.ShareGroup, TopicPartition: o.TopicPartition, Committed: o.StartOffset, End: o.End, Behind: o.Lag})
		}
	}
	return lags
}
