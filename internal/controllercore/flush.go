package controllercore

import (
	"bytes"
	"maps"
	"slices"

	"github.com/brokerkit/brokerkit"
)

// Step is what a run of events amounts to.
type Step struct {
	// Writes holds groups to store in order, each atomically and only if the
	// controller epoch is still this one.
	Writes [][]Write
	// Answers follow the writes. Losing one does no harm.
	Answers []Answer
	// Delta, unless nil, is published once the writes have succeeded.
	Delta *Delta
	// Changes are logged once the writes have succeeded.
	Changes []Change
	// Last is set if the term must end after the writes, with nobody told anything.
	Last bool
}

// Write puts a key or, if Value is nil, deletes it and every key below it.
type Write struct {
	Key   string
	Value []byte
}

// Answer is a write to a key that people write too. It is made only if the key
// still holds Was, or is absent if that is nil, so that it erases no request.
type Answer struct {
	Write
	Was []byte
}

// cause says why a record changed. A call's change is stored atomically with the
// copies that it outdates, which the next controller would take for a request.
type cause int8

const (
	recordOnly cause = iota + 1
	alteredByCall
	createdByCall
)

// dirty is what has changed since the last flush.
type dirty struct {
	// partitions is true where brokers must hear of the change, false where it is only stored.
	partitions map[*partition]bool
	// unclean holds those that have had an unclean election.
	unclean     map[*partition]bool
	changes     []Change
	topics      map[string]cause
	settings    map[brokerkit.BrokerID]cause
	brokers     map[brokerkit.BrokerID]bool
	removals    map[brokerkit.BrokerID]bool
	graves      map[string]bool
	deleted     map[string]bool
	acls        map[string]bool
	credentials map[string]bool
	// litter holds keys to delete once the deleted topics are gone.
	litter      map[string]bool
	producerIDs *producerIDDoc
	restore     bool
	// lostVersion is one that a broker has seen and the store lacks.
	lostVersion *StoreVersion
	// repeatAll asks for a full delta.
	repeatAll bool

	// These mark keys that people write, which may need an answer.
	copies           map[string]bool
	settingsCopies   map[brokerkit.BrokerID]bool
	moves, elections bool
}

func newDirty() dirty {
	return dirty{
		partitions: map[*partition]bool{}, unclean: map[*partition]bool{}, topics: map[string]cause{}, settings: map[brokerkit.BrokerID]cause{},
		brokers: map[brokerkit.BrokerID]bool{}, removals: map[brokerkit.BrokerID]bool{},
		graves: map[string]bool{}, acls: map[string]bool{}, deleted: map[string]bool{}, litter: map[string]bool{},
		credentials: map[string]bool{}, copies: map[string]bool{}, settingsCopies: map[brokerkit.BrokerID]bool{},
	}
}

func (d *dirty) touch(topic string, how cause) {
	d.topics[topic], d.copies[topic] = max(d.topics[topic], how), true
}

// Flush returns the effects of the events since it was last called.
//
// The order of the writes is what makes every prefix of them a valid state:
// each record that commits something comes after all that it refers to.
func (c *Core) Flush() Step {
	if seen := c.dirty.lostVersion; seen != nil {
		return c.noticeRestore(*seen)
	}
	var s Step
	partitions := slices.SortedFunc(maps.Keys(c.dirty.partitions), func(a, b *partition) int { return a.name().Compare(b.name()) })
	c.flushBrokers(&s, true)
	c.flushConfirmation(&s)
	c.flushACLs(&s)
	c.flushCredentials(&s)
	c.flushDeletions(&s)
	for _, p := range partitions {
		s.write(Write{partitionKey(p.topic.name, p.index), encode(p.partitionRecord)})
	}
	c.flushRecords(&s)
	c.flushBrokers(&s, false)
	c.flushRestore(&s)
	c.flushAnswers(&s)
	s.Delta, s.Changes = c.delta(partitions), c.dirty.changes
	c.flushVersion(&s)
	c.dirty = newDirty()
	return s
}

func (s *Step) write(group ...Write) { s.Writes = append(s.Writes, group) }

func (c *Core) flushBrokers(s *Step, unheard bool) {
	for _, id := range sortedKeys(c.dirty.brokers) {
		if b := c.brokers[id]; b.Unheard == unheard {
			s.write(Write{BrokerRecordKey(id), encode(b.brokerRecord)})
		}
	}
}

func (c *Core) flushDeletions(s *Step) {
	for _, key := range sortedKeys(c.dirty.graves) {
		if g := c.graves[key]; g != nil {
			s.write(Write{key, encode(g)})
		} else {
			s.write(Write{Key: key})
		}
	}
	// A store may delete a large tree in several steps, so the topic's key is only
	// blanked here, and goes with its partitions' states as litter.
	for _, name := range sortedKeys(c.dirty.deleted) {
		s.write(Write{Key: topicStateDir + "/" + name}, Write{Key: TopicConfigDir + "/" + name}, Write{TopicsDir + "/" + name, []byte{}})
	}
	for _, key := range sortedKeys(c.dirty.litter) {
		s.write(Write{Key: key})
	}
}

func (c *Core) flushRecords(s *Step) {
	overwrite := func(key string, value []byte) Write {
		c.see(key, value)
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

// flushAnswers brings the keys that people write in line with the truth.
func (c *Core) flushAnswers(s *Step) {
	answer := func(key string, value []byte) {
		if was := c.seen[key]; !bytes.Equal(was, value) {
			s.Answers = append(s.Answers, Answer{Write{key, value}, was})
			c.see(key, value)
		}
	}
	for _, name := range sortedKeys(c.dirty.copies) {
		answer(TopicsDir+"/"+name, c.topics[name].encodeAssignment())
		answer(TopicConfigDir+"/"+name, encodeSettings(c.topics[name].Settings))
	}
	for _, id := range sortedKeys(c.dirty.settingsCopies) {
		answer(BrokerConfigDir+"/"+brokerName(id), encodeSettings(c.settings[id]))
	}
	if value, changed := c.remainingMoves(); changed {
		answer(ReassignKey, value)
	}
	if c.dirty.elections {
		answer(PreferredKey, nil)
	}
}

// delta returns what brokers must hear, given the dirty partitions in order. A
// term's first delta is full.
func (c *Core) delta(partitions []*partition) *Delta {
	d := &Delta{Full: c.position.Sequence == 0 || c.dirty.repeatAll, Deleted: sortedKeys(c.dirty.deleted)}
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
		if len(changed)+len(d.Deleted)+len(c.dirty.brokers)+len(c.dirty.settings)+len(c.dirty.removals)+len(c.dirty.acls)+len(c.dirty.credentials) == 0 {
			return nil
		}
	}
	for _, name := range sortedKeys(changed) {
		d.Topics = append(d.Topics, &Topic{Name: name, ID: c.topics[name].ID, Settings: c.topics[name].Settings, Partitions: changed[name]})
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
	c.position = c.position.next()
	c.stamp.NextProducerID = c.nextProducerID
	d.Header = Header{
		Position: c.position, Stamp: c.stamp, Restored: c.restore != nil,
		ClusterID: c.cfg.ClusterID, Format: c.cfg.Format, Controller: c.cfg.ID, Settings: maps.Clone(c.settings),
	}
	for _, id := range sortedKeys(c.brokers) {
		if b := c.brokers[id]; b.presence != dead {
			d.Brokers = append(d.Brokers, Broker{ID: id, Addr: b.Addr, Rack: b.Rack, Listeners: b.Listeners, Epoch: b.Epoch, ShuttingDown: b.ShuttingDown, DiskFull: b.DiskFull})
		}
	}
	return d
}
