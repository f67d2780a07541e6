package log_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/log"
	"github.com/brokerkit/brokerkit/log/record"
	"github.com/brokerkit/brokerkit/log/vfs"
)

const flushDelay = 200 * time.Millisecond

// lead is [fill] as a replica does it. It returns once the batches are safe, or the log has failed.
func lead(l *log.Log, n int) error {
	defer synctest.Wait()
	for range n {
		offset := l.EndOffset()
		rec := log.Record{Value: []byte(valueAt(offset)), Time: epoch.Add(time.Duration(offset) * time.Second)}
		batch, err := record.AppendBatch(nil, record.BatchOptions{}, rec)
		if err == nil {
			_, err = l.AppendAsLeader(batch, 0)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// buffering returns a log whose next small appends are buffered.
func buffering(t *testing.T, p *log.Pool) *log.Log {
	t.Helper()
	l := attached(t, p, "orders")
	require.NoError(t, lead(l, 19))
	return l
}

func isSegmentWrite(c vfs.Call) bool { return c.Op == vfs.OpWrite && filepath.Ext(c.Name) == ".log" }

func countSegmentWrites(disk *vfs.Mem) *atomic.Int64 { return failCalls(disk, nil, isSegmentWrite) }

func TestABurstOfSmallAppendsTakesFewWritesAndIsReadWhole(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := vfs.NewMem()
		l := buffering(t, newPool(t, log.PoolOptions{FS: disk}))
		writes := countSegmentWrites(disk)
		for end := int64(20); end < 2000; end += 20 {
			require.NoError(t, lead(l, 20))
			require.Equal(t, end+20, l.SafeOffset())
			require.Len(t, readRegions(t, l, end, end+20, 1<<20), 20)
		}
		requireFilled(t, l, 0, 2000)
		require.Less(t, writes.Load(), int64(20))

		requireFilled(t, afterPowerLoss(t, disk), 0, 2000)
	})
}

func TestARegionForSendfileHasTheBufferedAppends(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := buffering(t, newPool(t, log.PoolOptions{FS: vfs.NewMem()}))
		require.NoError(t, lead(l, 500))
		require.Len(t, readRegions(t, l, 0, 520, 1<<20), 520)
	})
}

func TestAnotherProcessSeesBufferedAppendsWithinTheDelay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := vfs.NewMem()
		l := buffering(t, newPool(t, log.PoolOptions{FS: disk}))
		reader := open(t, poolDir+"/orders", log.Options{FS: disk, ReadOnly: true})
		for range 5 {
			require.NoError(t, lead(l, 10))
			require.Less(t, reader.EndOffset(), l.EndOffset(), "nothing was buffered")
			time.Sleep(flushDelay)
			synctest.Wait()
			requireFilled(t, reader, 0, l.EndOffset())
		}
	})
}

func TestAKilledProcessLeavesNoShorterLogForItsBuffer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := vfs.NewMem()
		l := buffering(t, newPool(t, log.PoolOptions{FS: disk}))
		require.NoError(t, lead(l, 10))
		after := disk.Crash()
		_, err := log.Open(poolDir+"/orders", log.Options{FS: after, ReadOnly: true})
		require.ErrorIs(t, err, log.ErrNeedsRecovery)
		requireFilled(t, open(t, poolDir+"/orders", log.Options{FS: after}), 0, 30)
	})
}

func TestALogThatBecomesLazyBuffersNoMore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := vfs.NewMem()
		l := buffering(t, newPool(t, log.PoolOptions{FS: disk}))
		require.NoError(t, lead(l, 5))
		require.NoError(t, l.SetOptions(log.Options{SyncRecords: 1000}))
		require.NoError(t, lead(l, 5))
		requireFilled(t, open(t, poolDir+"/orders", log.Options{FS: disk.Crash()}), 0, 30)
	})
}

func TestAFullDiskRefusesAnAppendAndNotAFlush(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := vfs.NewMem()
		l := buffering(t, newPool(t, log.PoolOptions{FS: disk}))
		require.NoError(t, lead(l, 5))
		disk.SetCapacity(disk.Used())
		require.True(t, vfs.IsFull(lead(l, 1000)))
		end := l.EndOffset()
		require.Greater(t, end, int64(50), "it had no blocks of its own")
		time.Sleep(time.Minute)
		require.NoError(t, l.Err())
		require.Equal(t, end, l.SafeOffset())
		requireFilled(t, afterPowerLoss(t, disk.SetCapacity(1<<30)), 0, end)
	})
}

func TestAFlushThatKeepsFailingFailsTheLogAndLosesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := vfs.NewMem()
		p := newPool(t, log.PoolOptions{FS: disk})
		l := buffering(t, p)
		require.NoError(t, lead(l, 10))
		failed := failCalls(disk, vfs.ErrInjected, isSegmentWrite)
		time.Sleep(2 * flushDelay)
		synctest.Wait()
		require.Positive(t, failed.Load())
		require.ErrorIs(t, l.Err(), log.ErrFailed)
		require.Error(t, l.Close())
		disk.Intercept(nil)
		requireFilled(t, openIn(t, p, "orders"), 0, 30)
	})
}

func TestOnlySoManyLogsHaveABufferAtOnce(t *testing.T) {
	const buffers = 2048
	synctest.Test(t, func(t *testing.T) {
		disk := vfs.NewMem()
		p := newPool(t, log.PoolOptions{FS: disk})
		logs := make([]*log.Log, buffers+10)
		for i := range logs {
			var err error
			logs[i], err = p.Open(fmt.Sprint("log-", i), log.Options{})
			require.NoError(t, err)
		}
		require.NoError(t, p.Sync())
		for _, l := range logs {
			require.NoError(t, errors.Join(lead(l, 1), lead(l, 19)))
		}
		writes := countSegmentWrites(disk)
		for _, l := range logs {
			require.NoError(t, lead(l, 1))
		}
		require.EqualValues(t, 10, writes.Load())

		time.Sleep(3 * flushDelay)
		writes = countSegmentWrites(disk)
		require.NoError(t, lead(logs[len(logs)-1], 1))
		require.Zero(t, writes.Load(), "the idle logs have kept theirs")
	})
}

// leadUntilError runs bursts, with rolls, truncations and pauses between them. The log must then hold at
// least kept records and at most offered.
func leadUntilError(rng *rand.Rand, disk *vfs.Mem) (kept, offered int64) {
	p, err := log.OpenPool(poolDir, log.PoolOptions{FS: disk, MaxOpenFiles: 1})
	if err != nil {
		return 0, 0
	}
	defer p.Close()
	l, err := p.Open("orders", log.Options{})
	for i := 0; i < 20 && err == nil; i++ {
		switch rng.IntN(12) {
		case 0:
			err = l.Roll()
		case 1:
			kept = max(kept-rng.Int64N(30), 0)
			if err = l.TruncateEnd(kept); err == nil {
				offered = kept
			}
		case 2:
			time.Sleep(flushDelay)
		default:
			count := 1 + rng.IntN(100)
			offered += int64(count)
			err = lead(l, count)
			kept = l.SafeOffset()
		}
	}
	return kept, offered
}

func TestAFaultAtEachCallOfABufferingLogLosesNothingAcknowledged(t *testing.T) {
	var faulted, trials atomic.Int64
	t.Cleanup(func() { require.Greater(t, faulted.Load(), trials.Load()/2) })
	atEachCall(t, 3, func(t *testing.T, seed uint64, n int) bool {
		disk := vfs.NewMem()
		luck := rand.New(rand.NewPCG(seed, uint64(n)))
		after := func() *vfs.Mem { return disk.PowerLoss(luck) }
		var calls atomic.Int64
		disk.Intercept(func(vfs.Call) error {
			if calls.Add(1) != int64(n)+1 {
				return nil
			}
			faulted.Add(1)
			switch seed {
			case 0:
				disk.PowerLoss(nil)
			case 1:
				after = disk.Crash
				disk.Crash()
			default:
				return vfs.ErrInjected
			}
			return nil
		})
		kept, offered := leadUntilError(rand.New(rand.NewPCG(seed, 8)), disk)
		trials.Add(1)
		l := openIn(t, newPool(t, log.PoolOptions{FS: after()}), "orders")
		require.GreaterOrEqual(t, l.EndOffset(), kept)
		require.LessOrEqual(t, l.EndOffset(), offered)
		requireFilled(t, l, 0, l.EndOffset())
		return calls.Load() > int64(n)
	})
}

func TestARegionThatOutlivesAFailedLogWritesNothingToItsSuccessor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := vfs.NewMem()
		p := newPool(t, log.PoolOptions{FS: disk})
		l := buffering(t, p)
		require.NoError(t, lead(l, 10))
		region, _, err := l.Read(0, 30, 1<<20, true)
		require.NoError(t, err)
		defer region.Close()
		failCalls(disk, vfs.ErrInjected, isSegmentWrite)
		require.ErrorIs(t, l.Sync(), log.ErrFailed)
		require.Error(t, l.Close())

		disk.Intercept(nil)
		l, err = p.Open("orders", log.Options{})
		require.NoError(t, err)
		require.NoError(t, l.TruncateEnd(25))
		writes := countSegmentWrites(disk)
		time.Sleep(3 * flushDelay)
		require.Zero(t, writes.Load())
		require.NoError(t, l.Close())
		requireFilled(t, open(t, poolDir+"/orders", log.Options{FS: disk, ReadOnly: true}), 0, 25)
	})
}
