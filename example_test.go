package brokerkit_test

import (
	"fmt"
	"slices"

	"github.com/brokerkit/brokerkit"
)

func ExampleTopicPartition() {
	partitions := []brokerkit.TopicPartition{
		{Topic: "orders", Partition: 10},
		{Topic: "orders", Partition: 2},
		{Topic: "invoices", Partition: 0},
	}
	slices.SortFunc(partitions, brokerkit.TopicPartition.Compare)
	fmt.Println(partitions)
	// Output: [invoices-0 orders-2 orders-10]
}
