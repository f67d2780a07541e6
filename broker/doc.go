// Package broker runs a Kafka broker inside a Go program.
//
// [Start] opens a directory and returns a broker that any Kafka client can use, over TCP or through memory
// with [Broker.Dial]. The program itself needs no client: it can call [Broker.CreateTopic],
// [Broker.Produce], [Broker.Consume], [Broker.Work], [Broker.Table], [Broker.Transact] and [Broker.Follow].
// With no other settings, a record is on disk before it is acknowledged.
//
// Brokers that are given the same [controller.Store] form a replicated cluster, and every method of
// [Broker] works on any of them. [Broker.Groups] says which calls of its result do. A broker with no store is
// a lone broker: it keeps its metadata in its own directory.
//
// The package is only wiring. A [controller.Node] decides who leads each partition, a [replica.Manager]
// holds the logs and copies them, and a [coordinator.Coordinator] runs consumer groups. An internal server
// puts Kafka's protocol in front of them. The package uses nothing but the parts' exported APIs, so a
// broker of another kind can be built from the same parts.
//
// Produce, Consume, Work, Transact and Follow are themselves clients of that server: they send Kafka requests to the
// partition's leader, through memory if that is this broker.
package broker
