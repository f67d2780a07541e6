package faults

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit/log/record"
	"github.com/brokerkit/brokerkit/test/internal/history"
)

// session is a share session that acquires whatever one broker will give, deposed or not.
type session struct {
	*load
	line   line
	member string
	epoch  int32
	// held has what it has acquired and has yet to acknowledge.
	held map[topicPartition]acquisition
}

// acquisition is one partition's part of an answer.
type acquisition struct {
	ranges   []kmsg.ShareFetchResponseTopicPartitionAcquiredRecord
	delivery history.Event
}

// acquireDirectly runs one session after another on a broker, each under a new member id.
func (l *load) acquireDirectly(n *node) {
	for i := 0; sleep(l.ctx, 100*time.Millisecond); i++ {
		s := &session{load: l, line: line{node: n}, member: fmt.Sprint("session", n.id, ".", i)}
		for err := error(nil); err == nil && l.ctx.Err() == nil; {
			err = s.step()
		}
		s.line.close()
	}
}

// step acquires records, and mostly acknowledges them. After an error the session is unusable.
func (s *session) step() error {
	if err := s.fetch(); err != nil {
		return err
	}
	if len(s.held) == 0 {
		sleep(s.ctx, 50*time.Millisecond)
		return nil
	}
	var deliveries []history.Event
	for _, a := range s.held {
		deliveries = append(deliveries, a.delivery)
	}
	s.work(deliveries)
	switch n := rand.IntN(40); {
	case n == 0:
		return errors.New("it hangs up with its locks held")
	case n == 1 && len(s.owed()) == 0: // the locks expire, which would hold up recovery
		s.held = nil
		return nil
	case n < 6:
		if err := s.renew(); err != nil {
			return err
		}
		s.work(deliveries)
	case n < 20: // the next fetch acknowledges them
		return nil
	}
	return s.acknowledge()
}

// fetch acknowledges what is held, and acquires more.
func (s *session) fetch() error {
	req := &kmsg.ShareFetchRequest{
		Version: 2, GroupID: new(shareGroup), MemberID: &s.member, ShareSessionEpoch: s.nextEpoch(),
		MaxWaitMillis: 100, MinBytes: 1, MaxBytes: 1 << 20, MaxRecords: 200, BatchSize: 20, ShareAcquireMode: int8(rand.IntN(2)),
	}
	for _, shared := range s.sharedStreams() {
		p := kmsg.ShareFetchRequestTopicPartition{Partition: shared.partition}
		for _, batch := range s.held[topicPartition{shared.id, shared.partition}].batches() {
			p.AcknowledgementBatches = append(p.AcknowledgementBatches, kmsg.ShareFetchRequestTopicPartitionAcknowledgementBatch(batch))
		}
		if shared.partition == 0 {
			req.Topics = append(req.Topics, kmsg.ShareFetchRequestTopic{TopicID: shared.id})
		}
		t := &req.Topics[len(req.Topics)-1]
		t.Partitions = append(t.Partitions, p)
	}
	acknowledged, began := s.beginAcknowledging()
	resp, err := ask[*kmsg.ShareFetchResponse](&s.line, req)
	if err != nil {
		return err
	}
	for _, t := range resp.Topics {
		for _, p := range t.Partitions {
			at := topicPartition{t.TopicID, p.Partition}
			if p.AcknowledgeErrorCode == 0 {
				s.recordConfirmed(acknowledged[at].delivery, began)
			}
			if len(p.AcquiredRecords) > 0 {
				err = errors.Join(err, s.hold(at, p, began))
			}
		}
	}
	return errors.Join(err, kerr.ErrorForCode(resp.ErrorCode))
}

func (s *session) nextEpoch() int32 {
	s.epoch++
	return s.epoch - 1
}

// beginAcknowledging returns what was held, and the time.
func (s *session) beginAcknowledging() (map[topicPartition]acquisition, time.Duration) {
	held := s.held
	s.held = map[topicPartition]acquisition{}
	for _, a := range held {
		s.recordAcknowledging(a.delivery)
	}
	return held, s.history.Now()
}

// hold records all that was acquired in a partition, sound or not.
func (s *session) hold(at topicPartition, p kmsg.ShareFetchResponseTopicPartition, began time.Duration) error {
	e := history.Event{Kind: history.Delivered, Log: s.streamAt(at).String(), Client: s.member, Began: began}
	var err error
	if e.Records, err = acquiredRecords(p); err != nil {
		s.record(history.Event{Kind: history.Garbled, Log: e.Log, Client: s.member, Offset: p.AcquiredRecords[0].FirstOffset, Text: err.Error()})
	}
	if len(e.Records) > 0 {
		s.record(e)
	}
	s.held[at] = acquisition{p.AcquiredRecords, e}
	return err
}

// acquiredRecords leaves out markers, and the records of a batch that were not acquired.
func acquiredRecords(p kmsg.ShareFetchResponseTopicPartition) (records []history.Record, err error) {
	for batch, err := range record.Split(p.Records) {
		if err == nil {
			err = batch.CheckCRC()
		}
		if err != nil {
			return records, err
		}
		if batch.Control() {
			continue
		}
		for r, err := range batch.Records(0) {
			if err != nil {
				return records, err
			}
			for _, acquired := range p.AcquiredRecords {
				if acquired.FirstOffset <= r.Offset && r.Offset <= acquired.LastOffset {
					seen := observed(r.Offset, r.Key, r.Value)
					seen.Deliveries = acquired.DeliveryCount
					records = append(records, seen)
				}
			}
		}
	}
	return records, nil
}

type acknowledgementBatch = kmsg.ShareAcknowledgeRequestTopicPartitionAcknowledgementBatch

// batches acknowledges each record as [decide] says, and each offset without one as a gap.
func (a acquisition) batches() (batches []acknowledgementBatch) {
	for _, acquired := range a.ranges {
		types := make([]int8, acquired.LastOffset-acquired.FirstOffset+1)
		for _, r := range a.delivery.Records {
			if acquired.FirstOffset <= r.Offset && r.Offset <= acquired.LastOffset {
				types[r.Offset-acquired.FirstOffset] = int8(decide(r))
			}
		}
		if slices.Min(types) == slices.Max(types) {
			types = types[:1]
		}
		batches = append(batches, acknowledgementBatch{FirstOffset: acquired.FirstOffset, LastOffset: acquired.LastOffset, AcknowledgeTypes: types})
	}
	return batches
}

func (s *session) acknowledgeRequest(batches func(acquisition) []acknowledgementBatch) *kmsg.ShareAcknowledgeRequest {
	req := &kmsg.ShareAcknowledgeRequest{Version: 2, GroupID: new(shareGroup), MemberID: &s.member, ShareSessionEpoch: s.nextEpoch()}
	for at, a := range s.held {
		i := slices.IndexFunc(req.Topics, func(t kmsg.ShareAcknowledgeRequestTopic) bool { return t.TopicID == at.topic })
		if i < 0 {
			i = len(req.Topics)
			req.Topics = append(req.Topics, kmsg.ShareAcknowledgeRequestTopic{TopicID: at.topic})
		}
		p := kmsg.ShareAcknowledgeRequestTopicPartition{Partition: at.partition, AcknowledgementBatches: batches(a)}
		req.Topics[i].Partitions = append(req.Topics[i].Partitions, p)
	}
	return req
}

func (s *session) renew() error {
	req := s.acknowledgeRequest(func(a acquisition) (batches []acknowledgementBatch) {
		for _, r := range a.ranges {
			batches = append(batches, acknowledgementBatch{FirstOffset: r.FirstOffset, LastOffset: r.LastOffset, AcknowledgeTypes: []int8{int8(kgo.AckRenew)}})
		}
		return batches
	})
	req.IsRenewAck = true
	resp, err := ask[*kmsg.ShareAcknowledgeResponse](&s.line, req)
	if err != nil {
		return err
	}
	return kerr.ErrorForCode(resp.ErrorCode)
}

func (s *session) acknowledge() error {
	req := s.acknowledgeRequest(acquisition.batches)
	acknowledged, began := s.beginAcknowledging()
	resp, err := ask[*kmsg.ShareAcknowledgeResponse](&s.line, req)
	if err != nil {
		return err
	}
	for _, t := range resp.Topics {
		for _, p := range t.Partitions {
			if p.ErrorCode == 0 {
				s.recordConfirmed(acknowledged[topicPartition{t.TopicID, p.Partition}].delivery, began)
			}
		}
	}
	return kerr.ErrorForCode(resp.ErrorCode)
}
