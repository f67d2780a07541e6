package client

import (
	"context"
	"sync"

	"github.com/twmb/franz-go/pkg/kgo"
)

// An assignment tracks which partitions a group has given to this member.
type assignment struct {
	mu sync.Mutex
	// partitions is nil until the member has joined.
	partitions map[partition]bool
}

// options returns those with which a client keeps the assignment up to date.
func (a *assignment) options() []kgo.Opt {
	assign := func(_ context.Context, _ *kgo.Client, topics map[string][]int32) { a.set(topics, true) }
	revoke := func(_ context.Context, _ *kgo.Client, topics map[string][]int32) { a.set(topics, false) }
	return []kgo.Opt{kgo.OnPartitionsAssigned(assign), kgo.OnPartitionsRevoked(revoke), kgo.OnPartitionsLost(revoke)}
}

func (a *assignment) set(topics map[string][]int32, assigned bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.partitions == nil {
		a.partitions = map[partition]bool{}
	}
	for topic, numbers := range topics {
		for _, n := range numbers {
			a.partitions[partition{Topic: topic, Partition: n}] = assigned
		}
	}
}

// mayHave reports whether the member has a partition, or has yet to join.
func (a *assignment) mayHave(tp partition) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.partitions == nil || a.partitions[tp]
}
