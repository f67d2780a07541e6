package broker

import (
	"cmp"
	"context"
	"fmt"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/replica"
)

// Stats is a snapshot of one broker. Counts run from its start.
type Stats struct {
	// Ready is set from when the broker has joined its cluster until it begins to shut down.
	Ready bool
	// DiskFull is set while it has no room for records. It still serves reads, and takes the
	// commands that free space.
	DiskFull bool
	// IsController is whether it is the controller of ControllerEpoch, the latest that it
	// knows of. Brokers and OfflinePartitions are the whole cluster's, as it knows them.
	IsController      bool
	ControllerEpoch   int32
	Brokers           int
	OfflinePartitions int
	// Restored is set while retention waits for a restored store to be confirmed.
	Restored bool
	// Restricted is set if it has an authorizer or any authentication, so that the names of its
	// topics and groups are not for everyone.
	Restricted bool

	// Replicas describes each replica that it holds, in order of partition.
	Replicas []replica.Status
	// Leading counts those that it leads, UnderReplicated those of them that have a replica
	// out of sync, and Failed those whose log is damaged or whose disk has failed.
	Leading, UnderReplicated, Failed int
	// ISRShrinks and ISRExpansions count the replicas that have left and joined the ISRs
	// of the partitions that it leads.
	ISRShrinks, ISRExpansions int64
	// Syncs holds how long the syncs of records took.
	Syncs brokerkit.Latencies
	// Damage is what has been found and repaired in its logs.
	Damage replica.DamageStats

	Traffic
}

// Traffic is what has come through a broker's connections.
type Traffic struct {
	// Connections is how many are open now.
	Connections int
	// ProducedBytes and ProducedRecords count what clients have appended, and FetchedBytes
	// and FetchedRecords what they were sent. Bytes are those of stored batches. Offsets
	// that compaction has emptied count as fetched.
	ProducedBytes, ProducedRecords int64
	FetchedBytes, FetchedRecords   int64
	// SendfileBytes and CopiedBytes count the batches sent to consumers and followers, by
	// whether they went straight from the page cache or through a buffer.
	SendfileBytes, CopiedBytes int64
	// FailedLogins counts wrong SASL credentials, and Denials the authorizer's refusals.
	FailedLogins, Denials int64
	// Requests holds, by the name of the API, the time from reading a request to having
	// its answer. That includes any wait, as a fetch's for records.
	Requests map[string]brokerkit.Latencies
}

// Stats returns a snapshot of the broker. It does no I/O.
func (b *Broker) Stats() Stats {
	md := b.node.Metadata()
	counts := b.replicas.Stats()
	self, joined := md.Broker(b.cfg.ID)
	s := Stats{
		Ready:        joined && !self.ShuttingDown && b.ctx.Err() == nil,
		IsController: md.Controller == b.cfg.ID, ControllerEpoch: md.ControllerEpoch, Brokers: len(md.Brokers),
		ISRShrinks: counts.ISRShrinks, ISRExpansions: counts.ISRExpansions, Syncs: counts.Syncs, Damage: counts.Damage,
		Restored: md.Restored, Restricted: b.cfg.restricted(),
		Traffic: Traffic(b.server.Traffic()),
	}
	s.DiskFull = counts.DiskFull
	for _, t := range md.Topics() {
		for _, p := range t.Partitions {
			s.OfflinePartitions += count(p.Leader == brokerkit.NoBroker)
		}
	}
	for _, p := range b.replicas.Partitions() {
		r := p.Status()
		s.Replicas = append(s.Replicas, r)
		s.Leading += count(r.Leading)
		s.UnderReplicated += count(r.Leading && len(r.ISR) < len(r.Replicas))
		s.Failed += count(r.Err != nil)
	}
	return s
}

func count(holds bool) int {
	if holds {
		return 1
	}
	return 0
}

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
	lags, topics, err := b.committed(ctx)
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

func (b *Broker) committed(ctx context.Context) (lags []Lag, topics kadm.TopicsSet, err error) {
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
