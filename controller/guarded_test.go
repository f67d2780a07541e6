package controller_test

import (
	"context"
	"log/slog"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/internal/testing/fakecluster"
)

// A mine panics in one named hook, while it is armed.
type mine struct {
	hook  string
	armed atomic.Bool
	blown atomic.Int32
}

func (m *mine) pass(hook string) {
	if hook == m.hook && m.armed.Load() {
		m.blown.Add(1)
		panic("a mine in " + hook)
	}
}

type minedStore struct {
	controller.Store
	*mine
}

func (s minedStore) Get(ctx context.Context, keys ...string) ([]controller.Entry, error) {
	if s.pass("Get"); s.hook == "short Get" && s.armed.Load() {
		s.blown.Add(1)
		return nil, nil
	}
	return s.Store.Get(ctx, keys...)
}

func (s minedStore) List(ctx context.Context, key string) ([]controller.Entry, error) {
	s.pass("List")
	return s.Store.List(ctx, key)
}

func (s minedStore) Commit(ctx context.Context, txn controller.Txn) ([]controller.Version, error) {
	defer s.pass("Commit")
	return s.Store.Commit(ctx, txn)
}

func (s minedStore) Watch(ctx context.Context, key string, changed func(controller.WatchEvent)) error {
	s.pass("Watch")
	return s.Store.Watch(ctx, key, changed)
}

func (s minedStore) OpenSession(ctx context.Context, timeout time.Duration) (controller.Session, error) {
	s.pass("OpenSession")
	session, err := s.Store.OpenSession(ctx, timeout)
	return minedSession{session, s.mine}, err
}

type minedSession struct {
	controller.Session
	*mine
}

func (s minedSession) ID() controller.SessionID { s.pass("ID"); return s.Session.ID() }

func (s minedSession) Close() error { defer s.pass("Close"); return s.Session.Close() }

type minedTransport struct {
	controller.Transport
	*mine
}

func (t minedTransport) RoundTrip(ctx context.Context, addr string, req []byte) ([]byte, error) {
	t.pass("RoundTrip")
	return t.Transport.RoundTrip(ctx, addr, req)
}

type minedHandler struct {
	slog.Handler
	*mine
}

func (h minedHandler) Handle(ctx context.Context, r slog.Record) error {
	h.pass("Logger")
	return h.Handler.Handle(ctx, r)
}

func TestAClusterRecoversFromPanicsInItsHooks(t *testing.T) {
	for _, hook := range []string{"Get", "short Get", "List", "Commit", "Watch", "OpenSession", "ID", "Close", "RoundTrip", "Logger"} {
		t.Run(hook, func(t *testing.T) {
			inCluster(t, nil, func(t *testing.T, c cluster) {
				m := &mine{hook: hook}
				c.Configure = func(cfg *controller.Config) {
					cfg.Store, cfg.Transport = minedStore{cfg.Store, m}, minedTransport{cfg.Transport, m}
					cfg.Logger = slog.New(minedHandler{cfg.Logger.Handler(), m})
				}
				c.Start(1, 2)
				m.armed.Store(true)
				c.Broker(1).Link.LoseSessions()
				time.Sleep(2 * sessionTimeout)
				m.armed.Store(false)
				c.rest()
				require.NotZero(t, m.blown.Load())
				require.Less(t, m.blown.Load(), int32(1000), "it pauses between tries")
				if hook != "Logger" && hook != "short Get" {
					require.Contains(t, c.Logged(), "a mine in "+hook)
				}
				c.create(2, "t", ids{1, 2})
				c.AwaitPartition(t0, "replicas=[1 2] isr=[1 2] leader=1")
			})
		})
	}
}

func TestAnElectorThatPanicsLeavesNoTermRunning(t *testing.T) {
	inCluster(t, nil, func(t *testing.T, c cluster) {
		var runs, terms atomic.Int32
		c.Configure = func(cfg *controller.Config) {
			cfg.Elector = controller.ElectorFunc(func(ctx context.Context, lead func(context.Context) error) error {
				if runs.Add(1) > 1 {
					return lead(ctx)
				}
				go func() {
					terms.Add(1)
					defer terms.Add(-1)
					_ = lead(context.Background())
				}()
				time.Sleep(time.Second)
				panic("a mine in the elector")
			})
		}
		c.Start(1)
		c.rest()
		c.rest()
		require.Zero(t, terms.Load())
		require.EqualValues(t, 2, runs.Load())
		require.Contains(t, c.Logged(), "a mine in the elector")
		c.create(1, "t")
	})
}

func TestAPlacementThatPanicsFailsOnlyItsTopic(t *testing.T) {
	inCluster(t, nil, func(t *testing.T, c cluster) {
		c.Configure = func(cfg *controller.Config) {
			cfg.Placement = func(context.Context, controller.PlacementRequest) ([][]brokerkit.BrokerID, error) { panic("a mine") }
		}
		c.Start(1)
		_, err := c.Broker(1).EnsureTopic(c.Context(), controller.TopicSpec{Name: "t"})
		require.ErrorIs(t, err, controller.ErrInvalidAssignment)
		require.EqualError(t, err, `placing topic "t": the placement panicked: see the controller's log`)
		require.Contains(t, c.Logged(), "panic in Placement: a mine")
		c.create(1, "t", ids{1})
		require.EqualValues(t, 1, c.Broker(1).Metadata().ControllerEpoch)
	})
}

type minedReplicas struct {
	*fakecluster.Disk
	*mine
}

func (r minedReplicas) Apply(context.Context, brokerkit.Update) error { r.pass("Apply"); return nil }

func (r minedReplicas) Applied(context.Context, brokerkit.Update) { r.pass("Applied") }

func TestAPanicInTheReplicasOrAnObserverStopsTheNode(t *testing.T) {
	for _, hook := range []string{"Apply", "Applied"} {
		inCluster(t, nil, func(t *testing.T, c cluster) {
			node, err := controller.New(controller.Config{Store: c.store})
			require.NoError(t, err)
			replicas := minedReplicas{fakecluster.NewDisk(), &mine{hook: hook}}
			replicas.armed.Store(true)
			require.NoError(t, node.Start(c.Context(), replicas, replicas))
			<-node.Done()
			require.ErrorContains(t, node.Err(), "a mine in "+hook+"\n")
			require.False(t, c.get("/brokers/ids/0").Exists())
		})
	}
}
