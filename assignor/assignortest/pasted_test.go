package assignortest_test

import "github.com/brokerkit/brokerkit/assignor"

// pasted has every field, written exactly as a failure prints it.
var pasted = assignor.Group{
	Topics: []assignor.Topic{
		{Name: "t0", Partitions: 3, Racks: [][]string{{"east", "west"}, nil, {"west"}}},
		{Name: "t1", Partitions: 1},
	},
	Members: []assignor.Member{
		{ID: "a", InstanceID: "pod-0", Rack: "east", Topics: []string{"t0", "t1"}, Owned: map[string][]int32{"t0": {0, 2}, "t1": {0}}, Generation: 3},
		{ID: "b", Generation: -1, UserData: []byte("\x00\"")},
	},
}
