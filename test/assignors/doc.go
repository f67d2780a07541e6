// Package assignors compares the assignors with Kafka's and franz-go's, and runs
// them in groups with other clients.
package assignors
