// Package groups runs real Kafka clients and tools in consumer groups on
// brokerkit, and kills both them and the broker.
package groups
