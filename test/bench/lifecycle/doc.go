// Package lifecycle measures brokerkit against Apache Kafka in all but the moving of records:
// starting, idling, failing over, and holding many partitions.
//
//	test/run ./bench/lifecycle -run '^$' -bench . -benchtime 5x -timeout 30m
package lifecycle
