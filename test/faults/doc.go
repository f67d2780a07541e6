// Package faults runs clusters of brokerkit serve processes through a seeded schedule of
// faults, records what their clients see, and has package history check it.
//
//	test/run ./faults -v -timeout 0 -seed 7 -faults 340 -brokers 5 -store raft
//
// docs/durability.md describes the faults and the checks.
package faults
