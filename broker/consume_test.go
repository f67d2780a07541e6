package broker_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker"
	"github.com/brokerkit/brokerkit/broker/brokertest"
	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/controller/local"
	"github.com/brokerkit/brokerkit/coordinator"
)

func TestConsumeStartsAtTheEarliestRecordAndReadsOnlyWhatIsCommitted(t *testing.T) {
	onOneBroker(t, brokertest.Config{}, func(t *testing.T, c *brokertest.Cluster, b *broker.Broker) {
		fill(t, b, "t", 1, 2)
		producer := c.Client(kgo.TransactionalID("x"), kgo.RecordPartitioner(kgo.ManualPartitioner()))
		for _, end := range []kgo.TransactionEndTry{kgo.TryCommit, kgo.TryAbort} {
			require.NoError(t, producer.BeginTransaction())
			require.NoError(t, producer.ProduceSync(t.Context(), &kgo.Record{Topic: "t", Value: fmt.Append(nil, end)}).FirstErr())
			require.NoError(t, producer.EndTransaction(t.Context(), end))
		}
		r := startConsumer(t, b, groupOf("t"), nil)
		c.WaitCommitted("g", "t", 0, 6) // past the markers, so that no lag shows
		require.Equal(t, []string{"0.0", "0.1", "true"}, r.values())
		r.stop()
		described, err := b.Groups().Describe(t.Context(), "g")
		require.NoError(t, err)
		require.Empty(t, described.Members)
	})
}

func TestConsumeRetriesAFailingRecordWhileOtherPartitionsGoOn(t *testing.T) {
	logs := new(logBuffer)
	cfg := brokertest.Config{Configure: func(cfg *broker.Config) { cfg.Logger = logs.logger() }}
	onOneBroker(t, cfg, func(t *testing.T, c *brokertest.Cluster, b *broker.Broker) {
		fill(t, b, "t", 1, 3)
		r := startConsumer(t, b, groupOf("t"), func(_ context.Context, m broker.Message) error {
			switch {
			case m.Partition == 1 || m.Offset != 1:
				return nil
			case m.Attempt == 2:
				panic("a bug")
			}
			return errors.New("the database is down")
		})
		r.await("0.1#3")
		_, err := b.ProduceTo(t.Context(), "t", 1, valued("other")...)
		require.NoError(t, err)
		c.WaitCommitted("g", "t", 1, 1)
		r.stop()
		require.Equal(t, []string{"0.0", "0.1", "0.1#2", "0.1#3"}, r.values()[:4])
		require.NotContains(t, r.values(), "0.2")
		requireCommitted(t, b, 1)
		logged := logs.take()
		require.Contains(t, logged, "the database is down")
		require.Contains(t, logged, "a bug")
	})
}

func TestConsumeCommitsExactlyWhatWasHandledHoweverItEnds(t *testing.T) {
	type ending struct {
		end  func(ctx context.Context, cancel func(), b *broker.Broker) error
		want string
	}
	for name, e := range map[string]ending{
		"ErrStop": {func(context.Context, func(), *broker.Broker) error {
			return fmt.Errorf("bad order: %w", broker.ErrStop)
		}, "t-0 at offset 2: bad order"},
		"Goexit": {func(context.Context, func(), *broker.Broker) error { runtime.Goexit(); return nil }, "Goexit"},
		"cancel": {func(ctx context.Context, cancel func(), _ *broker.Broker) error {
			cancel()
			return ctx.Err()
		}, "context canceled"},
		"Close": {func(ctx context.Context, _ func(), b *broker.Broker) error {
			go b.Close()
			<-ctx.Done()
			return ctx.Err()
		}, broker.ErrClosed.Error()},
	} {
		t.Run(name, func(t *testing.T) {
			onOneBroker(t, brokertest.Config{}, func(t *testing.T, c *brokertest.Cluster, b *broker.Broker) {
				fill(t, b, "t", 1, 4)
				ctx, cancel := context.WithCancel(t.Context())
				defer cancel()
				err := b.Consume(ctx, groupOf("t"), func(ctx context.Context, m broker.Message) error {
					time.Sleep(time.Millisecond) // so that the first commit has only the first record
					if m.Offset == 2 {
						return e.end(ctx, cancel, b)
					}
					return nil
				})
				require.ErrorContains(t, err, e.want)
				require.NoError(t, b.Close())
				c.Crash(1)
				c.Restart(1)
				requireCommitted(t, c.Broker(1), 2)
			})
		})
	}
}

func TestConsumeFollowsTopicsThatAppearGrowAndAreCreatedAgain(t *testing.T) {
	onOneBroker(t, brokertest.Config{}, func(t *testing.T, c *brokertest.Cluster, b *broker.Broker) {
		r := startConsumer(t, b, groupOf("late", "never"), nil)
		time.Sleep(10 * time.Second)
		c.CreateTopic(broker.Topic{Name: "late"}) // it fails if Consume has created it
		produce(t, b, "late", valued("first")...)
		r.await("first")

		admin := kadm.NewClient(c.Client())
		_, err := admin.UpdatePartitions(t.Context(), 2, "late")
		require.NoError(t, err)
		_, err = b.ProduceTo(t.Context(), "late", 1, valued("added")...)
		require.NoError(t, err)
		r.await("added")

		_, err = admin.DeleteTopic(t.Context(), "late")
		require.NoError(t, err)
		c.CreateTopic(broker.Topic{Name: "late"})
		produce(t, b, "late", valued("again")...)
		c.WaitCommitted("g", "late", 0, 1)
		r.await("again")
		require.Equal(t, []string{"first", "added", "again"}, r.values())
	})
}

func TestConsumeSaysWhenRetentionHasPassedItsOffset(t *testing.T) {
	logs := new(logBuffer)
	cfg := brokertest.Config{Configure: func(cfg *broker.Config) { cfg.Logger = logs.logger() }}
	onOneBroker(t, cfg, func(t *testing.T, c *brokertest.Cluster, b *broker.Broker) {
		fill(t, b, "t", 1, 4)
		commitOn(t, b, "g", 1)
		deleteRecordsBefore(t, c, 3)
		err := startConsumer(t, b, groupOf("t"), nil).result()
		require.ErrorIs(t, err, broker.ErrRecordsLost)
		require.ErrorContains(t, err, "to go on from 3")
		requireCommitted(t, b, 1)

		r := startConsumer(t, b, broker.Consumer{Group: "g", Topics: []string{"t"}, SkipLost: true}, nil)
		c.WaitCommitted("g", "t", 0, 4)
		require.Equal(t, []string{"0.3"}, r.values())
		require.Contains(t, logs.take(), "no longer has a consumer's offset")
	})
}

func TestConsumeRefusesWhatCannotWork(t *testing.T) {
	onOneBroker(t, brokertest.Config{}, func(t *testing.T, c *brokertest.Cluster, b *broker.Broker) {
		c.Client(kgo.ShareGroup("shared"), kgo.ConsumeTopics("t"))
		c.WaitGroup("shared", 1)
		topics := []string{"t"}
		for want, cfg := range map[string]broker.Consumer{
			"Consumer.Group is empty":      {Topics: topics},
			"Consumer.Topics is empty":     {Group: "g"},
			"Consumer.Topics: ":            {Group: "g", Topics: []string{"no spaces"}},
			"group.min.session.timeout.ms": {Group: "g", Topics: topics, SessionTimeout: time.Second},
			"it is a share group":          {Group: "shared", Topics: topics},
		} {
			require.ErrorContains(t, startConsumer(t, b, cfg, nil).result(), want)
		}
		require.ErrorContains(t, b.Consume(t.Context(), groupOf("t"), nil), "the handler is nil")
		require.NoError(t, b.Close())
		require.ErrorIs(t, startConsumer(t, b, groupOf("t"), nil).result(), broker.ErrClosed)
	})
}

func TestConsumeKeepsASlowHandlerInTheGroupAndEndsItsContextWhenThePartitionMoves(t *testing.T) {
	onOneBroker(t, brokertest.Config{}, func(t *testing.T, c *brokertest.Cluster, b *broker.Broker) {
		fill(t, b, "t", 2, 2)
		ended := make(chan int32, 2)
		slow := startConsumer(t, b, groupOf("t"), func(ctx context.Context, m broker.Message) error {
			if m.Offset == 0 {
				return nil
			}
			<-ctx.Done()
			ended <- m.Partition
			return ctx.Err()
		})
		before := c.WaitGroup("g", 1)
		time.Sleep(70 * time.Second) // longer than the session and the rebalance timeout
		require.Equal(t, before.Generation, c.WaitGroup("g", 1).Generation)
		require.Empty(t, ended)

		second := startConsumer(t, b, groupOf("t"), nil)
		moved := <-ended
		c.WaitCommitted("g", "t", moved, 2)
		require.Equal(t, []string{fmt.Sprintf("%d.1", moved)}, second.values())
		require.Empty(t, ended, "the partition that stays is left alone")
		require.Len(t, slow.values(), 4)
	})
}

func TestConsumeHandsPartitionsOverWithoutRepeats(t *testing.T) {
	onOneBroker(t, brokertest.Config{}, func(t *testing.T, c *brokertest.Cluster, b *broker.Broker) {
		want := fill(t, b, "t", 2, 100)
		work := func(context.Context, broker.Message) error {
			time.Sleep(50 * time.Millisecond)
			return nil
		}
		first := startConsumer(t, b, groupOf("t"), work)
		first.await("0.3")
		second := startConsumer(t, b, groupOf("t"), work)
		awaitCondition(t, "the second member's first message", func() bool { return len(second.values()) > 0 })
		first.stop()
		c.WaitCommitted("g", "t", 0, 100)
		c.WaitCommitted("g", "t", 1, 100)
		require.ElementsMatch(t, want, slices.Concat(first.values(), second.values()))
	})
}

func TestConsumeSharesItsGroupWithKafkaClients(t *testing.T) {
	for name, opts := range map[string][]kgo.Opt{
		"eager":             {kgo.Balancers(kgo.RangeBalancer())},
		"consumer protocol": {kgo.ServerSideBalancer()},
	} {
		t.Run(name, func(t *testing.T) {
			onOneBroker(t, brokertest.Config{}, func(t *testing.T, c *brokertest.Cluster, b *broker.Broker) {
				r := startConsumer(t, b, groupOf("t"), copyInTransaction(b))
				c.WaitGroup("g", 1)
				client := c.Client(append(opts, kgo.ConsumerGroup("g"), kgo.ConsumeTopics("t"))...)
				c.WaitGroup("g", 2)
				time.Sleep(10 * time.Second)
				want := fill(t, b, "t", 2, 1)
				theirs := client.PollFetches(t.Context()).Records()
				require.Len(t, theirs, 1)
				c.WaitCommitted("g", "t", 1-theirs[0].Partition, 1)
				require.ElementsMatch(t, want, append(r.values(), string(theirs[0].Value)))
			})
		})
	}
}

func TestConsumeDoesNotWaitForTheMemberOfAnEarlierRun(t *testing.T) {
	onOneBroker(t, brokertest.Config{}, func(t *testing.T, c *brokertest.Cluster, b *broker.Broker) {
		cfg := broker.Consumer{Group: "g", Topics: []string{"t"}, SessionTimeout: 20 * time.Minute}
		startConsumer(t, b, cfg, nil)
		dead := c.WaitGroup("g", 1).Members[0].ID
		c.Crash(1)
		c.Restart(1)
		b = c.Broker(1)
		require.Equal(t, dead, c.WaitGroup("g", 1).Members[0].ID)
		fill(t, b, "t", 1, 1)
		began := time.Now()
		startConsumer(t, b, cfg, nil).await("0.0")
		require.Less(t, time.Since(began), 10*time.Second, "on synctest's clock")
	})
}

func TestConsumeWaitsForAGroupThatIsNotReady(t *testing.T) {
	onOneBroker(t, brokertest.Config{}, func(t *testing.T, c *brokertest.Cluster, b *broker.Broker) {
		fill(t, b, "t", 1, 1)
		refusals := c.Inject(brokertest.Fault{APIs: []kmsg.Key{kmsg.JoinGroup}, Error: kerr.CoordinatorNotAvailable, Times: 40})
		startConsumer(t, b, groupOf("t"), nil).await("0.0")
		require.Equal(t, 40, refusals.Hits())
	})
}

func TestConsumeWorksInFormat1(t *testing.T) {
	t.Parallel()
	store := local.New()
	t.Cleanup(func() { _ = store.Close() })
	_, err := store.Commit(t.Context(), controller.Txn{Then: []controller.Write{{Key: "/state/format", Value: []byte("1")}}})
	require.NoError(t, err)
	single := map[string]string{"default.replication.factor": "1", "offsets.topic.replication.factor": "1", "offsets.topic.num.partitions": "1"}
	b := start(t, broker.Config{Store: store, Listen: ":0", Settings: single})
	require.NoError(t, b.Ready(t.Context()))
	produce(t, b, "t", valued("a")...)
	r := startConsumer(t, b, groupOf("t"), nil)
	r.await("a")
	r.stop()
	requireCommitted(t, b, 1)
	require.EqualValues(t, 1, b.Controller().Metadata().Format)
}

func TestConsumeGoesBackToWhereAnUncleanElectionCutTheLog(t *testing.T) {
	inCluster(t, brokertest.Config{}, func(t *testing.T, c *brokertest.Cluster) {
		unclean := map[string]string{"unclean.leader.election.enable": "true", "min.insync.replicas": "1"}
		c.CreateTopic(broker.Topic{Name: "u", Assignment: []ids{{1, 2}}, Settings: unclean})
		b := c.Broker(3)
		produce(t, b, "u", valued("kept")...)
		r := startConsumer(t, b, groupOf("u"), nil)
		c.Stop(2)
		produce(t, b, "u", valued("lost", "lost too")...)
		r.await("lost too")
		c.Stop(1)
		c.Restart(2)
		produce(t, b, "u", valued("new")...)
		r.await("new")
		require.Equal(t, []string{"kept", "lost", "lost too", "new"}, r.values())
	})
}

func TestConsumeSkipsNothingAfterAnUncleanElectionThatItsGroupWasAwayFor(t *testing.T) {
	for name, inTransaction := range map[string]bool{"plain": false, "in a transaction": true} {
		t.Run(name, func(t *testing.T) {
			inCluster(t, brokertest.Config{Brokers: 4}, func(t *testing.T, c *brokertest.Cluster) {
				unclean := map[string]string{"unclean.leader.election.enable": "true", "min.insync.replicas": "1"}
				c.CreateTopic(broker.Topic{Name: "u", Assignment: []ids{{1, 2}}, Settings: unclean})
				b := c.Broker(3)
				var handle broker.Handler
				if inTransaction {
					handle = func(ctx context.Context, m broker.Message) error {
						return b.Transact(ctx, func(tx *broker.Tx) error { return tx.CommitMessage(m) })
					}
				}
				produce(t, b, "u", valued("kept")...)
				r := startConsumer(t, b, groupOf("u"), handle)
				c.WaitCommitted("g", "u", 0, 1)
				c.Stop(2)
				produce(t, b, "u", valued("lost")...)
				c.WaitCommitted("g", "u", 0, 2)
				r.stop()
				c.Stop(1)
				c.Restart(2)
				produce(t, b, "u", valued("new", "newer")...)
				r = startConsumer(t, b, groupOf("u"), handle)
				r.await("newer")
				require.Equal(t, []string{"new", "newer"}, r.values())
			})
		})
	}
}

func TestConsumeGoesOnFromAnOffsetWhoseEpochTheLogDoesNotHave(t *testing.T) {
	onOneBroker(t, brokertest.Config{}, func(t *testing.T, c *brokertest.Cluster, b *broker.Broker) {
		fill(t, b, "t", 2, 2)
		c.Restart(1) // which begins another epoch
		b = c.Broker(1)
		fill(t, b, "t", 2, 1)
		deleteRecordsBefore(t, c, 2)
		var offsets kadm.Offsets
		offsets.AddOffset("t", 0, 2, 0)  // an epoch that is deleted
		offsets.AddOffset("t", 1, 2, 99) // and one that never was
		require.NoError(t, kadm.NewClient(c.Client()).CommitAllOffsets(t.Context(), "g", offsets))
		r := startConsumer(t, b, groupOf("t"), nil)
		c.WaitCommitted("g", "t", 0, 3)
		c.WaitCommitted("g", "t", 1, 3)
		require.ElementsMatch(t, []string{"0.0", "1.0"}, r.values())
		r.stop()

		unset := coordinator.Offset{TopicPartition: brokerkit.TopicPartition{Topic: "t", Partition: 1}, Offset: 3}
		errs, err := b.Groups().Commit(t.Context(), coordinator.Standalone("g"), unset)
		require.NoError(t, errors.Join(append(errs, err)...))
		_, err = b.ProduceTo(t.Context(), "t", 1, valued("next")...)
		require.NoError(t, err)
		r = startConsumer(t, b, groupOf("t"), nil)
		r.await("next")
		require.Equal(t, []string{"next"}, r.values())
	})
}
