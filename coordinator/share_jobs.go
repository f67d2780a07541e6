package coordinator

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"

	core "github.com/brokerkit/brokerkit/internal/coordinatorcore"
	"github.com/brokerkit/brokerkit/internal/guard"
	"github.com/brokerkit/brokerkit/internal/sharegroupcore"
)

var errStoreExited = fmt.Errorf("%w: the share store did not return", ErrUnavailable)

// runShareJob calls the share store, outside the partition's lock.
func (m *machine) runShareJob(job *core.ShareJob) {
	result := sharegroupcore.StateResult{
		Initialize: slices.Repeat([]error{errStoreExited}, len(job.Initialize)),
		Delete:     slices.Repeat([]error{errStoreExited}, len(job.Delete)),
	}
	// This is deferred, since a user's code may end the goroutine.
	defer m.inOwnShard(job.Group, func() { m.FinishShareJob(job, result) })

	store := m.coordinator.opts.Share.Store
	m.callShareStore(job.Group, "ShareStore.Delete", result.Delete, func(ctx context.Context) []error {
		return store.Delete(ctx, ShareDeletion{Group: job.Group, Epoch: job.Epoch, Partitions: partitionsOf(job.Delete)})
	})
	m.callShareStore(job.Group, "ShareStore.Initialize", result.Initialize, func(ctx context.Context) []error {
		starts := mapOrNil(job.Initialize, func(s sharegroupcore.Start) ShareStart {
			return ShareStart{TopicIDPartition{s.Topic, s.Number}, s.Offset}
		})
		return store.Initialize(ctx, ShareInitialization{Group: job.Group, Epoch: job.Epoch, Starts: starts, Replaces: job.Replaces})
	})
}

// callShareStore fills in the outcome for each partition, unless there are none.
func (m *machine) callShareStore(group, method string, outcomes []error, call func(context.Context) []error) {
	if len(outcomes) == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(m.ctx, m.coordinator.opts.CommitTimeout)
	defer cancel()
	var errs []error
	broken := guard.Call(method, func() error {
		errs = call(ctx)
		if len(errs) != len(outcomes) {
			return fmt.Errorf("%s returned %d outcomes for %d partitions", method, len(errs), len(outcomes))
		}
		return nil
	})
	if broken != nil {
		errs = slices.Repeat([]error{broken}, len(outcomes))
	}

	var cause, failure error
	for i, err := range errs {
		outcomes[i] = nil
		if err == nil {
			continue
		}
		if !errors.Is(err, cause) {
			// The cause is not wrapped: it may say "not the coordinator" of a share coordinator.
			cause, failure = err, fmt.Errorf("%w: changing share state: %s", ErrUnavailable, err.Error())
		}
		outcomes[i] = failure
	}
	if cause != nil && m.ctx.Err() == nil {
		m.coordinator.burstLogger.Log(slog.LevelWarn, "a share group's state could not be changed yet", "", "group", group, "error", cause)
	}
}
