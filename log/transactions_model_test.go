package log_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/log"
	"github.com/brokerkit/brokerkit/log/record"
	"github.com/brokerkit/brokerkit/log/vfs"
)

var transactionSeeds = flag.Uint64("transaction-seeds", 12, "how many random workloads of transactions are compared with their model")

// txnEntry is a record or a marker. A record outside any transaction has no producer.
type txnEntry struct {
	log.Record
	producer       int64
	marker, commit bool
}

const noProducer = -1

// txnModel is a replica's log that is obviously right. It keeps every entry, at its index.
type txnModel struct {
	start, highWatermark int64
	entries              []txnEntry
}

func (m txnModel) end() int64 { return int64(len(m.entries)) }

// outcome returns the marker that ends an entry's transaction.
func (m txnModel) outcome(e txnEntry) (marker txnEntry, ended bool) {
	for _, later := range m.entries[e.Offset:] {
		if later.marker && later.producer == e.producer {
			return later, true
		}
	}
	return txnEntry{}, false
}

// lastStable counts only the records from an offset on.
func (m txnModel) lastStable(from int64) int64 {
	for _, e := range m.entries[from:] {
		if _, ended := m.outcome(e); e.producer != noProducer && !ended {
			return max(e.Offset, m.start)
		}
	}
	return m.end()
}

func (m txnModel) committed(below int64) (recs []log.Record) {
	for _, e := range m.entries[m.start:below] {
		if marker, _ := m.outcome(e); !e.marker && (e.producer == noProducer || marker.commit) {
			recs = append(recs, e.Record)
		}
	}
	return recs
}

func latestValues(recs []log.Record) map[string]string {
	values := map[string]string{}
	for _, rec := range recs {
		values[string(rec.Key)] = string(rec.Value)
		if rec.Value == nil {
			delete(values, string(rec.Key))
		}
	}
	return values
}

// mismatch says how a log differs from the model, other than by what compaction may remove.
func (m txnModel) mismatch(l *log.Log, compacted bool) error {
	stable := l.Stable(l.EndOffset())
	// An open transaction whose records are all deleted holds nothing back that matters.
	if stable.From != m.start || l.EndOffset() != m.end() || stable.To < m.lastStable(0) || stable.To > m.lastStable(m.start) {
		return fmt.Errorf("the log has %v of %d, and the model [%d, %d) of %d", stable, l.EndOffset(), m.start, m.lastStable(0), m.end())
	}
	got, err := collect(l, m.start)
	if err != nil {
		return err
	}
	want := m.committed(stable.To)
	isCommitted := func(rec log.Record) bool {
		return slices.ContainsFunc(want, func(other log.Record) bool { return same(rec, other) })
	}
	complete := len(got) == len(want) || compacted && maps.Equal(latestValues(got), latestValues(want))
	if !complete || slices.ContainsFunc(got, func(rec log.Record) bool { return !isCommitted(rec) }) {
		return fmt.Errorf("the log yields %v, and the model %v", offsetsOf(got), offsetsOf(want))
	}
	return nil
}

// requireTxnModel checks that the log matches one of the models.
func requireTxnModel(t *testing.T, rng *rand.Rand, l *log.Log, opts log.Options, models ...txnModel) {
	t.Helper()
	var err error
	for _, m := range models {
		if err = m.mismatch(l, opts.Compact); err != nil {
			continue
		}
		from := m.start + rng.Int64N(m.end()-m.start+1)
		recs, err := collect(l, from)
		require.NoError(t, err)
		require.Equal(t, offsetsOf(recs), consumeCommitted(t, l, from, rng.IntN(900)), "regions from %d", from)
		return
	}
	require.NoError(t, err)
}

type txnStep struct {
	name  string
	run   func(*log.Log) error
	after txnModel
}

func (m txnModel) appendStep(name string, entries []txnEntry, encode func([]log.Record) ([]byte, error)) txnStep {
	var recs []log.Record
	m.entries = slices.Clip(m.entries)
	for _, e := range entries {
		e.Offset = m.end()
		m.entries = append(m.entries, e)
		recs = append(recs, e.Record)
	}
	return txnStep{name, func(l *log.Log) error {
		b, err := encode(recs)
		if err == nil {
			_, err = l.AppendTransactional(b, 0, log.TransactionOptions{Verification: log.Unguarded, Unsequenced: true})
		}
		// The policy's sync comes first, since only that goes through a pool's write-ahead log.
		synctest.Wait()
		if err != nil || l.SafeOffset() == l.EndOffset() {
			return err
		}
		return l.Sync()
	}, m}
}

func (m txnModel) recordsStep(rng *rand.Rand, producer int64) txnStep {
	entries := make([]txnEntry, 1+rng.IntN(2))
	for i := range entries {
		entries[i] = txnEntry{Record: log.Record{Key: []byte{'a' + byte(rng.IntN(6))}, Time: epoch}, producer: producer}
		if rng.IntN(6) > 0 {
			entries[i].Value = fmt.Appendf(nil, "%0*d", rng.IntN(100), rng.Uint32())
		}
	}
	return m.appendStep(fmt.Sprint("append for ", producer), entries, func(recs []log.Record) ([]byte, error) {
		if producer == noProducer {
			return record.AppendBatch(nil, record.BatchOptions{}, recs...)
		}
		return record.AppendBatch(nil, record.BatchOptions{Producer: &record.Producer{ID: producer, Transactional: true}}, recs...)
	})
}

func randomTxnStep(rng *rand.Rand, m txnModel) txnStep {
	producer := rng.Int64N(3)
	after := m
	switch n := rng.IntN(100); {
	case n < 8:
		return m.recordsStep(rng, noProducer)
	case n < 40:
		return m.recordsStep(rng, producer)
	case n < 66:
		marker := record.Marker{ProducerID: producer, Commit: rng.IntN(2) == 0}
		return m.appendStep(fmt.Sprint("append ", marker), []txnEntry{{producer: producer, marker: true, commit: marker.Commit}},
			func([]log.Record) ([]byte, error) { return record.AppendMarker(nil, marker, epoch), nil })
	case n < 71:
		at := max(m.highWatermark, m.end()-rng.Int64N(8))
		after.entries = m.entries[:at]
		return txnStep{fmt.Sprint("truncate ", at), func(l *log.Log) error { return l.TruncateEnd(at) }, after}
	case n < 73:
		after.start += rng.Int64N(m.highWatermark-m.start+1) / 2
		return txnStep{fmt.Sprint("delete before ", after.start), func(l *log.Log) error { return l.DeleteBefore(after.start) }, after}
	case n < 88:
		after.highWatermark = max(m.highWatermark, m.end()-rng.Int64N(6))
		return txnStep{"clean", func(l *log.Log) error {
			l.SetCleanupLimit(after.highWatermark)
			return l.Clean(context.Background())
		}, after}
	case n < 93:
		return txnStep{"roll", (*log.Log).Roll, m}
	}
	return txnStep{"pause", func(*log.Log) error {
		time.Sleep(3 * time.Second) // on synctest's clock, so that producers, tombstones and markers expire
		return nil
	}, m}
}

func randomTxnOptions(rng *rand.Rand, disk vfs.FS, compact bool) log.Options {
	opts := randomOptions(rng, disk)
	opts.SegmentBytes /= 2
	opts.Compact = compact
	opts.HoldCleanup = true
	opts.TombstoneRetention = 2 * time.Second
	opts.ProducerExpiry = time.Second
	return opts
}

// spoilDerivedFiles removes or damages about half of the files that a log can rebuild.
func spoilDerivedFiles(t *testing.T, rng *rand.Rand, disk vfs.FS) {
	for _, ext := range []string{".txnindex", ".summary", ".snapshot"} {
		for _, name := range filesWith(t, disk, ext) {
			switch size := len(readFile(t, disk, name)); {
			case rng.IntN(2) == 0:
			case rng.IntN(2) == 0 && size > 0:
				editFile(t, disk, name, flipBit(rng.IntN(size)))
			default:
				require.NoError(t, disk.Remove(name))
			}
		}
	}
}

func TestRandomTransactionsMatchAModel(t *testing.T) {
	t.Parallel()
	for seed := range *transactionSeeds {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				rng, disk := rand.New(rand.NewPCG(seed, 6)), vfs.NewMem()
				opts := randomTxnOptions(rng, disk, seed%3 > 0)
				l, m := open(t, dir, opts), txnModel{}
				for i := range 200 {
					s := randomTxnStep(rng, m)
					require.NoError(t, s.run(l), s.name)
					if n := rng.IntN(40); n < 4 {
						synctest.Wait()
						switch n {
						case 1:
							disk = disk.Crash()
						case 2:
							disk = disk.PowerLoss(rng)
						}
						_ = l.Close()
						if n == 3 {
							spoilDerivedFiles(t, rng, disk)
						}
						opts.FS = disk
						l = open(t, dir, opts)
					}
					// Some steps go unread, since a read rebuilds what it needs.
					if m = s.after; i%3 == 0 {
						requireTxnModel(t, rng, l, opts, m)
					}
				}
				_, err := l.Backup(t.Context(), backupDir)
				require.NoError(t, err)
				copied := open(t, backupDir, opts)
				requireTxnModel(t, rng, copied, opts, m)
				opts.ReadOnly = true
				reader := open(t, dir, opts)
				requireTxnModel(t, rng, reader, opts, m)
				for _, each := range []*log.Log{copied, reader, l} {
					require.NoError(t, each.Close())
				}
				require.Zero(t, disk.OpenFiles())
			})
		})
	}
}

// runTransactionsUntilError returns the models that the log may match: one, or two if a step failed.
func runTransactionsUntilError(rng *rand.Rand, opts log.Options) []txnModel {
	l, err := log.Open(dir, opts)
	if err != nil {
		return []txnModel{{}}
	}
	defer l.Close()
	return runTransactionsOn(rng, l)
}

func runTransactionsOn(rng *rand.Rand, l *log.Log) []txnModel {
	var m txnModel
	for range workloadSteps {
		s := randomTxnStep(rng, m)
		if s.run(l) != nil {
			return []txnModel{m, s.after}
		}
		synctest.Wait()
		m = s.after
	}
	return []txnModel{m}
}

func TestCuttingThePowerAtEachCallKeepsTheOutcomeOfEveryTransaction(t *testing.T) {
	atEachCall(t, max(*workloads*2/5, 1), func(t *testing.T, seed uint64, n int) bool {
		rng, disk := rand.New(rand.NewPCG(seed, 7)), vfs.NewMem()
		opts := randomTxnOptions(rng, disk, seed%2 == 0)
		reached := interrupt(disk, n, func() { disk.PowerLoss(nil) })
		models := runTransactionsUntilError(rng, opts)
		luck := rand.New(rand.NewPCG(seed, uint64(n)))
		opts.FS = disk.PowerLoss(luck)
		requireTxnModel(t, luck, open(t, dir, opts), opts, models...)
		return reached()
	})
}

// In a pool, a marker may be durable in the write-ahead log alone.
func TestCuttingAPoolsPowerAtEachCallKeepsTheOutcomeOfEveryTransaction(t *testing.T) {
	var throughWAL atomic.Bool
	t.Cleanup(func() { require.True(t, throughWAL.Load()) })
	atEachCall(t, max(*workloads*2/5, 1), func(t *testing.T, seed uint64, n int) bool {
		rng, disk := rand.New(rand.NewPCG(seed, 9)), vfs.NewMem()
		opts := randomTxnOptions(rng, disk, seed%2 == 0)
		reached := interrupt(disk, n, func() { disk.PowerLoss(nil) })
		models := []txnModel{{}}
		if pool, err := log.OpenPool(poolDir, log.PoolOptions{FS: disk, MaxWALBytes: 8 * smallestWAL}); err == nil {
			if l, err := pool.Open("orders", opts); err == nil {
				models = runTransactionsOn(rng, l)
			}
			_ = pool.Close()
		}
		luck := rand.New(rand.NewPCG(seed, uint64(n)))
		survivor := disk.PowerLoss(luck)
		if r, err := log.Open(dir, log.Options{FS: survivor, ReadOnly: true}); err == nil {
			require.NoError(t, r.Close())
		} else if errors.Is(err, log.ErrNeedsRecovery) {
			throughWAL.Store(true)
		}
		l, err := newPool(t, log.PoolOptions{FS: survivor}).Open("orders", opts)
		require.NoError(t, err)
		requireTxnModel(t, luck, l, opts, models...)
		return reached()
	})
}

// No failure to write an index may let the last stable offset pass an abort that readers are not told of.
func TestFailingEachCallInTurnShowsNoAbortedRecord(t *testing.T) {
	atEachCall(t, max(*workloads/5, 1), func(t *testing.T, seed uint64, n int) bool {
		rng, disk := rand.New(rand.NewPCG(seed, 8)), vfs.NewMem()
		opts := randomTxnOptions(rng, disk, seed%2 == 0)
		var calls atomic.Int64
		disk.Intercept(func(vfs.Call) error {
			if calls.Add(1) == int64(n)+1 {
				return vfs.ErrInjected
			}
			return nil
		})
		models := runTransactionsUntilError(rng, opts)
		disk.Intercept(nil)
		requireTxnModel(t, rng, open(t, dir, opts), opts, models...)
		return calls.Load() > int64(n)
	})
}
