package faults

import (
	"context"
	"flag"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/test/internal/history"
)

var patience = flag.Duration("patience", 90*time.Second, "how long a healed cluster may take to recover")

// run is the history of one cluster, and the goroutines that add to it.
type run struct {
	t *testing.T
	// ctx ends with the run, or at its first failure.
	ctx     context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup
	history *history.Recorder

	mu       sync.Mutex
	progress *history.Progress
	shares   *history.Shares
}

func newRun(t *testing.T, path string) *run {
	recorder, err := history.Create(path)
	require.NoError(t, err)
	r := &run{t: t, history: recorder, progress: history.NewProgress(), shares: history.NewShares()}
	r.ctx, r.cancel = context.WithCancel(t.Context())
	return r
}

func (r *run) close() error {
	r.cancel()
	r.running.Wait()
	return r.history.Close()
}

func (r *run) record(e history.Event) {
	r.mu.Lock()
	defer r.mu.Unlock()
	e.At = r.history.Add(e)
	r.progress.Take(e)
	r.shares.Take(e)
}

// owed describes what has yet to happen since the cluster was healed.
func (r *run) owed() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.progress.Owed()
}

// note gives the time of day as well, by which to find the place in the brokers' output.
func (r *run) note(format string, args ...any) {
	r.record(history.Event{Kind: history.Note, Text: timeOfDay() + fmt.Sprintf(format, args...)})
}

func timeOfDay() string { return time.Now().Format("15:04:05.000 ") }

// fail records the first failure and ends the run.
func (r *run) fail(err error) {
	if r.ctx.Err() == nil {
		r.record(history.Event{Kind: history.Failed, Text: timeOfDay() + err.Error()})
		r.cancel()
	}
}

// await polls until check passes. Each try is given a moment.
func (r *run) await(what string, check func(context.Context) error) error {
	for deadline := time.Now().Add(*patience); ; {
		ctx, cancel := context.WithTimeout(r.ctx, 3*time.Second)
		err := check(ctx)
		if cancel(); err == nil {
			return nil
		}
		if time.Now().After(deadline) || !sleep(r.ctx, 50*time.Millisecond) {
			return fmt.Errorf("waited %v for %s: %w", *patience, what, err)
		}
	}
}

func (r *run) awaitClosed(what string, done <-chan struct{}) error {
	return r.await(what, func(ctx context.Context) error {
		select {
		case <-done:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	})
}

// sleep reports whether the context outlasted it.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}
