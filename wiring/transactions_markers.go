package wiring

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/coordinator"
	"github.com/brokerkit/brokerkit/coordinator/txn"
	"github.com/brokerkit/brokerkit/log"
	"github.com/brokerkit/brokerkit/replica"
)

// A markerShare is the part of a transaction's markers that one broker is to write.
type markerShare struct {
	txn.Markers
	leader controller.Broker
	// places has the index of each of its partitions among all the transaction's.
	places []int
	wait   func() []error
}

// writeMarkers implements [txn.Options.WriteMarkers]. It starts on every broker before it waits for
// any, so that all the partitions sync at once.
func (t *Transactions) writeMarkers(ctx context.Context, m txn.Markers) []error {
	errs := make([]error, len(m.Partitions))
	cluster := t.cfg.Node.Metadata()
	shares := map[brokerkit.BrokerID]*markerShare{}
	for i, tp := range m.Partitions {
		leader, err := cluster.Leader(tp)
		if err != nil {
			errs[i] = err
			if isDeleted(cluster, m, tp) {
				errs[i] = txn.ErrUnknownPartition
			}
			continue
		}
		share := shares[leader.ID]
		if share == nil {
			share = &markerShare{Markers: txn.Markers{Marker: m.Marker, Protocol: m.Protocol}, leader: leader}
			shares[leader.ID] = share
		}
		share.Partitions = append(share.Partitions, tp)
		share.places = append(share.places, i)
	}
	for id, share := range shares {
		if id != t.cfg.ID {
			share.wait = t.startCall(ctx, share.leader.Addr, markersCall, appendMarkers(nil, share.Markers), len(share.places))
		}
	}
	if own := shares[t.cfg.ID]; own != nil {
		own.wait = t.startMarkersHere(ctx, own.Markers)
	}
	for _, share := range shares {
		for i, err := range share.wait() {
			errs[share.places[i]] = err
		}
	}
	return errs
}

// isDeleted reports whether a transaction's partition is gone for good. Its absence proves that only
// in metadata that is at least as new as the coordinator's election, since an earlier coordinator saw
// the partition, and not while a restored store may have forgotten topics that the brokers still hold.
func isDeleted(cluster *controller.Metadata, m txn.Markers, tp brokerkit.TopicPartition) bool {
	if _, exists := cluster.Partition(tp); exists || cluster.Restored {
		return false
	}
	topic, ok := cluster.Topic(TransactionsTopic)
	return ok && partitionOf(topic, m.ID).LeaderEpoch >= m.Marker.CoordinatorEpoch
}

// startMarkersHere appends a marker to partitions that this broker leads. The function that it
// returns must be called, and waits until they are committed.
func (t *Transactions) startMarkersHere(ctx context.Context, m txn.Markers) (wait func() []error) {
	opts := replica.MarkerOptions{EpochBumped: m.Protocol == txn.V2}
	errs := make([]error, len(m.Partitions))
	pending := make([]*replica.Pending, len(m.Partitions))
	var offsets sync.WaitGroup
	for i, tp := range m.Partitions {
		p, err := t.cfg.Replicas.Partition(tp)
		switch {
		case err != nil:
			errs[i] = err
		case tp.Topic == OffsetsTopic && t.cfg.Groups != nil:
			offsets.Go(func() {
				errs[i] = t.cfg.Groups.WriteMarker(ctx, tp.Partition, m.Marker, coordinator.MarkerOptions(opts))
			})
		default:
			appended, err := p.AppendMarker(m.Marker, opts)
			errs[i] = err
			if err == nil {
				pending[i] = &appended
			}
		}
	}
	return func() []error {
		offsets.Wait()
		for i := range errs {
			if pending[i] != nil {
				errs[i] = pending[i].Wait(ctx)
			}
			if errors.Is(errs[i], log.ErrProducerEpoch) {
				errs[i] = fmt.Errorf("%w: %w", txn.ErrFenced, errs[i])
			}
		}
		return errs
	}
}
