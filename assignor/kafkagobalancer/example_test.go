package kafkagobalancer_test

import (
	"fmt"
	"log"

	"github.com/segmentio/kafka-go"

	"github.com/brokerkit/brokerkit/assignor"
	"github.com/brokerkit/brokerkit/assignor/kafkagobalancer"
)

func ExampleNew() {
	topics := []string{"orders"}
	balancer := kafkagobalancer.New(assignor.Sticky(), topics, func(err error) { log.Print(err) })

	// Pass this to kafka.NewReader.
	config := kafka.ReaderConfig{
		Brokers:        []string{"localhost:9092"},
		GroupID:        "billing",
		GroupTopics:    topics,
		GroupBalancers: []kafka.GroupBalancer{balancer},
	}
	fmt.Println(balancer.ProtocolName(), config.Validate())
	// Output: sticky <nil>
}
