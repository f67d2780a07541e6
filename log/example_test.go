package log_test

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/brokerkit/brokerkit/log"
	"github.com/brokerkit/brokerkit/log/vfs"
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

// A bookmark keeps a forwarder's place, and the cap refuses appends until it moves on.
func ExampleBookmark() {
	l, err := log.Open("outbox", log.Options{FS: vfs.NewMem(), MaxBytes: 200})
	if err != nil {
		panic(err)
	}
	defer l.Close()
	sent, err := l.Bookmark("sent", log.BookmarkOptions{})
	if err != nil {
		panic(err)
	}
	accept := func(event string) {
		_, err := l.Append(log.Record{Value: []byte(event)})
		fmt.Println(event, "is refused:", errors.Is(err, log.ErrFull))
	}
	accept("one")
	accept("two")
	accept("three")
	for rec, err := range l.Records(sent.Offset()) {
		if err == nil {
			fmt.Println("forwarded", string(rec.Value))
			err = sent.Move(rec.Offset + 1)
		}
		if err != nil {
			panic(err)
		}
	}
	accept("three")
	// Output:
	// one is refused: false
	// two is refused: false
	// three is refused: true
	// forwarded one
	// forwarded two
	// three is refused: false
}
