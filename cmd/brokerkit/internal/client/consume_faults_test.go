package client_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker"
	"github.com/brokerkit/brokerkit/cmd/brokerkit/internal/clitest"
)

func TestABatchThatFailsTheClientsChecksumIsNamed(t *testing.T) {
	sh, c := start(t, 1)
	sh.ok("topics create t")
	for _, line := range []string{"a\n", "b\n", "c\n", "d\n"} {
		sh.feed(line, "produce t --compression none").OK(t)
	}
	flipSealed(t, c, 1, 67, 1) // the broker trusts what it has just written
	for _, flags := range []string{"", "--follow", "--from 2", "--group g"} {
		r := sh.run("consume t " + flags)
		require.Contains(t, r.Stderr, "partition t-0: the batch at offset 2 fails its checksum; run this again", flags)
		require.EqualValues(t, 5, r.Code, flags)
	}
}

func TestAConsumerWaitsForALeader(t *testing.T) {
	sh, c := start(t, 3)
	c.CreateTopic(broker.Topic{Name: "t", Assignment: [][]brokerkit.BrokerID{{3}}})
	sh.feed("a\n", "produce t").OK(t)
	c.Stop(3)
	patient := make(chan clitest.Result, 1)
	go func() { patient <- sh.run("consume t --timeout 60s") }()
	require.Contains(t, sh.run("consume t --timeout 2s").Stderr, "it has no leader")
	c.Restart(3)
	require.Equal(t, "a\n", (<-patient).OK(t))
}

func TestAConsumerOutlastsALeaderThatCannotBeReached(t *testing.T) {
	sh, c := start(t, 3)
	c.CreateTopic(broker.Topic{Name: "t", Assignment: [][]brokerkit.BrokerID{{3, 1, 2}}})
	sh.feed("a\n", "produce t").OK(t)
	c.Crash(3)
	require.Equal(t, "a\n", sh.ok("consume t --timeout 60s"))
}
