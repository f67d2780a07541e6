// Package moving tests brokerkit import against Apache Kafka, and a Java group that moves over.
package moving
