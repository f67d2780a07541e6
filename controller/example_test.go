package controller_test

import (
	"context"
	"fmt"
	"log"
	"testing"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/controller/controllertest"
	"github.com/brokerkit/brokerkit/controller/local"
)

// printer stands where a broker has its replica.Manager.
type printer struct{}

func (printer) Identity() brokerkit.DirectoryIdentity {
	return brokerkit.DirectoryIdentity{DirectoryID: "disk-1"}
}

func (printer) Apply(_ context.Context, update brokerkit.Update) error {
	for _, p := range update.Partitions {
		fmt.Println(p.TopicPartition, "is led by broker", p.Leader)
	}
	return nil
}

func Example() {
	ctx := context.Background()
	node, err := controller.New(controller.Config{ID: 1, Store: local.New()})
	if err != nil {
		log.Fatal(err)
	}
	if err := node.Start(ctx, printer{}); err != nil {
		log.Fatal(err)
	}
	defer node.Close()

	for range 2 {
		results, err := node.CreateTopics(ctx, []controller.TopicSpec{{Name: "orders", Partitions: 2}}, controller.AdminOptions{})
		if err != nil {
			fmt.Println("no answer:", err)
		} else if results[0].Err != nil {
			fmt.Println("refused:", results[0].Err)
		}
	}
	// Output:
	// orders-0 is led by broker 1
	// orders-1 is led by broker 1
	// refused: topic "orders" already exists
}

// lock is an Elector that stands for a database's lock or a Kubernetes lease. One
// that can be lost while it is held would also cancel the context that it gives lead.
type lock chan struct{}

func (l lock) Run(ctx context.Context, lead func(context.Context) error) error {
	select {
	case l <- struct{}{}:
		defer func() { <-l }()
		return lead(ctx)
	case <-ctx.Done():
		return ctx.Err()
	}
}

func ExampleElector() {
	ctx := context.Background()
	store, elector := local.New(), make(lock, 1)
	for _, id := range []brokerkit.BrokerID{1, 2} {
		node, err := controller.New(controller.Config{ID: id, Store: store, Elector: elector})
		if err == nil {
			err = node.Start(ctx, printer{})
		}
		if err == nil {
			err = node.Ready(ctx)
		}
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println("broker", node.Metadata().Controller, "is the controller in epoch", node.Metadata().ControllerEpoch)
		_ = node.Close()
	}
	// Output:
	// broker 1 is the controller in epoch 1
	// broker 2 is the controller in epoch 2
}

func TestTheExampleElectorKeepsItsPromises(t *testing.T) {
	controllertest.TestElector(t, func(*testing.T) (a, b controller.Elector) {
		shared := make(lock, 1)
		return shared, shared
	})
}

func ExamplePlacement() {
	// Keep new partitions off broker 1, and spread them over the rest.
	var place controller.Placement = func(ctx context.Context, req controller.PlacementRequest) ([][]brokerkit.BrokerID, error) {
		var others []controller.Candidate
		for _, b := range req.Brokers {
			if b.ID != 1 {
				others = append(others, b)
			}
		}
		req.Brokers = others
		return controller.Spread(ctx, req)
	}
	fmt.Println(place(context.Background(), controller.PlacementRequest{
		Partitions: 2, ReplicationFactor: 2, Brokers: []controller.Candidate{{ID: 1}, {ID: 2}, {ID: 3}},
	}))
	// Output: [[2 3] [3 2]] <nil>
}
