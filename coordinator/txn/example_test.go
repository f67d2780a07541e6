package txn_test

import (
	"context"
	"fmt"
	"iter"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/coordinator/txn"
	"github.com/brokerkit/brokerkit/log"
	"github.com/brokerkit/brokerkit/log/record"
)

// onDisk is a journal in which a record is committed once it is synced.
type onDisk struct{ log *log.Log }

func (j onDisk) Append(recs ...record.Record) (func(context.Context) error, error) {
	_, err := j.log.Append(recs...)
	return func(context.Context) error { return j.log.Sync() }, err
}

func (j onDisk) Replay(context.Context) iter.Seq2[record.Record, error] {
	return j.log.Records(j.log.StartOffset())
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

// A coordinator with no broker commits one transaction, and aborts another whose producer has been
// replaced. Package wiring has an example with replicated partitions.
func Example() {
	dir, err := os.MkdirTemp("", "txn")
	check(err)
	defer os.RemoveAll(dir)
	journal, err := log.Open(filepath.Join(dir, "state"), log.Options{Compact: true, SyncRecords: log.SyncNever})
	check(err)
	defer journal.Close()

	var lastID atomic.Int64 // a real broker must store this
	c, err := txn.New(txn.Options{
		NewProducerID: func(context.Context) (int64, error) { return lastID.Add(1), nil },
		WriteMarkers: func(_ context.Context, m txn.Markers) []error {
			fmt.Println("commit:", m.Marker.Commit, m.Partitions)
			return make([]error, len(m.Partitions))
		},
	})
	check(err)
	defer c.Close()
	c.Load(0, 1, onDisk{journal})

	ctx := context.Background()
	orders, audit := brokerkit.TopicPartition{Topic: "orders"}, brokerkit.TopicPartition{Topic: "audit"}
	producer, err := c.Init(ctx, txn.InitRequest{ID: "checkout", Timeout: time.Minute})
	check(err)
	check(c.Add(ctx, txn.AddRequest{ID: "checkout", Producer: producer, Partitions: []brokerkit.TopicPartition{orders, audit}, Protocol: txn.V2}))
	producer, err = c.End(ctx, txn.EndRequest{ID: "checkout", Producer: producer, Commit: true, Protocol: txn.V2})
	check(err)

	check(c.Add(ctx, txn.AddRequest{ID: "checkout", Producer: producer, Partitions: []brokerkit.TopicPartition{orders}, Protocol: txn.V2}))
	_, err = c.Init(ctx, txn.InitRequest{ID: "checkout", Timeout: time.Minute})
	check(err)
	_, err = c.End(ctx, txn.EndRequest{ID: "checkout", Producer: producer, Commit: true, Protocol: txn.V2})
	fmt.Println(err)
	// Output:
	// commit: true [audit-0 orders-0]
	// commit: false [orders-0]
	// txn: the producer is fenced
}
