package broker_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker"
	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/controller/raft"
	"github.com/brokerkit/brokerkit/coordinator"
	"github.com/brokerkit/brokerkit/internal/memconn"
	"github.com/brokerkit/brokerkit/log/record"
	"github.com/brokerkit/brokerkit/replica"
	"github.com/brokerkit/brokerkit/wiring"
)

// A goldenSite is brokers 1 to n, each in dir/ID, on a network in memory. Without
// stores it is a lone broker.
type goldenSite struct {
	t       *testing.T
	dir     string
	n       int
	stores  []controller.Store
	brokers []*broker.Broker
	ports   sync.Map // of *goldenPort, by address
}

type goldenPort struct {
	incoming chan net.Conn
	open     context.Context
	close    context.CancelFunc
}

func (p *goldenPort) Accept() (net.Conn, error) {
	select {
	case conn := <-p.incoming:
		return conn, nil
	case <-p.open.Done():
		return nil, net.ErrClosed
	}
}

func (p *goldenPort) Close() error { p.close(); return nil }

func (*goldenPort) Addr() net.Addr { return &net.TCPAddr{} }

func (s *goldenSite) listen(addr string) net.Listener {
	p := &goldenPort{incoming: make(chan net.Conn)}
	p.open, p.close = context.WithCancel(context.Background())
	s.ports.Store(addr, p)
	return p
}

func (s *goldenSite) dial(ctx context.Context, _, addr string) (net.Conn, error) {
	found, ok := s.ports.Load(addr)
	if !ok {
		return nil, net.ErrClosed
	}
	p := found.(*goldenPort)
	near, far := memconn.Pipe()
	select {
	case p.incoming <- far:
		return near, nil
	case <-p.open.Done():
		return nil, net.ErrClosed
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// patient returns a context that ends a wait which would otherwise spin the bubble's clock for ever.
func (s *goldenSite) patient() context.Context {
	ctx, cancel := context.WithTimeout(s.t.Context(), 5*time.Minute)
	s.t.Cleanup(cancel)
	return ctx
}

func (s *goldenSite) dirOf(i int) string { return filepath.Join(s.dir, fmt.Sprint(i+1)) }

// openRaft gives each broker its voter.
func (s *goldenSite) openRaft() (closeAll func()) {
	voters, err := raft.ParseVoters("1@b1.invalid:9093,2@b2.invalid:9093,3@b3.invalid:9093")
	require.NoError(s.t, err)
	ctx, opened, errs := s.patient(), make([]*raft.Store, s.n), make([]error, s.n)
	var opening sync.WaitGroup
	for i, v := range voters {
		cfg := raft.Config{ID: v.ID, Voters: voters, Dir: s.dirOf(i), Listener: s.listen(v.Addr), Dial: s.dial}
		opening.Go(func() { opened[i], errs[i] = raft.Open(ctx, cfg) })
	}
	opening.Wait()
	closeAll = func() {
		for _, store := range opened {
			if store != nil {
				require.NoError(s.t, store.Close())
			}
		}
	}
	s.t.Cleanup(closeAll)
	for i, store := range opened {
		require.NoError(s.t, errs[i])
		s.stores = append(s.stores, store)
	}
	return closeAll
}

func (s *goldenSite) start() {
	s.brokers = nil
	for i := range s.n {
		cfg := broker.Config{ID: brokerkit.BrokerID(i + 1), Dir: s.dirOf(i), Settings: map[string]string{
			"offsets.topic.num.partitions": "2", "log.cleaner.dedupe.buffer.size": "65536",
			"transaction.state.log.num.partitions": "2", "share.coordinator.state.topic.num.partitions": "2",
		}}
		if s.stores != nil {
			cfg.Advertise, cfg.Rack = fmt.Sprintf("b%d.invalid:9092", cfg.ID), fmt.Sprint("rack", cfg.ID)
			cfg.Store, cfg.Listener, cfg.Dial = s.stores[i], s.listen(cfg.Advertise), s.dial
		}
		s.brokers = append(s.brokers, start(s.t, cfg))
	}
	s.settle()
}

// settle waits until every broker knows that every replica is in sync, the replicas know their
// watermarks, and the groups are loaded.
func (s *goldenSite) settle() {
	for _, b := range s.brokers {
		_, err := b.Controller().Await(s.patient(), func(m *controller.Metadata) bool {
			for _, topic := range m.Topics() {
				for _, p := range topic.Partitions {
					if p.Leader == brokerkit.NoBroker || len(p.ISR) < s.n {
						return false
					}
				}
			}
			return len(m.Brokers) == s.n
		})
		require.NoError(s.t, err)
	}
	s.await("the watermarks to reach the logs' ends", s.replicasCaughtUp)
	s.await("the groups to load", s.groupsLoaded)
}

// await polls until done returns true.
func (s *goldenSite) await(what string, done func() bool) {
	s.t.Helper()
	require.Eventually(s.t, done, 5*time.Minute, 10*time.Millisecond, "waiting for %s", what)
}

func (s *goldenSite) replicasCaughtUp() bool {
	for i, b := range s.brokers {
		replicas := map[brokerkit.TopicPartition]replica.Status{}
		for _, r := range b.Stats().Replicas {
			replicas[r.TopicPartition] = r
		}
		for _, topic := range b.Controller().Metadata().Topics() {
			for _, p := range topic.Partitions {
				r, open := replicas[p.TopicPartition]
				leads := p.Leader == brokerkit.BrokerID(i+1)
				if !open || r.LeaderEpoch != p.LeaderEpoch || r.Leading != leads || r.HighWatermark != r.End {
					return false
				}
			}
		}
	}
	return true
}

func (s *goldenSite) groupsLoaded() bool {
	if _, exists := s.node().Metadata().Topic(wiring.OffsetsTopic); !exists {
		return true
	}
	for group := range goldenOffsets {
		at, err := s.brokers[0].Groups().Find(s.t.Context(), group)
		if err == nil {
			_, err = s.brokers[at.ID-1].Groups().Offsets(s.t.Context(), group, nil)
		}
		if err != nil && !errors.Is(err, coordinator.ErrGroupNotFound) {
			return false
		}
	}
	return true
}

// awaitDeletion waits until only the given number of brokers have files of the topic "gone".
func (s *goldenSite) awaitDeletion(remaining int) {
	s.await("the deleted topic's files to go", func() bool { return len(s.glob("*/gone-0*")) == remaining })
}

func (s *goldenSite) stop() {
	for _, b := range s.brokers {
		require.NoError(s.t, b.Close())
	}
}

func (s *goldenSite) node() *controller.Node { return s.brokers[0].Controller() }

func (s *goldenSite) coordinator(group string) *wiring.Groups {
	at, err := s.brokers[0].Groups().Find(s.patient(), group)
	require.NoError(s.t, err)
	s.settle()
	return s.brokers[at.ID-1].Groups()
}

// ask sends a request to the leader of the topic's first partition.
func (s *goldenSite) ask(topic string, req kmsg.Request) kmsg.Response {
	leader, err := s.node().Metadata().Leader(brokerkit.TopicPartition{Topic: topic})
	require.NoError(s.t, err)
	conn, resp := dialRaw(s.t, s.brokers[leader.ID-1].Dial, leader.Addr), req.ResponseKind()
	defer conn.Close()
	conn.send(frame(req, 1))
	conn.receive(resp)
	return resp
}

func (s *goldenSite) append(topic string, opts record.BatchOptions, records ...record.Record) kmsg.ProduceResponseTopicPartition {
	batch, err := record.AppendBatch(nil, opts, records...)
	require.NoError(s.t, err)
	return s.ask(topic, &kmsg.ProduceRequest{Version: 7, Acks: -1, TimeoutMillis: 60_000, Topics: []kmsg.ProduceRequestTopic{
		{Topic: topic, Partitions: []kmsg.ProduceRequestTopicPartition{{Records: batch}}},
	}}).(*kmsg.ProduceResponse).Topics[0].Partitions[0]
}
