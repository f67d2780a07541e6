package traffic

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/brokerkit/brokerkit/log/record"
	"github.com/brokerkit/brokerkit/test/internal/measure"
)

const (
	megabytes = "MB/s"
	records   = "records/s"
	cpuPerGB  = "CPU s/GB"
	resident  = "resident MB"
)

// A load is producers that each send one batch over and over, with acks=all.
type load struct {
	layout
	producers, inFlight int
	batch               record.Batch
}

// contender runs the load on a new topic, and then reads it all back.
func (l load) contender(s side) measure.Contender {
	return func(b *testing.B) measure.Sample {
		t := s.newTopic(b, l.layout)
		defer t.remove()
		l.prime(b, t)
		touchMemory(b, 1<<30)
		cpu, began := t.cpu(), time.Now()
		acked := l.run(b, t, runTime())
		elapsed, cpu := time.Since(began).Seconds(), t.cpu()-cpu

		var batches float64
		for partition, n := range acked {
			batches += float64(n)
			l.verify(b, t, int32(partition), 1+n)
		}
		size := batches * float64(len(l.batch))
		sample := measure.Sample{
			megabytes: size / 1e6 / elapsed,
			records:   batches * float64(l.batch.Count()) / elapsed,
			cpuPerGB:  cpu.Seconds() / (size / 1e9),
		}
		if t.resident != nil {
			sample[resident] = float64(t.resident()) / 1e6
		}
		return sample
	}
}

// touchMemory uses and frees as much memory as a run will cache. A virtual machine may give
// free pages back to its host, and a run would then time the host's faults.
func touchMemory(b *testing.B, size int) {
	if testing.Short() {
		return
	}
	pages, err := unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
	require.NoError(b, err)
	for i := 0; i < len(pages); i += os.Getpagesize() {
		pages[i] = 1
	}
	require.NoError(b, unix.Munmap(pages))
}

// prime sends each partition a batch. Kafka's followers may take a second to start on a new topic.
func (l load) prime(b *testing.B, t topic) {
	for p := range int32(l.partitions) {
		c := t.connect(b, p, l.batch)
		require.NoError(b, errors.Join(c.sendProduce(), c.awaitAck(), c.Close()))
	}
}

// run returns the number of batches that each partition acknowledged.
func (l load) run(b *testing.B, t topic, length time.Duration) []int64 {
	var stop atomic.Bool
	var running sync.WaitGroup
	acked, errs := make([]int64, l.partitions), make([]error, l.producers)
	defer time.AfterFunc(length, func() { stop.Store(true) }).Stop()
	for i := range l.producers {
		partition := i % l.partitions
		c := t.connect(b, int32(partition), l.batch)
		running.Go(func() {
			defer c.Close()
			var n int64
			n, errs[i] = c.produceWhile(func(sent int64) bool { return sent == 0 || !stop.Load() }, l.inFlight)
			atomic.AddInt64(&acked[partition], n)
		})
	}
	running.Wait()
	require.NoError(b, errors.Join(errs...))
	return acked
}

func (c *client) produceWhile(more func(sent int64) bool, window int) (acked int64, err error) {
	for sent := int64(0); err == nil; {
		switch {
		case sent-acked < int64(window) && more(sent):
			sent, err = sent+1, c.sendProduce()
		case acked < sent:
			acked, err = acked+1, c.awaitAck()
		default:
			return acked, nil
		}
	}
	return 0, err
}

func (l load) verify(b *testing.B, t topic, partition int32, batches int64) {
	c := t.connect(b, partition, nil)
	defer c.Close()
	require.NoError(b, c.read(batches*int64(l.batch.Count()), func(got record.Batch) error {
		if !bytes.Equal(got[record.HeaderSize:], l.batch[record.HeaderSize:]) {
			return errors.New("a batch came back with other records")
		}
		return nil
	}))
}

// stream is four producers, each with a partition, that keep their connections full.
func stream(b *testing.B, replicas int, synced bool, size int) load {
	return load{layout{partitions: 4, replicas: replicas, synced: synced}, 4, inFlight, fullBatch(b, size)}
}

func (all *sides) produce(b *testing.B) {
	eachSize(b, "unsynced/", func(b *testing.B, size int, label string) {
		all.compare(b, "Produce, unsynced, "+label, all.contenders(stream(b, 1, false, size).contender),
			measure.Metric{Unit: megabytes, Target: 1.5},
			measure.Metric{Unit: cpuPerGB, Cost: true, Target: 2},
			measure.Metric{Unit: resident, Cost: true, Target: 10})
	})
	eachSize(b, "synced/", func(b *testing.B, size int, label string) {
		singly := load{layout{partitions: 1, replicas: 1, synced: true}, 16, 1, encodeBatch(b, 1, size)}
		all.compare(b, "Produce, synced, 16 producers of single records, "+label, all.contenders(singly.contender),
			measure.Metric{Unit: records, Target: 3})
	})
}

func (all *sides) produceReplicated(b *testing.B) {
	for _, synced := range []bool{false, true} {
		eachSize(b, policy(synced)+"/", func(b *testing.B, size int, label string) {
			all.compare(b, fmt.Sprintf("Produce, three replicas, %s, %s", policy(synced), label), all.contenders(stream(b, 3, synced, size).contender),
				measure.Metric{Unit: megabytes, Target: 1.5},
				measure.Metric{Unit: cpuPerGB, Cost: true})
		})
	}
}
