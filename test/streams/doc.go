// Package streams runs a Kafka Streams job under exactly_once_v2 on three brokerkit
// processes, kills the brokers and the job in the middle of transactions, and checks
// every count that the job commits.
package streams
