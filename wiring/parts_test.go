package wiring_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/controller/local"
	"github.com/brokerkit/brokerkit/log/record"
	"github.com/brokerkit/brokerkit/log/vfs"
	"github.com/brokerkit/brokerkit/replica"
	"github.com/brokerkit/brokerkit/wiring"
)

func linkedConfig(t *testing.T, id brokerkit.BrokerID, store controller.Store, network *wiring.Network) wiring.Config {
	link, err := network.Attach(fmt.Sprint("broker-", id))
	require.NoError(t, err)
	return wiring.Config{ID: id, Dir: "data", FS: vfs.NewMem(), Store: store, Link: link}
}

func open(t *testing.T, cfg wiring.Config) *wiring.Parts {
	p, err := wiring.Open(t.Context(), cfg)
	require.NoError(t, err)
	t.Cleanup(func() { _ = p.Close() })
	require.NoError(t, p.Node.Ready(t.Context()))
	return p
}

// openThree returns three brokers with the topic "orders", their links, and the id of the topic's leader.
func openThree(t *testing.T) (brokers [3]*wiring.Parts, links [3]*wiring.Link, leader brokerkit.BrokerID) {
	store, network := local.New(), new(wiring.Network)
	for id := range brokerkit.BrokerID(3) {
		cfg := linkedConfig(t, id, store, network)
		brokers[id], links[id] = open(t, cfg), cfg.Link
	}
	topic, err := brokers[0].Node.EnsureTopic(t.Context(), controller.TopicSpec{Name: "orders", Partitions: 1})
	require.NoError(t, err)
	require.Len(t, topic.Partitions[0].Replicas, 3, "the default with a link")
	synctest.Wait()
	return brokers, links, topic.Partitions[0].Leader
}

func appendTo(t *testing.T, p *wiring.Parts) (replica.Pending, error) {
	partition, err := p.Replicas.Partition(orders)
	if err != nil {
		return replica.Pending{}, err
	}
	batch, err := record.AppendBatch(nil, record.BatchOptions{DefaultTime: time.Now()}, record.Record{Value: []byte("a bicycle")})
	require.NoError(t, err)
	return partition.Append(batch, replica.AppendOptions{})
}

func TestAClusterThatLacksItsThirdBrokerAdvisesARetry(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store, network := local.New(), new(wiring.Network)
		for id := range brokerkit.BrokerID(2) { // the second is not the controller
			p := open(t, linkedConfig(t, id, store, network))
			_, err := p.Node.EnsureTopic(t.Context(), controller.TopicSpec{Name: "orders"})
			require.ErrorIs(t, err, controller.ErrInvalidReplicationFactor)
			require.Equal(t, wiring.Retry, wiring.Advise(err))
			_, err = p.Groups.Find(t.Context(), "billing")
			require.Equal(t, wiring.Retry, wiring.Advise(err))
			_, err = p.Node.EnsureTopic(t.Context(), controller.TopicSpec{Name: "orders", ReplicationFactor: 4})
			require.Equal(t, wiring.GiveUp, wiring.Advise(err))
		}
	})
}

func TestShutdownHandsLeadershipOverBeforeItCloses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		brokers, _, leader := openThree(t)
		require.NoError(t, brokers[leader].Shutdown(t.Context()))
		<-brokers[leader].Done()
		// The stopped broker's own metadata shows what happened while it still ran.
		next, err := brokers[leader].Node.Metadata().Leader(orders)
		require.NoError(t, err)
		require.NotEqual(t, leader, next.ID)
		_, err = brokers[next.ID].Node.Await(t.Context(), func(m *controller.Metadata) bool {
			now, _ := m.Leader(orders)
			return now.ID == next.ID
		})
		require.NoError(t, err)
		pending, err := appendTo(t, brokers[next.ID])
		require.NoError(t, err)
		require.NoError(t, pending.Wait(t.Context()))
		require.NoError(t, brokers[leader].Shutdown(t.Context()), "a second time")
	})
}

func TestALeaderThatStopsAfterAnAppendLeavesItsOutcomeUnknown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		brokers, links, leader := openThree(t)
		_, err := appendTo(t, brokers[(leader+1)%3])
		require.ErrorIs(t, err, replica.ErrNotLeader)
		require.Equal(t, wiring.Reroute, wiring.Advise(err))

		require.NoError(t, links[leader].Close())
		pending, err := appendTo(t, brokers[leader])
		require.NoError(t, err)
		require.NoError(t, brokers[leader].Close())
		err = pending.Wait(t.Context())
		require.ErrorIs(t, err, replica.ErrNotLeader)
		require.Equal(t, wiring.OutcomeUnknown, wiring.Advise(err))
	})
}

func TestALoneBrokerIsReadyAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, err := wiring.Open(t.Context(), wiring.Config{Dir: "data", FS: vfs.NewMem(), Store: local.New()})
		require.NoError(t, err)
		require.NotEqual(t, brokerkit.NoBroker, p.Node.Metadata().Controller)
		_, err = p.Node.EnsureTopic(t.Context(), controller.TopicSpec{Name: "orders"})
		require.NoError(t, err)
		pending, err := appendTo(t, p)
		require.NoError(t, errors.Join(err, pending.Wait(t.Context()), p.Err(), p.Shutdown(t.Context())))
	})
}

// ownPart is a part of a user's own.
type ownPart struct {
	parts   *wiring.Parts
	applied func()
	// replicasAtClose is what the replicas said of an unknown partition while it was being closed.
	replicasAtClose error
}

func (o *ownPart) Applied(context.Context, brokerkit.Update) { o.applied() }

func (o *ownPart) Close() error {
	<-o.parts.Node.Done()
	_, o.replicasAtClose = o.parts.Replicas.Partition(brokerkit.TopicPartition{Topic: "missing"})
	return nil
}

func TestAFatalFailureClosesEveryPartAndSaysWhy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store, network := local.New(), new(wiring.Network)
		cfg := linkedConfig(t, 1, store, network)
		own := &ownPart{applied: func() {}}
		cfg.NewObserver = func(_ context.Context, p *wiring.Parts) (controller.Observer, error) {
			own.parts = p
			return own, nil
		}
		p := open(t, cfg)
		synctest.Wait()
		own.applied = func() { panic("a fault in the observer") }
		_, _ = p.Node.EnsureTopic(t.Context(), controller.TopicSpec{Name: "orders", ReplicationFactor: 1})

		<-p.Done()
		require.ErrorContains(t, p.Err(), "a fault in the observer")
		require.Equal(t, p.Err(), p.Close())
		require.ErrorIs(t, own.replicasAtClose, replica.ErrUnknownPartition, "the replicas close after the observer")
		again := linkedConfig(t, 1, store, network)
		again.FS = cfg.FS
		open(t, again)
	})
}

// The bubble fails the test if a goroutine is left, and opening again shows that the directory and the
// address are free.
func TestAnOpenThatFailsLeavesNothingOpen(t *testing.T) {
	for want, spoil := range map[string]func(*wiring.Config){
		"no data directory":        func(cfg *wiring.Config) { cfg.Dir = "" },
		"no store":                 func(cfg *wiring.Config) { cfg.Store = nil },
		"the link is closed":       func(cfg *wiring.Config) { _ = cfg.Link.Close() },
		"unknown broker setting":   func(cfg *wiring.Config) { cfg.Settings = map[string]string{"ssl.keystore.location": "x"} },
		"group.consumer.assignors": func(cfg *wiring.Config) { cfg.Settings = map[string]string{"group.consumer.assignors": "missing"} },
		"duplicate broker id":      func(cfg *wiring.Config) { cfg.ID, cfg.Dir = 2, "other" },
		"no observer": func(cfg *wiring.Config) {
			cfg.NewObserver = func(context.Context, *wiring.Parts) (controller.Observer, error) {
				return nil, errors.New("no observer")
			}
		},
		"a fault in the hook": func(cfg *wiring.Config) {
			cfg.NewObserver = func(context.Context, *wiring.Parts) (controller.Observer, error) { panic("a fault in the hook") }
		},
	} {
		t.Run(want, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				store, network := local.New(), new(wiring.Network)
				open(t, linkedConfig(t, 2, store, network))
				bad := linkedConfig(t, 1, store, network)
				spoil(&bad)
				_, err := wiring.Open(t.Context(), bad)
				require.ErrorContains(t, err, want)

				good := linkedConfig(t, 1, store, network)
				good.FS = bad.FS
				open(t, good)
			})
		})
	}
}
