package client_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/cmd/brokerkit/internal/cli"
)

func TestQuotasAreListedAndAltered(t *testing.T) {
	sh, _ := start(t, 1)
	require.Equal(t, "[]\n", sh.ok("quotas list --json"))
	require.Equal(t, `user "ann" with the default client id: altered`+"\n",
		sh.ok("quotas alter --for-user ann --for-client <default> --set producer_byte_rate=10000000 --set request_percentage=12.5"))
	sh.ok("quotas alter --for-ip 2001:DB8:0::1 --set connection_creation_rate=5")
	require.Regexp(t, `\nann +<default> +- +producer_byte_rate +10000000\n`, sh.ok("quotas list"))
	sh.ok("quotas alter --for-user ann --for-client <default> --unset producer_byte_rate")
	require.JSONEq(t, `[{"user":"ann","client_id":"<default>","quotas":{"request_percentage":12.5}},
		{"ip":"2001:db8::1","quotas":{"connection_creation_rate":5}}]`, sh.ok("quotas list --json"))

	sh.run("quotas alter --for-user default --set producer_byte_rate=100KiB").Fails(t, cli.OK, "give '<default>'")
	require.Regexp(t, `\ndefault +- +- +producer_byte_rate +102400\n`, sh.ok("quotas list"))
	sh.run("quotas alter --for-user User:ann --set producer_byte_rate=1").Fails(t, cli.Usage, `give "ann"`)
	sh.run("quotas alter --for-user ann --set producer_byte_rate=1XB").Fails(t, cli.Usage, "such as 1000000, 50MB")
	sh.run("quotas alter --for-user ann --set request_percentage=1MB").Fails(t, cli.Usage, "no suffix")
	sh.run("quotas alter --for-user ann --set bytes=1").Fails(t, cli.Failed, `user "ann": it can have no quota "bytes"`)
	sh.run("quotas alter --for-user= --for-client app --set producer_byte_rate=1").Fails(t, cli.Usage, "--for-user is empty")
	sh.run("quotas alter --set producer_byte_rate=1").Fails(t, cli.Usage, "for-user")
}
