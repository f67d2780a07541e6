// Cluster runs three brokers in one process, stops a partition's leader without
// warning, and shows the in-sync replicas and the high watermark change.
//
//	go run ./examples/cluster
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"time"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker"
	"github.com/brokerkit/brokerkit/controller/local"
)

var orders = brokerkit.TopicPartition{Topic: "orders"}

func main() {
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	dir, err := os.MkdirTemp("", "brokerkit-cluster-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)

	// Brokers in separate programs would share ZooKeeper or etcd instead.
	c := cluster{dir: dir, store: local.New(), brokers: map[brokerkit.BrokerID]*broker.Broker{}}
	defer c.close()
	for _, id := range []brokerkit.BrokerID{1, 2, 3} {
		if err := c.start(ctx, id); err != nil {
			return err
		}
	}
	if err := c.brokers[3].CreateTopic(ctx, broker.Topic{Name: orders.Topic, Assignment: [][]brokerkit.BrokerID{{1, 2, 3}}}); err != nil {
		return err
	}
	if err := c.produceAndShow(ctx, "all three run", 3); err != nil {
		return err
	}

	if err := c.brokers[1].Close(); err != nil { // unlike Shutdown, this hands nothing over
		return err
	}
	if err := c.produceAndShow(ctx, "broker 1 is gone", 2); err != nil {
		return err
	}

	if err := c.start(ctx, 1); err != nil {
		return err
	}
	return c.produceAndShow(ctx, "broker 1 is back", 3)
}

type cluster struct {
	dir     string
	store   *local.Store
	brokers map[brokerkit.BrokerID]*broker.Broker
}

func (c *cluster) start(ctx context.Context, id brokerkit.BrokerID) error {
	b, err := broker.Start(ctx, broker.Config{ID: id, Dir: filepath.Join(c.dir, fmt.Sprint(id)), Listen: "127.0.0.1:0", Store: c.store})
	if err != nil {
		return err
	}
	c.brokers[id] = b
	return b.Ready(ctx)
}

// produceAndShow writes a hundred records by way of broker 3, whoever leads, and
// prints the partition once that many replicas are in sync.
func (c *cluster) produceAndShow(ctx context.Context, when string, inSync int) error {
	b := c.brokers[3]
	if _, err := b.Produce(ctx, orders.Topic, make([]broker.Record, 100)...); err != nil {
		return err
	}
	for {
		changed := b.Controller().Changed()
		if p, _ := b.Controller().Metadata().Partition(orders); len(p.ISR) == inSync {
			leader := c.brokers[p.Leader].Stats().Replicas[0]
			fmt.Printf("%-17s leader %d, ISR %v, high watermark %d\n", when+":", p.Leader, p.ISR, leader.HighWatermark)
			return nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (c *cluster) close() {
	for _, b := range c.brokers {
		_ = b.Close()
	}
	_ = c.store.Close()
}
