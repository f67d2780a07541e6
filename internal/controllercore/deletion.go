package controllercore

import (
	"slices"
	"time"

	"github.com/brokerkit/brokerkit"
)

// TopicRef names a topic by name, by id or by both.
type TopicRef struct {
	Name string
	ID   brokerkit.TopicID
}

// pendingDeletion lists the partitions of a deleted topic that one broker has yet to remove. It is
// stored before the topic's record is deleted, so one whose topic still exists is ignored.
type pendingDeletion struct {
	Version    int                `json:"version"`
	Topic      string             `json:"topic"`
	TopicID    brokerkit.TopicID  `json:"topic_id"`
	Broker     brokerkit.BrokerID `json:"broker"`
	Partitions []int32            `json:"partitions"` // ascending
	// Held is set if the deletion is older than a restore that awaits confirmation.
	Held bool `json:"held,omitempty"`
}

func pendingDeletionKey(topic brokerkit.TopicID, id brokerkit.BrokerID) string {
	return pendingDeletionDir + "/" + topic.String() + "." + brokerName(id)
}

func (deletion *pendingDeletion) removal(partition int32) brokerkit.Removal {
	return brokerkit.Removal{TopicPartition: brokerkit.TopicPartition{Topic: deletion.Topic, Partition: partition}, TopicID: deletion.TopicID}
}

// DeleteTopics deletes each topic that it can. The name is free at once, while
// each replica's removal stays on record until its broker confirms it.
func (c *Core) DeleteTopics(_ time.Time, refs []TopicRef, validateOnly bool) []TopicResult {
	found := make([]*topic, len(refs))
	results := make([]TopicResult, len(refs))
	mentions := map[*topic]int{}
	for i, ref := range refs {
		results[i] = TopicResult{Name: ref.Name, ID: ref.ID}
		found[i], results[i].Err = c.findToDelete(ref)
		mentions[found[i]]++
	}
	for i, t := range found {
		switch {
		case t == nil:
		case mentions[t] > 1:
			results[i].Err = namedTwice(t.name)
		default:
			results[i] = t.result()
			if !validateOnly {
				c.deleteTopic(t)
			}
		}
	}
	return results
}

func (c *Core) findToDelete(ref TopicRef) (*topic, error) {
	byName := c.topics[ref.Name]
	byID := c.byID[ref.ID]
	switch noID := ref.ID == (brokerkit.TopicID{}); {
	case !c.staticSettings.DeleteTopics:
		return nil, refusef(ErrDeletionDisabled, "topics cannot be deleted while delete.topic.enable is false")
	case noID && byName == nil:
		return nil, unknownTopic(ref.Name)
	case noID:
		return byName, nil
	case byID == nil:
		return nil, refusef(ErrUnknownTopicID, "no topic has the id %s", ref.ID)
	case ref.Name != "" && byID != byName:
		return nil, refusef(ErrUnknownTopicID, "the topic with the id %s is %q, not %q", ref.ID, byID.name, ref.Name)
	}
	return byID, nil
}

// deleteTopic takes a topic out of the metadata, and orders its replicas to remove their logs. For
// a partition whose state cannot be read, the order goes to every broker.
func (c *Core) deleteTopic(t *topic) {
	brokers := make([]ids, len(t.partitions))
	for i, p := range t.partitions {
		brokers[i] = p.Replicas.with(p.Removed...)
		if p.damaged {
			brokers[i] = sortedKeys(c.brokers)
		}
	}
	c.dropTopic(t)
	for i, p := range t.partitions {
		for _, id := range brokers[i] {
			key := pendingDeletionKey(t.ID, id)
			if c.pendingDeletions[key] == nil {
				c.pendingDeletions[key] = &pendingDeletion{Version: stateVersion, Topic: t.name, TopicID: t.ID, Broker: id}
			}
			c.pendingDeletions[key].Partitions = append(c.pendingDeletions[key].Partitions, p.index)
			c.dirty.pendingDeletions[key] = true
			c.setRemoval(id, c.pendingDeletions[key].removal(p.index), true)
		}
	}
	c.log.Info("topic deleted", "topic", t.name, "topic_id", t.ID.String())
}

// dropTopic takes a topic out of the metadata, and orders no broker to remove its logs.
func (c *Core) dropTopic(t *topic) {
	for _, p := range t.partitions {
		c.setRecord(p, partitionRecord{})
		delete(c.reportDeadlines, p)
		delete(c.dirty.partitions, p)
	}
	c.partitionCount -= len(t.partitions)
	delete(c.topics, t.name)
	delete(c.byID, t.ID)
	delete(c.byCollisionKey, collisionKey(t.name))
	delete(c.dirty.topics, t.name)
	delete(c.dirty.topicMirrors, t.name)
	delete(c.operatorKeys, TopicConfigDir+"/"+t.name)
	delete(c.operatorKeys, TopicsDir+"/"+t.name)
	c.dirty.deleted[t.name] = true
	c.dirty.obsoleteKeys[TopicsDir+"/"+t.name] = true
}

// cancelRemovals withdraws the pending removals of a deleted topic that is being adopted under the
// same id.
func (c *Core) cancelRemovals(topic brokerkit.TopicID) {
	for id := range c.brokers {
		key := pendingDeletionKey(topic, id)
		deletion := c.pendingDeletions[key]
		if deletion == nil {
			continue
		}
		for _, partition := range deletion.Partitions {
			c.setRemoval(id, deletion.removal(partition), false)
		}
		delete(c.pendingDeletions, key)
		c.dirty.pendingDeletions[key] = true
	}
}

// confirmRemoval records that a broker has removed a log: of a former replica of p or, if p is nil,
// of a deleted topic.
func (c *Core) confirmRemoval(now time.Time, id brokerkit.BrokerID, p *partition, r brokerkit.ReplicaReport) {
	if p != nil {
		c.updatePartition(now, p, removalConfirmed, func(d *partitionDraft) { d.Removed = d.Removed.without(id) })
		return
	}
	key := pendingDeletionKey(r.TopicID, id)
	deletion := c.pendingDeletions[key]
	if deletion == nil {
		return
	}
	if i, listed := slices.BinarySearch(deletion.Partitions, r.Partition); listed {
		c.setRemoval(id, deletion.removal(r.Partition), false)
		c.dirty.pendingDeletions[key] = true
		deletion.Partitions = slices.Delete(deletion.Partitions, i, i+1)
		if len(deletion.Partitions) == 0 {
			delete(c.pendingDeletions, key)
		}
	}
}

// setRemoval adds r to the removals that the stream orders a broker to carry out, or takes it off
// them.
func (c *Core) setRemoval(id brokerkit.BrokerID, r brokerkit.Removal, pending bool) {
	c.dirty.removals[id] = true
	if !pending {
		delete(c.removals[id], r)
		return
	}
	if c.removals[id] == nil {
		c.removals[id] = map[brokerkit.Removal]bool{}
	}
	c.removals[id][r] = true
}
