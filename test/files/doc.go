// Package files checks that Apache Kafka reads the files of package log, and the
// other way round.
package files
