package broker

import (
	"context"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit/internal/fetchtag"
	"github.com/brokerkit/brokerkit/internal/syncx"
)

// firstJobPause is short, since a new group's partitions fail for the moment that it takes to create their state.
const firstJobPause = 2 * time.Millisecond

// A jobWatcher waits in the background until a broker may have jobs.
type jobWatcher struct {
	// session, pause and knowsQueue belong to the goroutine that waits, while there is one.
	session shareSession
	pause   syncx.Backoff
	// knowsQueue is set once the broker has been seen to have the group's settings.
	knowsQueue bool
	// found gets the result of each wait, which is false if that was interrupted. Call finish after each.
	found chan bool
	// cancel is set from start until finish.
	cancel context.CancelFunc
}

func newJobWatcher(session shareSession) jobWatcher {
	return jobWatcher{session: session, pause: syncx.Backoff{Min: firstJobPause, Max: retryPause}, found: make(chan bool, 1)}
}

// start begins a wait, unless there is one. After a failure, that lasts at least a pause.
func (w *jobWatcher) start(partitions []int32, afterFailure bool) {
	if w.cancel != nil {
		return
	}
	var ctx context.Context
	ctx, w.cancel = context.WithCancel(w.session.worker.ctx)
	go func() { w.found <- w.wait(ctx, partitions, afterFailure) }()
}

// wait returns true only once the broker has answered, so that no slots are tied up at one that is unreachable.
func (w *jobWatcher) wait(ctx context.Context, partitions []int32, afterFailure bool) bool {
	if afterFailure {
		w.pause.Wait(ctx, nil)
	}
	for ctx.Err() == nil {
		switch partitionFailed, err := w.poll(ctx, partitions); {
		case err == nil && partitionFailed: // the others may have jobs, and the next poll would not wait either
			return w.pause.Wait(ctx, nil)
		case err == nil:
			if !afterFailure {
				w.pause.Reset()
			}
			return true
		case ctx.Err() == nil:
			w.session.worker.warn("a worker cannot wait for jobs, and will try again", "leader", w.session.leader, "err", err)
		}
		w.pause.Wait(ctx, nil)
	}
	return false
}

func (w *jobWatcher) poll(ctx context.Context, partitions []int32) (partitionFailed bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, workRequestTimeout)
	defer cancel()
	if !w.knowsQueue {
		if err := w.session.worker.awaitSettingsAt(ctx, w.session.leader); err != nil {
			return false, err
		}
		w.knowsQueue = true
	}
	req := &kmsg.ShareFetchRequest{MaxWaitMillis: fetchMaxWaitMillis, MaxRecords: 1, MaxBytes: 1}
	req.UnknownTags.Set(fetchtag.WaitOnly, nil)
	resp, err := w.session.fetch(ctx, req, sharePartitionRequests{}, partitions)
	if err != nil {
		return false, err
	}
	return slices.ContainsFunc(partitionsOf(resp), func(p kmsg.ShareFetchResponseTopicPartition) bool { return p.ErrorCode != 0 }), nil
}

func (w *jobWatcher) interrupt() {
	if w.cancel != nil {
		w.cancel()
	}
}

func (w *jobWatcher) finish() {
	w.cancel()
	w.cancel = nil
}

func (w *jobWatcher) close() {
	if w.cancel != nil {
		w.cancel()
		<-w.found
	}
	w.session.close()
}
