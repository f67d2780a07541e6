package broker

import (
	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/coordinator"
	"github.com/brokerkit/brokerkit/replica"
)

// Controller returns the broker's place in the control of its cluster. Use it to
// read and watch the metadata, and to delete, grow, configure and reassign topics.
// It belongs to the broker, which starts and stops it.
func (b *Broker) Controller() *controller.Node { return b.node }

// Coordinator returns the coordinator of the consumer groups that this broker holds.
// Use it to list and describe them and to read their offsets. It belongs to the broker.
func (b *Broker) Coordinator() *coordinator.Coordinator { return b.groups.Coordinator }

// Stats is a snapshot of one broker.
type Stats struct {
	// Replicas describes each replica that the broker holds, in order of partition.
	Replicas []replica.Status
	// SendfileBytes and CopiedBytes count the records sent to consumers and followers,
	// by whether they went straight from the page cache or through a buffer.
	SendfileBytes, CopiedBytes int64
}

// Stats returns a snapshot of the broker.
func (b *Broker) Stats() Stats {
	var stats Stats
	stats.SendfileBytes, stats.CopiedBytes = b.server.Sent()
	for _, p := range b.replicas.Partitions() {
		stats.Replicas = append(stats.Replicas, p.Status())
	}
	return stats
}
