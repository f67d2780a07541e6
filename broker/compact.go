package broker

import (
	"context"
	"fmt"
)

// Compact compacts this broker's replicas of a topic now, without waiting for their segments to fill.
// Other brokers compact theirs when they are due, or asked. A segment is left alone while any of it is
// uncommitted, behind an open transaction, or younger than min.compaction.lag.ms. It fails unless the
// topic is compacted.
func (b *Broker) Compact(ctx context.Context, topic string) error {
	ctx, cancel := b.whileOpen(ctx)
	defer cancel()
	t, err := b.findTopic(ctx, topic, false)
	if err != nil {
		return fmt.Errorf("broker: compact %q: %w", topic, err)
	}
	for _, p := range b.replicas.Partitions() {
		if p.TopicID() != t.ID {
			continue
		}
		if err := p.Compact(ctx); err != nil {
			return fmt.Errorf("broker: compact %q: %w", topic, err)
		}
	}
	return nil
}
