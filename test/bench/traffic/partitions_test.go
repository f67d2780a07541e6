package traffic

import (
	"fmt"
	"testing"

	"github.com/brokerkit/brokerkit/log/record"
	"github.com/brokerkit/brokerkit/test/internal/measure"
	"github.com/brokerkit/brokerkit/test/internal/rival"
)

// The rows here leave each product on its default flush policy: brokerkit syncs, and Kafka does
// not. A large topic stays until its cluster ends, so the rows with the most partitions come last.

func BenchmarkDefaultsOneBroker(b *testing.B) {
	all := startDefaults(b, 1)
	many := sized(2000, 16)
	b.Run("produce-4", all.producing(spreadLoad{partitions: 4, batchesPerRequest: 1, recordsPerBatch: 5}, 1.5))
	b.Run("produce-lz4", all.producing(spreadLoad{partitions: 4, batchesPerRequest: 1, recordsPerBatch: 400, codec: record.LZ4}, 1.1))
	b.Run("produce-zstd", all.producing(spreadLoad{partitions: 4, batchesPerRequest: 1, recordsPerBatch: 400, codec: record.Zstd}, 1.1))
	b.Run("produce-100", all.producing(spreadLoad{partitions: sized(100, 8), batchesPerRequest: 25, recordsPerBatch: 5}, 1.5))
	b.Run("produce-tls", all.producing(spreadLoad{partitions: sized(100, 8), batchesPerRequest: 25, recordsPerBatch: 5, secure: true}, 1))
	b.Run("consume-tls", all.consuming(spreadLoad{partitions: sized(100, 8), batchesPerRequest: 25, recordsPerBatch: 80, secure: true}))
	b.Run("transactions", all.transactions)
	b.Run("share", all.shareGroups)
	b.Run("produce-2000", all.producing(spreadLoad{partitions: many, batchesPerRequest: 100, recordsPerBatch: 5}, 1.5))
	b.Run("produce-unsynced", all.producing(spreadLoad{partitions: many, batchesPerRequest: 100, recordsPerBatch: 5, unsynced: true}, 2))
	b.Run("consume-2000", all.consuming(spreadLoad{partitions: sized(2000, 8), batchesPerRequest: 100, recordsPerBatch: 20}))
}

func BenchmarkDefaultsThreeBrokers(b *testing.B) {
	all := startDefaults(b, 3)
	b.Run("produce-100", all.producing(spreadLoad{partitions: sized(100, 12), batchesPerRequest: 25, recordsPerBatch: 5}, 1.5))
	b.Run("clients", all.clients)
	b.Run("transactions", all.transactions)
	b.Run("share", all.shareGroups)
	b.Run("produce-2000", all.producing(spreadLoad{partitions: sized(2000, 24), batchesPerRequest: 100, recordsPerBatch: 5}, 1.5))
}

// producing returns the benchmark of one load, with a replica on every broker.
func (all *sides) producing(l spreadLoad, target float64) func(*testing.B) {
	return func(b *testing.B) {
		all.compareDefaults(b, "Produce, "+l.describe(all.size), l.contender, l.bareLoop(b, all.size), measure.Metric{Unit: records, Target: target})
	}
}

// BenchmarkRecordCost compares brokerkit with itself at a tenth of the partitions. Each size has a
// broker of its own, and requests of the same shape.
func BenchmarkRecordCost(b *testing.B) {
	at := func(partitions int) measure.Contender {
		c := &brokers{Cluster: rival.Brokerkit(b, rival.Config{Synced: true}), syncs: true}
		return spreadLoad{partitions: partitions, batchesPerRequest: 50, recordsPerBatch: 5}.contender(c)
	}
	fewer := at(sized(200, 4))
	for _, step := range []struct {
		name, label string
		partitions  int
	}{{"2000", "2,000", sized(2000, 8)}, {"20000", "20,000", sized(20_000, 16)}} {
		more := at(step.partitions)
		b.Run(step.name, func(b *testing.B) {
			measure.Compare(b, fmt.Sprintf("Producing one record among %s partitions", step.label),
				measure.Contenders{measure.Ours: more, "a tenth": fewer},
				measure.Metric{Unit: timePerRecord, Cost: true, Target: 1 / 1.5},
				measure.Metric{Unit: cpuPerRecord, Cost: true, Target: 1 / 1.5})
		})
		fewer = more
	}
}
