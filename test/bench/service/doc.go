// Package service holds benchmarks of the jobs that a service embeds a broker for, against embedded
// JetStream, on one copy of the service and on three.
package service
