package broker_test

import (
	"context"
	"fmt"
	"os"

	"github.com/brokerkit/brokerkit/broker"
)

func Example() {
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "broker")
	if err != nil {
		panic(err)
	}
	defer os.RemoveAll(dir)

	b, err := broker.Start(ctx, broker.Config{Dir: dir})
	if err != nil {
		panic(err)
	}
	defer b.Close()

	if _, err := b.Produce(ctx, "orders", broker.Record{Key: []byte("order-1"), Value: []byte("placed")}); err != nil {
		panic(err)
	}
	for rec, err := range b.Records(ctx, "orders", 0, broker.Earliest) {
		if err != nil {
			panic(err)
		}
		fmt.Println(rec.Offset, string(rec.Key), string(rec.Value))
	}
	// Output: 0 order-1 placed
}
