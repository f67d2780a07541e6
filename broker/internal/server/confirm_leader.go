package server

import (
	"context"
	"time"

	"github.com/brokerkit/brokerkit/replica"
)

// A consumer that is told that its position does not exist resets it, and may skip records.
// A leader that was replaced without hearing of it would say that of every position in its
// successor's log. So a leader says it only after it has confirmed that it leads.

// confirmTimeout bounds the wait for those confirmations in one request.
const confirmTimeout = 2 * time.Second

// A tentativeError is a partition's refusal of a position that lies beyond what it knows.
type tentativeError struct {
	partition *replica.Partition
	// retract replaces the refusal with NOT_LEADER_OR_FOLLOWER.
	retract func()
}

// confirmOrRetract retracts each refusal whose leader cannot confirm that it leads.
func confirmOrRetract(ctx context.Context, tentative []tentativeError) {
	if len(tentative) == 0 {
		return
	}
	timed, cancel := context.WithTimeout(ctx, confirmTimeout)
	defer cancel()
	inParallel(len(tentative), func(i int) {
		if tentative[i].partition.ConfirmLeader(timed, replica.AnyEpoch) != nil {
			tentative[i].retract()
		}
	})
}
