package controllercore

import "github.com/brokerkit/brokerkit"

// PartitionKey returns the key of a partition's state.
func PartitionKey(tp brokerkit.TopicPartition) string { return partitionKey(tp.Topic, tp.Partition) }

// DecodePartitionState parses the value of a [PartitionKey].
func DecodePartitionState(tp brokerkit.TopicPartition, value []byte) (brokerkit.PartitionState, error) {
	p := &partition{topic: &topic{name: tp.Topic}, index: tp.Partition}
	if err := decode(value, stateVersion, &p.partitionRecord); err != nil {
		return brokerkit.PartitionState{}, err
	}
	return p.state(), nil
}
