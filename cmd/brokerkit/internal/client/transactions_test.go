package client_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker"
	"github.com/brokerkit/brokerkit/broker/brokertest"
	"github.com/brokerkit/brokerkit/cmd/brokerkit/internal/cli"
	"github.com/brokerkit/brokerkit/cmd/brokerkit/internal/clitest"
	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/wiring"
)

// beginTransaction leaves a transaction open in topic t.
func beginTransaction(t *testing.T, c *brokertest.Cluster, id string) *kgo.Client {
	producer := c.Client(kgo.TransactionalID(id))
	require.NoError(t, producer.BeginTransaction())
	require.NoError(t, producer.ProduceSync(t.Context(), &kgo.Record{Topic: "t", Value: []byte(id)}).FirstErr())
	return producer
}

func TestListingDescribingAndAbortingTransactions(t *testing.T) {
	sh, c := start(t, 1)
	require.Equal(t, "[]\n", sh.ok("transactions list --json"))
	require.Equal(t, "[]\n", sh.ok("transactions describe --json"))
	require.NoError(t, beginTransaction(t, c, "done").EndTransaction(t.Context(), kgo.TryCommit))
	stuck := beginTransaction(t, c, "stuck")
	sh.feed("after", "produce t").OK(t)

	sh.await("transactions list", `COORDINATOR\ndone +CompleteCommit +\d+ +1\nstuck +Ongoing +\d+ +1\n$`)
	require.Regexp(t, `COORDINATOR\nstuck +Ongoing +\d+ +1\n$`, sh.ok("transactions list --open"))
	require.Regexp(t, `PARTITIONS\ndone +CompleteCommit +\d+ +1 +1 +\w+ +- +-\nstuck +Ongoing +\d+ +0 +1 +\w+ +\w+ +t-0\n$`, sh.ok("transactions describe"))
	require.Equal(t, "done", sh.ok("consume t --raw"))

	sh.run("transactions abort done").Fails(t, cli.Failed, "transactional id done: it has no open transaction")
	for _, command := range []string{"describe", "abort"} {
		sh.run("transactions "+command+" other").Fails(t, cli.Failed, "transactional id other: it does not exist")
	}
	sh.run("transactions abort stuck --min-idle 0").Fails(t, cli.Usage, "needs --hanging")
	require.Equal(t, "stuck: aborted\n", sh.ok("transactions abort stuck"))
	require.Error(t, stuck.EndTransaction(t.Context(), kgo.TryCommit))
	sh.await("consume t --raw", "^doneafter$")
}

func TestOnlyAHangingTransactionIsAbortedInItsPartition(t *testing.T) {
	sh, c := start(t, 1)
	sh.feed("before", "produce t").OK(t)
	beginTransaction(t, c, "forgotten")
	deleted, err := c.Broker(1).Controller().DeleteTopics(t.Context(), []controller.TopicRef{{Name: wiring.TransactionsTopic}})
	require.NoError(t, err)
	require.NoError(t, deleted[0].Err)
	sh.await("transactions list --json", `^\[\]`)
	live := beginTransaction(t, c, "live")

	young := sh.run("transactions hanging --json")
	require.Equal(t, "[]\n", young.OK(t))
	require.Contains(t, young.Stderr, "Left out: 1 transaction")
	require.Empty(t, sh.ok("transactions abort --hanging t"))

	require.Regexp(t, `IDLE-FOR\nt +0 +\d+ +0 +1 +\w+\n$`, sh.ok("transactions hanging --min-idle 0"))
	require.Equal(t, "t-0 at offset 1: aborted\n", sh.ok("transactions abort --hanging t:0 --min-idle 0"))
	require.Empty(t, clitest.Decode[[]struct{}](t, sh.ok("transactions hanging t --min-idle 0 --json")))
	require.NoError(t, live.EndTransaction(t.Context(), kgo.TryCommit))
	sh.await("consume t --raw", "^beforelive$")
	sh.run("transactions abort --hanging missing").Fails(t, cli.Failed, "does not exist")
}

func TestNothingIsTakenForHangingWhileACoordinatorIsOffline(t *testing.T) {
	sh, c := start(t, 3)
	c.CreateTopic(broker.Topic{Name: wiring.TransactionsTopic, Assignment: [][]brokerkit.BrokerID{{3}}})
	c.CreateTopic(broker.Topic{Name: "t", Assignment: [][]brokerkit.BrokerID{{1}}})
	beginTransaction(t, c, "live")
	c.Stop(3)
	for _, id := range []brokerkit.BrokerID{1, 2} {
		_, err := c.Broker(id).Controller().Await(t.Context(), func(md *controller.Metadata) bool {
			_, live := md.Broker(3)
			return !live
		})
		require.NoError(t, err)
	}
	sh.brokers = c.Broker(1).Addr()
	for _, command := range []string{"hanging", "abort --hanging"} {
		sh.run("transactions "+command+" t --min-idle 0").Fails(t, cli.Failed, "__transaction_state-0 has no leader")
	}
}
