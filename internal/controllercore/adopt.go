package controllercore

import (
	"cmp"
	"slices"
	"time"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/internal/settings"
	"github.com/brokerkit/brokerkit/internal/topicname"
)

// AdoptTopics puts unassigned logs back in the metadata: whole topics, extra partitions and extra
// replicas. It also succeeds for a topic that has no unassigned logs left, so it is safe to retry.
func (c *Core) AdoptTopics(now time.Time, refs []TopicRef) []TopicResult {
	byID := map[brokerkit.TopicID]string{}
	for name, topics := range c.unassigned {
		for id := range topics {
			byID[id] = name
		}
	}
	results := make([]TopicResult, len(refs))
	for i, ref := range refs {
		if ref.Name == "" {
			ref.Name = byID[ref.ID]
		}
		t, err := c.adoptTopic(now, ref)
		if err != nil {
			results[i] = TopicResult{Name: ref.Name, ID: ref.ID, Err: err}
		} else {
			results[i] = t.result()
		}
	}
	return results
}

// adoptKnownTopics adopts, without an operator, the extra partitions of topics that the store has,
// and the internal topics. Their settings are known, and until they are adopted clients would take
// part of a topic for the whole.
func (c *Core) adoptKnownTopics(now time.Time) {
	for _, name := range sortedKeys(c.unassigned) {
		// A topic that cannot be adopted stays listed, and an operator who tries is told why.
		switch t := c.topics[name]; {
		case t != nil:
			_, _ = c.adoptTopic(now, TopicRef{Name: name, ID: t.ID})
		case topicname.IsInternal(name):
			_, _ = c.adoptTopic(now, TopicRef{Name: name})
		}
	}
}

func (c *Core) adoptTopic(now time.Time, ref TopicRef) (*topic, error) {
	candidates := c.unassigned[ref.Name]
	if ref.ID == (brokerkit.TopicID{}) {
		if len(candidates) > 1 {
			return nil, refusef(ErrInvalidRequest, "the brokers have logs of %d topics named %q: give the id of one", len(candidates), ref.Name)
		}
		if t := c.topics[ref.Name]; t != nil {
			ref.ID = t.ID
		}
		for id := range candidates {
			ref.ID = id
		}
	}
	t := c.byID[ref.ID]
	held := candidates[ref.ID]
	switch {
	case t != nil && ref.Name != "" && t.name != ref.Name:
		return nil, refusef(ErrUnknownTopicID, "the topic with the id %s is %q, not %q", ref.ID, t.name, ref.Name)
	case t != nil && held == nil:
		return t, nil
	case held == nil && ref.Name == "":
		return nil, refusef(ErrUnknownTopicID, "no broker has reported logs of a topic with the id %s", ref.ID)
	case held == nil:
		return nil, refusef(ErrUnknownTopic, "no broker has reported logs of a topic %q", ref.Name)
	}
	count := c.adoptedCount(ref.Name, held)
	if err := c.checkAdoption(ref.Name, t, count, held); err != nil {
		return nil, err
	}
	if t == nil {
		if err := c.freeName(ref, held); err != nil {
			return nil, err
		}
		c.cancelRemovals(ref.ID)
		t = &topic{name: ref.Name, topicRecord: topicRecord{Version: stateVersion, ID: ref.ID, Settings: c.adoptedSettings(ref.Name)}}
		c.addTopic(t)
		c.dirty.markTopic(t.name, createdByCall)
	}
	c.adoptPartitions(now, t, count, held)
	c.forgetTopic(topicKey{t.name, t.ID})
	c.log.Info("topic taken back from the disks", "topic", t.name, "topic_id", t.ID.String(), "partitions", t.Partitions)
	return t, nil
}

// checkAdoption returns the reason why the logs cannot be adopted, if there is one. t is nil if the
// metadata lacks the topic.
func (c *Core) checkAdoption(name string, t *topic, count int32, held holders) error {
	var existing []*partition
	if t != nil {
		existing = t.partitions
	}
	for _, p := range existing {
		if p.damaged && len(held[p.index]) > 0 {
			return refusef(ErrInvalidAssignment, "%s cannot be taken back until %s is repaired", p.name(), partitionKey(name, p.index))
		}
	}
	if added := int(count) - len(existing); added > 0 && c.partitionCount+added > MaxPartitionsPerCluster {
		return refusef(ErrLimit, "topic %q would take the cluster past its limit of %d partitions", name, MaxPartitionsPerCluster)
	}
	return nil
}

// freeName makes the name available to the topic that is being adopted. If the name was deleted and
// created again in the history that the store lost, the earlier topic is dropped from the metadata.
// None of its logs is removed.
func (c *Core) freeName(ref TopicRef, later holders) error {
	earlier := c.topics[ref.Name]
	if earlier == nil {
		if other := c.byCollisionKey[collisionKey(ref.Name)]; other != nil {
			return refusef(ErrInvalidTopic, "topic %q collides with topic %q: delete that one first", ref.Name, other.name)
		}
		return nil
	}
	if c.restore == nil || !earlier.replacedBy(later) {
		return refusef(ErrTopicExists, "topic %q exists with the id %s: to take back the one with the id %s, delete it first", ref.Name, earlier.ID, ref.ID)
	}
	c.dropTopic(earlier)
	return nil
}

// replacedBy reports whether the disks show that t was deleted. No replica may have reported an
// intact log of it. And either every replica has reported its log missing, or one has a log of the
// later topic in its place.
func (t *topic) replacedBy(later holders) bool {
	allLost := true
	displaced := false
	for _, p := range t.partitions {
		if p.Leader != brokerkit.NoBroker {
			return false
		}
		for _, id := range p.Replicas {
			report, reported := p.reports[id]
			if reported && !report.lost {
				return false
			}
			allLost = allLost && reported
			displaced = displaced || later[p.index].has(id)
		}
	}
	return allLost || displaced
}

// adoptedCount returns how many partitions the topic had, as far as can be told.
func (c *Core) adoptedCount(name string, held holders) int32 {
	count := slices.Max(sortedKeys(held)) + 1
	if internal, ok := settings.ForInternalTopic(name, c.cfg.Settings); ok && c.topics[name] == nil && len(c.possibleHolders()) > 0 {
		return max(count, internal.Partitions) // with fewer, coordinators would look in the wrong ones
	}
	return count
}

// possibleHolders returns the brokers that may have logs of which the controller has not heard.
func (c *Core) possibleHolders() ids {
	if c.restore != nil {
		return c.brokersWithoutLogList()
	}
	// Outside a restore, a live broker with no unassigned logs sends no list, so only the others
	// are in doubt.
	return c.brokersWithoutLogList().where(func(id brokerkit.BrokerID) bool { return c.liveness(id) != live })
}

// adoptedSettings returns the settings for an adopted topic. Its own are lost, so these let
// retention delete nothing.
func (c *Core) adoptedSettings(name string) map[string]string {
	if internal, ok := settings.ForInternalTopic(name, c.cfg.Settings); ok {
		return internal.Settings
	}
	return map[string]string{"cleanup.policy": "delete", "retention.ms": "-1", "retention.bytes": "-1"}
}

// adoptPartitions grows t to count partitions, and makes each broker that holds a log a replica.
// New partitions start without a leader, which is then elected from the logs.
func (c *Core) adoptPartitions(now time.Time, t *topic, count int32, held holders) {
	factor := c.staticSettings.ReplicationFactor
	switch internal, isInternal := settings.ForInternalTopic(t.name, c.cfg.Settings); {
	case len(t.partitions) > 0:
		factor = cmp.Or(t.result().ReplicationFactor, factor) // zero if no partition can be read
	case isInternal:
		factor = internal.ReplicationFactor
	}
	// A partition with too few known holders gets more replicas: first the brokers that may have
	// its log, and then any others.
	awaited := c.possibleHolders()
	known := c.assignableBrokers()
	floor := c.stamp.MaxEpoch
	for index := range count {
		brokers := ids(slices.Sorted(slices.Values(held[index])))
		if index < t.Partitions {
			if len(brokers) > 0 {
				c.addReplicas(now, t.partitions[index], brokers)
			}
			continue
		}
		replicas := brokers.rotated(index).with(awaited...).with(known.rotated(index)...)
		replicas = replicas[:min(max(len(brokers), factor), len(replicas))]
		p := c.addPartition(t, partitionRecord{
			Version: stateVersion, ControllerEpoch: c.cfg.Epoch, TopicID: t.ID, Replicas: replicas, ISR: ids{}, Leader: brokerkit.NoBroker,
		})
		c.dirty.partitions[p] = true
		c.markDistrusted(now, p, floor)
	}
	t.Partitions = int32(len(t.partitions))
	c.dirty.markTopic(t.name, recordOnly)
}
