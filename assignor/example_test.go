package assignor_test

import (
	"fmt"
	"log"

	"github.com/brokerkit/brokerkit/assignor"
)

func Example() {
	group := assignor.Group{
		Topics: []assignor.Topic{{Name: "t", Partitions: 5}},
		Members: []assignor.Member{
			{ID: "a", Topics: []string{"t"}},
			{ID: "b", Topics: []string{"t"}, Owned: map[string][]int32{"t": {0, 3}}, Generation: 1},
		},
	}
	for _, a := range []assignor.Assignor{assignor.Range(), assignor.RoundRobin(), assignor.Sticky()} {
		plan, err := a.Assign(group)
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(a.Name(), plan.Members["a"].Partitions["t"], plan.Members["b"].Partitions["t"])
	}
	// Output:
	// range [0 1 2] [3 4]
	// roundrobin [0 2 4] [1 3]
	// sticky [1 2 4] [0 3]
}

func ExampleCooperative() {
	strategy := assignor.Cooperative(assignor.Range())
	group := assignor.Group{
		Topics: []assignor.Topic{{Name: "t", Partitions: 4}},
		Members: []assignor.Member{
			{ID: "a", Topics: []string{"t"}, Owned: map[string][]int32{"t": {0, 1, 2, 3}}, Generation: 1},
			{ID: "b", Topics: []string{"t"}},
		},
	}
	for range 2 {
		plan, err := strategy.Assign(group)
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(plan.Members["a"].Partitions["t"], plan.Members["b"].Partitions["t"])
		group.Members[0].Owned = plan.Members["a"].Partitions // it lets the rest go
	}
	// Output:
	// [0 1] []
	// [0 1] [2 3]
}
