package log_test

import (
	"iter"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/log"
	"github.com/brokerkit/brokerkit/log/record"
	"github.com/brokerkit/brokerkit/log/vfs"
)

func TestReadersSeeOnlyCommittedTransactionsUnlessTheyAsk(t *testing.T) {
	l := open(t, dir, log.Options{FS: vfs.NewMem()})
	transact(t, l, "a=0 1:b=1 2:c=2 | 1:abort 1:d=4 2:commit 1:commit 2:e=7 f=8")
	require.Equal(t, "a=0 c=2 d=4", pairs(t, l))
	require.Equal(t, []int64{0, 2, 4}, consumeCommitted(t, l, 0, 1<<20))
	var all []int64
	for rec, err := range l.RecordsUncommitted(0) {
		require.NoError(t, err)
		all = append(all, rec.Offset)
	}
	require.Equal(t, []int64{0, 1, 2, 4, 7, 8}, all)
}

func TestFollowWaitsForTheMarker(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := open(t, dir, log.Options{FS: vfs.NewMem()})
		var committed, all string
		gather := func(keys *string, records iter.Seq2[log.Record, error]) {
			for rec, err := range records {
				if err == nil {
					*keys += string(rec.Key)
				}
			}
		}
		go gather(&committed, l.Follow(t.Context(), 0))
		go gather(&all, l.FollowUncommitted(t.Context(), 0))
		for _, step := range [][3]string{{"a 1:b c", "a", "abc"}, {"2:d 1:commit", "abc", "abcd"}, {"e 2:abort", "abce", "abcde"}} {
			transact(t, l, step[0])
			synctest.Wait()
			require.Equal(t, step[1:], []string{committed, all})
		}
	})
}

func TestAMarkerCountsOnlyOnceItIsBelowTheHighWatermark(t *testing.T) {
	l := open(t, dir, log.Options{FS: vfs.NewMem(), HoldCleanup: true})
	transact(t, l, "a 1:b 2:c 1:commit 1:d 1:abort 2:commit e")
	var stable []int64
	for highWatermark := range l.EndOffset() + 1 {
		stable = append(stable, l.Stable(highWatermark).To)
	}
	require.Equal(t, []int64{0, 1, 1, 1, 2, 2, 2, 7, 8}, stable)
}

func TestAReaderStopsAtATransactionThatATruncationOpensAgain(t *testing.T) {
	l := open(t, dir, log.Options{FS: vfs.NewMem()})
	transact(t, l, "a 1:b 1:abort c")
	var keys string
	for rec, err := range l.Records(0) {
		require.NoError(t, err)
		keys += string(rec.Key)
		require.NoError(t, l.TruncateEnd(2))
	}
	require.Equal(t, "a", keys)
}

// leader appends as a broker does for producer 1.
type leader struct {
	*testing.T
	log *log.Log
	// epochPerTransaction selects KIP-890's protocol.
	epochPerTransaction bool
}

func newLeader(t *testing.T, epochPerTransaction bool) leader {
	return leader{t, open(t, dir, log.Options{FS: vfs.NewMem()}), epochPerTransaction}
}

func (l leader) begin(epoch int16, sequence int32) log.Verification {
	v, _ := l.log.BeginVerification(record.Producer{ID: 1, Epoch: epoch, Sequence: sequence})
	return v
}

func (l leader) send(v log.Verification, epoch int16, sequence int32) error {
	b := batchOf(l, &record.Producer{ID: 1, Epoch: epoch, Sequence: sequence, Transactional: true}, 1)
	_, err := l.log.AppendTransactional(b, 0, log.TransactionOptions{Verification: v, EpochPerTransaction: l.epochPerTransaction})
	return err
}

func (l leader) end(epoch int16, coordinatorEpoch int32) error {
	b := record.AppendMarker(nil, record.Marker{ProducerID: 1, ProducerEpoch: epoch, CoordinatorEpoch: coordinatorEpoch}, time.Now())
	_, err := l.log.AppendTransactional(b, 0, log.TransactionOptions{EpochPerTransaction: l.epochPerTransaction})
	return err
}

func TestALateBatchOpensNoTransaction(t *testing.T) {
	l := newLeader(t, false)
	require.ErrorIs(t, l.send(0, 0, 0), log.ErrTransactionState, "it was never verified")
	v := l.begin(0, 0)
	require.NoError(t, l.end(0, 0))
	require.ErrorIs(t, l.send(v, 0, 0), log.ErrTransactionState, "its marker came between the answer and the append")
	l.begin(0, 0)
	require.ErrorIs(t, l.send(v, 0, 0), log.ErrTransactionState, "another batch's verification is not its own")

	v = l.begin(0, 0)
	require.NoError(t, l.log.AppendAsFollower(placed(t, l.log.EndOffset(), 0, 1)))
	require.ErrorIs(t, l.send(v, 0, 0), log.ErrTransactionState, "another leader has written meanwhile")
	v = l.begin(0, 0)
	require.NoError(t, l.log.TruncateEnd(1))
	require.ErrorIs(t, l.send(v, 0, 0), log.ErrTransactionState, "the log was truncated meanwhile")
	require.Zero(t, l.log.OldestTransaction())

	require.NoError(t, l.send(l.begin(0, 0), 0, 0))
	_, needed := l.log.BeginVerification(record.Producer{ID: 1, Sequence: 1})
	require.False(t, needed)
	require.NoError(t, l.send(0, 0, 1))
}

func TestTheMarkerOfTheLastTransactionVoidsNoVerificationOfTheNext(t *testing.T) {
	l := newLeader(t, true)
	require.NoError(t, l.send(l.begin(0, 0), 0, 0))
	v := l.begin(1, 0)
	require.NoError(t, l.end(1, 0))
	require.NoError(t, l.send(v, 1, 0))

	require.NoError(t, l.end(2, 0))
	v = l.begin(2, 0)
	require.NoError(t, l.end(3, 0))
	require.ErrorIs(t, l.send(v, 2, 0), log.ErrProducerEpoch)
}

func TestNoBatchOvertakesOneWhoseVerificationFailed(t *testing.T) {
	l := newLeader(t, false)
	l.begin(0, 5)
	require.ErrorIs(t, l.send(l.begin(0, 6), 0, 6), log.ErrOutOfOrderSequence)
	require.NoError(t, l.send(l.begin(0, 5), 0, 5))
	require.NoError(t, l.send(0, 0, 6))

	l = newLeader(t, true)
	require.ErrorIs(t, l.send(l.begin(0, 1), 0, 1), log.ErrOutOfOrderSequence)
	require.NoError(t, l.send(l.begin(0, 0), 0, 0))
}

func TestARepeatedMarkerIsTakenAndAnOldOneIsNot(t *testing.T) {
	l := newLeader(t, true)
	require.NoError(t, l.send(l.begin(0, 0), 0, 0))
	require.NoError(t, l.end(1, 5))
	require.NoError(t, l.end(1, 6), "a new coordinator sends it again")
	require.ErrorIs(t, l.end(1, 5), log.ErrCoordinatorEpoch)
	require.NoError(t, l.send(l.begin(1, 0), 1, 0))
	require.ErrorIs(t, l.end(1, 6), log.ErrProducerEpoch, "it would end the next transaction")
	require.ErrorIs(t, l.end(0, 6), log.ErrProducerEpoch)
	require.Equal(t, int64(3), l.log.Stable(4).To)

	l.epochPerTransaction = false
	require.NoError(t, l.end(1, 6), "the older protocol ends a transaction in its own epoch")
	require.ErrorIs(t, l.send(l.begin(1, 0), 1, 7), log.ErrOutOfOrderSequence)
	require.NoError(t, l.send(l.begin(1, 1), 1, 1), "and its sequence goes on")
}

func TestAProducerWithATransactionOpenWritesNothingOutsideIt(t *testing.T) {
	l := newLeader(t, false)
	require.NoError(t, l.send(l.begin(0, 0), 0, 0))
	_, err := l.log.AppendAsLeader(batchOf(t, &record.Producer{ID: 1, Sequence: 1}, 1), 0)
	require.ErrorIs(t, err, log.ErrTransactionState)
}

func TestProducersSurviveACrashWithTheirTransactionsAndCoordinators(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := vfs.NewMem()
		opts := log.Options{FS: disk, ProducerExpiry: time.Hour}
		l := leader{t, open(t, dir, opts), true}
		began := time.Now()
		transact(t, l.log, "2:a 3:b")
		time.Sleep(50 * time.Minute)
		transact(t, l.log, "3:commit")
		require.NoError(t, l.end(4, 9))
		ended := time.Now()
		time.Sleep(50 * time.Minute) // within the expiry only if a marker counts as activity
		want := []log.ProducerInfo{
			{ID: 1, Epoch: 4, LastSequence: -1, LastTime: ended, CoordinatorEpoch: 9, TransactionStart: -1},
			{ID: 2, LastTime: began, CoordinatorEpoch: -1},
			{ID: 3, LastTime: ended, TransactionStart: -1},
		}
		for i := range want {
			want[i].LastTime = time.UnixMilli(want[i].LastTime.UnixMilli())
		}
		require.Equal(t, want, l.log.Producers())

		opts.FS = disk.PowerLoss(nil)
		survivor := open(t, dir, opts)
		require.Equal(t, want, survivor.Producers())
		time.Sleep(48 * time.Hour)
		require.NoError(t, survivor.DeleteBefore(4))
		survivor = reopen(t, survivor, opts)
		require.Equal(t, want[1:2], survivor.Producers(), "neither time nor deletion forgets an open transaction")
		require.True(t, began.Equal(survivor.OldestTransaction()))
	})
}

func TestAMarkerStillCountsAsActivityAfterASnapshot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		opts := log.Options{FS: vfs.NewMem(), ProducerExpiry: time.Hour}
		l := open(t, dir, opts)
		transact(t, l, "1:a")
		time.Sleep(2 * time.Hour)
		transact(t, l, "1:commit")
		want := l.Producers()
		l = reopen(t, l, opts)
		time.Sleep(50 * time.Minute)
		require.Len(t, want, 1)
		require.Equal(t, want, l.Producers())
	})
}

func TestOpenTransactionsAreLimitedAndMarkersAreNot(t *testing.T) {
	const limit = 1 << 14
	l := open(t, dir, log.Options{FS: vfs.NewMem(), SyncRecords: log.SyncNever})
	send := func(producer int64, action string) error {
		_, err := l.AppendTransactional(scriptedBatch(t, producer, action), 0, log.TransactionOptions{Verification: log.Unguarded, Unsequenced: true})
		return err
	}
	for producer := range int64(limit) {
		require.NoError(t, send(producer, "k"))
	}
	require.ErrorIs(t, send(limit, "k"), log.ErrTooManyProducers)
	require.NoError(t, send(0, "k"))
	require.NoError(t, send(limit, "abort"))
	require.NoError(t, send(0, "abort"))
	require.NoError(t, send(limit, "k"))
}
