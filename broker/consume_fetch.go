package broker

import (
	"bytes"
	"context"
	"math"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/controller"
)

// Shared fetches
//
// A member may have more partitions than a broker takes connections. So the readers of its partitions queue
// their fetches, and each queue sends all that it holds in one request. There are two for each leader:
//
//   - Every fetch first joins the backlog queue, whose requests never wait. So idle partitions do not
//     slow one that is behind.
//   - If that finds nothing, it joins the poll queue, whose requests wait for records.
//
// A partition cannot join a request that is already waiting. So while some partition is being handled, a poll
// waits for only half the time since records last came. A partition that still finds a poll under way, because
// it is new or its handler was slow, is rechecked through the backlog queue until it can join the next.

const (
	// A poll waits for at least minPollWait, and pollWaitPerPartition for each of its partitions, so that
	// asking for many idle ones takes little of the time.
	minPollWait, pollWaitPerPartition = time.Millisecond, 20 * time.Microsecond
	maxPollWait                       = 500 * time.Millisecond
	// The pause between rechecks likewise grows with their partitions.
	minRecheckPause, recheckPausePerPartition = 20 * time.Millisecond, 100 * time.Microsecond

	maxPartitionsPerFetch = 4096
)

// A sharedFetcher sends the fetches of all of a member's partitions.
type sharedFetcher struct {
	ctx    context.Context
	cancel context.CancelFunc
	// Each router has connections of its own.
	backlog, poll *leaderRouter
	senders       sync.WaitGroup

	// mu guards leaders, and all that it holds.
	mu      sync.Mutex
	leaders map[brokerkit.BrokerID]*leaderFetches
}

// leaderFetches holds the fetches that wait to be sent to one broker.
type leaderFetches struct {
	leader        controller.Broker
	backlog, poll fetchQueue
	// handling holds the partitions that have been given records and are expected to fetch again soon.
	handling    map[topicIDPartition]struct{}
	lastRecords time.Time
	// recheckDue is set while a timer runs for the fetches that wait behind a poll.
	recheckDue bool
}

type fetchQueue struct {
	router  *leaderRouter
	fetches []*queuedFetch
	// sending is set while the queue has a goroutine.
	sending bool
}

type queuedFetch struct {
	ctx     context.Context
	in      topicIDPartition
	request kmsg.FetchRequestTopicPartition

	// done is closed once result or err is set.
	done   chan struct{}
	result kmsg.FetchResponseTopicPartition
	err    error
}

func newSharedFetcher(ctx context.Context, b *Broker) *sharedFetcher {
	s := &sharedFetcher{backlog: newLeaderRouter(b), poll: newLeaderRouter(b), leaders: map[brokerkit.BrokerID]*leaderFetches{}}
	s.ctx, s.cancel = context.WithCancel(ctx)
	return s
}

func (s *sharedFetcher) close() {
	s.mu.Lock()
	s.cancel() // under the lock, so that no sender starts afterwards
	s.mu.Unlock()
	s.backlog.close()
	s.poll.close()
	s.senders.Wait()
}

// newReader returns a reader of committed records that has no connections of its own. It must not be closed.
func (s *sharedFetcher) newReader(in topicIDPartition, from groupOffset) *partitionReader {
	reader := s.backlog.broker.newPartitionReader(in, from.offset, math.MaxInt64, readCommitted)
	reader.leaderRouter = s.backlog
	reader.shared = s
	reader.lastEpoch = from.leaderEpoch
	return reader
}

// fetch waits until a partition's leader has committed records for it, or an error.
func (s *sharedFetcher) fetch(ctx context.Context, in topicIDPartition, request kmsg.FetchRequestTopicPartition) (result kmsg.FetchResponseTopicPartition, err error) {
	leader, err := s.backlog.leaderOf(in)
	if err != nil {
		return result, err
	}
	f := &queuedFetch{ctx: ctx, in: in, request: request, done: make(chan struct{})}
	s.mu.Lock()
	l := s.leaders[leader.ID]
	if l == nil {
		l = &leaderFetches{backlog: fetchQueue{router: s.backlog}, poll: fetchQueue{router: s.poll}, handling: map[topicIDPartition]struct{}{}}
		s.leaders[leader.ID] = l
	}
	l.leader = leader
	l.backlog.fetches = append(l.backlog.fetches, f)
	s.startSenderLocked(l, &l.backlog)
	s.mu.Unlock()

	select {
	case <-f.done:
		return f.result, f.err
	case <-ctx.Done():
		return result, context.Cause(ctx)
	case <-s.ctx.Done():
		return result, context.Cause(s.ctx)
	}
}

func (s *sharedFetcher) startSenderLocked(l *leaderFetches, q *fetchQueue) {
	if q.sending || len(q.fetches) == 0 || s.ctx.Err() != nil {
		return
	}
	q.sending = true
	s.senders.Go(func() {
		for s.sendNext(l, q) {
		}
	})
}

// sendNext sends one request for a queue. It reports false if the queue is empty.
func (s *sharedFetcher) sendNext(l *leaderFetches, q *fetchQueue) bool {
	s.mu.Lock()
	fetches := q.take()
	if len(fetches) == 0 {
		q.sending = false
		s.mu.Unlock()
		return false
	}
	leader := l.leader
	var wait time.Duration
	if q == &l.poll {
		wait = l.pollWait(len(fetches))
	}
	s.mu.Unlock()

	resp, _, err := q.router.requestBroker(s.ctx, leader, newSharedFetchRequest(fetches, wait))
	var results map[partitionByID]*kmsg.FetchResponseTopicPartition
	if err == nil {
		results, err = fetchResults(resp.(*kmsg.FetchResponse))
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	for _, f := range fetches {
		l.answer(f, results[partitionByID{f.in.id, f.in.Partition}], err)
	}
	if q == &l.backlog && l.poll.sending {
		s.scheduleRecheckLocked(l)
	}
	s.startSenderLocked(l, &l.poll)
	return true
}

// scheduleRecheckLocked returns to the backlog queue the fetches that no poll has taken after a pause.
func (s *sharedFetcher) scheduleRecheckLocked(l *leaderFetches) {
	if l.recheckDue || len(l.poll.fetches) == 0 {
		return
	}
	l.recheckDue = true
	pause := minRecheckPause + time.Duration(len(l.poll.fetches))*recheckPausePerPartition
	time.AfterFunc(pause, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		l.recheckDue = false
		l.backlog.fetches = append(l.backlog.fetches, l.poll.fetches...)
		l.poll.fetches = nil
		s.startSenderLocked(l, &l.backlog)
	})
}

// take removes the fetches for one request, and drops those that nobody waits for.
func (q *fetchQueue) take() (taken []*queuedFetch) {
	var left []*queuedFetch
	for _, f := range q.fetches {
		switch {
		case f.ctx.Err() != nil:
		case len(taken) < maxPartitionsPerFetch:
			taken = append(taken, f)
		default:
			left = append(left, f)
		}
	}
	q.fetches = left
	return taken
}

// pollWait returns how long a poll of so many partitions may wait.
func (l *leaderFetches) pollWait(partitions int) time.Duration {
	quiet := time.Since(l.lastRecords) / 2
	if quiet >= maxPollWait {
		clear(l.handling)
	}
	if len(l.handling) == 0 {
		return maxPollWait
	}
	return max(quiet, minPollWait+time.Duration(partitions)*pollWaitPerPartition)
}

// answer ends a fetch, or has it polled if the leader had nothing for it.
func (l *leaderFetches) answer(f *queuedFetch, result *kmsg.FetchResponseTopicPartition, err error) {
	delete(l.handling, f.in)
	switch {
	case err != nil:
		f.err = err
	case result == nil || result.ErrorCode == 0 && result.DivergingEpoch.EndOffset < 0 && len(result.RecordBatches) == 0:
		l.poll.fetches = append(l.poll.fetches, f)
		return
	default:
		f.result = *result
		l.handling[f.in] = struct{}{}
		l.lastRecords = time.Now()
	}
	close(f.done)
}

func newSharedFetchRequest(fetches []*queuedFetch, wait time.Duration) *kmsg.FetchRequest {
	req := kmsg.NewPtrFetchRequest()
	req.IsolationLevel = readCommitted
	req.MinBytes = 1
	req.MaxWaitMillis = int32(wait.Milliseconds())
	for i, f := range fetches {
		if i == 0 || f.in.id != fetches[i-1].in.id {
			req.Topics = append(req.Topics, kmsg.FetchRequestTopic{Topic: f.in.Topic, TopicID: f.in.id})
		}
		topic := &req.Topics[len(req.Topics)-1]
		topic.Partitions = append(topic.Partitions, f.request)
	}
	return req
}

// A partitionByID names a partition as a Fetch response does.
type partitionByID struct {
	topic     brokerkit.TopicID
	partition int32
}

// fetchResults gives each partition's batches memory of their own, so that a slow partition does not keep
// the whole response alive.
func fetchResults(resp *kmsg.FetchResponse) (map[partitionByID]*kmsg.FetchResponseTopicPartition, error) {
	results := map[partitionByID]*kmsg.FetchResponseTopicPartition{}
	for _, topic := range resp.Topics {
		for i := range topic.Partitions {
			result := &topic.Partitions[i]
			if len(resp.Topics) > 1 || len(topic.Partitions) > 1 {
				result.RecordBatches = bytes.Clone(result.RecordBatches)
			}
			results[partitionByID{topic.TopicID, result.Partition}] = result
		}
	}
	return results, kerr.ErrorForCode(resp.ErrorCode)
}
