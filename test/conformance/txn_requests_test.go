package conformance

import "github.com/twmb/franz-go/pkg/kmsg"

// Each function here builds a valid request that suits every version.

const (
	transactionCoordinator = 1 // FindCoordinator's key type
	readCommitted          = 1 // an isolation level
)

func findTxnCoordinator(ids ...string) *kmsg.FindCoordinatorRequest {
	return edited(findCoordinator(ids...), func(r *kmsg.FindCoordinatorRequest) { r.CoordinatorType = transactionCoordinator })
}

// initProducer is what a new instance of a producer sends.
func initProducer(transactionalID string, timeoutMillis int32) *kmsg.InitProducerIDRequest {
	return &kmsg.InitProducerIDRequest{TransactionalID: &transactionalID, TransactionTimeoutMillis: timeoutMillis, ProducerID: -1, ProducerEpoch: -1}
}

// bumpEpoch is what an instance sends to recover from an error (KIP-360).
func (p *producer) bumpEpoch() *kmsg.InitProducerIDRequest {
	return &kmsg.InitProducerIDRequest{TransactionalID: &p.name, TransactionTimeoutMillis: longMillis, ProducerID: p.id, ProducerEpoch: p.epoch}
}

func (p *producer) addPartitions(topics ...kmsg.OffsetFetchRequestGroupTopic) *kmsg.AddPartitionsToTxnRequest {
	req := &kmsg.AddPartitionsToTxnRequest{TransactionalID: p.name, ProducerID: p.id, ProducerEpoch: p.epoch}
	txn := kmsg.AddPartitionsToTxnRequestTransaction{TransactionalID: p.name, ProducerID: p.id, ProducerEpoch: p.epoch}
	for _, t := range topics {
		req.Topics = append(req.Topics, kmsg.AddPartitionsToTxnRequestTopic{Topic: t.Topic, Partitions: t.Partitions})
		txn.Topics = append(txn.Topics, kmsg.AddPartitionsToTxnRequestTransactionTopic{Topic: t.Topic, Partitions: t.Partitions})
	}
	req.Transactions = append(req.Transactions, txn)
	return req
}

// verifyPartitions is what a leader of Kafka's asks, from version 4.
func (p *producer) verifyPartitions(topics ...kmsg.OffsetFetchRequestGroupTopic) *kmsg.AddPartitionsToTxnRequest {
	return edited(p.addPartitions(topics...), func(r *kmsg.AddPartitionsToTxnRequest) { r.Transactions[0].VerifyOnly = true })
}

func (p *producer) addOffsets(group string) *kmsg.AddOffsetsToTxnRequest {
	return &kmsg.AddOffsetsToTxnRequest{TransactionalID: p.name, ProducerID: p.id, ProducerEpoch: p.epoch, Group: group}
}

// batch returns a transactional batch.
func (p *producer) batch(sequence int32, values ...string) batch {
	return batchOf(values...).from(p.id, p.epoch, sequence).with(func(b *batch) { b.Attributes |= transactionalBit })
}

func (p *producer) produce(t topic, partition int32, b batch) *kmsg.ProduceRequest {
	return edited(produce(t, partition, b.encode()), func(r *kmsg.ProduceRequest) { r.TransactionID = &p.name })
}

func (p *producer) commitOffsets(m *member, t topic, offsets ...kmsg.TxnOffsetCommitRequestTopicPartition) *kmsg.TxnOffsetCommitRequest {
	return &kmsg.TxnOffsetCommitRequest{
		TransactionalID: p.name, ProducerID: p.id, ProducerEpoch: p.epoch,
		Group: m.group, MemberID: m.id, InstanceID: m.instance, Generation: m.generation,
		Topics: []kmsg.TxnOffsetCommitRequestTopic{{Topic: t.name, TopicID: t.id, Partitions: offsets}},
	}
}

func staged(partition int32, offset int64) kmsg.TxnOffsetCommitRequestTopicPartition {
	return kmsg.TxnOffsetCommitRequestTopicPartition{Partition: partition, Offset: offset, LeaderEpoch: 3, Metadata: new("a staged note")}
}

func (p *producer) endTxn(o outcome) *kmsg.EndTxnRequest {
	return &kmsg.EndTxnRequest{TransactionalID: p.name, ProducerID: p.id, ProducerEpoch: p.epoch, Commit: o == commits}
}

func (p *producer) marker(o outcome, t topic, partitions ...int32) kmsg.WriteTxnMarkersRequestMarker {
	return kmsg.WriteTxnMarkersRequestMarker{
		ProducerID: p.id, ProducerEpoch: p.epoch, Committed: o == commits,
		Topics: []kmsg.WriteTxnMarkersRequestMarkerTopic{{Topic: t.name, Partitions: partitions}},
	}
}

func writeMarkers(markers ...kmsg.WriteTxnMarkersRequestMarker) *kmsg.WriteTxnMarkersRequest {
	return &kmsg.WriteTxnMarkersRequest{Markers: markers}
}

func describeTransactions(ids ...string) *kmsg.DescribeTransactionsRequest {
	return &kmsg.DescribeTransactionsRequest{TransactionalIDs: ids}
}

func describeProducers(t topic, partitions ...int32) *kmsg.DescribeProducersRequest {
	return &kmsg.DescribeProducersRequest{Topics: []kmsg.DescribeProducersRequestTopic{{Topic: t.name, Partitions: partitions}}}
}

func fetchCommitted(topics ...kmsg.FetchRequestTopic) *kmsg.FetchRequest {
	return edited(fetch(topics...), func(r *kmsg.FetchRequest) { r.IsolationLevel = readCommitted })
}

func listCommitted(t topic, queries ...kmsg.ListOffsetsRequestTopicPartition) *kmsg.ListOffsetsRequest {
	return edited(listOffsets(t, queries...), func(r *kmsg.ListOffsetsRequest) { r.IsolationLevel = readCommitted })
}

func fetchStableOffsets(group string, topics ...kmsg.OffsetFetchRequestGroupTopic) *kmsg.OffsetFetchRequest {
	return edited(fetchOffsets(group, topics...), func(r *kmsg.OffsetFetchRequest) { r.RequireStable = true })
}
