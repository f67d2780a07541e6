package importer

import (
	"context"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/log/record"
)

// A release claims its topics as an import does, appends a marker for each open transaction, and only
// then opens them. No client has written by then, so every open transaction is the source's.
//
// Replicas take two batches at one offset in one leader epoch for the same. A replica that is down may
// have the source's next batch, or a marker of an earlier try. So each try's markers get a leader epoch
// of their own: the one below that which its claim asks for.

// Release opens imported topics to clients' writes as they stand, with no look at the source. It is
// for a source that is lost, and the import cannot be resumed afterwards. It first aborts each
// transaction whose marker was not copied, so it waits for every partition to have a leader.
func Release(ctx context.Context, to *kgo.Client, topics ...string) error {
	r := newRun(nil, to, Options{})
	for _, name := range topics {
		r.topics[name] = &topic{name: name}
	}
	return r.retry(ctx, r.release)
}

func (r *run) release(ctx context.Context) error {
	if err := r.claimForRelease(ctx); err != nil {
		return err
	}
	if err := r.inLanes(ctx, Copying, r.allPartitions(), r.probe); err != nil {
		return err
	}
	if err := r.inLanes(ctx, Copying, r.partitions(func(p *partition) bool { return p.target.end > 0 }), r.abortTransactions); err != nil {
		for _, t := range r.topics {
			t.claimed = false
		}
		return err
	}
	return r.store(ctx, func(t *topic) (brokerkit.ImportState, bool) {
		state := t.latestState()
		state.Done = true
		state.Verified = nil
		return state, true
	})
}

// claimForRelease finds the topics' leaders, and claims those that are not this run's. It drops those that are open.
func (r *run) claimForRelease(ctx context.Context) error {
	md, err := r.target.metadata(ctx)
	if err != nil {
		return err
	}
	states, err := r.target.imports(ctx)
	if err != nil {
		return err
	}
	var topics []*topic
	var changes []brokerkit.ImportChange
	for _, t := range r.sortedTopics() {
		listed, present := md.topics[t.name], states[t.name]
		if listed == nil || present == nil {
			return fmt.Errorf("topic %q is not being imported", t.name)
		}
		if present.Done {
			delete(r.topics, t.name)
			continue
		}
		for number := len(t.partitions); number < len(listed.Partitions); number++ {
			t.partitions = append(t.partitions, &partition{topic: t, number: int32(number)})
		}
		t.noteLeaders(listed, targetSide)
		if t.claimed && present.Run <= t.state.Run {
			continue
		}
		for _, p := range t.partitions {
			p.maxEpoch = max(p.target.leaderEpoch, present.LeaderEpoch, t.state.LeaderEpoch)
		}
		t.claimed = false
		t.targetID, t.origin = listed.TopicID, present.Source
		t.resume(present, r.owner)
		topics = append(topics, t)
		changes = append(changes, brokerkit.ImportChange{TopicID: t.targetID, State: t.state})
	}
	return r.target.alterImports(ctx, changes, func(i int) { topics[i].claimed = true })
}

// abortTransactions is a round that ends each open transaction. It also notes the producers' ids,
// of which the import may not have saved the highest.
func (r *run) abortTransactions(ctx context.Context, lane []*partition) (unfinished []*partition, _ error) {
	var appends []appending
	for _, p := range lane {
		producers, err := r.target.producers(ctx, p)
		if err != nil {
			return nil, err
		}
		if p.lastEpoch >= p.topic.markerEpoch() {
			return nil, transientf("%w lists an old leader epoch for %s", errTarget, p)
		}
		if a := p.prepareAborts(producers); a.to > a.from {
			appends = append(appends, a)
		}
	}
	if err := r.append(ctx, appends); err != nil {
		return nil, err
	}
	for _, p := range lane {
		if p.target.lastStable < p.target.end {
			return nil, transientf("%w: %s still has an open transaction, at offset %d", errTarget, p, p.target.lastStable)
		}
	}
	return nil, nil
}

func (t *topic) markerEpoch() int32 { return t.state.LeaderEpoch - 1 }

type activeProducer = kmsg.DescribeProducersResponseTopicPartitionActiveProducer

func (p *partition) prepareAborts(producers []activeProducer) appending {
	a := appending{p: p, from: p.target.end, to: p.target.end, lastEpoch: -1}
	for _, producer := range producers {
		p.noteProducer(producer.ProducerID)
		if producer.CurrentTxnStartOffset < 0 {
			continue
		}
		marker := record.Batch(record.AppendMarker(nil, record.Marker{
			ProducerID: producer.ProducerID, ProducerEpoch: int16(producer.ProducerEpoch), CoordinatorEpoch: max(producer.CoordinatorEpoch, 0),
		}, time.Now()))
		marker.SetBaseOffset(a.to)
		marker.SetLeaderEpoch(p.topic.markerEpoch())
		a.batches = append(a.batches, marker...)
		a.to++
	}
	return a
}

// producers returns those that the leader of a partition in the target remembers. They may be many,
// so each partition has a request of its own.
func (c *cluster) producers(ctx context.Context, p *partition) ([]activeProducer, error) {
	req := kmsg.NewPtrDescribeProducersRequest()
	req.Topics = []kmsg.DescribeProducersRequestTopic{{Topic: p.topic.name, Partitions: []int32{p.number}}}
	resp, err := askLeader[*kmsg.DescribeProducersResponse](ctx, c, p.target.leader, req)
	if err != nil {
		return nil, err
	}
	if len(resp.Topics) != 1 || len(resp.Topics[0].Partitions) != 1 {
		return nil, transientf("%w left %s out of its answer to DescribeProducers", c.role, p)
	}
	answer := resp.Topics[0].Partitions[0]
	return answer.ActiveProducers, c.refusal(p.String(), answer.ErrorCode, answer.ErrorMessage)
}
