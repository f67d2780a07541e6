package controllercore

import (
	"maps"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestATopicIsCreatedGrownConfiguredAndDeletedByHand(t *testing.T) {
	r := newRig(t, 3)
	r.byHand("/config/topics/t", `{"version":1,"config":{"retention.ms":"5"}}`)
	r.byHand("/brokers/topics/t", `{"version":1,"partitions":{"0":[2,3]}}`)
	r.want(t0, "replicas=[2 3] isr=[2 3] leader=2 epoch=0")
	topic := r.stream.Image().Topics["t"]
	require.Equal(t, pairs("retention.ms=5"), topic.Settings)
	require.JSONEq(t, `{"version":3,"topic_id":"`+topic.ID.String()+`","partitions":{"0":[2,3]},"adding_replicas":{},"removing_replicas":{}}`,
		string(r.store["/brokers/topics/t"]))
	require.Contains(t, string(r.store["/brokers/topics/t/partitions/0/state"]), `{"version":1,"leader":2,"leader_epoch":0,"controller_epoch":1,"isr":[2,3],`)

	r.byHand("/brokers/topics/t", `{"version":1,"partitions":{"0":[2,3],"1":[3,1]}}`)
	r.want(tp("t", 1), "replicas=[3 1] isr=[3 1] leader=3 epoch=0")
	r.byHand("/config/topics/t", `{"version":1,"config":{}}`)
	require.Empty(t, r.stream.Image().Topics["t"].Settings)
	r.byHand("/config/brokers/<default>", `{"version":1,"config":{"min.insync.replicas":"2"}}`)
	require.Equal(t, pairs("min.insync.replicas=2"), r.stream.Image().Settings[AllBrokers])

	r.byHand("/admin/delete_topics/t", "")
	require.Empty(t, r.stream.Image().Topics)
	require.NotContains(t, r.store, "/admin/delete_topics/t")
	require.NotContains(t, r.logged.String(), "refused")
}

func TestTheReassignmentKeyListsWhatIsLeft(t *testing.T) {
	r := newRig(t, 3)
	r.create("t", ids{1}, ids{1})
	r.byHand(ReassignKey, `{"version":1,"partitions":[{"topic":"t","partition":0,"replicas":[2]},{"topic":"t","partition":1,"replicas":[3],"log_dirs":["any"]}]}`)
	r.setISR(t0, 1, 2)
	require.JSONEq(t, `{"version":1,"partitions":[{"topic":"t","partition":1,"replicas":[3]}]}`, string(r.store[ReassignKey]))
	r.failOver(2)
	r.setISR(tp("t", 1), 1, 3)
	r.want(tp("t", 1), "replicas=[3] isr=[3] leader=3 epoch=1")
	require.NotContains(t, r.store, ReassignKey)
}

func TestRequestsWrittenWhileThereWasNoControllerAreCarriedOut(t *testing.T) {
	r := newRig(t, 3)
	r.create("t", ids{1, 2})
	r.create("doomed", ids{1})
	require.NoError(t, r.move(t0, 2, 1))
	r.store[PreferredKey] = []byte(`{"version":1,"partitions":[{"topic":"t","partition":0}]}`)
	r.store["/admin/delete_topics/doomed"] = []byte{}
	r.store["/brokers/topics/new"] = []byte(`{"version":2,"partitions":{"0":[3]}}`)
	r.failOver(2)
	r.want(t0, "replicas=[2 1] isr=[2 1] leader=2 epoch=1")
	require.Equal(t, []string{"new", "t"}, sortedKeys(r.stream.Image().Topics))
	require.NotContains(t, r.store, PreferredKey)
}

func TestAMalformedKeyIsLoggedAndHarmsNothing(t *testing.T) {
	general := []string{"{", "null", "[]", "7", `{"version":99}`, `{"version":1}`, `{"version":1,"partitions":"x","config":3}`, "\xff\x00"}
	for key, particular := range map[string][]string{
		"/brokers/topics/t": {`{"version":1,"partitions":{"0":[3,2]}}`, `{"version":1,"partitions":{"0":[1,2],"1":[9,1]}}`},
		"/brokers/topics/u": {
			`{"version":1,"partitions":{"1":[1]}}`, `{"version":1,"partitions":{"0":[]}}`, `{"version":1,"partitions":{"0":null}}`,
			`{"version":1,"partitions":{"0":[1,1]}}`, `{"version":1,"partitions":{"-1":[1]}}`,
		},
		"/brokers/topics/a b":    {`{"version":1,"partitions":{"0":[1]}}`},
		"/brokers/ids/9":         {`{"version":4,"host":"kafka","port":9092}`},
		"/brokers/ids/x":         nil,
		"/config/topics/t":       {`{"version":1,"config":{"retention.ms":"soon"}}`},
		"/config/brokers/1":      {`{"version":1,"config":{"num.partitions":"2"}}`},
		"/config/brokers/01":     {`{"version":1,"config":{}}`},
		"/admin/delete_topics/u": {""},
		PreferredKey:             {`{"version":1,"partitions":[{"topic":"u","partition":0}]}`},
		ReassignKey: {
			`{"version":1,"partitions":[{"topic":"t","replicas":[3]}]}`, `{"version":1,"partitions":[{"topic":"t","partition":0}]}`,
			`{"version":1,"partitions":[{"topic":"t","partition":0,"replicas":[9]}]}`,
		},
	} {
		for _, value := range append(particular, general...) {
			r := newRig(t, 3)
			r.create("t", ids{1, 2})
			r.set("retention.ms", "5")
			before, image := maps.Clone(r.store), r.stream.Image()
			r.byHand(key, value)
			require.Contains(t, r.logged.String(), "written by hand is refused", "%s = %s", key, value)
			require.Same(t, image, r.stream.Image(), "%s = %s", key, value)
			r.failOver(2)
			require.Equal(t, image.Topics, r.stream.Image().Topics)
			require.Equal(t, image.Brokers, r.stream.Image().Brokers)
			delete(before, StoreVersionKey) // these two record the failover
			delete(before, termHistoryKey)
			for key, value := range before {
				require.Equal(t, string(value), string(r.store[key]), "%s is put back", key)
			}
		}
	}
}

func TestDeletingATopicsKeyDeletesNothing(t *testing.T) {
	r := newRig(t, 2)
	r.create("t", ids{1, 2})
	before := maps.Clone(r.store)
	r.store.write(Write{Key: "/brokers/topics/t"})
	r.notice("/brokers/topics/t")
	require.Equal(t, before, r.store)
	require.Contains(t, r.logged.String(), "create /admin/delete_topics/t")
}

func TestAnUnreadablePartitionStaysOfflineAndLosesNoReplica(t *testing.T) {
	r := newRig(t, 2)
	r.create("t", ids{1, 2}, ids{2, 1})
	key := partitionKey("t", 0)
	good := r.store[key]
	r.store[key] = []byte("{")
	r.failOver(2)
	r.want(t0, "replicas=[] isr=[] leader=-1 epoch=0")
	r.want(tp("t", 1), "replicas=[2 1] isr=[2 1] leader=2 epoch=0")
	require.Error(t, r.elect(t0, false))
	require.Error(t, r.elect(t0, true))
	require.ErrorContains(t, r.move(t0, 1), key)
	require.Empty(t, r.removalsOf(1))
	require.NoError(t, r.CreatePartitions(r.now, "", []PartitionsSpec{{Topic: "t", Count: 3}}, true)[0].Err)

	r.store[key] = good
	r.failOver(1)
	r.want(t0, "replicas=[1 2] isr=[1 2] leader=1 epoch=0")
}

func TestAnUnreadableRecordIsNotGuessedAt(t *testing.T) {
	for _, key := range []string{"/state/topics/t", "/state/brokers/1", "/state/settings/1", "/state/removals/x"} {
		r := newRig(t, 1)
		r.create("t", ids{1})
		r.store[key] = []byte(`{"version":2}`)
		_, err := Load(r.cfg, r.now, r.store.loadable())
		require.ErrorContains(t, err, key+" cannot be read")
	}
}

func TestEpochsRiseWhateverIsWrittenOverTheirKeys(t *testing.T) {
	for kafkas, want := range map[string]int32{"7": 8, "20\n": 21, "2": 8, "": 8, "x": 8, "-4": 8, "2147483647": 8} {
		require.Equal(t, want, NextControllerEpoch([]byte(kafkas), []byte("7")), kafkas)
	}
	r := newRig(t, 1)
	r.start(1)
	require.EqualValues(t, 3, NextBrokerEpoch([]byte("x"), r.store[BrokerRecordKey(1)]))
	require.EqualValues(t, 6, NextBrokerEpoch([]byte("5"), r.store[BrokerRecordKey(1)]))
	require.EqualValues(t, 1, NextBrokerEpoch(nil, nil))
}
