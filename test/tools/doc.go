// Package tools runs Kafka's scripts, with their options, against a broker.
package tools
