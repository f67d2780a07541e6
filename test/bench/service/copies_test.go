package service

import (
	"context"
	"fmt"
	"net"
	"net/url"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker"
	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/controller/raft"
)

// Both systems run in this process, and sync a write before they acknowledge it. Copies reach each
// other over loopback, and a client reaches its own copy through memory. With three copies brokerkit
// waits for all three disks, and JetStream for two.

// copyCounts are the sizes of service that each benchmark measures.
var copyCounts = []struct {
	copies int
	name   string
}{{1, "one copy"}, {3, "three copies"}}

func listen(b *testing.B) net.Listener {
	l, err := new(net.ListenConfig).Listen(b.Context(), "tcp", "127.0.0.1:0")
	require.NoError(b, err)
	return l
}

// startBrokers starts a lone broker or a cluster on Raft, with default settings. They stop when the
// benchmark ends.
func startBrokers(b *testing.B, copies int) []*broker.Broker {
	configs := make([]broker.Config, copies)
	for i := range configs {
		configs[i] = broker.Config{ID: brokerkit.BrokerID(i + 1), Dir: b.TempDir()}
	}
	if copies > 1 {
		joinByRaft(b, configs)
	}
	brokers := make([]*broker.Broker, copies)
	for i, cfg := range configs {
		started, err := broker.Start(b.Context(), cfg)
		require.NoError(b, err)
		b.Cleanup(func() { require.NoError(b, started.Close()) })
		brokers[i] = started
	}
	for _, started := range brokers {
		require.NoError(b, started.Ready(b.Context()))
		_, err := started.Controller().Await(b.Context(), func(md *controller.Metadata) bool { return len(md.Brokers) == copies })
		require.NoError(b, err)
	}
	return brokers
}

// joinByRaft gives each broker a port, and a store in which it votes.
func joinByRaft(b *testing.B, configs []broker.Config) {
	var listeners []net.Listener
	var voters []raft.Voter
	for _, cfg := range configs {
		l := listen(b)
		listeners = append(listeners, l)
		voters = append(voters, raft.Voter{ID: cfg.ID, Addr: l.Addr().String()})
	}
	var opening errgroup.Group
	for i := range configs {
		cfg := &configs[i]
		opening.Go(func() error {
			store, err := raft.Open(b.Context(), raft.Config{ID: cfg.ID, Dir: cfg.Dir, Voters: voters, Listener: listeners[i]})
			if err != nil {
				return err
			}
			b.Cleanup(func() { require.NoError(b, store.Close()) })
			cfg.Store = store
			cfg.Listen = "127.0.0.1:0"
			return nil
		})
	}
	require.NoError(b, opening.Wait())
}

// startJetStream starts NATS servers with sync_interval set to always, and returns a client of each.
// They stop when the benchmark ends. Give a stream as many replicas as there are clients.
func startJetStream(b *testing.B, copies int) []jetstream.JetStream {
	var routes []*url.URL
	var ports []int
	for range copies {
		l := listen(b)
		routes = append(routes, &url.URL{Scheme: "nats", Host: l.Addr().String()})
		ports = append(ports, l.Addr().(*net.TCPAddr).Port)
		require.NoError(b, l.Close()) // a server cannot be given a listener
	}
	clients := make([]jetstream.JetStream, copies)
	for i := range clients {
		opts := &server.Options{
			ServerName: fmt.Sprint("copy", i), Host: "127.0.0.1", Port: server.RANDOM_PORT, NoLog: true, NoSigs: true,
			JetStream: true, StoreDir: b.TempDir(), SyncAlways: true,
		}
		if copies > 1 {
			opts.Cluster = server.ClusterOpts{Name: "service", Host: "127.0.0.1", Port: ports[i]}
			opts.Routes = routes
		}
		clients[i] = startNATS(b, opts)
	}
	for _, js := range clients {
		untilPlaced(b, func(ctx context.Context) error {
			_, err := js.AccountInfo(ctx)
			return err
		})
	}
	return clients
}

func startNATS(b *testing.B, opts *server.Options) jetstream.JetStream {
	s, err := server.NewServer(opts)
	require.NoError(b, err)
	s.Start()
	b.Cleanup(func() {
		s.Shutdown()
		s.WaitForShutdown()
	})
	require.True(b, s.ReadyForConnections(time.Minute))
	conn, err := nats.Connect("", nats.InProcessServer(s), nats.NoReconnect())
	require.NoError(b, err)
	b.Cleanup(conn.Close)
	js, err := jetstream.New(conn)
	require.NoError(b, err)
	return js
}

// untilPlaced repeats a request to JetStream, which fails or goes unanswered until its servers have
// found each other and elected a leader.
func untilPlaced(b *testing.B, request func(context.Context) error) {
	deadline := time.Now().Add(time.Minute)
	for {
		ctx, cancel := context.WithTimeout(b.Context(), 500*time.Millisecond)
		err := request(ctx)
		cancel()
		if err == nil || time.Now().After(deadline) {
			require.NoError(b, err)
			return
		}
		time.Sleep(20 * time.Millisecond)
	}
}
