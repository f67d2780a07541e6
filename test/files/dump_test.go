package files

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/log"
	"github.com/brokerkit/brokerkit/log/record"
	"github.com/brokerkit/brokerkit/test/internal/kafka"
	"github.com/brokerkit/brokerkit/test/internal/proc"
)

// writeVariety fills a log with every codec, an idempotent producer, several leader
// epochs and times out of order, then compacts, truncates and appends to it.
func writeVariety(t *testing.T, dir string) []log.Record {
	l, err := log.Open(dir, log.Options{SegmentBytes: 24 << 10, IndexIntervalBytes: 512, Compact: true, SyncRecords: log.SyncNever})
	require.NoError(t, err)
	base, sequence := time.Now().Add(-time.Hour), int32(0)
	write := func(from, to int) {
		for i := from; i < to; i++ {
			recs := make([]log.Record, 1+i%4)
			for j := range recs {
				recs[j] = log.Record{
					Key: fmt.Append(nil, "key", (i*7+j)%400), Time: base.Add(time.Duration(i*10-i%7*25) * time.Millisecond),
					Headers: []log.Header{{Key: "h", Value: []byte("v")}},
				}
				if (i+j)%23 != 0 {
					recs[j].Value = fmt.Appendf(nil, "value-%d-%d-%s", i, j, strings.Repeat("x", i%90))
				}
			}
			batch, err := record.AppendBatch(nil, record.BatchOptions{Codec: record.Codec(i % 5), Producer: &record.Producer{ID: 42, Sequence: sequence}}, recs...)
			require.NoError(t, err)
			_, err = l.AppendAsLeader(batch, int32(i/200))
			require.NoError(t, err)
			sequence += int32(len(recs))
		}
	}
	write(0, 500)
	require.NoError(t, l.Clean(t.Context()))
	write(500, 900)
	require.NoError(t, l.TruncateEnd(l.EndOffset()-2))
	sequence -= 2
	write(900, 950)
	recs := readAll(t, l)
	require.Less(t, int64(len(recs)), l.EndOffset(), "nothing was compacted")
	require.NoError(t, l.Close())
	return recs
}

func readAll(t *testing.T, l *log.Log) (recs []log.Record) {
	t.Helper()
	for rec, err := range l.Records(l.StartOffset()) {
		require.NoError(t, err)
		recs = append(recs, rec)
	}
	return recs
}

func glob(t *testing.T, dir string, patterns ...string) (names []string) {
	t.Helper()
	for _, pattern := range patterns {
		found, err := filepath.Glob(filepath.Join(dir, pattern))
		require.NoError(t, err)
		require.NotEmpty(t, found, pattern)
		names = append(names, found...)
	}
	return names
}

// dump returns what DumpLogSegments prints, and what it complains of.
func dump(t *testing.T, files []string, flags ...string) (out, complaints string) {
	t.Helper()
	cmd := kafka.Command(t, kafka.DumpLogSegments, append(flags, "--files", strings.Join(files, ","))...)
	var stderr strings.Builder
	cmd.Stderr = &stderr
	out = proc.MustRun(t, cmd)
	return out, stderr.String()
}

func TestKafkaVerifiesOurSegmentsAndIndexes(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "orders-0")
	recs := writeVariety(t, dir)

	out, complaints := dump(t, glob(t, dir, "*.log", "*.index", "*.timeindex", "*.snapshot"), "--print-data-log")
	// The tool remarks on the gaps that compaction leaves, and counts each file from -1.
	for line := range strings.Lines(complaints) {
		require.Regexp(t, `^Non-consecutive offsets in |^ +-?\d+ is followed by \d+`, line)
	}
	require.NotContains(t, out, "isvalid: false")
	require.NotContains(t, out, "invalid bytes")
	require.Contains(t, out, "producerId: 42 producerEpoch: 0 coordinatorEpoch: -1")
	lines := slices.DeleteFunc(strings.Split(out, "\n"), func(line string) bool { return !strings.HasPrefix(line, "| offset: ") })
	require.Len(t, lines, len(recs))
	for i, rec := range recs {
		require.True(t, strings.HasPrefix(lines[i], fmt.Sprintf("| offset: %d CreateTime: %d ", rec.Offset, rec.Time.UnixMilli())), lines[i])
		want := "headerKeys: [h] key: " + string(rec.Key)
		if rec.Value != nil {
			want += " payload: " + string(rec.Value)
		}
		require.True(t, strings.HasSuffix(lines[i], want), "%s\nshould end with %s", lines[i], want)
	}

	indexes := glob(t, dir, "*.index", "*.timeindex")
	out, complaints = dump(t, indexes, "--index-sanity-check")
	require.Empty(t, complaints)
	require.Equal(t, len(indexes), strings.Count(out, "passed sanity check")+strings.Count(out, "is empty"), out)

	// The same run does notice an index that is wrong.
	data, err := os.ReadFile(indexes[0])
	require.NoError(t, err)
	data[11]++
	require.NoError(t, os.WriteFile(indexes[0], data, 0o600))
	_, complaints = dump(t, indexes[:1], "--verify-index-only")
	require.Contains(t, complaints, "Mismatches")
}
