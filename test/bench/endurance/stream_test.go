package endurance

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/brokerkit/brokerkit/test/internal/proc"
)

const (
	streamTopic      = "stream"
	streamPartitions = 2
)

// stream runs a franz-go producer at 5 MB/s until ctx ends, and a group that reads every
// record. The group's one member is replaced each second, and resumes from its commits.
func stream(ctx context.Context, addr string) (read uint64, err error) {
	var produced uint64
	var failure error
	done := make(chan struct{})
	go func() {
		defer close(done)
		produced, failure = produceStream(ctx, addr)
	}()
	var r streamReader
	for progressed := time.Now(); ; {
		before := r
		if err := r.consume(addr); err != nil {
			return 0, err
		}
		if r != before {
			progressed = time.Now()
		}
		select {
		case <-done:
			if failure != nil || r.next[0]+r.next[1] == produced {
				return produced, failure
			}
			if time.Since(progressed) > proc.Patience {
				return 0, fmt.Errorf("%d records were acknowledged, and %d were read", produced, r.next)
			}
		default:
		}
	}
}

// produceStream numbers each partition's records, and returns how many it sent in all.
func produceStream(ctx context.Context, addr string) (sent uint64, err error) {
	cl, err := kgo.NewClient(kgo.SeedBrokers(addr), kgo.DefaultProduceTopic(streamTopic), kgo.ProducerLinger(0),
		kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerBatchCompression(kgo.NoCompression()))
	if err != nil {
		return 0, err
	}
	defer cl.Close()
	value := make([]byte, 1024)
	for tick := time.Tick(10 * time.Millisecond); err == nil && ctx.Err() == nil; <-tick {
		records := make([]*kgo.Record, 50)
		for i := range records {
			records[i] = &kgo.Record{Partition: int32(sent % streamPartitions), Key: binary.BigEndian.AppendUint64(nil, sent/streamPartitions), Value: value}
			sent++
		}
		patient, cancel := context.WithTimeout(context.Background(), proc.Patience)
		err = cl.ProduceSync(patient, records...).FirstErr()
		cancel()
	}
	return sent, err
}

// A streamReader knows the number that each partition's next record must have.
type streamReader struct{ next [streamPartitions]uint64 }

// consume is one member's life.
func (r *streamReader) consume(addr string) error {
	cl, err := kgo.NewClient(kgo.SeedBrokers(addr), kgo.ConsumerGroup("stream"), kgo.ConsumeTopics(streamTopic), kgo.DisableAutoCommit())
	if err != nil {
		return err
	}
	defer cl.Close()
	life, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	for {
		fetches := cl.PollFetches(life)
		if err := fetches.Err(); errors.Is(err, context.DeadlineExceeded) {
			return nil
		} else if err != nil {
			return err
		}
		for rec := range fetches.RecordsAll() {
			if got, want := binary.BigEndian.Uint64(rec.Key), r.next[rec.Partition]; got != want {
				return fmt.Errorf("partition %d gave record %d, want %d", rec.Partition, got, want)
			}
			r.next[rec.Partition]++
		}
		if err := cl.CommitUncommittedOffsets(context.Background()); err != nil {
			return err
		}
	}
}
