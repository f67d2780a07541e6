package controller_test

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/controller/local"
	"github.com/brokerkit/brokerkit/internal/syncx"
	"github.com/brokerkit/brokerkit/internal/testing/fakecluster"
)

func TestALoneBrokerWaitsForNoTimer(t *testing.T) {
	for range 50 { // the order of its goroutines varies
		inCluster(t, nil, func(t *testing.T, c cluster) {
			c.Configure = func(cfg *controller.Config) { cfg.Transport, cfg.Addr = nil, "" }
			began := time.Now()
			c.Start(0)
			c.create(0, "t")
			c.Broker(0).Crash()
			c.Start(0)
			require.Equal(t, brokerkit.PartitionState{
				TopicPartition: t0, TopicID: c.state(0).TopicID, Replicas: ids{0}, ISR: ids{0}, Leader: 0, LeaderEpoch: 1, PartitionEpoch: 1,
			}, c.Broker(0).Replicas.State(t0))
			require.NoError(t, c.Broker(0).Shutdown(c.Context()))
			require.Equal(t, began, time.Now(), "the bubble's clock moves only when all wait for a timer")
		})
	}
}

func TestAnInvalidConfigIsRefused(t *testing.T) {
	store := local.New()
	for says, cfg := range map[string]controller.Config{
		"no store":       {},
		"is negative":    {Store: store, ID: -1},
		"num.partitions": {Store: store, Settings: map[string]string{"num.partitions": "many"}},
	} {
		_, err := controller.New(cfg)
		require.ErrorContains(t, err, says)
	}
}

func TestADuplicateIDIsRefused(t *testing.T) {
	inCluster(t, ids{1}, func(t *testing.T, c cluster) {
		_, err := c.Launch(1, fakecluster.NewDisk())
		require.ErrorIs(t, err, controller.ErrDuplicateID)
		require.ErrorContains(t, err, `the broker at "broker-1.invalid:9092" is registered as 1 with another data directory, and is still alive`)
		c.create(1, "t")
		require.EqualValues(t, 1, c.Broker(1).Metadata().Brokers[0].Epoch)
	})
}

func TestAWipedBrokerWaitsOutItsOldSession(t *testing.T) {
	inCluster(t, ids{1, 2}, func(t *testing.T, c cluster) {
		old := c.Broker(2)
		old.Crash()
		time.AfterFunc(sessionTimeout, old.Link.ExpireSessions)
		b, err := c.Launch(2, fakecluster.NewDisk())
		require.NoError(t, err)
		require.NoError(t, b.Ready(c.Context()))
		require.Equal(t, 1, strings.Count(c.Logged(), "waiting for that session to expire"))
	})
}

func TestOfTwoBrokersOnCopiesOfADirectoryTheOlderStops(t *testing.T) {
	inCluster(t, ids{1}, func(t *testing.T, c cluster) {
		older := c.Broker(1)
		c.Start(1)
		<-older.Done()
		require.ErrorIs(t, older.Err(), controller.ErrDuplicateID)
		require.ErrorContains(t, older.Err(), "a copy of this data directory")
		c.create(1, "t")
	})
}

func TestADirectoryOfAnotherClusterIsRefused(t *testing.T) {
	inCluster(t, ids{1}, func(t *testing.T, c cluster) {
		disk, other := c.Broker(1).Replicas.Disk, fakecluster.New(t, local.New())
		_, err := other.Launch(1, disk)
		require.ErrorIs(t, err, controller.ErrWrongCluster)
		require.ErrorContains(t, err, "the store holds no cluster")

		other.Start(2)
		_, err = other.Launch(1, disk)
		require.ErrorIs(t, err, controller.ErrWrongCluster)
		require.ErrorContains(t, err, disk.Identity().ClusterID+", and the store holds cluster "+other.Broker(2).Metadata().ClusterID)
	})
}

func TestARegistrationWhoseReplyWasLostIsReplaced(t *testing.T) {
	inCluster(t, ids{1, 2}, func(t *testing.T, c cluster) {
		link := c.Broker(2).Link
		link.OnCommit(func(_ controller.Txn, commit func() error) error {
			link.OnCommit(nil)
			defer link.Cut() // so that the session is not closed either
			time.AfterFunc(time.Second, link.Heal)
			return errors.Join(commit(), errLost)
		})
		link.LoseSessions()
		time.Sleep(sessionTimeout)
		require.NoError(t, c.Broker(2).Err())
		require.EqualValues(t, 3, c.Broker(2).Replicas.LastUpdate().BrokerEpoch)
	})
}

func TestABrokerStartsThoughItLosesTheStoreAsItRegisters(t *testing.T) {
	inCluster(t, ids{1}, func(t *testing.T, c cluster) {
		lostKey := ""
		c.Configure = func(cfg *controller.Config) {
			link := cfg.Store.(*fakecluster.Link)
			link.OnCommit(func(txn controller.Txn, commit func() error) error {
				link.OnCommit(nil)
				lostKey = txn.Then[0].Key
				return errors.Join(commit(), errLost)
			})
		}
		c.Start(2)
		c.awaitBrokers(1, 2)
		require.Equal(t, "/brokers/ids/2", lostKey, "the registration's reply was not lost")
		require.EqualValues(t, 2, c.Broker(2).Replicas.LastUpdate().BrokerEpoch, "it must have registered a second time")
	})
}

func TestAFailureStopsTheNodeAndSaysWhy(t *testing.T) {
	inCluster(t, ids{1, 2}, func(t *testing.T, c cluster) {
		broken, b := errors.New("the disk is on fire"), c.Broker(2)
		b.Replicas.FailWith(broken)
		c.create(1, "t")
		<-b.Done()
		require.ErrorIs(t, b.Err(), broken)
		require.ErrorIs(t, b.Ready(c.Context()), broken)
		c.awaitBrokers(1)

		require.NoError(t, c.store.Close())
		<-c.Broker(1).Done()
		require.ErrorIs(t, c.Broker(1).Err(), controller.ErrStoreClosed)
	})
}

func TestUnreadableStateStopsOnlyABrokerThatIsNotServing(t *testing.T) {
	inCluster(t, ids{1, 2}, func(t *testing.T, c cluster) {
		c.create(1, "t")
		good := c.get("/state/topics/t")
		c.put(good.Key, "{")
		c.stop(1)
		time.Sleep(time.Minute)
		require.NoError(t, c.Broker(2).Err())
		c.put(good.Key, string(good.Value))
		c.create(2, "u")

		c.put(good.Key, "{")
		c.stop(2)
		b, err := c.Launch(2, c.Broker(2).Replicas.Disk)
		require.NoError(t, err)
		require.ErrorContains(t, b.Ready(c.Context()), "/state/topics/t cannot be read")
	})
}

func TestReadySaysWhatItIsWaitingFor(t *testing.T) {
	inCluster(t, ids{1}, func(t *testing.T, c cluster) {
		c.Configure = func(cfg *controller.Config) { cfg.Transport = nil }
		b, err := c.Launch(2, fakecluster.NewDisk())
		require.NoError(t, err)
		err = b.Ready(c.briefly())
		require.ErrorIs(t, err, context.DeadlineExceeded)
		require.ErrorContains(t, err, "no transport is configured")
		require.Equal(t, brokerkit.NoBroker, b.Metadata().Controller)
	})
}

func TestWithoutAControllerShutdownIsBoundedAndFreesEveryCall(t *testing.T) {
	inCluster(t, ids{1, 2}, func(t *testing.T, c cluster) {
		c.Broker(1).Crash()
		b, waiting := c.Broker(2), make(chan error)
		go func() {
			_, err := b.NextProducerID(context.Background())
			waiting <- err
		}()
		require.ErrorContains(t, b.Shutdown(context.Background()), "connection refused")
		require.ErrorIs(t, <-waiting, controller.ErrClosed)
		require.ErrorIs(t, b.Ready(c.Context()), controller.ErrClosed)
		require.NoError(t, b.Err())
		require.Error(t, b.Start(c.Context(), b.Replicas))
	})
}

func TestANodeThatNeverStartedCloses(t *testing.T) {
	node, err := controller.New(controller.Config{Store: local.New()})
	require.NoError(t, err)
	require.Empty(t, node.Metadata().Topics())
	require.NoError(t, errors.Join(node.Close(), node.Close()))
	_, err = node.CreateTopics(t.Context(), []controller.TopicSpec{{Name: "t"}}, controller.AdminOptions{})
	require.ErrorIs(t, err, controller.ErrClosed)
}

func TestBadMessagesAreRefused(t *testing.T) {
	inCluster(t, ids{1, 2}, func(t *testing.T, c cluster) {
		for _, b := range c.Running() {
			for req, says := range map[string]string{
				"":                          "malformed request",
				`{"version":1,"topics":3}`:  "malformed request",
				`{}`:                        "has version 0",
				`{"version":2,"topics":{}}`: "has version 2, and this broker speaks 1",
			} {
				_, err := b.Handle(c.Context(), []byte(req))
				require.ErrorContains(t, err, says)
			}
		}
		reply, err := c.Broker(1).Handle(c.Context(), []byte(`{"version":1,"op":"new"}`))
		require.NoError(t, err)
		require.Contains(t, string(reply), "does not know the operation")

		for _, reply := range []string{"{", `{"version":1}`, `{"version":1,"deltas":[null]}`} {
			c.Intercept(func(context.Context, brokerkit.BrokerID, []byte, func() ([]byte, error)) ([]byte, error) {
				time.Sleep(time.Millisecond)
				return []byte(reply), nil
			})
			_, err := c.Broker(2).CreateTopics(c.briefly(), []controller.TopicSpec{{Name: "t"}}, controller.AdminOptions{})
			require.ErrorContains(t, err, "malformed reply")
		}
		c.Intercept(nil)
		c.create(2, "t")
	})
}

func TestAnOutageOfTheStoreDoesNotCountTowardsTheWaitForAnOldSession(t *testing.T) {
	inCluster(t, ids{1, 2}, func(t *testing.T, c cluster) {
		old := c.Broker(2)
		old.Crash()
		store := &stallingStore{from: time.Now().Add(sessionTimeout / 2), until: time.Now().Add(4 * sessionTimeout)}
		c.Configure = func(cfg *controller.Config) {
			store.Store = cfg.Store
			cfg.Store = store
		}
		time.AfterFunc(5*sessionTimeout, old.Link.ExpireSessions)
		b, err := c.Launch(2, fakecluster.NewDisk())
		require.NoError(t, err)
		require.NoError(t, b.Ready(c.Context()))
		require.True(t, store.stalled.Load())
	})
}

// A stallingStore holds up the reads that are made between two times, as an election in it would.
type stallingStore struct {
	controller.Store
	from, until time.Time
	stalled     atomic.Bool
}

func (s *stallingStore) Get(ctx context.Context, keys ...string) ([]controller.Entry, error) {
	if now := time.Now(); now.After(s.from) && now.Before(s.until) {
		s.stalled.Store(true)
		syncx.Sleep(ctx, s.until.Sub(now))
	}
	return s.Store.Get(ctx, keys...)
}
