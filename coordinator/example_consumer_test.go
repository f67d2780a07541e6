package coordinator_test

import (
	"context"
	"fmt"
	"time"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/assignor"
	"github.com/brokerkit/brokerkit/coordinator"
)

// The coordinator runs the strategy that its members name.
func ExampleConsumerProtocol() {
	orders := coordinator.Topic{Topic: assignor.Topic{Name: "orders", Partitions: 3}, ID: brokerkit.NewTopicID()}
	protocol, err := coordinator.NewConsumerProtocol([]coordinator.Topic{orders}, coordinator.ConsumerOptions{
		Assignors: []coordinator.ServerAssignor{{Assignor: assignor.RoundRobin()}},
	})
	check(err)
	groups := coordinator.New(coordinator.Options{Consumer: protocol})
	defer groups.Close()
	groups.Load(0, 1, new(memory))

	req := coordinator.ConsumerHeartbeatRequest{
		Group: "billing", MemberID: "worker-1", Epoch: coordinator.JoinEpoch, Assignor: "roundrobin",
		RebalanceTimeout: time.Minute, Topics: []string{"orders"}, Owned: []coordinator.TopicIDPartition{},
	}
	for {
		result, err := groups.ConsumerHeartbeat(context.Background(), req)
		check(err)
		if len(result.Assigned) > 0 {
			fmt.Println(result.MemberID, "has", len(result.Assigned), "partitions")
			return
		}
		req.Epoch = result.Epoch
		time.Sleep(result.Interval)
	}
	// Output: worker-1 has 3 partitions
}
