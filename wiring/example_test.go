package wiring_test

import (
	"context"
	"fmt"
	"time"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/assignor"
	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/controller/local"
	"github.com/brokerkit/brokerkit/log/vfs"
	"github.com/brokerkit/brokerkit/replica"
	"github.com/brokerkit/brokerkit/wiring"
)

// parts is one broker.
type parts struct {
	link         *wiring.Link
	node         *controller.Node
	replicas     *replica.Manager
	groups       *wiring.Groups
	transactions *wiring.Transactions
	shares       *wiring.Shares
	close        func()
}

func start(ctx context.Context, id brokerkit.BrokerID, store controller.Store, network *wiring.Network) *parts {
	link, err := network.Attach(fmt.Sprint("broker-", id))
	check(err)
	p, err := wiring.Open(ctx, wiring.Config{ID: id, Dir: "data", FS: vfs.NewMem(), Store: store, Link: link})
	check(err)
	check(p.Node.Ready(ctx))
	return &parts{link, p.Node, p.Replicas, p.Groups, p.Transactions, p.Shares, func() { check(p.Close()) }}
}

// Three brokers in one process, and a consumer that joins a group on the right one.
func Example() {
	ctx, store, network := context.Background(), local.New(), new(wiring.Network)
	var brokers [3]*parts
	for id := range brokers {
		brokers[id] = start(ctx, brokerkit.BrokerID(id), store, network)
		defer brokers[id].close()
	}
	_, err := brokers[0].node.EnsureTopic(ctx, controller.TopicSpec{Name: "orders", Partitions: 2})
	check(err)

	found, err := brokers[0].groups.Find(ctx, "billing")
	check(err)
	owner := brokers[found.ID]
	_, err = owner.groups.EnsureTopic(ctx) // it may be yet to hear of the topic that Find created
	check(err)
	assignment, err := owner.groups.Subscribe(ctx, wiring.Subscription{
		Group: "billing", Member: assignor.Member{Topics: []string{"orders"}}, SessionTimeout: 30 * time.Second,
	})
	check(err)
	fmt.Println("generation", assignment.Generation, "reads", assignment.Partitions)
	// Output: generation 1 reads map[orders:[0 1]]
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}
