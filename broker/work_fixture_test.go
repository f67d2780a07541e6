package broker_test

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/broker"
)

var errJobFailed = errors.New("no such mailbox")

// A runningWorker is a call of Work, which notes each attempt as it starts.
type runningWorker struct {
	t      *testing.T
	cancel context.CancelFunc
	done   chan struct{}
	err    error

	mu       sync.Mutex
	attempts []jobAttempt
}

type jobAttempt struct {
	broker.Message
	at time.Time
}

func queueOn(topic string) broker.Queue { return broker.Queue{Group: "g", Topic: topic} }

func succeed(context.Context, broker.Message) error    { return nil }
func failAlways(context.Context, broker.Message) error { return errJobFailed }

func untilCancelled(ctx context.Context, _ broker.Message) error {
	<-ctx.Done()
	return context.Cause(ctx)
}

func startWorker(t *testing.T, b *broker.Broker, q broker.Queue, handle broker.Handler) *runningWorker {
	ctx, cancel := context.WithCancel(t.Context())
	w := &runningWorker{t: t, cancel: cancel, done: make(chan struct{})}
	go func() {
		defer close(w.done)
		w.err = b.Work(ctx, q, func(ctx context.Context, m broker.Message) error {
			w.mu.Lock()
			w.attempts = append(w.attempts, jobAttempt{m, time.Now()})
			w.mu.Unlock()
			return handle(ctx, m)
		})
	}()
	t.Cleanup(func() { _ = w.stop() })
	return w
}

func (w *runningWorker) stop() error {
	w.cancel()
	return w.result()
}

func (w *runningWorker) result() error {
	<-w.done
	return w.err
}

func (w *runningWorker) seen() []jobAttempt {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(w.attempts)
}

func (w *runningWorker) running() bool {
	select {
	case <-w.done:
		return false
	default:
		return true
	}
}

// await returns once n attempts have started.
func (w *runningWorker) await(n int) []jobAttempt {
	w.t.Helper()
	awaitCondition(w.t, "the attempts", func() bool { return len(w.seen()) >= n || !w.running() })
	if len(w.seen()) < n {
		require.NoError(w.t, w.result())
	}
	return w.seen()
}

func attemptNumbers(attempts []jobAttempt) (numbers []int) {
	for _, a := range attempts {
		numbers = append(numbers, a.Attempt)
	}
	return numbers
}

func jobValues(attempts []jobAttempt) (values []string) {
	for _, a := range attempts {
		values = append(values, string(a.Value))
	}
	return values
}

// awaitLetters returns the first n records of a dead-letter topic.
func awaitLetters(t *testing.T, b *broker.Broker, topic string, n int) (letters []broker.Record) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	for r, err := range b.Follow(ctx, topic, 0, broker.Earliest) {
		require.NoError(t, err)
		if letters = append(letters, r); len(letters) == n {
			break
		}
	}
	return letters
}

func headerMap(r broker.Record) map[string]string {
	headers := map[string]string{}
	for _, h := range r.Headers {
		headers[h.Key] += string(h.Value)
	}
	return headers
}
