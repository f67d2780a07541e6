package controller_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/internal/testing/fakecluster"
)

var errLost = errors.New("lost on the way")

func isOp(req []byte, op string) bool { return bytes.Contains(req, []byte(`"op":"`+op+`"`)) }

func (c cluster) briefly() context.Context {
	ctx, cancel := context.WithTimeout(c.t.Context(), time.Second)
	c.t.Cleanup(cancel)
	return ctx
}

// depose has another broker take over, while broker 1 believes that it still leads.
func (c cluster) depose() {
	c.Broker(1).Link.DropWatchEvents()
	c.Broker(1).Link.ExpireSessions()
	c.rest()
	require.EqualValues(c.t, 1, c.Broker(1).Metadata().Controller)
	require.EqualValues(c.t, 2, c.Broker(2).Metadata().ControllerEpoch)
}

func TestADeposedControllerChangesNothing(t *testing.T) {
	inCluster(t, ids{1, 2}, func(t *testing.T, c cluster) {
		c.depose()
		_, err := c.Broker(1).CreateTopics(c.briefly(), []controller.TopicSpec{{Name: "t"}}, controller.AdminOptions{})
		require.ErrorIs(t, err, context.DeadlineExceeded)
		require.False(t, c.get("/brokers/topics/t/partitions/0/state").Exists())
		require.Empty(t, c.Broker(1).Metadata().Topics())
		require.Contains(t, c.Logged(), "has been changed by another")

		c.stop(1)
		c.create(2, "t")
	})
}

func TestADeposedControllerDoesNotEvenRefuse(t *testing.T) {
	inCluster(t, ids{1, 2}, func(t *testing.T, c cluster) {
		c.depose()
		c.create(2, "t")
		results, err := c.Broker(1).DeleteTopics(c.briefly(), []controller.TopicRef{{Name: "t"}})
		require.ErrorIs(t, err, context.DeadlineExceeded, "%+v", results)
	})
}

func TestTwoWinnersAtOnceDoNoHarm(t *testing.T) {
	inCluster(t, nil, func(t *testing.T, c cluster) {
		c.Configure = func(cfg *controller.Config) {
			cfg.Elector = controller.ElectorFunc(func(ctx context.Context, lead func(context.Context) error) error { return lead(ctx) })
		}
		c.Start(1, 2)
		var created atomic.Int32
		var racing sync.WaitGroup
		for _, b := range c.Running() {
			racing.Go(func() {
				for i := range 20 {
					results, err := b.CreateTopics(t.Context(), []controller.TopicSpec{{Name: fmt.Sprint("t", i)}}, controller.AdminOptions{})
					if err == nil && results[0].Err == nil {
						created.Add(1)
					}
					time.Sleep(100 * time.Millisecond)
				}
			})
		}
		racing.Wait()
		require.EqualValues(t, 20, created.Load())
		require.Greater(t, c.Broker(1).Metadata().ControllerEpoch, int32(4))
		require.Equal(t, c.Broker(1).Metadata().Topics(), c.Broker(2).Metadata().Topics())
	})
}

// everyCall makes each administrative call through broker 3, and requires it to succeed.
func (c cluster) everyCall() {
	t, via := c.t, c.Broker(3)
	c.create(3, "t", ids{1, 2})
	grown, err := via.CreatePartitions(c.Context(), []controller.PartitionsSpec{{Topic: "t", Count: 3}}, controller.AdminOptions{})
	require.NoError(t, errors.Join(err, grown[0].Err))
	require.NoError(t, c.move(2, 1))
	elected, err := via.ElectLeaders(c.Context(), controller.PreferredElection, []brokerkit.TopicPartition{t0})
	require.NoError(t, errors.Join(err, elected[0].Err))
	c.Broker(2).Replicas.SetLagging(3)
	require.NoError(t, c.move(3))
	require.NoError(t, c.move())
	c.AwaitPartition(t0, "replicas=[2 1] isr=[2 1] leader=2")
	deleted, err := via.DeleteTopics(c.Context(), []controller.TopicRef{{Name: "t"}})
	require.NoError(t, errors.Join(err, deleted[0].Err))
	require.Empty(t, via.Metadata().Topics())
}

func TestCallsSucceedThoughTheirFirstRepliesAreLost(t *testing.T) {
	inCluster(t, ids{1, 2, 3}, func(t *testing.T, c cluster) {
		var seen sync.Map
		c.Intercept(func(_ context.Context, _ brokerkit.BrokerID, req []byte, deliver func() ([]byte, error)) ([]byte, error) {
			reply, err := deliver()
			if _, again := seen.LoadOrStore(string(req), true); !again {
				return nil, errLost
			}
			return reply, err
		})
		c.everyCall()

		// The first reply to each request in seen was dropped.
		for _, op := range []string{"create_topics", "create_partitions", "reassign", "elect_leaders", "delete_topics"} {
			lost := false
			for req := range seen.Range {
				lost = lost || isOp([]byte(req.(string)), op)
			}
			require.True(t, lost, "no reply to %s was lost", op)
		}
	})
}

func TestCallsSucceedThoughNoControllerLearnsWhetherItWrote(t *testing.T) {
	inCluster(t, ids{1, 2, 3}, func(t *testing.T, c cluster) {
		for _, b := range c.Running() {
			b.Link.OnCommit(func(txn controller.Txn, commit func() error) error {
				beginsTerm := txn.Session != 0 || txn.Then[0].Key == "/controller" || txn.Then[0].Key == "/state/terms"
				if err := commit(); err != nil || beginsTerm {
					return err
				}
				return errLost
			})
		}
		c.everyCall()
		require.Greater(t, c.Broker(3).Metadata().ControllerEpoch, int32(7))
	})
}

func TestARepeatedDeletionSparesANewTopicOfThatName(t *testing.T) {
	inCluster(t, ids{1, 2}, func(t *testing.T, c cluster) {
		c.create(1, "t", ids{1})
		var again brokerkit.TopicID
		c.Intercept(func(_ context.Context, _ brokerkit.BrokerID, req []byte, deliver func() ([]byte, error)) ([]byte, error) {
			reply, err := deliver()
			if !isOp(req, "delete_topics") || bytes.Contains(req, []byte("validate_only")) || again != (brokerkit.TopicID{}) {
				return reply, err
			}
			again = c.create(1, "t", ids{2})
			return nil, errLost
		})
		results, err := c.Broker(2).DeleteTopics(c.Context(), []controller.TopicRef{{Name: "t"}})
		require.NoError(t, errors.Join(err, results[0].Err))
		require.Equal(t, again, c.state(2).TopicID)
	})
}

func TestARequestThatHangsIsMadeAgain(t *testing.T) {
	inCluster(t, ids{1, 2}, func(t *testing.T, c cluster) {
		var timedOut atomic.Bool
		c.Intercept(func(ctx context.Context, _ brokerkit.BrokerID, req []byte, _ func() ([]byte, error)) ([]byte, error) {
			<-ctx.Done()
			if isOp(req, "create_topics") && errors.Is(ctx.Err(), context.DeadlineExceeded) {
				timedOut.Store(true)
			}
			return nil, ctx.Err()
		})
		time.AfterFunc(sessionTimeout, func() { c.Intercept(nil) })
		c.create(2, "t")
		require.True(t, timedOut.Load(), "the request never hung")
	})
}

func TestAnAnswerErasesNoRequest(t *testing.T) {
	inCluster(t, ids{1, 2}, func(_ *testing.T, c cluster) {
		const key = "/admin/reassign_partitions"
		c.create(1, "t", ids{1})
		link := c.Broker(1).Link
		link.OnCommit(func(txn controller.Txn, commit func() error) error {
			if txn.Then[0].Key != key {
				return commit()
			}
			link.OnCommit(nil)
			request := controller.Write{Key: key, Value: []byte(`{"version":1,"partitions":[{"topic":"t","partition":0,"replicas":[2]}]}`)}
			_, err := c.store.Commit(context.Background(), controller.Txn{Then: []controller.Write{request}})
			return errors.Join(err, commit())
		})
		c.put(key, "malformed, so the controller deletes it")
		c.AwaitPartition(t0, "replicas=[2] isr=[2] leader=2")
	})
}

func TestLeadersKeepTheirRolesThroughAnOutageAndAllRecovers(t *testing.T) {
	for name, fault := range map[string]func(*fakecluster.Link){
		"sessions last":   func(*fakecluster.Link) {},
		"sessions linger": (*fakecluster.Link).LoseSessions,
		"sessions expire": func(l *fakecluster.Link) { l.LoseSessions(); l.ExpireSessions() },
	} {
		t.Run(name, func(t *testing.T) {
			inCluster(t, ids{1, 2, 3}, func(t *testing.T, c cluster) {
				c.create(1, "t", ids{2, 3, 1})
				c.rest()
				before := c.state(2)
				for _, b := range c.Running() {
					b.Link.Cut()
				}
				for _, b := range c.Running() {
					fault(b.Link)
				}
				_, err := c.Broker(2).CreateTopics(c.briefly(), []controller.TopicSpec{{Name: "during"}}, controller.AdminOptions{})
				require.ErrorContains(t, err, "deadline exceeded (waiting for the controller: ")
				time.Sleep(10 * time.Minute)
				require.Len(t, c.Running(), 3)
				for _, b := range c.Running() {
					require.Equal(t, before, b.Replicas.State(t0))
					b.Link.Heal()
				}

				c.create(2, "after", ids{1, 2, 3})
				time.Sleep(2 * sessionTimeout)
				c.awaitBrokers(1, 2, 3)
				require.Len(t, c.state(2).ISR, 3)
				require.NotEqual(t, brokerkit.NoBroker, c.state(2).Leader)
				require.Less(t, len(c.Logged()), 10_000, "an outage must not flood the log")
			})
		})
	}
}

func TestABrokerCutOffLosesItsLeadershipAndRejoins(t *testing.T) {
	inCluster(t, ids{1, 2, 3}, func(t *testing.T, c cluster) {
		c.create(2, "t", ids{2, 3})
		link := c.Broker(2).Link
		link.Cut()
		link.LoseSessions()
		link.ExpireSessions()
		c.rest()
		require.EqualValues(t, 3, c.state(1).Leader)
		require.ErrorIs(t, c.Broker(2).Report(c.Context(), nil), controller.ErrStaleBroker)

		link.Heal()
		c.AwaitPartition(t0, "replicas=[2 3] isr=[3 2] leader=3")
		require.EqualValues(t, 2, c.Broker(2).Replicas.LastUpdate().BrokerEpoch)
	})
}

func TestAfterAPowerCutTheFurthestReplicaLeads(t *testing.T) {
	inCluster(t, ids{1, 2, 3}, func(t *testing.T, c cluster) {
		c.create(1, "t", ids{1, 2, 3})
		for i, b := range c.Running() {
			b.Link.Cut()
			b.Replicas.SetEnd([]int64{10, 20, 30}[i])
		}
		for _, b := range c.Running() {
			b.Crash()
		}
		c.Start(1, 2) // their registrations and /controller linger, and are replaced at once
		c.rest()
		require.Equal(t, brokerkit.NoBroker, c.state(1).Leader)
		c.Start(3)
		c.AwaitPartition(t0, "replicas=[1 2 3] isr=[3 1 2] leader=3")
	})
}

func TestABrokerWithANewDiskIsNotElected(t *testing.T) {
	inCluster(t, ids{1, 2}, func(t *testing.T, c cluster) {
		c.create(1, "t", ids{2})
		c.stop(2)
		_, err := c.Launch(2, fakecluster.NewDisk())
		require.NoError(t, err)
		c.AwaitPartition(t0, "replicas=[2] isr=[] leader=-1")
		results, err := c.Broker(2).ElectLeaders(c.Context(), controller.UncleanElection, nil)
		require.NoError(t, errors.Join(err, results[0].Err))
		require.True(t, c.Broker(2).Replicas.State(t0).Unclean)
	})
}

func TestAFailoverTakesFewCommits(t *testing.T) {
	inCluster(t, nil, func(t *testing.T, c cluster) {
		c.Configure = func(cfg *controller.Config) { cfg.Store = smallStore{cfg.Store} }
		c.Start(1, 2, 3)
		c.create(1, "t", slices.Repeat([]ids{{2, 3}}, 640)...)
		var commits atomic.Int32
		c.Broker(1).Link.OnCommit(func(_ controller.Txn, commit func() error) error { commits.Add(1); return commit() })
		c.stop(2)
		c.AwaitPartition(brokerkit.TopicPartition{Topic: "t", Partition: 639}, "replicas=[2 3] isr=[3] leader=3")
		require.EqualValues(t, 11, commits.Load(), "640 partitions and a broker, 64 at a time")
	})
}

// smallStore has the least limits that a store may have.
type smallStore struct{ controller.Store }

func (smallStore) Limits() controller.Limits {
	return controller.Limits{Conditions: 16, Writes: 64, Bytes: 512 << 10}
}

func (s smallStore) Commit(ctx context.Context, txn controller.Txn) ([]controller.Version, error) {
	if err := s.Limits().Check(txn); err != nil {
		return nil, err
	}
	return s.Store.Commit(ctx, txn)
}

func TestConcurrentCallsUnderRandomFaultsConverge(t *testing.T) {
	for seed := range uint64(20) {
		inCluster(t, nil, func(t *testing.T, c cluster) {
			c.Configure = func(cfg *controller.Config) { cfg.Store = smallStore{cfg.Store} }
			c.Start(1, 2, 3, 4)
			ctx, stopCalling := context.WithCancel(t.Context())
			var calling sync.WaitGroup
			for caller := range uint64(4) {
				calling.Go(func() { c.callAtRandom(ctx, rand.New(rand.NewPCG(seed, caller+1))) })
			}
			c.disturb(rand.New(rand.NewPCG(seed, 0)))
			stopCalling()
			calling.Wait()

			time.Sleep(time.Minute)
			c.awaitBrokers(1, 2, 3, 4)
			topics := c.Broker(1).Metadata().Topics()
			for _, b := range c.Running() {
				require.Equal(t, len(topics), len(b.Metadata().Topics()))
			}
			for _, topic := range topics {
				for _, p := range topic.Partitions {
					require.ElementsMatch(t, p.Replicas, p.ISR, "%+v", p)
					require.Empty(t, append(p.Adding, p.Removing...), "%+v", p)
					require.Equal(t, p.PartitionEpoch, c.Broker(p.Leader).Replicas.State(p.TopicPartition).PartitionEpoch)
				}
			}
			require.NotContains(t, c.Logged(), "invalid transaction")
			require.NotContains(t, c.Logged(), "cannot be read")
		})
	}
}

// callAtRandom does not mind being refused.
func (c cluster) callAtRandom(ctx context.Context, random *rand.Rand) {
	for ctx.Err() == nil {
		via, name := c.Broker(1+brokerkit.BrokerID(random.IntN(4))), fmt.Sprint("t", random.IntN(3))
		switch random.IntN(5) {
		case 0, 1:
			_, _ = via.CreateTopics(ctx, []controller.TopicSpec{{Name: name, Partitions: 1 + random.Int32N(70), ReplicationFactor: 2}}, controller.AdminOptions{})
		case 2:
			_, _ = via.DeleteTopics(ctx, []controller.TopicRef{{Name: name}})
		default:
			first := 1 + brokerkit.BrokerID(random.IntN(3))
			_, _ = via.Reassign(ctx, []controller.Reassignment{{TopicPartition: brokerkit.TopicPartition{Topic: name}, Replicas: ids{first, first + 1}}})
		}
		time.Sleep(time.Duration(1+random.IntN(3)) * time.Second)
	}
}

// disturb loses, repeats and delays messages, and crashes and cuts off brokers.
func (c cluster) disturb(random *rand.Rand) {
	var count atomic.Int64
	c.Intercept(func(_ context.Context, _ brokerkit.BrokerID, _ []byte, deliver func() ([]byte, error)) ([]byte, error) {
		switch count.Add(1) % 11 {
		case 0:
			return nil, errLost
		case 3:
			_, _ = deliver()
			return nil, errLost
		case 5:
			_, _ = deliver()
		case 8:
			defer time.Sleep(300 * time.Millisecond)
		}
		return deliver()
	})
	defer c.Intercept(nil)
	for range 10 {
		b := c.Broker(1 + brokerkit.BrokerID(random.IntN(4)))
		b.Link.Cut()
		if random.IntN(2) == 0 {
			b.Link.LoseSessions()
			b.Link.ExpireSessions()
		}
		time.Sleep(time.Duration(random.IntN(5)) * time.Second)
		if random.IntN(2) == 0 {
			b.Link.Heal()
			continue
		}
		b.Crash()
		c.Start(b.ID)
	}
}
