package broker

import (
	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/coordinator"
	"github.com/brokerkit/brokerkit/coordinator/txn"
	"github.com/brokerkit/brokerkit/replica"
	"github.com/brokerkit/brokerkit/wiring"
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
	// Restricted is set if it has an authorizer or any authentication. The names of its topics and groups
	// should then not be shown to everyone.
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
	// Transactions describes those that it coordinates.
	Transactions txn.Stats
	// Deliveries describes share groups at the partitions that it leads.
	Deliveries wiring.DeliveryStats
	// Assignments describes its runs of assignors, for the groups that it coordinates.
	Assignments coordinator.AssignmentStats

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
	// RefusedConnections counts those that were reset for a limit on their number or rate.
	RefusedConnections int64
	// Throttles holds the delays that clients were given, by the name of the quota or the setting.
	Throttles map[string]brokerkit.Latencies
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
		DiskFull: counts.DiskFull, Transactions: b.transactions.Stats(), Assignments: b.groups.AssignmentStats(),
		Deliveries: b.shares.DeliveryStats(),
		Traffic:    Traffic(b.server.Traffic()),
	}
	for _, t := range md.Topics() {
		for _, p := range t.Partitions {
			s.OfflinePartitions += boolToInt(p.Leader == brokerkit.NoBroker)
		}
	}
	for _, p := range b.replicas.Partitions() {
		r := p.Status()
		s.Replicas = append(s.Replicas, r)
		s.Leading += boolToInt(r.Leading)
		s.UnderReplicated += boolToInt(r.Leading && len(r.ISR) < len(r.Replicas))
		s.Failed += boolToInt(r.Err != nil)
	}
	return s
}

func boolToInt(holds bool) int {
	if holds {
		return 1
	}
	return 0
}
