// Strategy is an assignment strategy of one's own, which gives larger machines
// more partitions. strategy.go has the strategy, and strategy_test.go its tests.
//
//	go run ./examples/strategy
//	go test -v ./examples/strategy
//
// A franz-go client would use it with
//
//	kgo.Balancers(kgobalancer.New(newByCores(runtime.NumCPU())))
package main

import (
	"context"
	"fmt"
	"log"

	"github.com/brokerkit/brokerkit/assignor"
)

func main() {
	// Each member joins with data from its own copy of the strategy.
	join := func(id string, cores int) assignor.Member {
		m := assignor.Member{ID: id, Topics: []string{"orders"}}
		m.UserData = newByCores(cores).JoinData(context.Background(), m)
		return m
	}
	group := assignor.Group{
		Topics:  []assignor.Topic{{Name: "orders", Partitions: 14}},
		Members: []assignor.Member{join("small", 2), join("medium", 4), join("large", 8)},
	}

	// The leader's copy makes the plan.
	plan, err := newByCores(2).Assign(group)
	if err != nil {
		log.Fatal(err)
	}
	for _, m := range group.Members {
		fmt.Printf("%s has %v cores and gets %v\n", m.ID, coresOf(m), plan.Members[m.ID].Partitions["orders"])
	}
}
