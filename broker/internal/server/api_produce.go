package server

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker/internal/schema"
	"github.com/brokerkit/brokerkit/internal/fetchtag"
	"github.com/brokerkit/brokerkit/internal/importwire"
	"github.com/brokerkit/brokerkit/internal/settings"
	"github.com/brokerkit/brokerkit/internal/topicname"
	"github.com/brokerkit/brokerkit/log"
	"github.com/brokerkit/brokerkit/log/record"
	"github.com/brokerkit/brokerkit/replica"
)

// Produce, versions 3 to 13.
//
// It appends one batch to each partition. It is served in two halves: the connection's reader
// appends with [Server.appendProduce], and [Server.completeProduce] then waits for the acks and
// answers.
//
//   - KIP-98: idempotent and transactional producers.
//   - KIP-110: zstd, from version 7.
//   - KIP-467: errors for single records, from version 8.
//   - KIP-951: the new leader in an error, from version 10.
//   - KIP-890: TRANSACTION_ABORTABLE from version 11, and partitions that join their transaction
//     unasked from version 12. See api_produce_transaction.go.
//   - KIP-516: topic ids, from version 13.
//   - Several batches for one partition, which Kafka lacks: see [fetchtag.AllowRepeats].
//   - Conditional batches, which Kafka lacks: see api_produce_condition.go.
var produceAPI = api{
	key:        kmsg.Produce.Int16(),
	minVersion: 3,
	maxVersion: 13,
	layout:     schema.ParseLayout("s 6 [ s@-12 16@13- [ 4 b ] ]"),
	items:      schema.Partitions(),
	access:     checkedByHandler,
	// As in Kafka. librdkafka before 2.11.1 stops compressing unless it sees version 0.
	advertiseVersionZero: true,
	cancelOnDisconnect:   true,
	waitsBriefly:         func(c *call) bool { return c.produce != nil && c.produce.ready() },
	serve:                (*Server).completeProduce,
}

// A delayedProduce is a Produce request that has been appended, and waits for its acks.
type delayedProduce struct {
	response   *kmsg.ProduceResponse
	noResponse bool      // acks=0
	deadline   time.Time // zero unless acks=all
	waits      []produceWait
	// expanded counts against [maxExpansionBytes].
	expanded int64
	// retryCause is set if a limit kept a batch out of its log, and the producer must send it again.
	retryCause error
	enrolled   enrollments
}

// A produceWait is one appended batch, and the place in the response for its outcome.
type produceWait struct {
	replica.Pending
	result *kmsg.ProduceResponseTopicPartition
}

// appendProduce appends the batches of req, and keeps none of its memory.
func (s *Server) appendProduce(ctx context.Context, from caller, req *kmsg.ProduceRequest) *delayedProduce {
	from.memory.Account().BeginWork()
	defer from.memory.Account().EndWork()
	if _, isImport := importwire.Field(&req.UnknownTags); isImport {
		return s.appendImported(ctx, from, req)
	}
	resp := req.ResponseKind().(*kmsg.ProduceResponse)
	p := &delayedProduce{response: resp, noResponse: req.Acks == 0}
	if req.Acks == -1 {
		p.deadline = time.Now().Add(millis(req.TimeoutMillis))
	}
	if isTransactional(req) || !fetchtag.AllowsRepeats(req) {
		dropSuperseded(req)
	}
	var refusal error
	if overQuota := from.usage.produceRefusal(); overQuota != nil {
		refusal = p.askToRetry(overQuota)
	} else if isTransactional(req) {
		from.usage.stopWork() // it may wait for the coordinator
		p.enrolled, refusal = s.enroll(ctx, from, req)
		from.usage.startWork()
	}
	resp.Topics = make([]kmsg.ProduceResponseTopic, 0, len(req.Topics))
	for i := range req.Topics {
		t := &req.Topics[i]
		if len(t.Partitions) == 0 {
			continue
		}
		results := make([]kmsg.ProduceResponseTopicPartition, len(t.Partitions))
		resp.Topics = append(resp.Topics, kmsg.ProduceResponseTopic{Topic: t.Topic, TopicID: t.TopicID, Partitions: results})
		for j := range t.Partitions {
			part := &t.Partitions[j]
			result := &results[j]
			result.Default()
			result.Partition = part.Partition
			if refusal != nil {
				s.failProduce(result, refusal)
				continue
			}
			ref := refOf(req, t, part.Partition)
			if pending, ok := s.appendBatch(ctx, from, p, req, ref, part, result); ok {
				p.waits = append(p.waits, produceWait{pending, result})
			}
		}
	}
	return p
}

// dropSuperseded keeps, as Kafka does, only the last batch for each partition.
func dropSuperseded(req *kmsg.ProduceRequest) {
	if len(req.Topics) == 0 || len(req.Topics) == 1 && len(req.Topics[0].Partitions) == 1 {
		return
	}
	seen := make(map[partitionRef]bool, len(req.Topics[0].Partitions))
	for i := range slices.Backward(req.Topics) {
		t := &req.Topics[i]
		kept := len(t.Partitions)
		for _, part := range slices.Backward(t.Partitions) {
			if ref := (partitionRef{topic: t.Topic, topicID: t.TopicID, partition: part.Partition}); !seen[ref] {
				kept--
				seen[ref] = true
				t.Partitions[kept] = part
			}
		}
		t.Partitions = t.Partitions[kept:]
	}
}

// appendBatch fills in the result, and reports whether the batch has an outcome to wait for.
func (s *Server) appendBatch(ctx context.Context, from caller, p *delayedProduce, req *kmsg.ProduceRequest, ref partitionRef, part *kmsg.ProduceRequestTopicPartition, result *kmsg.ProduceResponseTopicPartition) (replica.Pending, bool) {
	batch := part.Records
	enrolled := p.enrolled[ref]
	if enrolled.err != nil {
		s.failProduce(result, enrolled.err)
		return replica.Pending{}, false
	}
	partition, tp, err := s.partitionFor(ctx, from, brokerkit.OpWrite, ref)
	if err == nil {
		err = s.checkProduce(req, tp.Topic, batch)
	}
	var condition *replica.Condition
	if err == nil {
		condition, err = s.conditionOf(ctx, from, tp.Topic, part)
	}
	if err != nil {
		s.failProduce(result, err)
		return replica.Pending{}, false
	}
	// With acks=0 the connection still waits for the leader's disk, which slows a
	// producer that outruns it and lets the next request see the records.
	opts := replica.AppendOptions{
		Acks: replica.AcksLeader, Verification: enrolled.verification, EpochPerTransaction: usesEpochPerTransaction(req),
		TopicPartitions: s.partitionCount(tp.Topic), If: condition,
	}
	if req.Acks == -1 {
		opts.Acks = replica.AcksAll
	}
	pending, err := p.append(s, from.memory.Account(), partition, batch, opts)
	if errors.Is(err, log.ErrTooManyProducers) {
		err = p.askToRetry(err)
	}
	if err != nil {
		s.failProduce(result, err)
		if !from.memory.TrySpend(entryCost * int64(len(result.ErrorRecords))) {
			result.ErrorRecords = nil
		}
		// Kafka hears from the coordinator that a transactional producer is fenced, before it looks at the log.
		fenced := p.enrolled != nil && errors.Is(err, log.ErrProducerEpoch)
		if slices.Contains(codesWithLogStart, result.ErrorCode) && isOneBatch(batch) && !fenced {
			result.LogStartOffset = partition.Status().Start
		}
		return pending, false
	}
	if conflicts := pending.First < 0; !conflicts && !pending.Duplicate {
		s.counters.producedBytes.Add(int64(len(batch)))
		s.counters.producedRecords.Add(pending.Last - pending.First + 1)
	}
	result.BaseOffset = pending.First
	result.LogStartOffset = pending.StartOffset
	result.LogAppendTime = unixMillis(pending.AppendTime)
	return pending, true
}

func (s *Server) checkProduce(req *kmsg.ProduceRequest, topic string, batch []byte) error {
	switch {
	case req.Acks < -1 || req.Acks > 1:
		return refuse(kerr.InvalidRequiredAcks, "acks is %d, and must be 0, 1 or -1", req.Acks)
	case topicname.IsInternal(topic):
		return refuse(kerr.InvalidTopicException, "only a coordinator writes to %s", topic)
	case len(batch) >= record.HeaderSize && req.Version < 7 && record.Batch(batch).Codec() == record.Zstd:
		return refuse(kerr.UnsupportedCompressionType, "zstd needs Produce version 7")
	case len(batch) <= settings.MinSegmentBytes:
		return nil
	}
	// A batch over max.message.bytes has an error of its own, which comes first.
	md := s.Node.Metadata()
	if t, ok := md.Topic(topic); ok && len(batch) <= s.maxMessageBytes(topic) {
		if limit := settings.SegmentBytes(t.Settings, s.brokerLayers(md)...); int64(len(batch)) > limit {
			return refuse(kerr.RecordListTooLarge, "the batch has %d bytes, and segment.bytes is %d", len(batch), limit)
		}
	}
	return nil
}

func (s *Server) maxMessageBytes(topic string) int {
	md := s.Node.Metadata()
	var overrides map[string]string
	if t, ok := md.Topic(topic); ok {
		overrides = t.Settings
	}
	return settings.MaxMessageBytes(overrides, s.brokerLayers(md)...)
}

// codesWithLogStart lists the errors that, for a well-framed batch, come with the log start offset.
// By it a producer can tell whether its earlier records were deleted.
var codesWithLogStart = []int16{
	kerr.InvalidRecord.Code, kerr.InvalidTimestamp.Code, kerr.NotEnoughReplicas.Code,
	kerr.OutOfOrderSequenceNumber.Code, kerr.InvalidProducerEpoch.Code, kerr.InvalidTxnState.Code,
}

// isOneBatch reports whether data holds exactly one whole batch, going by lengths and the magic byte alone.
func isOneBatch(data []byte) bool {
	const magicAt, magic = 16, 2
	isWhole := func(b record.Batch) bool {
		return len(b) >= record.HeaderSize && b[magicAt] == magic && b.Size() >= record.HeaderSize && b.Size() <= len(b)
	}
	return isWhole(data) && !isWhole(data[record.Batch(data).Size():])
}

func (s *Server) failProduce(result *kmsg.ProduceResponseTopicPartition, err error) {
	result.ErrorCode, result.ErrorMessage = s.errorCodeAndMessage(err)
	result.BaseOffset = -1
	result.LogAppendTime = -1
	result.LogStartOffset = -1
	if conflict, ok := errors.AsType[*log.ConflictError](err); ok {
		fetchtag.SetConflict(result, conflict.Actual)
	}
	if rejected, ok := errors.AsType[*record.RejectedError](err); ok {
		for _, r := range rejected.Records {
			result.ErrorRecords = append(result.ErrorRecords, kmsg.ProduceResponseTopicPartitionErrorRecord{RelativeOffset: r.Index, ErrorMessage: &r.Reason})
		}
	}
}

// askToRetry returns the error for a batch that must be sent again. The connection closes after
// the response; see [conn.answerAndClose].
func (p *delayedProduce) askToRetry(cause error) error {
	p.retryCause = cause
	return refuse(kerr.RequestTimedOut, "%v; send this batch again", cause)
}

// ready reports whether the request can be answered without waiting.
func (p *delayedProduce) ready() bool {
	for i := range p.waits {
		if !p.waits[i].Ready() {
			return false
		}
	}
	return true
}

// completeProduce waits for the acks of a Produce that has been appended, and answers it.
func (s *Server) completeProduce(ctx context.Context, c *call, out *output) error {
	c.memory.Account().BeginWork()
	defer c.memory.Account().EndWork()
	p := c.produce
	timed := ctx
	if !p.deadline.IsZero() && !p.ready() {
		var cancel context.CancelFunc
		timed, cancel = context.WithDeadline(ctx, p.deadline)
		defer cancel()
	}
	for _, w := range p.waits {
		if err := w.wait(ctx, timed); err != nil {
			s.failProduce(w.result, err)
		}
	}
	if p.noResponse {
		return p.firstFailure()
	}
	if p.response.Version >= 10 {
		s.redirectProducer(c.caller, p.response)
	}
	return out.add(c.correlationID, p.response)
}

// wait waits for the followers until timed ends. As in Kafka, that timeout does not cover
// the leader's own disk, so a partition with one replica never times out.
func (w produceWait) wait(ctx, timed context.Context) error {
	err := w.Wait(timed)
	if !errors.Is(err, context.DeadlineExceeded) {
		return err
	}
	if err := w.WaitLeader(ctx); err != nil {
		return err
	}
	return w.Wait(timed)
}

// firstFailure returns an error if any batch failed. Closing the connection is the
// only way to tell a producer with acks=0.
func (p *delayedProduce) firstFailure() error {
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
func (s *Server) redirectProducer(from caller, resp *kmsg.ProduceResponse) {
	to := leaderHints{from: from}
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
