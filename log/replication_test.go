package log_test

import (
	"math"
	"path/filepath"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/log"
	"github.com/brokerkit/brokerkit/log/record"
	"github.com/brokerkit/brokerkit/log/vfs"
)

func send(t *testing.T, l *log.Log, producerEpoch int16, sequence int32, n int) (log.Appended, error) {
	t.Helper()
	return l.AppendAsLeader(batchOf(t, &record.Producer{ID: 7, Epoch: producerEpoch, Sequence: sequence}, n), 0)
}

func requireSent(t *testing.T, l *log.Log, sequence int32, first int64, duplicate bool) {
	t.Helper()
	got, err := send(t, l, 0, sequence, 2)
	require.NoError(t, err)
	require.Equal(t, log.Appended{First: first, Last: first + 1, Time: got.Time, Duplicate: duplicate}, got)
}

func TestTheLastFiveBatchesOfAProducerAreRecognised(t *testing.T) {
	for name, restart := range map[string]func(*testing.T, *log.Log, *vfs.Mem) *log.Log{
		"running": func(_ *testing.T, l *log.Log, _ *vfs.Mem) *log.Log { return l },
		"closed":  func(t *testing.T, l *log.Log, disk *vfs.Mem) *log.Log { return reopen(t, l, log.Options{FS: disk}) },
		"crashed": func(t *testing.T, _ *log.Log, disk *vfs.Mem) *log.Log {
			return open(t, dir, log.Options{FS: disk.PowerLoss(nil)})
		},
		"emptied": func(t *testing.T, l *log.Log, disk *vfs.Mem) *log.Log {
			require.NoError(t, l.DeleteBefore(l.EndOffset()))
			return open(t, dir, log.Options{FS: disk.Crash()})
		},
	} {
		t.Run(name, func(t *testing.T) {
			disk := vfs.NewMem()
			l := open(t, dir, log.Options{FS: disk, SegmentBytes: 250})
			for i := range int32(8) {
				requireSent(t, l, 100+2*i, int64(2*i), false)
			}
			require.NoError(t, l.Sync())
			l = restart(t, l, disk)
			for i := int32(3); i < 8; i++ {
				requireSent(t, l, 100+2*i, int64(2*i), true)
			}
			for _, sequence := range []int32{104, 115, 117} {
				_, err := send(t, l, 0, sequence, 2)
				require.ErrorIs(t, err, log.ErrOutOfOrderSequence)
			}
			requireSent(t, l, 116, 16, false)
		})
	}
}

func TestProducerEpochsAndWrappingSequences(t *testing.T) {
	l := open(t, dir, log.Options{FS: vfs.NewMem()})
	requireSent(t, l, math.MaxInt32, 0, false)
	requireSent(t, l, math.MaxInt32, 0, true)
	requireSent(t, l, 1, 2, false)
	_, err := send(t, l, 1, 3, 1)
	require.ErrorIs(t, err, log.ErrOutOfOrderSequence, "a new epoch starts at zero")
	_, err = send(t, l, 1, 0, 1)
	require.NoError(t, err)
	_, err = send(t, l, 0, 3, 1)
	require.ErrorIs(t, err, log.ErrProducerEpoch)
}

func TestProducerStateFollowsTheLog(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := vfs.NewMem()
		l := open(t, dir, log.Options{FS: disk, SegmentBytes: 250})
		for i := range int32(8) {
			requireSent(t, l, 2*i, int64(2*i), false)
		}
		require.NoError(t, l.TruncateAsFollower(9))
		require.EqualValues(t, 8, l.EndOffset(), "only whole batches stay")
		requireSent(t, l, 0, 0, true)

		synctest.Wait()
		disk.SetCapacity(disk.Used())
		_, err := send(t, l, 0, 8, 2)
		require.Error(t, err)
		disk.SetCapacity(-1)
		requireSent(t, l, 8, 8, false)

		compactionPass(25 * time.Hour)
		requireSent(t, l, 500, 10, false)
		require.NoError(t, l.Reset(40))
		requireSent(t, l, 900, 40, false)
	})
}

func TestCompactionKeepsAProducersSequence(t *testing.T) {
	opts := log.Options{FS: vfs.NewMem(), Compact: true}
	l := open(t, dir, opts)
	requireSent(t, l, 0, 0, false)
	put(t, l, "k=later")
	clean(t, l)
	require.NoError(t, l.Close())
	for _, name := range filesWith(t, opts.FS, ".snapshot") {
		require.NoError(t, opts.FS.Remove(name))
	}
	l = open(t, dir, opts)
	require.Equal(t, "k=later", pairs(t, l))
	requireSent(t, l, 0, 0, true)
	requireSent(t, l, 2, 3, false)
}

func requireEpochEnd(t *testing.T, l *log.Log, asked, want int32, wantEnd int64) {
	t.Helper()
	found, end := l.EndOfEpoch(asked)
	require.Equal(t, []int64{int64(want), wantEnd}, []int64{int64(found), end}, "epoch %d", asked)
}

func TestLeaderEpochs(t *testing.T) {
	disk := vfs.NewMem()
	l := open(t, dir, log.Options{FS: disk, SegmentBytes: 250})
	require.EqualValues(t, -1, l.LastEpoch())
	for _, e := range []int32{0, 0, 2, 2, 5, 7} {
		_, err := l.AppendAsLeader(batchOf(t, nil, 5), e)
		require.NoError(t, err)
	}
	_, err := l.AppendAsLeader(batchOf(t, nil, 5), 6)
	require.ErrorContains(t, err, "leader epoch 6")
	require.NoError(t, l.Sync())

	disk = disk.PowerLoss(nil)
	opts := log.Options{FS: disk}
	l = open(t, dir, opts)
	requireEpochEnd(t, l, 0, 0, 10)
	requireEpochEnd(t, l, 4, 2, 20)
	requireEpochEnd(t, l, 9, 7, 30)
	require.EqualValues(t, 2, l.EpochAt(19))

	require.NoError(t, l.TruncateAsFollower(25))
	require.EqualValues(t, 5, l.LastEpoch())
	file := filepath.Join(dir, "leader-epoch-checkpoint")
	require.Equal(t, "0\n3\n0 0\n2 10\n5 20\n", string(readFile(t, disk, file)))
	require.NoError(t, l.DeleteBefore(12))
	require.NoError(t, l.Close())
	editFile(t, disk, file, func([]byte) []byte { return []byte("0\n3\n0 0\n2 10\n5 22\n") })
	l = open(t, dir, opts)
	requireEpochEnd(t, l, 1, 1, 12)
	requireEpochEnd(t, l, 2, 2, 20)

	put(t, l, "plain=record")
	require.EqualValues(t, 5, l.EpochAt(25))
}

func TestAFollowerTakesGapsButNothingDamagedOrMisplaced(t *testing.T) {
	opts := log.Options{FS: vfs.NewMem(), SegmentBytes: 200}
	l := open(t, dir, opts)
	require.NoError(t, l.Reset(12))
	const far = 1<<31 + 50
	require.NoError(t, l.AppendAsFollower(slices.Concat(placed(t, 10, 1, 4), placed(t, 20, 1, 1), placed(t, 21, 2, 1), placed(t, far, 2, 1))))
	damaged := placed(t, far+2, 2, 1)
	damaged[len(damaged)-2]++
	for _, bad := range []record.Batch{damaged, placed(t, far+1, 2, 2), placed(t, far+2, 1, 1), placed(t, far+2, 2, 1)[:65]} {
		require.Error(t, l.AppendAsFollower(slices.Concat(placed(t, far+1, 2, 1), bad)))
	}
	require.NoError(t, l.Sync())
	opts.FS = opts.FS.(*vfs.Mem).PowerLoss(nil)
	l = open(t, dir, opts)
	want := []int64{12, 13, 20, 21, far}
	require.Equal(t, want, offsetsOf(readAll(t, l)))
	require.Equal(t, want, readRegions(t, l, 12, far+1, 1000))

	require.NoError(t, l.TruncateAsFollower(13))
	require.Equal(t, []int64{12, 12}, []int64{l.StartOffset(), l.EndOffset()})
}

func TestReadHonoursItsLimits(t *testing.T) {
	l := open(t, dir, log.Options{FS: vfs.NewMem(), IndexIntervalBytes: 200})
	fill(t, l, 50)
	for _, c := range []struct {
		from, limit int64
		maxBytes    int
		atLeastOne  bool
		batches     int64
	}{
		{3, 50, 1 << 20, false, 47}, {3, 40, 1 << 20, false, 37}, {3, 99, 20*filledBatch + 5, false, 20},
		{3, 50, filledBatch - 1, false, 0}, {3, 50, 1, true, 1}, {3, 50, -1, true, 1}, {3, 3, 1000, true, 0}, {50, 60, 1000, true, 0},
	} {
		region, next, err := l.Read(c.from, c.limit, c.maxBytes, c.atLeastOne)
		require.NoError(t, err)
		require.Equal(t, []int64{c.batches * filledBatch, c.from + c.batches}, []int64{region.Len(), next}, "%+v", c)
		region.Close()
	}
}

func TestVerifyFindsWhatSendfileWouldNot(t *testing.T) {
	opts := threeSegments(t)
	editFile(t, opts.FS, segmentFile(10, ".log"), flipBit(4*filledBatch-2))
	l := open(t, dir, opts)
	require.NoError(t, l.Verify(0, 13))
	require.NoError(t, l.Verify(14, 25))
	require.ErrorIs(t, l.Verify(5, 14), log.ErrCorrupt)
}

func TestARetryOfOldRecordsIsRecognisedAfterARestart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		opts := log.Options{FS: vfs.NewMem()}
		l := open(t, dir, opts)
		old, err := record.AppendBatch(nil, record.BatchOptions{Producer: &record.Producer{ID: 7}}, log.Record{Time: time.Now().AddDate(-1, 0, 0)})
		require.NoError(t, err)
		isDuplicate := func() bool {
			got, err := l.AppendAsLeader(old, 0)
			require.NoError(t, err)
			return got.Duplicate
		}
		require.False(t, isDuplicate())
		l = reopen(t, l, opts)
		compactionPass(2 * time.Minute) // as long as Kafka's producer retries
		require.True(t, isDuplicate())
		compactionPass(time.Hour)
		require.False(t, isDuplicate(), "a restart does not renew a producer for good")
	})
}

func TestCompactionKeepsOnlyTheHeadersThatAProducerMayRepeat(t *testing.T) {
	opts := log.Options{FS: vfs.NewMem(), Compact: true}
	l := open(t, dir, opts)
	for i := range int32(20) {
		_, err := send(t, l, int16(i/10), i%10, 1) // each sequence comes twice
		require.NoError(t, err)
	}
	clean(t, l)
	put(t, l, "k=later")
	clean(t, l)
	put(t, l, "k=last")
	clean(t, l) // which meets batches that are empty already
	var kept []int64
	for b, err := range record.Split(readFile(t, opts.FS, segmentFile(0, ".log"))) {
		require.NoError(t, err)
		kept = append(kept, b.BaseOffset())
	}
	require.Equal(t, []int64{0, 15, 16, 17, 18, 19, 21}, kept, "the first begins a leader epoch")
	require.Equal(t, "k=last", pairs(t, l))
}

func TestAFollowerTakesAnySequenceAndRemembersIt(t *testing.T) {
	l := open(t, dir, log.Options{FS: vfs.NewMem()})
	for i, sequence := range []int32{500, 900} { // with what lay between them compacted away
		b := batchOf(t, &record.Producer{ID: 7, Sequence: sequence}, 2)
		b.SetBaseOffset(int64(10 * i))
		require.NoError(t, l.AppendAsFollower(b))
	}
	requireSent(t, l, 900, 10, true)
	requireSent(t, l, 902, 12, false)
}

func TestASnapshotHoldsNothingBeyondItsOffset(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk, gate := vfs.NewMem(), make(chan struct{})
		l := open(t, dir, log.Options{FS: disk})
		requireSent(t, l, 0, 0, false)
		disk.Intercept(func(c vfs.Call) error {
			if c.Name == segmentFile(0, ".index") {
				<-gate // so that the log has moved on when the snapshot is written
			}
			return nil
		})
		require.NoError(t, l.Roll())
		requireSent(t, l, 2, 2, false)
		close(gate)
		synctest.Wait()
		require.Len(t, readFile(t, disk, segmentFile(2, ".snapshot")), 10+46, "a header and one batch")
		require.NoError(t, l.TruncateAsFollower(2)) // to the base of a segment
		requireSent(t, l, 0, 0, true)
		requireSent(t, l, 2, 2, false)
	})
}

func TestAReadOnlyLogOpenedBeforeItsFirstSegmentTakesAProducersBatch(t *testing.T) {
	disk := vfs.NewMem()
	require.NoError(t, open(t, dir, log.Options{FS: disk}).Close())
	removeFiles(t, disk, ".log") // as a power failure may, while nothing has been synced
	reader := open(t, dir, log.Options{FS: disk, ReadOnly: true})
	writer := open(t, dir, log.Options{FS: disk})
	requireSent(t, writer, 0, 0, false)
	require.NoError(t, writer.Sync())
	require.NotEmpty(t, readAll(t, reader))
}
