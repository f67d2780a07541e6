package coordinator

import (
	"context"
	"errors"
	"fmt"

	"github.com/brokerkit/brokerkit"
	core "github.com/brokerkit/brokerkit/internal/coordinatorcore"
	"github.com/brokerkit/brokerkit/internal/shard"
	"github.com/brokerkit/brokerkit/internal/shard/host"
	"github.com/brokerkit/brokerkit/log/record"
)

// maxVerifications bounds how often one commit verifies its transaction. A second time is usual,
// when the marker of the producer's previous transaction arrives during the first.
const maxVerifications = 4

// A Transaction is a producer's open transaction, for [Coordinator.CommitInTransaction].
type Transaction struct {
	ProducerID    int64
	ProducerEpoch int16
	// Verify must return nil only if the transaction is open and includes the group's partition,
	// so that a marker is sure to follow. It asks the transaction's coordinator, and may add the
	// partition there. It runs on the caller's goroutine before the transaction's first offsets in
	// that partition, and again if one of the producer's markers arrives meanwhile. It is required.
	Verify func(ctx context.Context) error
}

// CommitInTransaction is [Coordinator.Commit] for offsets that take effect only when
// [Coordinator.WriteMarker] commits the transaction. Until then they are pending. Of all the
// commits that take effect for a partition, the last to have been made counts.
//
// A member must be in the current generation, but may commit during a rebalance. [Standalone] is
// accepted even if the group has members. An error of txn.Verify is returned as it is.
func (c *Coordinator) CommitInTransaction(ctx context.Context, txn Transaction, who Membership, offsets ...Offset) ([]error, error) {
	if txn.Verify == nil || txn.ProducerID < 0 || txn.ProducerEpoch < 0 {
		return nil, fmt.Errorf("%w: a transaction needs a producer id, an epoch and a Verify function", ErrInvalidRequest)
	}
	if who.Group == "" { // before Verify can add a partition for it
		return nil, fmt.Errorf("%w: it is empty", ErrInvalidGroupID)
	}
	given := mapOrNil(offsets, func(o Offset) core.Offset { return core.Offset(o) })
	for range maxVerifications {
		guard, err := c.verify(ctx, txn, who.Group)
		if err != nil {
			return nil, err
		}
		errs, err := c.commit(ctx, who.Group, func(m *machine, reply func([]error, error)) {
			m.CommitInTransaction(guard, core.Membership(who), given, reply)
		})
		if !errors.Is(err, core.ErrGuardVoid) {
			return errs, err
		}
	}
	return nil, fmt.Errorf("%w: markers kept arriving while the transaction of producer %d was verified", ErrUnavailable, txn.ProducerID)
}

// verify returns the guard under which a transaction may write to a group's partition.
func (c *Coordinator) verify(ctx context.Context, txn Transaction, group string) (core.Guard, error) {
	var guard core.Guard
	var needed bool
	err := c.host.Inspect(ctx, group, func(m *machine) {
		guard, needed = m.BeginVerification(shard.Producer{ID: txn.ProducerID, Epoch: txn.ProducerEpoch})
	})
	if err == nil && needed {
		err = txn.Verify(ctx)
	}
	return guard, err
}

// MarkerOptions qualifies a marker for [Coordinator.WriteMarker].
type MarkerOptions struct {
	// EpochBumped says that the marker has a later epoch than the transaction that it ends, as
	// under KIP-890. The journal can then tell a stale marker from a current one.
	EpochBumped bool
}

// WriteMarker ends a producer's transaction in one partition, and waits until the journal has
// committed that. The offsets that the producer has pending there take effect or are dropped.
// Writing a marker again does no harm.
func (c *Coordinator) WriteMarker(ctx context.Context, partition int32, marker record.Marker, opts MarkerOptions) error {
	_, err := host.WritePartition(ctx, c.host, partition, func(m *machine, reply func(struct{}, error)) {
		m.WriteMarker(shard.Marker{Marker: marker, EpochBumped: opts.EpochBumped}, reply)
	})
	return err
}

// StableOffsets is [Coordinator.Offsets] that also lists the partitions for which an open
// transaction has an offset pending (KIP-447). A consumer must not start from the offset of such a
// partition, or it would repeat that transaction's work. It should ask again shortly.
func (c *Coordinator) StableOffsets(ctx context.Context, group string, partitions []brokerkit.TopicPartition) (offsets []Offset, unstable []brokerkit.TopicPartition, err error) {
	found, err := host.Call(ctx, c.host, group, func(m *machine, reply func(core.StableOffsets, error)) {
		m.FetchStableOffsets(group, partitions, reply)
	})
	return mapOrNil(found.Offsets, func(o core.Offset) Offset { return Offset(o) }), found.Unstable, err
}
