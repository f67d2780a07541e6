package client_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/cmd/brokerkit/internal/cli"
	"github.com/brokerkit/brokerkit/cmd/brokerkit/internal/clitest"
)

func TestTheLifeOfATopic(t *testing.T) {
	sh, _ := start(t, 1)
	require.Equal(t, "[]\n", sh.ok("topics list --json"))
	require.Equal(t, "a: created\nb: created\n", sh.ok("topics create b a -p 2 --set cleanup.policy=compact,delete"))
	sh.run("topics create a").Fails(t, cli.Failed, "TOPIC_ALREADY_EXISTS")
	require.Equal(t, "a: exists\n", sh.ok("topics create a --if-not-exists"))
	sh.run("topics create c --set retension.ms=1").Fails(t, cli.Failed, "did you mean retention.ms?")
	sh.run("topics create c --set retention.ms").Fails(t, cli.Usage, "is not KEY=VALUE")
	sh.run("topics create c -r 2").Fails(t, cli.Failed, "INVALID_REPLICATION_FACTOR")
	require.Equal(t, "a\nb\n", sh.ok("topics list"))
	require.Equal(t, "b\n:4\n", clitest.Run(t.Context(), newRoot(), "", "__complete", "topics", "delete", "-b", sh.brokers, "b").Stdout)

	sh.run("topics alter a").Fails(t, cli.Usage, "partitions set unset")
	sh.run("topics alter a -p 9 --set retention.ms=soon").Fails(t, cli.Failed, "retention.ms")
	sh.run("topics alter a -p 1").Fails(t, cli.Failed, "INVALID_PARTITIONS")
	sh.ok("topics alter a -p 3 --set retention.ms=5000 --unset cleanup.policy")
	described := clitest.Decode[[]struct {
		Count   int `json:"partition_count"`
		Configs map[string]string
	}](t, sh.ok("topics describe a --json"))[0]
	require.Equal(t, 3, described.Count)
	require.Equal(t, "5000", described.Configs["retention.ms"])
	require.NotContains(t, described.Configs, "cleanup.policy")

	partly := sh.run("topics delete a c --json")
	partly.Fails(t, cli.Failed, "topic c")
	require.Regexp(t, `^\[\{"name":"a","result":"deleted"\},\{"name":"c","result":"failed","error":".+"\}\]\n$`, partly.Stdout)
	sh.ok("topics delete a --if-exists")
	sh.run("topics describe a").Fails(t, cli.Failed, "topic a: it does not exist")
}

func TestDescribeAndElect(t *testing.T) {
	sh, c := start(t, 3)
	sh.ok("topics create t --set min.insync.replicas=1 --set retention.ms=9000000")
	c.WaitISR("t", 0)
	sh.feed(`{"partitions":[{"topic":"t","partition":0,"replicas":[3,1,2]}]}`, "reassign execute -").OK(t)
	c.WaitISR("t", 0)
	sh.ok("elect")
	sh.await("topics describe t", "Leader: 3")
	require.Empty(t, sh.ok("topics describe --under-replicated"))

	c.Stop(3)
	sh.await("topics describe t", "^Topic: t\tTopicId: [\\w-]{22}\tPartitionCount: 1\tReplicationFactor: 3\tConfigs: .*retention.ms=9000000.*\n"+
		"\tTopic: t\tPartition: 0\tLeader: 1\tReplicas: 3,1,2\tIsr: 1,2\n$")
	sh.await("topics describe --under-replicated", "^\tTopic: __consumer_offsets\t.*\n\tTopic: t\tPartition: 0.*\n$")
	sh.run("elect t").Fails(t, cli.Failed, "PREFERRED_LEADER_NOT_AVAILABLE")
	c.Restart(3)
	c.WaitISR("t", 0)
	require.Equal(t, "t-0: elected\n", sh.ok("elect t:0"))
	require.Equal(t, "[]\n", sh.ok("elect --json"))
	sh.run("elect t:1").Fails(t, cli.Failed, "no partition 1")
	sh.run("elect t:x").Fails(t, cli.Usage, "is not TOPIC")
}

func TestAnUncleanElection(t *testing.T) {
	sh, c := start(t, 3)
	sh.ok("topics create t -r 2 --set min.insync.replicas=1")
	c.WaitISR("t", 0)
	sh.feed(`{"partitions":[{"topic":"t","partition":0,"replicas":[1,2]}]}`, "reassign execute -").OK(t)
	c.Stop(2)
	c.WaitISR("t", 0, 1)
	c.Stop(1)
	c.Restart(2)
	sh.brokers = c.Addrs()[2]
	sh.await("topics describe --unavailable", "Leader: none")
	sh.run("consume t --timeout 1s").Fails(t, cli.Failed, "t-0: it has no leader")
	sh.run("elect --unclean").Fails(t, cli.Usage, "can lose records")
	require.Equal(t, "t-0: elected\n", sh.ok("elect t --unclean"))
	sh.await("topics describe t", "Leader: 2")
}
