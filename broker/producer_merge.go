package broker

import (
	"context"
	"fmt"
	"runtime"
	"sync"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/internal/fetchtag"
)

// In a cluster, the small batches that concurrent callers have for one partition share a request. Each
// keeps its own producer id and its own outcome. They then reach the leader together, and share its sync
// and one fetch by each follower.
//
// No batch waits for a timer or for another's response. The first starts a goroutine, which lets the other
// callers run for as long as they keep coming, and then sends them all.
const (
	maxMergedBatchBytes = 16 << 10
	maxMergedBatches    = 128
	// mergingFormat is the first in which every leader takes such a request.
	mergingFormat = 2
)

// A produceMerger sends the batches of a [producer].
type produceMerger struct {
	router *leaderRouter
	// maxBatches is how many fit in a request, by the broker's limits.
	maxBatches int
	sending    sync.WaitGroup

	mu     sync.Mutex
	closed bool
	// gathering has each partition's request that can still take batches.
	gathering map[topicIDPartition]*mergedProduce
}

// A mergedProduce is one request, and its outcome once done is closed.
type mergedProduce struct {
	batches []kmsg.ProduceRequestTopicPartition
	done    chan struct{}
	answers []kmsg.ProduceResponseTopicPartition
	sent    bool
	err     error
}

// send sends one batch, and returns the leader's answer. After an error, sent says whether the batch may
// have arrived, or still may.
func (m *produceMerger) send(ctx context.Context, to topicIDPartition, batch kmsg.ProduceRequestTopicPartition) (answer *kmsg.ProduceResponseTopicPartition, sent bool, err error) {
	leader, err := m.router.leaderOf(to)
	if err != nil {
		return nil, false, err
	}
	if m.mayMerge(batch) {
		merged, index, err := m.join(leader, to, batch)
		if err != nil {
			return nil, false, err
		}
		return merged.await(ctx, index)
	}
	answers, sent, err := m.request(ctx, leader, to, []kmsg.ProduceRequestTopicPartition{batch})
	if err != nil {
		return nil, sent, err
	}
	return &answers[0], true, nil
}

// mayMerge is false on a lone broker, whose requests make no system calls and feed no follower.
func (m *produceMerger) mayMerge(batch kmsg.ProduceRequestTopicPartition) bool {
	b := m.router.broker
	return b.cfg.Store != nil && len(batch.Records) <= maxMergedBatchBytes && b.node.Metadata().Format >= mergingFormat
}

// join adds a batch to the request that is gathering, or begins one.
func (m *produceMerger) join(leader controller.Broker, to topicIDPartition, batch kmsg.ProduceRequestTopicPartition) (merged *mergedProduce, index int, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.closed {
		return nil, 0, ErrClosed
	}
	merged = m.gathering[to]
	if merged == nil || len(merged.batches) >= m.maxBatches {
		next := &mergedProduce{done: make(chan struct{})}
		m.sending.Go(func() {
			m.gather(to, next)
			next.answers, next.sent, next.err = m.request(m.router.broker.ctx, leader, to, next.batches)
			close(next.done)
		})
		m.gathering[to] = next
		merged = next
	}
	merged.batches = append(merged.batches, batch)
	return merged, len(merged.batches) - 1, nil
}

// gather yields until no more batches come, and then closes the request to them.
func (m *produceMerger) gather(to topicIDPartition, merged *mergedProduce) {
	for seen, growing := 1, true; growing; {
		runtime.Gosched()
		m.mu.Lock()
		growing = len(merged.batches) > seen
		seen = len(merged.batches)
		if !growing && m.gathering[to] == merged {
			delete(m.gathering, to)
		}
		m.mu.Unlock()
	}
}

func (merged *mergedProduce) await(ctx context.Context, index int) (answer *kmsg.ProduceResponseTopicPartition, sent bool, err error) {
	select {
	case <-merged.done:
	case <-ctx.Done():
		return nil, true, ctx.Err()
	}
	if merged.err != nil {
		return nil, merged.sent, merged.err
	}
	return &merged.answers[index], true, nil
}

// request sends batches to their partition's leader once, and returns an answer for each.
func (m *produceMerger) request(ctx context.Context, leader controller.Broker, to topicIDPartition, batches []kmsg.ProduceRequestTopicPartition) (answers []kmsg.ProduceResponseTopicPartition, sent bool, err error) {
	req := kmsg.NewPtrProduceRequest() // the client sets acks=all and the timeout
	req.Topics = []kmsg.ProduceRequestTopic{{Topic: to.Topic, TopicID: to.id, Partitions: batches}}
	if len(batches) > 1 {
		fetchtag.AllowRepeats(req)
	}
	resp, sent, err := m.router.requestBroker(ctx, leader, req)
	if err != nil {
		return nil, sent, err
	}
	if topics := resp.(*kmsg.ProduceResponse).Topics; len(topics) == 1 {
		answers = topics[0].Partitions
	}
	if len(answers) != len(batches) {
		return nil, true, fmt.Errorf("the leader answered %d of %d batches", len(answers), len(batches))
	}
	return answers, true, nil
}

// close waits for the requests that it is sending. The broker's context must have ended.
func (m *produceMerger) close() {
	m.mu.Lock()
	m.closed = true
	m.mu.Unlock()
	m.sending.Wait()
}
