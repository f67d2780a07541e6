package controllercore

import (
	"bytes"
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/internal/topicname"
)

// A log is unassigned if it is on a broker's disk, and the metadata neither gives it to that
// broker nor orders its removal. Brokers list theirs in every term, so the lists are not stored.

// topicKey names a topic as the disks know it.
type topicKey struct {
	name string
	id   brokerkit.TopicID
}

// holders says, by partition, which brokers have an unassigned log of one topic.
type holders map[int32]ids

// UnassignedTopic sums up the unassigned logs of one topic.
type UnassignedTopic struct {
	Name       string               `json:"name"`
	ID         brokerkit.TopicID    `json:"id"`
	Partitions []int32              `json:"partitions"`
	Brokers    []brokerkit.BrokerID `json:"brokers"`
}

// ReportUnassigned replaces the list of a broker's unassigned logs.
func (c *Core) ReportUnassigned(now time.Time, from Caller, logs []brokerkit.LogID) error {
	if err := c.checkCaller(now, from); err != nil {
		return err
	}
	c.forgetUnassigned(from.ID)
	c.listedLogs[from.ID] = true
	if c.isRetired(from.ID) { // all that it has was moved or given up
		return nil
	}
	for _, l := range logs {
		p := c.partitionOf(l.TopicID, l.TopicPartition)
		switch {
		case topicname.Check(l.Topic) != nil || l.TopicID == brokerkit.TopicID{} || l.Partition < 0 || l.Partition >= MaxPartitionsPerTopic:
		case c.pendingDeletions[pendingDeletionKey(l.TopicID, from.ID)] != nil:
		case p != nil && (p.Replicas.has(from.ID) || p.Removed.has(from.ID)):
		case p != nil && c.restore != nil:
			c.addReplicas(now, p, ids{from.ID})
		default:
			c.noteUnassigned(from.ID, l)
		}
	}
	_ = c.AwaitLogLists(now) // this list may be the last
	return nil
}

func (c *Core) noteUnassigned(id brokerkit.BrokerID, l brokerkit.LogID) {
	if c.unassigned[l.Topic] == nil {
		c.unassigned[l.Topic] = map[brokerkit.TopicID]holders{}
	}
	byID := c.unassigned[l.Topic]
	if byID[l.TopicID] == nil {
		byID[l.TopicID] = holders{}
		c.log.Warn("a broker has logs that the metadata lacks: run `brokerkit restore status`", "id", id, "topic", l.Topic, "topic_id", l.TopicID.String())
	}
	byID[l.TopicID][l.Partition] = byID[l.TopicID][l.Partition].with(id)
}

func (c *Core) forgetUnassigned(id brokerkit.BrokerID) {
	for name, byID := range c.unassigned {
		for topicID, held := range byID {
			for partition, brokers := range held {
				held[partition] = brokers.without(id)
			}
			maps.DeleteFunc(held, func(_ int32, brokers ids) bool { return len(brokers) == 0 })
			if len(held) == 0 {
				c.forgetTopic(topicKey{name, topicID})
			}
		}
	}
}

func (c *Core) forgetTopic(key topicKey) {
	delete(c.unassigned[key.name], key.id)
	if len(c.unassigned[key.name]) == 0 {
		delete(c.unassigned, key.name)
	}
}

// addReplicas gives p the brokers that turn out to have its log, as they do after a
// reassignment that the store has forgotten.
func (c *Core) addReplicas(now time.Time, p *partition, brokers ids) {
	c.updatePartition(now, p, logFound, func(d *partitionDraft) {
		added := brokers.without(d.Replicas...)
		d.Replicas = d.target().with(added...).with(d.Removing...)
		d.Removed = d.Removed.without(added...)
		if d.Original != nil {
			d.Original = d.Original.with(added...)
		}
	})
	if p.Leader == brokerkit.NoBroker {
		c.markDistrusted(now, p, 0)
	}
}

// brokersWithoutLogList returns the brokers that have not listed their logs in this term.
func (c *Core) brokersWithoutLogList() ids {
	return ids(sortedKeys(c.brokers)).where(func(id brokerkit.BrokerID) bool {
		return !c.listedLogs[id] && !c.isRetired(id) && !c.brokers[id].Unregistered
	})
}

// AwaitLogLists returns a retriable error while, after a restore, the controller still waits for
// brokers to list their logs. Until then it should not elect a leader or give out a topic's name.
// Once the wait is over, it adopts the logs that need no operator's decision.
func (c *Core) AwaitLogLists(now time.Time) error {
	if c.restore == nil {
		return nil
	}
	if awaited := c.awaitedLogLists(now); len(awaited) > 0 {
		return refusef(ErrNotController, "the store has been restored, and brokers %v have yet to list their logs", awaited)
	}
	c.adoptKnownTopics(now)
	return nil
}

// awaitedLogLists returns the brokers whose lists are still awaited. For one session timeout after
// a restore that is every broker. For as long at the start of each later term, it is the active
// ones.
func (c *Core) awaitedLogLists(now time.Time) ids {
	switch {
	case !now.Before(c.termStart.Add(c.staticSettings.SessionTimeout)):
		return nil
	case now.Before(time.UnixMilli(c.restore.Handled).Add(c.staticSettings.SessionTimeout)):
		return c.brokersWithoutLogList()
	}
	return c.brokersWithoutLogList().where(c.isActive)
}

// checkNameUnused refuses a name for a new topic if that would displace logs that an operator has
// yet to decide about.
func (c *Core) checkNameUnused(name string) error {
	if c.restore != nil && len(c.unassigned[name]) > 0 {
		return refusef(ErrUnassignedLogs, "the brokers have logs of a topic %q that the restored store lacks: take it back with `brokerkit restore adopt`, or give it up with `brokerkit restore confirm`", name)
	}
	return nil
}

// checkPartitionsUnused refuses to grow t over partitions that the disks already have.
func (c *Core) checkPartitionsUnused(t *topic) error {
	for partition := range c.unassigned[t.name][t.ID] {
		if partition >= t.Partitions {
			return refusef(ErrUnassignedLogs, "the brokers have further partitions of topic %q, which the store lacks: take them back with `brokerkit restore adopt`", t.name)
		}
	}
	return nil
}

func (c *Core) unassignedTopics() (all []UnassignedTopic) {
	for name, byID := range c.unassigned {
		for id, held := range byID {
			var brokers ids
			for _, some := range held {
				brokers = brokers.with(some...)
			}
			all = append(all, UnassignedTopic{Name: name, ID: id, Partitions: sortedKeys(held), Brokers: slices.Sorted(slices.Values(brokers))})
		}
	}
	slices.SortFunc(all, func(a, b UnassignedTopic) int {
		return cmp.Or(cmp.Compare(a.Name, b.Name), bytes.Compare(a.ID[:], b.ID[:]))
	})
	return all
}
