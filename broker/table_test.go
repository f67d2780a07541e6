package broker_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker"
	"github.com/brokerkit/brokerkit/broker/brokertest"
	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/controller/local"
	"github.com/brokerkit/brokerkit/log/record"
	"github.com/brokerkit/brokerkit/wiring"
)

var theKey = []byte("k")

// inTableCluster is inCluster with a table "kv" on brokers 1, 2 and 3, whose tombstones go at the second
// compaction.
func inTableCluster(t *testing.T, cfg brokertest.Config, test func(*testing.T, *brokertest.Cluster)) {
	inCluster(t, cfg, func(t *testing.T, c *brokertest.Cluster) {
		c.CreateTopic(broker.Topic{Name: "kv", Assignment: []ids{{1, 2, 3}}, Settings: map[string]string{
			"cleanup.policy": "compact", "table.enable": "true", "delete.retention.ms": "0",
		}})
		test(t, c)
	})
}

func removeTombstones(c *brokertest.Cluster) {
	c.Compact("kv")
	time.Sleep(time.Second)
	c.Compact("kv")
}

// kv is a table whose calls fail the test.
type kv struct {
	*broker.Table
	t *testing.T
}

func tableOn(t *testing.T, b *broker.Broker) kv {
	t.Helper()
	table, err := b.Table(t.Context(), "kv")
	require.NoError(t, err)
	return kv{table, t}
}

func (table kv) put(key, value string) int64 {
	table.t.Helper()
	offset, err := table.Put(table.t.Context(), []byte(key), []byte(value))
	require.NoError(table.t, err)
	return offset
}

func (table kv) delete(key string) {
	table.t.Helper()
	_, err := table.Delete(table.t.Context(), []byte(key))
	require.NoError(table.t, err)
}

// get returns "absent" for a key that is.
func (table kv) get(key string) string {
	table.t.Helper()
	rec, err := table.Get(table.t.Context(), []byte(key))
	if errors.Is(err, broker.ErrNotFound) {
		require.EqualValues(table.t, -1, rec.Offset)
		return "absent"
	}
	require.NoError(table.t, err)
	return string(rec.Value)
}

func (table kv) list(prefix string) (pairs []string) {
	table.t.Helper()
	records, err := table.List(table.t.Context(), []byte(prefix))
	require.NoError(table.t, err)
	for _, r := range records {
		pairs = append(pairs, fmt.Sprintf("%s=%s", r.Key, r.Value))
	}
	return pairs
}

func requireConflict(t *testing.T, err error, actual int64) {
	t.Helper()
	require.ErrorIs(t, err, broker.ErrConflict)
	require.ErrorIs(t, err, broker.ErrNotWritten)
	require.NotErrorIs(t, err, broker.ErrOutcomeUnknown)
	conflict, _ := errors.AsType[*broker.ConflictError](err)
	require.Equal(t, actual, conflict.Actual)
}

func within(t *testing.T, d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), d)
	t.Cleanup(cancel)
	return ctx
}

func TestTableWorksOnEveryBroker(t *testing.T) {
	inCluster(t, brokertest.Config{Brokers: 4}, func(t *testing.T, c *brokertest.Cluster) {
		ctx := t.Context()
		for _, id := range (ids{1, 2, 3, 4}) {
			table, other := tableOn(t, c.Broker(id)), tableOn(t, c.Broker(id%4+1))
			require.Equal(t, "absent", table.get("k"))
			_, err := table.PutIf(ctx, theKey, []byte("no"), 0)
			requireConflict(t, err, -1)
			first, err := table.PutIf(ctx, theKey, []byte("one"), -1)
			require.NoError(t, err)
			_, err = other.PutIf(ctx, theKey, []byte("no"), -1)
			requireConflict(t, err, first)

			rec, err := other.Get(ctx, theKey)
			require.NoError(t, err)
			require.Equal(t, broker.Record{Offset: first, Time: rec.Time, Key: theKey, Value: []byte("one")}, rec)
			require.WithinDuration(t, time.Now(), rec.Time, time.Minute)
			second, err := other.PutIf(ctx, theKey, []byte("two"), rec.Offset)
			require.NoError(t, err)
			require.Equal(t, first+1, second)
			require.Equal(t, []string{"k=two"}, table.list(""))

			_, err = table.DeleteIf(ctx, theKey, first)
			requireConflict(t, err, second)
			_, err = table.DeleteIf(ctx, theKey, second)
			require.NoError(t, err)
			require.Empty(t, other.list(""))
		}
	})
}

func TestTableTakesEmptyKeysAndValuesAndRefusesNilKeys(t *testing.T) {
	inTableCluster(t, brokertest.Config{}, func(t *testing.T, c *brokertest.Cluster) {
		ctx := t.Context()
		for _, id := range (ids{1, 2}) {
			table := tableOn(t, c.Broker(id))
			_, err := table.PutIf(ctx, []byte{}, nil, -1)
			require.NoError(t, err)
			rec, err := table.Get(ctx, []byte{})
			require.NoError(t, err)
			require.Equal(t, []byte{}, rec.Key)
			require.Equal(t, []byte{}, rec.Value)
			require.Equal(t, []string{"="}, table.list(""))
			table.delete("")

			for key, why := range map[*[]byte]string{new([]byte): "is nil", new(make([]byte, wiring.MaxKeyBytes+1)): "the limit is"} {
				_, err = table.Get(ctx, *key)
				require.ErrorContains(t, err, why)
				_, err = table.Put(ctx, *key, nil)
				require.ErrorContains(t, err, why)
				require.ErrorIs(t, err, broker.ErrNotWritten)
				_, err = table.DeleteIf(ctx, *key, -1)
				require.ErrorContains(t, err, why)
			}
			_, err = table.PutIf(ctx, theKey, nil, -2)
			require.ErrorContains(t, err, "offset is -2")
			_, err = table.Put(ctx, theKey, make([]byte, 2<<20))
			require.ErrorIs(t, err, kerr.MessageTooLarge)
			require.ErrorIs(t, err, broker.ErrNotWritten)
		}
	})
}

func TestOnlyACompactedTopicBecomesATableAndThenCannotGrow(t *testing.T) {
	inCluster(t, brokertest.Config{}, func(t *testing.T, c *brokertest.Cluster) {
		ctx, b := t.Context(), c.Broker(2)
		c.CreateTopic(broker.Topic{Name: "both", Settings: map[string]string{"cleanup.policy": "compact,delete"}})
		for _, name := range []string{"t", "both"} {
			_, err := b.Table(ctx, name)
			require.ErrorIs(t, err, broker.ErrNotCompacted)
		}
		_, err := b.Table(ctx, wiring.OffsetsTopic)
		require.ErrorIs(t, err, kerr.InvalidTopicException)

		c.CreateTopic(broker.Topic{Name: "kv", Partitions: 2, Settings: map[string]string{"cleanup.policy": "compact"}})
		wrong := 1 - record.Partition(theKey, 2)
		produce(t, b, "kv", broker.Record{Key: theKey, Value: []byte("earlier")})
		_, err = b.ProduceTo(ctx, "kv", wrong, broker.Record{Key: theKey, Value: []byte("misplaced")})
		require.NoError(t, err)
		table := tableOn(t, b)
		require.Equal(t, "earlier", table.get("k"))
		require.Equal(t, []string{"k=earlier"}, table.list(""))

		synctest.Wait()
		_, err = b.ProduceTo(ctx, "kv", wrong, broker.Record{Key: theKey})
		require.ErrorIs(t, err, kerr.InvalidRecord)
		require.ErrorContains(t, err, "murmur2")
		grown, err := admin(c).CreatePartitions(ctx, 1, "kv")
		require.NoError(t, err)
		require.ErrorIs(t, grown.Error(), kerr.InvalidRequest)

		_, err = admin(c).DeleteTopic(ctx, "kv")
		require.NoError(t, err)
		synctest.Wait()
		tableOn(t, b).put("k", "in another table")
		_, err = table.Get(ctx, theKey)
		require.ErrorIs(t, err, controller.ErrUnknownTopic)
		_, err = table.Put(ctx, theKey, nil)
		require.ErrorIs(t, err, controller.ErrUnknownTopic)
	})
}

func TestTableCountsWhatKafkaClientsCommit(t *testing.T) {
	inCluster(t, brokertest.Config{}, func(t *testing.T, c *brokertest.Cluster) {
		c.CreateTopic(broker.Topic{Name: "kv", Partitions: 3, Settings: map[string]string{"cleanup.policy": "compact"}})
		ctx, table := t.Context(), tableOn(t, c.Broker(2))
		client := c.Client(kgo.ProducerBatchCompression(kgo.SnappyCompression()))
		long := bytes.Repeat([]byte("v"), 1000)
		for _, key := range []string{"a", "b", "c", "d"} {
			sent := &kgo.Record{Topic: "kv", Key: []byte(key), Value: long, Headers: []kgo.RecordHeader{{Key: "h", Value: []byte(key)}, {Key: "null"}}}
			require.NoError(t, client.ProduceSync(ctx, sent).FirstErr())
			rec, err := table.Get(ctx, sent.Key)
			require.NoError(t, err)
			require.Equal(t, long, rec.Value)
			require.Equal(t, []record.Header{{Key: "h", Value: sent.Key}, {Key: "null"}}, rec.Headers)
		}

		writer := c.Client(kgo.TransactionalID("writer"))
		for _, commit := range []kgo.TransactionEndTry{kgo.TryAbort, kgo.TryCommit} {
			before := table.put("k", "before")
			require.NoError(t, writer.BeginTransaction())
			inside := &kgo.Record{Topic: "kv", Key: theKey, Value: []byte("inside")}
			require.NoError(t, writer.ProduceSync(ctx, inside).FirstErr())

			// Only the transaction's own key waits.
			for _, key := range []string{"a", "b", "c", "d"} {
				_, err := table.PutIf(ctx, []byte(key), []byte("meanwhile"), table.put(key, "first"))
				require.NoError(t, err)
				require.Equal(t, "meanwhile", table.get(key))
			}
			_, err := table.Get(within(t, time.Second), theKey)
			require.ErrorIs(t, err, context.DeadlineExceeded)
			require.ErrorContains(t, err, "a transaction is open")
			_, err = table.PutIf(within(t, time.Second), theKey, nil, before)
			require.ErrorIs(t, err, broker.ErrNotWritten)
			require.ErrorContains(t, err, "a transaction is open")
			stale, err := table.GetStale(ctx, theKey)
			require.NoError(t, err)
			require.Equal(t, before, stale.Offset)

			waiting := inBackground(func() (int64, error) { return table.PutIf(ctx, theKey, []byte("after"), before) })
			synctest.Wait()
			require.NoError(t, writer.EndTransaction(ctx, commit))
			if commit {
				require.Equal(t, "inside", table.get("k"))
				requireConflict(t, (<-waiting).err, inside.Offset)
				require.Equal(t, []string{"k=inside"}, table.list("k"))
			} else {
				require.NoError(t, (<-waiting).err)
				require.Equal(t, []string{"k=after"}, table.list("k"))
			}
		}
	})
}

type writeOutcome struct {
	offset int64
	err    error
}

func inBackground(write func() (int64, error)) <-chan writeOutcome {
	done := make(chan writeOutcome, 1)
	go func() {
		offset, err := write()
		done <- writeOutcome{offset, err}
	}()
	return done
}

func TestTombstoneMeansAbsentCompactedOrNot(t *testing.T) {
	inTableCluster(t, brokertest.Config{}, func(t *testing.T, c *brokertest.Cluster) {
		table := tableOn(t, c.Broker(2))
		for _, clean := range []func(){func() {}, func() { c.Compact("kv") }, func() { removeTombstones(c) }} {
			offset := table.put("k", "v")
			table.delete("k")
			clean()
			require.Equal(t, "absent", table.get("k"))
			_, err := table.PutIf(t.Context(), theKey, nil, offset+1)
			requireConflict(t, err, -1)
			_, err = table.PutIf(t.Context(), theKey, nil, -1)
			require.NoError(t, err)
		}
	})
}

func TestCountersLoseNoIncrementThroughFailovers(t *testing.T) {
	const workers, increments = 6, 10
	inTableCluster(t, brokertest.Config{Brokers: 4}, func(t *testing.T, c *brokertest.Cluster) {
		table := tableOn(t, c.Broker(4))
		table.put("k", "0")
		done := make(chan struct{}, workers*increments)
		var running sync.WaitGroup
		for range workers {
			running.Go(func() {
				for range increments {
					assert.NoError(t, increment(t.Context(), table.Table, theKey))
					done <- struct{}{}
					time.Sleep(time.Millisecond)
				}
			})
		}
		for range 3 {
			for range increments {
				<-done
			}
			leader := c.WaitLeader("kv", 0)
			c.Crash(leader)
			c.Restart(leader)
			c.WaitISR("kv", 0, 1, 2, 3)
		}
		running.Wait()
		require.Equal(t, strconv.Itoa(workers*increments), table.get("k"))
	})
}

func increment(ctx context.Context, table *broker.Table, key []byte) error {
	for {
		rec, err := table.Get(ctx, key)
		if err != nil {
			return err
		}
		n, err := strconv.Atoi(string(rec.Value))
		if err != nil {
			return err
		}
		if _, err = table.PutIf(ctx, key, []byte(strconv.Itoa(n+1)), rec.Offset); !errors.Is(err, broker.ErrConflict) {
			return err
		}
	}
}

func TestDeposedLeaderGivesNeitherAnOldValueNorAFalseConflict(t *testing.T) {
	inTableCluster(t, brokertest.Config{}, func(t *testing.T, c *brokertest.Cluster) {
		c.MoveController(3)
		deposed, current := tableOn(t, c.Broker(1)), tableOn(t, c.Broker(3))
		deposed.put("k", "old")
		c.Isolate(1)
		require.Equal(t, "old", current.get("k"))
		latest := current.put("k", "new")
		require.EqualValues(t, 1, stateOf(c, 1, "kv").Leader)

		_, err := deposed.Get(within(t, time.Second), theKey)
		require.ErrorIs(t, err, context.DeadlineExceeded)
		_, err = deposed.List(within(t, time.Second), nil)
		require.ErrorIs(t, err, context.DeadlineExceeded)
		_, err = deposed.PutIf(within(t, time.Second), theKey, nil, latest)
		require.ErrorIs(t, err, context.DeadlineExceeded)
		stale, err := deposed.GetStale(t.Context(), theKey)
		require.NoError(t, err)
		require.Equal(t, "old", string(stale.Value))

		waiting := inBackground(func() (int64, error) { return deposed.PutIf(t.Context(), theKey, []byte("newer"), latest) })
		synctest.Wait()
		c.Heal()
		require.NoError(t, (<-waiting).err)
		require.Equal(t, "newer", deposed.get("k"))
	})
}

func TestGetWaitsForANewLeadersHighWatermark(t *testing.T) {
	inTableCluster(t, brokertest.Config{}, func(t *testing.T, c *brokertest.Cluster) {
		c.MoveController(3)
		table := tableOn(t, c.Broker(2))
		table.put("k", "v")
		// The followers have yet to hear that it is committed.
		c.Hold(2)
		release := c.Hold(3)
		c.Crash(1)
		require.EqualValues(t, 2, c.WaitLeader("kv", 0))
		_, err := table.GetStale(t.Context(), theKey)
		require.ErrorIs(t, err, broker.ErrNotFound)
		_, err = table.Get(within(t, time.Second), theKey)
		require.ErrorIs(t, err, context.DeadlineExceeded)
		release()
		require.Equal(t, "v", table.get("k"))
	})
}

func TestStaleReadsNeedNoLeaderAndNoReplicaHere(t *testing.T) {
	inTableCluster(t, brokertest.Config{Brokers: 4}, func(t *testing.T, c *brokertest.Cluster) {
		c.MoveController(4)
		follower, stranger := tableOn(t, c.Broker(3)), tableOn(t, c.Broker(4))
		follower.put("k", "committed")
		time.Sleep(time.Second)
		c.Hold(2)
		_, err := follower.Put(within(t, time.Second), theKey, []byte("uncommitted"))
		require.ErrorIs(t, err, broker.ErrOutcomeUnknown)
		require.NotErrorIs(t, err, broker.ErrNotWritten)
		require.Equal(t, "committed", follower.get("k"))

		c.Isolate(3)
		c.Cut(4, brokertest.Store)
		c.Crash(1)
		for _, table := range []kv{follower, tableOn(t, c.Broker(3)), stranger} {
			rec, err := table.GetStale(t.Context(), theKey)
			require.NoError(t, err)
			require.Equal(t, "committed", string(rec.Value))
			_, err = table.GetStale(t.Context(), []byte("other"))
			require.ErrorIs(t, err, broker.ErrNotFound)
		}
	})
}

func TestStaleReadPassesOverAReplicaThatIsRefilling(t *testing.T) {
	inTableCluster(t, brokertest.Config{}, func(t *testing.T, c *brokertest.Cluster) {
		tableOn(t, c.Broker(1)).put("k", "v")
		c.Crash(3)
		c.Wipe(3)
		c.Hold(3)
		c.Restart(3)
		c.WaitISR("kv", 0, 1, 2)
		rec, err := tableOn(t, c.Broker(3)).GetStale(t.Context(), theKey)
		require.NoError(t, err)
		require.Equal(t, "v", string(rec.Value))
	})
}

// requireNoStaleAnswer checks that a broker refuses to call theKey absent.
func requireNoStaleAnswer(t *testing.T, b *broker.Broker) {
	t.Helper()
	_, err := tableOn(t, b).GetStale(within(t, time.Second), theKey)
	require.NotErrorIs(t, err, broker.ErrNotFound)
	require.ErrorIs(t, err, context.DeadlineExceeded)
	require.ErrorContains(t, err, "cannot tell whether the key is absent")
}

// The saved high watermark is below the key's last record, and compaction has removed the one before.
func TestStaleReadAfterACrashDoesNotCallAnOldKeyAbsent(t *testing.T) {
	const checkpointInterval = 5 * time.Second
	for _, first := range (ids{1, 2, 3}) {
		t.Run(fmt.Sprint("broker ", first, " returns first"), func(t *testing.T) {
			inTableCluster(t, brokertest.Config{Brokers: 4}, func(t *testing.T, c *brokertest.Cluster) {
				c.MoveController(4)
				table := tableOn(t, c.Broker(4))
				table.put("k", "old")
				table.put("other", "saved")
				time.Sleep(checkpointInterval + time.Second)
				table.put("k", "new")
				c.Compact("kv")
				for _, id := range (ids{1, 2, 3}) {
					c.Crash(id)
				}
				time.Sleep(time.Minute)
				c.Restart(first)
				for _, id := range (ids{first, 4}) {
					requireNoStaleAnswer(t, c.Broker(id))
					rec, err := tableOn(t, c.Broker(id)).GetStale(t.Context(), []byte("other"))
					require.NoError(t, err)
					require.Equal(t, "saved", string(rec.Value))
				}

				c.Restart(first%3 + 1)
				c.Restart((first+1)%3 + 1)
				restarted := tableOn(t, c.Broker(first))
				rec, err := restarted.GetStale(t.Context(), theKey)
				require.NoError(t, err)
				require.Equal(t, "new", string(rec.Value))

				c.WaitISR("kv", 0, 1, 2, 3)
				time.Sleep(time.Second)
				c.Isolate(first)
				_, err = restarted.GetStale(t.Context(), []byte("never written"))
				require.ErrorIs(t, err, broker.ErrNotFound)
			})
		})
	}
}

func TestStaleReadTakesNoEmptiedReplicasWordThatAKeyIsAbsent(t *testing.T) {
	inTableCluster(t, brokertest.Config{Brokers: 4}, func(t *testing.T, c *brokertest.Cluster) {
		c.MoveController(4)
		tableOn(t, c.Broker(1)).put("k", "v")
		c.Wipe(3)
		c.Hold(3)
		c.Restart(3)
		c.WaitISR("kv", 0, 1, 2)
		c.Crash(1)
		c.Crash(2)
		time.Sleep(time.Minute)
		requireNoStaleAnswer(t, c.Broker(3))
		requireNoStaleAnswer(t, c.Broker(4))
	})
}

func TestLargeValuesAreReadTogetherFromAnotherBroker(t *testing.T) {
	inTableCluster(t, brokertest.Config{}, func(t *testing.T, c *brokertest.Cluster) {
		table := tableOn(t, c.Broker(2))
		value := bytes.Repeat([]byte("v"), 1<<20-1000)
		table.put("k", string(value))
		var reading sync.WaitGroup
		for range 10 {
			reading.Go(func() {
				rec, err := table.Get(t.Context(), theKey)
				assert.NoError(t, err)
				assert.True(t, bytes.Equal(value, rec.Value))
			})
		}
		reading.Wait()
	})
}

func TestTableCallsEndWhenTheBrokerStops(t *testing.T) {
	inTableCluster(t, brokertest.Config{}, func(t *testing.T, c *brokertest.Cluster) {
		for _, id := range (ids{1, 2}) {
			b := c.Broker(id)
			table := tableOn(t, b)
			c.Isolate(id)
			waiting := inBackground(func() (int64, error) {
				_, err := table.Get(t.Context(), theKey)
				return 0, err
			})
			synctest.Wait()
			c.Crash(id)
			require.ErrorIs(t, (<-waiting).err, broker.ErrClosed)
			_, err := table.GetStale(t.Context(), theKey)
			require.ErrorIs(t, err, broker.ErrClosed)
			_, err = table.Put(t.Context(), theKey, nil)
			require.ErrorIs(t, err, broker.ErrClosed)
			require.ErrorIs(t, err, broker.ErrNotWritten)
			_, err = b.Table(t.Context(), "kv")
			require.ErrorIs(t, err, broker.ErrClosed)
		}
	})
}

func TestTableWaitsForTheBrokersOfItsReplicas(t *testing.T) {
	t.Parallel()
	store := local.New()
	t.Cleanup(func() { _ = store.Close() })
	var waiting []<-chan writeOutcome
	for id := range brokerkit.BrokerID(3) {
		b := start(t, broker.Config{ID: id, Store: store, Listen: "127.0.0.1:0"})
		require.NoError(t, b.Ready(t.Context()))
		if id == 0 {
			require.ErrorIs(t, b.CreateTopic(t.Context(), broker.Topic{Name: "kv"}), controller.ErrInvalidReplicationFactor)
		}
		waiting = append(waiting, inBackground(func() (int64, error) {
			table, err := b.Table(t.Context(), "kv")
			if err != nil {
				return 0, err
			}
			return table.Put(t.Context(), theKey, nil)
		}))
	}
	for _, outcome := range waiting {
		require.NoError(t, (<-outcome).err)
	}
}

func TestTableStopsWaitingForBrokersThatNeverCome(t *testing.T) {
	inCluster(t, brokertest.Config{Settings: map[string]string{"default.replication.factor": "4"}}, func(t *testing.T, c *brokertest.Cluster) {
		_, err := c.Broker(1).Table(t.Context(), "kv")
		require.ErrorIs(t, err, controller.ErrInvalidReplicationFactor)
	})
}

func TestTablesAndConditionsNameTheCommandThatRaisesTheFormat(t *testing.T) {
	t.Parallel()
	store := local.New()
	t.Cleanup(func() { _ = store.Close() })
	_, err := store.Commit(t.Context(), controller.Txn{Then: []controller.Write{{Key: "/state/format", Value: []byte("1")}}})
	require.NoError(t, err)
	b := start(t, broker.Config{Store: store, Listen: "127.0.0.1:0", Settings: map[string]string{"default.replication.factor": "1"}})
	_, tableErr := b.Table(t.Context(), "kv")
	_, produceErr := b.ProduceIf(t.Context(), "t", broker.EndIs(0, 0), valued("v")...)
	for _, err := range []error{tableErr, produceErr} {
		require.ErrorIs(t, err, controller.ErrNeedsFormat)
		require.ErrorContains(t, err, "brokerkit store format raise")
	}
	require.NoError(t, b.Controller().RaiseFormat(t.Context(), 2))
	tableOn(t, b).put("k", "v")
}

func TestDeletedKeyStaysDeletedOnAReplicaThatWasAwayForLong(t *testing.T) {
	inTableCluster(t, brokertest.Config{}, func(t *testing.T, c *brokertest.Cluster) {
		table := tableOn(t, c.Broker(2))
		table.put("k", "v")
		c.Stop(3)
		table.delete("k")
		table.put("other", "v")
		removeTombstones(c)
		c.MoveLeader("kv", 0, 2) // a follower must have kept the tombstone too
		c.Restart(3)
		c.MoveLeader("kv", 0, 3)
		require.Equal(t, "absent", table.get("k"))

		c.WaitISR("kv", 0)
		removeTombstones(c)
		require.Len(t, c.Read("kv")[0], 1, "the tombstone goes once every replica has it")
	})
}
