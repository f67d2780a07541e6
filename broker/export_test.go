package broker

import (
	"context"

	"github.com/brokerkit/brokerkit"
)

// AppendToJournal commits a record to a coordinator's partition, for its next leader to replay.
func (b *Broker) AppendToJournal(ctx context.Context, tp brokerkit.TopicPartition, r Record) error {
	p, err := b.replicas.Partition(tp)
	if err != nil {
		return err
	}
	wait, err := p.Journal(p.Status().LeaderEpoch).Append(r)
	if err != nil {
		return err
	}
	return wait(ctx)
}
