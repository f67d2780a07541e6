package server

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit/internal/topicname"
	"github.com/brokerkit/brokerkit/log/record"
	"github.com/brokerkit/brokerkit/replica"
)

// A production is a Produce request that has been appended and awaits its answer.
type production struct {
	response *kmsg.ProduceResponse
	silent   bool // acks=0
	deadline time.Time
	waits    []produceWait
}

type produceWait struct {
	replica.Pending
	result *kmsg.ProduceResponseTopicPartition
}

// produce appends the batches of req, and keeps none of its memory.
func (s *Server) produce(req *kmsg.ProduceRequest) *production {
	resp := req.ResponseKind().(*kmsg.ProduceResponse)
	p := &production{response: resp, silent: req.Acks == 0}
	if req.Acks == -1 {
		// As in Kafka, the timeout covers replication and not the leader's own disk.
		p.deadline = time.Now().Add(millis(req.TimeoutMillis))
	}
	resp.Topics = make([]kmsg.ProduceResponseTopic, len(req.Topics))
	for i := range req.Topics {
		t := &req.Topics[i]
		results := make([]kmsg.ProduceResponseTopicPartition, len(t.Partitions))
		resp.Topics[i] = kmsg.ProduceResponseTopic{Topic: t.Topic, TopicID: t.TopicID, Partitions: results}
		for j, part := range t.Partitions {
			result := &results[j]
			result.Default()
			result.Partition = part.Partition
			pending, err := s.appendBatch(req, partitionRef{t.Topic, t.TopicID, req.Version >= 13, part.Partition}, part.Records)
			if err != nil {
				s.failProduce(result, err)
				continue
			}
			result.BaseOffset, result.LogStartOffset = pending.First, pending.StartOffset
			result.LogAppendTime = unixMillis(pending.AppendTime)
			p.waits = append(p.waits, produceWait{pending, result})
		}
	}
	return p
}

func (s *Server) appendBatch(req *kmsg.ProduceRequest, ref partitionRef, batch []byte) (replica.Pending, error) {
	partition, tp, err := s.partition(ref)
	if err != nil {
		return replica.Pending{}, err
	}
	// Without acks the connection still waits for the leader's disk, which slows a
	// producer that outruns it and lets the next request see the records.
	opts := replica.AppendOptions{Acks: replica.AcksLeader}
	switch {
	case req.Acks < -1 || req.Acks > 1:
		return replica.Pending{}, refuse(kerr.InvalidRequiredAcks, "acks is %d, and must be 0, 1 or -1", req.Acks)
	case tp.Topic == topicname.Offsets:
		return replica.Pending{}, refuse(kerr.InvalidTopicException, "only the group coordinator writes to %s", tp.Topic)
	case len(batch) >= record.HeaderSize && req.Version < 7 && record.Batch(batch).Codec() == record.Zstd:
		return replica.Pending{}, refuse(kerr.UnsupportedCompressionType, "zstd needs Produce version 7")
	case req.Acks == -1:
		opts.Acks = replica.AcksAll
	}
	return partition.Append(batch, opts)
}

func (s *Server) failProduce(result *kmsg.ProduceResponseTopicPartition, err error) {
	result.ErrorCode, result.ErrorMessage = s.explain(err)
	result.BaseOffset, result.LogAppendTime, result.LogStartOffset = -1, -1, -1
	if rejected, ok := errors.AsType[*record.RejectedError](err); ok {
		for _, r := range rejected.Records {
			result.ErrorRecords = append(result.ErrorRecords, kmsg.ProduceResponseTopicPartitionErrorRecord{RelativeOffset: r.Index, ErrorMessage: &r.Reason})
		}
	}
}

func (p *production) ready() bool {
	for i := range p.waits {
		if !p.waits[i].Ready() {
			return false
		}
	}
	return true
}

// acknowledge waits for a production's records to be safe, and answers it.
func (s *Server) acknowledge(ctx context.Context, c *call, out *output) error {
	p := c.produced
	if !p.deadline.IsZero() && !p.ready() {
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadline(ctx, p.deadline)
		defer cancel()
	}
	for _, w := range p.waits {
		if err := w.Wait(ctx); err != nil {
			s.failProduce(w.result, err)
		}
	}
	if p.silent {
		return p.firstFailure()
	}
	if p.response.Version >= 10 {
		s.redirectProducer(p.response)
	}
	return out.add(c.correlationID, p.response)
}

// firstFailure returns an error if any batch failed. Closing the connection is the
// only way to tell a producer that wants no answers.
func (p *production) firstFailure() error {
	for _, t := range p.response.Topics {
		for _, result := range t.Partitions {
			if result.ErrorCode != 0 && result.ErrorCode != kerr.RequestTimedOut.Code {
				return fmt.Errorf("a Produce with acks=0 failed: %s", *result.ErrorMessage)
			}
		}
	}
	return nil
}

// redirectProducer names the leader of each partition that we do not lead (KIP-951).
func (s *Server) redirectProducer(resp *kmsg.ProduceResponse) {
	var to redirection
	for _, t := range resp.Topics {
		for i := range t.Partitions {
			if result := &t.Partitions[i]; result.ErrorCode == kerr.NotLeaderForPartition.Code {
				ref := partitionRef{t.Topic, t.TopicID, resp.Version >= 13, result.Partition}
				result.CurrentLeader.LeaderID, result.CurrentLeader.LeaderEpoch = to.leaderOf(s.Node.Metadata(), ref)
			}
		}
	}
	for _, b := range to.brokers {
		resp.Brokers = append(resp.Brokers, kmsg.ProduceResponseBroker(b))
	}
}

// producerIDTimeout bounds the wait for the controller, for the request has no timeout of its own.
const producerIDTimeout = 10 * time.Second

func (s *Server) initProducerID(ctx context.Context, _ caller, req *kmsg.InitProducerIDRequest, resp *kmsg.InitProducerIDResponse) {
	resp.ProducerID, resp.ProducerEpoch = -1, -1
	switch id := req.TransactionalID; {
	case (req.ProducerID == -1) != (req.ProducerEpoch == -1), id != nil && *id == "":
		resp.ErrorCode = kerr.InvalidRequest.Code
		return
	case id != nil:
		// Of the codes that every client gives up on, this one names transactions.
		resp.ErrorCode = kerr.TransactionalIDAuthorizationFailed.Code
		return
	}
	ctx, cancel := context.WithTimeout(ctx, producerIDTimeout)
	defer cancel()
	id, err := s.Node.NextProducerID(ctx)
	if err != nil {
		resp.ErrorCode = kerr.CoordinatorLoadInProgress.Code // which clients retry
		return
	}
	resp.ProducerID, resp.ProducerEpoch = id, 0
}
