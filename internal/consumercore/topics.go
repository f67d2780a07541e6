package consumercore

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"fmt"
	"hash/fnv"
	"maps"
	"slices"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/assignor"
)

// A Partition names its topic by id, so a topic that is deleted and created again has new ones.
type Partition struct {
	Topic  brokerkit.TopicID
	Number int32
}

// String returns the topic's id and the partition's number.
func (p Partition) String() string { return fmt.Sprintf("%v-%d", p.Topic, p.Number) }

// Compare orders partitions by topic id, then by number.
func (p Partition) Compare(other Partition) int {
	if p.Topic != other.Topic {
		return bytes.Compare(p.Topic[:], other.Topic[:])
	}
	return cmp.Compare(p.Number, other.Number)
}

// A Topic is what a strategy knows of a topic, and the topic's id.
type Topic struct {
	assignor.Topic
	ID brokerkit.TopicID
}

// Topics is a cluster's topics at one moment. It is immutable, so groups and jobs can share it.
type Topics struct {
	byName map[string]*hashedTopic
	byID   map[brokerkit.TopicID]*hashedTopic
	// namesHash changes when the set of names does.
	namesHash int64
}

type hashedTopic struct {
	Topic
	hash int64 // of all that an assignment depends on
}

// NewTopics indexes a copy of topics, whose names and ids must be distinct.
func NewTopics(topics []Topic) *Topics {
	ts := &Topics{
		byName: make(map[string]*hashedTopic, len(topics)),
		byID:   make(map[brokerkit.TopicID]*hashedTopic, len(topics)),
	}
	for _, t := range topics {
		ts.add(t)
	}
	return ts
}

// With returns the topics after some have been deleted, and then others added or replaced. It
// returns ts itself if that changes nothing, which spares each group a look at its subscriptions.
func (ts *Topics) With(changed []Topic, deleted []string) *Topics {
	changed = slices.DeleteFunc(slices.Clone(changed), func(t Topic) bool {
		return len(deleted) == 0 && ts.hashOf(t.Name) == t.computeHash()
	})
	if len(changed)+len(deleted) == 0 {
		return ts
	}
	next := &Topics{byName: maps.Clone(ts.byName), byID: maps.Clone(ts.byID), namesHash: ts.namesHash}
	for _, name := range deleted {
		next.remove(name)
	}
	for _, t := range changed {
		next.remove(t.Name)
		next.add(t)
	}
	return next
}

func (ts *Topics) add(t Topic) {
	t.Topic = cloneTopic(t.Topic)
	hashed := &hashedTopic{t, t.computeHash()}
	ts.byName[t.Name] = hashed
	ts.byID[t.ID] = hashed
	ts.namesHash += hashBytes([]byte(t.Name))
}

func (ts *Topics) remove(name string) {
	if t := ts.byName[name]; t != nil {
		delete(ts.byName, name)
		delete(ts.byID, t.ID)
		ts.namesHash -= hashBytes([]byte(name))
	}
}

// ID returns a topic's id, or zero if there is no such topic.
func (ts *Topics) ID(name string) brokerkit.TopicID {
	if t := ts.byName[name]; t != nil {
		return t.ID
	}
	return brokerkit.TopicID{}
}

// Name returns a topic's name, or "" if there is no such topic.
func (ts *Topics) Name(id brokerkit.TopicID) string {
	if t := ts.byID[id]; t != nil {
		return t.Name
	}
	return ""
}

// Partitions returns how many partitions a topic has, or zero if there is no such topic.
func (ts *Topics) Partitions(id brokerkit.TopicID) int32 {
	if t := ts.byID[id]; t != nil {
		return t.Partitions
	}
	return 0
}

// Hash changes when a topic does. It is zero if there is no such topic.
func (ts *Topics) Hash(id brokerkit.TopicID) int64 { return ts.hashOf(ts.Name(id)) }

// hashOf returns a topic's hash, or zero if there is no such topic. The hash of a set of topics is
// the sum of theirs, so a topic can be added or taken away without visiting the rest.
func (ts *Topics) hashOf(name string) int64 {
	if t := ts.byName[name]; t != nil {
		return t.hash
	}
	return 0
}

// computeHash ignores the order of a partition's racks, which follows that of its replicas.
func (t Topic) computeHash() int64 {
	b := slices.Concat(t.ID[:], []byte(t.Name))
	b = binary.BigEndian.AppendUint32(b, uint32(t.Partitions))
	for _, racks := range t.Racks {
		var sum int64
		for _, rack := range racks {
			sum += hashBytes([]byte(rack))
		}
		b = binary.BigEndian.AppendUint64(b, uint64(sum))
	}
	return hashBytes(b)
}

// hashBytes hashes twice. FNV alone is nearly linear in its last byte, so that sums of the hashes
// of similar names would collide.
func hashBytes(b []byte) int64 {
	h := fnv.New64a()
	h.Write(b)
	h.Write(h.Sum(nil))
	return int64(h.Sum64())
}

// SortedSet returns a sorted copy of names, without duplicates.
func SortedSet(names []string) []string {
	names = slices.Clone(names)
	slices.Sort(names)
	if distinct := slices.Compact(names); len(distinct) < len(names) {
		return slices.Clone(distinct) // to free the room of the duplicates
	}
	return names
}

func containsName(sorted []string, name string) bool {
	_, found := slices.BinarySearch(sorted, name)
	return found
}
