package sharepartitioncore

import (
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/internal/sharestatecore"
)

type ranges = []sharestatecore.Range

func TestAFetchCompletesItsLastBatchUnlessItIsStrict(t *testing.T) {
	l := newLeader(t, defaults, batches(4, 10))
	assert.Equal(t, "0-19×1", l.fetch("a", 15))
	assert.Equal(t, "20-22×1", l.fetchFor(Request{Member: "b", MaxRecords: 3, Strict: true}))
	assert.Equal(t, "23-29×1", l.fetch("c", 1))
	l.ack("a", 5, 6, Release)
	assert.Equal(t, "5-6×2 30-31×1", l.fetchFor(Request{Member: "b", MaxRecords: 4, Strict: true}))
}

func TestEachOffsetTakesItsOwnType(t *testing.T) {
	l := newLeader(t, defaults, batches(1, 6))
	l.fetch("a", 6)
	l.wait(20 * time.Second)
	l.ack("a", 0, 5, Accept, Gap, Release, Reject, Renew, Accept)
	assert.EqualValues(t, 2, l.StartOffset())
	assert.Equal(t, Counts{Delivered: 6, Accepted: 2, Released: 1, Rejected: 1}, l.TakeCounts())
	l.wait(20 * time.Second)
	assert.Equal(t, "2-2×2", l.fetch("b", 6))
	l.wait(10 * time.Second)
	assert.Equal(t, "4-4×2", l.fetch("b", 6))
}

func TestABadAcknowledgementChangesNothing(t *testing.T) {
	good := Ack{First: 0, Last: 1, Types: []int8{Accept}}
	for name, c := range map[string]struct {
		acks []Ack
		want error
	}{
		"overlapping":      {[]Ack{good, {First: 1, Last: 2, Types: []int8{Accept}}}, ErrInvalid},
		"descending":       {[]Ack{{First: 3, Last: 4, Types: []int8{Accept}}, good}, ErrInvalid},
		"backwards":        {[]Ack{good, {First: 4, Last: 3, Types: []int8{Accept}}}, ErrInvalid},
		"negative":         {[]Ack{{First: -1, Last: 1, Types: []int8{Accept}}}, ErrInvalid},
		"endless":          {[]Ack{{First: 0, Last: math.MaxInt64, Types: []int8{Accept}}}, ErrInvalid},
		"without types":    {[]Ack{good, {First: 2, Last: 2, Types: nil}}, ErrInvalid},
		"too few types":    {[]Ack{good, {First: 2, Last: 4, Types: []int8{Accept, Accept}}}, ErrInvalid},
		"an unknown type":  {[]Ack{good, {First: 2, Last: 2, Types: []int8{5}}}, ErrInvalid},
		"past the end":     {[]Ack{good, {First: 20, Last: 20, Types: []int8{Accept}}}, ErrInvalid},
		"another member's": {[]Ack{good, {First: 9, Last: 10, Types: []int8{Accept}}}, ErrNotHeld},
		"a renewal":        {[]Ack{good, {First: 2, Last: 2, Types: []int8{Renew}}}, ErrNotHeld},
	} {
		t.Run(name, func(t *testing.T) {
			opts := defaults
			opts.Renew = false
			l := newLeader(t, opts, batches(3, 10))
			l.fetch("a", 10)
			l.fetch("b", 10)
			_, err := l.Acknowledge(l.now, "a", c.acks)
			require.ErrorIs(t, err, c.want)
			assert.Zero(t, l.StartOffset())
			l.ack("a", 0, 9, Accept)
		})
	}
}

func TestNothingIsDeliveredOrConfirmedBeforeItIsStored(t *testing.T) {
	l := newLeader(t, defaults, batches(3, 10))
	l.fetch("a", 10)
	accepted, err := l.try("a", 0, 9, Accept)
	require.NoError(t, err)
	a := reserve(l.Partition, l.log, Request{Member: "a", MaxRecords: 10})
	w, _ := l.TakeWrite()
	assert.Equal(t, Write{ID: accepted, StartOffset: 10, Ranges: ranges{{First: 10, Last: 19, Deliveries: 1}}}, w, "one write serves both")

	l.WriteFailed(w.ID)
	repeated, err := l.try("a", 0, 9, Accept)
	require.NoError(t, err)
	assert.False(t, l.IsStored(accepted) || l.IsStored(repeated))
	assert.False(t, a.Deliver(l.now))
	assert.Empty(t, reserve(l.Partition, l.log, Request{Member: "b", MaxRecords: 10}).Acquired(), "its write is outstanding")

	assert.EqualValues(t, 10, l.flush().StartOffset)
	assert.True(t, l.IsStored(accepted) && l.IsStored(repeated))
	assert.Equal(t, "10-19×1", l.fetch("b", 10), "what was not sent does not count")
}

func TestALaterWriteSettlesThoseBeforeIt(t *testing.T) {
	l := newLeader(t, defaults, batches(1, 10))
	l.fetch("a", 10)
	var taken []Write
	for offset := range int64(maxWritesInFlight + 1) {
		_, err := l.try("a", offset+1, offset+1, Accept)
		require.NoError(t, err)
		if w, due := l.TakeWrite(); due {
			taken = append(taken, w)
		}
	}
	require.Len(t, taken, maxWritesInFlight)
	last := taken[len(taken)-1]
	assert.Equal(t, ranges{{First: 1, Last: maxWritesInFlight, State: sharestatecore.Acknowledged}}, last.Ranges)
	l.WriteStored(last.ID)
	assert.True(t, l.IsStored(taken[0].ID))
}

func TestALockBelongsToOneAcquisition(t *testing.T) {
	l := newLeader(t, defaults, batches(1, 10))
	l.fetch("a", 10)
	l.wait(29 * time.Second)
	l.ack("a", 0, 9, Release)
	assert.Equal(t, "0-9×2", l.fetch("a", 10))
	l.wait(29 * time.Second)
	assert.Empty(t, l.fetch("b", 10))
	deadline, _ := l.NextDeadline()
	assert.Equal(t, l.now.Add(time.Second), deadline)
	l.wait(time.Second)
	_, err := l.try("a", 0, 9, Accept)
	assert.ErrorIs(t, err, ErrNotHeld)
	assert.Equal(t, "0-9×3", l.fetch("b", 10))
}

func TestEveryWayBackChecksTheDeliveryLimit(t *testing.T) {
	opts := defaults
	opts.DeliveryLimit = 2
	for name, end := range map[string]func(*leader){
		"a release":       func(l *leader) { l.ack("a", 0, 9, Release) },
		"an expiry":       func(l *leader) { l.wait(time.Minute) },
		"a closed member": func(l *leader) { l.ReleaseMember("a") },
		"an expiry whose write fails": func(l *leader) {
			l.wait(time.Minute)
			if w, due := l.TakeWrite(); due {
				l.WriteFailed(w.ID)
			}
		},
		"a new leader": func(l *leader) {
			stored := ranges{{First: 0, Last: 9, Deliveries: l.spans.first().deliveries}}
			l.Partition = New(l.now, opts, sharestatecore.State{Ranges: stored}, Log{SharedEnd: 10})
		},
	} {
		t.Run(name, func(t *testing.T) {
			l := newLeader(t, opts, batches(1, 10))
			for _, want := range []string{"0-9×1", "0-9×2"} {
				require.Equal(t, want, l.fetch("a", 10))
				end(l)
			}
			assert.Empty(t, l.fetch("a", 10))
			assert.EqualValues(t, 10, l.StartOffset())
			assert.EqualValues(t, 10, l.TakeCounts().Exhausted)
		})
	}
	t.Run("a lower limit", func(t *testing.T) {
		l := newLeader(t, defaults, batches(1, 10))
		for range 2 {
			l.fetch("a", 10)
			l.ReleaseMember("a")
		}
		l.SetOptions(opts)
		assert.Empty(t, l.fetch("a", 10))
	})
}

func TestTheLastAttemptIsStoredOnlyOnceItIsDelivered(t *testing.T) {
	l := newLeader(t, defaults, batches(1, 1))
	l.Partition = New(l.now, defaults, sharestatecore.State{Ranges: ranges{{Deliveries: 4}}}, Log{SharedEnd: 1})
	a := reserve(l.Partition, l.log, Request{MaxRecords: 1})
	assert.Equal(t, ranges{{Deliveries: 4}}, l.flush().Ranges)
	require.True(t, a.Deliver(l.now))
	assert.Equal(t, ranges{{Deliveries: 5}}, l.flush().Ranges)
}

func TestARecordThatKillsItsConsumerIsGivenUpAlone(t *testing.T) {
	const poison = 37
	l := newLeader(t, defaults, batches(10, 10))
	for range 200 {
		a := reserve(l.Partition, l.log, Request{Member: "a", MaxRecords: 100})
		l.flush()
		require.True(t, a.Deliver(l.now))
		for _, r := range a.Acquired() {
			if poison < r.First || r.Last < poison {
				l.ack("a", r.First, r.Last, Accept)
			}
		}
		l.ReleaseMember("a")
	}
	counts := l.TakeCounts()
	assert.EqualValues(t, 99, counts.Accepted)
	assert.EqualValues(t, 1, counts.Exhausted)
}

func TestOnlyUnfinishedRecordsCountAsInFlight(t *testing.T) {
	opts := defaults
	opts.MaxInFlight = 25
	l := newLeader(t, opts, batches(100, 10))
	assert.Equal(t, "0-29×1", l.fetch("slow", 1000))
	assert.Empty(t, l.fetch("a", 1000))
	l.ack("slow", 1, 1, Release)
	assert.Equal(t, "1-1×2", l.fetch("slow", 1000), "a record in flight is delivered again at the limit")
	l.ack("slow", 1, 29, Accept)
	for first := int64(30); first < 1000; first += 10 {
		require.NotEmpty(t, l.fetch("a", 10))
		l.ack("a", first, first+9, Accept)
	}
	assert.Zero(t, l.StartOffset())
	assert.Len(t, l.spans.chunks[0].spans, 3)
}

func TestBatchesWithNothingToDeliverAreSkipped(t *testing.T) {
	l := newLeader(t, defaults, []Batch{{0, 9, 0}, {10, 19, 10}, {20, 20, 0}, {21, 22, 2}, {23, 23, 0}})
	assert.Equal(t, "10-19×1 21-22×1", l.fetch("a", 100))
	l.ack("a", 10, 19, Accept)
	l.ack("a", 20, 22, Gap, Accept, Accept)
	assert.EqualValues(t, 24, l.StartOffset())
}

func TestCompactionDoesNotHoldTheStartOffset(t *testing.T) {
	l := newLeader(t, defaults, batches(3, 10))
	l.fetch("a", 20)
	l.ack("a", 0, 19, Release)
	const far = 1 << 50
	l.log = []Batch{{10, 19, 1}, {far, far + 9, 10}}
	assert.Equal(t, "10-19×2", l.fetchFor(Request{Member: "a", MaxRecords: 1, Strict: true}))
	l.ack("a", 10, 19, Gap)
	l.fetch("a", 10)
	assert.EqualValues(t, far, l.StartOffset())
}

func TestRetentionIsCountedAndTheStartOffsetNeverFalls(t *testing.T) {
	l := newLeader(t, defaults, batches(10, 10))
	l.fetch("a", 20)
	l.ack("a", 0, 4, Release)
	l.ack("a", 15, 19, Accept)
	l.log = l.log[5:]
	assert.EqualValues(t, 35, l.AdvanceLogStart(50))
	l.ack("a", 5, 9, Accept)
	l.ack("a", 10, 14, Release)
	assert.EqualValues(t, 5, l.AdvanceLogStart(50))
	assert.EqualValues(t, 50, l.flush().StartOffset)

	l.ack("a", 0, 14, Release)
	assert.Zero(t, l.AdvanceLogStart(20))
	assert.Equal(t, "50-59×1", l.fetch("a", 10))
}

func TestTheFirstStartOffsetIsStoredBeforeAnyFetch(t *testing.T) {
	l := newLeader(t, defaults, batches(3, 10))
	l.Partition = New(l.now, defaults, sharestatecore.State{StartOffset: sharestatecore.NoOffset}, Log{ResetOffset: 15, SharedEnd: 30})
	assert.Empty(t, reserve(l.Partition, l.log, Request{MaxRecords: 1}).Acquired())
	assert.Equal(t, Write{ID: 1, StartOffset: 15}, l.flush())
	assert.Equal(t, "15-19×1", l.fetch("a", 1))
}

func TestStateBeyondWhatTheLogSharesIsDropped(t *testing.T) {
	l := newLeader(t, defaults, batches(4, 10))
	stored := sharestatecore.State{StartOffset: 5, Ranges: ranges{{First: 8, Last: 29, State: sharestatecore.Acknowledged}}}
	l.Partition = New(l.now, defaults, stored, Log{SharedEnd: 10})
	assert.Equal(t, Write{ID: 1, StartOffset: 5, Ranges: ranges{{First: 8, Last: 9, State: sharestatecore.Acknowledged}}, Replace: true}, l.flush())
	assert.Equal(t, "5-7×1 10-39×1", l.fetch("a", 100))

	l.Partition = New(l.now, defaults, sharestatecore.State{StartOffset: 35}, Log{SharedEnd: 20})
	assert.Equal(t, Write{ID: 1, StartOffset: 20, Replace: true}, l.flush())
}

func TestADeadLetterIsStoredThenWrittenThenFinished(t *testing.T) {
	opts := defaults
	opts.DeadLetters = true
	opts.DeliveryLimit = 2
	l := newLeader(t, opts, batches(1, 3))
	l.fetch("a", 3)
	l.ack("a", 0, 2, Release)
	l.fetch("a", 3)
	_, err := l.try("a", 0, 2, Reject, Release, Accept)
	require.NoError(t, err)
	assert.Empty(t, l.TakeDeadLetters())

	written := l.flush()
	letters := l.TakeDeadLetters()
	assert.Equal(t, []DeadLetters{{Deliveries: 2, Rejected: true}, {First: 1, Last: 1, Deliveries: 2}}, letters)
	assert.Empty(t, l.TakeDeadLetters())
	l.DeadLettersDone(letters[:1])
	assert.EqualValues(t, 1, l.StartOffset())
	assert.Equal(t, letters[1:], l.TakeDeadLetters())
	assert.False(t, l.Idle())

	successor := New(l.now, opts, sharestatecore.State{Ranges: written.Ranges}, Log{SharedEnd: 3})
	assert.Equal(t, []DeadLetters{{Last: 1, Deliveries: 2}}, successor.TakeDeadLetters())
}

func TestGapsOverFinishedOffsetsTakeNoMemory(t *testing.T) {
	const far = 1 << 20
	l := newLeader(t, defaults, []Batch{{0, 0, 1}, {far, far, 1}})
	l.fetch("a", 2)
	var gaps []Ack
	for offset := int64(1); offset < 10_000; offset += 2 {
		gaps = append(gaps, Ack{First: offset, Last: offset, Types: []int8{Gap}})
	}
	_, err := l.Acknowledge(l.now, "a", gaps)
	require.NoError(t, err)
	assert.Less(t, cap(l.spans.chunks[0].spans), 100)
}
