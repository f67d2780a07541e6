package kgobalancer_test

import (
	"fmt"
	"log"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/brokerkit/brokerkit/assignor"
	"github.com/brokerkit/brokerkit/assignor/kgobalancer"
)

func ExampleNew() {
	balancer := kgobalancer.New(assignor.Cooperative(assignor.RoundRobin()))

	// Pass these to kgo.NewClient.
	options := []kgo.Opt{kgo.ConsumerGroup("billing"), kgo.ConsumeTopics("orders"), kgo.Balancers(balancer)}
	if err := kgo.ValidateOpts(options...); err != nil {
		log.Fatal(err)
	}
	fmt.Println(balancer.ProtocolName(), balancer.IsCooperative())
	// Output: cooperative-roundrobin true
}

func ExampleAssignor() {
	plan, err := kgobalancer.Assignor(kgo.RoundRobinBalancer()).Assign(assignor.Group{
		Topics:  []assignor.Topic{{Name: "t", Partitions: 5}},
		Members: []assignor.Member{{ID: "a", Topics: []string{"t"}}, {ID: "b", Topics: []string{"t"}}},
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(plan.Members["a"].Partitions["t"], plan.Members["b"].Partitions["t"])
	// Output: [0 2 4] [1 3]
}
