package txncore

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/internal/shard"
)

type partitions = []brokerkit.TopicPartition

func TestNothingIsAnsweredOrSentBeforeItsRecordIsCommitted(t *testing.T) {
	r := newRig(t, Options{})
	p := r.init(nil).ok()
	r.manual = true
	added := r.add(V2, p, a).waits()
	again, verified := r.add(V2, p, a).waits(), r.verify(p, a).waits()
	r.commit()
	require.True(t, added.ok())
	require.False(t, again.ok(), "a repeat writes nothing, and so must be confirmed")
	verified.ok()

	ended := r.end(V2, p, commit).waits()
	r.pass(time.Hour)
	ended.is(shard.ErrUnavailable)
	require.Empty(t, r.sent)
	r.commit()
	r.pass(time.Second)
	require.Equal(t, Markers{"x", 1, raised(p, 1), commit, V2, partitions{a}}, r.report(), "a late commit still sends the markers")
}

func TestTheNextTransactionWaitsForTheMarkersAndReplacesTheCompleteRecord(t *testing.T) {
	for _, protocol := range []Protocol{Classic, V2} {
		r, p := opened(t, protocol, 0)
		next := r.end(protocol, p, commit).ok().Producer
		require.Equal(t, raised(p, int16(protocol)/2), next)
		r.verify(next, a).is(ErrNotAdded)
		first, second := r.add(protocol, next, b).waits(), r.add(protocol, next, a).waits()
		records := len(r.journal)
		r.report()
		first.ok()
		second.ok()
		require.Equal(t, partitions{a, b}, r.describe().ok().Partitions)
		r.pass(time.Second)
		require.Len(t, r.journal, records+2)
	}
}

func TestAWaitForMarkersIsBounded(t *testing.T) {
	r, p := opened(t, V2, 0)
	next := r.end(V2, p, commit).ok().Producer
	var first *answer[bool]
	for range maxWaiting {
		first = r.add(V2, next, a).waits()
	}
	r.add(V2, next, a).is(ErrConcurrent)
	r.pass(time.Second)
	first.is(ErrConcurrent)

	waiting := r.add(V2, next, a).waits()
	r.failOver()
	waiting.is(errAbandoned)
}

func TestALateEndCannotEndTheNextTransaction(t *testing.T) {
	r, p := opened(t, V2, 0)
	next := r.end(V2, p, commit).ok().Producer
	r.report()
	r.add(V2, next, a).ok()
	r.end(V2, p, commit).is(ErrFenced)
	r.end(V2, p, abort).is(ErrFenced)
	require.Equal(t, Ongoing, r.describe().ok().State)
}

func TestALateWriteIsNeitherAddedNorVerified(t *testing.T) {
	r, p := opened(t, V2, 0)
	r.verify(p, a, brokerkit.TopicPartition{Topic: "c"}).is(ErrNotAdded)
	r.end(V2, p, abort).ok()
	r.add(V2, p, a).is(ErrFenced)
	r.add(V2, Producer{8, 1}, a).is(ErrProducerIDMismatch)

	r, p = opened(t, Classic, 0)
	r.end(Classic, p, abort).ok()
	r.verify(p, a).is(ErrNotAdded)
	r.report()
	r.verify(p, a).is(ErrNotAdded)
}

// The table is Kafka's, for an End when no transaction is open.
func TestEndWithNothingOpen(t *testing.T) {
	for _, c := range []struct {
		state                                    State
		abortOld, abortNew, commitOld, commitNew error
		classicAbort, classicCommit              error
	}{
		{Empty, ErrFenced, nil, ErrFenced, ErrInvalidState, ErrInvalidState, ErrInvalidState},
		{CompleteAbort, nil, nil, ErrInvalidState, ErrInvalidState, nil, ErrInvalidState},
		{CompleteCommit, ErrInvalidState, nil, nil, ErrInvalidState, ErrInvalidState, nil},
	} {
		r, old := opened(t, V2, 0)
		current := r.end(V2, old, c.state == CompleteCommit).ok().Producer
		r.report()
		if c.state == Empty {
			old, current = current, r.init(nil).ok()
		}
		r.pass(time.Second)
		r.failOver()
		require.Empty(t, r.sent, "the Complete record has been written")
		r.end(V2, old, abort).is(c.abortOld)
		r.end(V2, old, commit).is(c.commitOld)
		r.end(V2, current, commit).is(c.commitNew)
		r.end(Classic, current, abort).is(c.classicAbort)
		r.end(Classic, current, commit).is(c.classicCommit)
		r.end(Classic, old, commit).is(ErrFenced)
		require.Equal(t, c.state, r.describe().ok().State)
		require.Equal(t, raised(current, 1), r.end(V2, current, abort).ok().Producer)
	}
}

func TestAnEmptyAbortStraightAfterACommitDoesNotFence(t *testing.T) {
	r, p := opened(t, V2, 0)
	next := r.end(V2, p, commit).ok().Producer
	r.end(V2, next, commit).is(ErrInvalidState)
	repeat, aborted := r.end(V2, p, commit).waits(), r.end(V2, next, abort).waits()
	require.True(t, r.report().Commit)
	require.Equal(t, next, repeat.ok().Producer)
	require.Equal(t, raised(next, 1), aborted.ok().Producer)
	require.Empty(t, r.sent)
}

func TestInitAbortsAndFencesInOneRequest(t *testing.T) {
	for _, protocol := range []Protocol{Classic, V2} {
		r, p := opened(t, protocol, 4)
		r.init(new(raised(p, -1))).is(ErrFenced)
		require.Empty(t, r.sent, "a stale producer aborts nothing")

		successor := r.init(nil).waits()
		r.end(protocol, p, abort).is(ErrFenced)
		r.init(&p).is(ErrFenced)
		require.Equal(t, Markers{"x", 1, raised(p, 1), abort, V2, partitions{a, b}}, r.report())
		require.Equal(t, raised(p, 2), successor.ok())
	}
}

func TestARepeatedInitGetsTheSameEpochEvenFromANewCoordinator(t *testing.T) {
	r := newRig(t, Options{})
	p := r.init(nil).ok()
	next := r.init(&p).ok()
	r.failOver()
	require.Equal(t, next, r.init(&p).ok())
	r.init(nil).ok()
	r.init(&p).is(ErrFenced)
	r.init(&next).is(ErrFenced)
}

func TestATimeoutAbortsAndItsProducerMayRecover(t *testing.T) {
	for _, protocol := range []Protocol{Classic, V2} {
		r, p := opened(t, protocol, 0)
		require.Equal(t, r.now, r.shard.OldestOpen())
		r.pass(timeout / 2)
		r.add(protocol, p, brokerkit.TopicPartition{Topic: "c"}).ok()
		r.failOver()
		r.pass(timeout/2 - time.Millisecond)
		require.Empty(t, r.sent)
		r.pass(time.Millisecond)
		require.False(t, r.report().Commit)
		require.Equal(t, Outcomes{Aborted: 1, TimedOut: []string{"x"}}, r.shard.TakeOutcomes())
		require.Zero(t, r.shard.OldestOpen())
		r.add(protocol, p, a).is(ErrFenced)
		r.end(protocol, p, commit).is(map[Protocol]error{Classic: ErrFenced, V2: ErrInvalidState}[protocol])
		require.Equal(t, raised(p, 1), r.init(&p).ok())
	}
}

// A producer that recovers gets the epoch of the markers that fenced it. A partition can refuse a
// late copy of those only if it is told that they raised the epoch.
func TestTheMarkersOfAFenceSayThatTheyRaisedTheEpoch(t *testing.T) {
	for name, fence := range map[string]func(*rig, Producer){
		"a timeout": func(r *rig, _ Producer) { r.pass(timeout) },
		"an Init":   func(r *rig, p Producer) { r.init(&p).waits() },
	} {
		r, p := opened(t, Classic, 0)
		fence(r, p)
		r.failOver()
		m := r.report()
		require.Equal(t, m.Producer, r.init(&p).ok(), name)
		require.Equal(t, V2, m.Protocol, name)
	}
}

func TestAClockThatWasAheadDoesNotLengthenATimeout(t *testing.T) {
	r, _ := opened(t, V2, 0)
	r.now = r.now.Add(-24 * time.Hour)
	r.failOver()
	r.pass(timeout)
	require.Len(t, r.sent, 1)
}

func TestTheEpochRunsOut(t *testing.T) {
	// Each way of ending returns the producer that goes on. The coordinator changes before any repeat.
	end := func(commit bool) func(*rig, Producer) Producer {
		return func(r *rig, p Producer) Producer {
			next := r.end(V2, p, commit).ok().Producer
			r.failOver()
			repeat := r.end(V2, p, commit).waits()
			require.Equal(t, raised(p, 1), r.report().Producer)
			require.Equal(t, next, repeat.ok().Producer)
			return next
		}
	}
	timeOut := func(recovery func(*rig, Producer) Producer) func(*rig, Producer) Producer {
		return func(r *rig, p Producer) Producer {
			r.pass(timeout)
			require.Equal(t, raised(p, 1), r.report().Producer)
			next := recovery(r, p)
			r.pass(time.Second)
			r.failOver()
			require.Equal(t, next, recovery(r, p))
			return next
		}
	}
	for name, finish := range map[string]func(*rig, Producer) Producer{
		"commit":            end(commit),
		"abort":             end(abort),
		"timeout and abort": timeOut(func(r *rig, p Producer) Producer { return r.end(V2, p, abort).ok().Producer }),
		"timeout and init":  timeOut(func(r *rig, p Producer) Producer { return r.init(&p).ok() }),
		"a second instance": func(r *rig, p Producer) Producer {
			next := r.init(nil).waits()
			require.Equal(t, raised(p, 1), r.report().Producer)
			return next.ok()
		},
	} {
		t.Run(name, func(t *testing.T) {
			r, p := opened(t, V2, LastEpoch-1)
			first := p
			for range 3 {
				next := finish(r, p)
				require.LessOrEqual(t, next.Epoch, int16(LastEpoch))
				r.add(V2, Producer{first.ID, LastEpoch + 1}, a).is(ErrFenced)
				r.add(V2, next, a).ok()
				r.add(V2, p, a).is(ErrFenced)
				p = next
			}
			require.NotEqual(t, first.ID, p.ID)
		})
	}
}

func TestANewProducerIDMayBeUsedWhileItsPredecessorsMarkersArePending(t *testing.T) {
	r, p := opened(t, V2, LastEpoch)
	r.noIDs = true
	r.end(V2, p, commit).is(ErrNoProducerID)
	r.initID("y", nil).is(ErrNoProducerID)
	r.noIDs = false
	added := r.add(V2, r.end(V2, p, commit).ok().Producer, a).waits()
	r.report()
	added.ok()
}

func TestMarkersAreSentUntilEveryPartitionIsSettled(t *testing.T) {
	r, p := opened(t, V2, 0)
	r.end(V2, p, commit).ok()
	r.report(nil, errDisk)
	for range 100 {
		r.pass(time.Second)
		require.Equal(t, partitions{b}, r.report(errDisk).Partitions)
	}
	require.Equal(t, partitions{b}, r.describe().ok().Partitions)

	r.pass(time.Second + r.shard.opts.MarkerTimeout)
	require.Len(t, r.sent, 2, "a report was lost")
	r.report()
	require.Equal(t, PrepareCommit, r.describe().ok().State, "a report on an attempt that was given up counts for nothing")

	r.failOver()
	require.Equal(t, Markers{"x", 1, raised(p, 1), commit, V2, partitions{a, b}}, r.report(ErrFenced, ErrUnknownPartition))
	require.Equal(t, CompleteCommit, r.describe().ok().State)
}

func TestARefusedWriteSpendsNoEpoch(t *testing.T) {
	r, p := opened(t, V2, 0)
	r.refusal = errDisk
	r.init(nil).is(shard.ErrUnavailable)
	r.end(V2, p, commit).is(shard.ErrUnavailable)
	r.pass(10 * timeout)
	require.Equal(t, p, r.describe().ok().Producer)
	require.Empty(t, r.sent)
	r.refusal = nil
	r.pass(time.Second)
	require.Equal(t, raised(p, 1), r.report().Producer)
}

func TestIDsExpireUnlessATransactionIsOpen(t *testing.T) {
	r := newRig(t, Options{IDExpiration: time.Second})
	r.initID("idle", nil).ok()
	p := r.init(nil).ok()
	r.add(V2, p, a).ok()
	r.pass(10 * timeout)
	require.Len(t, r.shard.List(), 1)
	require.Equal(t, PrepareAbort, r.describe().ok().State)

	r.sent = r.sent[len(r.sent)-1:]
	r.report()
	r.pass(2 * time.Second)
	r.failOver()
	require.Zero(t, r.shard.Usage())
	r.describe().is(ErrNotFound)
	r.end(V2, p, abort).is(ErrProducerIDMismatch)
	require.NotEqual(t, p.ID, r.init(&p).ok().ID)
}

func TestLimitsRefuseGrowthButNeverAnEnd(t *testing.T) {
	r := newRig(t, Options{Limits: Usage{IDs: 2, Open: 1}, MaxPartitions: 2})
	p, other := r.init(nil).ok(), r.initID("y", nil).ok()
	addOther := func() *answer[bool] {
		return ask(r, func(reply func(bool, error)) { r.shard.Add(AddRequest{"y", other, partitions{a}, V2}, reply) })
	}
	r.initID("z", nil).is(ErrLimit)
	r.add(V2, p, a, b, a).ok()
	r.add(V2, p, brokerkit.TopicPartition{Topic: "c"}).is(ErrLimit)
	addOther().is(ErrLimit)

	r.opts = Options{Limits: Usage{IDs: 1, Open: 1, Bytes: 1}, MaxPartitions: 1}
	r.failOver()
	r.add(V2, p, a).ok()
	r.end(V2, p, commit).ok()
	require.Equal(t, partitions{a, b}, r.report().Partitions)
	addOther().is(ErrLimit)
	r.init(nil).ok()
}

func TestTheLargestTransactionFitsInARecord(t *testing.T) {
	r := newRig(t, Options{})
	id := strings.Repeat("x", maxIDBytes)
	r.initID(id+"x", nil).is(ErrInvalidID)
	r.initID("", nil).is(ErrInvalidID)
	p := r.initID(id, nil).ok()
	var err error
	for n := 0; err == nil; n += 500 {
		var more partitions
		for i := range 500 {
			more = append(more, brokerkit.TopicPartition{Topic: fmt.Sprintf("%0249d", n+i)})
		}
		err = ask(r, func(reply func(bool, error)) { r.shard.Add(AddRequest{id, p, more, V2}, reply) }).err
	}
	require.ErrorIs(t, err, ErrLimit)
	r.pass(timeout)
	last := r.journal[len(r.journal)-1]
	require.InDelta(t, MaxRecordBytes-100<<10, len(last.Key)+len(last.Value), 70<<10)
}

func TestATimeoutMustBeWithinTheLimit(t *testing.T) {
	r := newRig(t, Options{MaxTimeout: time.Second})
	for asked, want := range map[time.Duration]error{-1: ErrInvalidTimeout, 0: ErrInvalidTimeout, time.Second: nil, time.Second + 1: ErrInvalidTimeout} {
		ask(r, func(reply func(Producer, error)) { r.shard.Init(InitRequest{ID: "x", Timeout: asked}, reply) }).is(want)
	}
}
