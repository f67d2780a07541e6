package replica

import (
	"time"

	"github.com/brokerkit/brokerkit"
)

// LogSizes returns the bytes in each open log, by which a controller balances the brokers.
func (m *Manager) LogSizes() map[brokerkit.TopicPartition]int64 {
	partitions := m.all()
	sizes := make(map[brokerkit.TopicPartition]int64, len(partitions))
	for _, p := range partitions {
		p.mu.Lock()
		if p.log != nil {
			sizes[p.tp] = p.log.Size()
		}
		p.mu.Unlock()
	}
	return sizes
}

// lastingDamage is how long a repair is given before it is reported as holding up copies of the log.
const lastingDamage = 30 * time.Second

// DamagedLogs returns the partitions whose logs have had damage for some time that is not repaired.
// A new replica cannot copy such a log to its end.
func (m *Manager) DamagedLogs() (damaged []brokerkit.TopicPartition) {
	for _, p := range m.repairs.damagedPartitions() {
		p.mu.Lock()
		for _, r := range p.repairs {
			if time.Since(r.found) >= lastingDamage {
				damaged = append(damaged, p.tp)
				break
			}
		}
		p.mu.Unlock()
	}
	return damaged
}
