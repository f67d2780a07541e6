package log

import (
	"context"
	"fmt"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/internal/producerstate"
	"github.com/brokerkit/brokerkit/log/internal/segment"
	"github.com/brokerkit/brokerkit/log/record"
	"github.com/brokerkit/brokerkit/log/vfs"
)

// firstBatch is a producer's first, and is dated long ago.
func firstBatch(t *testing.T, id int64) record.Batch {
	b, err := record.AppendBatch(nil, record.BatchOptions{Producer: &record.Producer{ID: id}}, Record{Time: time.UnixMilli(1)})
	if err != nil {
		t.Fatal(err)
	}
	return b
}

// repeats sends a producer's first batch, and reports whether it was taken for a retry.
func repeats(t *testing.T, l *Log, id int64) bool {
	appended, err := l.AppendAsLeader(firstBatch(t, id), 0)
	if err != nil {
		t.Helper()
		t.Fatalf("producer %d: %v", id, err)
	}
	return appended.Duplicate
}

func requireRefused(t *testing.T, l *Log, id int64) {
	t.Helper()
	end := l.EndOffset()
	_, err := l.AppendAsLeader(firstBatch(t, id), 0)
	require.ErrorIs(t, err, ErrTooManyProducers)
	require.Equal(t, end, l.EndOffset())
}

// follow gives a log the first batches of a range of producers, as their leader would.
func follow(t *testing.T, l *Log, from, to int64) {
	var batches []byte
	end := l.EndOffset()
	for id := from; id < to; id++ {
		b := firstBatch(t, id)
		b.SetBaseOffset(end + id - from)
		b.SetLeaderEpoch(0)
		batches = append(batches, b...)
	}
	require.NoError(t, l.AppendAsFollower(batches))
}

func openLogs(t *testing.T, opts PoolOptions, n int) (*Pool, []*Log) {
	p, err := OpenPool("/data", opts)
	require.NoError(t, err)
	t.Cleanup(func() { _ = p.Close() })
	logs := make([]*Log, n)
	for i := range logs {
		logs[i], err = p.Open(fmt.Sprint(i), Options{SyncRecords: SyncNever})
		require.NoError(t, err)
	}
	return p, logs
}

func TestThreeHundredProducersOnTwoThousandLogsFit(t *testing.T) {
	// Syncing that many directories in memory is slow, so no file is closed early or saved.
	disk := vfs.NewMem()
	defer disk.Intercept(func(vfs.Call) error { return vfs.ErrInjected })
	_, logs := openLogs(t, PoolOptions{FS: disk, MaxOpenFiles: 4000}, 2000)
	batches := make([]record.Batch, 300)
	for id := range batches {
		batches[id] = firstBatch(t, int64(id))
	}
	for _, retry := range []bool{false, true} {
		for i, l := range logs {
			for id, b := range batches {
				if got, err := l.AppendValidated(b, 0); err != nil || got.Duplicate != retry {
					t.Fatalf("log %d, producer %d, retry %v: %+v, %v", i, id, retry, got, err)
				}
			}
		}
	}
}

func TestAFullPoolRefusesNewProducersUntilOthersArePastRetrying(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, logs := openLogs(t, PoolOptions{FS: vfs.NewMem(), MaxProducers: 400, RetentionInterval: time.Hour}, 3)
		old, busy, quiet := logs[0], logs[1], logs[2]
		time.Sleep(producerstate.RetryWindow)
		for id := range int64(300) {
			require.False(t, repeats(t, old, id))
		}
		time.Sleep(producerstate.RetryWindow - time.Second)
		for id := range int64(100) {
			require.False(t, repeats(t, busy, id))
		}
		requireRefused(t, busy, 100)
		require.False(t, repeats(t, quiet, 0), "every log has room for a few")
		_, err := busy.Append(Record{})
		require.NoError(t, err, "a batch with no producer needs no room")
		for id := range int64(300) {
			require.True(t, repeats(t, old, id))
		}

		time.Sleep(2 * time.Second)
		require.False(t, repeats(t, busy, 100))
		for id := range int64(101) {
			require.True(t, repeats(t, busy, id))
		}
		require.EqualValues(t, 102, p.producers.remembered.Load())
		require.NoError(t, p.Close())
		require.Zero(t, p.producers.remembered.Load())
	})
}

func TestFollowersAndRecoveryRefuseAndForgetNobody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := vfs.NewMem()
		_, logs := openLogs(t, PoolOptions{FS: disk, MaxProducers: 100}, 1)
		follow(t, logs[0], 0, 500)
		require.NoError(t, logs[0].Sync())
		_, recovered := openLogs(t, PoolOptions{FS: disk.PowerLoss(nil), MaxProducers: 100}, 1)

		// Only its records' times say when a recovered producer wrote, and these are old.
		time.Sleep(producerstate.RetryWindow - time.Second)
		for _, l := range []*Log{logs[0], recovered[0]} {
			requireRefused(t, l, 500)
			for id := range int64(500) {
				require.True(t, repeats(t, l, id))
			}
		}
	})
}

func TestACrashDoesNotBringBackProducersThatWereForgotten(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := vfs.NewMem()
		_, logs := openLogs(t, PoolOptions{FS: disk, MaxProducers: 100}, 1)
		follow(t, logs[0], 0, 100)
		require.NoError(t, logs[0].Sync())
		time.Sleep(2 * producerstate.RetryWindow)
		_, logs = openLogs(t, PoolOptions{FS: disk.Crash(), MaxProducers: 100}, 1)
		require.False(t, repeats(t, logs[0], 100))
	})
}

func TestOneLogIsBoundedAndKeepsWhomALeaderCouldHaveAdmittedLately(t *testing.T) {
	_, logs := openLogs(t, PoolOptions{FS: vfs.NewMem()}, 1)
	l := logs[0]
	follow(t, l, 0, maxLogProducers)
	requireRefused(t, l, maxLogProducers)
	l.mu.producers[0].TransactionStart = 0

	follow(t, l, maxLogProducers, 2*maxLogProducers)
	require.Len(t, l.mu.producers, maxLogProducers+1)
	require.True(t, repeats(t, l, maxLogProducers))
	require.True(t, repeats(t, l, 0), "its transaction is open")
	l.mu.producers.Expire(segment.NoBound)
	require.Len(t, l.mu.producers, 1)
	require.Contains(t, l.mu.producers, int64(0))
}

// withDeletedProducer returns a log that has deleted the only batch of producer 7.
func withDeletedProducer(t *testing.T, disk vfs.FS) *Log {
	l := openOn(t, disk)
	require.False(t, repeats(t, l, 7))
	require.NoError(t, l.DeleteBefore(1))
	require.Zero(t, l.Size())
	return l
}

func openOn(t *testing.T, disk vfs.FS) *Log {
	l, err := Open("/log", Options{FS: disk})
	require.NoError(t, err)
	t.Cleanup(func() { _ = l.Close() })
	return l
}

func TestTheProducerOfADeletedBatchIsRemembered(t *testing.T) {
	t.Run("after a power cut", func(t *testing.T) {
		disk := vfs.NewMem()
		withDeletedProducer(t, disk)
		require.True(t, repeats(t, openOn(t, disk.PowerLoss(nil)), 7))
	})
	t.Run("when either file is lost, again and again", func(t *testing.T) {
		disk := vfs.NewMem()
		l := withDeletedProducer(t, disk)
		for _, ext := range []string{segment.ExtSnapshot, segment.ExtProducers, segment.ExtSnapshot} {
			require.NoError(t, l.Close())
			require.NoError(t, disk.Remove(l.dir.File(1, ext)))
			l = openOn(t, disk)
			require.True(t, repeats(t, l, 7), ext)
		}
	})
	t.Run("when the disk was full", func(t *testing.T) {
		disk := vfs.NewMem()
		l := openOn(t, disk)
		require.False(t, repeats(t, l, 7))
		_, err := l.Append(Record{Value: make([]byte, 1000)})
		require.NoError(t, err)
		disk.SetCapacity(disk.Used())
		require.NoError(t, l.DeleteBefore(2))
		require.True(t, repeats(t, openOn(t, disk.PowerLoss(nil)), 7))
	})
	t.Run("after a truncation to the start", func(t *testing.T) {
		disk := vfs.NewMem()
		l := withDeletedProducer(t, disk)
		require.False(t, repeats(t, l, 8))
		require.NoError(t, l.TruncateEnd(1))
		l = openOn(t, disk.PowerLoss(nil))
		require.True(t, repeats(t, l, 7))
		require.False(t, repeats(t, l, 8))
	})
	t.Run("in one file however often segments go", func(t *testing.T) {
		disk := vfs.NewMem()
		l := withDeletedProducer(t, disk)
		require.False(t, repeats(t, l, 8))
		require.NoError(t, l.SetOptions(Options{RetentionAge: time.Hour}))
		require.NoError(t, l.Clean(context.Background()))
		names, err := disk.List("/log")
		require.NoError(t, err)
		require.Contains(t, names, filepath.Base(l.dir.File(2, segment.ExtProducers)))
		require.Equal(t, 1, strings.Count(fmt.Sprint(names), segment.ExtProducers))
	})
}

func TestALogThatWasResetAdoptsItsLeadersProducers(t *testing.T) {
	leader, disk := withDeletedProducer(t, vfs.NewMem()), vfs.NewMem()
	require.False(t, repeats(t, leader, 8))
	l := withDeletedProducer(t, disk)
	require.False(t, l.LacksProducers())
	require.NoError(t, l.Reset(1))
	disk = disk.Crash()
	l = openOn(t, disk)
	require.True(t, l.LacksProducers())

	require.ErrorContains(t, l.AdoptProducers(leader.ProducersBefore(2)), "not all from below offset 1")
	require.NoError(t, l.AdoptProducers(leader.ProducersBefore(1)))
	for _, l := range []*Log{l, openOn(t, disk.PowerLoss(nil))} {
		require.False(t, l.LacksProducers())
		require.True(t, repeats(t, l, 7))
		require.NotContains(t, l.mu.producers, int64(8))
	}
}
