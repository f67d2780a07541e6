// Group shares a topic between two consumers on an embedded broker that opens no port.
//
//	go run ./examples/group
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/brokerkit/brokerkit/assignor"
	"github.com/brokerkit/brokerkit/assignor/kgobalancer"
	"github.com/brokerkit/brokerkit/broker"
)

const topic, partitions = "orders", 4

func main() {
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	dir, err := os.MkdirTemp("", "brokerkit-group-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	b, err := broker.Start(ctx, broker.Config{Dir: dir})
	if err != nil {
		return err
	}
	defer b.Close()
	if err := b.CreateTopic(ctx, broker.Topic{Name: topic, Partitions: partitions}); err != nil {
		return err
	}

	ann, err := join(b, "ann")
	if err != nil {
		return err
	}
	defer ann.Close()
	bob, err := join(b, "bob")
	if err != nil {
		return err
	}
	defer bob.Close()
	for _, m := range []*member{ann, bob} {
		if err := m.awaitShare(ctx, partitions/2); err != nil {
			return err
		}
	}
	if err := round(ctx, b, ann, bob); err != nil {
		return err
	}

	fmt.Println("bob leaves")
	bob.Close()
	if err := ann.awaitShare(ctx, partitions); err != nil {
		return err
	}
	return round(ctx, b, ann) // she carries on from the offsets that he committed
}

// A member is one consumer of the group.
type member struct {
	*kgo.Client
	name   string
	shares chan []int32
	share  []int32
}

func join(b *broker.Broker, name string) (m *member, err error) {
	m = &member{name: name, shares: make(chan []int32, 16)}
	m.Client, err = b.Client(
		kgo.ClientID(name),
		kgo.ConsumerGroup("billing"),
		kgo.ConsumeTopics(topic),
		kgo.Balancers(kgobalancer.New(assignor.RoundRobin())),
		kgo.HeartbeatInterval(100*time.Millisecond), // how soon it hears of a rebalance
		kgo.OnPartitionsAssigned(func(_ context.Context, _ *kgo.Client, share map[string][]int32) {
			m.shares <- slices.Sorted(slices.Values(share[topic]))
		}),
	)
	return m, err
}

// awaitShare waits until the member has been assigned n partitions.
func (m *member) awaitShare(ctx context.Context, n int) error {
	for m.share = nil; len(m.share) != n; {
		select {
		case m.share = <-m.shares:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

// round produces an order to each partition, and has the members consume and commit them.
func round(ctx context.Context, b *broker.Broker, members ...*member) error {
	for range partitions {
		if _, err := b.Produce(ctx, topic, broker.Record{Value: []byte("an order")}); err != nil {
			return err
		}
	}
	for _, m := range members {
		var read []string
		for len(read) < len(m.share) {
			fetches := m.PollFetches(ctx)
			if err := fetches.Err(); err != nil {
				return err
			}
			fetches.EachRecord(func(r *kgo.Record) { read = append(read, fmt.Sprintf("%d@%d", r.Partition, r.Offset)) })
		}
		if err := m.CommitUncommittedOffsets(ctx); err != nil {
			return err
		}
		slices.Sort(read)
		fmt.Println(m.name, "has partitions", m.share, "and read", read)
	}
	return nil
}
