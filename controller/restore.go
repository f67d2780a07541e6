package controller

import (
	"context"
	"errors"
	"time"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/internal/controllercore"
	"github.com/brokerkit/brokerkit/internal/guard"
	"github.com/brokerkit/brokerkit/internal/slicex"
	"github.com/brokerkit/brokerkit/internal/syncx"
)

// ErrUnassignedLogs means that a topic cannot be created or grown, because the brokers have
// logs under those names that the store has lost. See [Node.AdoptTopics].
var ErrUnassignedLogs = controllercore.ErrUnassignedLogs

// RestorableReplicas is optional for [Replicas]. With it, a cluster notices a store that was
// restored while its brokers were down, and can take back the topics that the store lacks.
type RestorableReplicas interface {
	// StoreVersion returns the last [brokerkit.Update.StoreVersion] that was applied, in this
	// run or an earlier one, or "".
	StoreVersion() string
	// UnassignedLogs lists the logs on disk that no update has given the broker. It may be
	// called during Apply.
	UnassignedLogs() ([]brokerkit.LogID, error)
}

// RestoreStatus says what a cluster may have lost because its store went back in time.
type RestoreStatus struct {
	// Unconfirmed is set from when that is noticed until [Node.ConfirmRestore]. Otherwise only
	// Unassigned is filled in.
	Unconfirmed bool `json:"unconfirmed"`
	// Reason is "recover" after a recovery of the store, or "restore" if a broker had seen
	// more than the store holds.
	Reason string `json:"reason,omitzero"`
	// LastKept is the time of the last change that the store still has, and LastLost that of a
	// later one that a broker has seen. Each is zero if it is not known. Topics, settings, ACLs
	// and assignments are as they were at LastKept.
	LastKept time.Time `json:"last_kept,omitzero"`
	LastLost time.Time `json:"last_lost,omitzero"`
	// Unassigned holds the logs that only the disks know, by topic.
	Unassigned []UnassignedTopic `json:"unassigned"`
	// Offline names the topics that have a partition with no leader. One that stays so
	// though every broker is up was probably deleted after LastKept.
	Offline []string `json:"offline"`
	// HeldDeletions names the topics that the store was deleting. That waits for confirmation.
	HeldDeletions []string `json:"held_deletions"`
	// Unreported holds the brokers that have not listed their logs, so Unassigned may grow.
	Unreported []brokerkit.BrokerID `json:"unreported"`
}

// UnassignedTopic is the logs of one topic that brokers have and the metadata does not give them.
type UnassignedTopic struct {
	Name       string               `json:"name"`
	ID         brokerkit.TopicID    `json:"id"`
	Partitions []int32              `json:"partitions"`
	Brokers    []brokerkit.BrokerID `json:"brokers"`
}

// RestoreStatus asks the controller whether the store has gone back, and what that left behind.
func (n *Node) RestoreStatus(ctx context.Context) (RestoreStatus, error) {
	r, err := n.callController(ctx, request{Op: opRestoreStatus})
	if err != nil {
		return RestoreStatus{}, err
	}
	s := r.Restore
	return RestoreStatus{
		Unconfirmed: s.Unconfirmed, Reason: s.Reason, LastKept: s.LastKept, LastLost: s.LastLost,
		Unassigned: slicex.Map(s.Unassigned, func(t controllercore.UnassignedTopic) UnassignedTopic { return UnassignedTopic(t) }),
		Offline:    s.Offline, HeldDeletions: s.HeldDeletions, Unreported: s.Unreported,
	}, nil
}

// AdoptTopics takes back the logs of each topic in [RestoreStatus.Unassigned], and returns one
// result for each. A topic that the store lacked keeps its id and its records. It gets at least
// the default replication factor, and settings that delete nothing, since its own are lost.
func (n *Node) AdoptTopics(ctx context.Context, refs []TopicRef) ([]TopicResult, error) {
	return n.topicCall(ctx, request{
		Op:        opAdoptTopics,
		Adoptions: slicex.Map(refs, func(r TopicRef) controllercore.TopicRef { return controllercore.TopicRef(r) }),
	})
}

// ConfirmRestore says that the restored store's settings are right. Retention, compaction,
// unclean elections by setting, and the deletions that the store had under way then resume.
// It is safe to repeat.
func (n *Node) ConfirmRestore(ctx context.Context) error {
	_, err := n.adminCall(ctx, request{Op: opConfirmRestore})
	return err
}

// loadStoreVersion reads the store version that the replicas kept from an earlier run, unless this
// run has already applied one.
func (m *member) loadStoreVersion() error {
	r, ok := m.replicas.replicas.(RestorableReplicas)
	if !ok || m.storeVersion != "" {
		return nil
	}
	return guard.Call("Replicas.StoreVersion", func() error {
		m.storeVersion = r.StoreVersion()
		return nil
	})
}

// reportUnassigned lists the broker's unassigned logs for the controller each time that due is
// signalled, until ctx ends.
func (m *member) reportUnassigned(ctx context.Context, due chan struct{}) {
	backoff := newBackoff()
	failing := false
	for {
		select {
		case <-due:
		case <-ctx.Done():
			return
		}
		err := m.sendUnassigned(ctx)
		// A controller of an earlier release does not know the operation.
		if err == nil || errors.Is(err, ErrInvalidRequest) || errors.Is(err, ErrStaleBroker) {
			backoff.Reset()
			failing = false
			continue
		}
		if !failing && ctx.Err() == nil {
			m.log.Warn("cannot list the logs that the metadata lacks", "error", err)
		}
		failing = true
		if backoff.Wait(ctx, nil) {
			syncx.Signal(due)
		}
	}
}

func (m *member) sendUnassigned(ctx context.Context) error {
	var logs []brokerkit.LogID
	if r, ok := m.replicas.replicas.(RestorableReplicas); ok {
		err := guard.Call("Replicas.UnassignedLogs", func() (err error) {
			logs, err = r.UnassignedLogs()
			return err
		})
		if err != nil {
			return err
		}
	}
	if len(logs) == 0 && !m.Metadata().Restored {
		return nil
	}
	_, err := m.callController(ctx, request{Op: opUnassigned, From: m.caller(), Logs: logs})
	return err
}
