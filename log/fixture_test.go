package log_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/brokerkit/brokerkit/log"
	"github.com/brokerkit/brokerkit/log/record"
	"github.com/brokerkit/brokerkit/log/vfs"
)

func TestMain(m *testing.M) {
	if dir := os.Getenv(victimEnv); dir != "" {
		appendUntilKilled(dir)
	}
	goleak.VerifyTestMain(m)
}

const (
	dir       = "/data/orders"
	backupDir = "/backups/orders"
)

// epoch is the time of offset zero in [fill].
var epoch = time.UnixMilli(1_700_000_000_000)

func open(t testing.TB, dir string, opts log.Options) *log.Log {
	t.Helper()
	l, err := log.Open(dir, opts)
	require.NoError(t, err)
	t.Cleanup(func() { _ = l.Close() })
	return l
}

func reopen(t testing.TB, l *log.Log, opts log.Options) *log.Log {
	t.Helper()
	require.NoError(t, l.Close())
	return open(t, dir, opts)
}

func valueAt(offset int64) string { return fmt.Sprintf("value-%04d", offset) }

// fill appends n batches of one record, whose value and time follow from its offset.
func fill(t testing.TB, l *log.Log, n int) {
	t.Helper()
	for range n {
		offset := l.EndOffset()
		first, err := l.Append(log.Record{Value: []byte(valueAt(offset)), Time: epoch.Add(time.Duration(offset) * time.Second)})
		require.NoError(t, err)
		require.Equal(t, offset, first)
	}
}

// filledBatch is the size of each batch that [fill] writes.
const filledBatch = 78

// requireFilled checks that the log holds exactly what [fill] wrote in a range.
func requireFilled(t testing.TB, l *log.Log, start, end int64) {
	t.Helper()
	require.Equal(t, []int64{start, end}, []int64{l.StartOffset(), l.EndOffset()})
	recs := readAll(t, l)
	require.Len(t, recs, int(end-start))
	for i, rec := range recs {
		require.Equal(t, start+int64(i), rec.Offset)
		require.Equal(t, valueAt(rec.Offset), string(rec.Value))
	}
}

func collect(l *log.Log, from int64) (recs []log.Record, err error) {
	for rec, err := range l.Records(from) {
		if err != nil {
			return recs, err
		}
		recs = append(recs, rec)
	}
	return recs, nil
}

func readAll(t testing.TB, l *log.Log) []log.Record {
	t.Helper()
	recs, err := collect(l, l.StartOffset())
	require.NoError(t, err)
	return recs
}

func bookmarksOf(t testing.TB, l *log.Log) map[string]int64 {
	t.Helper()
	all, err := l.Bookmarks()
	require.NoError(t, err)
	return all
}

func offsetsOf(recs []log.Record) (offsets []int64) {
	for _, rec := range recs {
		offsets = append(offsets, rec.Offset)
	}
	return offsets
}

// put appends a batch for each "key=value", or "key" for a tombstone.
func put(t testing.TB, l *log.Log, pairs ...string) {
	t.Helper()
	for _, pair := range pairs {
		key, value, found := strings.Cut(pair, "=")
		rec := log.Record{Key: []byte(key)}
		if found {
			rec.Value = []byte(value)
		}
		_, err := l.Append(rec)
		require.NoError(t, err)
	}
}

// pairs is the inverse of [put].
func pairs(t testing.TB, l *log.Log) string {
	t.Helper()
	var all []string
	for _, rec := range readAll(t, l) {
		if pair := string(rec.Key); rec.Value == nil {
			all = append(all, pair)
		} else {
			all = append(all, pair+"="+string(rec.Value))
		}
	}
	return strings.Join(all, " ")
}

// batchOf encodes n records with one key, as a producer or, if that is nil, anyone.
func batchOf(t testing.TB, producer *record.Producer, n int) record.Batch {
	t.Helper()
	recs := make([]log.Record, n)
	for i := range recs {
		recs[i] = log.Record{Key: []byte("k"), Value: []byte("v"), Time: time.Now()}
	}
	b, err := record.AppendBatch(nil, record.BatchOptions{Producer: producer}, recs...)
	require.NoError(t, err)
	return b
}

// placed is a batch of n records as a leader's log would hold it.
func placed(t testing.TB, offset int64, leaderEpoch int32, n int) record.Batch {
	t.Helper()
	b := batchOf(t, nil, n)
	b.SetBaseOffset(offset)
	b.SetLeaderEpoch(leaderEpoch)
	return b
}

func segmentFile(base int64, ext string) string {
	return filepath.Join(dir, fmt.Sprintf("%020d%s", base, ext))
}

func filesWith(t testing.TB, disk vfs.FS, suffix string) (names []string) {
	t.Helper()
	all, err := disk.List(dir)
	require.NoError(t, err)
	for _, name := range all {
		if strings.HasSuffix(name, suffix) {
			names = append(names, filepath.Join(dir, name))
		}
	}
	return names
}

func readFile(t testing.TB, disk vfs.FS, name string) []byte {
	t.Helper()
	data, err := vfs.ReadFile(disk, name)
	require.NoError(t, err)
	return data
}

func editFile(t testing.TB, disk vfs.FS, name string, edit func([]byte) []byte) {
	t.Helper()
	require.NoError(t, vfs.ReplaceFile(disk, name, edit(readFile(t, disk, name))))
}

func flipBit(position int) func([]byte) []byte {
	return func(data []byte) []byte {
		data[position] ^= 0x10
		return data
	}
}

// image returns the contents of every file in the log's directory.
func image(t testing.TB, disk vfs.FS) map[string]string {
	t.Helper()
	files := map[string]string{}
	for _, name := range filesWith(t, disk, "") {
		files[name] = string(readFile(t, disk, name))
	}
	return files
}
