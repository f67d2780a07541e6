package main

import (
	"context"
	"net"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/controller/raft"
)

type service struct {
	heard chan string
	stop  func()
}

func start(t *testing.T, cfg raft.Config) service {
	ctx, cancel := context.WithCancel(t.Context())
	s, result := service{heard: make(chan string, 10)}, make(chan error)
	go func() {
		err := run(ctx, cfg, func(greeting string) { s.heard <- greeting })
		close(s.heard)
		result <- err
	}()
	s.stop = sync.OnceFunc(func() {
		cancel()
		require.ErrorIs(t, <-result, context.Canceled)
	})
	t.Cleanup(s.stop)
	return s
}

func (s service) hear(t *testing.T, n int) (greetings []string) {
	for range n {
		select {
		case greeting := <-s.heard:
			greetings = append(greetings, greeting)
		case <-time.After(time.Minute):
			t.Fatalf("heard only %q", greetings)
		}
	}
	return greetings
}

func TestThreeCopiesFormAClusterThatOutlivesOne(t *testing.T) {
	var configs [3]raft.Config
	voters := make([]raft.Voter, len(configs))
	for i := range configs {
		l, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
		require.NoError(t, err)
		voters[i] = raft.Voter{ID: brokerkit.BrokerID(i + 1), Addr: l.Addr().String()}
		configs[i] = raft.Config{ID: voters[i].ID, Dir: t.TempDir(), Voters: voters, Listener: l}
	}
	first, second, third := start(t, configs[0]), start(t, configs[1]), start(t, configs[2])
	all := first.hear(t, 3)
	require.ElementsMatch(t, []string{"hello from 1", "hello from 2", "hello from 3"}, all)
	require.Equal(t, all, second.hear(t, 3))
	require.Equal(t, all, third.hear(t, 3))

	// With the first gone, a fourth copy joins that is not a voter.
	first.stop()
	fourth := start(t, raft.Config{ID: 4, Dir: t.TempDir(), Voters: voters})
	require.Equal(t, append(all, "hello from 4"), fourth.hear(t, 4))
	require.Equal(t, []string{"hello from 4"}, second.hear(t, 1))
	fourth.stop()
}
