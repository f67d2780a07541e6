package coordinator_test

import (
	"context"
	"fmt"
	"iter"
	"os"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/coordinator"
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

// Offsets outlive the process in a compacted log, with no broker.
func ExampleJournal() {
	dir, err := os.MkdirTemp("", "groups")
	check(err)
	defer os.RemoveAll(dir)
	open := func() (*log.Log, *coordinator.Coordinator) {
		l, err := log.Open(dir, log.Options{Compact: true, SyncRecords: log.SyncNever})
		check(err)
		groups := coordinator.New(coordinator.Options{})
		groups.Load(0, 1, onDisk{l})
		return l, groups
	}

	l, groups := open()
	ctx, orders := context.Background(), brokerkit.TopicPartition{Topic: "orders"}
	errs, err := groups.Commit(ctx, coordinator.Standalone("billing"), coordinator.Offset{TopicPartition: orders, Offset: 42, LeaderEpoch: coordinator.NoLeaderEpoch})
	check(err)
	check(errs[0])
	groups.Close()
	check(l.Close())

	l, groups = open()
	defer l.Close()
	defer groups.Close()
	offsets, err := groups.Offsets(ctx, "billing", nil)
	check(err)
	fmt.Println(offsets[0].TopicPartition, "resumes at", offsets[0].Offset)
	// Output: orders-0 resumes at 42
}
