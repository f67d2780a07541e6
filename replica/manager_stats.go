package replica

import (
	"slices"

	"github.com/brokerkit/brokerkit"
)

// Stats counts what a manager has done since it opened.
type Stats struct {
	// ISRShrinks and ISRExpansions count the replicas that have left and joined the
	// in-sync replicas of the partitions that this broker leads.
	ISRShrinks, ISRExpansions int64
	// Syncs holds how long the syncs of records took.
	Syncs brokerkit.Latencies
	// DiskFull is set while there is no room for records. Appends then fail with an
	// [ErrStorage] that satisfies vfs.IsFull.
	DiskFull bool
	// Damage is what the scrub and readers have found in the logs.
	Damage DamageStats
}

// Stats returns the counts so far.
func (m *Manager) Stats() Stats {
	return Stats{
		ISRShrinks:    m.isrShrinks.Load(),
		ISRExpansions: m.isrExpansions.Load(),
		Syncs:         m.dir.Syncs.Snapshot(),
		DiskFull:      m.dir.Space.Full() != nil,
		Damage:        m.damageStats(),
	}
}

func (p *Partition) countISRLocked() {
	was, is := p.countedISR, p.core.State().ISR
	p.countedISR = is
	if was != nil && p.core.Leading() {
		p.m.isrShrinks.Add(missingFrom(is, was))
		p.m.isrExpansions.Add(missingFrom(was, is))
	}
}

func missingFrom(list, ids []brokerkit.BrokerID) (n int64) {
	for _, id := range ids {
		if !slices.Contains(list, id) {
			n++
		}
	}
	return n
}
