package broker

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/brokerkit/brokerkit/internal/fetchtag"
	"github.com/brokerkit/brokerkit/internal/sharepartitioncore"
	"github.com/brokerkit/brokerkit/wiring"
)

// gatherTime is how long a source waits for jobs that it has just started, so that quick ones share a request.
const gatherTime = time.Millisecond

var errHandlerExited = errors.New("the handler called runtime.Goexit")

type jobKey struct {
	partition int32
	offset    int64
}

// A job is one offset that a worker has acquired.
type job struct {
	jobKey
	attempt int
	// message is nil if there is nothing to run: the offset has no record, or that cannot be read.
	message *Message
	ctx     context.Context
	cancel  context.CancelCauseFunc

	// These are its outcome. While it runs, they belong to its goroutine.
	err error
	// refund is set if its attempt is not to count.
	refund bool

	// These belong to its source. finishedInTime is set once it has an outcome from before any loss of its lock.
	finishedInTime bool
	// formerMember is the id of the session that acquired it, once that will acquire no more.
	formerMember string
}

// start runs jobs in the slots that were taken for them, and frees the rest.
func (s *jobSource) start(jobs []*job, slots int) {
	var unfinished atomic.Int64
	unfinished.Store(int64(len(jobs)))
	allFinished := make(chan struct{})
	for _, j := range jobs {
		s.running++
		inSlot := j.message != nil && slots > 0
		if inSlot {
			slots--
		}
		go func() {
			defer func() {
				if inSlot {
					s.worker.freeSlots(1)
				}
				s.finished <- j
				if unfinished.Add(-1) == 0 {
					close(allFinished)
				}
			}()
			j.run(s.worker, inSlot)
		}()
	}
	s.worker.freeSlots(slots)
	if len(jobs) == 0 {
		return
	}
	timer := time.NewTimer(gatherTime)
	defer timer.Stop()
	select {
	case <-allFinished:
	case <-timer.C:
	}
}

// run sets the job's outcome.
func (j *job) run(w *worker, inSlot bool) {
	if j.message == nil {
		j.logFailure(w)
		return
	}
	if !inSlot || w.ctx.Err() != nil {
		j.refund = true
		return
	}
	j.err = errHandlerExited
	j.err = w.handle.call(j.ctx, *j.message)
	if errors.Is(j.err, ErrStop) {
		w.stop(j.err)
	}
	if w.ctx.Err() != nil {
		j.refund = j.err != nil && w.isLastAttempt(j)
		return
	}
	j.logFailure(w)
}

func (j *job) logFailure(w *worker) {
	if j.err != nil {
		w.warn("a job has failed", "partition", j.partition, "offset", j.offset, "attempt", j.attempt, "err", causeOf(j.err))
	}
}

func (j *job) ack(ackType int8) shareAck {
	return shareAck{FirstOffset: j.offset, LastOffset: j.offset, AcknowledgeTypes: []int8{ackType}}
}

func (j *job) renewal() shareAck { return j.ack(wiring.AckRenew) }

func (j *job) refundAck() shareAck {
	ack := j.ack(wiring.AckRelease)
	ack.UnknownTags.Set(fetchtag.Refund, nil)
	return ack
}

// outcome returns the acknowledgement of a job that has finished.
func (j *job) outcome() shareAck {
	switch {
	case j.refund:
		return j.refundAck()
	case j.err != nil:
		ack := j.ack(wiring.AckRelease)
		ack.UnknownTags.Set(fetchtag.Cause, []byte(causeOf(j.err)))
		return ack
	case j.message == nil:
		return j.ack(wiring.AckGap)
	}
	return j.ack(wiring.AckAccept)
}

// causeOf returns an error's text as valid UTF-8, cut to fit in a dead letter.
func causeOf(err error) string {
	const ellipsis = "…"
	text := fmt.Sprint(err) // which survives a nil pointer in an error, or a panic in its method
	text = strings.ToValidUTF8(text[:min(len(text), 2*sharepartitioncore.MaxCauseBytes)], "\uFFFD")
	if len(text) <= sharepartitioncore.MaxCauseBytes {
		return text
	}
	return strings.ToValidUTF8(text[:sharepartitioncore.MaxCauseBytes-len(ellipsis)], "") + ellipsis
}
