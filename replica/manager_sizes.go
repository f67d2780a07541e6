package replica

import "github.com/brokerkit/brokerkit"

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
