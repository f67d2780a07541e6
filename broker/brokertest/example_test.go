package brokertest_test

import (
	"fmt"

	"github.com/brokerkit/brokerkit/broker"
	"github.com/brokerkit/brokerkit/broker/brokertest"
)

// In a test, use Start(t, cfg) in place of Launch and Close.
func Example() {
	c, err := brokertest.Launch(brokertest.Config{Brokers: 3})
	if err != nil {
		panic(err)
	}
	defer c.Close()

	c.Seed("orders", broker.Record{Value: []byte("placed")})
	c.Crash(c.WaitLeader("orders", 0))
	fmt.Println(string(c.Read("orders")[0][0].Value))
	// Output: placed
}
