package controllercore

import (
	"slices"
	"time"

	"github.com/brokerkit/brokerkit"
)

// partitionRecord is the stored state of a partition: Kafka's fields, then ours.
type partitionRecord struct {
	Version         int                `json:"version"`
	Leader          brokerkit.BrokerID `json:"leader"`
	LeaderEpoch     int32              `json:"leader_epoch"`
	ControllerEpoch int32              `json:"controller_epoch"`
	ISR             ids                `json:"isr"`

	TopicID        brokerkit.TopicID `json:"topic_id"`
	PartitionEpoch int32             `json:"partition_epoch"`
	Unclean        bool              `json:"unclean,omitempty"`
	// Replicas is, during a reassignment, the target followed by Removing.
	Replicas ids `json:"replicas"`
	Removing ids `json:"removing_replicas,omitempty"`
	// Original is set during a reassignment, to the replicas that a cancellation restores.
	Original ids `json:"original_replicas,omitempty"`
	// Managed is set during a reassignment that the balancer began.
	Managed bool `json:"managed,omitempty"`
	// Removed holds former replicas that have not confirmed deleting their logs.
	Removed ids `json:"removed_replicas,omitempty"`

	// Suspect holds the ISR members that died or restarted while no healthy member
	// was left. Under a lazy flush policy they may have lost the end of their logs.
	Suspect ids `json:"suspect,omitempty"`
	// Lost holds the ISR members that have reported a missing or damaged log, and Failed the
	// replicas that have reported a failed disk. Both last until the broker registers again.
	Lost   ids `json:"lost,omitempty"`
	Failed ids `json:"failed,omitempty"`

	eligibility
}

// target returns the replicas that the partition will have once any reassignment ends.
func (r *partitionRecord) target() ids { return r.Replicas.without(r.Removing...) }

func (r *partitionRecord) adding() ids {
	if r.Original == nil {
		return nil
	}
	return r.target().without(r.Original...)
}

type partition struct {
	partitionRecord
	topic *topic
	index int32
	// damaged is set if the stored state could not be read. Rather than guess, the controller
	// publishes the partition with no replicas, which stops them all, and leaves the key alone.
	damaged bool
	// reports holds what each replica has reported about its log, in a leader epoch with no leader.
	reports map[brokerkit.BrokerID]logReport
}

func (p *partition) name() brokerkit.TopicPartition {
	return brokerkit.TopicPartition{Topic: p.topic.name, Partition: p.index}
}

func (p *partition) state() brokerkit.PartitionState {
	return brokerkit.PartitionState{
		TopicPartition: p.name(), TopicID: p.TopicID,
		Replicas: p.Replicas, Adding: p.adding(), Removing: p.Removing, ISR: p.ISR,
		Leader: p.Leader, LeaderEpoch: p.LeaderEpoch, PartitionEpoch: p.PartitionEpoch, Unclean: p.Unclean,
		ELR: p.ELR, Uncompared: p.Uncompared, UncleanEpoch: p.UncleanEpoch, UnverifiedEpoch: p.UnverifiedEpoch,
		Throttled: p.Managed,
	}
}

// partitionDraft is the next state of a partition while it is being decided.
type partitionDraft struct {
	partitionRecord
	// newEpoch is set if the change begins a leader epoch.
	newEpoch bool
	// minEpoch is the least that the new leader epoch and partition epoch may be.
	minEpoch int32
	// mayLackRecords is set if the new leader may lack acknowledged records.
	mayLackRecords bool
	// ineligible holds replicas that may not stay in the ELR, or move there from the ISR.
	ineligible ids
	// reason, and the broker that it refers to, are for logging.
	reason Reason
	broker brokerkit.BrokerID
}

// elect begins a leader epoch with the given leader, which may be [brokerkit.NoBroker].
func (d *partitionDraft) elect(id brokerkit.BrokerID) {
	d.Leader = id
	d.Unclean = false
	d.newEpoch = true
}

// removeAsLeader leaves the partition without a leader, if id leads it.
func (d *partitionDraft) removeAsLeader(id brokerkit.BrokerID) {
	if d.Leader == id {
		d.elect(brokerkit.NoBroker)
	}
}

// endRegistration applies the death or restart of a replica's broker. The more data the event may
// have cost, the less the replica is trusted afterwards.
func (d *partitionDraft) endRegistration(id brokerkit.BrokerID, event brokerEvent) {
	if d.ISR.has(id) || d.ELR.has(id) {
		d.attributeTo(id, [...]Reason{
			eventDied:           brokerDied,
			eventCleanRestart:   brokerRestarted,
			eventUncleanRestart: brokerRestarted,
			eventOlderDirectory: brokerOlderDirectory,
			eventNewDirectory:   brokerNewDirectory,
		}[event])
	}
	d.removeAsLeader(id)
	d.Suspect = d.Suspect.with(id)
	d.Refused = d.Refused.without(id)
	if event >= eventUncleanRestart || d.Lost.has(id) || d.Failed.has(id) {
		d.Unverified = d.Unverified.with(id)
	}
	if event != eventDied { // the restarted broker reports any such trouble again
		d.Lost = d.Lost.without(id)
		d.Failed = d.Failed.without(id)
	}
	if event >= eventOlderDirectory {
		d.ISR = d.ISR.without(id)
		d.ELR = d.ELR.without(id)
		d.ineligible = d.ineligible.with(id)
	}
}

// reevaluate makes whatever change the state of the brokers now allows or demands.
func (c *Core) reevaluate(now time.Time, p *partition, why Reason) {
	c.updatePartition(now, p, why, func(*partitionDraft) {})
}

// updatePartition is the only way in which a partition changes. edit applies the event to a draft
// of the record. The rules for the leader, the ISR, reassignment and the ELR then run on the draft.
// Last, the epochs are raised according to what differs, and the partition is marked dirty.
func (c *Core) updatePartition(now time.Time, p *partition, why Reason, edit func(*partitionDraft)) {
	if p.damaged {
		return
	}
	d := &partitionDraft{partitionRecord: p.partitionRecord, reason: why, broker: brokerkit.NoBroker}
	edit(d)
	c.maintainISRAndLeader(now, p, d)
	c.finishReassignment(d)
	c.moveLeaderOffFullDisk(d)

	isr := d.Replicas.where(d.ISR.has)
	if d.Leader != brokerkit.NoBroker {
		isr = ids{d.Leader}.with(isr...)
	}
	d.ISR = append(ids{}, isr...) // stored as [], not null
	c.updateEligibility(p, d)
	d.Suspect = d.Suspect.where(d.ISR.has)
	d.Lost = d.Lost.where(d.ISR.has)
	d.Failed = d.Failed.where(d.Replicas.has)
	if d.newEpoch {
		// Only the last state before a flush is stored, so it must show an unclean election that
		// came earlier in the same step.
		d.Unclean = d.Unclean || c.dirty.unclean[p]
		d.LeaderEpoch = max(p.nextLeaderEpoch(), d.minEpoch)
		d.recordEpochStart()
		p.reports = nil
		delete(c.reportDeadlines, p)
	}
	moved := !slices.Equal(d.Replicas, p.Replicas) || !slices.Equal(d.Removing, p.Removing) || !slices.Equal(d.Original, p.Original) ||
		d.Managed != p.Managed
	switch {
	case d.newEpoch || moved || !slices.Equal(d.ISR, p.ISR) || !d.sameForBrokers(&p.eligibility):
		d.PartitionEpoch = max(d.PartitionEpoch+1, d.minEpoch)
		c.dirty.partitions[p] = true
	case slices.Equal(d.Removed, p.Removed) && slices.Equal(d.Suspect, p.Suspect) &&
		slices.Equal(d.Lost, p.Lost) && slices.Equal(d.Failed, p.Failed) && d.sameForController(&p.eligibility):
		return
	case !c.dirty.partitions[p]:
		c.dirty.partitions[p] = false // stored, but not sent to brokers
	}
	if moved {
		c.dirty.topicMirrors[p.topic.name] = true
	}
	if p.Managed {
		c.wakeBalancer(now)
	}
	d.ControllerEpoch = c.cfg.Epoch
	before := p.state()
	c.setRecord(p, d.partitionRecord)
	c.noteChange(before, p.state(), d)
}

// setRecord gives p its next record, whether decided or loaded, and updates the state that is
// derived from it.
func (c *Core) setRecord(p *partition, next partitionRecord) {
	c.addLoad(p.Replicas, -1)
	c.addLoad(next.Replicas, +1)
	removal := brokerkit.Removal{TopicPartition: p.name(), TopicID: p.topic.ID}
	for _, id := range p.Removed.without(next.Removed...) {
		c.setRemoval(id, removal, false)
	}
	for _, id := range next.Removed.without(p.Removed...) {
		c.setRemoval(id, removal, true)
	}
	p.partitionRecord = next
	c.trackManaged(p)
	c.stamp.MaxEpoch = min(max(c.stamp.MaxEpoch, next.LeaderEpoch, next.PartitionEpoch), maxSaneEpoch)
}

func (c *Core) partition(tp brokerkit.TopicPartition) (*partition, error) {
	t := c.topics[tp.Topic]
	if t == nil {
		return nil, unknownTopic(tp.Topic)
	}
	if tp.Partition < 0 || int(tp.Partition) >= len(t.partitions) {
		return nil, refusef(ErrUnknownTopic, "topic %q has no partition %d", tp.Topic, tp.Partition)
	}
	return t.partitions[tp.Partition], nil
}

// partitionOf returns nil unless the partition is of the topic with that id.
func (c *Core) partitionOf(id brokerkit.TopicID, tp brokerkit.TopicPartition) *partition {
	if p, err := c.partition(tp); err == nil && p.topic.ID == id && !p.damaged {
		return p
	}
	return nil
}
