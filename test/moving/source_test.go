package moving

import (
	"context"
	"fmt"
	"maps"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit/log/record"
	"github.com/brokerkit/brokerkit/test/internal/kafka"
	"github.com/brokerkit/brokerkit/test/internal/proc"
)

// A cluster is Kafka or brokerkit, as a client sees it.
type cluster struct {
	t      *testing.T
	addr   string
	client *kgo.Client
	admin  *kadm.Client
}

func connect(t *testing.T, addr string) *cluster {
	c := &cluster{t: t, addr: addr}
	c.client = c.newClient()
	c.admin = kadm.NewClient(c.client)
	return c
}

func (c *cluster) newClient(opts ...kgo.Opt) *kgo.Client {
	client, err := kgo.NewClient(append(opts,
		kgo.SeedBrokers(c.addr), kgo.MetadataMinAge(20*time.Millisecond), kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.ProducerLinger(5*time.Millisecond), kgo.RetryBackoffFn(func(int) time.Duration { return 50 * time.Millisecond }), kgo.RequestRetries(1000), kgo.UnknownTopicRetries(-1))...)
	require.NoError(c.t, err)
	c.t.Cleanup(client.Close)
	return client
}

func startKafka(t *testing.T) *kafka.Broker {
	settings := kafka.Eager()
	maps.Copy(settings, map[string]string{
		"log.retention.hours": "2000", "offsets.topic.num.partitions": "1",
		"authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer", "super.users": "User:ANONYMOUS",
		"share.coordinator.state.topic.replication.factor": "1", "share.coordinator.state.topic.min.isr": "1",
		"share.coordinator.state.topic.num.partitions": "1",
	})
	return kafka.Start(t, kafka.Config{Settings: settings})
}

var topics = []string{"compacted", "emptied", "stamped", "transactional", "truncated"}

func (c *cluster) createTopics() {
	settings := map[string]map[string]*string{
		"compacted": {"cleanup.policy": new("compact"), "segment.ms": new("1000"), "min.cleanable.dirty.ratio": new("0.001")},
		"stamped":   {"message.timestamp.type": new("LogAppendTime"), "preallocate": new("false")},
	}
	for _, topic := range topics {
		_, err := c.admin.CreateTopic(c.t.Context(), 1, 1, settings[topic], topic)
		require.NoError(c.t, err)
	}
	c.await("the topics", func() bool {
		ends, err := c.admin.ListEndOffsets(c.t.Context(), topics...)
		return err == nil && ends.Error() == nil && len(ends) == len(topics)
	})
}

// write sends n records together.
func (c *cluster) write(client *kgo.Client, topic string, n int) {
	records := make([]*kgo.Record, n)
	for i := range records {
		records[i] = &kgo.Record{Topic: topic, Value: fmt.Append(nil, strings.Repeat("v", 100), i)}
	}
	require.NoError(c.t, client.ProduceSync(c.t.Context(), records...).FirstErr())
}

func (c *cluster) truncate(topic string, offset int64) {
	var offsets kadm.Offsets
	offsets.AddOffset(topic, 0, offset, -1)
	deleted, err := c.admin.DeleteRecords(c.t.Context(), offsets)
	require.NoError(c.t, err)
	require.NoError(c.t, deleted.Error())
}

// overwrite gives a value to every step'th of 40 keys, and waits until compaction has removed their
// earlier ones. A record of a later time begins the segment that lets it.
func (c *cluster) overwrite(round, step int) {
	at := time.Now().Add(time.Duration(round) * time.Minute)
	var records []*kgo.Record
	for key := 0; key < 40; key += step {
		records = append(records, &kgo.Record{Topic: "compacted", Key: fmt.Append(nil, key), Value: fmt.Append(nil, round), Timestamp: at})
	}
	require.NoError(c.t, c.client.ProduceSync(c.t.Context(), records...).FirstErr())
	last := &kgo.Record{Topic: "compacted", Key: fmt.Append(nil, "round", round), Timestamp: at.Add(30 * time.Second)}
	require.NoError(c.t, c.client.ProduceSync(c.t.Context(), last).FirstErr())
	c.await("compaction", func() bool { return len(c.committed("compacted")) == 40+round })
}

func (c *cluster) await(what string, done func() bool) {
	for deadline := time.Now().Add(proc.Patience); !done(); time.Sleep(100 * time.Millisecond) {
		require.True(c.t, time.Now().Before(deadline), "waiting for %s", what)
	}
}

// bounds are a partition's.
type bounds struct{ Start, LastStable, End int64 }

func (c *cluster) bounds(topic string) bounds {
	offset := func(list func(context.Context, ...string) (kadm.ListedOffsets, error)) int64 {
		listed, err := list(c.t.Context(), topic)
		require.NoError(c.t, err)
		require.NoError(c.t, listed.Error())
		return listed[topic][0].Offset
	}
	return bounds{offset(c.admin.ListStartOffsets), offset(c.admin.ListCommittedOffsets), offset(c.admin.ListEndOffsets)}
}

// committed returns what a reader of committed records gets, as Move.java prints it.
func (c *cluster) committed(topic string) (lines []string) {
	b := c.bounds(topic)
	ctx, cancel := context.WithTimeout(c.t.Context(), proc.Patience)
	defer cancel()
	client := c.newClient(kgo.ConsumeTopics(topic), kgo.KeepControlRecords(), kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	defer client.Close()
	for next := b.Start; next < b.LastStable; {
		fetches := client.PollFetches(ctx)
		require.NoError(c.t, fetches.Err())
		for r := range fetches.RecordsAll() {
			next = r.Offset + 1
			value := string(r.Value)
			if r.Value == nil {
				value = "null"
			}
			if !r.Attrs.IsControl() {
				lines = append(lines, fmt.Sprint(topic, "-0 ", r.Offset, " ", r.Timestamp.UnixMilli(), " ", value))
			}
		}
	}
	return lines
}

// batches returns the bytes of a partition's log.
func (c *cluster) batches(topic string) (all []byte) {
	listed, err := c.admin.ListTopics(c.t.Context(), topic)
	require.NoError(c.t, err)
	b := c.bounds(topic)
	for next := b.Start; next < b.End; {
		part := kmsg.NewFetchRequestTopicPartition()
		part.FetchOffset, part.PartitionMaxBytes = next, 1<<20
		req := kmsg.NewPtrFetchRequest()
		req.Topics = []kmsg.FetchRequestTopic{{Topic: topic, TopicID: listed[topic].ID, Partitions: []kmsg.FetchRequestTopicPartition{part}}}
		resp, err := req.RequestWith(c.t.Context(), c.client)
		require.NoError(c.t, err)
		answer := resp.Topics[0].Partitions[0]
		require.NoError(c.t, kerr.ErrorForCode(answer.ErrorCode))
		require.NotEmpty(c.t, answer.RecordBatches)
		for batch, err := range record.Split(answer.RecordBatches) {
			require.NoError(c.t, err)
			all = append(all, batch...)
			next = batch.LastOffset() + 1
		}
	}
	return all
}

func (c *cluster) setting(topic, name string) string {
	described, err := c.admin.DescribeTopicConfigs(c.t.Context(), topic)
	require.NoError(c.t, err)
	for _, setting := range described[0].Configs {
		if setting.Key == name {
			return setting.MaybeValue()
		}
	}
	return ""
}

func (c *cluster) acls() (all kadm.DescribedACLs) {
	results, err := c.admin.DescribeACLs(c.t.Context(), kadm.NewACLs().AnyResource().ResourcePatternType(kadm.ACLPatternAny).
		Allow().AllowHosts().Deny().DenyHosts().Operations())
	require.NoError(c.t, err)
	for _, r := range results {
		require.NoError(c.t, r.Err)
		all = append(all, r.Described...)
	}
	return all
}

// shareStart returns share group "workers"'s start offset in topic "truncated", or -1.
func (c *cluster) shareStart() int64 {
	req := kmsg.NewPtrDescribeShareGroupOffsetsRequest()
	req.Groups = []kmsg.DescribeShareGroupOffsetsRequestGroup{{GroupID: "workers"}}
	resp, err := req.RequestWith(c.t.Context(), c.client)
	require.NoError(c.t, err)
	if len(resp.Groups[0].Topics) == 0 {
		return -1
	}
	return resp.Groups[0].Topics[0].Partitions[0].StartOffset
}

func (c *cluster) setShareStart(offset int64) {
	req := kmsg.NewPtrAlterShareGroupOffsetsRequest()
	req.GroupID = "workers"
	req.Topics = []kmsg.AlterShareGroupOffsetsRequestTopic{{Topic: "truncated", Partitions: []kmsg.AlterShareGroupOffsetsRequestTopicPartition{{StartOffset: offset}}}}
	c.await("the share group's start", func() bool {
		_, err := req.RequestWith(c.t.Context(), c.client)
		return err == nil && c.shareStart() == offset
	})
}
