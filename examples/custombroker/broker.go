package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"path/filepath"
	"slices"
	"time"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/replica"
	"github.com/brokerkit/brokerkit/wiring"
)

// cluster is what the brokers share.
type cluster struct {
	dir     string
	store   controller.Store
	network *wiring.Network
	logger  *slog.Logger
}

type broker struct {
	addr     string
	node     *controller.Node // knows who leads what
	replicas *replica.Manager // holds the logs, and copies them between brokers
	groups   *wiring.Groups   // knows who reads what, and how far they have got
	closers  []func() error   // in the order of opening
}

// start returns once the broker has joined the cluster and serves HTTP.
func (c *cluster) start(ctx context.Context, id brokerkit.BrokerID, listen string) (*broker, error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", listen)
	if err != nil {
		return nil, err
	}
	b := &broker{addr: listener.Addr().String()}
	if err := b.wire(ctx, c, id); err != nil {
		return nil, errors.Join(err, b.close(), listener.Close())
	}
	server := &http.Server{Handler: b.routes(), ReadHeaderTimeout: 10 * time.Second}
	b.closers = append(b.closers, server.Close)
	go func() {
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			c.logger.Error("stopped serving", "broker", id, "err", err)
		}
	}()
	return b, nil
}

func (b *broker) wire(ctx context.Context, c *cluster, id brokerkit.BrokerID) error {
	settings := wiring.ClusterSettings(map[string]string{"offsets.topic.num.partitions": "3"})
	logger := c.logger.With("broker", id)

	// Brokers know each other by their HTTP addresses, so the metadata can redirect clients.
	link, err := c.network.Attach(b.addr)
	if err != nil {
		return err
	}
	b.closers = append(b.closers, link.Close)

	b.node, err = controller.New(controller.Config{
		ID: id, Addr: b.addr, Store: c.store, Transport: link.ControllerTransport(), Settings: settings, Logger: logger,
	})
	if err != nil {
		return err
	}
	b.replicas, err = replica.Open(replica.Config{
		ID: id, Dir: filepath.Join(c.dir, fmt.Sprint("broker-", id)), Controller: b.node,
		Transport: link.ReplicaTransport(), Settings: settings, Logger: logger,
	})
	if err != nil {
		return err
	}
	b.closers = append(b.closers, b.replicas.Close)

	b.groups, err = wiring.NewGroups(wiring.GroupsConfig{Node: b.node, Replicas: b.replicas, Settings: settings, Logger: logger})
	if err != nil {
		return err
	}
	b.closers = append(b.closers, b.groups.Close, b.node.Close)

	// From here on the node tells the replicas what to lead and follow, and the groups
	// move with the partitions that store them.
	link.Serve(b.node, b.replicas)
	if err := b.node.Start(ctx, b.replicas, b.groups); err != nil {
		return err
	}
	return b.node.Ready(ctx)
}

// close hands nothing over: the others find the broker gone, as after a crash.
// To spare them that, call b.node.Shutdown first.
func (b *broker) close() (err error) {
	for _, closePart := range slices.Backward(b.closers) {
		err = errors.Join(err, closePart())
	}
	return err
}
