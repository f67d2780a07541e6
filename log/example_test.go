package log_test

import (
	"context"
	"fmt"
	"os"

	"github.com/brokerkit/brokerkit/log"
)

func Example() {
	dir, err := os.MkdirTemp("", "orders")
	if err != nil {
		panic(err)
	}
	defer os.RemoveAll(dir)

	l, err := log.Open(dir, log.Options{})
	if err != nil {
		panic(err)
	}
	defer l.Close()

	first, err := l.Append(
		log.Record{Key: []byte("order-1"), Value: []byte("placed")},
		log.Record{Key: []byte("order-1"), Value: []byte("paid")},
	)
	if err != nil {
		panic(err)
	}
	for rec, err := range l.Follow(context.Background(), first) {
		if err != nil {
			panic(err)
		}
		fmt.Println(rec.Offset, string(rec.Key), string(rec.Value))
		if string(rec.Value) == "paid" {
			break
		}
	}
	// Output:
	// 0 order-1 placed
	// 1 order-1 paid
}
