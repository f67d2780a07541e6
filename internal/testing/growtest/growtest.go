// Package growtest is the client's side of growing a lone broker into a cluster,
// for the tests of each store. The lone broker has id 1, and is joined by 2 and 3.
package growtest

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	topic, offsetsTopic = "orders", "__consumer_offsets"
	group, retention    = "billing", "123456789"
	partitions, each    = 3, 50
	patience            = time.Minute
)

// Settings returns what every broker should be started with.
func Settings() map[string]string {
	return map[string]string{"offsets.topic.num.partitions": "3", "broker.session.timeout.ms": "6000"}
}

func connect(t *testing.T, addrs []string, opts ...kgo.Opt) (context.Context, *kgo.Client, *kadm.Client) {
	client, err := kgo.NewClient(append(opts, kgo.SeedBrokers(addrs...), kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.MetadataMinAge(20*time.Millisecond), kgo.RequestRetries(2000), kgo.RetryTimeout(patience),
		kgo.RetryBackoffFn(func(int) time.Duration { return 25 * time.Millisecond }))...)
	require.NoError(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	return ctx, client, kadm.NewClient(client)
}

func value(partition int32, offset int64) string { return fmt.Sprint(partition, "/", offset) }

func produce(ctx context.Context, t *testing.T, client *kgo.Client, from int64) {
	var records []*kgo.Record
	for p := range int32(partitions) {
		for i := range int64(each) {
			records = append(records, &kgo.Record{Topic: topic, Partition: p, Value: []byte(value(p, from+i))})
		}
	}
	require.NoError(t, client.ProduceSync(ctx, records...).FirstErr())
}

func committed(partition int32) int64 { return 10 + int64(partition) }

// Fill gives the lone broker a topic with a setting and records, and a group's offsets.
func Fill(t *testing.T, addr string) {
	ctx, client, admin := connect(t, []string{addr})
	defer client.Close()
	_, err := admin.CreateTopic(ctx, partitions, 1, map[string]*string{"retention.ms": kadm.StringPtr(retention)}, topic)
	require.NoError(t, err)
	produce(ctx, t, client, 0)
	var offsets kadm.Offsets
	for p := range int32(partitions) {
		offsets.AddOffset(topic, p, committed(p), -1)
	}
	require.NoError(t, admin.CommitAllOffsets(ctx, group, offsets))
}

// Spread gives every partition a replica on each of the three brokers, and waits until they are in sync.
func Spread(t *testing.T, addrs ...string) {
	ctx, client, admin := connect(t, addrs)
	defer client.Close()
	replicas := func(p int32) []int32 { return []int32{2 + p%2, 3 - p%2, 1} }
	await := func(check func(*assert.CollectT, kadm.Metadata)) {
		require.EventuallyWithT(t, func(t *assert.CollectT) {
			md, err := admin.Metadata(ctx, topic, offsetsTopic)
			require.NoError(t, err)
			check(t, md)
		}, patience, 25*time.Millisecond)
	}
	await(func(t *assert.CollectT, md kadm.Metadata) { require.Len(t, md.Brokers, 3) })

	var moves kadm.AlterPartitionAssignmentsReq
	for p := range int32(partitions) {
		moves.Assign(topic, p, replicas(p))
		moves.Assign(offsetsTopic, p, replicas(p))
	}
	results, err := admin.AlterPartitionAssignments(ctx, moves)
	require.NoError(t, err)
	require.NoError(t, results.Error())
	await(func(t *assert.CollectT, md kadm.Metadata) {
		for _, name := range []string{topic, offsetsTopic} {
			require.Len(t, md.Topics[name].Partitions, partitions)
			for _, p := range md.Topics[name].Partitions {
				require.Equal(t, replicas(p.Partition), p.Replicas)
				require.Len(t, p.ISR, 3)
			}
		}
	})
}

// awaitBrokers waits until one broker lists n. A controller that has stopped is listed
// until the next takes office, and the client soon gives up on a port that refuses it.
func awaitBrokers(t *testing.T, addr string, n int) {
	ctx, client, _ := connect(t, []string{addr})
	defer client.Close()
	require.Eventually(t, func() bool {
		md, err := kmsg.NewPtrMetadataRequest().RequestWith(ctx, client.SeedBrokers()[0])
		return err == nil && len(md.Brokers) == n
	}, patience, 25*time.Millisecond)
}

// Verify checks that these brokers have all that Fill left, and take more records after it.
func Verify(t *testing.T, addrs ...string) {
	for _, addr := range addrs {
		awaitBrokers(t, addr, len(addrs))
	}
	ctx, client, admin := connect(t, addrs, kgo.ConsumeTopics(topic), kgo.FetchMaxWait(100*time.Millisecond))
	defer client.Close()
	produce(ctx, t, client, each)
	for next := make([]int64, partitions); slices.Min(next) < 2*each; {
		fetches := client.PollFetches(ctx)
		require.NoError(t, fetches.Err())
		for _, r := range fetches.Records() {
			require.Equal(t, next[r.Partition], r.Offset)
			require.Equal(t, value(r.Partition, r.Offset), string(r.Value))
			next[r.Partition]++
		}
	}

	offsets, err := admin.FetchOffsets(ctx, group)
	require.NoError(t, err)
	for p := range int32(partitions) {
		offset, _ := offsets.Lookup(topic, p)
		require.Equal(t, committed(p), offset.At)
	}
	configs, err := admin.DescribeTopicConfigs(ctx, topic)
	require.NoError(t, err)
	require.True(t, slices.ContainsFunc(configs[0].Configs, func(c kadm.Config) bool {
		return c.Key == "retention.ms" && c.MaybeValue() == retention
	}), "the topic's setting")
}
