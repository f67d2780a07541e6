package failovertest_test

import (
	"context"
	"fmt"
	"os"

	"github.com/brokerkit/brokerkit/broker"
	"github.com/brokerkit/brokerkit/examples/failovertest"
)

func ExamplePlace() {
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "orders")
	if err != nil {
		panic(err)
	}
	defer os.RemoveAll(dir)
	b, err := broker.Start(ctx, broker.Config{Dir: dir})
	if err != nil {
		panic(err)
	}
	defer b.Close()
	if err := b.CreateTopic(ctx, broker.Topic{Name: failovertest.Topic}); err != nil {
		panic(err)
	}
	client, err := b.Client(failovertest.Careful()...)
	if err != nil {
		panic(err)
	}
	defer client.Close()

	fmt.Println("safe:", failovertest.Place(ctx, client, "one bicycle") == nil)
	// Output: safe: true
}
