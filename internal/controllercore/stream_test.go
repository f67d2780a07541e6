package controllercore

import (
	"encoding/json"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit"
)

func (r *rig) follower(id brokerkit.BrokerID) *StreamReader {
	f := NewStreamReader(id)
	f.Registered(r.registrations[id].Epoch)
	return f
}

// poll passes the follower what it lacks, through JSON as between brokers.
func (r *rig) poll(f *StreamReader) (updates []brokerkit.Update) {
	r.t.Helper()
	var deltas []*Delta
	require.NoError(r.t, json.Unmarshal(encode(r.stream.Serve(f.Poll())), &deltas))
	for _, d := range deltas {
		update, ok := f.Accept(d)
		require.True(r.t, ok)
		updates = append(updates, update)
	}
	return updates
}

func TestABrokerIsToldEverythingAndThenOnlyWhatChanges(t *testing.T) {
	r := newRig(t, 3)
	r.create("t", ids{1, 2}, ids{1, 3})
	f := r.follower(2)
	first := r.poll(f)[0]
	require.True(t, first.Full)
	require.Len(t, first.Peers, 3)
	require.Equal(t, []brokerkit.PartitionState{r.state(t0)}, first.Partitions)
	require.Empty(t, r.poll(f))

	r.set("retention.ms", "5")
	r.AlterSettings(r.now, []SettingsChange{
		{ForBroker: true, Broker: AllBrokers, Edits: []Edit{{EditSet, "min.insync.replicas", "2"}, {EditSet, "log.retention.ms", "1"}}},
		{ForBroker: true, Broker: 2, Edits: []Edit{{EditSet, "log.retention.ms", "2"}}},
	}, false)
	r.start(4)
	updates := r.poll(f)
	require.Equal(t, pairs("retention.ms=5"), updates[0].TopicSettings["t"])
	require.Equal(t, pairs("min.insync.replicas=2", "log.retention.ms=2"), updates[1].BrokerSettings)
	require.Equal(t, brokerkit.Peer{Addr: "b4:9092", Epoch: 1}, updates[1].Peers[4])
	require.False(t, updates[1].Full)
	require.Empty(t, updates[1].Partitions)
	require.Equal(t, r.stream.Image().Topics, f.Image().Topics)
}

func TestNamesAreSortedAgainOnlyWhenTheyChange(t *testing.T) {
	r := newRig(t, 2)
	r.create("u", ids{1, 2})
	r.create("t", ids{1, 2})
	sorted := r.stream.Image().SortedNames()
	r.kill(1)
	r.set("retention.ms", "5")
	require.Same(t, &sorted[0], &r.stream.Image().SortedNames()[0])
	r.delete("u")
	r.create("a", ids{2})
	require.Equal(t, []string{"a", "t"}, r.stream.Image().SortedNames())
	require.Equal(t, []string{"t", "u"}, sorted)
}

func TestABrokerGetsAFullImageWhenItCannotGoOn(t *testing.T) {
	for name, event := range map[string]func(*rig, *StreamReader){
		"a new controller": func(r *rig, _ *StreamReader) { r.failOver(1) },
		"a new life":       func(r *rig, f *StreamReader) { r.start(2); f.Registered(r.registrations[2].Epoch) },
		"far behind": func(r *rig, _ *StreamReader) {
			for i := range streamHistory + 1 {
				r.set("retention.ms", fmt.Sprint(i))
			}
		},
	} {
		r := newRig(t, 2)
		r.create("t", ids{1, 2})
		f := r.follower(2)
		r.poll(f)
		event(r, f)
		updates := r.poll(f)
		require.Len(t, updates, 1, name)
		require.True(t, updates[0].Full, name)
		require.Equal(t, r.registrations[2].Epoch, updates[0].BrokerEpoch, name)
	}
}

func TestAFollowerRefusesAllButTheNextStep(t *testing.T) {
	r := newRig(t, 2)
	f := r.follower(2)
	r.poll(f)
	r.create("a", ids{2})
	r.create("b", ids{2})
	deltas, deposed := r.stream.Serve(f.Poll()), r.stream
	accepts := func(d *Delta) bool { _, ok := f.Accept(d); return ok }

	require.False(t, accepts(deltas[1]), "out of order")
	gap := *deltas[0]
	gap.Topics = []*Topic{{Name: "a", Partitions: []brokerkit.PartitionState{{TopicPartition: tp("a", 5)}}}}
	require.False(t, accepts(&gap), "garbled")
	require.True(t, accepts(deltas[0]))
	require.False(t, accepts(deltas[0]), "repeated")

	r.failOver(2)
	r.poll(f)
	require.Empty(t, deposed.Serve(f.Poll()))
	require.False(t, accepts(deposed.Image().fullDelta()), "from a deposed controller")

	r.failOver(1)
	f.Registered(r.registrations[2].Epoch + 1)
	require.Empty(t, r.stream.Serve(f.Poll()), "not admitted yet")
	require.False(t, accepts(r.stream.Image().fullDelta()), "meant for the last life")
}
