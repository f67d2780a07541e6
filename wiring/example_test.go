package wiring_test

import (
	"context"
	"errors"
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
}

func start(ctx context.Context, id brokerkit.BrokerID, store controller.Store, network *wiring.Network) *parts {
	addr, settings := fmt.Sprint("broker-", id), wiring.ClusterSettings(nil)
	link, err := network.Attach(addr)
	check(err)
	node, err := controller.New(controller.Config{ID: id, Addr: addr, Store: store, Settings: settings, Transport: link.ControllerTransport()})
	check(err)
	replicas, err := replica.Open(replica.Config{
		ID: id, Dir: "data", FS: vfs.NewMem(), Settings: settings, Controller: node, Transport: link.ReplicaTransport(),
	})
	check(err)
	groups, err := wiring.NewGroups(wiring.GroupsConfig{Node: node, Replicas: replicas, Settings: settings})
	check(err)
	transactions, err := wiring.NewTransactions(wiring.TransactionsConfig{
		ID: id, Node: node, Replicas: replicas, Groups: groups, Settings: settings, Transport: link.TransactionsTransport(),
	})
	check(err)
	shares, err := wiring.NewShares(wiring.SharesConfig{ID: id, Node: node, Replicas: replicas, Settings: settings, Transport: link.SharesTransport()})
	check(err)
	link.Serve(node, replicas)
	link.ServeTransactions(transactions)
	link.ServeShares(shares)
	check(node.Start(ctx, replicas, groups, transactions, shares))
	check(node.Ready(ctx))
	return &parts{link, node, replicas, groups, transactions, shares}
}

func (p *parts) close() {
	check(errors.Join(p.node.Close(), p.transactions.Close(), p.groups.Close(), p.shares.Close(), p.replicas.Close(), p.link.Close()))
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
