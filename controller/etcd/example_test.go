package etcd_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/brokerkit/brokerkit/controller/etcd"
)

// This lists a cluster's live brokers. To join it, give the store to a broker or a
// controller.Node.
func Example() {
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	store, err := etcd.Open(ctx, etcd.Config{Endpoints: []string{"127.0.0.1:2379"}, Root: "/brokerkit/orders"})
	if err != nil {
		log.Print(err)
		return
	}
	defer store.Close()

	brokers, err := store.List(ctx, "/brokers/ids")
	if err != nil {
		log.Print(err)
		return
	}
	for _, b := range brokers {
		fmt.Printf("%s: %s\n", b.Key, b.Value)
	}
}
