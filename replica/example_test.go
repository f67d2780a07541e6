package replica_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/log/record"
	"github.com/brokerkit/brokerkit/log/vfs"
	"github.com/brokerkit/brokerkit/replica"
	"github.com/brokerkit/brokerkit/zerocopy"
)

// calls is a transport of plain function calls. One over a network would send the
// reply to a connection, and its records would go by sendfile.
type calls map[string]*replica.Manager

func (c calls) RoundTrip(ctx context.Context, addr string, req []byte) ([]byte, error) {
	var reply zerocopy.Message
	defer reply.Reset()
	if err := c[addr].Handle(ctx, req, &reply); err != nil {
		return nil, err
	}
	var received bytes.Buffer
	_, err := reply.Send(&received)
	return received.Bytes(), err
}

// fixedISR is a controller that changes no ISR, so every replica must keep up.
// A controller.Node is a complete one.
type fixedISR struct{}

func (fixedISR) ProposeISR(context.Context, []brokerkit.ISRProposal) ([]brokerkit.ISRDecision, error) {
	return nil, errors.New("the ISR is fixed")
}

func (fixedISR) Report(context.Context, []brokerkit.ReplicaReport) error { return nil }

// Two replicas over a transport and a controller of the program's own.
func Example() {
	ctx, network := context.Background(), calls{}
	for id, addr := range []string{"left", "right"} {
		m, err := replica.Open(replica.Config{
			ID: brokerkit.BrokerID(id), Dir: "data", FS: vfs.NewMem(), Transport: network, Controller: fixedISR{},
		})
		check(err)
		defer m.Close()
		network[addr] = m
	}

	orders := brokerkit.TopicPartition{Topic: "orders"}
	state := brokerkit.PartitionState{
		TopicPartition: orders, TopicID: brokerkit.NewTopicID(),
		Replicas: []brokerkit.BrokerID{0, 1}, ISR: []brokerkit.BrokerID{0, 1}, Leader: 0,
	}
	for _, m := range network {
		check(m.Apply(ctx, brokerkit.Update{
			ClusterID: "example", BrokerEpoch: 1, Full: true, Partitions: []brokerkit.PartitionState{state},
			Peers: map[brokerkit.BrokerID]brokerkit.Peer{0: {Addr: "left", Epoch: 1}, 1: {Addr: "right", Epoch: 1}},
		}))
	}

	left, err := network["left"].Partition(orders)
	check(err)
	batch, err := record.AppendBatch(nil, record.BatchOptions{}, record.Record{Value: []byte("a bicycle")})
	check(err)
	pending, err := left.Append(batch, replica.AppendOptions{Acks: replica.AcksAll})
	check(err)
	check(pending.Wait(ctx))
	fmt.Println("committed at offset", pending.First)

	// The left broker stops, and the right one is elected.
	check(network["left"].Close())
	state.Leader, state.ISR = 1, []brokerkit.BrokerID{1}
	state.LeaderEpoch++
	state.PartitionEpoch++
	check(network["right"].Apply(ctx, brokerkit.Update{
		ClusterID: "example", BrokerEpoch: 1, Partitions: []brokerkit.PartitionState{state},
		Peers: map[brokerkit.BrokerID]brokerkit.Peer{1: {Addr: "right", Epoch: 1}},
	}))

	right, err := network["right"].Partition(orders)
	check(err)
	for rec, err := range right.Journal(state.LeaderEpoch).Replay(ctx) {
		check(err)
		fmt.Println("the new leader has", string(rec.Value))
	}
	// Output:
	// committed at offset 0
	// the new leader has a bicycle
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}
