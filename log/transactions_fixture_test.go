package log_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/log"
	"github.com/brokerkit/brokerkit/log/record"
)

// transact runs a script of words. "1:k=v" appends to producer 1's transaction, "1:commit" and
// "1:abort" end it, "|" begins a new segment, and any other word is for [put].
func transact(t testing.TB, l *log.Log, script string) {
	t.Helper()
	for word := range strings.FieldsSeq(script) {
		producer, action, transactional := strings.Cut(word, ":")
		switch {
		case word == "|":
			require.NoError(t, l.Roll())
			continue
		case !transactional:
			put(t, l, word)
			continue
		}
		_, err := l.AppendTransactional(scriptedBatch(t, int64(producer[0]-'0'), action), l.LastEpoch(),
			log.TransactionOptions{Verification: log.Unguarded, Unsequenced: true})
		require.NoError(t, err)
		require.NoError(t, l.Sync())
	}
}

func scriptedBatch(t testing.TB, producer int64, action string) record.Batch {
	if action == "commit" || action == "abort" {
		return record.AppendMarker(nil, record.Marker{ProducerID: producer, Commit: action == "commit"}, time.Now())
	}
	key, value, found := strings.Cut(action, "=")
	rec := log.Record{Key: []byte(key), Time: time.Now()}
	if found {
		rec.Value = []byte(value)
	}
	b, err := record.AppendBatch(nil, record.BatchOptions{Producer: &record.Producer{ID: producer, Transactional: true}}, rec)
	require.NoError(t, err)
	return b
}

// consumeCommitted reads as Kafka's consumer does under read_committed, and returns the offsets of
// the records. It knows only where aborted transactions begin, and forgets one at its abort marker.
func consumeCommitted(t *testing.T, l *log.Log, from int64, maxBytes int) (offsets []int64) {
	t.Helper()
	for {
		region, next, aborted, err := l.ReadCommitted(from, l.EndOffset(), maxBytes, true)
		require.NoError(t, err)
		if next == from {
			return offsets
		}
		data, err := region.AppendTo(nil)
		require.NoError(t, err)
		region.Close()
		skipping := map[int64]bool{}
		for b, err := range record.Split(data) {
			require.NoError(t, err)
			aborted = slices.DeleteFunc(aborted, func(a log.AbortedTransaction) bool {
				skipping[a.ProducerID] = skipping[a.ProducerID] || a.First <= b.LastOffset()
				return a.First <= b.LastOffset()
			})
			if m, ok := b.Marker(); ok && !m.Commit {
				delete(skipping, m.ProducerID)
			}
			if b.Control() || b.Transactional() && skipping[b.ProducerID()] {
				continue
			}
			require.NoError(t, b.Scan(0, func(rec log.Record) bool {
				if rec.Offset >= from {
					offsets = append(offsets, rec.Offset)
				}
				return true
			}))
		}
		from = next
	}
}

// storedBatches returns every batch of the log.
func storedBatches(t *testing.T, l *log.Log) (batches []record.Batch) {
	t.Helper()
	for from := l.StartOffset(); from < l.EndOffset(); {
		region, next, err := l.Read(from, l.EndOffset(), 1, true)
		require.NoError(t, err)
		data, err := region.AppendTo(nil)
		require.NoError(t, err)
		region.Close()
		if from = next; len(data) > 0 {
			batches = append(batches, data)
		}
	}
	return batches
}

func countMarkers(t *testing.T, l *log.Log) (n int) {
	t.Helper()
	for _, b := range storedBatches(t, l) {
		if _, ok := b.Marker(); ok {
			n++
		}
	}
	return n
}
