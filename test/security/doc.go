// Package security runs three brokerkit processes with TLS, SASL and ACLs, configured as
// Kafka would be, against Kafka's clients and tools.
package security
