package coordinator_test

import (
	"context"
	"fmt"
	"iter"
	"sync"
	"time"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/coordinator"
	"github.com/brokerkit/brokerkit/log/record"
)

// memory is the simplest journal: a record is committed as soon as it is appended.
type memory struct {
	mu      sync.Mutex
	records []record.Record
}

func (m *memory) Append(recs ...record.Record) (func(context.Context) error, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.records = append(m.records, recs...)
	return func(context.Context) error { return nil }, nil
}

func (m *memory) Replay(context.Context) iter.Seq2[record.Record, error] {
	m.mu.Lock()
	defer m.mu.Unlock()
	records := m.records
	return func(yield func(record.Record, error) bool) {
		for _, rec := range records {
			if !yield(rec, nil) {
				return
			}
		}
	}
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

// A worker joins a group, makes the plan, and commits an offset, which the next
// coordinator finds in the journal.
func Example() {
	ctx, journal := context.Background(), new(memory)
	groups := coordinator.New(coordinator.Options{})
	groups.Load(0, 1, journal)

	joined, err := groups.Join(ctx, coordinator.JoinRequest{
		Group:          "billing",
		SessionTimeout: 30 * time.Second,
		ProtocolType:   "workers",
		Protocols:      []coordinator.Protocol{{Name: "first-takes-all"}},
	})
	check(err)
	plan := map[string][]byte{}
	if joined.MemberID == joined.Leader {
		plan[joined.Members[0].ID] = []byte("orders-0")
	}
	share, err := groups.Sync(ctx, coordinator.SyncRequest{Membership: joined.Membership, Plan: plan})
	check(err)
	fmt.Printf("generation %d: %s\n", joined.Generation, share.Assignment)

	orders := brokerkit.TopicPartition{Topic: "orders", Partition: 0}
	errs, err := groups.Commit(ctx, joined.Membership, coordinator.Offset{TopicPartition: orders, Offset: 42, LeaderEpoch: coordinator.NoLeaderEpoch})
	check(err)
	check(errs[0])
	groups.Close()

	next := coordinator.New(coordinator.Options{})
	defer next.Close()
	next.Load(0, 2, journal)
	offsets, err := next.Offsets(ctx, "billing", nil)
	check(err)
	fmt.Println(offsets[0].TopicPartition, "resumes at", offsets[0].Offset)
	fmt.Println("heartbeat error:", next.Heartbeat(ctx, joined.Membership))
	// Output:
	// generation 1: orders-0
	// orders-0 resumes at 42
	// heartbeat error: <nil>
}
