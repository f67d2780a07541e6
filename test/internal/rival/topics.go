package rival

import (
	"fmt"
	"path/filepath"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit/test/internal/proc"
	"github.com/brokerkit/brokerkit/test/internal/wire"
)

var patienceMillis = int32(proc.Patience.Milliseconds())

// CreateTopic returns once every partition is led and fully in sync.
func (c *Cluster) CreateTopic(name string, partitions, replicas int, settings map[string]string) {
	topic := kmsg.CreateTopicsRequestTopic{Topic: name, NumPartitions: int32(partitions), ReplicationFactor: int16(replicas)}
	for key, value := range settings {
		topic.Configs = append(topic.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: key, Value: &value})
	}
	req := &kmsg.CreateTopicsRequest{Version: 5, TimeoutMillis: patienceMillis, Topics: []kmsg.CreateTopicsRequestTopic{topic}}
	resp, err := ask[*kmsg.CreateTopicsResponse](c.running()[0].addr, req)
	require.NoError(c.tb, err)
	require.NoError(c.tb, kerr.ErrorForCode(resp.Topics[0].ErrorCode))
	c.AwaitTopic(name)
}

// AwaitTopic returns once every broker that runs sees each partition fully in sync, and
// each leader answers for its own.
func (c *Cluster) AwaitTopic(name string) {
	led := map[int32][]kmsg.ListOffsetsRequestTopicPartition{}
	c.awaitMetadata([]kmsg.MetadataRequestTopic{{Topic: &name}}, func(md *kmsg.MetadataResponse) error {
		clear(led)
		for _, p := range md.Topics[0].Partitions {
			if p.Leader < 0 || len(p.ISR) < len(p.Replicas) {
				return fmt.Errorf("%s-%d has leader %d and ISR %v", name, p.Partition, p.Leader, p.ISR)
			}
			led[p.Leader] = append(led[p.Leader], kmsg.ListOffsetsRequestTopicPartition{Partition: p.Partition, Timestamp: -1})
		}
		return kerr.ErrorForCode(md.Topics[0].ErrorCode)
	})
	// Kafka lists a leader before that has opened its log. The last that it opens is any one, so all are asked.
	for id, partitions := range led {
		n := c.nodes[id-1]
		require.NoError(c.tb, n.process.Await(func() error {
			resp, err := ask[*kmsg.ListOffsetsResponse](n.addr, &kmsg.ListOffsetsRequest{
				Version: 2, ReplicaID: -1, Topics: []kmsg.ListOffsetsRequestTopic{{Topic: name, Partitions: partitions}},
			})
			if err != nil {
				return err
			}
			for _, p := range resp.Topics[0].Partitions {
				if err := kerr.ErrorForCode(p.ErrorCode); err != nil {
					return fmt.Errorf("%s-%d: %w", name, p.Partition, err)
				}
			}
			return nil
		}))
	}
}

// DeleteTopic returns once the topic's directories are gone.
func (c *Cluster) DeleteTopic(name string) {
	req := &kmsg.DeleteTopicsRequest{Version: 4, TimeoutMillis: patienceMillis, TopicNames: []string{name}}
	resp, err := ask[*kmsg.DeleteTopicsResponse](c.running()[0].addr, req)
	require.NoError(c.tb, err)
	require.NoError(c.tb, kerr.ErrorForCode(resp.Topics[0].ErrorCode))
	for _, n := range c.running() {
		require.NoError(c.tb, n.process.Await(func() error {
			left, err := filepath.Glob(filepath.Join(n.dir, name+"-[0-9]*"))
			if len(left) > 0 {
				return fmt.Errorf("%s is still there", left[0])
			}
			return err
		}))
	}
}

// Leader returns the address of the broker that leads a partition.
func (c *Cluster) Leader(topic string, partition int32) (addr string) {
	c.awaitMetadata([]kmsg.MetadataRequestTopic{{Topic: &topic}}, func(md *kmsg.MetadataResponse) error {
		for _, p := range md.Topics[0].Partitions {
			if p.Partition == partition && p.Leader > 0 {
				addr = c.nodes[p.Leader-1].addr
				return nil
			}
		}
		return fmt.Errorf("%s-%d has no leader", topic, partition)
	})
	return addr
}

// Leaders returns the address of each partition's leader.
func (c *Cluster) Leaders(topic string) (addrs []string) {
	c.awaitMetadata([]kmsg.MetadataRequestTopic{{Topic: &topic}}, func(md *kmsg.MetadataResponse) error {
		addrs = make([]string, len(md.Topics[0].Partitions))
		for _, p := range md.Topics[0].Partitions {
			if p.Leader <= 0 {
				return fmt.Errorf("%s-%d has no leader", topic, p.Partition)
			}
			addrs[p.Partition] = c.nodes[p.Leader-1].addr
		}
		return kerr.ErrorForCode(md.Topics[0].ErrorCode)
	})
	return addrs
}

// awaitMetadata waits until what each running broker says passes a check.
func (c *Cluster) awaitMetadata(topics []kmsg.MetadataRequestTopic, check func(*kmsg.MetadataResponse) error) {
	for _, n := range c.running() {
		require.NoError(c.tb, n.process.Await(func() error {
			md, err := ask[*kmsg.MetadataResponse](n.addr, &kmsg.MetadataRequest{Version: 9, Topics: topics})
			if err != nil {
				return err
			}
			return check(md)
		}))
	}
}

func ask[R kmsg.Response](addr string, req kmsg.Request) (resp R, err error) {
	conn, err := wire.Dial(addr)
	if err != nil {
		return resp, err
	}
	defer conn.Close()
	answer, err := conn.Do(req)
	if err != nil {
		return resp, err
	}
	return answer.(R), nil
}
