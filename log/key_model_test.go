package log_test

import (
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/log"
	"github.com/brokerkit/brokerkit/log/record"
	"github.com/brokerkit/brokerkit/log/vfs"
)

var keySeeds = flag.Int("key-seeds", 9, "how many random histories to check the key index through")

// requireKeysAgree checks Last and ByKey against a scan of the whole log.
func requireKeysAgree(t testing.TB, l *log.Log, compact bool, keys ...string) {
	t.Helper()
	byKey := map[string][]log.Record{}
	for _, rec := range readAll(t, l) {
		if rec.Key != nil {
			byKey[string(rec.Key)] = append(byKey[string(rec.Key)], rec)
		}
	}
	for _, key := range keys {
		want := byKey[key]
		last, err := l.Last([]byte(key))
		if n := len(want); n == 0 || compact && want[n-1].Value == nil {
			require.ErrorIs(t, err, log.ErrNotFound, "key %q", key)
		} else {
			require.NoError(t, err, "key %q", key)
			require.Equal(t, want[n-1], last)
		}
		got, err := drain(l.ByKey([]byte(key)))
		require.NoError(t, err)
		if !reflect.DeepEqual(want, got) {
			require.Equal(t, offsetsOf(want), offsetsOf(got), "key %q", key)
			require.Equal(t, want, got)
		}
	}
}

func indexFiles(t testing.TB, disk vfs.FS) []string {
	t.Helper()
	return slices.DeleteFunc(filesWith(t, disk, ""), func(name string) bool { return !strings.Contains(name, "key-index") })
}

func settle(t testing.TB, l *log.Log) log.KeyIndexState {
	t.Helper()
	state, err := log.SettleKeyIndex(l)
	require.NoError(t, err)
	return state
}

// openIndexed opens a log whose memtable holds 256 entries.
func openIndexed(t testing.TB, opts log.Options) *log.Log {
	t.Helper()
	opts.IndexKeys = false
	l := open(t, dir, opts)
	log.ShrinkMemtables(l)
	opts.IndexKeys = true
	require.NoError(t, l.SetOptions(opts))
	return l
}

// keyStory does random things to a log with a key index, and follows it with a read-only one.
type keyStory struct {
	t       *testing.T
	rng     *rand.Rand
	disk    *vfs.Mem
	opts    log.Options
	l       *log.Log
	reader  *log.Log
	indexed bool
	// keys counts the rare ones that have been used.
	keys int
}

func (s *keyStory) open(indexed bool) {
	s.opts.FS = s.disk
	s.indexed = indexed
	if indexed {
		s.l = openIndexed(s.t, s.opts)
	} else {
		s.l = open(s.t, dir, s.opts)
	}
	if s.reader == nil {
		s.reader = openIndexed(s.t, log.Options{FS: s.disk, ReadOnly: true, Compact: s.opts.Compact})
	}
}

func (s *keyStory) key() string {
	if s.rng.IntN(3) == 0 {
		return []string{"", "hot", collidingKeys[0], collidingKeys[1]}[s.rng.IntN(4)]
	}
	return fmt.Sprint(max(s.keys-s.rng.IntN(1+s.rng.IntN(s.keys+1)), 0))
}

func (s *keyStory) append() {
	s.opts.Codec = []record.Codec{record.None, record.None, record.Snappy}[s.rng.IntN(3)]
	require.NoError(s.t, s.l.SetOptions(s.opts))
	for range 1 + s.rng.IntN(4) {
		recs := make([]log.Record, 1+s.rng.IntN(1+s.rng.IntN(300)))
		for i := range recs {
			s.keys += s.rng.IntN(2)
			recs[i] = log.Record{Key: []byte(s.key()), Value: []byte{byte(s.rng.IntN(2))}, Time: epoch}
			switch s.rng.IntN(12) {
			case 0:
				recs[i].Key = nil
			case 1:
				recs[i].Value = nil
			case 2:
				recs[i].Headers = []log.Header{{Key: "h", Value: []byte("v")}}
			}
		}
		_, err := s.l.Append(recs...)
		require.NoError(s.t, err)
	}
}

func (s *keyStory) within() int64 {
	return s.l.StartOffset() + s.rng.Int64N(s.l.EndOffset()-s.l.StartOffset()+1)
}

func (s *keyStory) damageIndex() {
	names := indexFiles(s.t, s.disk)
	if len(names) == 0 {
		return
	}
	name := names[s.rng.IntN(len(names))]
	data, err := vfs.ReadFile(s.disk, name)
	switch kind := s.rng.IntN(4); {
	case err != nil || len(data) == 0: // a merge has removed it
	case kind == 0:
		_ = s.disk.Remove(name)
	case kind == 1:
		require.NoError(s.t, vfs.ReplaceFile(s.disk, name, data[:s.rng.IntN(len(data))]))
	default:
		from := s.rng.IntN(len(data))
		clear(data[from : from+s.rng.IntN(len(data)-from+1)])
		require.NoError(s.t, vfs.ReplaceFile(s.disk, name, data))
	}
}

func (s *keyStory) step() {
	t, l := s.t, s.l
	switch s.rng.IntN(22) {
	case 0, 1:
		require.NoError(t, l.TruncateEnd(max(s.within(), s.within())))
	case 2:
		require.NoError(t, l.DeleteBefore(min(s.within(), s.within())))
	case 3, 4:
		require.NoError(t, l.Clean(t.Context()))
	case 5:
		if s.rng.IntN(3) == 0 {
			require.NoError(t, l.Reset(s.rng.Int64N(2*l.EndOffset()+1)))
		}
	case 6, 7, 8:
		require.NoError(t, l.Close())
		if s.rng.IntN(3) == 0 {
			s.damageIndex()
		}
		s.open(!s.indexed || s.rng.IntN(2) == 0)
	case 9:
		s.disk = s.disk.PowerLoss(s.rng)
		_ = l.Close()
		require.NoError(t, s.reader.Close())
		s.reader = nil
		s.open(s.rng.IntN(3) > 0)
	case 10:
		transact(t, l, fmt.Sprintf("1:hot=x 2:%[1]d=y hot=z 1:%[1]d 1:abort 2:%[2]s", s.keys, []string{"commit", "abort"}[s.rng.IntN(2)]))
	case 11, 12, 13:
		if s.indexed {
			settle(t, l)
		}
	default:
		s.append()
	}
}

func (s *keyStory) check() {
	keys := []string{s.key(), s.key(), s.key(), fmt.Sprint(s.rng.IntN(s.keys + 1))}
	if s.rng.IntN(3) == 0 {
		requireKeysAgree(s.t, s.reader, s.opts.Compact, keys...)
	} else if s.indexed {
		requireKeysAgree(s.t, s.l, s.opts.Compact, keys...)
	}
}

func (s *keyStory) checkOffsets() {
	all := readAll(s.t, s.l)
	backward, err := drain(s.l.Backward(s.l.EndOffset()))
	require.NoError(s.t, err)
	slices.Reverse(backward)
	require.True(s.t, reflect.DeepEqual(all, backward))
	for range 10 {
		offset := s.within()
		rec, err := s.l.Get(offset)
		i := slices.Index(offsetsOf(all), offset)
		require.Equal(s.t, i < 0, errors.Is(err, log.ErrNotFound))
		if i >= 0 {
			require.Equal(s.t, all[i], rec)
		}
	}
}

func TestKeysAgreeWithAScanThroughEverything(t *testing.T) {
	for seed := range uint64(*keySeeds) {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			s := &keyStory{t: t, rng: rand.New(rand.NewPCG(seed, 20)), disk: vfs.NewMem()}
			s.opts = log.Options{SegmentBytes: 8000, IndexIntervalBytes: 500, Compact: seed%2 == 0, TombstoneRetention: 1}
			if seed%3 == 0 {
				s.opts.SyncRecords = log.SyncNever
			}
			s.open(true)
			for range 60 {
				s.step()
				s.check()
			}
			s.checkOffsets()
		})
	}
}
