package conformance

import (
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// Each function here builds a valid request that suits every version.

func newTopic(name string, partitions int32, replicas int16, settings ...string) kmsg.CreateTopicsRequestTopic {
	t := kmsg.CreateTopicsRequestTopic{Topic: name, NumPartitions: partitions, ReplicationFactor: replicas}
	for _, setting := range settings {
		name, value := splitSetting(setting)
		t.Configs = append(t.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: name, Value: value})
	}
	return t
}

// splitSetting parses "name=value". A bare name has a null value.
func splitSetting(setting string) (name string, value *string) {
	if name, value, ok := strings.Cut(setting, "="); ok {
		return name, &value
	}
	return setting, nil
}

func createTopics(topics ...kmsg.CreateTopicsRequestTopic) *kmsg.CreateTopicsRequest {
	return &kmsg.CreateTopicsRequest{Topics: topics, TimeoutMillis: patienceMillis}
}

func deleteTopics(names ...string) *kmsg.DeleteTopicsRequest {
	req := &kmsg.DeleteTopicsRequest{TopicNames: names, TimeoutMillis: patienceMillis}
	for _, name := range names {
		req.Topics = append(req.Topics, kmsg.DeleteTopicsRequestTopic{Topic: &name})
	}
	return req
}

func metadata(names ...string) *kmsg.MetadataRequest {
	req := &kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{}}
	for _, name := range names {
		req.Topics = append(req.Topics, kmsg.MetadataRequestTopic{Topic: &name})
	}
	return req
}

func produce(t topic, partition int32, records []byte) *kmsg.ProduceRequest {
	return &kmsg.ProduceRequest{Acks: -1, TimeoutMillis: patienceMillis, Topics: []kmsg.ProduceRequestTopic{{
		Topic: t.name, TopicID: t.id,
		Partitions: []kmsg.ProduceRequestTopicPartition{{Partition: partition, Records: records}},
	}}}
}

// fetch returns a request that does not wait and opens no session.
func fetch(topics ...kmsg.FetchRequestTopic) *kmsg.FetchRequest {
	req := kmsg.NewPtrFetchRequest()
	req.ReplicaID, req.MaxBytes, req.Topics = -1, 16*mebibyte, topics
	return req
}

func from(t topic, positions ...kmsg.FetchRequestTopicPartition) kmsg.FetchRequestTopic {
	return kmsg.FetchRequestTopic{Topic: t.name, TopicID: t.id, Partitions: positions}
}

func position(partition int32, offset int64) kmsg.FetchRequestTopicPartition {
	p := kmsg.NewFetchRequestTopicPartition()
	p.Partition, p.FetchOffset, p.PartitionMaxBytes = partition, offset, 8*mebibyte
	return p
}

// The times that ListOffsets gives a meaning of their own.
const (
	latest                = -1
	earliest              = -2
	maxTimestamp          = -3
	earliestLocal         = -4
	latestTiered          = -5
	earliestPendingUpload = -6
)

func listOffsets(t topic, queries ...kmsg.ListOffsetsRequestTopicPartition) *kmsg.ListOffsetsRequest {
	return &kmsg.ListOffsetsRequest{
		ReplicaID: -1, TimeoutMillis: patienceMillis,
		Topics: []kmsg.ListOffsetsRequestTopic{{Topic: t.name, Partitions: queries}},
	}
}

func offsetAt(partition int32, time int64) kmsg.ListOffsetsRequestTopicPartition {
	return kmsg.ListOffsetsRequestTopicPartition{Partition: partition, Timestamp: time, CurrentLeaderEpoch: -1}
}

func deleteRecords(t topic, partition int32, before int64) *kmsg.DeleteRecordsRequest {
	return &kmsg.DeleteRecordsRequest{TimeoutMillis: patienceMillis, Topics: []kmsg.DeleteRecordsRequestTopic{{
		Topic: t.name, Partitions: []kmsg.DeleteRecordsRequestTopicPartition{{Partition: partition, Offset: before}},
	}}}
}

// A resource is something that has settings.
type resource struct {
	kind kmsg.ConfigResourceType
	name string
}

func topicResource(name string) resource { return resource{kmsg.ConfigResourceTypeTopic, name} }
func brokerResource(id string) resource  { return resource{kmsg.ConfigResourceTypeBroker, id} }

func describeConfigs(r resource, names ...string) *kmsg.DescribeConfigsRequest {
	return &kmsg.DescribeConfigsRequest{Resources: []kmsg.DescribeConfigsRequestResource{{
		ResourceType: r.kind, ResourceName: r.name, ConfigNames: names,
	}}}
}

type change = kmsg.IncrementalAlterConfigsRequestResourceConfig

func set(name, value string) change {
	return change{Name: name, Op: kmsg.IncrementalAlterConfigOpSet, Value: &value}
}

func alterIncrementally(r resource, changes ...change) *kmsg.IncrementalAlterConfigsRequest {
	return &kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{{
		ResourceType: r.kind, ResourceName: r.name, Configs: changes,
	}}}
}
