package server

import (
	"context"
	"time"

	"github.com/brokerkit/brokerkit/replica"
)

// A consumer that is told that its offset does not exist resets it, and may skip records. A leader
// that has been replaced, and has not heard yet, would say that of every offset that only its
// successor has. So such an error is tentative until the leader has confirmed that it still leads.

// confirmTimeout bounds the wait for those confirmations in one request.
const confirmTimeout = 2 * time.Second

// A tentativeError is a partition's refusal of an offset or an epoch beyond the end of its log.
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
