// Custombroker is a replicated event service that speaks HTTP, built from a broker's
// parts and without Kafka's protocol. It runs three brokers in one process.
//
// Read broker.go for the wiring, then events.go and groups.go for the service.
package main

import (
	"context"
	"flag"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"path/filepath"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/controller/local"
	"github.com/brokerkit/brokerkit/wiring"
)

func main() {
	dir := flag.String("dir", "data", "where to keep the data")
	port := flag.Int("port", 8081, "the first of three ports to listen on")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := run(ctx, *dir, *port)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(ctx context.Context, dir string, port int) error {
	store, err := local.Open(filepath.Join(dir, "metadata.db"))
	if err != nil {
		return err
	}
	defer store.Close()
	c := &cluster{
		dir: dir, store: store, network: new(wiring.Network),
		logger: slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelWarn})),
	}
	for i := range 3 {
		b, err := c.start(ctx, brokerkit.BrokerID(i+1), fmt.Sprint("127.0.0.1:", port+i))
		if err != nil {
			return err
		}
		defer b.close()
		fmt.Printf("broker %d is at http://%s\n", i+1, b.addr)
	}
	<-ctx.Done()
	return nil
}
