package broker_test

import (
	"fmt"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker"
)

func ExampleLag_String() {
	jobs := brokerkit.TopicPartition{Topic: "jobs", Partition: 2}
	fmt.Println(broker.Lag{Group: "mailers", TopicPartition: jobs, Committed: 400, End: 410, Behind: 7})
	// Output: group "mailers" is 7 behind in jobs-2
}
