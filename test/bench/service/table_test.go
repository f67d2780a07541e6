package service

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/brokerkit/brokerkit/broker"
	"github.com/brokerkit/brokerkit/test/internal/measure"
)

// The callers are spread over the copies, and each has keys of its own, so that no write conflicts.
// brokerkit's Get is linearizable. JetStream's is its default, which any copy may answer with an old value.
const (
	tableCallers    = 64
	tableValueBytes = 100
)

// A keyValueStore is one copy's client of a table. A version is an offset or a revision.
type keyValueStore interface {
	put(ctx context.Context, key string, value []byte) (version int64, err error)
	putIf(ctx context.Context, key string, value []byte, ifVersion int64) (version int64, err error)
	get(ctx context.Context, key string) (value []byte, err error)
}

type ourTable struct{ *broker.Table }

func (t ourTable) put(ctx context.Context, key string, value []byte) (int64, error) {
	return t.Put(ctx, []byte(key), value)
}

func (t ourTable) putIf(ctx context.Context, key string, value []byte, ifVersion int64) (int64, error) {
	return t.PutIf(ctx, []byte(key), value, ifVersion)
}

func (t ourTable) get(ctx context.Context, key string) ([]byte, error) {
	rec, err := t.Get(ctx, []byte(key))
	return rec.Value, err
}

func openTables(b *testing.B, copies int) (stores []keyValueStore) {
	for _, started := range startBrokers(b, copies) {
		table, err := started.Table(b.Context(), "users")
		require.NoError(b, err)
		stores = append(stores, ourTable{table})
	}
	return stores
}

type bucket struct{ jetstream.KeyValue }

func (kv bucket) put(ctx context.Context, key string, value []byte) (int64, error) {
	revision, err := kv.Put(ctx, key, value)
	return int64(revision), err
}

func (kv bucket) putIf(ctx context.Context, key string, value []byte, ifVersion int64) (int64, error) {
	revision, err := kv.Update(ctx, key, value, uint64(ifVersion))
	return int64(revision), err
}

func (kv bucket) get(ctx context.Context, key string) ([]byte, error) {
	entry, err := kv.Get(ctx, key)
	if err != nil {
		return nil, err
	}
	return entry.Value(), nil
}

func openBuckets(b *testing.B, copies int) (stores []keyValueStore) {
	for _, js := range startJetStream(b, copies) {
		var kv jetstream.KeyValue
		untilPlaced(b, func(ctx context.Context) (err error) {
			kv, err = js.CreateOrUpdateKeyValue(ctx, jetstream.KeyValueConfig{Bucket: "users", Replicas: copies})
			return err
		})
		stores = append(stores, bucket{kv})
	}
	return stores
}

// A tableEntry is a key, and the version that its caller last wrote. Every version has the same value.
type tableEntry struct {
	key     string
	value   []byte
	version int64
}

// A tableOperation makes one call, and checks its result.
type tableOperation func(context.Context, keyValueStore, *tableEntry) error

func putEntry(ctx context.Context, store keyValueStore, e *tableEntry) (err error) {
	e.version, err = store.put(ctx, e.key, e.value)
	return err
}

func updateEntry(ctx context.Context, store keyValueStore, e *tableEntry) (err error) {
	e.version, err = store.putIf(ctx, e.key, e.value, e.version)
	return err
}

func getEntry(ctx context.Context, store keyValueStore, e *tableEntry) error {
	value, err := store.get(ctx, e.key)
	if err == nil && !bytes.Equal(value, e.value) {
		return fmt.Errorf("%s has the value %x", e.key, value)
	}
	return err
}

// A tableLoad is a table, and each caller's entries in it.
type tableLoad struct {
	stores  []keyValueStore
	entries [tableCallers][]tableEntry
}

func fillTable(b *testing.B, stores []keyValueStore) *tableLoad {
	l := &tableLoad{stores: stores}
	l.eachCaller(b, func(ctx context.Context, caller int, store keyValueStore) error {
		l.entries[caller] = make([]tableEntry, sized(100, 1))
		for i := range l.entries[caller] {
			e := &l.entries[caller][i]
			e.key = fmt.Sprintf("user-%d-%d", caller, i)
			for len(e.value) < tableValueBytes {
				e.value = binary.BigEndian.AppendUint32(e.value, rand.Uint32())
			}
			if err := putEntry(ctx, store, e); err != nil {
				return err
			}
		}
		return nil
	})
	// JetStream's followers answer reads as soon as they can, and so may lack the last keys.
	for _, store := range stores {
		for _, entries := range l.entries {
			untilPlaced(b, func(ctx context.Context) error { return getEntry(ctx, store, &entries[len(entries)-1]) })
		}
	}
	return l
}

func (l *tableLoad) eachCaller(b *testing.B, work func(ctx context.Context, caller int, store keyValueStore) error) {
	var callers errgroup.Group
	for caller := range tableCallers {
		callers.Go(func() error {
			// Without a deadline, NATS would make a timer for each call.
			ctx, cancel := context.WithTimeout(b.Context(), time.Minute)
			defer cancel()
			return work(ctx, caller, l.stores[caller%len(l.stores)])
		})
	}
	require.NoError(b, callers.Wait())
}

// repeat has every caller do an operation on random keys of its own, for a second.
func (l *tableLoad) repeat(operation tableOperation) measure.Contender {
	return func(b *testing.B) measure.Sample {
		var calls atomic.Int64
		var over atomic.Bool
		began := time.Now()
		time.AfterFunc(time.Duration(sized(1000, 10))*time.Millisecond, func() { over.Store(true) })
		l.eachCaller(b, func(ctx context.Context, caller int, store keyValueStore) error {
			entries := l.entries[caller]
			for n := int64(1); ; n++ {
				if err := operation(ctx, store, &entries[rand.IntN(len(entries))]); err != nil || over.Load() {
					calls.Add(n)
					return err
				}
			}
		})
		return measure.Sample{"calls/s": float64(calls.Load()) / time.Since(began).Seconds()}
	}
}

func BenchmarkTable(b *testing.B) {
	for _, size := range copyCounts {
		b.Run(fmt.Sprint("copies=", size.copies), func(b *testing.B) {
			ours := fillTable(b, openTables(b, size.copies))
			theirs := fillTable(b, openBuckets(b, size.copies))
			for _, c := range []struct {
				name      string
				operation tableOperation
			}{{"Put", putEntry}, {"PutIf", updateEntry}, {"Get", getEntry}} {
				b.Run(c.name, func(b *testing.B) {
					measure.Compare(b, fmt.Sprintf("Table on %s: %s by %d callers", size.name, c.name, tableCallers),
						measure.Contenders{measure.Ours: ours.repeat(c.operation), "JetStream": theirs.repeat(c.operation)},
						measure.Metric{Unit: "calls/s", Target: 3})
				})
			}
		})
	}
}
