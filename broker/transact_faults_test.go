package broker_test

import (
	"context"
	"fmt"
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker"
	"github.com/brokerkit/brokerkit/broker/brokertest"
	"github.com/brokerkit/brokerkit/wiring"
)

// transactWithin writes a value to one topic, in a transaction that has a deadline.
func transactWithin(t *testing.T, limit time.Duration, b *broker.Broker, topic, value string) error {
	ctx, cancel := context.WithTimeout(t.Context(), limit)
	defer cancel()
	return b.Transact(ctx, func(tx *broker.Tx) error { return tx.Produce(topic, valued(value)...) })
}

func TestAMarkerThatCannotBeWrittenHoldsUpNoOtherTransaction(t *testing.T) {
	for name, verdict := range map[string]broker.Verdict{"commit": {}, "abort": {Disconnect: true}} {
		t.Run(name, func(t *testing.T) {
			var fault commitFault
			inCluster(t, brokertest.Config{Configure: fault.configure}, func(t *testing.T, c *brokertest.Cluster) {
				c.CreateTopic(broker.Topic{Name: "u", Assignment: []ids{{3}}})
				stopped := make(chan struct{})
				fault.set(func() broker.Verdict { <-stopped; return verdict })
				b, outcome := c.Broker(1), make(chan error, 1)
				go func() { outcome <- transactWithin(t, time.Minute, b, "u", name) }()
				for fault.hits.Load() == 0 {
					time.Sleep(time.Millisecond)
				}
				time.AfterFunc(time.Second, func() { close(stopped) })
				c.Stop(3)
				require.Equal(t, name == "commit", <-outcome == nil)
				fault.verdict.Store(nil)

				time.Sleep(time.Minute)
				require.NoError(t, transactWithin(t, time.Minute, b, "t", "first"))
				c.Restart(1)
				time.Sleep(time.Minute)
				require.NoError(t, transactWithin(t, time.Minute, c.Broker(1), "t", "second"))

				c.Restart(3)
				time.Sleep(time.Minute)
				require.Equal(t, map[string][]string{"commit": {name}}[name], valuesOf(c.Read("u")[0]))
				open, err := kadm.NewClient(c.Client()).ListTransactions(t.Context(), nil, []string{"Ongoing", "PrepareCommit", "PrepareAbort"})
				require.NoError(t, err)
				require.Empty(t, open)
			})
		})
	}
}

func TestAPartitionThatCouldNotTakeAMarkerJoinsNoTransaction(t *testing.T) {
	inCluster(t, brokertest.Config{}, func(t *testing.T, c *brokertest.Cluster) {
		c.CreateTopic(broker.Topic{Name: "u", Assignment: []ids{{1, 3}}})
		b := c.Broker(2)
		require.NoError(t, toBoth(t.Context(), b, "before"))
		c.Stop(3) // u is then below min.insync.replicas

		const moreThanItHasIDs = 40
		for range moreThanItHasIDs {
			require.ErrorIs(t, transactWithin(t, time.Second, b, "u", "refused"), broker.ErrNotWritten)
		}
		require.NoError(t, transactWithin(t, time.Minute, b, "t", "after"))
	})
}

func TestTransactKeepsToKIP890WhateverClientsAreTold(t *testing.T) {
	inCluster(t, brokertest.Config{Settings: map[string]string{"transaction.version": "1"}}, func(t *testing.T, c *brokertest.Cluster) {
		for _, value := range []string{"a", "b"} {
			require.NoError(t, transactWithin(t, time.Minute, c.Broker(2), "t", value))
		}
		require.Equal(t, []string{"a", "b"}, valuesOf(read(t, c.Broker(2))))
		described, err := kadm.NewClient(c.Client()).DescribeTransactions(t.Context(), "brokerkit-transact-2-0")
		require.NoError(t, err)
		require.EqualValues(t, 2, described["brokerkit-transact-2-0"].ProducerEpoch)
	})
}

func TestProducersGoOnWhenTheirEpochsRunOut(t *testing.T) {
	inCluster(t, brokertest.Config{Settings: map[string]string{"transaction.state.log.num.partitions": "1"}}, func(t *testing.T, c *brokertest.Cluster) {
		require.NoError(t, toBoth(t.Context(), c.Broker(3), "first"))
		time.Sleep(time.Second) // or the next coordinator writes its markers again
		worn := map[string]int64{"x": 7, "brokerkit-transact-1-0": 8}
		leader := c.WaitLeader(wiring.TransactionsTopic, 0)
		for id, producerID := range worn {
			key := kmsg.TxnMetadataKey{TransactionalID: id}
			value := kmsg.TxnMetadataValue{ProducerID: producerID, ProducerEpoch: math.MaxInt16 - 3, TimeoutMillis: 1000, LastUpdateTimestamp: time.Now().UnixMilli()}
			state := broker.Record{Key: key.AppendTo(nil), Value: value.AppendTo(nil)}
			require.NoError(t, c.Broker(leader).AppendToJournal(t.Context(), brokerkit.TopicPartition{Topic: wiring.TransactionsTopic}, state))
		}
		c.MoveLeader(wiring.TransactionsTopic, 0, leader%3+1)

		want := []string{"first"}
		client := c.Client(kgo.TransactionalID("x"))
		for i := range 4 {
			want = append(want, fmt.Sprint("client ", i), fmt.Sprint("Transact ", i))
			beginWriting(t, client, want[len(want)-2])
			require.NoError(t, client.EndTransaction(t.Context(), kgo.TryCommit))
			require.NoError(t, toBoth(t.Context(), c.Broker(1), want[len(want)-1]))
		}
		require.Equal(t, want, valuesOf(read(t, c.Broker(1))))
		require.EqualValues(t, 2*len(want), endOf(t, c), "none was written twice")
		described, err := kadm.NewClient(client).DescribeTransactions(t.Context())
		require.NoError(t, err)
		for id, producerID := range worn {
			require.NotEqual(t, producerID, described[id].ProducerID)
			require.EqualValues(t, 2, described[id].ProducerEpoch, "two of the four were under the old producer id")
		}
	})
}
