package log_test

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/log"
	"github.com/brokerkit/brokerkit/log/record"
	"github.com/brokerkit/brokerkit/log/vfs"
	"github.com/brokerkit/brokerkit/zerocopy"
)

// model is a log that is obviously right. It never compacts.
type model struct {
	start, end int64
	records    []log.Record
	bookmarks  map[string]int64
}

// The bookmark "loose" holds nothing, and the others do.
var bookmarkNames = []string{"first", "second", "loose"}

func openBookmark(l *log.Log, name string) (*log.Bookmark, error) {
	return l.Bookmark(name, log.BookmarkOptions{Loose: name == "loose"})
}

// marked returns the model with a bookmark at an offset, or without it if that is -1.
func (m model) marked(name string, offset int64) model {
	bookmarks := map[string]int64{name: offset}
	for other, at := range m.bookmarks {
		if other != name {
			bookmarks[other] = at
		}
	}
	if m.bookmarks = bookmarks; offset < 0 {
		delete(bookmarks, name)
	}
	return m
}

func modelOf(t *testing.T, l *log.Log) model {
	t.Helper()
	return model{l.StartOffset(), l.EndOffset(), readAll(t, l), bookmarksOf(t, l)}
}

func (m model) appended(recs []log.Record) model {
	m.records = slices.Clip(m.records)
	for _, rec := range recs {
		rec.Offset = m.end
		m.records, m.end = append(m.records, rec), m.end+1
	}
	return m
}

func (m model) within(start, end int64) model {
	outside := func(rec log.Record) bool { return rec.Offset < start || rec.Offset >= end }
	for name, offset := range m.bookmarks {
		m = m.marked(name, min(offset, end))
	}
	return model{start, end, slices.DeleteFunc(slices.Clone(m.records), outside), m.bookmarks}
}

func same(a, b log.Record) bool {
	return a.Offset == b.Offset && a.Time.Equal(b.Time) && string(a.Key) == string(b.Key) &&
		string(a.Value) == string(b.Value) && (a.Value == nil) == (b.Value == nil)
}

// explains reports whether compaction alone could have turned m into got.
func (m model) explains(got model) bool {
	rest, held := got.records, m.end
	for name, offset := range m.bookmarks {
		if name != "loose" {
			held = min(held, offset)
		}
	}
	for i, rec := range m.records {
		if len(rest) > 0 && same(rest[0], rec) {
			rest = rest[1:]
		} else if rec.Offset >= held || !slices.ContainsFunc(m.records[i+1:], func(later log.Record) bool { return string(later.Key) == string(rec.Key) }) {
			return false
		}
	}
	return len(rest) == 0 && m.start == got.start && m.end == got.end && maps.Equal(m.bookmarks, got.bookmarks)
}

// step is one operation, and the model that it should leave.
type step struct {
	name  string
	run   func(*log.Log) error
	after model
}

// bookmarkStep creates, moves or deletes one. Most moves are to near the end, where
// truncations are.
func bookmarkStep(rng *rand.Rand, m model) step {
	name := bookmarkNames[rng.IntN(len(bookmarkNames))]
	on := func(do func(*log.Bookmark) error) func(*log.Log) error {
		return func(l *log.Log) error {
			b, err := openBookmark(l, name)
			if err != nil {
				return err
			}
			return do(b)
		}
	}
	if _, exists := m.bookmarks[name]; !exists {
		return step{"create " + name, on(func(*log.Bookmark) error { return nil }), m.marked(name, m.start)}
	}
	if rng.IntN(5) == 0 {
		return step{"delete " + name, on((*log.Bookmark).Delete), m.marked(name, -1)}
	}
	to := max(m.start, m.end-rng.Int64N(6))
	return step{fmt.Sprint("move ", name, " to ", to), on(func(b *log.Bookmark) error {
		b.Offset()
		return b.Move(to)
	}), m.marked(name, to)}
}

// electedStep appends as a new leader does.
func electedStep(m model) step {
	rec := log.Record{Key: []byte("a"), Value: []byte("elected"), Time: epoch}
	return step{"append in a new epoch", func(l *log.Log) error {
		b, err := record.AppendBatch(nil, record.BatchOptions{}, rec)
		if err == nil {
			_, err = l.AppendAsLeader(b, l.LastEpoch()+1)
		}
		if err != nil {
			return err
		}
		return l.Sync()
	}, m.appended([]log.Record{rec})}
}

func randomStep(rng *rand.Rand, m model) step {
	inside := m.start + rng.Int64N(m.end-m.start+1)
	switch n := rng.IntN(125); {
	case n >= 100:
		return bookmarkStep(rng, m)
	case n < 6:
		return electedStep(m)
	case n < 66:
		recs := make([]log.Record, 1+rng.IntN(4))
		for i := range recs {
			recs[i] = log.Record{Key: []byte{'a' + byte(rng.IntN(12))}, Time: epoch.Add(time.Duration(rng.IntN(500)) * time.Millisecond)}
			if rng.IntN(8) > 0 {
				recs[i].Value = fmt.Appendf(nil, "%0*d", rng.IntN(300), rng.Uint32())
			}
		}
		return step{fmt.Sprint("append ", len(recs)), func(l *log.Log) error {
			first, err := l.Append(recs...)
			if err == nil && first != m.end {
				err = fmt.Errorf("appended at %d, not %d", first, m.end)
			}
			return err
		}, m.appended(recs)}
	case n < 74:
		at := max(inside, m.end-rng.Int64N(12))
		return step{fmt.Sprint("truncate ", at), func(l *log.Log) error { return l.TruncateEnd(at) }, m.within(m.start, at)}
	case n < 80:
		return step{fmt.Sprint("delete before ", inside), func(l *log.Log) error { return l.DeleteBefore(inside) }, m.within(inside, m.end)}
	case n < 82:
		at := rng.Int64N(m.end + 20)
		return step{fmt.Sprint("reset ", at), func(l *log.Log) error { return l.Reset(at) }, m.within(at, at)}
	case n < 92:
		return step{"clean", func(l *log.Log) error { return l.Clean(context.Background()) }, m}
	case n < 96:
		return step{"roll", (*log.Log).Roll, m}
	}
	return step{"pause", func(*log.Log) error {
		time.Sleep(1500 * time.Millisecond) // on synctest's clock, to let the recovery point move
		return nil
	}, m}
}

func randomOptions(rng *rand.Rand, disk vfs.FS) log.Options {
	return log.Options{
		FS: disk, SegmentBytes: 500 + rng.Int64N(2500), IndexIntervalBytes: 1 + rng.IntN(400),
		Compact: rng.IntN(3) > 0, Codec: record.Codec(rng.IntN(2)) * record.Snappy,
	}
}

// requireOneOf checks that the log matches one of the models, and returns what it holds.
func requireOneOf(t *testing.T, l *log.Log, opts log.Options, models ...model) model {
	t.Helper()
	got := modelOf(t, l)
	for _, m := range models {
		if m.explains(got) && (opts.Compact || len(m.records) == len(got.records)) {
			return got
		}
	}
	want := models[len(models)-1]
	require.Failf(t, "the log differs from its model", "it has [%d, %d) %v %v\nexpected [%d, %d) %v %v",
		got.start, got.end, offsetsOf(got.records), got.bookmarks, want.start, want.end, offsetsOf(want.records), want.bookmarks)
	return got
}

// requireLookups compares every way of finding a record with a search of the model.
func requireLookups(t *testing.T, rng *rand.Rand, l *log.Log, m model) {
	t.Helper()
	from := m.start + rng.Int64N(m.end-m.start+1)
	recs, err := collect(l, from)
	require.NoError(t, err)
	require.Equal(t, offsetsOf(m.within(from, m.end).records), offsetsOf(recs), "records from %d", from)
	require.Equal(t, offsetsOf(recs), readRegions(t, l, from, m.end, rng.IntN(900)), "regions from %d", from)

	when := epoch.Add(time.Duration(rng.IntN(520)) * time.Millisecond)
	i := slices.IndexFunc(m.records, func(rec log.Record) bool { return !rec.Time.Before(when) })
	at, found, err := l.FindTime(when)
	require.NoError(t, err)
	require.Equal(t, i >= 0, found)
	if found {
		require.Equal(t, m.records[i].Offset, at.Offset, "first at or after %v", when)
	}

	below := m.within(m.start, from).records
	at, found, err = l.MaxTime(from)
	require.NoError(t, err)
	require.Equal(t, len(below) > 0, found)
	if found {
		latest := slices.MaxFunc(below, func(a, b log.Record) int { return a.Time.Compare(b.Time) })
		require.Equal(t, latest.Offset, at.Offset, "latest below %d", from)
	}
}

// readRegions reads as a consumer does, and returns the offsets of the records.
func readRegions(t *testing.T, l *log.Log, from, limit int64, maxBytes int) (offsets []int64) {
	t.Helper()
	for from < limit {
		region, next, err := l.Read(from, limit, maxBytes, true)
		require.NoError(t, err)
		require.Greater(t, next, from)
		data, err := region.AppendTo(nil)
		require.NoError(t, err)
		region.Close()
		batches := 0
		for b, err := range record.Split(data) {
			require.NoError(t, err)
			require.NoError(t, b.Scan(0, func(rec log.Record) bool {
				if rec.Offset >= from {
					offsets = append(offsets, rec.Offset)
				}
				return true
			}))
			batches++
		}
		require.True(t, batches <= 1 || len(data) <= maxBytes)
		from = next
	}
	return offsets
}

func TestRandomOperationsMatchAModel(t *testing.T) {
	for seed := range uint64(60) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				rng, disk := rand.New(rand.NewPCG(seed, 1)), vfs.NewMem()
				windows := seed%4 == 0 // where readers also hold every segment through each step
				if windows {
					disk.UseWindowsRules()
				}
				opts := randomOptions(rng, disk)
				l, m := open(t, dir, opts), model{}
				for range 150 {
					s := randomStep(rng, m)
					var held []zerocopy.Region
					if windows {
						held = hold(t, l)
					}
					require.NoError(t, s.run(l), s.name)
					for i := range held {
						held[i].Close()
					}
					if n := rng.IntN(40); n < 3 {
						synctest.Wait()
						switch n {
						case 1:
							disk = disk.Crash()
						case 2:
							disk = disk.PowerLoss(rng)
						}
						_ = l.Close()
						opts.FS = disk
						l = open(t, dir, opts)
						require.True(t, n > 0 || l.Recovery() == log.Recovery{}, "a clean close left %+v", l.Recovery())
					}
					m = requireOneOf(t, l, opts, s.after)
					requireLookups(t, rng, l, m)
				}
				_, err := l.Backup(t.Context(), backupDir)
				require.NoError(t, err)
				copied := open(t, backupDir, opts)
				require.Zero(t, copied.Recovery())
				requireLookups(t, rng, copied, requireOneOf(t, copied, opts, m))
				require.NoError(t, copied.Close())
				require.NoError(t, l.Close())
				require.Zero(t, disk.OpenFiles())
			})
		})
	}
}
