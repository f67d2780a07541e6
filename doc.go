// Package brokerkit is Kafka's broker internals as a Go library. Each package is
// useful alone, and together they make a broker that runs inside a Go program,
// speaks Kafka's protocol and writes Kafka's files.
package brokerkit
