package sharepartitioncore

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/internal/sharestatecore"
)

// workOnce fetches records and answers for each, without the cost of Check. It returns how many there were.
func (l *leader) workOnce(maxRecords int64, answer func(offset int64) int8) (worked int64) {
	a := reserve(l.Partition, l.log, Request{Member: "a", MaxRecords: maxRecords, Strict: true})
	if w, due := l.TakeWrite(); due {
		l.WriteStored(w.ID)
	}
	require.True(l.t, a.Deliver(l.now))
	var acks []Ack
	for _, r := range a.Acquired() {
		ack := Ack{First: r.First, Last: r.Last}
		for offset := r.First; offset <= r.Last; offset++ {
			ack.Types = append(ack.Types, answer(offset))
		}
		acks = append(acks, ack)
	}
	_, err := l.Acknowledge(l.now, "a", acks)
	require.NoError(l.t, err)
	return a.Records()
}

// workAll is workOnce until there is nothing to fetch.
func (l *leader) workAll(answer func(offset int64) int8) (worked int64) {
	for n := int64(1); n > 0; worked += n {
		n = l.workOnce(1000, answer)
	}
	require.NoError(l.t, l.Check())
	return worked
}

func always(ackType int8) func(int64) int8 { return func(int64) int8 { return ackType } }

func evenOnesFail(offset int64) int8 { return []int8{Release, Accept}[offset%2] }

func TestRecordsThatFailTogetherCountAsOneRun(t *testing.T) {
	l := newLeader(t, withBackoff(time.Hour, time.Hour), batches(1, 1_000_000))
	require.EqualValues(t, 1_000_000, l.workAll(always(Release)))
	require.Equal(t, load{inFlight: 1_000_000, backedOff: 1_000_000, runs: 1}, l.load)
}

func TestOneUnfinishedRecordHoldsUpNoneHoweverFarAhead(t *testing.T) {
	l := newLeader(t, withBackoff(time.Hour, time.Hour), batches(1, 3*MaxRuns))
	require.Equal(t, "0-0×1", l.fetchFor(Request{Member: "slow", MaxRecords: 1, Strict: true}))
	require.EqualValues(t, 3*MaxRuns-1, l.workAll(always(Accept)))
	require.Zero(t, l.StartOffset())
}

func TestRunsStayWithinWhatCanBeStoredAndAllAreRetried(t *testing.T) {
	const together, total = 20_000, 300_000
	l := newLeader(t, withBackoff(time.Hour, time.Hour), batches(total/1000, 1000))
	worked := l.workAll(func(offset int64) int8 {
		if offset < together {
			return Release
		}
		return evenOnesFail(offset)
	})
	require.True(t, l.Full())
	require.InDelta(t, together+2*MaxRuns, worked, 2)

	l.wait(2 * time.Hour)
	for l.load.runs < MaxRuns+retryRuns { // the first run falls apart
		require.Positive(t, l.workOnce(1000, evenOnesFail))
	}
	require.EqualValues(t, 1000, l.workOnce(1000, evenOnesFail), "single records are still retried")
	require.EqualValues(t, MaxRuns+retryRuns, l.load.runs)
	require.Less(t, 2*l.load.runs, int64(sharestatecore.MaxRanges))

	l.wait(2 * time.Hour)
	l.workAll(always(Accept))
	require.False(t, l.Full())
	require.EqualValues(t, total, l.StartOffset())
}

func TestRetriesStopWhileTooManyRecordsAwaitTheirDeadLetters(t *testing.T) {
	opts := withBackoff(time.Second, time.Second)
	opts.DeliveryLimit = 2
	opts.DeadLetters = true
	l := newLeader(t, opts, batches(1, 2*maxActive))
	l.workAll(always(Release))
	l.wait(time.Minute)
	require.EqualValues(t, maxActive, l.workAll(always(Release)))
	l.flush()
	l.DeadLettersDone(l.TakeDeadLetters())
	require.EqualValues(t, maxActive, l.workAll(always(Release)))
}

func TestManyChunksKeepEachRecordsBackoffThroughFailovers(t *testing.T) {
	const total = 2000
	rng := rand.New(rand.NewPCG(1, 1))
	l := newLeader(t, withBackoff(time.Second, 4*time.Second), batches(total/10, 10))
	var stored sharestatecore.State
	store := func() { stored = sharestatecore.Merge(stored, requestOf(l.flush())) }
	var accepted [total]bool
	var notBefore [total]time.Time
	mostChunks := 0
	for steps := 0; l.StartOffset() < total; steps++ {
		require.Less(t, steps, 10_000)
		a := reserve(l.Partition, l.log, Request{Member: "a", MaxRecords: 1 + rng.Int64N(100), Strict: true})
		store()
		require.True(t, a.Deliver(l.now))
		for _, r := range a.Acquired() {
			for offset := r.First; offset <= r.Last; offset++ {
				require.False(t, accepted[offset] || l.now.Before(notBefore[offset]))
				ackType := []int8{Accept, Release, Release}[rng.IntN(3)]
				accepted[offset] = ackType == Accept
				notBefore[offset] = l.now.Add(l.opts.backoff(r.Deliveries))
				_, err := l.try("a", offset, offset, ackType)
				require.NoError(t, err)
			}
		}
		store()
		mostChunks = max(mostChunks, len(l.spans.chunks))
		if rng.IntN(30) == 0 {
			l.Partition = New(l.now, l.opts, stored, Log{SharedEnd: total})
		}
		l.wait(time.Duration(rng.IntN(steps+1)) * time.Millisecond)
	}
	require.NotContains(t, accepted, false)
	require.Greater(t, mostChunks, 4)
}

func requestOf(w Write) sharestatecore.WriteRequest {
	return sharestatecore.WriteRequest{StartOffset: w.StartOffset, Ranges: w.Ranges}
}
