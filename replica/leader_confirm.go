package replica

import (
	"context"
	"fmt"
	"time"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/internal/guard"
	"github.com/brokerkit/brokerkit/internal/slicex"
	"github.com/brokerkit/brokerkit/internal/syncx"
)

// This file gathers the evidence that a leader still leads. The rules are in
// internal/replicacore/confirm.go.
//
// Followers give evidence without any extra message. The leader answers their waiting fetches at
// once. A follower builds its next fetch only after it has that reply, and lists there every
// partition whose role has changed. So a fetch that continues the session shows that the follower
// still followed every partition in the session at some moment after the previous reply was sent.

// storeConfirmDelay is how long followers have to confirm before the store is asked. It also
// spaces those reads, each of which can cost a store a write.
const storeConfirmDelay = 50 * time.Millisecond

// StateReader is a [Controller] that lets a leader confirm its leadership while a follower
// is silent. Implementing it is optional.
type StateReader interface {
	// ReadStates returns one state for each partition, in order, and at least as new as the
	// call. For a partition that is unknown it returns the zero value.
	ReadStates(ctx context.Context, partitions []brokerkit.TopicPartition) ([]brokerkit.PartitionState, error)
}

// ConfirmLeader returns nil once it is certain that no other broker had begun to lead the
// partition when the call was made. A leader that is cut off does not otherwise know. The
// leaderEpoch is the one that the caller believes current, or [AnyEpoch].
//
// It waits one round trip to the in-sync followers, which concurrent calls share. If one is
// silent it asks the [StateReader], and without an answer from either it waits until ctx
// ends. It returns [ErrNotLeader] once it learns of a successor.
func (p *Partition) ConfirmLeader(ctx context.Context, leaderEpoch int32) error {
	epoch, number, err := p.beginConfirmation(leaderEpoch)
	if err != nil {
		return err
	}
	return p.awaitConfirmation(ctx, func() (bool, error) { return p.core.Confirmed(epoch, number) })
}

// Confirm is [Partition.ConfirmLeader] in the journal's epoch.
func (j *Journal) Confirm(ctx context.Context) error {
	return fencedAsNotLeader(j.p.ConfirmLeader(ctx, j.epoch))
}

func (p *Partition) beginConfirmation(leaderEpoch int32) (epoch int32, number uint64, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if err := p.core.CheckLeader(max(leaderEpoch, AnyEpoch)); err != nil {
		return 0, 0, p.wrap(err)
	}
	return p.core.State().LeaderEpoch, p.beginConfirmationLocked(), nil
}

// beginConfirmationLocked asks the followers for evidence. The replica must lead.
func (p *Partition) beginConfirmationLocked() (number uint64) {
	number = p.m.confirmations.Add(1)
	p.core.Confirm(number)
	if _, waiting := p.core.Unconfirmed(); waiting {
		p.wakeFollowersLocked()
	}
	return number
}

// awaitConfirmation is [Partition.await] for an outcome that needs a confirmation which has begun. The
// store is asked only while someone waits here.
func (p *Partition) awaitConfirmation(ctx context.Context, outcome func() (bool, error)) error {
	p.mu.Lock()
	p.confirming++
	if _, waiting := p.core.Unconfirmed(); waiting && p.m.stateReader != nil {
		p.m.unconfirmed.add(p)
	}
	p.mu.Unlock()

	err := p.await(ctx, outcome)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.confirming--
	return err
}

// lacksEvidence reports whether someone still waits for a confirmation.
func (p *Partition) lacksEvidence() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	_, waiting := p.core.Unconfirmed()
	return waiting && p.confirming > 0
}

// confirmFromStore asks the store about each partition that its followers have not confirmed within
// storeConfirmDelay. It runs until the manager closes.
func (m *Manager) confirmFromStore() {
	for {
		select {
		case <-m.unconfirmed.wake:
		case <-m.ctx.Done():
			return
		}
		if !syncx.Sleep(m.ctx, storeConfirmDelay) {
			return
		}
		var waiting []*Partition
		for _, p := range m.unconfirmed.take() {
			if p.lacksEvidence() {
				waiting = append(waiting, p)
			}
		}
		if len(waiting) == 0 {
			continue
		}
		if err := m.readStates(waiting); err != nil {
			m.logger.Debug("could not confirm leadership from the store", "partitions", len(waiting), "err", err)
			m.unconfirmed.add(waiting...)
		}
	}
}

// readStates reads the partitions' states from the store, and gives them to their cores as
// evidence.
func (m *Manager) readStates(partitions []*Partition) (err error) {
	defer guard.Recover(&err, "Controller.ReadStates")
	names := slicex.Map(partitions, func(p *Partition) brokerkit.TopicPartition { return p.tp })
	ctx, cancel := context.WithTimeout(m.ctx, controllerTimeout)
	defer cancel()
	number := m.confirmations.Load()
	states, err := m.stateReader.ReadStates(ctx, names)
	if err != nil {
		return err
	}
	if len(states) != len(names) {
		return fmt.Errorf("%d states answer %d partitions", len(states), len(names))
	}
	for i, p := range partitions {
		p.mu.Lock()
		p.core.StoreConfirms(states[i], number)
		p.applyEffectsLocked(0)
		p.mu.Unlock()
	}
	return nil
}
