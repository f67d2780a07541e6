package broker_test

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker"
	"github.com/brokerkit/brokerkit/controller/raft"
	"github.com/brokerkit/brokerkit/log/vfs"
)

// A refusingSite is four brokers on default settings, of which three are Raft voters. One of them
// can be made to look dead while it runs: its connections close, and dials to and from it are refused.
type refusingSite struct {
	goldenSite
	log     syncLog
	running [5]*broker.Broker // by id

	mu      sync.Mutex
	refused string                // a host
	conns   map[string][]net.Conn // by the host at either end
}

func hostOf(id brokerkit.BrokerID) string { return fmt.Sprintf("b%d.invalid", id) }

func (s *refusingSite) dialer(from string) func(context.Context, string, string) (net.Conn, error) {
	return func(ctx context.Context, network, addr string) (net.Conn, error) {
		to, _, _ := net.SplitHostPort(addr)
		conn, err := s.dial(ctx, network, addr)
		if err != nil {
			return nil, err
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		if from != to && (s.refused == from || s.refused == to) {
			_ = conn.Close()
			return nil, syscall.ECONNREFUSED
		}
		s.conns[from] = append(s.conns[from], conn)
		s.conns[to] = append(s.conns[to], conn)
		return conn, nil
	}
}

// refuse makes a host look dead, and any other alive again.
func (s *refusingSite) refuse(host string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.refused = host
	for _, conn := range s.conns[host] {
		_ = conn.Close()
	}
}

func (s *refusingSite) launch(ctx context.Context, id brokerkit.BrokerID) error {
	voters, _ := raft.ParseVoters("1@b1.invalid:9093,2@b2.invalid:9093,3@b3.invalid:9093")
	logger := slog.New(slog.NewTextHandler(&s.log, nil)).With("on", id)
	cfg := raft.Config{ID: id, Voters: voters, Dir: s.dirOf(int(id)), Dial: s.dialer(hostOf(id)), Logger: logger}
	if int(id) <= len(voters) {
		cfg.Listener = s.listen(voters[id-1].Addr)
	}
	store, err := raft.Open(ctx, cfg)
	if err != nil {
		return err
	}
	s.t.Cleanup(func() { _ = store.Close() })
	addr := hostOf(id) + ":9092"
	b, err := broker.Start(ctx, broker.Config{
		ID: id, Dir: "/data", FS: vfs.NewMem(), Store: store, Advertise: addr, Listener: s.listen(addr), Dial: cfg.Dial, Logger: logger,
	})
	if err != nil {
		return err
	}
	s.t.Cleanup(func() { _ = b.Close() })
	s.running[id] = b
	return b.Ready(ctx)
}

func startRefusingSite(t *testing.T) *refusingSite {
	s := &refusingSite{goldenSite: goldenSite{t: t, dir: t.TempDir()}, conns: map[string][]net.Conn{}}
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(s.log.String())
		}
	})
	ctx, errs := s.patient(), make(chan error)
	for id := range brokerkit.BrokerID(3) {
		go func() { errs <- s.launch(ctx, id+1) }()
	}
	for range 3 {
		require.NoError(t, <-errs)
	}
	require.NoError(t, s.launch(ctx, 4)) // too late to be the controller
	return s
}

// awaitState waits until a broker sees the partition of topic "t" in a state that holds.
func (s *refusingSite) awaitState(on brokerkit.BrokerID, holds func(brokerkit.PartitionState) bool) {
	ctx, node := s.patient(), s.running[on].Controller()
	for {
		changed := node.Changed()
		state, _ := node.Metadata().Partition(brokerkit.TopicPartition{Topic: "t"})
		if holds(state) {
			return
		}
		select {
		case <-changed:
		case <-ctx.Done():
			s.t.Fatalf("broker %d sees %+v", on, state)
		}
	}
}

func TestARaftBrokerThatLooksDeadIsReplacedAtOnceAndDoesNoHarm(t *testing.T) {
	t.Parallel()
	for _, role := range []string{"the controller", "no voter"} {
		t.Run(role, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := startRefusingSite(t)
				victim := brokerkit.BrokerID(4)
				if role == "the controller" {
					victim = s.running[4].Controller().Metadata().Controller
				}
				next, last := victim%3+1, (victim+1)%3+1
				require.NoError(t, s.running[next].CreateTopic(s.patient(), broker.Topic{Name: "t", Assignment: []ids{{victim, next, last}}}))
				_, err := s.running[victim].Produce(s.patient(), "t", valued("before")...)
				require.NoError(t, err)

				began := time.Now() // on the fake clock
				s.refuse(hostOf(victim))
				s.awaitState(next, func(p brokerkit.PartitionState) bool { return p.Leader == next })
				_, err = s.running[next].Produce(s.patient(), "t", valued("after")...)
				require.NoError(t, err)
				require.Less(t, time.Since(began), 2*time.Second)
				require.Contains(t, s.log.String(), "its process is gone")

				// It still believes that it leads, and can acknowledge nothing.
				s.awaitState(victim, func(p brokerkit.PartitionState) bool { return p.Leader == victim })
				written := make(chan error, 1)
				go func() {
					_, err := s.running[victim].Produce(s.patient(), "t", valued("meanwhile")...)
					written <- err
				}()
				time.Sleep(time.Second)
				require.Empty(t, written)

				s.refuse("")
				require.NoError(t, <-written)
				s.awaitState(next, func(p brokerkit.PartitionState) bool { return len(p.ISR) == 3 })
				require.Equal(t, []string{"before", "after", "meanwhile"}, valuesOf(read(t, s.running[victim])))
			})
		})
	}
}
