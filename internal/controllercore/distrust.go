package controllercore

import (
	"math"
	"time"

	"github.com/brokerkit/brokerkit"
)

// maxRaisedEpoch bounds what an epoch may be raised to, so that a corrupt report cannot use up the
// epochs.
const maxRaisedEpoch = math.MaxInt32 - 1<<24

// markDistrusted records that a partition's stored leader, ISR and ELR may be older than its logs,
// as they are after the store is restored. The partition loses its leader at once, in a leader
// epoch and a partition epoch of at least minEpoch. Every replica then counts as eligible, and the
// one with the longest log is elected, in a leader epoch above any in the logs. The mark is stored,
// so any later controller can finish the election.
//
// The election waits for every replica for one session timeout. After that it needs only as many
// reports as are sure to include each committed record.
func (c *Core) markDistrusted(now time.Time, p *partition, minEpoch int32) {
	c.updatePartition(now, p, stateDistrusted, func(d *partitionDraft) {
		d.elect(brokerkit.NoBroker)
		d.minEpoch = min(minEpoch, maxRaisedEpoch)
		d.Distrusted = true
		d.Suspect = d.ISR
		d.ineligible = d.Replicas
		// What was stored about lost logs, failed disks and refusals is as old as the rest.
		d.Lost = nil
		d.Failed = nil
		d.Refused = nil
	})
}

// outdatedBy reports whether a replica's log proves that the partition's record is older: it has
// a batch of a leader epoch that has not begun, or in which no leader has written.
func (p *partition) outdatedBy(from brokerkit.BrokerID, r brokerkit.ReplicaReport) bool {
	unwritten := p.Leader == brokerkit.NoBroker || p.Leader == from
	return r.LastEpoch < maxRaisedEpoch && (r.LastEpoch > p.LeaderEpoch || r.LastEpoch == p.LeaderEpoch && unwritten)
}

// nextLeaderEpoch returns the lowest epoch above both the current one and any in the reports.
func (p *partition) nextLeaderEpoch() int32 {
	epoch := p.LeaderEpoch
	for _, r := range p.reports {
		if !r.lost && r.lastEpoch < maxRaisedEpoch {
			epoch = max(epoch, r.lastEpoch)
		}
	}
	return epoch + 1
}

// reportsCoverCommits reports whether so few replicas are missing that they cannot have committed a
// record among themselves. An empty log may be a new disk's, so it counts only if all are empty
// and no broker that is up has yet to report.
func (c *Core) reportsCoverCommits(p *partition, d *partitionDraft, result logComparison) bool {
	counted := result.reported.where(func(id brokerkit.BrokerID) bool { return p.reports[id].endOffset > 0 })
	silent := d.eligible().without(p.reported(d, d.Replicas)...)
	if len(counted) == 0 && len(silent.where(c.mayReport(p))) == 0 {
		counted = result.reported
	}
	return len(d.Replicas)-len(counted) < c.minISR(p.topic, &d.partitionRecord, result.winners[0])
}
