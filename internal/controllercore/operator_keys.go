package controllercore

import (
	"bytes"
	"errors"
	"fmt"
	"path"
	"slices"
	"time"

	"github.com/brokerkit/brokerkit"
)

// Operator keys.
//
// As with Kafka on ZooKeeper, an operator may create a topic, change settings, reassign partitions
// or ask for an election by writing a key by hand. Those keys are never the authoritative state, so
// a bad value cannot damage the cluster. The controller treats a changed key as a request, and
// carries it out or logs why not.
//
// The keys for a topic's assignment and for settings also mirror the real state. After each change,
// and after a request that it refuses, the controller writes the real state back to them.

// maxMirrorBytes bounds the mirror of a topic's assignment. A larger assignment is left out of it.
const maxMirrorBytes = 256 << 10

// assignmentDoc is Kafka's document at /brokers/topics/T.
type assignmentDoc struct {
	Version    int           `json:"version"`
	TopicID    string        `json:"topic_id,omitempty"`
	Partitions map[int32]ids `json:"partitions"`
	Adding     map[int32]ids `json:"adding_replicas"`
	Removing   map[int32]ids `json:"removing_replicas"`
}

// partitionsDoc is Kafka's document for a reassignment or a preferred election.
type partitionsDoc struct {
	Version    int              `json:"version"`
	Partitions []partitionEntry `json:"partitions"`
}

type partitionEntry struct {
	Topic     string `json:"topic"`
	Partition *int32 `json:"partition"`
	Replicas  ids    `json:"replicas,omitempty"`
}

// Observe processes the current values of children of the [WatchedDirs], with nil for a key that
// does not exist. It is harmless to pass one that has not changed.
func (c *Core) Observe(now time.Time, keys map[string][]byte) {
	byDir := map[string][]string{}
	for _, key := range sortedKeys(keys) {
		byDir[path.Dir(key)] = append(byDir[path.Dir(key)], key)
	}
	c.observeBrokers(now, c.decodeRegistrations(byDir[BrokersDir], keys))

	// Settings go first: Kafka's way to create a topic is to write them first.
	quotaKeys := slices.Concat(byDir[UserConfigDir], byDir[ClientConfigDir], byDir[IPConfigDir])
	for _, key := range slices.Concat(byDir[BrokerConfigDir], byDir[GroupConfigDir], quotaKeys, byDir[TopicConfigDir], byDir[TopicsDir], byDir[AdminDir]) {
		value := keys[key]
		if old, known := c.operatorKeys[key]; known == (value != nil) && bytes.Equal(old, value) {
			continue
		}
		c.recordOperatorKey(key, value)
		c.warnIfRefused(key, c.handleOperatorKey(now, key, value))
	}
	for _, key := range byDir[DeleteDir] {
		if keys[key] != nil {
			c.warnIfRefused(key, c.DeleteTopics(now, []TopicRef{{Name: path.Base(key)}}, false)[0].Err)
			c.dirty.obsoleteKeys[key] = true
		}
	}
}

// KnownChildren returns the children of dir that the core believes to exist. After a resync, the
// caller compares them with a listing to tell [Core.Observe] which are gone.
func (c *Core) KnownChildren(dir string) []string {
	var keys []string
	for key := range c.operatorKeys {
		if path.Dir(key) == dir {
			keys = append(keys, key)
		}
	}
	if dir == BrokersDir {
		for id := range c.brokers {
			keys = append(keys, BrokerKey(id))
		}
	}
	return keys
}

func (c *Core) recordOperatorKey(key string, value []byte) {
	if value == nil {
		delete(c.operatorKeys, key)
		return
	}
	c.operatorKeys[key] = value
}

func (c *Core) warnIfRefused(key string, err error) {
	if err != nil {
		c.log.Warn("a key written by hand is refused", "key", key, "error", err)
	}
}

// decodeRegistrations decodes brokers' keys, leaving out the malformed.
func (c *Core) decodeRegistrations(names []string, keys map[string][]byte) map[brokerkit.BrokerID]*Registration {
	found := map[brokerkit.BrokerID]*Registration{}
	for _, key := range names {
		id, err := parseBrokerName(path.Base(key))
		if keys[key] == nil {
			if err == nil {
				found[id] = nil
			}
			continue
		}
		var r Registration
		if err == nil {
			r, err = DecodeRegistration(id, keys[key])
		}
		c.warnIfRefused(key, err)
		if err == nil {
			found[id] = &r
		}
	}
	return found
}

// handleOperatorKey acts on a changed key. An empty key is not a request: ZooKeeper creates empty
// keys as parents, and operators create a key before they set it.
func (c *Core) handleOperatorKey(now time.Time, key string, value []byte) error {
	switch dir, name := path.Dir(key), path.Base(key); {
	case dir == BrokerConfigDir:
		return c.handleBrokerSettingsKey(now, name, value)
	case dir == GroupConfigDir:
		return c.handleGroupSettingsKey(name, value)
	case dir == UserConfigDir || dir == ClientConfigDir || dir == IPConfigDir:
		return c.handleQuotaKey(key, value)
	case dir == TopicConfigDir:
		return c.handleTopicSettingsKey(now, name, value)
	case dir == TopicsDir:
		return c.handleTopicKey(now, name, value)
	case key == ReassignKey:
		return c.handleReassignKey(now, value)
	case key == PreferredKey && len(value) > 0:
		return c.handleElectionKey(now, value)
	}
	return nil
}

func (c *Core) handleBrokerSettingsKey(now time.Time, name string, value []byte) error {
	id, err := parseBrokerName(name)
	if err != nil {
		if len(value) == 0 {
			return nil
		}
		return err
	}
	if c.settings[id] != nil {
		c.dirty.settingsMirrors[id] = true
	}
	if len(value) == 0 {
		return nil
	}
	values, err := decodeSettings(value)
	if err == nil {
		err = c.checkBrokerSettings(values)
	}
	if err == nil {
		c.setBrokerSettings(now, id, values, recordOnly)
	}
	return err
}

func (c *Core) handleTopicSettingsKey(now time.Time, name string, value []byte) error {
	t := c.topics[name]
	if t == nil {
		if waiting := c.operatorKeys[TopicsDir+"/"+name]; len(waiting) > 0 { // it may have been refused for its settings
			return c.handleTopicKey(now, name, waiting)
		}
		return nil
	}
	c.dirty.topicMirrors[name] = true
	if len(value) == 0 {
		return nil
	}
	values, err := decodeSettings(value)
	if err == nil {
		err = c.checkTopicSettings(t.name, t.Settings, values)
	}
	if err == nil {
		c.setTopicSettings(now, t, values, recordOnly)
	}
	return err
}

func (c *Core) handleTopicKey(now time.Time, name string, value []byte) error {
	t := c.topics[name]
	if t != nil {
		c.dirty.topicMirrors[name] = true
	}
	if t != nil && value == nil { // the partitions' states were deleted with it, so store them again
		for _, p := range t.partitions {
			if _, listed := c.dirty.partitions[p]; !listed && !p.damaged {
				c.dirty.partitions[p] = false
			}
		}
		return fmt.Errorf("deleting it deletes no topic: create %s/%s", DeleteDir, name)
	}
	if len(value) == 0 || t != nil && bytes.Equal(value, t.encodeAssignment()) {
		return nil
	}
	assignment, err := decodeAssignment(value)
	switch {
	case err != nil:
		return err
	case t == nil:
		return c.createTopicFromKey(now, name, assignment)
	case len(assignment) > len(t.partitions):
		spec := PartitionsSpec{Topic: name, Count: int32(len(assignment)), Assignment: assignment[len(t.partitions):]}
		return c.CreatePartitions(now, "", []PartitionsSpec{spec}, false)[0].Err
	}
	return fmt.Errorf("it adds no partition; replicas are moved through %s", ReassignKey)
}

func (c *Core) createTopicFromKey(now time.Time, name string, assignment [][]brokerkit.BrokerID) error {
	spec := TopicSpec{Name: name, Assignment: assignment}
	if value := c.operatorKeys[TopicConfigDir+"/"+name]; len(value) > 0 {
		var err error
		if spec.Settings, err = decodeSettings(value); err != nil {
			return fmt.Errorf("%s/%s: %w", TopicConfigDir, name, err)
		}
	}
	err := c.CreateTopics(now, "", []TopicSpec{spec}, false)[0].Err
	if err == nil {
		c.dirty.topics[name] = recordOnly
	}
	return err
}

func decodeAssignment(value []byte) ([][]brokerkit.BrokerID, error) {
	var doc assignmentDoc
	if err := decode(value, 3, &doc); err != nil {
		return nil, err
	}
	if len(doc.Partitions) == 0 {
		return nil, errors.New(`it has no "partitions"`)
	}
	assignment := make([][]brokerkit.BrokerID, len(doc.Partitions))
	for i := range assignment {
		replicas, ok := doc.Partitions[int32(i)]
		if !ok {
			return nil, fmt.Errorf("it lacks partition %d", i)
		}
		assignment[i] = replicas
	}
	return assignment, nil
}

func (t *topic) encodeAssignment() []byte {
	doc := assignmentDoc{Version: 3, TopicID: t.ID.String(), Partitions: map[int32]ids{}, Adding: map[int32]ids{}, Removing: map[int32]ids{}}
	for _, p := range t.partitions {
		doc.Partitions[p.index] = p.Replicas
		if adding := p.adding(); len(adding) > 0 {
			doc.Adding[p.index] = adding
		}
		if len(p.Removing) > 0 {
			doc.Removing[p.index] = p.Removing
		}
	}
	if value := encode(doc); len(value) <= maxMirrorBytes {
		return value
	}
	return encode(assignmentDoc{Version: doc.Version, TopicID: doc.TopicID})
}

func decodePartitions(value []byte) ([]Reassignment, error) {
	var doc partitionsDoc
	if err := decode(value, 1, &doc); err != nil {
		return nil, err
	}
	if len(doc.Partitions) == 0 {
		return nil, errors.New(`it has no "partitions"`)
	}
	var listed []Reassignment
	for i, e := range doc.Partitions {
		if e.Partition == nil {
			return nil, fmt.Errorf(`entry %d has no "partition"`, i)
		}
		tp := brokerkit.TopicPartition{Topic: e.Topic, Partition: *e.Partition}
		listed = append(listed, Reassignment{tp, append(ids{}, e.Replicas...)}) // never nil, which would cancel
	}
	return listed, nil
}

func (c *Core) handleReassignKey(now time.Time, value []byte) error {
	c.requestedMoves = nil
	c.dirty.moves = len(value) > 0
	if len(value) == 0 {
		return nil
	}
	moves, err := decodePartitions(value)
	c.requestedMoves = moves
	return errors.Join(append(c.Reassign(now, moves), err)...)
}

// remainingMoves returns the next value of the reassignment key, which, as in
// Kafka, lists the moves still under way and is deleted after the last.
func (c *Core) remainingMoves() (value []byte, changed bool) {
	before := len(c.requestedMoves)
	c.requestedMoves = slices.DeleteFunc(c.requestedMoves, func(move Reassignment) bool {
		p, err := c.partition(move.TopicPartition)
		return err != nil || p.Original == nil || !slices.Equal(p.target(), move.Replicas)
	})
	if len(c.requestedMoves) == before {
		return nil, before == 0 && c.dirty.moves
	}
	if len(c.requestedMoves) == 0 {
		return nil, true
	}
	doc := partitionsDoc{Version: 1}
	for _, move := range c.requestedMoves {
		doc.Partitions = append(doc.Partitions, partitionEntry{move.Topic, &move.Partition, move.Replicas})
	}
	return encode(doc), true
}

func (c *Core) handleElectionKey(now time.Time, value []byte) error {
	c.dirty.elections = true
	listed, err := decodePartitions(value)
	for _, entry := range listed {
		result := c.ElectLeaders(now, false, []brokerkit.TopicPartition{entry.TopicPartition})[0]
		if !errors.Is(result.Err, ErrElectionNotNeeded) {
			err = errors.Join(err, result.Err)
		}
	}
	return err
}
