package client_test

import (
	"log/slog"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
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
	notHanging := sh.run("transactions abort --hanging t:0")
	require.Empty(t, notHanging.OK(t))
	require.Contains(t, notHanging.Stderr, `does not hang: its id is "stuck", and "brokerkit transactions abort ID" ends it`)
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

func TestBadArgumentsOfTheTransactionCommands(t *testing.T) {
	sh, _ := start(t, 1)
	for _, command := range []string{"transactions describe", "transactions abort"} {
		sh.run(command, "").Fails(t, cli.Usage, "a transactional id cannot be empty")
		sh.run(command, strings.Repeat("x", 40_000)).Fails(t, cli.Usage, "40000 bytes is longer than the limit of 32767")
		sh.run(command, strings.Repeat("x", 32_767)).Fails(t, cli.Failed, "it does not exist")
		unknown := sh.run(command, "a\x1b[2J\nb")
		unknown.Fails(t, cli.Failed, `transactional id a\x1b[2J\nb: it does not exist`)
		require.Empty(t, unknown.Stdout)
	}
	for _, command := range []string{"hanging", "abort --hanging"} {
		sh.run("transactions "+command+" t --min-idle -1s").Fails(t, cli.Usage, "--min-idle is -1s, and cannot be negative")
	}
}

func TestAnAbortThatTheProducerDidNotAskForIsLoggedAndFailsItsNextRequest(t *testing.T) {
	t.Parallel()
	out, err := os.Create(file(t, ""))
	require.NoError(t, err)
	defer out.Close()
	logged := func() string {
		text, _ := os.ReadFile(out.Name())
		return string(text)
	}
	b, err := broker.Start(t.Context(), broker.Config{
		Dir: t.TempDir(), Listen: "127.0.0.1:0", Logger: slog.New(slog.NewTextHandler(out, nil)),
		Settings: map[string]string{"transaction.state.log.num.partitions": "1"},
	})
	require.NoError(t, err)
	defer b.Close()
	sh := shell{t, b.Addr()}
	sh.ok("topics create t")
	write := func(producer *kgo.Client) error {
		return producer.ProduceSync(t.Context(), &kgo.Record{Topic: "t"}).FirstErr()
	}
	begin := func(id string, timeout time.Duration) *kgo.Client {
		producer, err := b.Client(kgo.TransactionalID(id), kgo.TransactionTimeout(timeout))
		require.NoError(t, err)
		t.Cleanup(producer.Close)
		require.NoError(t, producer.BeginTransaction())
		require.NoError(t, write(producer))
		return producer
	}

	require.NoError(t, begin("own", time.Minute).EndTransaction(t.Context(), kgo.TryAbort))
	writer, committer := begin("writer", time.Minute), begin("committer", time.Minute)
	sh.ok("transactions abort writer committer")
	require.Regexp(t, `an operator aborted a transaction.*transactional_id=writer`, logged())
	require.NotContains(t, logged(), "transactional_id=own")
	sh.await("transactions describe writer", "CompleteAbort")
	require.ErrorIs(t, write(writer), kerr.InvalidProducerEpoch)
	require.ErrorIs(t, committer.EndTransaction(t.Context(), kgo.TryCommit), kerr.InvalidTxnState)

	slow := begin("slow", time.Second)
	sh.await("transactions describe slow", "CompleteAbort")
	require.Regexp(t, `aborting a transaction that has timed out.*transactional_id=slow`, logged())
	require.ErrorIs(t, slow.EndTransaction(t.Context(), kgo.TryCommit), kerr.InvalidTxnState)

	begin("hanging", time.Minute)
	_, err = b.Controller().DeleteTopics(t.Context(), []controller.TopicRef{{Name: wiring.TransactionsTopic}})
	require.NoError(t, err)
	sh.await("transactions abort --hanging t --min-idle 0", "aborted")
	require.Regexp(t, `an operator ended a transaction in one partition.*topic=t partition=0`, logged())
}
