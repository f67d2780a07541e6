package wiring_test

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/coordinator/txn"
	"github.com/brokerkit/brokerkit/wiring"
)

// An openTransaction has a record in each partition of orders, which every broker leads some of.
type openTransaction struct {
	id          string
	coordinator brokerkit.BrokerID
	producer    txn.Producer
	topic       *controller.Topic
}

func (c cluster) coordinatorOf(t *testing.T, asking brokerkit.BrokerID, id string) brokerkit.BrokerID {
	b, err := c[asking].transactions.Find(t.Context(), id)
	require.NoError(t, err)
	synctest.Wait()
	return b.ID
}

func (c cluster) begin(t *testing.T, id string) openTransaction {
	tx := openTransaction{id: id, topic: c.create(t, int32(len(c))), coordinator: c.coordinatorOf(t, 0, id)}
	var err error
	tx.producer, err = c[tx.coordinator].transactions.Init(t.Context(), txn.InitRequest{ID: id, Timeout: 10 * time.Minute})
	require.NoError(t, err)
	for _, p := range tx.topic.Partitions {
		require.NoError(t, c[p.Leader].write(t.Context(), id, tx.producer, p.TopicPartition, id))
	}
	return tx
}

func (c cluster) commit(t *testing.T, tx openTransaction) {
	_, err := c[tx.coordinator].transactions.End(t.Context(), txn.EndRequest{ID: tx.id, Producer: tx.producer, Commit: true, Protocol: txn.V2})
	require.NoError(t, err)
}

func (c cluster) describe(t *testing.T, asking brokerkit.BrokerID, id string) txn.Description {
	d, err := c[c.coordinatorOf(t, asking, id)].transactions.Describe(t.Context(), id)
	require.NoError(t, err)
	return d
}

func TestANewCoordinatorSendsTheMarkersThatTheLastCouldNot(t *testing.T) {
	inCluster(t, 3, func(t *testing.T, c cluster) {
		tx := c.begin(t, "x")
		survivor := (tx.coordinator + 1) % 3
		c[survivor].link.ServeTransactions(nil)
		c.commit(t, tx)
		time.Sleep(time.Minute)
		stuck := c.describe(t, 0, "x")
		require.Equal(t, txn.PrepareCommit, stuck.State)
		require.Len(t, stuck.Partitions, 1)

		c[tx.coordinator].close()
		c[survivor].link.ServeTransactions(c[survivor].transactions)
		time.Sleep(time.Minute)
		require.Equal(t, txn.CompleteCommit, c.describe(t, survivor, "x").State)
		for _, state := range tx.topic.Partitions {
			leader, err := c[survivor].node.Metadata().Leader(state.TopicPartition)
			require.NoError(t, err)
			p, err := c[leader.ID].replicas.Partition(state.TopicPartition)
			require.NoError(t, err)
			require.Equal(t, p.Status().End, p.Status().LastStable)
			var values []string
			for rec, err := range p.Records(t.Context(), 0) {
				require.NoError(t, err)
				values = append(values, string(rec.Value))
			}
			require.Equal(t, []string{"x"}, values)
		}
	})
}

func TestATransactionEndsAlthoughItsTopicIsDeleted(t *testing.T) {
	inCluster(t, 3, func(t *testing.T, c cluster) {
		tx := c.begin(t, "x")
		_, err := c[0].node.DeleteTopics(t.Context(), []controller.TopicRef{{Name: "orders"}})
		require.NoError(t, err)
		c.commit(t, tx)
		time.Sleep(time.Second)
		d := c.describe(t, 0, "x")
		require.Equal(t, txn.CompleteCommit, d.State)

		add := txn.AddRequest{ID: "x", Producer: d.Producer, Partitions: []brokerkit.TopicPartition{orders}, Protocol: txn.V2}
		require.ErrorIs(t, c[tx.coordinator].transactions.Add(t.Context(), add), txn.ErrUnknownPartition)
	})
}

func TestEnrollGivesTheSameErrorsOnEveryBroker(t *testing.T) {
	inCluster(t, 3, func(t *testing.T, c cluster) {
		tx := c.begin(t, "x")
		absent := brokerkit.TopicPartition{Topic: "absent"}
		for _, e := range []struct {
			producer  txn.Producer
			partition brokerkit.TopicPartition
			protocol  txn.Protocol
			want      error
		}{
			{tx.producer, orders, txn.Classic, nil},
			{tx.producer, absent, txn.Classic, txn.ErrNotAdded},
			{tx.producer, absent, txn.V2, txn.ErrUnavailable},
			{txn.Producer{ID: tx.producer.ID, Epoch: 9}, orders, txn.V2, txn.ErrFenced},
			{txn.Producer{ID: tx.producer.ID + 1}, orders, txn.V2, txn.ErrProducerIDMismatch},
		} {
			req := txn.AddRequest{ID: "x", Producer: e.producer, Partitions: []brokerkit.TopicPartition{e.partition}, Protocol: e.protocol}
			local := c[tx.coordinator].transactions.Enroll(t.Context(), req)
			remote := c[(tx.coordinator+1)%3].transactions.Enroll(t.Context(), req)
			require.ErrorIs(t, local, e.want)
			require.ErrorIs(t, remote, e.want)
			require.Equal(t, fmt.Sprint(local), fmt.Sprint(remote))
		}

		c[tx.coordinator].link.ServeTransactions(nil)
		req := txn.AddRequest{ID: "x", Producer: tx.producer, Partitions: []brokerkit.TopicPartition{orders}}
		require.NoError(t, c[tx.coordinator].transactions.Enroll(t.Context(), req), "the coordinator does not call itself")
		require.True(t, txn.Retriable(c[(tx.coordinator+1)%3].transactions.Enroll(t.Context(), req)))
	})
}

func TestTheTransactionsTopicIsReplicatedAsOffsetsAreAndCannotGrow(t *testing.T) {
	inCluster(t, 3, func(t *testing.T, c cluster) {
		topic, err := c[0].transactions.EnsureTopic(t.Context())
		require.NoError(t, err)
		require.Equal(t, wiring.TransactionsTopic, topic.Name)
		require.Len(t, topic.Partitions[0].Replicas, 3)
		grown, err := c[0].node.CreatePartitions(t.Context(), []controller.PartitionsSpec{{Topic: topic.Name, Count: 51}}, controller.AdminOptions{})
		require.NoError(t, err)
		require.ErrorContains(t, grown[0].Err, "cannot gain partitions")
	})
	inCluster(t, 2, func(t *testing.T, c cluster) {
		_, err := c[0].transactions.Find(t.Context(), "x")
		require.ErrorContains(t, err, "transaction.state.log.replication.factor")
	})
}

func TestAMalformedMessageIsRefused(t *testing.T) {
	inCluster(t, 1, func(t *testing.T, c cluster) {
		for _, message := range []string{"", "\x02\x00\x00\x00\x00\x00", "\x01\x07\x00\x00\x00\x00", "\x01\x01\x7f\x00\x00\x00", "\x01\x00\x00\x00\x00\x01\x00", "\x01\x00\x00\x00\x00\x00\x00"} {
			_, err := c[0].transactions.Handle(t.Context(), []byte(message))
			require.ErrorContains(t, err, "message between brokers", "%q", message)
		}
	})
}
