// Raft is a service of which three copies form a cluster, with nothing else to run.
// Each writes a greeting to a replicated topic, and prints everyone's. In three terminals:
//
//	go run ./examples/raft -id 1
//	go run ./examples/raft -id 2
//	go run ./examples/raft -id 3
//
// Stop any one and the other two carry on. Start it again and it catches up.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"path/filepath"
	"time"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker"
	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/controller/raft"
)

const topic = "greetings"

func main() {
	id := flag.Int("id", 1, "which of the voters this copy is")
	dir := flag.String("dir", "data", "where each copy makes its directory")
	list := flag.String("voters", "1@127.0.0.1:9191,2@127.0.0.1:9192,3@127.0.0.1:9193", "the same for every copy")
	flag.Parse()
	voters, err := raft.ParseVoters(*list)
	if err != nil {
		log.Fatal(err)
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	cfg := raft.Config{ID: brokerkit.BrokerID(*id), Dir: filepath.Join(*dir, fmt.Sprint(*id)), Voters: voters}
	err = run(ctx, cfg, func(greeting string) { fmt.Println(greeting) })
	stop()
	if !errors.Is(err, context.Canceled) {
		log.Fatal(err)
	}
}

// run is one copy of the service, until ctx ends.
func run(ctx context.Context, cfg raft.Config, heard func(greeting string)) error {
	store, err := raft.Open(ctx, cfg) // waits for the other copies
	if err != nil {
		return err
	}
	defer store.Close()
	b, err := broker.Start(ctx, broker.Config{ID: cfg.ID, Dir: cfg.Dir, Listen: "127.0.0.1:0", Store: store})
	if err != nil {
		return err
	}
	defer b.Close()

	if err := createTopic(ctx, b); err != nil {
		return err
	}
	if _, err := b.Produce(ctx, topic, broker.Record{Value: fmt.Append(nil, "hello from ", cfg.ID)}); err != nil {
		return err
	}
	for record, err := range b.Follow(ctx, topic, 0, 0) {
		if err != nil {
			return err
		}
		heard(string(record.Value))
	}
	return ctx.Err()
}

// createTopic waits until there are three brokers for the topic's replicas.
func createTopic(ctx context.Context, b *broker.Broker) error {
	for {
		err := b.CreateTopic(ctx, broker.Topic{Name: topic})
		if errors.Is(err, controller.ErrTopicExists) {
			return nil
		} else if !errors.Is(err, controller.ErrInvalidReplicationFactor) {
			return err
		}
		time.Sleep(100 * time.Millisecond)
	}
}
