package importer

import (
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/log/record"
)

const (
	readUncommitted int8 = 0
	readCommitted   int8 = 1

	// fetchBytes bounds a response, except that a larger batch comes alone.
	fetchBytes = 4 << 20
	// fetchWaitMillis is spent only on a gap at the end of a log, or on records in tiered storage.
	fetchWaitMillis = 250
)

// A read is what to fetch of one partition.
type read struct {
	topicID brokerkit.TopicID
	offset  int64
	// leaderEpoch is the leader's, and lastEpoch that of the batch before offset, or -1.
	leader, leaderEpoch, lastEpoch int32
}

// fetched answers a read.
type fetched struct {
	// batches are whole, and next is the offset up to which they are all that the log has. That is past
	// their end only if there are none.
	batches         []byte
	next            int64
	lastStable, end int64
	err             error
}

// fetchByName is for a cluster that has no topic ids.
type fetchByName struct{ *kmsg.FetchRequest }

func (fetchByName) MaxVersion() int16 { return 12 }

// fetch reads a lane's partitions as a consumer would, with no session and in no group.
func (c *cluster) fetch(ctx context.Context, lane []*partition, isolation int8, from func(*partition) read) ([]fetched, error) {
	first := from(lane[0])
	req := fetchRequest(lane, isolation, from)
	var sent kmsg.Request = req
	if first.topicID == (brokerkit.TopicID{}) {
		sent = fetchByName{req}
	}
	resp, err := askLeader[*kmsg.FetchResponse](ctx, c, first.leader, sent)
	if err == nil {
		err = c.refusal("fetching", resp.ErrorCode, nil)
	}
	if err != nil {
		return nil, err
	}
	return c.resultsOf(lane, req, resp, from), nil
}

func (c *cluster) resultsOf(lane []*partition, req *kmsg.FetchRequest, resp *kmsg.FetchResponse, from func(*partition) read) []fetched {
	answers, isolation := answersOf(req, resp), req.IsolationLevel
	results := make([]fetched, len(lane))
	// A broker sends the first batch that it finds, however large. Until then, no records may mean a gap.
	hasRoom := resp.ThrottleMillis == 0
	for i, p := range lane {
		answer := answers[p.name()]
		results[i] = c.fetchedOf(p, from(p).offset, answer, isolation)
		hasRoom = hasRoom && (answer == nil || len(answer.RecordBatches) == 0)
		if f := &results[i]; hasRoom && f.err == nil && p.mayEndInGap() {
			f.next = max(f.next, f.bound(isolation))
		}
	}
	return results
}

// mayEndInGap is false where an empty answer more likely means that the broker has kept records back.
// Taking that for a gap would skip them, both in the copy and in its verification.
func (p *partition) mayEndInGap() bool { return p.topic.settings.compacted && !p.topic.settings.tiered }

func fetchRequest(lane []*partition, isolation int8, from func(*partition) read) *kmsg.FetchRequest {
	req := kmsg.NewPtrFetchRequest()
	req.ReplicaID, req.SessionEpoch = -1, -1
	req.MaxWaitMillis, req.MinBytes, req.MaxBytes, req.IsolationLevel = fetchWaitMillis, 1, fetchBytes, isolation
	for _, same := range byTopic(lane) {
		t := kmsg.FetchRequestTopic{Topic: same[0].topic.name, TopicID: from(same[0]).topicID}
		for _, p := range same {
			at := from(p)
			part := kmsg.NewFetchRequestTopicPartition()
			part.Partition, part.FetchOffset, part.PartitionMaxBytes = p.number, at.offset, fetchBytes
			part.CurrentLeaderEpoch, part.LastFetchedEpoch = at.leaderEpoch, at.lastEpoch
			t.Partitions = append(t.Partitions, part)
		}
		req.Topics = append(req.Topics, t)
	}
	return req
}

func answersOf(req *kmsg.FetchRequest, resp *kmsg.FetchResponse) map[brokerkit.TopicPartition]*kmsg.FetchResponseTopicPartition {
	names := map[brokerkit.TopicID]string{}
	for _, t := range req.Topics {
		names[t.TopicID] = t.Topic
	}
	answers := map[brokerkit.TopicPartition]*kmsg.FetchResponseTopicPartition{}
	for _, t := range resp.Topics {
		if t.Topic == "" {
			t.Topic = names[t.TopicID]
		}
		for i := range t.Partitions {
			answers[brokerkit.TopicPartition{Topic: t.Topic, Partition: t.Partitions[i].Partition}] = &t.Partitions[i]
		}
	}
	return answers
}

func (f fetched) bound(isolation int8) int64 {
	if isolation == readCommitted {
		return f.lastStable
	}
	return f.end
}

// fetchedOf checks one partition's answer, which is nil if a quota left it out.
func (c *cluster) fetchedOf(p *partition, offset int64, answer *kmsg.FetchResponseTopicPartition, isolation int8) fetched {
	switch {
	case answer == nil:
		return fetched{err: transientf("%w left %s out of its answer to Fetch", c.role, p)}
	case answer.ErrorCode != 0:
		return fetched{err: c.refusal(fmt.Sprintf("%s at offset %d", p, offset), answer.ErrorCode, nil)}
	case answer.PreferredReadReplica >= 0 && len(answer.RecordBatches) == 0:
		return fetched{err: transientf("%w sends readers of %s to broker %d, and an import reads only from leaders: see replica.selector.class",
			c.role, p, answer.PreferredReadReplica)}
	case answer.DivergingEpoch.EndOffset >= 0:
		return fetched{err: p.mismatch(fmt.Sprintf("the source has replaced its records from offset %d on", answer.DivergingEpoch.EndOffset))}
	}
	f := fetched{next: offset, lastStable: answer.LastStableOffset, end: answer.HighWatermark}
	size := 0
	for b, err := range record.Split(answer.RecordBatches) {
		if errors.Is(err, record.ErrIncomplete) || err == nil && b.LastOffset() >= f.bound(isolation) {
			break
		}
		if err == nil {
			err = b.CheckCRC()
		}
		if err != nil {
			return fetched{err: fmt.Errorf("%w: %s: the batch at offset %d: %w", c.role, p, f.next, err)}
		}
		size += len(b)
		f.next = b.LastOffset() + 1
	}
	f.batches = answer.RecordBatches[:size]
	return f
}

// eachBatch yields batches that [cluster.fetch] has checked.
func eachBatch(batches []byte) func(func(record.Batch) bool) {
	return func(yield func(record.Batch) bool) {
		for b, err := range record.Split(batches) {
			if err != nil || !yield(b) {
				return
			}
		}
	}
}
