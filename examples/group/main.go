// Group shares a topic between two consumers on an embedded broker that opens no port.
//
//	go run ./examples/group
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"maps"
	"os"
	"time"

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

	handled := make(chan string, partitions) // the name of whoever has handled each order
	bobCtx, stopBob := context.WithCancel(ctx)
	defer stopBob()
	go consume(ctx, b, "ann", handled)
	go consume(bobCtx, b, "bob", handled)
	if err := orderUntil(ctx, b, handled, map[string]int{"ann": 2, "bob": 2}); err != nil {
		return err
	}
	fmt.Println("bob leaves")
	stopBob() // ann carries on from the offsets that he commits
	return orderUntil(ctx, b, handled, map[string]int{"ann": 4})
}

// consume is one member of the group.
func consume(ctx context.Context, b *broker.Broker, name string, handled chan<- string) {
	err := b.Consume(ctx, broker.Consumer{Group: "billing", Topics: []string{topic}}, func(context.Context, broker.Message) error {
		handled <- name
		return nil
	})
	if ctx.Err() == nil && !errors.Is(err, broker.ErrClosed) {
		log.Print(err)
	}
}

// orderUntil places an order in each partition, again and again until the members share them as wanted.
func orderUntil(ctx context.Context, b *broker.Broker, handled <-chan string, want map[string]int) error {
	var shares map[string]int
	for !maps.Equal(shares, want) {
		time.Sleep(100 * time.Millisecond)
		shares = map[string]int{}
		for partition := range int32(partitions) {
			if _, err := b.ProduceTo(ctx, topic, partition, broker.Record{Value: []byte("an order")}); err != nil {
				return err
			}
			select {
			case name := <-handled:
				shares[name]++
			case <-ctx.Done():
				return ctx.Err()
			}
		}
	}
	fmt.Println("partitions of each member:", shares)
	return nil
}
