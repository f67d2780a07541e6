package controller_test

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/controller/local"
	"github.com/brokerkit/brokerkit/internal/controllercore"
	"github.com/brokerkit/brokerkit/internal/formats"
	"github.com/brokerkit/brokerkit/internal/testing/fakecluster"
)

// Three releases in turn.
var (
	earlier = formats.Range{Min: 1, Max: 1}
	later   = formats.Range{Min: 1, Max: 2}
	latest  = formats.Range{Min: 2, Max: 3}
)

// runAs restarts each broker on a release.
func (c cluster) runAs(release formats.Range, brokers ...brokerkit.BrokerID) {
	c.t.Helper()
	c.Configure = func(cfg *controller.Config) { cfg.SetFormats(release) }
	for _, id := range brokers {
		if b := c.Broker(id); b != nil {
			require.NoError(c.t, b.Shutdown(c.Context()))
		}
		c.Start(id)
		c.rest()
	}
}

func (c cluster) raise(store controller.Store, format int) error {
	return controller.RaiseFormatAs(c.Context(), store, later, format)
}

func (c cluster) awaitFormat(format int) {
	c.t.Helper()
	c.Await(fmt.Sprint(format), func(m *controller.Metadata) string { return fmt.Sprint(m.Format) })
}

// requireTurnedAway checks that a broker on that release does not even register.
func (c cluster) requireTurnedAway(id brokerkit.BrokerID, release formats.Range, says string) {
	c.t.Helper()
	c.Configure = func(cfg *controller.Config) {
		cfg.SetFormats(release)
		cfg.Store = tappedStore{c.store, func(txn controller.Txn, _ func() error) error {
			c.t.Errorf("it wrote %s", txn.Then[0].Key)
			return nil
		}}
	}
	_, err := c.Launch(id, fakecluster.NewDisk())
	require.ErrorIs(c.t, err, brokerkit.ErrFormat)
	require.ErrorContains(c.t, err, says)
}

func TestAClusterUpgradesOneBrokerAtATimeAndRollsBackUntilTheRaise(t *testing.T) {
	inCluster(t, nil, func(t *testing.T, c cluster) {
		c.runAs(earlier, 1, 2, 3)
		c.create(1, "t", ids{1, 2, 3})
		c.requireTurnedAway(4, latest, "the store has format 1, and this release supports only formats 2 to 3: raise it with an earlier release first")
		c.runAs(later, 1, 2)
		require.EqualError(t, c.Broker(1).RaiseFormat(c.Context(), 2), "controller: cannot raise the format to 2: broker 3 supports only format 1")
		c.runAs(later, 3)
		c.awaitFormat(1)
		c.runAs(earlier, 2)
		status, err := controller.ReadFormat(c.Context(), c.store)
		require.NoError(t, err)
		require.Equal(t, controller.FormatStatus{Format: 1, Brokers: []controller.BrokerFormats{
			{ID: 1, Min: 1, Max: 2, Live: true, HoldsReplicas: true},
			{ID: 2, Min: 1, Max: 1, Live: true, HoldsReplicas: true},
			{ID: 3, Min: 1, Max: 2, Live: true, HoldsReplicas: true},
		}}, status)
		require.ErrorIs(t, c.raise(c.store, 2), controller.ErrCannotRaise)

		c.runAs(later, 2)
		require.ErrorContains(t, controller.RaiseFormat(c.Context(), c.store, 3), "this release supports only formats 1 to 2")
		before := c.state(1)
		for range 2 {
			require.NoError(t, c.Broker(2).RaiseFormat(c.Context(), 2))
			require.Equal(t, 2, c.Broker(2).Metadata().Format)
		}
		c.awaitFormat(2)
		require.Equal(t, before, c.state(1), "no partition notices")
		require.ErrorContains(t, c.raise(c.store, 1), "it is never lowered")
		c.requireTurnedAway(2, earlier, "the store has format 2, and this release supports only format 1: run a later release")
		c.runAs(latest, 4)
		c.create(4, "u", ids{4, 1})
	})
}

// A controller of the earlier release gives out ids from 0, which an import from Kafka would bring too.
func TestNoProducerIDFromBeforeTheRaiseIsGivenOutAfterIt(t *testing.T) {
	inCluster(t, nil, func(t *testing.T, c cluster) {
		c.runAs(earlier, 1)
		c.runAs(later, 1)
		next := func() int64 {
			id, err := c.Broker(1).NextProducerID(c.Context())
			require.NoError(t, err)
			return id
		}
		before := next()
		require.NoError(t, c.Broker(1).RaiseFormat(c.Context(), 2))
		after := next()
		require.GreaterOrEqual(t, after, before+controllercore.ProducerIDBlock)
		require.Equal(t, after+1, next())
	})
}

func TestANewClusterHasItsFoundersLatestFormat(t *testing.T) {
	inCluster(t, nil, func(_ *testing.T, c cluster) {
		c.runAs(later, 1)
		c.awaitFormat(2)
	})
}

func TestABrokerThatIsDownHoldsTheFormatBackOnlyWhileItHoldsReplicas(t *testing.T) {
	inCluster(t, nil, func(t *testing.T, c cluster) {
		c.runAs(earlier, 1, 2, 3)
		c.create(1, "t", ids{1, 2})
		c.runAs(later, 1, 3)
		c.stop(2)
		c.rest()
		require.ErrorContains(t, c.raise(c.store, 2), "broker 2, which is down but holds replicas, supports only format 1")
		require.NoError(t, c.move(1, 3))
		c.AwaitPartition(t0, "replicas=[1 3] isr=[1 3] leader=1")

		const state = "/brokers/topics/t/partitions/0/state"
		sound := c.get(state).Value
		c.put(state, "spoiled")
		require.ErrorContains(t, c.raise(c.store, 2), "broker 2, which is down", "it may be a replica")
		c.put(state, string(sound))
		c.put("/brokers/formats/3", "spoiled")
		require.ErrorContains(t, c.raise(c.store, 2), "broker 3 must register again")
		c.runAs(later, 3)
		require.NoError(t, c.raise(c.store, 2))
	})
}

func writes(txn controller.Txn, key string) bool {
	return slices.ContainsFunc(txn.Then, func(w controller.Write) bool { return w.Key == key })
}

func TestOfARaiseAndAnEarlierReleaseThatRaceOnlyOneSucceeds(t *testing.T) {
	for name, joiner := range map[string]brokerkit.BrokerID{"a broker that was down": 2, "a new broker": 3} {
		prepare := func(c cluster) {
			c.runAs(later, 1)
			c.stop(2)
			c.rest()
		}
		t.Run(name+" is first", func(t *testing.T) {
			inCluster(t, nil, func(t *testing.T, c cluster) {
				c.runAs(earlier, 1, 2)
				prepare(c)
				join := sync.OnceFunc(func() { c.runAs(earlier, joiner) })
				err := c.raise(tappedStore{c.store, func(_ controller.Txn, commit func() error) error { join(); return commit() }}, 2)
				require.ErrorContains(t, err, fmt.Sprintf("broker %d supports only format 1", joiner))
				require.Equal(t, "1", string(c.get("/state/format").Value))
			})
		})
		t.Run(name+" is second", func(t *testing.T) {
			inCluster(t, nil, func(t *testing.T, c cluster) {
				c.runAs(earlier, 1, 2)
				prepare(c)
				c.Configure = func(cfg *controller.Config) {
					cfg.SetFormats(earlier)
					cfg.Store.(*fakecluster.Link).OnCommit(func(_ controller.Txn, commit func() error) error {
						require.NoError(t, c.raise(c.store, 2))
						return commit()
					})
				}
				_, err := c.Launch(joiner, fakecluster.NewDisk())
				require.ErrorIs(t, err, brokerkit.ErrFormat)
				require.False(t, c.get(fmt.Sprint("/brokers/ids/", joiner)).Exists())
			})
		})
	}
}

func TestAControllerThatMissedTheRaiseWritesNothingAndStops(t *testing.T) {
	inCluster(t, nil, func(t *testing.T, c cluster) {
		c.runAs(earlier, 1)
		zombie := c.Broker(1)
		zombie.Link.DropWatchEvents()
		zombie.Link.ExpireSessions()
		require.NoError(t, c.raise(c.store, 2))
		zombie.Link.OnCommit(func(txn controller.Txn, commit func() error) error {
			err := commit()
			if writes(txn, "/state/producer_id_block") {
				zombie.Link.LoseSessions()
			}
			return err
		})
		_, err := zombie.NextProducerID(c.Context())
		require.ErrorIs(t, err, controller.ErrClosed)
		require.ErrorIs(t, zombie.Err(), brokerkit.ErrFormat)
		require.False(t, c.get("/state/producer_id_block").Exists())
	})
}

func TestASpoiledFormatStopsControlUntilItIsRestored(t *testing.T) {
	inCluster(t, nil, func(t *testing.T, c cluster) {
		c.runAs(earlier, 1)
		c.byHand(controller.Write{Key: "/state/format", Delete: true})
		_, err := c.Launch(2, fakecluster.NewDisk())
		require.ErrorContains(t, err, "/state/format is missing")
		require.NoError(t, c.Broker(1).Err())
		c.put("/state/format", "1")
		c.create(1, "t")
	})
}

func TestCopyRefusesANewerFormatAtEitherEnd(t *testing.T) {
	sound, _ := stoppedCluster(t)
	raised, _ := stoppedCluster(t)
	putKey(t, raised, controller.Write{Key: "/state/format", Value: []byte("3")})
	readOnly := func(store *local.Store) controller.Store {
		return tappedStore{store, func(txn controller.Txn, _ func() error) error { return fmt.Errorf("it wrote %s", txn.Then[0].Key) }}
	}
	require.ErrorIs(t, controller.Copy(t.Context(), readOnly(local.New()), readOnly(raised)), brokerkit.ErrFormat)
	require.ErrorIs(t, controller.Copy(t.Context(), readOnly(raised), readOnly(sound)), brokerkit.ErrFormat)
}

// Before a raise, a later release may add fields to any document or message, keys of its
// own, and settings.
func TestWhatALaterReleaseMayAddIsIgnored(t *testing.T) {
	extend := func(doc []byte) []byte {
		return bytes.Replace(doc, []byte(`"version":`), []byte(`"later":{"x":[1]},"version":`), 1)
	}
	inCluster(t, nil, func(t *testing.T, c cluster) {
		c.Configure = func(cfg *controller.Config) {
			cfg.Store.(*fakecluster.Link).OnCommit(func(txn controller.Txn, commit func() error) error {
				for i, w := range txn.Then {
					txn.Then[i].Value = bytes.ReplaceAll(extend(w.Value), []byte("retention.bytes"), []byte("later.setting"))
				}
				return commit()
			})
		}
		c.Intercept(func(_ context.Context, _ brokerkit.BrokerID, _ []byte, deliver func() ([]byte, error)) ([]byte, error) {
			reply, err := deliver()
			return extend(reply), err
		})
		c.put("/state/later", "x")
		c.put("/admin/later", "x")
		c.Start(1, 2)
		_, err := c.Broker(2).EnsureTopic(c.Context(), controller.TopicSpec{Name: "t", Assignment: []ids{{2}}, Settings: map[string]string{"retention.bytes": "5"}})
		require.NoError(t, err)
		c.stop(1)
		c.awaitBrokers(2)
		c.AwaitPartition(t0, "replicas=[2] isr=[2] leader=2")
		topic, _ := c.Broker(2).Metadata().Topic("t")
		require.Equal(t, map[string]string{"later.setting": "5"}, topic.Settings, "it is kept for that release's return")
		require.True(t, c.get("/state/later").Exists() && c.get("/admin/later").Exists())

		reply, err := c.Broker(2).Handle(c.Context(), extend([]byte(`{"version":1,"op":"later"}`)))
		require.NoError(t, err)
		require.Contains(t, string(reply), `does not know the operation`)
	})
}
