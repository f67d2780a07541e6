package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/brokerkit/brokerkit/broker"
	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/controller/raft"
)

var mail = broker.Queue{Group: "mailers", Topic: "jobs", MaxAttempts: 5, Backoff: 50 * time.Millisecond, DeadLetter: "jobs.dead", Concurrency: 2}

// serve is one copy of the service. It queues the addresses on its input, and sends mail for the whole cluster.
func serve(ctx context.Context, cfg raft.Config) error {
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

	failed := make(chan error, 3)
	go func() { failed <- b.Work(ctx, mail, send) }()
	// Work makes the topics once there are three brokers to hold them.
	go func() { failed <- onceCreated(ctx, b, mail.Topic, queueInput) }()
	go func() { failed <- onceCreated(ctx, b, mail.DeadLetter, printDeadLetters) }()
	return <-failed
}

func send(_ context.Context, job broker.Message) error {
	fmt.Printf("trying %s, attempt %d\n", job.Value, job.Attempt)
	if !strings.Contains(string(job.Value), "@") {
		return errors.New("that is not an address")
	}
	time.Sleep(200 * time.Millisecond) // a real one would talk to a mail server
	fmt.Printf("sent %s\n", job.Value)
	return nil
}

func queueInput(ctx context.Context, b *broker.Broker) error {
	input := bufio.NewScanner(os.Stdin)
	for input.Scan() {
		var jobs []broker.Record
		for address := range strings.FieldsSeq(input.Text()) {
			jobs = append(jobs, broker.Record{Value: []byte(address)})
		}
		if _, err := b.Produce(ctx, mail.Topic, jobs...); err != nil {
			return err
		}
	}
	return input.Err()
}

func printDeadLetters(ctx context.Context, b *broker.Broker) error {
	for letter, err := range b.Follow(ctx, mail.DeadLetter, 0, broker.Earliest) {
		if err != nil {
			return err
		}
		for _, h := range letter.Headers {
			if h.Key == "__dlq.errors.message" {
				fmt.Printf("dead %s because %s\n", letter.Value, h.Value)
			}
		}
	}
	return nil
}

func onceCreated(ctx context.Context, b *broker.Broker, topic string, use func(context.Context, *broker.Broker) error) error {
	_, err := b.Controller().Await(ctx, func(cluster *controller.Metadata) bool {
		_, exists := cluster.Topic(topic)
		return exists
	})
	if err != nil {
		return err
	}
	return use(ctx, b)
}
