package sharestatecore

import (
	"errors"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/internal/shard"
	"github.com/brokerkit/brokerkit/log/record"
)

var (
	errNoReply = errors.New("no reply yet")
	jobs       = Key{Group: "jobs", TopicID: [16]byte{1}}
)

// A rig drives a shard on a journal in memory, in which each append takes one offset.
type rig struct {
	*Shard
	t       *testing.T
	opts    Options
	now     time.Time
	appends [][]record.Record
	// start is the journal's first offset, and committed its first that is not committed.
	start, committed int
	refusing         bool
	deleted          map[Key]bool
}

func newRig(t *testing.T, opts Options) *rig {
	r := &rig{t: t, opts: opts, now: time.Unix(1e9, 0), deleted: map[Key]bool{}}
	r.opts.JournalEnd = func() (int64, bool) { return int64(len(r.appends)), true }
	r.opts.Deleted = func(key Key) bool { return r.deleted[key] }
	r.failOver(0)
	return r
}

// replayed returns a shard that has replayed the journal up to an offset.
func (r *rig) replayed(end int) *Shard {
	s := New(r.opts)
	for _, rec := range slices.Concat(r.appends[r.start:end]...) {
		require.NoError(r.t, s.Replay(rec))
	}
	return s
}

// failOver starts a new shard on the journal up to an offset.
func (r *rig) failOver(end int) {
	r.appends, r.committed = r.appends[:end], end
	r.Shard = r.replayed(end)
	r.event(r.Start)
}

func (r *rig) event(do func()) {
	r.Begin(r.now, Usage{})
	do()
	for b := r.NextWrite(); b != nil; b = r.NextWrite() {
		if r.refusing {
			r.Appended(errors.New("refused"))
			continue
		}
		r.appends = append(r.appends, b.Records)
		r.Appended(nil)
	}
	if offset, ok := r.TakePrunable(); ok {
		r.start = int(offset)
	}
	require.NoError(r.t, r.Check())
}

func (r *rig) commitOne() {
	if r.committed < len(r.appends) {
		r.committed++
		r.event(r.Committed)
	}
}

func (r *rig) commit() {
	for r.committed < len(r.appends) {
		r.commitOne()
	}
}

func (r *rig) pass(d time.Duration) {
	r.now = r.now.Add(d)
	for fired := true; fired; {
		r.event(func() { fired = r.Tick() })
	}
}

type answer[T any] struct {
	result T
	err    error
}

func begin[Req, T any](r *rig, method func(Req, func(T, error)), req Req) *answer[T] {
	a := &answer[T]{err: errNoReply}
	r.event(func() { method(req, func(result T, err error) { *a = answer[T]{result, err} }) })
	return a
}

func ask[Req, T any](r *rig, method func(Req, func(T, error)), req Req) answer[T] {
	a := begin(r, method, req)
	r.commit()
	return *a
}

// open initializes a key in state epoch 1, and reads it in leader epoch 0.
func (r *rig) open(key Key) {
	require.NoError(r.t, ask(r, r.Initialize, InitializeRequest{key, 1, 0}).err)
	require.NoError(r.t, ask(r, r.Read, ReadRequest{key, 0}).err)
}

func accept(key Key, first, last int64) WriteRequest {
	return WriteRequest{Key: key, StateEpoch: 1, StartOffset: NoOffset, Ranges: []Range{{First: first, Last: last, State: Acknowledged, Deliveries: 1}}}
}

func TestAReadFencesEarlierLeadersBeforeItIsAnswered(t *testing.T) {
	r := newRig(t, Options{})
	r.open(jobs)
	write := begin(r, r.Write, accept(jobs, 0, 4))
	read := begin(r, r.Read, ReadRequest{jobs, 1})
	repeat := begin(r, r.Read, ReadRequest{jobs, 1})
	r.commitOne()
	require.NoError(t, write.err)
	require.ErrorIs(t, read.err, errNoReply)
	require.ErrorIs(t, repeat.err, errNoReply)
	r.commitOne()
	want := State{StateEpoch: 1, LeaderEpoch: 1, WrittenEpoch: 0, Ranges: accept(jobs, 0, 4).Ranges}
	require.Equal(t, answer[ReadResult]{result: ReadResult{want, true}}, *read)

	r.failOver(r.committed)
	require.ErrorIs(t, ask(r, r.Write, accept(jobs, 5, 9)).err, ErrFencedLeader)
	require.ErrorIs(t, ask(r, r.Read, ReadRequest{jobs, 0}).err, ErrFencedLeader)
	require.ErrorIs(t, ask(r, r.Write, WriteRequest{Key: jobs, StateEpoch: 1, LeaderEpoch: 2}).err, ErrNotRead)
	require.Equal(t, want, ask(r, r.Read, ReadRequest{jobs, 1}).result.State)
}

func TestOnlyAHigherStateEpochResets(t *testing.T) {
	r := newRig(t, Options{})
	require.ErrorIs(t, ask(r, r.Read, ReadRequest{jobs, 0}).err, ErrUninitialized)
	r.open(jobs)
	require.NoError(t, ask(r, r.Write, accept(jobs, 3, 4)).err)
	require.NoError(t, ask(r, r.Initialize, InitializeRequest{jobs, 1, 0}).err)
	require.ErrorIs(t, ask(r, r.Initialize, InitializeRequest{jobs, 0, 0}).err, ErrFencedState)
	require.Equal(t, Summary{StateEpoch: 1, Completed: 2}, ask(r, r.Summarize, jobs).result)

	require.NoError(t, ask(r, r.Initialize, InitializeRequest{jobs, 2, 1}).err)
	require.ErrorIs(t, ask(r, r.Write, accept(jobs, 5, 9)).err, ErrFencedState)
	require.ErrorIs(t, ask(r, r.Delete, DeleteRequest{jobs, 1}).err, ErrFencedState)
	require.Equal(t, Summary{StateEpoch: 2, LeaderEpoch: NoEpoch, StartOffset: 1}, ask(r, r.Summarize, jobs).result)

	require.NoError(t, ask(r, r.Delete, DeleteRequest{jobs, 2}).err)
	require.ErrorIs(t, ask(r, r.Write, accept(jobs, 5, 9)).err, ErrUninitialized)
	require.NoError(t, ask(r, r.Initialize, InitializeRequest{jobs, 1, 0}).err)
	require.ErrorIs(t, ask(r, r.Write, accept(jobs, 5, 9)).err, ErrNotRead, "the leader's state is from before the deletion")
}

func TestOnlyALeadersFirstWriteReplaces(t *testing.T) {
	r := newRig(t, Options{})
	r.open(jobs)
	require.NoError(t, ask(r, r.Write, WriteRequest{Key: jobs, StateEpoch: 1, StartOffset: 50, Ranges: accept(jobs, 60, 69).Ranges}).err)
	require.NoError(t, ask(r, r.Read, ReadRequest{jobs, 1}).err)
	for _, start := range []int64{22, 20} {
		r.failOver(r.committed)
		require.NoError(t, ask(r, r.Write, WriteRequest{Key: jobs, StateEpoch: 1, LeaderEpoch: 1, StartOffset: start, Replace: true}).err)
	}
	require.Equal(t, Summary{StateEpoch: 1, LeaderEpoch: 1, StartOffset: 22}, ask(r, r.Summarize, jobs).result)
}

func TestInvalidWritesAreRefused(t *testing.T) {
	r := newRig(t, Options{})
	r.open(jobs)
	for i, edit := range []func(*WriteRequest){
		func(w *WriteRequest) { w.Key.Group = "" },
		func(w *WriteRequest) { w.Key.Group = strings.Repeat("g", maxGroupBytes+1) },
		func(w *WriteRequest) { w.Key.Partition = -1 },
		func(w *WriteRequest) { w.LeaderEpoch = -1 },
		func(w *WriteRequest) { w.StateEpoch = -1 },
		func(w *WriteRequest) { w.StartOffset = -2 },
		func(w *WriteRequest) { w.Ranges[0].First = -1 },
		func(w *WriteRequest) { w.Ranges[0].Last = 2 },
		func(w *WriteRequest) { w.Ranges[0].Last = math.MaxInt64 },
		func(w *WriteRequest) { w.Ranges[0].State = Acquired },
		func(w *WriteRequest) { w.Ranges[0].State = 5 },
		func(w *WriteRequest) { w.Ranges[0].Deliveries = -1 },
	} {
		w := accept(jobs, 3, 4)
		edit(&w)
		require.ErrorIs(t, ask(r, r.Write, w).err, ErrInvalid, i)
	}
}

func everyOther(key Key, n int64) WriteRequest {
	w := WriteRequest{Key: key, StateEpoch: 1}
	for i := range n {
		w.Ranges = append(w.Ranges, Range{First: 2 * i, Last: 2 * i, State: Acknowledged, Deliveries: 1})
	}
	return w
}

func TestLimitsRefuseOnlyGrowth(t *testing.T) {
	r := newRig(t, Options{Limits: Usage{Keys: 1, Bytes: 1000}})
	r.open(jobs)
	require.ErrorIs(t, ask(r, r.Initialize, InitializeRequest{Key{Group: "other"}, 1, 0}).err, ErrLimit)
	deliver := func(offset int64) error {
		w := accept(jobs, offset, offset)
		w.Ranges[0].State = Available
		return ask(r, r.Write, w).err
	}
	require.NoError(t, ask(r, r.Write, everyOther(jobs, 17)).err)
	require.NoError(t, deliver(100))
	require.ErrorIs(t, deliver(102), ErrLimit)
	require.NoError(t, deliver(50), "it is not new")
	require.NoError(t, ask(r, r.Write, accept(jobs, 102, 102)).err)

	r.opts.Limits.Bytes = 1
	r.failOver(r.committed)
	require.NoError(t, ask(r, r.Write, accept(jobs, 1, 1)).err)
	require.NoError(t, ask(r, r.Delete, DeleteRequest{jobs, NoEpoch}).err)
	require.Zero(t, r.Usage())
}

func TestHeadroomIsBounded(t *testing.T) {
	r := newRig(t, Options{Limits: Usage{Bytes: 1000}})
	r.open(jobs)
	r.Begin(r.now, Usage{Bytes: MaxRanges * bytesPerRange})
	_, err := r.decideWrite(everyOther(jobs, 18))
	require.NoError(t, err)
	_, err = r.decideWrite(everyOther(jobs, 19))
	require.ErrorIs(t, err, ErrLimit)
}

func TestTheLargestStatesFitTheirBatches(t *testing.T) {
	r := newRig(t, Options{})
	for partition := range int32(3) {
		key := Key{Group: strings.Repeat("g", maxGroupBytes), Partition: partition}
		r.open(key)
		require.NoError(t, ask(r, r.Write, backingOff(everyOther(key, []int64{900, MaxRanges, 1}[partition]))).err)
		if partition == 1 {
			require.ErrorIs(t, ask(r, r.Write, accept(key, 1e6, 1e6)).err, ErrLimit)
		}
	}
	r.pass(time.Hour)
	r.commit()
	require.Positive(t, r.start)
	for _, recs := range r.appends {
		batch, err := record.AppendBatch(nil, record.BatchOptions{}, recs...)
		require.NoError(t, err)
		require.LessOrEqual(t, len(batch), MaxRecordBytes)
	}
}

func backingOff(w WriteRequest) WriteRequest {
	for i := range w.Ranges {
		w.Ranges[i].State = Available
		w.Ranges[i].Refunds = 1
		w.Ranges[i].RetryAtMs = 1 << 41
	}
	return w
}

func TestAJournalThatEndsWithinALargeSnapshotLosesNothing(t *testing.T) {
	r := newRig(t, Options{PruneInterval: time.Minute})
	r.open(jobs)
	w := backingOff(everyOther(jobs, maxRecordRanges+5000))
	require.Len(t, appendRanges(nil, w.Ranges), 3+encodedSize(w.Ranges))
	require.NoError(t, ask(r, r.Write, w).err)
	requireRanges := func(s *Shard) {
		state, _ := s.Peek(jobs)
		require.True(t, slices.Equal(w.Ranges, state.Ranges))
		require.Zero(t, state.WrittenEpoch)
		require.NoError(t, s.Check())
	}
	written := len(r.appends)
	require.NoError(t, ask(r, r.Read, ReadRequest{jobs, 1}).err)
	r.pass(time.Minute)
	require.Len(t, r.appends, written+4)
	for end := written; end <= len(r.appends); end++ {
		requireRanges(r.replayed(end))
	}
	r.commit()
	require.Equal(t, written+2, r.start)
	r.failOver(r.committed)
	requireRanges(r.Shard)
	r.pass(time.Hour)
	require.Len(t, r.appends, written+4, "it is idle")

	w.LeaderEpoch = 1
	w.Replace = true
	w.Ranges = w.Ranges[1:]
	require.NoError(t, ask(r, r.Write, w).err)
	state, _ := r.replayed(r.committed).Peek(jobs)
	require.True(t, slices.Equal(w.Ranges, state.Ranges))
}

func TestAColdKeyDoesNotPinTheJournalAndAnIdleShardWritesNothing(t *testing.T) {
	r := newRig(t, Options{PruneInterval: time.Minute, PruneBytes: 2000})
	cold, gone := Key{Group: "cold"}, Key{Group: "gone"}
	for _, key := range []Key{cold, gone, jobs} {
		r.open(key)
	}
	r.deleted[gone] = true
	for offset := range int64(500) {
		require.NoError(t, ask(r, r.Write, accept(jobs, offset, offset)).err)
		r.pass(0)
		require.Less(t, len(r.appends)-r.start, 50)
	}
	for range 3 { // the last pruning leaves the deletion, if it was the first
		r.commit()
		r.pass(time.Minute)
	}
	end := len(r.appends)
	require.Len(t, slices.Concat(r.appends[r.start:]...), 2)
	r.failOver(end)
	r.pass(time.Hour)
	require.Len(t, r.appends, end)
	require.Equal(t, []Key{cold, jobs}, r.Keys())
	require.EqualValues(t, 500, ask(r, r.Summarize, jobs).result.Completed)
}

func TestNothingIsPrunedUnlessItsSnapshotsAreCommitted(t *testing.T) {
	r := newRig(t, Options{PruneInterval: time.Minute, CommitTimeout: time.Second})
	r.open(jobs)
	r.refusing = true
	r.pass(time.Minute)
	require.ErrorIs(t, ask(r, r.Write, accept(jobs, 0, 0)).err, shard.ErrUnavailable)
	r.refusing = false
	r.pass(time.Minute)
	r.pass(time.Second)
	r.commit()
	require.Zero(t, r.start)
	r.pass(time.Minute)
	r.commit()
	require.Equal(t, len(r.appends)-1, r.start)
}

func TestEveryFailoverFindsTheStateThatWasAppended(t *testing.T) {
	rng := rand.New(rand.NewPCG(2, 2))
	r := newRig(t, Options{PruneInterval: time.Second, PruneBytes: 500, CommitTimeout: time.Hour})
	states := func(s *Shard) map[Key]State {
		all := map[Key]State{}
		for _, key := range s.Keys() {
			all[key], _ = s.Peek(key)
		}
		return all
	}
	history := map[int]map[Key]State{0: {}}
	for range 5000 {
		key := Key{Group: "g", Partition: rng.Int32N(4)}
		s, _ := r.Peek(key)
		switch n := rng.IntN(40); {
		case n == 0:
			begin(r, r.Delete, DeleteRequest{key, NoEpoch})
		case n < 3:
			begin(r, r.Initialize, InitializeRequest{key, s.StateEpoch + 1, rng.Int64N(3) - 1})
		case n < 8:
			begin(r, r.Read, ReadRequest{key, s.LeaderEpoch + 1})
		case n < 10:
			r.pass(time.Second)
		case n < 12:
			end := r.committed + rng.IntN(len(r.appends)-r.committed+1)
			r.failOver(end)
			require.Equal(t, history[end], states(r.Shard))
		case n < 25:
			r.commitOne()
		default:
			start := s.StartOffset + rng.Int64N(3)
			begin(r, r.Write, WriteRequest{key, s.StateEpoch, s.LeaderEpoch, start, randomRanges(rng, max(start, 0)), rng.IntN(3) == 0})
		}
		history[len(r.appends)] = states(r.Shard)
	}
	require.Greater(t, r.start, 500)
}

func TestADamagedRecordFailsTheReplayAndAnUnknownOneIsSkipped(t *testing.T) {
	r := newRig(t, Options{})
	r.open(jobs)
	require.NoError(t, ask(r, r.Write, accept(jobs, 0, 4)).err)
	for _, rec := range slices.Concat(r.appends...) {
		for n := range rec.Value {
			require.Error(t, New(r.opts).Replay(record.Record{Key: rec.Key, Value: rec.Value[:n]}))
		}
		for n := range rec.Key {
			require.Error(t, New(r.opts).Replay(record.Record{Key: rec.Key[:n], Value: rec.Value}))
		}
	}
	require.NoError(t, New(r.opts).Replay(record.Record{Key: []byte{0, 9}, Value: []byte("later")}))
}
