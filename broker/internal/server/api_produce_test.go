package server

import (
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestOnlyTheLastBatchForAPartitionIsKept(t *testing.T) {
	type batches = []kmsg.ProduceRequestTopicPartition
	batch := func(partition int32, text string) kmsg.ProduceRequestTopicPartition {
		return kmsg.ProduceRequestTopicPartition{Partition: partition, Records: []byte(text)}
	}
	req := &kmsg.ProduceRequest{Topics: []kmsg.ProduceRequestTopic{
		{Topic: "orders", Partitions: batches{batch(0, "a"), batch(1, "b"), batch(2, "c"), batch(0, "d")}},
		{Topic: "events", Partitions: batches{batch(0, "e")}},
		{Topic: "orders", Partitions: batches{batch(2, "f")}},
	}}
	dropSuperseded(req)
	require.Equal(t, []kmsg.ProduceRequestTopic{
		{Topic: "orders", Partitions: batches{batch(1, "b"), batch(0, "d")}},
		{Topic: "events", Partitions: batches{batch(0, "e")}},
		{Topic: "orders", Partitions: batches{batch(2, "f")}},
	}, req.Topics)
}
