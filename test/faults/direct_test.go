package faults

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit/log/record"
	"github.com/brokerkit/brokerkit/test/internal/history"
)

// writer is an idempotent producer that names its topic by id, writes to whichever
// broker will take the batch, and often acts as if an answer had been lost.
type writer struct {
	*load
	line     line
	stream   *stream
	producer record.Producer
}

func (l *load) writeDirectly(s *stream) {
	w := &writer{load: l, line: line{node: l.nodes[0]}, stream: s}
	defer close(s.written)
	defer w.line.close()
	if !w.insist(w.identify) {
		return
	}
	name := fmt.Sprint("direct", w.producer.ID)
	var last func() error
	for sleep(l.writes, 150*time.Millisecond) && !s.retiring.Load() {
		var records []history.Record
		for i := range 1 + rand.IntN(3) {
			records = append(records, compose(name, int(w.producer.Sequence)+i))
		}
		l.record(history.Event{Kind: history.Sent, Log: s.String(), Client: name, Records: records})
		send, leader := w.prepare(name, records), w.line.node
		if !w.insist(send) {
			return
		}
		// A new leader must know the batch before, which it has only as a copy.
		if last != nil && (w.line.node != leader || rand.IntN(8) == 0) {
			_ = last() // what matters is the offsets, if it gives any
		}
		last = send
	}
}

// insist tries each broker in turn. It reports false if the stream or the run ends first.
func (w *writer) insist(try func() error) bool {
	for try() != nil {
		if w.turn(&w.line); !sleep(w.ctx, 40*time.Millisecond) || w.stream.deleted.Load() {
			return false
		}
	}
	return true
}

func (w *writer) identify() (err error) {
	w.producer, err = w.newProducer(&w.line)
	return err
}

func (l *load) newProducer(conn *line) (record.Producer, error) {
	resp, err := ask[*kmsg.InitProducerIDResponse](conn, &kmsg.InitProducerIDRequest{Version: 2})
	if err == nil {
		err = kerr.ErrorForCode(resp.ErrorCode)
	}
	if err != nil {
		return record.Producer{}, err
	}
	l.record(history.Event{Kind: history.Issued, Client: fmt.Sprint("a client of broker ", conn.node.id), Producer: resp.ProducerID, Epoch: resp.ProducerEpoch})
	return record.Producer{ID: resp.ProducerID, Epoch: resp.ProducerEpoch}, nil
}

// collectIDs keeps asking one broker for producer ids, and uses none, so that no log has them.
func (l *load) collectIDs(n *node) {
	conn := line{node: n}
	defer conn.close()
	for sleep(l.ctx, 200*time.Millisecond) {
		_, _ = l.newProducer(&conn) // what matters is the ids, if it gives any
	}
}

// prepare makes the next batch, and returns a function that sends it once.
func (w *writer) prepare(name string, records []history.Record) func() error {
	var recs []record.Record
	for _, r := range records {
		recs = append(recs, record.Record{Key: []byte(r.Key), Value: pad(r.Value)})
	}
	batch, err := record.AppendBatch(nil, record.BatchOptions{DefaultTime: time.Now(), Producer: &w.producer}, recs...)
	if err != nil {
		w.fail(err)
	}
	w.producer.Sequence += int32(len(recs))
	s := w.stream
	return func() error {
		first, err := produceBatch(&w.line, s.id, s.partition, batch)
		if err != nil {
			return err
		}
		for i := range records {
			records[i].Offset = first + int64(i)
		}
		w.record(history.Event{Kind: history.Acked, Log: s.String(), Client: name, Records: records})
		s.tip.Store(first)
		return nil
	}
}

func produceBatch(conn *line, topicID [16]byte, partition int32, batch []byte) (first int64, err error) {
	resp, err := ask[*kmsg.ProduceResponse](conn, &kmsg.ProduceRequest{Version: 13, Acks: -1, TimeoutMillis: 2000, Topics: []kmsg.ProduceRequestTopic{
		{TopicID: topicID, Partitions: []kmsg.ProduceRequestTopicPartition{{Partition: partition, Records: batch}}},
	}})
	if err != nil {
		return 0, err
	}
	answer := resp.Topics[0].Partitions[0]
	return answer.BaseOffset, kerr.ErrorForCode(answer.ErrorCode)
}

// overlap is how many records a witness reads again.
const overlap = 100

// witness reads whatever one broker will serve, deposed or not. When the broker comes to
// lead a partition, it reads again what others served last.
func (l *load) witness(n *node) {
	conn, next := line{node: n}, map[*stream]int64{}
	defer conn.close()
	for sleep(l.ctx, 50*time.Millisecond) {
		streams := slices.DeleteFunc(l.live(), func(s *stream) bool { return !s.policy.Plain() })
		for _, s := range streams {
			next[s] = max(next[s], s.floor.Load())
		}
		answers, err := fetch(&conn, next, streams...)
		if err != nil {
			continue
		}
		for s, answer := range answers {
			switch answer.ErrorCode {
			case 0:
				next[s] = l.recordRead(fmt.Sprint("witness", n.id), s, next[s], answer.RecordBatches)
			case kerr.OffsetOutOfRange.Code:
				next[s] = s.tip.Load()
			default:
				next[s] = max(0, s.tip.Load()-overlap)
			}
		}
	}
}

// recordRead enters all that a client was sent in the history, sound or not, and returns
// the offset to go on from.
func (l *load) recordRead(client string, s *stream, from int64, batches []byte) int64 {
	records, next, err := decode(s, batches, from)
	if len(records) > 0 {
		l.record(history.Event{Kind: history.Read, Log: s.String(), Client: client, Offset: from, Records: records})
	}
	if err != nil {
		l.record(history.Event{Kind: history.Garbled, Log: s.String(), Client: client, Offset: next, Text: err.Error()})
	}
	return next
}

// awaitRead asks each broker in turn until one serves an offset, or has deleted it.
func (l *load) awaitRead(s *stream, offset int64) error {
	return l.await(fmt.Sprintf("a read of %v at %d", s, offset), func(context.Context) (errs error) {
		for _, n := range l.nodes {
			conn := line{node: n}
			answers, err := fetch(&conn, map[*stream]int64{s: offset}, s)
			conn.close()
			answer := answers[s]
			next := l.recordRead(fmt.Sprint("reader", n.id), s, offset, answer.RecordBatches)
			if next > offset || s.policy.Retention > 0 && answer.ErrorCode == kerr.OffsetOutOfRange.Code {
				return nil
			}
			errs = errors.Join(errs, fmt.Errorf("broker %d sent nothing: %w", n.id, cmp.Or(err, kerr.ErrorForCode(answer.ErrorCode), io.EOF)))
		}
		return errs
	})
}

// fetch asks for streams from the given offsets, without waiting.
func fetch(conn *line, from map[*stream]int64, streams ...*stream) (map[*stream]kmsg.FetchResponseTopicPartition, error) {
	req := kmsg.NewPtrFetchRequest()
	req.Version, req.MaxWaitMillis, req.SessionEpoch = 13, 0, -1
	for _, s := range streams {
		p := kmsg.NewFetchRequestTopicPartition()
		p.Partition, p.FetchOffset, p.PartitionMaxBytes = s.partition, from[s], 1<<20
		req.Topics = append(req.Topics, kmsg.FetchRequestTopic{TopicID: s.id, Partitions: []kmsg.FetchRequestTopicPartition{p}})
	}
	resp, err := ask[*kmsg.FetchResponse](conn, req)
	if err != nil {
		return nil, err
	}
	answers := map[*stream]kmsg.FetchResponseTopicPartition{}
	for _, t := range resp.Topics {
		for _, p := range t.Partitions {
			i := slices.IndexFunc(streams, func(s *stream) bool { return s.id == t.TopicID && s.partition == p.Partition })
			answers[streams[i]] = p
		}
	}
	return answers, kerr.ErrorForCode(resp.ErrorCode)
}

// Where a batch has its checksum, which covers all that follows.
const crcStart, crcEnd = 17, 21

// decode returns the records from an offset on, up to any damage, and where to go on from.
func decode(s *stream, batches []byte, from int64) (records []history.Record, next int64, err error) {
	next = from
	for batch, err := range record.Split(batches) {
		if err == nil {
			err = batch.CheckCRC()
		}
		if err != nil {
			return records, next, err
		}
		// Replicas compact at their own pace, so only the epoch of such a batch is the same on all.
		digest := fmt.Sprint(batch.LeaderEpoch())
		if !s.policy.Compacted && s.policy.Plain() {
			digest += fmt.Sprintf("/%x", []byte(batch[crcStart:crcEnd]))
		}
		for r, err := range batch.Records(0) {
			if err != nil {
				return records, next, errors.Join(err, fmt.Errorf("in the batch at %d", batch.BaseOffset()))
			}
			if seen := observed(r.Offset, r.Key, r.Value); r.Offset >= from {
				seen.Batch = digest
				records = append(records, seen)
			}
		}
		next = max(next, batch.LastOffset()+1)
	}
	return records, next, nil
}
