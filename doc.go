// Package brokerkit is Kafka's broker internals as Go packages. Each is useful alone,
// and together they make a broker that runs inside a Go program, speaks Kafka's
// protocol and writes Kafka's files. This package holds only the identifiers and
// messages that the others share.
//
// To use a broker:
//
//   - [github.com/brokerkit/brokerkit/broker] runs one, alone or in a cluster.
//   - [github.com/brokerkit/brokerkit/broker/auth] decides who a client is, and
//     what it may do.
//   - [github.com/brokerkit/brokerkit/broker/metrics] serves Prometheus metrics and
//     health checks.
//   - [github.com/brokerkit/brokerkit/broker/brokertest] runs a cluster in a test,
//     with brokers to crash and links to cut.
//   - cmd/brokerkit is the broker as a program.
//
// To store records without one:
//
//   - [github.com/brokerkit/brokerkit/log] is a durable log. Its subpackage record
//     is the batch format, and vfs a disk that can fail.
//   - [github.com/brokerkit/brokerkit/zerocopy] sends and maps files.
//
// To build a broker of another kind:
//
//   - [github.com/brokerkit/brokerkit/replica] copies logs between brokers, and
//     knows what is committed.
//   - [github.com/brokerkit/brokerkit/controller] decides where partitions live and
//     who leads them. Its subpackages local, raft, zookeeper and etcd store that.
//   - [github.com/brokerkit/brokerkit/coordinator] runs consumer groups and keeps
//     their offsets.
//   - [github.com/brokerkit/brokerkit/wiring] connects those three.
//
// To divide partitions among consumers:
//
//   - [github.com/brokerkit/brokerkit/assignor] has the strategies. Its subpackage
//     assignortest tests one of your own, and kgobalancer, saramabalancer and
//     kafkagobalancer adapt them to franz-go, sarama and kafka-go.
package brokerkit
