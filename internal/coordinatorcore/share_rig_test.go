package coordinatorcore

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/internal/consumercore"
	"github.com/brokerkit/brokerkit/internal/sharegroupcore"
)

var errStoreDown = errors.New("the share coordinator is down")

// A shareRig is a consumerRig whose shard has share groups too, with a store for the state of group g.
type shareRig struct {
	*consumerRig
	store map[sharegroupcore.Partition]storedState
	// fails says which requests the store refuses.
	fails func(sharegroupcore.Partition) bool
	// While holdShareJobs is set, jobs wait in heldShareJobs.
	holdShareJobs bool
	heldShareJobs []*ShareJob
}

type storedState struct {
	epoch int32
	start int64
}

func newShareRig(t testing.TB, opts Options) *shareRig {
	r := &shareRig{store: map[sharegroupcore.Partition]storedState{}, fails: func(sharegroupcore.Partition) bool { return false }}
	if opts.Share == nil {
		opts.Share = new(ShareOptions)
	}
	opts.Share.Topics = func() *consumercore.Topics { return r.topics }
	r.consumerRig = newConsumerRig(t, opts)
	return r
}

// perform has the store do a job.
func (r *shareRig) perform(job *ShareJob) (result sharegroupcore.StateResult) {
	try := func(p sharegroupcore.Partition, change func()) error {
		if r.fails(p) {
			return errStoreDown
		}
		change()
		return nil
	}
	for _, p := range job.Delete {
		result.Delete = append(result.Delete, try(p, func() {
			if r.store[p].epoch <= job.Epoch {
				delete(r.store, p)
			}
		}))
	}
	for _, start := range job.Initialize {
		result.Initialize = append(result.Initialize, try(start.Partition, func() {
			if r.store[start.Partition].epoch < job.Epoch {
				r.store[start.Partition] = storedState{job.Epoch, start.Offset}
			}
		}))
	}
	return result
}

func (r *shareRig) finishShareJob() {
	job := r.heldShareJobs[0]
	r.heldShareJobs = r.heldShareJobs[1:]
	result := r.perform(job)
	r.step(func(s *Shard) { s.FinishShareJob(job, result) })
}

// flush commits every append and finishes the jobs, until neither is left.
func (r *shareRig) flush() {
	for {
		r.consumerRig.flush()
		r.heldShareJobs = append(r.heldShareJobs, r.shard.TakeShareJobs()...)
		if r.holdShareJobs || len(r.heldShareJobs) == 0 {
			return
		}
		r.finishShareJob()
	}
}

func (r *shareRig) wait(d time.Duration) {
	r.flush()
	r.advance(d, r.flush)
}

// restart gives the groups to a new shard, which never hears of the old one's jobs.
func (r *shareRig) restart() {
	require.NoError(r.t, r.failOver(0))
	r.heldShareJobs = nil
}

// An answer is a request's reply, once there is one.
type answer[T any] struct {
	result  T
	err     error
	replies int
}

// begin runs a request as far as it can go without time passing.
func begin[T any](r *shareRig, request func(*Shard, func(T, error))) *answer[T] {
	a := new(answer[T])
	r.step(func(s *Shard) {
		request(s, func(result T, err error) { *a = answer[T]{result, err, a.replies + 1} })
	})
	r.wait(0)
	return a
}

func askShard[T any](r *shareRig, request func(*Shard, func(T, error))) (T, error) {
	r.t.Helper()
	a := begin(r, request)
	require.Equal(r.t, 1, a.replies)
	return a.result, a.err
}

// A worker is a member of share group g.
type worker struct {
	ShareHeartbeatRequest
	assigned []sharegroupcore.Partition
}

func newWorker(id string, topics ...string) *worker {
	return &worker{ShareHeartbeatRequest: ShareHeartbeatRequest{Group: "g", Heartbeat: sharegroupcore.Heartbeat{MemberID: id, Topics: topics}}}
}

func (w *worker) follow(result ShareHeartbeatResult) {
	w.Epoch = result.Epoch
	if result.Assigned != nil {
		w.assigned = result.Assigned
	}
}

func (r *shareRig) try(w *worker) (ShareHeartbeatResult, error) {
	return askShard(r, func(s *Shard, reply func(ShareHeartbeatResult, error)) {
		s.ShareHeartbeat(w.ShareHeartbeatRequest, reply)
	})
}

// beat returns when the worker is to send its next heartbeat.
func (r *shareRig) beat(w *worker) time.Duration {
	r.t.Helper()
	result, err := r.try(w)
	require.NoError(r.t, err)
	w.follow(result)
	return result.Interval
}

// run lets the workers send heartbeats for long enough to notice a change and follow it.
func (r *shareRig) run(workers ...*worker) {
	r.t.Helper()
	for range 5 {
		for _, w := range workers {
			r.beat(w)
		}
		r.wait(2 * time.Second)
	}
	require.NoError(r.t, r.checkReplay())
}

func (r *shareRig) leave(w *worker) {
	w.Epoch = consumercore.LeaveEpoch
	r.beat(w)
	w.Epoch, w.assigned = consumercore.JoinEpoch, nil
}

func (r *shareRig) partition(topic string, number int32) sharegroupcore.Partition {
	return sharegroupcore.Partition{Topic: r.topics.ID(topic), Number: number}
}

// starts returns the stored start offsets of a topic's partitions, by number.
func (r *shareRig) starts(topic string) map[int32]int64 {
	starts := map[int32]int64{}
	for p, state := range r.store {
		if p.Topic == r.topics.ID(topic) {
			starts[p.Number] = state.start
		}
	}
	return starts
}

func (r *shareRig) alter(starts ...sharegroupcore.Start) ([]error, error) {
	return askShard(r, func(s *Shard, reply func([]error, error)) { s.AlterShareOffsets("g", starts, reply) })
}

func (r *shareRig) deleteOffsets(topics ...brokerkit.TopicID) ([]error, error) {
	return askShard(r, func(s *Shard, reply func([]error, error)) { s.DeleteShareOffsets("g", topics, reply) })
}

func (r *shareRig) beginDeletion() *answer[struct{}] {
	return begin(r, func(s *Shard, reply func(struct{}, error)) { s.DeleteGroup("g", reply) })
}

func (r *shareRig) describe() (ShareDescription, error) {
	return askShard(r, func(s *Shard, reply func(ShareDescription, error)) { s.DescribeShareGroup("g", reply) })
}
