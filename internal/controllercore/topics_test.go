package controllercore

import (
	"errors"
	"fmt"
	"math"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit"
)

type assignment = [][]brokerkit.BrokerID

func TestInvalidTopicsAreRefused(t *testing.T) {
	r := newRig(t, 3)
	r.create("a.b", ids{1})
	r.kill(3)
	for _, test := range []struct {
		spec TopicSpec
		kind error
		says string
	}{
		{TopicSpec{Name: "a.b"}, ErrTopicExists, "already exists"},
		{TopicSpec{Name: "a_b"}, ErrInvalidTopic, "collides"},
		{TopicSpec{Name: "../x"}, ErrInvalidTopic, "../x"},
		{TopicSpec{Name: "t", Partitions: -2}, ErrInvalidPartitions, "at least 1"},
		{TopicSpec{Name: "t", Partitions: math.MaxInt32}, ErrLimit, "may create 10000"},
		{TopicSpec{Name: "t", ReplicationFactor: -2}, ErrInvalidReplicationFactor, "at least 1"},
		{TopicSpec{Name: "t", ReplicationFactor: 4}, ErrInvalidReplicationFactor, "default.replication.factor"},
		{TopicSpec{Name: "__consumer_offsets", ReplicationFactor: 4}, ErrInvalidReplicationFactor, "offsets.topic.replication.factor"},
		{TopicSpec{Name: "t", Partitions: 1, Assignment: assignment{{1}}}, ErrInvalidRequest, "has an assignment"},
		{TopicSpec{Name: "t", Assignment: assignment{{}}}, ErrInvalidAssignment, "no replicas"},
		{TopicSpec{Name: "t", Assignment: assignment{{1, 1}}}, ErrInvalidAssignment, "twice"},
		{TopicSpec{Name: "t", Assignment: assignment{{1, 7}}}, ErrInvalidAssignment, "never registered"},
		{TopicSpec{Name: "t", Assignment: assignment{{1, 2}, {1}}}, ErrInvalidAssignment, "t-1 has 1 replicas"},
		{TopicSpec{Name: "t", Assignment: assignment{{3}}}, ErrInvalidAssignment, "is down"},
		{TopicSpec{Name: "t", Settings: pairs("retention.ms=soon")}, ErrInvalidSetting, "retention.ms"},
	} {
		err := r.CreateTopics(r.now, "token", []TopicSpec{test.spec}, false)[0].Err
		err = Refuse(err).Err()
		require.ErrorIs(t, err, test.kind, "%+v", test.spec)
		require.ErrorContains(t, err, test.says)
	}
	for _, result := range r.CreateTopics(r.now, "", []TopicSpec{{Name: "t"}, {Name: "t"}}, false) {
		require.ErrorIs(t, result.Err, ErrInvalidRequest)
	}
	require.Empty(t, r.flush().Writes)
}

func TestValidatingChangesNothing(t *testing.T) {
	r := newRig(t, 3, "num.partitions=4", "default.replication.factor=2")
	id := r.create("t", ids{1})
	require.Equal(t, []TopicResult{{Name: "u", Partitions: 4, ReplicationFactor: 2}}, r.CreateTopics(r.now, "", []TopicSpec{{Name: "u"}}, true))
	require.Equal(t, []TopicResult{{Name: "t", ID: id, Partitions: 3, ReplicationFactor: 1}},
		r.CreatePartitions(r.now, "", []PartitionsSpec{{Topic: "t", Count: 3}}, true))
	require.Equal(t, id, r.DeleteTopics(r.now, []TopicRef{{Name: "t"}}, true)[0].ID)
	require.NoError(t, r.AlterSettings(r.now, []SettingsChange{{Topic: "t", Edits: []Edit{{EditSet, "retention.ms", "1"}}}}, true)[0])
	require.Equal(t, Step{}, r.flush())
}

func TestReplicationIsNotLoweredForABrokerThatIsDown(t *testing.T) {
	r := newRig(t, 3)
	r.kill(2)
	require.NoError(t, r.CreateTopics(r.now, "", []TopicSpec{{Name: "t", Partitions: 3, ReplicationFactor: 3}}, false)[0].Err)
	r.flush()
	for i := range int32(3) {
		require.ElementsMatch(t, ids{1, 2, 3}, r.state(tp("t", i)).Replicas)
		require.ElementsMatch(t, ids{1, 3}, r.state(tp("t", i)).ISR)
	}
}

func TestOnBothSidesOfAFailoverARetrySucceedsAndARivalFails(t *testing.T) {
	r := newRig(t, 2)
	create, grow := []TopicSpec{{Name: "t"}}, []PartitionsSpec{{Topic: "t", Count: 3}}
	created := r.CreateTopics(r.now, "mine", create, false)
	r.flush()
	r.failOver(2)
	require.Equal(t, created, r.CreateTopics(r.now, "mine", create, false))
	require.ErrorIs(t, r.CreateTopics(r.now, "theirs", create, false)[0].Err, ErrTopicExists)

	grown := r.CreatePartitions(r.now, "mine", grow, false)
	require.NoError(t, grown[0].Err)
	r.flush()
	r.failOver(1)
	require.Equal(t, grown, r.CreatePartitions(r.now, "mine", grow, false))
	require.ErrorIs(t, r.CreatePartitions(r.now, "theirs", grow, false)[0].Err, ErrInvalidPartitions)
}

func TestGrowthLeavesExistingPartitionsAlone(t *testing.T) {
	r := newRig(t, 3)
	r.create("t", ids{1, 2})
	for spec, kind := range map[*PartitionsSpec]error{
		{Topic: "u", Count: 2}:                                    ErrUnknownTopic,
		{Topic: "t", Count: 1}:                                    ErrInvalidPartitions,
		{Topic: "t", Count: math.MaxInt32}:                        ErrLimit,
		{Topic: "t", Count: 3, Assignment: assignment{{2, 3}}}:    ErrInvalidAssignment,
		{Topic: "t", Count: 2, Assignment: assignment{{1, 2, 3}}}: ErrInvalidAssignment,
	} {
		require.ErrorIs(t, r.CreatePartitions(r.now, "", []PartitionsSpec{*spec}, false)[0].Err, kind)
	}
	require.NoError(t, r.CreatePartitions(r.now, "", []PartitionsSpec{{Topic: "t", Count: 2, Assignment: assignment{{3, 1}}}}, false)[0].Err)
	require.Len(t, r.flush().Delta.Topics[0].Partitions, 1)
	r.want(tp("t", 1), "replicas=[3 1] isr=[3 1] leader=3 epoch=0")
}

func TestTheLimitsOnPartitionsHold(t *testing.T) {
	r := newRig(t, 1, "max.broker.partitions=200000")
	create := func(name string, count int32) error {
		return r.CreateTopics(r.now, "", []TopicSpec{{Name: name, Partitions: count}}, false)[0].Err
	}
	grow := func(count int32) error {
		return r.CreatePartitions(r.now, "", []PartitionsSpec{{Topic: "t", Count: count}}, false)[0].Err
	}
	require.NoError(t, create("t", MaxPartitionsPerRequest))
	for count := int32(2 * MaxPartitionsPerRequest); count <= MaxPartitionsPerTopic; count += MaxPartitionsPerRequest {
		require.NoError(t, grow(count))
	}
	require.ErrorContains(t, grow(MaxPartitionsPerTopic+1), "50000 partitions in a topic")
	for i := 0; r.partitionCount < MaxPartitionsPerCluster; i++ {
		require.NoError(t, create(fmt.Sprint("t", i), MaxPartitionsPerRequest))
	}
	require.ErrorContains(t, create("more", 1), "limit of 200000")
	require.LessOrEqual(t, len(r.topics["t"].encodeAssignment()), maxMirrorBytes)
}

func TestAPlacementsResultIsChecked(t *testing.T) {
	for says, place := range map[string]func(PlacementRequest) (assignment, error){
		"no room":          func(PlacementRequest) (assignment, error) { return nil, errors.New("no room") },
		"has 0 partitions": func(PlacementRequest) (assignment, error) { return nil, nil },
		"never registered": func(PlacementRequest) (assignment, error) { return assignment{{8}}, nil },
	} {
		r := newRig(t, 2)
		r.cfg.Place = place
		r.failOver(1)
		err := r.CreateTopics(r.now, "", []TopicSpec{{Name: "t"}}, false)[0].Err
		require.ErrorIs(t, err, ErrInvalidAssignment)
		require.ErrorContains(t, err, says)
	}
}

func TestATopicIsDeletedAndCreatedAgainWhileAReplicaIsDown(t *testing.T) {
	r := newRig(t, 3)
	old := r.create("t", ids{1, 2}, ids{2, 1})
	r.kill(2)
	r.delete("t")
	r.confirmRemovals(1)
	require.NotEqual(t, old, r.create("t", ids{1, 2}))
	r.failOver(3)
	r.start(2)

	follower := NewStreamReader(2)
	follower.Registered(r.registrations[2].Epoch)
	update, ok := follower.Accept(r.stream.Serve(follower.Poll())[0])
	require.True(t, ok)
	require.Equal(t, []brokerkit.Removal{{TopicPartition: t0, TopicID: old}, {TopicPartition: tp("t", 1), TopicID: old}}, update.Removals)
	require.Equal(t, []brokerkit.PartitionState{r.state(t0)}, update.Partitions)

	r.confirmRemovals(2)
	r.delete("t")
	r.confirmRemovals(1)
	r.confirmRemovals(2)
	for key := range r.store {
		require.False(t, strings.Contains(key, "topics") || strings.HasPrefix(key, pendingDeletionDir), "%s is left", key)
	}
}

func TestATopicIsDeletedAndCreatedAgainInOneStep(t *testing.T) {
	r := newRig(t, 2)
	r.create("t", ids{1}, ids{1})
	r.DeleteTopics(r.now, []TopicRef{{Name: "t"}}, false)
	r.create("t", ids{2})
	r.failOver(2)
	r.want(t0, "replicas=[2] isr=[2] leader=2 epoch=0")
	require.Len(t, r.stream.Image().Names, 1)
	require.Len(t, r.removalsOf(1), 2)
}

func TestADeletionCutShortRemovesNoReplica(t *testing.T) {
	r := newRig(t, 2)
	r.create("t", ids{1})
	r.DeleteTopics(r.now, []TopicRef{{Name: "t"}}, false)
	grave := r.Flush().Writes[0][0]
	require.Contains(t, grave.Key, pendingDeletionDir)
	r.store.write(grave)
	r.failOver(2)
	r.want(t0, "replicas=[1] isr=[1] leader=1 epoch=0")
	require.Empty(t, r.removalsOf(1))
	require.NotContains(t, r.store, grave.Key)
}

func TestInvalidDeletionsAreRefused(t *testing.T) {
	r := newRig(t, 1)
	id := r.create("t", ids{1})
	for ref, kind := range map[TopicRef]error{
		{Name: "u"}: ErrUnknownTopic, {ID: brokerkit.TopicID{1}}: ErrUnknownTopicID, {Name: "u", ID: id}: ErrUnknownTopicID,
	} {
		require.ErrorIs(t, r.DeleteTopics(r.now, []TopicRef{ref}, false)[0].Err, kind)
	}
	require.ErrorIs(t, r.DeleteTopics(r.now, []TopicRef{{Name: "t"}, {ID: id}}, false)[1].Err, ErrInvalidRequest)
	r.cfg.Settings = pairs("delete.topic.enable=false")
	r.failOver(1)
	require.ErrorIs(t, r.DeleteTopics(r.now, []TopicRef{{Name: "t"}}, false)[0].Err, ErrDeletionDisabled)
	require.Contains(t, r.topics, "t")
}

func TestSettingsAreEditedAllOrNone(t *testing.T) {
	r := newRig(t, 2)
	r.create("t", ids{1})
	for _, step := range []struct {
		change SettingsChange
		kind   error
		want   map[string]string
	}{
		{SettingsChange{Edits: []Edit{{EditSet, "retention.ms", "5"}, {EditAppend, "cleanup.policy", "compact"}}}, nil, pairs("retention.ms=5", "cleanup.policy=delete,compact")},
		{SettingsChange{Edits: []Edit{{EditDelete, "retention.ms", ""}, {EditSubtract, "cleanup.policy", "delete"}}}, nil, pairs("cleanup.policy=compact")},
		{SettingsChange{Replace: true, Edits: []Edit{{EditSet, "retention.ms", "6"}}}, nil, pairs("retention.ms=6")},
		{SettingsChange{Edits: []Edit{{EditSet, "retention.ms", "7"}, {EditSet, "no.such", "1"}}}, ErrInvalidSetting, pairs("retention.ms=6")},
		{SettingsChange{Edits: []Edit{{EditAppend, "retention.ms", "7"}}}, ErrInvalidSetting, pairs("retention.ms=6")},
		{SettingsChange{Edits: []Edit{{EditSet, "retention.ms", "7"}, {EditDelete, "retention.ms", ""}}}, ErrInvalidRequest, pairs("retention.ms=6")},
		{SettingsChange{Edits: []Edit{{9, "retention.ms", "7"}}}, ErrInvalidRequest, pairs("retention.ms=6")},
	} {
		step.change.Topic = "t"
		require.ErrorIs(t, r.AlterSettings(r.now, []SettingsChange{step.change}, false)[0], step.kind)
		r.flush()
		require.Equal(t, step.want, r.stream.Image().Topics["t"].Settings)
		r.failOver(2)
		require.Equal(t, step.want, r.stream.Image().Topics["t"].Settings)
	}
	static := SettingsChange{ForBroker: true, Broker: 1, Edits: []Edit{{EditSet, "num.partitions", "2"}}}
	require.ErrorIs(t, r.AlterSettings(r.now, []SettingsChange{static}, false)[0], ErrInvalidRequest)
}

func TestProducerIDBlocksNeverOverlap(t *testing.T) {
	r := newRig(t, 2)
	at := r.now
	first := at.UnixNano()
	require.Equal(t, first, r.AllocateProducerIDs(at, 1))
	require.Equal(t, first+ProducerIDBlock, r.AllocateProducerIDs(at, 2))
	r.flush()
	require.JSONEq(t, fmt.Sprintf(`{"version":1,"broker":2,"block_start":"%d","block_end":"%d"}`, first+1000, first+1999), string(r.store[ProducerIDKey]))
	r.failOver(2)
	require.Equal(t, first+2*ProducerIDBlock, r.AllocateProducerIDs(at, 1))
	r.flush()

	r.store[ProducerIDKey] = []byte("overwritten by hand")
	r.failOver(1)
	require.Equal(t, first+3*ProducerIDBlock, r.AllocateProducerIDs(at, 1))
}
