// Package traffic compares produce, consume and latency with Kafka's, and with what bare
// system calls reach. Brokers are processes on loopback.
//
// An ordinary client would use up the machine before a broker did, so the load is frames
// that were encoded beforehand.
package traffic
