package broker_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/brokerkit/brokerkit/broker"
	"github.com/brokerkit/brokerkit/broker/brokertest"
	"github.com/brokerkit/brokerkit/wiring"
)

func TestTransactionsEndWhileEveryDiskIsFull(t *testing.T) {
	inCluster(t, brokertest.Config{}, func(t *testing.T, c *brokertest.Cluster) {
		b := c.Broker(2)
		committer := c.Client(kgo.TransactionalID("committer"), kgo.TransactionTimeout(10*time.Minute))
		beginWriting(t, c.Client(kgo.TransactionalID("gone"), kgo.TransactionTimeout(time.Minute)), "timed out")
		beginWriting(t, committer, "committed")
		fillDisks(c, 1, 2, 3)
		taken, err := produceUntilFull(t, b)
		require.Error(t, err)
		require.True(t, c.Broker(1).Stats().DiskFull)
		require.Empty(t, read(t, b))

		require.NoError(t, committer.EndTransaction(t.Context(), kgo.TryCommit))
		time.Sleep(2 * time.Minute)
		got := valuesOf(read(t, b))
		require.Len(t, got, 1+taken)
		require.Equal(t, "committed", got[0])
		require.ErrorIs(t, transactWithin(t, soon, b, "t", bigValue), broker.ErrNotWritten)
	})
}

func TestATransactionOutlivesARestoreOfMetadataThatLacksItsTopics(t *testing.T) {
	inRestorable(t, 3, func(t *testing.T, c *restorable) {
		backup := c.backUp()
		c.CreateTopic(broker.Topic{Name: "u"})
		client := c.Client(kgo.TransactionalID("x"), kgo.TransactionTimeout(10*time.Minute))
		beginWriting(t, client, "v")
		require.NoError(t, client.ProduceSync(t.Context(), &kgo.Record{Topic: "u", Value: []byte("v")}).FirstErr())

		before, _ := c.node().Metadata().Topic(wiring.TransactionsTopic)
		c.restore(backup)
		time.Sleep(time.Minute)
		state, adopted := c.node().Metadata().Topic(wiring.TransactionsTopic)
		require.True(t, adopted)
		require.Len(t, state.Partitions, len(before.Partitions))
		require.Equal(t, before.Settings, state.Settings)
		require.NoError(t, client.EndTransaction(t.Context(), kgo.TryCommit))
		time.Sleep(time.Minute)
		require.Equal(t, []string{"v"}, c.values("t"))

		require.NoError(t, c.adopt("u"))
		time.Sleep(time.Minute)
		require.Equal(t, []string{"v"}, c.values("u"), "its marker was kept for it")
	})
}
