// Exactlyonce consumes orders, and produces an invoice for each in a transaction. It restarts its
// broker after each order, and still bills none twice. Its test crashes a broker in the middle of
// a transaction.
//
//	go run ./examples/exactlyonce
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/brokerkit/brokerkit/broker"
)

func main() {
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	dir, err := os.MkdirTemp("", "brokerkit-exactlyonce-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	for _, order := range []string{"a bicycle", "a bell"} {
		if err := placeAndBill(ctx, dir, order); err != nil {
			return err
		}
	}
	return nil
}

// placeAndBill starts a broker, places an order, and prints the invoices up to that order's.
func placeAndBill(ctx context.Context, dir, order string) error {
	b, err := broker.Start(ctx, broker.Config{Dir: dir})
	if err != nil {
		return err
	}
	defer b.Close()
	if _, err := b.Controller().EnsureTopic(ctx, broker.Topic{Name: "invoices"}); err != nil {
		return err
	}
	if _, err := b.Produce(ctx, "orders", broker.Record{Value: []byte(order)}); err != nil {
		return err
	}
	fmt.Println("ordered", order)

	// If billing fails, its error ends the loop below.
	billing, ctx := errgroup.WithContext(ctx)
	billing.Go(func() error { return bill(ctx, b) })
	for invoice, err := range b.Follow(ctx, "invoices", 0, broker.Earliest) {
		if err != nil {
			return err
		}
		fmt.Printf("  %s\n", invoice.Value)
		if string(invoice.Value) == "invoice for "+order {
			break
		}
	}
	return nil
}
