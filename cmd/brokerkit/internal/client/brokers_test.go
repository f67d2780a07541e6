package client_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker"
	"github.com/brokerkit/brokerkit/cmd/brokerkit/internal/cli"
)

func TestRebalancingAndRetiring(t *testing.T) {
	sh, c := start(t, 4)
	c.CreateTopic(broker.Topic{Name: "t", Assignment: [][]brokerkit.BrokerID{{1}, {1}, {1}, {1}, {1}}})
	c.Seed("t", broker.Record{Value: []byte("kept")})
	out := sh.ok("rebalance --dry-run")
	require.Regexp(t, `\n1 .* 6 -> 2 `, out)
	require.Contains(t, out, "A rebalance would change")
	require.Contains(t, sh.ok("rebalance --throttle none"), "rebalance: done")
	require.Contains(t, sh.ok("rebalance --dry-run"), "would change 0 partitions")

	require.Contains(t, sh.ok("brokers retire 1 --throttle 10MiB"), "broker 1: retired")
	require.Regexp(t, `\n1 .* up, retired +0 +0\n`, sh.ok("brokers list"))
	require.Regexp(t, `(?s)is healthy.*\n1 [^\n]*, retired .*note: Broker 1 is retired, and still runs`, sh.ok("status"))
	require.Equal(t, "kept\n", sh.ok("consume t"))
	require.Contains(t, sh.ok("brokers retire 2 --cancel"), "broker 2: not retiring")
	for line, want := range map[string]struct {
		code    cli.Code
		message string
	}{
		"brokers retire 2":             {cli.Failed, "only brokers [3 4] would remain"},
		"brokers retire 9":             {cli.Failed, "broker 9 has never registered"},
		"brokers retire 1 --cancel":    {cli.Failed, "retired for good"},
		"brokers retire two":           {cli.Usage, "not a broker's id"},
		"rebalance --throttle 0":       {cli.Usage, "above zero"},
		"rebalance --cancel --dry-run": {cli.Usage, "dry-run"},
	} {
		r := sh.run(line)
		require.Equal(t, want.code, r.Code, line)
		require.Contains(t, r.Stderr, want.message, line)
	}
}
