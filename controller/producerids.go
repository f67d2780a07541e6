package controller

import (
	"context"

	"github.com/brokerkit/brokerkit/internal/controllercore"
)

// producerIDs is the unused part of a node's block of producer ids.
type producerIDs struct {
	lock      chan struct{} // a mutex that a context can interrupt
	next, end int64
	// format is the cluster's when the block was asked for. In format 1, ids may have begun at 0 as Kafka's do.
	// A transactional id keeps its producer id for good, so it must not get one that an import could bring.
	format int
}

// NextProducerID returns an id that the cluster has never given out. The node
// takes them from the controller a thousand at a time, so most calls do no I/O.
func (n *Node) NextProducerID(ctx context.Context) (int64, error) {
	if n.ctx.Err() != nil {
		return 0, ErrClosed
	}
	ids := &n.producerIDs
	select {
	case ids.lock <- struct{}{}:
		defer func() { <-ids.lock }()
	case <-ctx.Done():
		return 0, context.Cause(ctx)
	}
	if md := n.Metadata(); ids.next == ids.end || ids.format < md.Format || ids.next <= md.image.MaxImportedProducerID {
		r, err := n.callController(ctx, request{Op: opProducerIDs, From: n.caller()})
		if err != nil {
			return 0, err
		}
		ids.next = r.FirstProducerID
		ids.end = r.FirstProducerID + controllercore.ProducerIDBlock
		ids.format = md.Format
	}
	ids.next++
	return ids.next - 1, nil
}
