// Package clients runs real Kafka clients, with their default settings, against
// brokerkit serve: each reads what every one wrote in every codec, and those that
// ask for what brokerkit lacks are told so. Consumer groups are in package groups.
package clients
