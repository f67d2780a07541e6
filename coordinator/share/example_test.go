package share_test

import (
	"context"
	"fmt"
	"iter"
	"slices"
	"sync"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/coordinator/share"
	"github.com/brokerkit/brokerkit/log/record"
)

// memoryJournal is a journal that lasts as long as the program.
type memoryJournal struct {
	mu      sync.Mutex
	start   int64
	records []record.Record
}

func (j *memoryJournal) Replay(context.Context) iter.Seq2[record.Record, error] {
	j.mu.Lock()
	defer j.mu.Unlock()
	records := slices.Clone(j.records)
	return func(yield func(record.Record, error) bool) {
		for _, rec := range records {
			if !yield(rec, nil) {
				return
			}
		}
	}
}

func (j *memoryJournal) Append(recs ...record.Record) (wait func(context.Context) error, err error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.records = append(j.records, recs...)
	return func(context.Context) error { return nil }, nil
}

func (j *memoryJournal) EndOffset() (int64, error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.start + int64(len(j.records)), nil
}

func (j *memoryJournal) DeleteBefore(_ context.Context, offset int64) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	if offset > j.start {
		j.records = j.records[offset-j.start:]
		j.start = offset
	}
	return nil
}

// A partition gets a new leader, which finds what the last one stored, and fences it.
func Example() {
	ctx := context.Background()
	c := share.New(share.Options{})
	defer c.Close()
	c.Load(0, 0, new(memoryJournal))

	key := share.Key{Group: "jobs", TopicID: brokerkit.NewTopicID()}
	check(c.Initialize(ctx, share.InitializeRequest{Key: key, StateEpoch: 1}))
	state, err := c.Read(ctx, share.ReadRequest{Key: key, LeaderEpoch: 7})
	check(err)
	write := share.WriteRequest{
		Key: key, StateEpoch: state.StateEpoch, LeaderEpoch: 7, StartOffset: 10,
		Ranges: []share.Range{{First: 12, Last: 19, State: share.Acknowledged, Deliveries: 1}},
	}
	check(c.Write(ctx, write))

	state, err = c.Read(ctx, share.ReadRequest{Key: key, LeaderEpoch: 8})
	check(err)
	fmt.Println("start at", state.StartOffset, "and skip", state.Ranges[0].First, "to", state.Ranges[0].Last)
	fmt.Println(c.Write(ctx, write))
	// Output:
	// start at 10 and skip 12 to 19
	// share: the partition has a newer leader: its leader epoch is 8, not 7
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}
