package log_test

import (
	"errors"
	"fmt"
	"io/fs"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/log"
	"github.com/brokerkit/brokerkit/log/record"
	"github.com/brokerkit/brokerkit/log/vfs"
)

func keyedRecord(key, value string) log.Record {
	return log.Record{Key: []byte(key), Value: []byte(value)}
}

func lastIs(key string, offset int64) log.Condition { return log.LastIs([]byte(key), offset) }

func requireConflict(t testing.TB, err error, actual int64) (decidedBelow int64) {
	t.Helper()
	require.ErrorIs(t, err, log.ErrConflict)
	conflict, _ := errors.AsType[*log.ConflictError](err)
	require.Equal(t, actual, conflict.Actual)
	return conflict.DecidedBelow
}

func TestAppendIf(t *testing.T) {
	l := open(t, dir, log.Options{FS: vfs.NewMem(), IndexKeys: true})
	for want, cond := range []log.Condition{log.EndIs(0), lastIs("a", 0), lastIs("b", -1), log.EndIs(3)} {
		first, err := l.AppendIf(cond, keyedRecord("a", "v"))
		require.NoError(t, err)
		require.EqualValues(t, want, first)
	}
	_, err := l.AppendIf(log.EndIs(3), keyedRecord("a", "v"))
	requireConflict(t, err, 4)
	_, err = l.AppendIf(lastIs("a", -1), keyedRecord("a", "v"))
	requireConflict(t, err, 3)
	_, err = l.AppendIf(lastIs("b", 3))
	requireConflict(t, err, -1)
	end, err := l.AppendIf(lastIs("a", 3))
	require.NoError(t, err)
	require.EqualValues(t, 4, end)

	for _, cond := range []log.Condition{{}, log.EndIs(-1), lastIs("a", -2), log.LastIs(nil, -1)} {
		_, err = l.AppendIf(cond, keyedRecord("a", "v"))
		require.ErrorIs(t, err, fs.ErrInvalid)
	}
	require.EqualValues(t, 4, l.EndOffset())
}

func TestKeysNeedTheIndex(t *testing.T) {
	l := open(t, dir, log.Options{FS: vfs.NewMem()})
	put(t, l, "a=1")
	_, lastErr := l.Last([]byte("a"))
	_, byKeyErr := drain(l.ByKey([]byte("a")))
	_, appendErr := l.AppendIf(lastIs("a", 0), keyedRecord("a", "2"))
	for _, err := range []error{lastErr, byKeyErr, appendErr} {
		require.ErrorIs(t, err, fs.ErrInvalid)
		require.ErrorContains(t, err, "IndexKeys")
	}
	require.NoError(t, l.IndexKeys(t.Context()))
	require.NoError(t, l.SetOptions(log.Options{}))
	require.Equal(t, []int64{0}, drainOffsets(t, l.ByKey([]byte("a"))))
}

func TestATombstoneIsAbsentOnlyUnderCompact(t *testing.T) {
	for compact, last := range map[bool]int64{true: -1, false: 1} {
		l := open(t, dir, log.Options{FS: vfs.NewMem(), IndexKeys: true, Compact: compact})
		put(t, l, "a=1", "a")
		_, err := l.Last([]byte("a"))
		require.Equal(t, compact, errors.Is(err, log.ErrNotFound))
		_, err = l.AppendIf(lastIs("a", last))
		require.NoError(t, err)
		_, err = l.LastCommitted([]byte("a"), 2)
		require.ErrorIs(t, err, log.ErrNotFound)
	}
}

func TestConcurrentConditionalAppendsLoseNoUpdate(t *testing.T) {
	const writers, rounds, keys = 12, 20, 3
	l := open(t, dir, log.Options{FS: vfs.NewMem(), IndexKeys: true, SegmentBytes: 4000})
	increment := func(key string) error {
		for seen := int64(-1); ; {
			count, offset := 0, int64(-1)
			if rec, err := l.Last([]byte(key)); err == nil {
				count, _ = strconv.Atoi(string(rec.Value))
				offset = rec.Offset
			}
			if offset < seen {
				return fmt.Errorf("a conflict named offset %d, and then Last gave %d", seen, offset)
			}
			_, err := l.AppendIf(lastIs(key, offset), keyedRecord(key, strconv.Itoa(count+1)))
			conflict, ok := errors.AsType[*log.ConflictError](err)
			if !ok {
				return err
			}
			seen = conflict.Actual
		}
	}
	var running sync.WaitGroup
	for w := range writers {
		running.Go(func() {
			for range rounds {
				assert.NoError(t, increment(strconv.Itoa(w%keys)))
			}
		})
	}
	running.Wait()
	for key := range keys {
		rec, err := l.Last([]byte(strconv.Itoa(key)))
		require.NoError(t, err)
		require.Equal(t, strconv.Itoa(writers/keys*rounds), string(rec.Value))
	}
}

func TestALeaderRecognisesARetryBeforeItsCondition(t *testing.T) {
	l := open(t, dir, log.Options{FS: vfs.NewMem(), IndexKeys: true})
	send := func(sequence int32, last int64) (log.Appended, error) {
		return l.AppendValidatedIf(lastIs("k", last), batchOf(t, &record.Producer{ID: 7, Sequence: sequence}, 1), 0)
	}
	_, err := send(0, -1)
	require.NoError(t, err)
	again, err := send(0, -1)
	require.NoError(t, err)
	require.True(t, again.Duplicate)

	_, err = send(1, -1)
	require.EqualValues(t, 1, requireConflict(t, err, 0))
	next, err := send(1, 0)
	require.NoError(t, err)
	require.False(t, next.Duplicate, "the conflict used no sequence number")
}

func TestConditionsAndTransactions(t *testing.T) {
	l := open(t, dir, log.Options{FS: vfs.NewMem(), IndexKeys: true, HoldCleanup: true})
	//                0   1     2       3     4     5        6     7       8
	transact(t, l, "a=0 1:a=1 1:abort 1:b=3 2:c=4 2:commit 3:a=6 3:abort d=8")
	committed := func(key string, highWatermark int64) int64 {
		rec, err := l.LastCommitted([]byte(key), highWatermark)
		if errors.Is(err, log.ErrNotFound) {
			return -1
		}
		require.NoError(t, err)
		return rec.Offset
	}
	require.Equal(t, []int64{0, -1, 4, 8}, []int64{committed("a", 9), committed("b", 9), committed("c", 9), committed("d", 9)})
	require.Equal(t, []int64{-1, -1}, []int64{committed("c", 5), committed("d", 8)})
	_, err := l.Last([]byte("d"))
	require.ErrorIs(t, err, log.ErrNotFound, "it is past the last stable offset")
	_, err = l.AppendIf(lastIs("d", -1))
	require.ErrorIs(t, err, log.ErrOpenTransaction)

	lead := func(key string, last int64) error {
		_, err := l.AppendValidatedIf(lastIs(key, last), batchOf(t, nil, 1), 0)
		return err
	}
	require.ErrorIs(t, lead("b", -1), log.ErrOpenTransaction)
	require.EqualValues(t, 9, requireConflict(t, lead("c", -1), 4))
	require.NoError(t, lead("a", 0))
	transact(t, l, "1:commit")
	require.NoError(t, lead("b", 3))
}

// appendIfTogether has conditional appends of one key form a commit group, behind an append of it
// whose sync is held back. Calls to the disk after that one go to intercept.
func appendIfTogether(t *testing.T, disk *vfs.Mem, l *log.Log, intercept func(vfs.Call) error, conds ...log.Condition) []error {
	gate := make(chan struct{})
	disk.Intercept(func(c vfs.Call) error {
		if c.Op == vfs.OpSync {
			<-gate
		}
		return nil
	})
	errs := make([]error, len(conds))
	var returned atomic.Int64
	var appending sync.WaitGroup
	appending.Go(func() { put(t, l, "a=0") })
	for i, cond := range conds {
		synctest.Wait()
		appending.Go(func() {
			_, errs[i] = l.AppendIf(cond, keyedRecord("a", "v"))
			returned.Add(1)
		})
	}
	synctest.Wait()
	require.Zero(t, returned.Load())
	requireLast(t, l, "a", -1)
	disk.Intercept(intercept)
	close(gate)
	appending.Wait()
	return errs
}

func TestConditionsSeeTheirGroupAndShareItsSync(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := vfs.NewMem()
		l := open(t, dir, log.Options{FS: disk, IndexKeys: true})
		var writes, syncs atomic.Int32
		errs := appendIfTogether(t, disk, l, func(c vfs.Call) error {
			switch {
			case c.Name != segmentFile(0, ".log"):
			case c.Op == vfs.OpWrite:
				writes.Add(1)
			case c.Op == vfs.OpSync:
				syncs.Add(1)
			}
			return nil
		}, lastIs("a", -1), lastIs("a", 0), lastIs("b", -1), lastIs("a", 0), log.EndIs(3), log.EndIs(3))
		require.Equal(t, []error{nil, nil, nil}, []error{errs[1], errs[2], errs[4]})
		requireConflict(t, errs[0], 0)
		requireConflict(t, errs[3], 2)
		requireConflict(t, errs[5], 4)
		require.Equal(t, []int32{2, 1}, []int32{writes.Load(), syncs.Load()})
	})
}

func TestAnAppendThatFailsCausesNoConflict(t *testing.T) {
	for _, op := range []vfs.Op{vfs.OpWrite, vfs.OpSync} {
		synctest.Test(t, func(t *testing.T) {
			disk := vfs.NewMem()
			l := open(t, dir, log.Options{FS: disk, IndexKeys: true})
			var fired atomic.Bool
			errs := appendIfTogether(t, disk, l, func(c vfs.Call) error {
				if c.Op == op && c.Name == segmentFile(0, ".log") && !fired.Swap(true) {
					return vfs.ErrInjected
				}
				return nil
			}, lastIs("a", 0), lastIs("a", 0))
			require.ErrorIs(t, errs[0], vfs.ErrInjected)
			if op == vfs.OpWrite {
				require.NoError(t, errs[1])
			} else {
				require.ErrorIs(t, errs[1], log.ErrFailed)
			}
		})
	}
}

func TestAConflictWaitsUntilItsCauseIsDurable(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := vfs.NewMem()
		l := open(t, dir, log.Options{FS: disk, IndexKeys: true})
		gate := make(chan struct{})
		disk.Intercept(func(c vfs.Call) error {
			if c.Op == vfs.OpSync {
				<-gate
			}
			return nil
		})
		_, err := l.AppendAsLeader(batchOf(t, nil, 1), 0)
		require.NoError(t, err)
		result := make(chan error, 1)
		go func() {
			_, err := l.AppendIf(lastIs("k", -1), keyedRecord("k", "v"))
			result <- err
		}()
		synctest.Wait()
		require.Empty(t, result)
		close(gate)
		requireConflict(t, <-result, 0)
		requireLast(t, l, "k", 0)
	})
}

func TestTheOffsetOfAnAbsentKeyIsAConditionThatHolds(t *testing.T) {
	l, err := log.Open(t.TempDir(), log.Options{IndexKeys: true})
	require.NoError(t, err)
	defer l.Close()
	rec := log.Record{Key: []byte("k"), Value: []byte("v")}
	absent, err := l.Last(rec.Key)
	require.ErrorIs(t, err, log.ErrNotFound)
	_, err = l.AppendIf(log.LastIs(rec.Key, 0), rec)
	require.ErrorContains(t, err, "it expects offset 0, and the key is absent")
	_, err = l.AppendIf(log.LastIs(rec.Key, absent.Offset), rec)
	require.NoError(t, err)
	_, err = l.AppendIf(log.LastIs(rec.Key, absent.Offset), rec)
	require.ErrorContains(t, err, "it expects the key to be absent, and the log has offset 0")
}
