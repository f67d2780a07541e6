package wiring

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/coordinator"
	"github.com/brokerkit/brokerkit/log"
	"github.com/brokerkit/brokerkit/log/record"
	"github.com/brokerkit/brokerkit/replica"
)

// PartitionOf returns the partition of [OffsetsTopic] that holds a group, which a transaction must
// include in order to commit the group's offsets. It reports false if the topic does not exist yet.
func (g *Groups) PartitionOf(group string) (brokerkit.TopicPartition, bool) {
	t, ok := g.node.Metadata().Topic(OffsetsTopic)
	if !ok {
		return brokerkit.TopicPartition{}, false
	}
	return t.Partitions[coordinator.PartitionFor(group, int32(len(t.Partitions)))].TopicPartition, true
}

// WriteMarker ends a transaction in a partition of [OffsetsTopic]. Every marker for that topic must
// come this way, or the transaction's offsets stay pending.
//
// Its errors are like those of [replica.Partition.WriteMarker]. All that are worth a retry match
// [replica.ErrNotLeader].
func (g *Groups) WriteMarker(ctx context.Context, partition int32, m record.Marker, opts coordinator.MarkerOptions) error {
	err := g.Coordinator.WriteMarker(ctx, partition, m, opts)
	if errors.Is(err, coordinator.ErrNotCoordinator) || errors.Is(err, coordinator.ErrLoading) || errors.Is(err, coordinator.ErrUnavailable) {
		return fmt.Errorf("%w: %w", replica.ErrNotLeader, err)
	}
	return err
}

// StableOffsets is [coordinator.Coordinator.StableOffsets] without the offsets that [Groups.Offsets]
// leaves out.
func (g *Groups) StableOffsets(ctx context.Context, group string, partitions []brokerkit.TopicPartition) (offsets []coordinator.Offset, unstable []brokerkit.TopicPartition, err error) {
	offsets, unstable, err = g.Coordinator.StableOffsets(ctx, group, partitions)
	return g.withoutEarlierTopics(offsets), unstable, err
}

// withoutEarlierTopics drops the offsets that were committed with the id of an earlier topic of the same name.
func (g *Groups) withoutEarlierTopics(offsets []coordinator.Offset) []coordinator.Offset {
	cluster := g.node.Metadata()
	return slices.DeleteFunc(offsets, func(o coordinator.Offset) bool {
		topic, ok := cluster.Topic(o.Topic)
		return ok && o.TopicID != brokerkit.TopicID{} && o.TopicID != topic.ID
	})
}

// An offsetsJournal makes a partition's journal a [coordinator.TransactionalJournal].
type offsetsJournal struct {
	*replica.Journal
	node *controller.Node
	// index and leaderEpoch are those with which the partition was loaded.
	index, leaderEpoch int32
}

var _ coordinator.TransactionalJournal = offsetsJournal{}

// ReplayBatches first waits until the node's metadata shows the update that loaded the partition. Until
// then its topics may be older than those that the last coordinator saw. A group would lose its
// partitions of a new topic, and a share group its state in a topic that has been created again.
func (j offsetsJournal) ReplayBatches(ctx context.Context) iter.Seq2[record.Batch, error] {
	if _, err := j.node.Await(ctx, j.isShownIn); err != nil {
		return func(yield func(record.Batch, error) bool) { yield(nil, err) }
	}
	return j.Journal.ReplayBatches(ctx)
}

func (j offsetsJournal) isShownIn(cluster *controller.Metadata) bool {
	state, ok := cluster.Partition(brokerkit.TopicPartition{Topic: OffsetsTopic, Partition: j.index})
	return ok && state.LeaderEpoch >= j.leaderEpoch
}

// AppendTransactional needs no guard from the partition, since the coordinator keeps its own.
func (j offsetsJournal) AppendTransactional(producerID int64, epoch int16, recs ...record.Record) (wait func(context.Context) error, err error) {
	wait, err = j.Journal.AppendTransactional(producerID, epoch, replica.Unguarded, recs...)
	return wait, markIfFenced(err)
}

func (j offsetsJournal) AppendMarker(m record.Marker, epochBumped bool) (wait func(context.Context) error, err error) {
	wait, err = j.Journal.AppendMarker(m, replica.MarkerOptions{EpochBumped: epochBumped})
	return wait, markIfFenced(err)
}

func markIfFenced(err error) error {
	if errors.Is(err, log.ErrProducerEpoch) || errors.Is(err, log.ErrCoordinatorEpoch) || errors.Is(err, log.ErrTransactionState) {
		return fmt.Errorf("%w: %w", coordinator.ErrFenced, err)
	}
	return err
}
