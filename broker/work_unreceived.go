package broker

import (
	"maps"
	"math"
	"slices"
	"time"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/internal/fetchtag"
	"github.com/brokerkit/brokerkit/internal/syncx"
	"github.com/brokerkit/brokerkit/wiring"
)

// Jobs that never arrive
//
// A fetch that has had no answer may have acquired last attempts, which would become dead letters without
// having run. The worker cannot name them, so it asks for a refund of every lock of that session but those
// that it knows of. Only the same leader can tell which they are.

// startRefundOfUnreceived is for a session that has failed in a fetch. Its jobs must still be in held.
func (s *jobSource) startRefundOfUnreceived(member string) {
	if s.worker.groupSettings().DeadLetterTopic == "" {
		return
	}
	known := acknowledgements(slices.Collect(maps.Values(s.held)), (*job).renewal) // only for its offsets
	acks := sharePartitionRequests{}
	for _, partition := range s.led {
		acks.of(partition).AcknowledgementBatches = refundsAround(known.of(partition).AcknowledgementBatches, member)
	}
	leader := s.session.leader
	s.worker.lateAcks.Go(func() { s.worker.refundUnreceived(leader, acks) })
}

// refundsAround returns refunds of a member's locks at every offset that is not in known, which ascends.
func refundsAround(known []shareAck, member string) (refunds []shareAck) {
	var next int64
	refundBelow := func(end int64) {
		if next >= end {
			return
		}
		ack := shareAck{FirstOffset: next, LastOffset: end - 1, AcknowledgeTypes: []int8{wiring.AckRelease}}
		ack.UnknownTags.Set(fetchtag.Refund, nil)
		ack.UnknownTags.Set(fetchtag.Late, []byte(member))
		ack.UnknownTags.Set(fetchtag.Unreceived, nil)
		refunds = append(refunds, ack)
	}
	for _, k := range known {
		refundBelow(k.FirstOffset)
		next = k.LastOffset + 1
	}
	refundBelow(math.MaxInt64)
	return refunds
}

// refundUnreceived tries until the leader answers, its locks have run out, or the worker stops.
func (w *worker) refundUnreceived(leader brokerkit.BrokerID, acks sharePartitionRequests) {
	expires := time.Now().Add(w.groupSettings().LockDuration)
	pause := syncx.Backoff{Min: firstJobPause, Max: retryPause}
	for {
		_, err := w.acknowledgeInNewSession(leader, acks)
		if err == nil || time.Now().After(expires) || !pause.Wait(w.ctx, nil) {
			return
		}
	}
}
