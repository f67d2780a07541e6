package files

import (
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/test/internal/serve"
)

// writeShareState takes partition 0 of a new topic through initialization, a write between two reads, and deletion.
func writeShareState(t *testing.T, addr string) brokerkit.TopicID {
	ctx := t.Context()
	client, err := kgo.NewClient(kgo.SeedBrokers(addr))
	require.NoError(t, err)
	defer client.Close()
	topic, err := kadm.NewClient(client).CreateTopic(ctx, 1, 1, nil, "orders")
	require.NoError(t, err)
	id, broker := brokerkit.TopicID(topic.ID), client.SeedBrokers()[0]

	found, err := (&kmsg.FindCoordinatorRequest{CoordinatorType: 2, CoordinatorKeys: []string{"jobs:" + id.String() + ":0"}}).RequestWith(ctx, broker)
	require.NoError(t, err)
	require.Zero(t, found.Coordinators[0].ErrorCode)
	for _, req := range []kmsg.Request{
		&kmsg.InitializeShareGroupStateRequest{GroupID: "jobs", Topics: []kmsg.InitializeShareGroupStateRequestTopic{{
			TopicID: id, Partitions: []kmsg.InitializeShareGroupStateRequestTopicPartition{{StateEpoch: 5, StartOffset: 10}},
		}}},
		&kmsg.ReadShareGroupStateRequest{GroupID: "jobs", Topics: []kmsg.ReadShareGroupStateRequestTopic{{
			TopicID: id, Partitions: []kmsg.ReadShareGroupStateRequestTopicPartition{{LeaderEpoch: 3}},
		}}},
		&kmsg.WriteShareGroupStateRequest{GroupID: "jobs", Topics: []kmsg.WriteShareGroupStateRequestTopic{{
			TopicID: id, Partitions: []kmsg.WriteShareGroupStateRequestTopicPartition{{
				StateEpoch: 5, LeaderEpoch: 3, StartOffset: 11,
				StateBatches: []kmsg.WriteShareGroupStateRequestTopicPartitionStateBatch{{FirstOffset: 12, LastOffset: 15, DeliveryState: 2, DeliveryCount: 1}},
			}},
		}}},
		&kmsg.ReadShareGroupStateRequest{GroupID: "jobs", Topics: []kmsg.ReadShareGroupStateRequestTopic{{
			TopicID: id, Partitions: []kmsg.ReadShareGroupStateRequestTopicPartition{{LeaderEpoch: 4}},
		}}},
		&kmsg.DeleteShareGroupStateRequest{GroupID: "jobs", Topics: []kmsg.DeleteShareGroupStateRequestTopic{{
			TopicID: id, Partitions: []kmsg.DeleteShareGroupStateRequestTopicPartition{{}},
		}}},
	} {
		_, err := broker.Request(ctx, req)
		require.NoError(t, err)
	}
	return id
}

func TestKafkaReadsOurShareState(t *testing.T) {
	t.Parallel()
	broker := serve.Start(t, serve.Config{Settings: map[string]string{"share.coordinator.state.topic.num.partitions": "1"}})
	id := writeShareState(t, broker.Addr)
	broker.Stop()

	out, complaints := dump(t, glob(t, broker.PartitionDir("__share_group_state", 0), "*.log"), "--share-group-state-decoder")
	require.Empty(t, complaints)
	require.Equal(t, []string{"0", "0", "1", "0", "0"},
		matches(out, `key: \{"type":"(\d)","data":\{"groupId":"jobs","topicId":"`+id.String()+`","partition":0\}\}`), out)
	const ranges = `"stateBatches":\[\{"firstOffset":12,"lastOffset":15,"deliveryState":2,"deliveryCount":1\}\]`
	require.Regexp(t, `"snapshotEpoch":0,"stateEpoch":5,"leaderEpoch":-1,"startOffset":10,.*"stateBatches":\[\]`, out)
	require.Regexp(t, `"snapshotEpoch":1,"leaderEpoch":3,"startOffset":11,"deliveryCompleteCount":4,`+ranges, out)
	require.Regexp(t, `"snapshotEpoch":2,"stateEpoch":5,"leaderEpoch":4,"startOffset":11,"deliveryCompleteCount":4,.*`+ranges, out)
	require.Contains(t, out, "payload: <DELETE>")
}
