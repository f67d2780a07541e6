package txncore

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/log/record"
)

const timeout = time.Minute

var (
	a = brokerkit.TopicPartition{Topic: "a"}
	b = brokerkit.TopicPartition{Topic: "b", Partition: 3}

	errDisk      = errors.New("the disk failed")
	errAbandoned = errors.New("abandoned")
)

// A rig drives a shard as a broker would, and checks its invariants after every event.
type rig struct {
	t     require.TestingT
	opts  Options
	shard *Shard
	now   time.Time
	// lastID is the last producer id given out. While noIDs is set, none is at hand.
	lastID int64
	noIDs  bool

	journal   []record.Record
	committed int
	// refusal fails appends. While manual is set, they are committed only by commit.
	refusal error
	manual  bool
	// sent has the markers that have not been reported on.
	sent []Markers
}

func newRig(t require.TestingT, opts Options) *rig {
	r := &rig{t: t, opts: opts, now: time.UnixMilli(1_700_000_000_000), lastID: 99}
	r.failOver()
	return r
}

// failOver loses what is uncommitted, and replays the rest into a new shard.
func (r *rig) failOver() {
	if r.shard != nil {
		r.shard.Abandon(errAbandoned)
	}
	r.journal, r.sent = r.journal[:r.committed], nil
	r.shard = New(r.opts, func() (int64, bool) {
		r.lastID++
		return r.lastID, !r.noIDs
	})
	for _, rec := range r.journal {
		require.NoError(r.t, r.shard.Replay(rec))
	}
	r.event(r.shard.Start)
}

func (r *rig) event(f func()) {
	r.shard.Begin(r.now, Usage{})
	f()
	for batch := r.shard.NextWrite(); batch != nil; batch = r.shard.NextWrite() {
		require.Len(r.t, batch.Records, 1)
		if r.refusal == nil {
			r.journal = append(r.journal, batch.Records[0])
		}
		r.shard.Appended(r.refusal)
	}
	r.sent = append(r.sent, r.shard.TakeMarkers()...)
	require.NoError(r.t, r.shard.Check())
	if !r.manual {
		r.commit()
	}
}

// commit commits the oldest append that is not.
func (r *rig) commit() {
	if r.committed < len(r.journal) {
		r.committed++
		r.event(r.shard.Committed)
	}
}

func (r *rig) pass(d time.Duration) {
	end := r.now.Add(d)
	for at, ok := r.shard.Deadline(); ok && !at.After(end); at, ok = r.shard.Deadline() {
		r.now = at
		r.event(func() { r.shard.Tick() })
	}
	r.now = end
}

// report answers the oldest markers, with nil for each partition unless errs is given.
func (r *rig) report(errs ...error) Markers {
	require.NotEmpty(r.t, r.sent, "no markers have been sent")
	m := r.sent[0]
	r.sent = r.sent[1:]
	if errs == nil {
		errs = make([]error, len(m.Partitions))
	}
	r.event(func() { r.shard.MarkersDone(m, errs) })
	return m
}

// An answer is filled in when its request is replied to.
type answer[T any] struct {
	t      require.TestingT
	given  bool
	result T
	err    error
}

func ask[T any](r *rig, request func(reply func(T, error))) *answer[T] {
	ans := &answer[T]{t: r.t}
	r.event(func() {
		request(func(result T, err error) {
			require.False(r.t, ans.given, "answered twice")
			ans.given, ans.result, ans.err = true, result, err
		})
	})
	return ans
}

func (ans *answer[T]) ok() T {
	ans.is(nil)
	return ans.result
}

func (ans *answer[T]) is(want error) {
	require.True(ans.t, ans.given, "there is no answer yet")
	require.ErrorIs(ans.t, ans.err, want)
}

func (ans *answer[T]) waits() *answer[T] {
	require.False(ans.t, ans.given, "answered early, with %v", ans.err)
	return ans
}

func (r *rig) initID(id string, previous *Producer) *answer[Producer] {
	return ask(r, func(reply func(Producer, error)) {
		r.shard.Init(InitRequest{ID: id, Timeout: timeout, Previous: previous}, reply)
	})
}

// The requests below are for the transactional id "x".

func (r *rig) init(previous *Producer) *answer[Producer] { return r.initID("x", previous) }

func (r *rig) add(protocol Protocol, p Producer, partitions ...brokerkit.TopicPartition) *answer[bool] {
	return ask(r, func(reply func(bool, error)) { r.shard.Add(AddRequest{"x", p, partitions, protocol}, reply) })
}

func (r *rig) verify(p Producer, partitions ...brokerkit.TopicPartition) *answer[struct{}] {
	return ask(r, func(reply func(struct{}, error)) { r.shard.Verify(AddRequest{"x", p, partitions, Classic}, reply) })
}

const commit, abort = true, false

func (r *rig) end(protocol Protocol, p Producer, commit bool) *answer[Ended] {
	return ask(r, func(reply func(Ended, error)) { r.shard.End(EndRequest{"x", p, commit, protocol}, reply) })
}

func (r *rig) describe() *answer[Description] {
	return ask(r, func(reply func(Description, error)) { r.shard.Describe("x", reply) })
}

// opened returns a rig in which "x" has a transaction on partitions a and b, in the given epoch.
func opened(t *testing.T, protocol Protocol, epoch int16) (*rig, Producer) {
	r := newRig(t, Options{})
	stored := r.shard.newTransaction("x")
	stored.producer = Producer{7, epoch}
	stored.timeout = timeout
	stored.updatedMs = r.now.UnixMilli()
	r.journal, r.committed = []record.Record{encode(stored, stored.entry)}, 1
	r.failOver()
	r.add(protocol, stored.producer, b, a).ok()
	return r, stored.producer
}

func raised(p Producer, by int16) Producer { return Producer{p.ID, p.Epoch + by} }
