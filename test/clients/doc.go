// Package clients runs real Kafka clients, with their default settings, against
// brokerkit serve: each reads what every one wrote in every codec, four of them run
// transactions, and one that asks for what brokerkit lacks is told so. It also runs
// franz-go's own integration tests. Consumer groups are in package groups.
package clients
