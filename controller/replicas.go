package controller

import (
	"context"
	"slices"

	"github.com/brokerkit/brokerkit"
)

// ProposeISR asks the controller to change the in-sync replicas of partitions
// that this broker leads, and returns one decision for each proposal. After an
// error any of them may have been applied, and they are safe to propose again.
func (n *Node) ProposeISR(ctx context.Context, proposals []brokerkit.ISRProposal) ([]brokerkit.ISRDecision, error) {
	var decisions []brokerkit.ISRDecision
	for _, part := range splitIntoRequests(proposals) {
		r, err := n.callController(ctx, request{Op: opProposeISR, From: n.caller(), Proposals: part})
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
	for _, part := range splitIntoRequests(reports) {
		if _, err := n.callController(ctx, request{Op: opReport, From: n.caller(), Reports: part}); err != nil {
			return err
		}
	}
	return nil
}

// splitIntoRequests splits a list of partitions so that no request exceeds the limit on its decoded
// size.
func splitIntoRequests[T any](all []T) [][]T {
	const perRequest = 20_000
	if len(all) <= perRequest {
		return [][]T{all}
	}
	return slices.Collect(slices.Chunk(all, perRequest))
}
