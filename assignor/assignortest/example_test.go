package assignortest_test

import (
	"fmt"
	"log"

	"github.com/brokerkit/brokerkit/assignor"
	"github.com/brokerkit/brokerkit/assignor/assignortest"
)

// Range balances each topic alone, so it fails a check of overall balance. In a
// test, call Test in place of Run.
func Example() {
	_, err := assignortest.Run(assignor.Range(), assignortest.Options{Balanced: true})
	fmt.Println(err)
	// Output:
	// assignortest: range breaks balance: the shares have [2 0] partitions, but could have [1 1]
	// Found in: many topics of one partition
	//
	// TOPIC  PARTITIONS  RACKS
	// t2     1           -
	// t3     1           -
	//
	// MEMBER  INSTANCE  RACK  SUBSCRIBES  GENERATION  OWNED    GOT
	// m1      -         -     t2 t3       0           nothing  t2[0] t3[0]
	// m2      -         -     t3          0           nothing  nothing
	//
	// To see it again, add this to Options.Groups:
	//
	// assignor.Group{
	// 	Topics: []assignor.Topic{
	// 		{Name: "t2", Partitions: 1},
	// 		{Name: "t3", Partitions: 1},
	// 	},
	// 	Members: []assignor.Member{
	// 		{ID: "m1", Topics: []string{"t2", "t3"}},
	// 		{ID: "m2", Topics: []string{"t3"}},
	// 	},
	// }
}

func ExampleScript() {
	member := func(id string) assignor.Member { return assignor.Member{ID: id, Topics: []string{"t"}} }
	script := assignortest.Script{
		Start: assignor.Group{
			Topics:  []assignor.Topic{{Name: "t", Partitions: 12}},
			Members: []assignor.Member{member("a"), member("b")},
		},
		Steps: []assignortest.Step{assignortest.Join(member("c")), assignortest.AddPartitions("t", 3), assignortest.Leave("a")},
	}
	for _, a := range []assignor.Assignor{assignor.RoundRobin(), assignor.Sticky()} {
		report, err := assignortest.Run(a, assignortest.Options{Scripts: []assignortest.Script{script}, Random: -1})
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(report.Strategy, "moved", report.Moved)
	}
	// Output:
	// roundrobin moved 14
	// sticky moved 4
}

func ExampleCompare() {
	member := func(id string) assignor.Member { return assignor.Member{ID: id, Topics: []string{"t"}} }
	opts := assignortest.Options{Random: -1, Scripts: []assignortest.Script{{
		Start: assignor.Group{Topics: []assignor.Topic{{Name: "t", Partitions: 12}}, Members: []assignor.Member{member("a"), member("b")}},
		Steps: []assignortest.Step{assignortest.Join(member("c")), assignortest.AddPartitions("t", 3), assignortest.Leave("a")},
	}}}
	roundRobin, err := assignortest.Run(assignor.RoundRobin(), opts)
	if err != nil {
		log.Fatal(err)
	}
	sticky, err := assignortest.Run(assignor.Sticky(), opts)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Print(assignortest.Compare(roundRobin, sticky))
	// Output:
	// STRATEGY         roundrobin  sticky
	// rebalances       4           4
	// partitions       54          54
	// moved            14          4
	// remote           0           0
	// mean imbalance   0.25        0.25
	// worst imbalance  1.00        1.00
}
