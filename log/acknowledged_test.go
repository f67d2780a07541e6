package log_test

import (
	"path/filepath"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/log"
	"github.com/brokerkit/brokerkit/log/vfs"
)

// withoutProber hides the optional methods of a disk.
type withoutProber struct{ vfs.FS }

func TestAReadOnlyLogNeverDeliversARecordWhoseSyncFails(t *testing.T) {
	for name, c := range map[string]struct{ pooled, unnoted, plain bool }{
		"alone": {}, "in a pool": {pooled: true}, "and cannot be noted": {unnoted: true}, "on a disk with no LockProber": {plain: true},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				disk := vfs.NewMem()
				reading := log.Options{FS: disk, ReadOnly: true}
				if c.plain {
					reading.FS = withoutProber{disk}
				}
				openWriter := func() (*log.Log, error) { return log.Open(dir, log.Options{FS: disk}) }
				if c.pooled {
					pool, err := log.OpenPool(filepath.Dir(dir), log.PoolOptions{FS: disk})
					require.NoError(t, err)
					defer pool.Close()
					openWriter = func() (*log.Log, error) { return pool.Open(filepath.Base(dir), log.Options{}) }
				}
				writer, err := openWriter()
				require.NoError(t, err)
				fill(t, writer, 1)
				reader, values := open(t, dir, reading), make(chan string, 10)
				go func() {
					for rec, err := range reader.Follow(t.Context(), 0) {
						if err == nil {
							values <- string(rec.Value)
						}
					}
				}()

				syncEnds := make(chan struct{})
				disk.Intercept(func(call vfs.Call) error {
					if isSegmentSync(call) || isWALSync(call) {
						<-syncEnds
						return vfs.ErrInjected
					}
					if c.unnoted && call.Op == vfs.OpWrite && filepath.Base(call.Name) == "log-checkpoint" {
						return vfs.ErrInjected
					}
					return nil
				})
				refusal := make(chan error)
				go func() {
					_, err := writer.Append(log.Record{Value: []byte("refused")})
					refusal <- err
				}()
				time.Sleep(500 * time.Millisecond)
				requireFilled(t, reader, 0, 1)
				requireFilled(t, open(t, dir, reading), 0, 1)
				close(syncEnds)
				require.ErrorIs(t, <-refusal, log.ErrFailed)
				require.Error(t, writer.Close())
				time.Sleep(time.Second)

				disk.Intercept(nil)
				writer, err = openWriter()
				require.NoError(t, err)
				defer writer.Close()
				fill(t, writer, 1)
				time.Sleep(25 * time.Millisecond)
				require.Len(t, values, 2)
				require.Equal(t, []string{valueAt(0), valueAt(1)}, []string{<-values, <-values})
			})
		})
	}
}

func TestAReadOnlyLogSeesAnAppendOnceItHasReturned(t *testing.T) {
	lazy := log.Options{SyncRecords: log.SyncNever}
	root := t.TempDir()
	writer := open(t, root, lazy)
	reader := open(t, root, log.Options{ReadOnly: true})
	for _, opts := range []log.Options{lazy, {}, lazy, {SyncRecords: 2}, {}} {
		require.NoError(t, writer.SetOptions(opts))
		requireFilled(t, reader, 0, writer.EndOffset())
		for range 3 {
			fill(t, writer, 1)
			requireFilled(t, reader, 0, writer.EndOffset())
		}
	}
	require.NoError(t, writer.Close())
	require.NoFileExists(t, filepath.Join(root, "log-acknowledged"))
}

func TestAReadOnlyLogsBoundsAndSizeFollowItsWriter(t *testing.T) {
	disk := vfs.NewMem()
	opts := log.Options{FS: disk, Compact: true}
	writer := open(t, dir, opts)
	readers := make([]*log.Log, 4) // one for each question, so that none is refreshed by another
	for i := range readers {
		readers[i] = open(t, dir, log.Options{FS: disk, ReadOnly: true})
	}
	for _, change := range []func(){
		func() { put(t, writer, "a=1", "a=2", "a=3") },
		func() { require.NoError(t, writer.Roll()) },
		func() { clean(t, writer) },
		func() { fill(t, writer, 3) },
		func() { require.NoError(t, writer.TruncateEnd(5)) },
		func() { require.NoError(t, writer.DeleteBefore(3)) },
	} {
		change()
		require.Equal(t,
			[]int64{writer.StartOffset(), writer.EndOffset(), writer.SafeOffset(), writer.Size()},
			[]int64{readers[0].StartOffset(), readers[1].EndOffset(), readers[2].SafeOffset(), readers[3].Size()})
	}
}

func TestAReadOnlyLogSeesAllThatADeadWriterAcknowledged(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := vfs.NewMem()
		fill(t, open(t, dir, log.Options{FS: disk, SegmentBytes: 4 * filledBatch}), 10)
		after := disk.PowerLoss(nil)
		reader := open(t, dir, log.Options{FS: after, ReadOnly: true})
		requireFilled(t, reader, 0, 10)

		// Nor does it go back while the next writer recovers.
		held, err := after.Lock(filepath.Join(dir, ".lock"))
		require.NoError(t, err)
		defer held.Close()
		require.NoError(t, vfs.ReplaceFile(after, segmentFile(10, ".log"), nil))
		requireFilled(t, reader, 0, 10)
	})
}

func TestAReadOnlyLogLagsByASecondIfItsWriterCannotTellIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var refused atomic.Int64
		disk := vfs.NewMem()
		writer := open(t, dir, log.Options{FS: disk})
		reader := open(t, dir, log.Options{FS: disk, ReadOnly: true})
		disk.Intercept(func(c vfs.Call) error {
			if c.Op == vfs.OpWrite && filepath.Base(c.Name) == "log-acknowledged" {
				refused.Add(1)
				return vfs.ErrInjected
			}
			return nil
		})
		fill(t, writer, 3)
		require.Positive(t, refused.Load())
		require.Zero(t, reader.EndOffset())
		time.Sleep(time.Second)
		synctest.Wait()
		requireFilled(t, reader, 0, 3)
	})
}
