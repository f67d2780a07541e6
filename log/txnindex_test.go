package log_test

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io/fs"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/log"
	"github.com/brokerkit/brokerkit/log/vfs"
)

// spanning has transactions whose markers are in later segments than their records.
const (
	spanning          = "a=0 1:b=1 2:c=2 | 1:d=3 | 1:abort 3:abort 1:e=6 2:commit 1:abort | f=9"
	spanningCommitted = "a=0 c=2 f=9"
)

func txnEntries(entries ...[4]int64) (data []byte) {
	for _, e := range entries {
		data = append(data, 0, 0)
		data, _ = binary.Append(data, binary.BigEndian, e)
	}
	return data
}

// asInTheLastRelease cuts a summary down to the fields that format 1 began with.
func asInTheLastRelease(frame []byte) []byte {
	const fields = 57
	frame = frame[:4+fields]
	binary.BigEndian.PutUint16(frame[2:], fields)
	return binary.BigEndian.AppendUint32(frame, crc32.Checksum(frame, crc32.MakeTable(crc32.Castagnoli)))
}

func TestTheIndexOfAbortsIsKafkasAndIsRebuilt(t *testing.T) {
	index := segmentFile(4, ".txnindex")
	for name, spoil := range map[string]func(*testing.T, vfs.FS){
		"intact":  func(*testing.T, vfs.FS) {},
		"lost":    func(t *testing.T, disk vfs.FS) { removeFiles(t, disk, ".txnindex") },
		"damaged": func(t *testing.T, disk vfs.FS) { editFile(t, disk, index, flipBit(17)) },
		"lost with the snapshots": func(t *testing.T, disk vfs.FS) {
			removeFiles(t, disk, ".txnindex", ".snapshot")
		},
		"from Kafka": func(t *testing.T, disk vfs.FS) { removeFiles(t, disk, ".summary", "log-checkpoint") },
		"dropped by the last release": func(t *testing.T, disk vfs.FS) {
			removeFiles(t, disk, ".txnindex")
			for _, name := range filesWith(t, disk, ".summary") {
				editFile(t, disk, name, asInTheLastRelease)
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			opts := log.Options{FS: vfs.NewMem()}
			l := open(t, dir, opts)
			transact(t, l, spanning)
			require.NoError(t, l.Close())
			spoil(t, opts.FS)

			before := image(t, opts.FS)
			require.Equal(t, spanningCommitted, pairs(t, open(t, dir, log.Options{FS: opts.FS, ReadOnly: true})))
			require.Equal(t, before, image(t, opts.FS))

			l = open(t, dir, opts)
			require.Equal(t, []int64{0, 2, 9}, consumeCommitted(t, l, 0, 1))
			require.Equal(t, []string{index}, filesWith(t, opts.FS, ".txnindex"))
			require.Equal(t, txnEntries([4]int64{1, 1, 4, 2}, [4]int64{1, 6, 8, 9}), readFile(t, opts.FS, index))
			l = reopen(t, l, opts)
			require.Zero(t, l.Recovery())
			require.Equal(t, spanningCommitted, pairs(t, l))
		})
	}
}

func TestACommittedReadOfTheLastReleasesSegmentReadsOnlyWhatItReturns(t *testing.T) {
	disk := vfs.NewMem()
	opts := log.Options{FS: disk, SyncRecords: log.SyncNever}
	l := open(t, dir, opts)
	for range 2 {
		for range 512 {
			put(t, l, "k="+strings.Repeat("v", 16<<10))
		}
		require.NoError(t, l.Roll())
	}
	require.NoError(t, l.Close())
	for _, name := range filesWith(t, disk, ".summary") {
		editFile(t, disk, name, asInTheLastRelease)
	}

	l = open(t, dir, opts)
	before := disk.Calls()
	region, next, aborted, err := l.ReadCommitted(700, l.EndOffset(), 1, true)
	require.NoError(t, err)
	region.Close()
	require.EqualValues(t, 701, next)
	require.Empty(t, aborted)
	require.Less(t, disk.Calls()-before, 24, "the whole segment takes 32 reads")
}

func TestAnAbortIsKnownThoughItsIndexCannotBeWritten(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := vfs.NewMem()
		refused := make(chan struct{}, 100)
		disk.Intercept(func(c vfs.Call) error {
			if c.Op == vfs.OpWrite && strings.HasSuffix(c.Name, ".txnindex") {
				refused <- struct{}{}
				return vfs.ErrInjected
			}
			return nil
		})
		l := open(t, dir, log.Options{FS: disk})
		transact(t, l, spanning)
		<-refused
		require.Equal(t, spanningCommitted, pairs(t, l))
		require.Equal(t, spanningCommitted, pairs(t, reopen(t, l, log.Options{FS: disk})))
	})
}

func TestAReaderOfASegmentThatCompactionReplacesSeesNoAbortedRecord(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := open(t, dir, log.Options{FS: vfs.NewMem(), Compact: true, ProducerExpiry: time.Nanosecond})
		transact(t, l, "a=0 1:b=1 1:abort c=3 |")
		var keys string
		for rec, err := range l.Records(0) {
			require.NoError(t, err)
			keys += string(rec.Key)
			time.Sleep(2 * time.Millisecond) // so that the producer is forgotten, and its batch goes whole
			require.NoError(t, l.Clean(t.Context()))
		}
		require.Equal(t, "ac", keys)
		require.Len(t, storedBatches(t, l), 3)
	})
}

// damageBatch flips a bit in one batch of a log whose only sealed segment is its first, and returns
// the batch as it was.
func damageBatch(t *testing.T, l *log.Log, disk vfs.FS, n int) (sound []byte) {
	batches := storedBatches(t, l)
	require.NoError(t, l.Close())
	position := 0
	for _, b := range batches[:n+1] {
		position += len(b)
	}
	editFile(t, disk, segmentFile(0, ".log"), flipBit(position-2))
	return batches[n]
}

func TestDamageThatMayHideAMarkerStopsCommittedReadersAtItsTransaction(t *testing.T) {
	opts := log.Options{FS: vfs.NewMem(), OnDamage: func() {}}
	l := open(t, dir, opts)
	transact(t, l, "a=0 1:b=1 1:abort 1:c=3 1:commit |")
	marker := damageBatch(t, l, opts.FS, 2)
	removeFiles(t, opts.FS, ".txnindex")
	l = open(t, dir, opts)

	recs, err := collect(l, 0)
	damage, ok := errors.AsType[*log.CorruptError](err)
	require.True(t, ok, err)
	require.Equal(t, log.Span{From: 2, To: 3}, damage.Offsets)
	require.Equal(t, []int64{0}, offsetsOf(recs))
	region, next, _, err := l.ReadCommitted(0, 5, 1<<20, true)
	require.NoError(t, err)
	region.Close()
	require.EqualValues(t, 1, next)
	require.Equal(t, []int64{3}, consumeCommitted(t, l, 3, 1<<20))

	require.NoError(t, l.Replace(t.Context(), damage.Offsets, marker))
	require.Equal(t, "a=0 c=3", pairs(t, l))
}

func TestRepairKeepsAnAbortWhoseMarkerIsDamaged(t *testing.T) {
	opts := log.Options{FS: vfs.NewMem()}
	l := open(t, dir, opts)
	transact(t, l, "a=0 1:b=1 1:abort 1:c=3 1:commit |")
	damageBatch(t, l, opts.FS, 2)
	repaired, err := log.Repair(dir, opts)
	require.NoError(t, err)
	require.Empty(t, repaired.Lost)
	require.Equal(t, "a=0 c=3", pairs(t, open(t, dir, opts)))
}

func TestCompactionKeepsCommittedValuesAndDropsMarkersLast(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		opts := log.Options{FS: vfs.NewMem(), Compact: true, TombstoneRetention: time.Hour, ProducerExpiry: time.Minute}
		l := open(t, dir, opts)
		transact(t, l, "a=0 b=0 1:a=1 1:commit 2:a=2 2:b 2:abort 3:c=3 3:commit 1:c=4 1:commit 2:abort | 4:a=5 | b=6 |")
		require.NoError(t, l.Clean(t.Context()))
		require.Equal(t, "b=0 a=1 c=4", pairs(t, l), "nothing aborted or open replaces a value")
		time.Sleep(10 * time.Minute)
		require.Equal(t, 5, countMarkers(t, l))

		transact(t, l, "4:abort |")
		require.NoError(t, l.Clean(t.Context()))
		require.Equal(t, 6, countMarkers(t, l), "a marker outlasts its records")
		time.Sleep(2 * time.Hour)
		require.Equal(t, 2, countMarkers(t, l), "only those that still have records")
		require.Equal(t, "a=1 c=4 b=6", pairs(t, l))

		require.NoError(t, l.Close())
		removeFiles(t, opts.FS, ".snapshot", ".summary")
		l = open(t, dir, opts)
		require.Equal(t, "a=1 c=4 b=6", pairs(t, l))
		require.Zero(t, l.OldestTransaction())
	})
}

func TestCompactionKeepsAMarkerWhileASnapshotHasItsTransactionOpen(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		opts := log.Options{FS: vfs.NewMem(), Compact: true, SegmentBytes: 1000, TombstoneRetention: time.Minute, ProducerExpiry: time.Minute}
		l := open(t, dir, opts)
		long := strings.Repeat("v", 600) // so that no two segments are merged
		for _, segment := range []string{"1:x=1 a=" + long + " |", "1:abort b=" + long + " |", "c=" + long + " |"} {
			transact(t, l, segment)
			time.Sleep(10 * time.Minute)
			require.NoError(t, l.Clean(t.Context()))
		}
		time.Sleep(time.Hour)
		require.NoError(t, l.Close())
		for _, name := range filesWith(t, opts.FS, ".snapshot") {
			if name != segmentFile(2, ".snapshot") {
				require.NoError(t, opts.FS.Remove(name))
			}
		}
		require.Len(t, filesWith(t, opts.FS, ".snapshot"), 1)
		require.Equal(t, []int64{1, 3, 4}, offsetsOf(readAll(t, open(t, dir, opts))))
	})
}

func TestOpenHonoursKafkasStartOffset(t *testing.T) {
	const partition = "/kafka/my-orders-3"
	for text, want := range map[string]int64{
		"0\n2\nmy-orders 3 4\nmy-orders 30 7\n":    4,
		"\uFEFF0\r\n1\r\nmy-orders  3\t4 \r\n\r\n": 4,
		"0\n1\norders 3 4\n":                       0,
		"0\n0\n":                                   0,
		"0\n1\nmy-orders 3 99\n":                   9,
		"1\n1\nmy-orders 3 4\n":                    -1,
		"0\n2\nmy-orders 3 4\n":                    -1,
		"0\n1\nmy-orders 3 -4\n":                   -1,
	} {
		opts := log.Options{FS: vfs.NewMem(), SegmentBytes: 3 * filledBatch}
		l := open(t, partition, opts)
		fill(t, l, 9)
		require.NoError(t, l.Close())
		starts := filepath.Join("/kafka", "log-start-offset-checkpoint")
		require.NoError(t, vfs.ReplaceFile(opts.FS, starts, []byte(text)))
		l = open(t, partition, opts)
		require.Zero(t, l.StartOffset(), "our own checkpoint says more")
		require.NoError(t, l.Close())

		require.NoError(t, opts.FS.Remove(filepath.Join(partition, "log-checkpoint")))
		if want < 0 {
			_, err := log.Open(partition, opts)
			require.ErrorIs(t, err, fs.ErrInvalid, text)
			require.ErrorContains(t, err, starts)
			continue
		}
		for _, readOnly := range []bool{true, false, false} {
			opts.ReadOnly = readOnly
			l = open(t, partition, opts)
			requireFilled(t, l, want, 9)
			require.NoError(t, l.Close())
		}
	}
}

func writeKafkaStart(t *testing.T, disk vfs.FS, entry string) {
	require.NoError(t, vfs.MkdirAll(disk, "/kafka"))
	require.NoError(t, vfs.ReplaceFile(disk, "/kafka/log-start-offset-checkpoint", []byte("0\n1\n"+entry+"\n")))
	require.NoError(t, disk.SyncDir("/kafka"))
}

func TestRepairHonoursKafkasStartOffset(t *testing.T) {
	const partition = "/kafka/orders-0"
	opts := log.Options{FS: vfs.NewMem(), SegmentBytes: 3 * filledBatch}
	l := open(t, partition, opts)
	fill(t, l, 9)
	require.NoError(t, l.Close())
	require.NoError(t, opts.FS.Remove(filepath.Join(partition, "log-checkpoint")))
	writeKafkaStart(t, opts.FS, "orders 0 4")

	_, err := log.Repair(partition, opts)
	require.NoError(t, err)
	requireFilled(t, open(t, partition, opts), 4, 9)
}

func TestKafkasStartOffsetHidesNothingOfANewLogOfTheSameName(t *testing.T) {
	const partition = "/kafka/orders-0"
	synctest.Test(t, func(t *testing.T) {
		disk := vfs.NewMem()
		writeKafkaStart(t, disk, "orders 0 4")
		fill(t, open(t, partition, log.Options{FS: disk}), 9)
		requireFilled(t, open(t, partition, log.Options{FS: disk.PowerLoss(nil)}), 0, 9)
	})
}
