package traffic

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit/test/internal/measure"
	"github.com/brokerkit/brokerkit/test/internal/proc"
	"github.com/brokerkit/brokerkit/test/internal/rival"
)

const (
	settleTime  = "s to settle"
	unownedTime = "ms that a moved partition is unowned"
	joinCPU     = "CPU ms in 10 s"
)

// BenchmarkGroupJoin adds a member to a large consumer group of KIP-848 in each run.
func BenchmarkGroupJoin(b *testing.B) {
	cfg := rival.Config{Brokers: 2, Voters: 1, Synced: true, Settings: map[string]string{
		"offsets.topic.replication.factor": "1", "min.insync.replicas": "1",
	}}
	if testing.Short() {
		cfg.Settings["group.consumer.heartbeat.interval.ms"] = "100"
		cfg.Settings["group.consumer.min.heartbeat.interval.ms"] = "100"
	}
	ours := &brokers{Cluster: rival.Brokerkit(b, cfg), syncs: true}
	contenders := measure.Contenders{measure.Ours: joining(ours, startLargeGroup(b, ours))}
	if *alone || testing.Short() {
		measure.Alone(b, contenders[measure.Ours])
		return
	}
	cfg.Synced = false
	cfg.Settings["broker.session.timeout.ms"] = "3600000"
	kafka := &brokers{Cluster: rival.Kafka(b, cfg)}
	members := startLargeGroup(b, kafka)
	members.churn(b, min(*warmUp, time.Minute))
	contenders[kafkaName] = joining(kafka, members)
	share := kafka.compilingShare(b)
	measure.Compare(b, "A member joins a consumer group of 1,000 with 50,000 partitions", contenders,
		measure.Metric{Unit: settleTime, Cost: true, Target: 1}, measure.Metric{Unit: unownedTime, Cost: true}, measure.Metric{Unit: joinCPU, Cost: true, Target: 2})
	b.Logf("compilers took %.0f%% of Kafka's time", 100*share())
}

// joining counts CPU time for two heartbeat intervals, so that settling early does not save any.
func joining(c *brokers, members *largeGroup) measure.Contender {
	return func(b *testing.B) measure.Sample {
		defer c.Profile()()
		members.takeUnowned()
		cpu, began := c.CPU(), time.Now()
		members.add(b.Context())
		took := members.await(b).Sub(began)
		window := sized(10*time.Second, 0)
		time.Sleep(window - time.Since(began))
		return measure.Sample{
			settleTime: took.Seconds(), unownedTime: 1000 * members.takeUnowned().Seconds(), joinCPU: 1000 * (c.CPU() - cpu).Seconds(),
		}
	}
}

// startLargeGroup returns a settled group whose coordinator is broker 1. The partitions are on broker 2,
// which is killed, so that only the coordinator's work is measured.
func startLargeGroup(b *testing.B, c *brokers) *largeGroup {
	topics, partitions := sized(50, 2), sized(1000, 10)
	addrs := c.Addrs()
	admin, err := kgo.NewClient(kgo.SeedBrokers(addrs[0]), kgo.RequestTimeoutOverhead(proc.Patience))
	require.NoError(b, err)
	defer admin.Close()
	first := admin.SeedBrokers()[0]
	members := &largeGroup{
		coordinator: addrs[0], group: groupOfBroker1(b, c, first), partitions: topics * partitions,
		owner: map[topicPartition]string{}, owned: map[string][]topicPartition{}, released: map[topicPartition]time.Time{},
	}
	if !c.syncs { // Kafka cannot open so many logs, but gives them to a broker that it has yet to find dead.
		c.Kill(2)
	}
	for i := range topics {
		topic := kmsg.CreateTopicsRequestTopic{Topic: fmt.Sprint("t", i), NumPartitions: -1, ReplicationFactor: -1}
		for p := range int32(partitions) {
			topic.ReplicaAssignment = append(topic.ReplicaAssignment, kmsg.CreateTopicsRequestTopicReplicaAssignment{Partition: p, Replicas: []int32{2}})
		}
		req := kmsg.CreateTopicsRequest{TimeoutMillis: int32(proc.Patience.Milliseconds()), Topics: []kmsg.CreateTopicsRequestTopic{topic}}
		resp, err := req.RequestWith(b.Context(), first)
		require.NoError(b, err)
		require.NoError(b, kerr.ErrorForCode(resp.Topics[0].ErrorCode))
		members.topics = append(members.topics, topic.Topic)
	}
	if c.syncs {
		c.Kill(2)
	}
	b.Cleanup(members.running.Wait)
	size := sized(1000, 3)
	for range size {
		members.add(b.Context())
		time.Sleep(sized(5*time.Second, 0) / time.Duration(size)) // spreads their heartbeats over the interval
	}
	members.await(b)
	return members
}

// groupOfBroker1 returns the id of a group that broker 1 coordinates, and is ready to.
func groupOfBroker1(b *testing.B, c *brokers, first *kgo.Broker) (group string) {
	tries := 0
	require.NoError(b, c.Process(1).Await(func() error {
		tries++
		group = fmt.Sprint("large-", tries)
		find := kmsg.FindCoordinatorRequest{CoordinatorKeys: []string{group}}
		if _, err := find.RequestWith(b.Context(), first); err != nil {
			return err
		}
		describe := kmsg.ConsumerGroupDescribeRequest{Groups: []string{group}}
		resp, err := describe.RequestWith(b.Context(), first)
		if err == nil && resp.Groups[0].ErrorCode != kerr.GroupIDNotFound.Code {
			err = fmt.Errorf("describing %s gives error %d", group, resp.Groups[0].ErrorCode)
		}
		return err
	}))
	return group
}

// await returns the time at which the group settled.
func (g *largeGroup) await(b *testing.B) time.Time {
	for deadline := time.Now().Add(2 * proc.Patience); time.Now().Before(deadline); time.Sleep(20 * time.Millisecond) {
		since, err := g.settled()
		require.NoError(b, err)
		if !since.IsZero() {
			return since
		}
	}
	b.Fatal("the group has not settled")
	return time.Time{}
}

// churn has members come and go for that long, which warms a JVM up.
func (g *largeGroup) churn(b *testing.B, length time.Duration) {
	const stay = time.Second
	for end := time.Now().Add(length); time.Now().Before(end); time.Sleep(stay / 5) {
		ctx, leave := context.WithCancel(b.Context())
		time.AfterFunc(stay, leave)
		g.add(ctx)
	}
	time.Sleep(2 * stay)
	g.await(b)
}
