package traffic

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/log/record"
	"github.com/brokerkit/brokerkit/test/internal/measure"
)

const (
	commits       = "commits/s"
	cpuPerCommit  = "CPU µs/commit"
	txnPartitions = 4
	readCommitted = 1 // an isolation level
)

func (all *sides) transactions(b *testing.B) {
	where := map[int]string{1: "one broker", 3: "three replicas"}[all.size]
	for _, row := range []struct {
		label     string
		producers int
	}{{"one producer", 1}, {"64 producers", sized(64, 3)}} {
		b.Run(fmt.Sprint("producers=", row.producers), func(b *testing.B) {
			work := fmt.Sprintf("Transactions over four partitions, %s, %s", row.label, where)
			all.compareDefaults(b, work, committing(row.producers), nil, measure.Metric{Unit: commits, Target: 2}, measure.Metric{Unit: cpuPerCommit, Cost: true})
		})
	}
	if all.size == 1 {
		b.Run("read-committed", all.ours.readCommitted)
	}
}

// committing has each producer commit one transaction after another, with a record of 100 bytes
// for each partition. Afterwards a committed reader must find every record and every marker.
func committing(producers int) func(*brokers) measure.Contender {
	return func(c *brokers) measure.Contender {
		return func(b *testing.B) measure.Sample {
			t := c.newTopic(b, layout{partitions: txnPartitions, replicas: len(c.Addrs()), synced: c.syncs})
			defer t.remove()
			recs := []record.Record{{Value: make([]byte, 100)}}
			all := make([]*txnProducer, producers)
			for i := range all {
				all[i] = c.newTxnProducer(b, fmt.Sprint("producer-", i), t)
				defer all[i].close()
			}
			// The first transaction also opens files and connections.
			total := sumOf(b, producers, func(i int) (int64, error) { return 1, all[i].transact(recs, true) })
			sample := c.measured(b, func() int64 {
				end := time.Now().Add(sampleTime())
				count := sumOf(b, producers, func(i int) (count int64, err error) {
					for ; err == nil && (count == 0 || time.Now().Before(end)); count++ {
						err = all[i].transact(recs, true)
					}
					return count, err
				})
				total += count
				return count
			})
			t.verifyCommitted(b, total)
			return measure.Sample{commits: sample[records], cpuPerCommit: sample[cpuPerRecord]}
		}
	}
}

func (t topic) verifyCommitted(b *testing.B, transactions int64) {
	for partition := range int32(txnPartitions) {
		reader := t.connect(b, partition, nil)
		reader.fetchRequest.IsolationLevel = readCommitted
		var committed int64
		err := reader.read(2*transactions, func(batch record.Batch) error {
			if marker, ok := batch.Marker(); ok && marker.Commit {
				committed++
			}
			return nil
		})
		require.NoError(b, errors.Join(err, reader.Close()))
		require.Equal(b, transactions, committed)
	}
}

// readCommitted compares brokerkit with itself, on partitions in which each full batch is a
// transaction, and every tenth is aborted.
func (c *brokers) readCommitted(b *testing.B) {
	const recordBytes, abortEvery = 100, 10
	l := newBacklog(b, txnPartitions, recordBytes)
	t := c.newTopic(b, layout{partitions: txnPartitions, replicas: 1, synced: c.syncs})
	defer t.remove()
	recs := make([]record.Record, l.batch.Count())
	for i := range recs {
		recs[i].Value = make([]byte, recordBytes)
	}
	producer := c.newTxnProducer(b, "filler", t)
	defer producer.close()
	for i := range l.batches {
		require.NoError(b, producer.transact(recs, i%abortEvery != 0))
	}
	end := int64(l.batches * (len(recs) + 1))

	at := func(isolation int8) measure.Contender {
		return func(b *testing.B) measure.Sample {
			return l.time(b, func(partition int) (size int, err error) {
				reader := t.connect(b, int32(partition), nil)
				defer reader.Close()
				reader.fetchRequest.IsolationLevel = isolation
				for pass := 0; pass < passes && err == nil; pass++ {
					err = reader.read(end, func(batch record.Batch) error {
						if batch.Count() > 1 { // and so not a marker
							size += len(batch)
						}
						return nil
					})
				}
				return size, err
			})
		}
	}
	at(readCommitted)(b) // which waits for the last marker
	measure.Compare(b, "Consume with read_committed, a tenth of the transactions aborted",
		measure.Contenders{measure.Ours: at(readCommitted), "read_uncommitted": at(0)},
		measure.Metric{Unit: megabytes, Target: 0.95})
}
