package txncore

import (
	"slices"

	"github.com/brokerkit/brokerkit/internal/shard"
)

// Waiting for markers
//
// A request that would replace a Prepare record must wait until the markers are written. That
// usually takes one commit, far less than a client's backoff, so the request waits here. It then
// runs again from the start, and its checks see whatever has happened in the meantime.

// maxWaiting bounds the requests that wait for one transaction. A producer has one for each broker
// that it writes to.
const maxWaiting = 128

type waitingRequest struct {
	again func()
	fail  func(error)
	timer shard.Timer
}

// awaitMarkers calls again once t is no longer prepared, or fail if that takes too long.
func (s *Shard) awaitMarkers(t *transaction, again func(), fail func(error)) {
	w := &waitingRequest{again: again, fail: fail}
	switch {
	case !t.state.prepared():
		s.resumed = append(s.resumed, w)
	case len(t.waiting) >= maxWaiting:
		fail(ErrConcurrent)
	default:
		w.timer.Fire = func() {
			t.waiting = slices.DeleteFunc(t.waiting, func(other *waitingRequest) bool { return other == w })
			fail(ErrConcurrent)
		}
		s.SetTimer(&w.timer, s.opts.MarkerWait)
		t.waiting = append(t.waiting, w)
	}
}

func (s *Shard) resumeWaiting(t *transaction) {
	for _, w := range t.waiting {
		s.StopTimer(&w.timer)
	}
	s.resumed = append(s.resumed, t.waiting...)
	t.waiting = nil
}

// NextWrite returns what to append next, or nil. It also runs the requests that have stopped
// waiting, each once the writes of the one before have been applied.
func (s *Shard) NextWrite() *shard.Batch {
	for {
		if batch := s.Runtime.NextWrite(); batch != nil {
			return batch
		}
		if len(s.resumed) == 0 {
			s.resumed = nil
			return nil
		}
		w := s.resumed[0]
		s.resumed = s.resumed[1:]
		w.again()
	}
}
