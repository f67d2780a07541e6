package broker

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/coordinator"
)

// maxPartitionsPerRequest keeps one request of a transaction within a broker's limits.
const maxPartitionsPerRequest = 256

// write adds a buffer's records and offsets to the open transaction. The brokers that get them add
// the partitions to the transaction themselves.
func (s *txSession) write(ctx context.Context, buf *txBuffer) error {
	rounds, err := buf.encode(s.producer, s.sequences)
	if err != nil {
		return err
	}
	writing, ctx := errgroup.WithContext(ctx)
	writing.Go(func() error {
		for _, round := range rounds {
			if err := s.writeRound(ctx, round); err != nil {
				return err
			}
		}
		return nil
	})
	writing.Go(func() error {
		for _, d := range buf.deliveries {
			if err := d.send(ctx, s); err != nil {
				return err
			}
		}
		for who, offsets := range buf.offsets {
			offsetOf := func(in topicIDPartition) groupOffset { return withoutEpoch(offsets[in]) }
			for partitions := range slices.Chunk(slices.Collect(maps.Keys(offsets)), maxPartitionsPerRequest) {
				if err := s.retry(ctx, func() (bool, error) { return s.sendOffsets(ctx, who, partitions, offsetOf) }); err != nil {
					return fmt.Errorf("commit the offsets of group %q: %w", who.Group, err)
				}
			}
		}
		return nil
	})
	return writing.Wait()
}

// writeRound writes batches that are for different partitions. Those with the same leader share a
// request, and so one call to the coordinator. A leader recognises a batch that is sent again.
func (s *txSession) writeRound(ctx context.Context, unwritten []txBatch) error {
	return s.retry(ctx, func() (again bool, err error) {
		errs := make([]error, len(unwritten))
		var sending sync.WaitGroup
		for _, r := range s.groupByLeader(unwritten, errs) {
			sending.Go(func() { s.sendBatches(ctx, r, unwritten, errs) })
		}
		sending.Wait()

		var failed []txBatch
		for i, cause := range errs {
			if cause == nil {
				continue
			}
			failed = append(failed, unwritten[i])
			err = fmt.Errorf("produce to %s: %w", unwritten[i].to.TopicPartition, cause)
			if !isTransient(cause) || errors.Is(cause, controller.ErrUnknownTopic) {
				return false, err
			}
		}
		unwritten = failed
		return err != nil, err
	})
}

// A leaderBatches lists the batches of one Produce request, by their indexes in the round.
type leaderBatches struct {
	leader  controller.Broker
	indexes []int
	bytes   int
}

// groupByLeader divides a round into requests. It sets the error of each batch that has no leader.
func (s *txSession) groupByLeader(round []txBatch, errs []error) (requests []*leaderBatches) {
	const partitionOverhead = 32
	filling := map[brokerkit.BrokerID]*leaderBatches{}
	for i, batch := range round {
		leader, err := s.leaderOf(batch.to)
		if err != nil {
			errs[i] = err
			continue
		}
		size := len(batch.bytes) + partitionOverhead
		r := filling[leader.ID]
		if r == nil || len(r.indexes) == maxPartitionsPerRequest || r.bytes+size > s.broker.producer.maxBatchBytes {
			r = &leaderBatches{leader: leader}
			filling[leader.ID] = r
			requests = append(requests, r)
		}
		r.indexes = append(r.indexes, i)
		r.bytes += size
	}
	return requests
}

// sendBatches sends one request, and sets the error of each of its batches that is not written.
func (s *txSession) sendBatches(ctx context.Context, r *leaderBatches, round []txBatch, errs []error) {
	req := kmsg.NewPtrProduceRequest() // the client sets acks=all
	req.TransactionID = &s.id
	topics := map[brokerkit.TopicID]int{} // where each is in the request
	for _, i := range r.indexes {
		to := round[i].to
		if _, listed := topics[to.id]; !listed {
			topics[to.id] = len(req.Topics)
			req.Topics = append(req.Topics, kmsg.ProduceRequestTopic{Topic: to.Topic, TopicID: to.id})
		}
		topic := &req.Topics[topics[to.id]]
		topic.Partitions = append(topic.Partitions, kmsg.ProduceRequestTopicPartition{Partition: to.Partition, Records: round[i].bytes})
	}

	resp, _, err := s.requestBroker(ctx, r.leader, req)
	type answered struct {
		topic     brokerkit.TopicID
		partition int32
	}
	answers := map[answered]error{}
	if err == nil {
		err = kerr.UnknownServerError // for a partition that the response leaves out
		for _, t := range resp.(*kmsg.ProduceResponse).Topics {
			for _, p := range t.Partitions {
				answers[answered{t.TopicID, p.Partition}] = leaderError(p.ErrorCode, p.ErrorMessage)
			}
		}
	}
	for _, i := range r.indexes {
		errs[i] = err
		if answer, ok := answers[answered{round[i].to.id, round[i].to.Partition}]; ok {
			errs[i] = answer
		}
	}
}

// sendOffsets sends one TxnOffsetCommit, and reports in again whether a failure is worth a retry.
func (s *txSession) sendOffsets(ctx context.Context, who coordinator.Membership, partitions []topicIDPartition, offsetOf func(topicIDPartition) groupOffset) (again bool, err error) {
	req := &kmsg.TxnOffsetCommitRequest{
		TransactionalID: s.id, ProducerID: s.producer.ID, ProducerEpoch: s.producer.Epoch,
		Group: who.Group, MemberID: who.MemberID, Generation: who.Generation,
	}
	if who.InstanceID != "" {
		req.InstanceID = &who.InstanceID
	}
	for _, in := range partitions {
		if _, err := s.leaderOf(in); errors.Is(err, controller.ErrUnknownTopic) {
			return false, err
		}
		next := offsetOf(in)
		p := kmsg.TxnOffsetCommitRequestTopicPartition{Partition: in.Partition, Offset: next.offset, LeaderEpoch: next.leaderEpoch}
		req.Topics = append(req.Topics, kmsg.TxnOffsetCommitRequestTopic{
			Topic: in.Topic, TopicID: in.id, Partitions: []kmsg.TxnOffsetCommitRequestTopicPartition{p},
		})
	}
	resp, err := s.requestGroupCoordinator(ctx, who.Group, req)
	if err != nil {
		return isTransient(err), err
	}
	for _, t := range resp.(*kmsg.TxnOffsetCommitResponse).Topics {
		for _, p := range t.Partitions {
			if err := kerr.ErrorForCode(p.ErrorCode); err != nil {
				return isTransient(err), err
			}
		}
	}
	return false, nil
}
