package settings

import "time"

// Transactions holds the settings of a broker's transaction coordinator.
type Transactions struct {
	Version int16

	LogPartitions   int32
	LogSegmentBytes int64
	// These two are zero unless they are set.
	LogReplicationFactor, LogMinISR int

	MaxTimeout    time.Duration
	IDExpiration  time.Duration
	IDMaxCount    int
	MaxOpen       int
	MaxPartitions int
	MaxTotalBytes int64
}

// ForTransactions is [ForBroker] for the transaction coordinator.
func ForTransactions(layers ...map[string]string) Transactions {
	var t Transactions
	for _, s := range transactionTable {
		s.store(&t, s.resolve(nil, layers))
	}
	return t
}

var transactionTable = []row[Transactions]{
	{&Setting{
		BrokerName: "transaction.version", kind: between(Short, 1, 2), Default: "2",
		Doc: "The protocol that clients are told to use. With 1 they keep to the one from before KIP-890. Both are always served. In Kafka this is a feature's level.",
	}, func(t *Transactions, v value) { t.Version = int16(v.number) }},
	{&Setting{
		BrokerName: "transaction.state.log.num.partitions", kind: intFrom(1), Default: "50",
		Doc: "Partitions that __transaction_state is created with.",
	}, func(t *Transactions, v value) { t.LogPartitions = int32(v.number) }},
	{&Setting{
		BrokerName: "transaction.state.log.replication.factor", kind: shortFrom(0), Default: "0",
		Doc: "Replicas that __transaction_state is created with. With 0 it follows offsets.topic.replication.factor.",
	}, func(t *Transactions, v value) { t.LogReplicationFactor = int(v.number) }},
	{&Setting{
		BrokerName: "transaction.state.log.min.isr", kind: intFrom(0), Default: "0",
		Doc: "The min.insync.replicas that __transaction_state is created with. With 0 it follows the broker's.",
	}, func(t *Transactions, v value) { t.LogMinISR = int(v.number) }},
	{&Setting{
		BrokerName: "transaction.state.log.segment.bytes", kind: intFrom(1 << 20), Default: "104857600",
		Doc: "The segment size that __transaction_state is created with.",
	}, func(t *Transactions, v value) { t.LogSegmentBytes = v.number }},
	{&Setting{
		BrokerName: "transaction.max.timeout.ms", kind: intFrom(1), Default: "900000",
		Doc: "The longest transaction timeout that a producer may ask for.",
	}, func(t *Transactions, v value) { t.MaxTimeout = v.millis() }},
	{&Setting{
		BrokerName: "transactional.id.expiration.ms", kind: intFrom(1), Default: "604800000",
		Doc: "How long a transactional id outlives its last transaction.",
	}, func(t *Transactions, v value) { t.IDExpiration = v.millis() }},
	{&Setting{
		BrokerName: "transactional.id.max.count", kind: intFrom(1), Default: "100000",
		Doc: "The most transactional ids that one broker coordinates. Kafka has no such setting.",
	}, func(t *Transactions, v value) { t.IDMaxCount = int(v.number) }},
	{&Setting{
		BrokerName: "transaction.max.open", kind: intFrom(1), Default: "10000",
		Doc: "The most open transactions that one broker coordinates. Kafka has no such setting.",
	}, func(t *Transactions, v value) { t.MaxOpen = int(v.number) }},
	{&Setting{
		BrokerName: "transaction.max.partitions", kind: intFrom(1), Default: "10000",
		Doc: "The most partitions in one transaction. Kafka has no such setting.",
	}, func(t *Transactions, v value) { t.MaxPartitions = int(v.number) }},
	{&Setting{
		BrokerName: "transaction.max.total.bytes", kind: longFrom(1), Default: "134217728",
		Doc: "Memory for a broker's transactional ids and the partitions of their transactions. Kafka has no such setting.",
	}, func(t *Transactions, v value) { t.MaxTotalBytes = v.number }},
}
