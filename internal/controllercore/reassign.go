package controllercore

import (
	"slices"
	"time"

	"github.com/brokerkit/brokerkit"
)

// Reassignment moves a partition to Replicas, or cancels its move if they are nil.
type Reassignment struct {
	brokerkit.TopicPartition
	Replicas []brokerkit.BrokerID
}

// Reassign starts, redirects or cancels moves (KIP-455). All that a move needs
// is in its partition's record, so any controller can finish it.
func (c *Core) Reassign(now time.Time, moves []Reassignment) []error {
	errs := make([]error, len(moves))
	for i, move := range moves {
		p, err := c.partition(move.TopicPartition)
		switch {
		case err != nil:
			errs[i] = err
		case p.damaged:
			errs[i] = refusef(ErrInvalidAssignment, "%s cannot move until %s is repaired", p.name(), partitionKey(p.topic.name, p.index))
		case move.Replicas == nil:
			errs[i] = c.cancelReassignment(now, p)
		default:
			errs[i] = c.startReassignment(now, p, slices.Clone(move.Replicas))
		}
	}
	return errs
}

func (c *Core) startReassignment(now time.Time, p *partition, target ids) error {
	if err := c.checkReplicas(p.name(), target, p.Replicas); err != nil {
		return err
	}
	if err := c.checkPartitionLimits(p.topic.name, target.without(p.Replicas...)); err != nil {
		return err
	}
	c.updatePartition(now, p, moveStarted, func(d *partitionDraft) { d.beginReassignment(target, false) })
	return nil
}

// beginReassignment starts a move, or redirects the one under way.
func (d *partitionDraft) beginReassignment(target ids, managed bool) {
	if d.Original == nil {
		d.Original = d.Replicas
	}
	d.Removing = d.Replicas.without(target...)
	d.Replicas = target.with(d.Removing...)
	d.Removed = d.Removed.without(target...)
	if len(d.Removing)+len(d.adding()) == 0 { // only the order changes
		d.Original = nil
	}
	d.Managed = managed && d.Original != nil
}

// finishReassignment completes a reassignment once every added replica is in sync. It also waits
// until the target has as many replicas in sync as the original replicas have, or all of its own.
func (c *Core) finishReassignment(d *partitionDraft) {
	if d.Original == nil || d.Leader == brokerkit.NoBroker || c.keepsOnlyCopy(&d.partitionRecord) {
		return
	}
	target := d.target()
	inSync := target.where(c.healthyISR(&d.partitionRecord).has)
	if len(d.adding().without(inSync...)) > 0 || len(inSync) < min(len(target), len(d.Original.where(d.ISR.has))) {
		return
	}
	if !target.has(d.Leader) {
		successors := inSync.where(c.isActive)
		if len(successors) == 0 {
			return
		}
		d.elect(successors[0])
	}
	d.reason = moveFinished
	d.broker = brokerkit.NoBroker
	d.endReassignment(target)
}

func (c *Core) cancelReassignment(now time.Time, p *partition) error {
	if p.Original == nil {
		return refusef(ErrNoReassignment, "%s is not being reassigned", p.name())
	}
	kept := p.eligible().where(p.Original.has)
	if len(kept) == 0 && len(p.ISR.with(p.ELR...).without(p.Original...)) > 0 && !c.topicSettings(p.topic).UncleanElection {
		return refusef(ErrInvalidAssignment, "the move of %s cannot be cancelled: none of its original replicas %v is in sync", p.name(), p.Original)
	}
	c.updatePartition(now, p, moveCancelled, func(d *partitionDraft) {
		if !d.Original.has(d.Leader) {
			d.elect(brokerkit.NoBroker)
		}
		d.endReassignment(d.Original)
	})
	return nil
}

// endReassignment ends a reassignment with the given replicas. Dropping a replica begins a leader
// epoch, so that the leader forgets that replica's end offset: if it is added again, its log will
// have been deleted.
func (d *partitionDraft) endReassignment(replicas ids) {
	if dropped := d.Replicas.without(replicas...); len(dropped) > 0 {
		d.Removed = d.Removed.with(dropped...)
		if !d.newEpoch { // electing again would clear the Unclean flag of an election in this draft
			d.elect(d.Leader)
		}
	}
	d.Replicas = replicas
	d.ISR = d.ISR.where(replicas.has)
	d.Removing = nil
	d.Original = nil
	d.Managed = false
}
