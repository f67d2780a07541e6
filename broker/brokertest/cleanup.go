package brokertest

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker"
	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/internal/settings"
	"github.com/brokerkit/brokerkit/log/record"
	"github.com/brokerkit/brokerkit/replica"
)

// Compact compacts a topic now, on every running broker, so that each key keeps only its last record.
// It spares each segment that has a record younger than min.compaction.lag.ms: seed old times, or sleep first.
// A tombstone goes at the first compaction that is delete.retention.ms after this one, if every replica
// is then in sync. It fails the test unless the topic's cleanup.policy includes compact.
func (c *Cluster) Compact(topic string) {
	c.helper()()
	c.awaitMarkers(topic)
	for _, p := range c.partitions(topic) {
		c.awaitReplicated(p.TopicPartition)
	}
	for _, b := range c.running() {
		c.do("compact a topic", func(ctx context.Context) error { return b.Compact(ctx, topic) })
	}
}

// awaitReplicated waits until the running in-sync replicas know that all that the leader now has is
// committed, and returns the leader's status from before that.
func (c *Cluster) awaitReplicated(tp brokerkit.TopicPartition) replica.Status {
	c.helper()()
	leader := replicaStatus(c.Broker(c.WaitLeader(tp.Topic, tp.Partition)), tp)
	c.await("the records of "+tp.String()+" to be committed", func(context.Context) error {
		state, err := c.agreedState(tp)
		running := c.running()
		for _, id := range state.ISR {
			if b := running[id]; b != nil && replicaStatus(b, tp).HighWatermark < leader.End {
				return fmt.Errorf("the high watermark of broker %d is below %d", id, leader.End)
			}
		}
		return err
	})
	return leader
}

func replicaStatus(b *broker.Broker, tp brokerkit.TopicPartition) replica.Status {
	for _, status := range b.Stats().Replicas {
		if status.TopicPartition == tp {
			return status
		}
	}
	return replica.Status{}
}

// ApplyRetention deletes now all that a topic's retention.ms and retention.bytes allow, as if each
// record had a segment to itself. The records of one call of [Cluster.Seed] share a batch, which retention.bytes
// keeps or deletes whole. To age records, seed them with an old time, or sleep in a
// testing/synctest bubble. It fails the test unless the topic's cleanup.policy includes delete.
func (c *Cluster) ApplyRetention(topic string) {
	c.helper()()
	for _, p := range c.partitions(topic) {
		status := c.awaitReplicated(p.TopicPartition)
		leader := c.Broker(status.Leader)
		c.do("apply retention to "+p.String(), func(ctx context.Context) error {
			client, err := leader.Client(kgo.ClientID(broker.ClientID))
			if err != nil {
				return err
			}
			defer client.Close()
			r := retention{leader: client.SeedBrokers()[0], status: status}
			for {
				err := r.apply(ctx, topicSettings(leader, status, c.cfg.Settings))
				start := replicaStatus(leader, p.TopicPartition).Start
				if !errors.Is(err, kerr.OffsetOutOfRange) || start <= r.status.Start {
					return err
				}
				r.status.Start = start // the broker's own retention has gone first
			}
		})
	}
}

func topicSettings(leader *broker.Broker, status replica.Status, static map[string]string) settings.Topic {
	md := leader.Controller().Metadata()
	var overrides map[string]string
	if t, exists := md.Topic(status.Topic); exists {
		overrides = t.Settings
	}
	return settings.ForTopic(overrides, md.BrokerSettings(status.Leader), md.BrokerSettings(controller.AllBrokers), static)
}

// retention deletes the oldest batches of one partition.
type retention struct {
	leader *kgo.Broker
	status replica.Status
}

func (r *retention) apply(ctx context.Context, topic settings.Topic) error {
	if !topic.Delete {
		return errors.New("its cleanup.policy does not include delete")
	}
	start, err := r.firstKept(ctx, topic)
	if err != nil {
		return err
	}
	partition := kmsg.NewDeleteRecordsRequestTopicPartition()
	partition.Partition = r.status.Partition
	partition.Offset = start
	req := kmsg.NewPtrDeleteRecordsRequest()
	req.Topics = []kmsg.DeleteRecordsRequestTopic{{Topic: r.status.Topic, Partitions: []kmsg.DeleteRecordsRequestTopicPartition{partition}}}
	resp, err := req.RequestWith(ctx, r.leader)
	if err != nil {
		return err
	}
	return kerr.ErrorForCode(resp.Topics[0].Partitions[0].ErrorCode)
}

// firstKept returns the offset of the first record that neither limit deletes.
func (r *retention) firstKept(ctx context.Context, topic settings.Topic) (int64, error) {
	batches, size, err := r.readBatches(ctx)
	start := r.status.Start
	for _, b := range batches {
		size -= int64(b.Size())
		isDated := b.MaxTimestamp() != record.NoTimestamp
		tooOld := topic.RetentionAge >= 0 && isDated && time.Since(record.Time(b.MaxTimestamp())) > topic.RetentionAge
		tooMuch := topic.RetentionBytes >= 0 && size >= topic.RetentionBytes
		if !tooOld && !tooMuch {
			return firstUnexpired(b, start, topic)
		}
		start = b.LastOffset() + 1
	}
	return start, err
}

// firstUnexpired moves start past the leading records of a batch that are older than retention.ms.
func firstUnexpired(b record.Batch, start int64, topic settings.Topic) (int64, error) {
	for rec, err := range b.Records(0) {
		switch {
		case err != nil:
			return 0, err
		case rec.Offset < start:
		case topic.RetentionAge < 0 || rec.Time.UnixMilli() < 0 || time.Since(rec.Time) <= topic.RetentionAge:
			return start, nil
		default:
			start = rec.Offset + 1
		}
	}
	return start, nil
}

// readBatches returns the partition's committed batches, and their size.
func (r *retention) readBatches(ctx context.Context) (batches []record.Batch, size int64, err error) {
	for offset := r.status.Start; offset < r.status.End; {
		data, err := r.fetch(ctx, offset)
		if err != nil || len(data) == 0 {
			return batches, size, err
		}
		for b, err := range record.Split(data) {
			if err != nil {
				return nil, 0, err
			}
			batches = append(batches, b)
			size += int64(b.Size())
			offset = b.LastOffset() + 1
		}
	}
	return batches, size, nil
}

func (r *retention) fetch(ctx context.Context, offset int64) ([]byte, error) {
	partition := kmsg.NewFetchRequestTopicPartition()
	partition.Partition = r.status.Partition
	partition.FetchOffset = offset
	partition.PartitionMaxBytes = 8 << 20
	req := kmsg.NewPtrFetchRequest()
	req.Topics = []kmsg.FetchRequestTopic{{Topic: r.status.Topic, TopicID: r.status.TopicID, Partitions: []kmsg.FetchRequestTopicPartition{partition}}}
	resp, err := req.RequestWith(ctx, r.leader)
	if err != nil {
		return nil, err
	}
	if err := kerr.ErrorForCode(resp.ErrorCode); err != nil {
		return nil, err
	}
	answer := resp.Topics[0].Partitions[0]
	return answer.RecordBatches, kerr.ErrorForCode(answer.ErrorCode)
}
