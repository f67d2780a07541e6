package saramabalancer_test

import (
	"fmt"
	"log"

	"github.com/IBM/sarama"

	"github.com/brokerkit/brokerkit/assignor"
	"github.com/brokerkit/brokerkit/assignor/saramabalancer"
)

func ExampleNew() {
	strategy := saramabalancer.New(assignor.CooperativeSticky(), func(err error) { log.Print(err) })

	// Pass this to sarama.NewConsumerGroup.
	config := sarama.NewConfig()
	config.Consumer.Group.Rebalance.GroupStrategies = []sarama.BalanceStrategy{strategy}
	fmt.Println(strategy.Name(), config.Validate())
	// Output: cooperative-sticky <nil>
}
