package controllercore

import (
	"math"
	"time"

	"github.com/brokerkit/brokerkit"
)

// maxRaisedEpoch bounds what an epoch is raised to, so that a garbled one leaves some to come.
const maxRaisedEpoch = math.MaxInt32 - 1<<24

// distrust says that a partition's stored leader, ISR and ELR may be older than its logs, as they
// are after the store is restored. The partition loses its leader at once, in a leader epoch and a
// partition epoch of at least minEpoch. Every replica then counts as eligible, and the furthest is
// elected in a leader epoch above any in the logs. All this is stored, so any controller finishes it.
//
// The election waits for every replica for one session timeout. After that it needs only as many
// reports as are sure to include each committed record.
func (c *Core) distrust(now time.Time, p *partition, minEpoch int32) {
	c.revise(now, p, stateDistrusted, func(d *draft) {
		d.elect(brokerkit.NoBroker)
		d.minEpoch = min(minEpoch, maxRaisedEpoch)
		// What was stored of lost logs and failed disks is as old as the rest.
		d.Suspect, d.Lost, d.Failed, d.ineligible = d.ISR, nil, nil, d.Replicas
		d.Distrusted, d.Refused = true, nil
	})
}

// outdatedBy reports whether a replica's log proves that the partition's record is older: it has
// a batch of a leader epoch that has not begun, or in which no leader has written.
func (p *partition) outdatedBy(from brokerkit.BrokerID, r brokerkit.ReplicaReport) bool {
	unwritten := p.Leader == brokerkit.NoBroker || p.Leader == from
	return r.LastEpoch < maxRaisedEpoch && (r.LastEpoch > p.LeaderEpoch || r.LastEpoch == p.LeaderEpoch && unwritten)
}

// nextLeaderEpoch returns the least that is above the present one and any in the reports.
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
func (c *Core) reportsCoverCommits(p *partition, d *draft, v comparison) bool {
	counted := v.reported.where(func(id brokerkit.BrokerID) bool { return p.reports[id].endOffset > 0 })
	silent := d.eligible().without(p.reported(d, d.Replicas)...)
	if len(counted) == 0 && len(silent.where(c.mayReport(p))) == 0 {
		counted = v.reported
	}
	return len(d.Replicas)-len(counted) < c.minISR(p.topic, &d.partitionRecord, v.winners[0])
}
