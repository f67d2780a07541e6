package wiring_test

import (
	"context"
	"fmt"
	"time"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/controller/local"
	"github.com/brokerkit/brokerkit/coordinator/txn"
	"github.com/brokerkit/brokerkit/log/record"
	"github.com/brokerkit/brokerkit/replica"
	"github.com/brokerkit/brokerkit/wiring"
)

// write is what a partition's leader does with a transaction's first batch.
func (p *parts) write(ctx context.Context, id string, producer txn.Producer, tp brokerkit.TopicPartition, value string) error {
	partition, err := p.replicas.Partition(tp)
	if err != nil {
		return err
	}
	from := record.Producer{ID: producer.ID, Epoch: producer.Epoch, Transactional: true}
	token, needed, err := partition.BeginVerification(from)
	if err == nil && needed {
		err = p.transactions.Enroll(ctx, txn.AddRequest{ID: id, Producer: producer, Partitions: []brokerkit.TopicPartition{tp}, Protocol: txn.V2})
	}
	if err != nil {
		return err
	}
	batch, err := record.AppendBatch(nil, record.BatchOptions{Producer: &from, DefaultTime: time.Now()}, record.Record{Value: []byte(value)})
	if err != nil {
		return err
	}
	pending, err := partition.Append(batch, replica.AppendOptions{Verification: token, EpochPerTransaction: true})
	if err != nil {
		return err
	}
	return pending.Wait(ctx)
}

// One transaction writes to two partitions, which different brokers lead.
func ExampleTransactions() {
	ctx, store, network := context.Background(), local.New(), new(wiring.Network)
	var brokers [3]*parts
	for id := range brokers {
		brokers[id] = start(ctx, brokerkit.BrokerID(id), store, network)
		defer brokers[id].close()
	}
	var topic *controller.Topic
	for _, b := range brokers { // so that each has heard of both topics
		_, err := b.transactions.EnsureTopic(ctx)
		check(err)
		topic, err = b.node.EnsureTopic(ctx, controller.TopicSpec{Name: "orders", Partitions: 2})
		check(err)
	}

	found, err := brokers[0].transactions.Find(ctx, "checkout")
	check(err)
	coordinator := brokers[found.ID].transactions
	producer, err := coordinator.Init(ctx, txn.InitRequest{ID: "checkout", Timeout: time.Minute})
	check(err)
	for _, p := range topic.Partitions {
		check(brokers[p.Leader].write(ctx, "checkout", producer, p.TopicPartition, "a bicycle"))
	}
	next, err := coordinator.End(ctx, txn.EndRequest{ID: "checkout", Producer: producer, Commit: true, Protocol: txn.V2})
	check(err)
	fmt.Println("committed; the next transaction has epoch", next.Epoch)
	// Output: committed; the next transaction has epoch 1
}
