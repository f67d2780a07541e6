// Package cluster runs three brokerkit processes on each kind of store, kills them
// under load, and administers them with Kafka's own tools.
package cluster
