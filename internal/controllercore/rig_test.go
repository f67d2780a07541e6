package controllercore

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"log/slog"
	"maps"
	"path"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit"
)

const sessionTimeout = 9 * time.Second

// store is the keys of a back end.
type store map[string][]byte

func (s store) write(w Write) {
	if w.Value != nil {
		s[w.Key] = w.Value
		return
	}
	maps.DeleteFunc(s, func(key string, _ []byte) bool { return key == w.Key || strings.HasPrefix(key, w.Key+"/") })
}

// loadable returns just the keys that a driver reads for [Load].
func (s store) loadable() map[string][]byte {
	keys, dirs := map[string][]byte{}, LoadedDirs()
	for key, value := range s {
		if slices.Contains(dirs, path.Dir(key)) {
			keys[key] = value
		}
	}
	for _, key := range LoadedKeys(keys) {
		if value, ok := s[key]; ok {
			keys[key] = value
		}
	}
	return keys
}

// A rig drives a core as a node does. After each step it checks the invariants,
// that the stream shows what the core holds, and that a controller could take
// over after any prefix of the writes.
type rig struct {
	*Core
	t             *testing.T
	now           time.Time
	store         store
	stream        *Stream
	cfg           Config
	registrations map[brokerkit.BrokerID]Registration
	logged        bytes.Buffer
	topicIDs      uint64
	// quick leaves out the check of every prefix.
	quick bool
	// minISR, unless zero, makes the brokers that register say it and record their epochs.
	minISR int
}

// newRig starts brokers 1 to n. The controller is broker 1.
func newRig(t *testing.T, n int, settings ...string) *rig {
	r := &rig{t: t, now: time.Unix(1e9, 0), store: store{}, registrations: map[brokerkit.BrokerID]Registration{}}
	r.cfg = Config{ID: 1, ClusterID: "cluster", Settings: pairs(settings...), Logger: slog.New(slog.NewTextHandler(&r.logged, nil))}
	r.cfg.NewTopicID = func() (id brokerkit.TopicID) {
		r.topicIDs++
		binary.BigEndian.PutUint64(id[8:], r.topicIDs)
		return id
	}
	for id := range brokerkit.BrokerID(n) {
		r.register(id + 1)
	}
	r.failOver(1)
	r.pass(sessionTimeout) // the grace of a new cluster
	return r
}

func pairs(list ...string) map[string]string {
	values := map[string]string{}
	for _, pair := range list {
		name, value, _ := strings.Cut(pair, "=")
		values[name] = value
	}
	return values
}

func tp(topic string, partition int32) brokerkit.TopicPartition {
	return brokerkit.TopicPartition{Topic: topic, Partition: partition}
}

var t0 = tp("t", 0)

// failOver begins a new term from the store alone.
func (r *rig) failOver(to brokerkit.BrokerID) {
	r.t.Helper()
	r.cfg.ID, r.cfg.Epoch, r.stream = to, r.cfg.Epoch+1, &Stream{}
	var err error
	r.Core, err = Load(r.cfg, r.now, r.store.loadable())
	require.NoError(r.t, err)
	r.flush()
}

func (r *rig) flush() Step {
	r.t.Helper()
	require.NoError(r.t, r.Check())
	step := r.Flush()
	for _, group := range step.Writes {
		for _, w := range group {
			r.store.write(w)
		}
		if !r.quick {
			r.requireLoadable()
		}
	}
	for _, a := range step.WriteBacks {
		if bytes.Equal(r.store[a.Key], a.Was) {
			r.store.write(a.Write)
		}
	}
	if step.Delta != nil {
		r.stream.Publish(step.Delta)
	}
	image := r.stream.Image()
	require.Len(r.t, image.Topics, len(r.topics))
	require.Equal(r.t, sortedKeys(r.topics), image.SortedNames())
	for p := range r.allPartitions {
		require.Equal(r.t, describe(p.state()), describe(image.Topics[p.topic.name].Partitions[p.index]))
	}
	return step
}

func (r *rig) requireLoadable() {
	r.t.Helper()
	successor, err := Load(Config{ID: r.cfg.ID, Epoch: r.cfg.Epoch + 1, Settings: r.cfg.Settings}, r.now, r.store.loadable())
	require.NoError(r.t, err)
	require.NoError(r.t, successor.Check())
	for p := range successor.allPartitions {
		require.False(r.t, p.damaged && r.topics[p.topic.name] != nil && !r.topics[p.topic.name].partitions[p.index].damaged, p.name())
	}
}

// register and expire change the store, and return the key, without the controller's noticing.
func (r *rig) register(id brokerkit.BrokerID) string {
	reg := r.registrations[id]
	reg.ID, reg.Epoch, reg.Addr = id, reg.Epoch+1, fmt.Sprintf("b%d:9092", id)
	if reg.DirectoryID == "" {
		reg.DirectoryID = fmt.Sprintf("disk-%d-%d", id, reg.Epoch)
	}
	if r.minISR > 0 {
		reg.MinISR, reg.FoundEpoch, reg.RecordedEpoch = r.minISR, reg.RecordedEpoch, reg.Epoch
	}
	r.registrations[id], r.store[BrokerKey(id)] = reg, reg.Encode(r.now)
	return BrokerKey(id)
}

func (r *rig) expire(id brokerkit.BrokerID) string {
	delete(r.store, BrokerKey(id))
	return BrokerKey(id)
}

func (r *rig) loseDisk(id brokerkit.BrokerID) {
	reg := r.registrations[id]
	reg.DirectoryID = ""
	r.registrations[id] = reg
}

func (r *rig) observe(keys ...string) {
	values := map[string][]byte{}
	for _, key := range keys {
		values[key] = r.store[key]
	}
	r.Observe(r.now, values)
}

func (r *rig) notice(keys ...string) { r.t.Helper(); r.observe(keys...); r.flush() }

func (r *rig) kill(id brokerkit.BrokerID)  { r.t.Helper(); r.notice(r.expire(id)) }
func (r *rig) start(id brokerkit.BrokerID) { r.t.Helper(); r.notice(r.register(id)) }

// byHand writes a key as a person would.
func (r *rig) byHand(key, value string) {
	r.t.Helper()
	r.store[key] = []byte(value)
	r.notice(key)
}

func (r *rig) pass(d time.Duration) {
	r.t.Helper()
	end := r.now.Add(d)
	for next, ok := r.Deadline(); ok && !next.After(end); next, ok = r.Deadline() {
		r.now = next
		r.Tick(r.now)
		r.flush()
	}
	r.now = end
}

func (r *rig) caller(id brokerkit.BrokerID) Caller { return Caller{id, r.registrations[id].Epoch} }

// create makes a topic with one list of replicas for each partition.
func (r *rig) create(name string, assignment ...[]brokerkit.BrokerID) brokerkit.TopicID {
	r.t.Helper()
	result := r.CreateTopics(r.now, "", []TopicSpec{{Name: name, Assignment: assignment}}, false)[0]
	require.NoError(r.t, result.Err)
	r.flush()
	return result.ID
}

func (r *rig) delete(name string) {
	r.t.Helper()
	require.NoError(r.t, r.DeleteTopics(r.now, []TopicRef{{Name: name}}, false)[0].Err)
	r.flush()
}

// set changes a setting of topic t.
func (r *rig) set(name, value string) {
	r.t.Helper()
	require.NoError(r.t, r.AlterSettings(r.now, []SettingsChange{{Topic: "t", Edits: []Edit{{EditSet, name, value}}}}, false)[0])
	r.flush()
}

func (r *rig) move(tp brokerkit.TopicPartition, to ...brokerkit.BrokerID) error {
	r.t.Helper()
	defer r.flush()
	return r.Reassign(r.now, []Reassignment{{tp, to}})[0]
}

func (r *rig) elect(tp brokerkit.TopicPartition, unclean bool) error {
	r.t.Helper()
	defer r.flush()
	return r.ElectLeaders(r.now, unclean, []brokerkit.TopicPartition{tp})[0].Err
}

// state returns a partition as brokers have been told of it.
func (r *rig) state(tp brokerkit.TopicPartition) brokerkit.PartitionState {
	return r.stream.Image().Topics[tp.Topic].Partitions[tp.Partition]
}

// proposal is what the partition's leader would send now.
func (r *rig) proposal(tp brokerkit.TopicPartition, isr ...brokerkit.BrokerID) brokerkit.ISRProposal {
	s := r.state(tp)
	p := brokerkit.ISRProposal{TopicPartition: tp, TopicID: s.TopicID, LeaderEpoch: s.LeaderEpoch, PartitionEpoch: s.PartitionEpoch}
	for _, id := range isr {
		p.ISR = append(p.ISR, brokerkit.ISRMember{ID: id, Epoch: r.registrations[id].Epoch})
	}
	return p
}

func (r *rig) propose(from brokerkit.BrokerID, p brokerkit.ISRProposal) brokerkit.ISRVerdict {
	r.t.Helper()
	decisions, err := r.ProposeISR(r.now, r.caller(from), []brokerkit.ISRProposal{p})
	require.NoError(r.t, err)
	r.flush()
	return decisions[0].Verdict
}

func (r *rig) setISR(tp brokerkit.TopicPartition, isr ...brokerkit.BrokerID) {
	r.t.Helper()
	require.Equal(r.t, brokerkit.ISRAccepted, r.propose(r.state(tp).Leader, r.proposal(tp, isr...)))
}

func (r *rig) report(from brokerkit.BrokerID, tp brokerkit.TopicPartition, status brokerkit.ReplicaStatus, lastEpoch int32, end int64) {
	r.t.Helper()
	s := r.state(tp)
	r.send(from, brokerkit.ReplicaReport{
		TopicPartition: tp, TopicID: s.TopicID, LeaderEpoch: s.LeaderEpoch, Status: status, LastEpoch: lastEpoch, EndOffset: end,
	})
}

func (r *rig) send(from brokerkit.BrokerID, reports ...brokerkit.ReplicaReport) {
	r.t.Helper()
	require.NoError(r.t, r.Report(r.now, r.caller(from), reports))
	r.flush()
}

func (r *rig) removalsOf(id brokerkit.BrokerID) []brokerkit.Removal {
	return r.stream.Image().Removals[id]
}

func (r *rig) confirmRemovals(id brokerkit.BrokerID) {
	r.t.Helper()
	for _, removal := range r.removalsOf(id) {
		r.send(id, brokerkit.ReplicaReport{TopicPartition: removal.TopicPartition, TopicID: removal.TopicID, Status: brokerkit.ReplicaRemoved})
	}
}

func describe(s brokerkit.PartitionState) string {
	text := fmt.Sprintf("replicas=%v isr=%v leader=%d epoch=%d", s.Replicas, s.ISR, s.Leader, s.LeaderEpoch)
	if len(s.Adding)+len(s.Removing) > 0 {
		text += fmt.Sprintf(" adding=%v removing=%v", s.Adding, s.Removing)
	}
	if len(s.ELR) > 0 {
		text += fmt.Sprintf(" elr=%v", s.ELR)
	}
	if s.Unclean {
		text += " unclean"
	}
	return text
}

func (r *rig) want(tp brokerkit.TopicPartition, state string) {
	r.t.Helper()
	require.Equal(r.t, state, describe(r.state(tp)))
}

func (r *rig) liveBrokers() (live ids) {
	for _, b := range r.stream.Image().Brokers {
		live = append(live, b.ID)
	}
	return live
}
