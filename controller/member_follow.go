package controller

import (
	"cmp"
	"context"
	"fmt"

	"github.com/brokerkit/brokerkit/internal/syncx"
)

// followMetadata polls the metadata stream and applies each delta, until ctx ends. The replicas get
// a delta before [Node.Metadata] shows it. After each full update it signals logsDue, so that the
// broker lists its unassigned logs for the controller.
func (m *member) followMetadata(ctx context.Context, reg *registration, logsDue chan struct{}) {
	if err := m.loadStoreVersion(); err != nil {
		m.stop(fmt.Errorf("controller: %w", err))
		return
	}
	m.stream.Registered(reg.epoch)
	backoff := newBackoff()
	for ctx.Err() == nil {
		poll := m.stream.Poll()
		reply, err := m.callController(ctx, request{Op: opPoll, From: poll.From, After: poll.After, StoreVersion: m.storeVersion})
		// A poll that times out empty is normal. Back off after an error, or if no delta is accepted.
		stuck := err != nil || len(reply.Deltas) > 0
		for _, delta := range reply.Deltas {
			update, ok := m.stream.Accept(delta)
			if !ok {
				continue
			}
			m.appliedEpoch.Store(reg.epoch)
			// An interrupted update would leave the replicas inconsistent, so it runs under the
			// node's context and not the registration's.
			if err := m.replicas.apply(m.ctx, update); err != nil {
				m.stop(fmt.Errorf("controller: apply the cluster's metadata: %w", err))
				return
			}
			next := newMetadata(m.stream.Image())
			if delta.Full || len(delta.Deleted) > 0 {
				m.deleted.add(m.Metadata().topicsMissingFrom(next))
			}
			m.metadata.Store(next)
			m.updated.notifyAll()
			m.storeVersion = cmp.Or(update.StoreVersion, m.storeVersion)
			if update.Full {
				syncx.Signal(logsDue)
			}
			stuck = false
			backoff.Reset()
		}
		if stuck {
			backoff.Wait(ctx, nil)
		}
	}
}
