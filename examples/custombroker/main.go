// Custombroker is a replicated event service that speaks HTTP, built from a broker's parts and
// without Kafka's protocol. Three processes form a cluster, and talk to each other by mutual TLS:
//
//	export CLUSTER_SECRET=$(openssl rand -hex 32)
//	go build ./examples/custombroker
//	for id in 1 2 3; do ./custombroker -id $id -port 808$id & done
//
// Kill any one and the other two carry on. This file has the wiring, and events.go and groups.go the service.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/controller/raft"
	"github.com/brokerkit/brokerkit/wiring"
)

var (
	id     = flag.Int("id", 1, "which of the voters this process is")
	port   = flag.Int("port", 8081, "the port for HTTP, which is on loopback since clients do not log in")
	data   = flag.String("dir", "data", "where each process makes its directory")
	voters = flag.String("voters", "1@127.0.0.1:9191,2@127.0.0.1:9192,3@127.0.0.1:9193", "the same for every process")
)

func main() {
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, brokerkit.BrokerID(*id), filepath.Join(*data, fmt.Sprint(*id)))
	stop()
	if err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, id brokerkit.BrokerID, dir string) error {
	logger := slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelWarn})).With("broker", id)
	secure, err := wiring.SecretTLS(os.Getenv("CLUSTER_SECRET"))
	if err != nil {
		return fmt.Errorf("CLUSTER_SECRET: %w", err)
	}
	all, err := raft.ParseVoters(*voters)
	if err != nil {
		return err
	}
	store, err := raft.Open(ctx, raft.Config{ID: id, Dir: dir, Voters: all, TLS: secure, Logger: logger}) // waits for the others
	if err != nil {
		return err
	}
	defer store.Close()
	clients, err := new(net.ListenConfig).Listen(ctx, "tcp", fmt.Sprint("127.0.0.1:", *port))
	if err != nil {
		return err
	}
	defer clients.Close()
	link, err := wiring.Listen(ctx, wiring.ListenConfig{TLS: secure, Logger: logger}) // the store tells the others its port
	if err != nil {
		return err
	}
	parts, err := wiring.Open(ctx, wiring.Config{
		ID: id, Dir: dir, Store: store, Link: link, Logger: logger,
		Listeners: map[string]string{"http": clients.Addr().String()},
		Settings:  map[string]string{"offsets.topic.num.partitions": "3"},
	})
	if err != nil {
		return err
	}

	server := &http.Server{Handler: broker{parts, id}.routes(), ReadHeaderTimeout: 10 * time.Second}
	defer server.Close()
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(clients) }()
	fmt.Printf("broker %d is at http://%s\n", id, clients.Addr())
	select {
	case <-ctx.Done():
	case <-parts.Done(): // it has failed, and Shutdown says why
	case err = <-failed:
	}
	handover, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	return errors.Join(err, parts.Shutdown(handover))
}
