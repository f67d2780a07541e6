package controller

import (
	"context"
	"slices"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/internal/controllercore"
)

// ProposeISR asks the controller to change the in-sync replicas of partitions
// that this broker leads, and returns one decision for each proposal. After an
// error any of them may have been applied, and they are safe to propose again.
func (n *Node) ProposeISR(ctx context.Context, proposals []brokerkit.ISRProposal) ([]brokerkit.ISRDecision, error) {
	var decisions []brokerkit.ISRDecision
	for _, part := range inParts(proposals) {
		r, err := n.ask(ctx, request{Op: opProposeISR, From: n.caller(), Proposals: part})
		if err != nil {
			return nil, err
		}
		decisions = append(decisions, r.Decisions...)
	}
	return decisions, nil
}

// Report tells the controller of the condition of this broker's replicas. It is
// safe to repeat.
func (n *Node) Report(ctx context.Context, reports []brokerkit.ReplicaReport) error {
	for _, part := range inParts(reports) {
		if _, err := n.ask(ctx, request{Op: opReport, From: n.caller(), Reports: part}); err != nil {
			return err
		}
	}
	return nil
}

// inParts splits a list of partitions so that no request is over the limit on what it decodes to.
func inParts[T any](all []T) [][]T {
	const perRequest = 20_000
	if len(all) <= perRequest {
		return [][]T{all}
	}
	return slices.Collect(slices.Chunk(all, perRequest))
}

// producerIDs is what is left of a node's block of ids.
type producerIDs struct {
	turn      chan struct{} // full while a caller has the block
	next, end int64
}

// NextProducerID returns an id that the cluster has never given out. The node
// takes them from the controller a thousand at a time, so most calls do no I/O.
func (n *Node) NextProducerID(ctx context.Context) (int64, error) {
	if n.alive.Err() != nil {
		return 0, ErrClosed
	}
	ids := &n.producerIDs
	select {
	case ids.turn <- struct{}{}:
		defer func() { <-ids.turn }()
	case <-ctx.Done():
		return 0, context.Cause(ctx)
	}
	if ids.next == ids.end {
		r, err := n.ask(ctx, request{Op: opProducerIDs, From: n.caller()})
		if err != nil {
			return 0, err
		}
		ids.next, ids.end = r.FirstProducerID, r.FirstProducerID+controllercore.ProducerIDBlock
	}
	ids.next++
	return ids.next - 1, nil
}
