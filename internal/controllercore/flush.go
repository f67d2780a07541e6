package controllercore

import (
	"bytes"
	"maps"
	"slices"
	"time"

	"github.com/brokerkit/brokerkit"
)

// Step is the combined effect of the events since the last [Core.Flush].
type Step struct {
	// Writes holds groups to store in order, each atomically and only if the
	// controller epoch is still this one.
	Writes [][]Write
	// WriteBacks are written after Writes. Losing one does no harm.
	WriteBacks []WriteBack
	// Delta, unless nil, is published once the writes have succeeded.
	Delta *Delta
	// Changes are logged once the writes have succeeded.
	Changes []Change
	// EndsTerm is set if the term must end after the writes, without publishing or replying.
	EndsTerm bool
}

// Write puts a key or, if Value is nil, deletes it and every key below it.
type Write struct {
	Key   string
	Value []byte
}

// WriteBack is a write-back to a key that operators write too. It is made only if the key still holds
// Was, or is absent if Was is nil, so that it never erases an operator's request.
type WriteBack struct {
	Write
	Was []byte
}

// recordChange says why a topic's, group's or broker's record changed, which decides what is stored with it.
// A change made by an administrative call is stored atomically with the mirror keys that it makes
// obsolete. Otherwise the next controller could take an obsolete mirror for an operator's request.
type recordChange int8

const (
	recordOnly    recordChange = iota + 1 // the mirrors are written back later
	alteredByCall                         // stored with the mirror of the settings
	createdByCall                         // stored with the mirrors of the settings and the assignment
)

// dirtyState is what has changed since the last flush.
type dirtyState struct {
	// partitions holds the partitions to store. The value says whether brokers must be told too.
	partitions map[*partition]bool
	// unclean holds those that have had an unclean election.
	unclean          map[*partition]bool
	changes          []Change
	topics           map[string]recordChange
	settings         map[brokerkit.BrokerID]recordChange
	groupSettings    map[string]recordChange
	quotas           map[brokerkit.QuotaEntity]recordChange
	brokers          map[brokerkit.BrokerID]bool
	removals         map[brokerkit.BrokerID]bool
	pendingDeletions map[string]bool
	deleted          map[string]bool
	acls             map[string]bool
	credentials      map[string]bool
	// obsoleteKeys holds keys to delete, after the deletions of topics have been stored.
	obsoleteKeys map[string]bool
	producerIDs  *producerIDDoc
	restore      bool
	balance      bool
	// lostVersion is a store version that a broker has seen and the store lacks.
	lostVersion *StoreVersion
	// fullDelta asks for a full delta.
	fullDelta bool

	// These mark the operator keys that may need to be written back.
	topicMirrors     map[string]bool
	settingsMirrors  map[brokerkit.BrokerID]bool
	groupMirrors     map[string]bool
	quotaMirrors     map[brokerkit.QuotaEntity]bool
	moves, elections bool
}

func newDirtyState() dirtyState {
	return dirtyState{
		partitions:       map[*partition]bool{},
		unclean:          map[*partition]bool{},
		topics:           map[string]recordChange{},
		settings:         map[brokerkit.BrokerID]recordChange{},
		groupSettings:    map[string]recordChange{},
		groupMirrors:     map[string]bool{},
		quotas:           map[brokerkit.QuotaEntity]recordChange{},
		quotaMirrors:     map[brokerkit.QuotaEntity]bool{},
		brokers:          map[brokerkit.BrokerID]bool{},
		removals:         map[brokerkit.BrokerID]bool{},
		pendingDeletions: map[string]bool{},
		deleted:          map[string]bool{},
		acls:             map[string]bool{},
		credentials:      map[string]bool{},
		obsoleteKeys:     map[string]bool{},
		topicMirrors:     map[string]bool{},
		settingsMirrors:  map[brokerkit.BrokerID]bool{},
	}
}

func (d *dirtyState) markTopic(topic string, how recordChange) {
	d.topics[topic] = max(d.topics[topic], how)
	d.topicMirrors[topic] = true
}

// Flush returns the effects of the events since it was last called.
//
// The order of the writes is what makes every prefix of them a valid state:
// each record that commits something comes after all that it refers to.
func (c *Core) Flush() Step {
	if seen := c.dirty.lostVersion; seen != nil {
		return c.restoreDetectedStep(*seen)
	}
	if len(c.dirty.settings) > 0 {
		c.configureBalancer(time.UnixMilli(c.stamp.Time)) // the time of the last tick
	}
	var s Step
	partitions := slices.SortedFunc(maps.Keys(c.dirty.partitions), func(a, b *partition) int { return a.name().Compare(b.name()) })
	c.flushBrokers(&s, true)
	c.flushBalance(&s)
	c.flushConfirmation(&s)
	c.flushACLs(&s)
	c.flushCredentials(&s)
	c.flushGroupSettings(&s)
	c.flushQuotas(&s)
	c.flushDeletions(&s)
	for _, p := range partitions {
		s.write(Write{partitionKey(p.topic.name, p.index), encode(p.partitionRecord)})
	}
	c.flushRecords(&s)
	c.flushBrokers(&s, false)
	c.flushRestore(&s)
	c.flushWriteBacks(&s)
	s.Delta = c.nextDelta(partitions)
	s.Changes = c.dirty.changes
	c.flushVersion(&s)
	c.dirty = newDirtyState()
	return s
}

func (s *Step) write(group ...Write) { s.Writes = append(s.Writes, group) }

// flushBrokers writes the changed broker records whose Unheard flag equals unheard. [brokerRecord]
// says why those that have it go first, and the others after the partitions.
func (c *Core) flushBrokers(s *Step, unheard bool) {
	for _, id := range sortedKeys(c.dirty.brokers) {
		if b := c.brokers[id]; b.Unheard == unheard {
			s.write(Write{BrokerRecordKey(id), encode(c.storedRecord(b))})
		}
	}
}

func (c *Core) flushDeletions(s *Step) {
	for _, key := range sortedKeys(c.dirty.pendingDeletions) {
		if g := c.pendingDeletions[key]; g != nil {
			s.write(Write{key, encode(g)})
		} else {
			s.write(Write{Key: key})
		}
	}
	// A store may delete a large tree in several steps. So the atomic group only blanks the topic's
	// key, which is deleted afterwards with the partitions' states below it.
	for _, name := range sortedKeys(c.dirty.deleted) {
		s.write(Write{Key: topicStateDir + "/" + name}, Write{Key: TopicConfigDir + "/" + name}, Write{TopicsDir + "/" + name, []byte{}})
	}
	for _, key := range sortedKeys(c.dirty.obsoleteKeys) {
		s.write(Write{Key: key})
	}
}

// flushRecords writes the changed topics, broker settings and producer id block.
func (c *Core) flushRecords(s *Step) {
	overwrite := func(key string, value []byte) Write {
		c.recordOperatorKey(key, value)
		return Write{key, value}
	}
	for _, name := range sortedKeys(c.dirty.topics) {
		t := c.topics[name]
		group := []Write{{topicStateDir + "/" + name, encode(t.topicRecord)}}
		if c.dirty.topics[name] >= alteredByCall {
			group = append(group, overwrite(TopicConfigDir+"/"+name, encodeSettings(t.Settings)))
		}
		if c.dirty.topics[name] == createdByCall {
			group = append(group, overwrite(TopicsDir+"/"+name, t.encodeAssignment()))
		}
		s.write(group...)
	}
	for _, id := range sortedKeys(c.dirty.settings) {
		value := encodeSettings(c.settings[id])
		group := []Write{{settingsStateDir + "/" + brokerName(id), value}}
		if c.dirty.settings[id] == alteredByCall {
			group = append(group, overwrite(BrokerConfigDir+"/"+brokerName(id), value))
		}
		s.write(group...)
	}
	if c.dirty.producerIDs != nil {
		value := encode(c.dirty.producerIDs)
		s.write(Write{producerIDStateKey, value}, Write{ProducerIDKey, value})
	}
}

// flushWriteBacks brings the operator keys in line with the controller's state.
func (c *Core) flushWriteBacks(s *Step) {
	writeBack := func(key string, value []byte) {
		if was := c.operatorKeys[key]; !bytes.Equal(was, value) {
			s.WriteBacks = append(s.WriteBacks, WriteBack{Write{key, value}, was})
			c.recordOperatorKey(key, value)
		}
	}
	for _, name := range sortedKeys(c.dirty.topicMirrors) {
		writeBack(TopicsDir+"/"+name, c.topics[name].encodeAssignment())
		writeBack(TopicConfigDir+"/"+name, encodeSettings(c.topics[name].Settings))
	}
	for _, id := range sortedKeys(c.dirty.settingsMirrors) {
		writeBack(BrokerConfigDir+"/"+brokerName(id), encodeSettings(c.settings[id]))
	}
	for _, group := range sortedKeys(c.dirty.groupMirrors) {
		if key, ok := groupMirrorKey(group); ok {
			writeBack(key, c.groupMirror(group))
		}
	}
	for _, e := range sortedEntities(c.dirty.quotaMirrors) {
		if key, ok := quotaMirrorKey(e); ok {
			writeBack(key, c.quotaMirror(e))
		}
	}
	if value, changed := c.remainingMoves(); changed {
		writeBack(ReassignKey, value)
	}
	if c.dirty.elections {
		writeBack(PreferredKey, nil)
	}
}

// nextDelta returns the next delta of the stream, given the dirty partitions in order, or nil if
// brokers need not be told anything. A term's first delta is full.
func (c *Core) nextDelta(partitions []*partition) *Delta {
	d := &Delta{Full: c.streamEnd.Sequence == 0 || c.dirty.fullDelta, Deleted: sortedKeys(c.dirty.deleted)}
	changed := map[string][]brokerkit.PartitionState{}
	for name := range c.dirty.topics {
		changed[name] = nil
	}
	if d.Full {
		for name, t := range c.topics {
			for _, p := range t.partitions {
				changed[name] = append(changed[name], p.state())
			}
		}
	} else {
		for _, p := range partitions {
			if c.dirty.partitions[p] {
				changed[p.topic.name] = append(changed[p.topic.name], p.state())
			}
		}
		if len(changed)+len(d.Deleted)+len(c.dirty.brokers)+len(c.dirty.settings)+len(c.dirty.removals)+len(c.dirty.acls)+len(c.dirty.credentials)+len(c.dirty.groupSettings)+len(c.dirty.quotas) == 0 && !c.dirty.balance {
			return nil
		}
	}
	for _, name := range sortedKeys(changed) {
		d.Topics = append(d.Topics, &Topic{Name: name, ID: c.topics[name].ID, Settings: c.topics[name].Settings, Partitions: changed[name], Import: c.topics[name].Import})
	}
	d.Removals = map[brokerkit.BrokerID][]brokerkit.Removal{}
	if d.Full {
		for id := range c.removals {
			c.dirty.removals[id] = true
		}
	}
	for id := range c.dirty.removals {
		d.Removals[id] = slices.SortedFunc(maps.Keys(c.removals[id]), compareRemovals)
	}
	if d.Full || len(c.dirty.acls) > 0 {
		d.ACLs = c.allACLs()
	}
	d.Credentials = c.credentialChanges(d.Full)
	d.GroupSettings = c.groupSettingsChanges(d.Full)
	d.Quotas = c.quotaChanges(d.Full)
	c.streamEnd = c.streamEnd.next()
	c.stamp.NextProducerID = c.nextProducerID
	d.Header = c.header()
	return d
}

// header returns the header of the latest delta.
func (c *Core) header() Header {
	h := Header{
		Offset: c.streamEnd, Stamp: c.stamp, Restored: c.restore != nil,
		ClusterID: c.cfg.ClusterID, Format: c.cfg.Format, Controller: c.cfg.ID, Settings: maps.Clone(c.settings),
		MoveRate: c.moveRate(),
	}
	for _, id := range sortedKeys(c.brokers) {
		if c.isRetired(id) {
			h.Retired = append(h.Retired, id)
		}
		if b := c.brokers[id]; b.liveness != dead {
			h.Brokers = append(h.Brokers, Broker{
				ID: id, Addr: b.Addr, Rack: b.Rack, Listeners: b.Listeners, Epoch: b.Epoch, ShuttingDown: b.ShuttingDown, DiskFull: b.DiskFull,
			})
		} else if !c.isRetired(id) && !b.Unregistered && c.cfg.Format >= BalanceFormat {
			h.Down = append(h.Down, Broker{ID: id, Addr: b.Addr, Rack: b.Rack, Listeners: b.Listeners, Epoch: b.Epoch})
		}
	}
	return h
}
