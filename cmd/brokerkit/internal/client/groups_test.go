package client_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/brokerkit/brokerkit/cmd/brokerkit/internal/cli"
	"github.com/brokerkit/brokerkit/cmd/brokerkit/internal/clitest"
)

func TestTheLifeOfAGroup(t *testing.T) {
	sh, _ := start(t, 1)
	require.Equal(t, "[]\n", sh.ok("groups describe --json"))
	sh.feed("0\n1\n2\n3\n4\n", "produce t").OK(t)
	require.Equal(t, "01", sh.ok("consume t -g g -n 2 --raw"))
	require.Regexp(t, `\ng +Empty +1 +classic\n$`, sh.ok("groups list"))
	require.Regexp(t, `Lag: 3\tType: classic\nTOPIC +PARTITION +CURRENT-OFFSET +LOG-END-OFFSET +LAG .*\nt +0 +2 +5 +3 +- +- +-\n$`, sh.ok("groups describe g"))
	require.Equal(t, "234", sh.ok("consume t -g g --raw"))
	require.Empty(t, sh.ok("consume t -g g"))

	lag := func() int { return clitest.Decode[[]struct{ Lag int }](t, sh.ok("groups describe g --json"))[0].Lag }
	require.JSONEq(t, `[{"topic":"t","partition":0,"old_offset":5,"new_offset":0}]`, sh.ok("groups reset g --to earliest --dry-run --json"))
	require.Zero(t, lag())
	for to, want := range map[string]int{"earliest": 5, "latest": 0, "1": 4, "-2": 2, "1h": 5, "2200-01-01T00:00:00Z": 0} {
		sh.ok("groups reset g t:0 --to " + to)
		require.Equal(t, want, lag(), to)
	}
	sh.run("groups reset g --to 6").Fails(t, cli.Failed, "outside partition t-0")
	sh.run("groups reset g").Fails(t, cli.Usage, `"to"`)
	sh.run("groups reset other --to 0").Fails(t, cli.Failed, "has no offsets")

	require.Equal(t, "g: deleted\n", sh.ok("groups delete g"))
	for _, command := range []string{"describe", "delete"} {
		sh.run("groups "+command+" g").Fails(t, cli.Failed, "group g: it does not exist")
	}
}

func TestALiveGroupWithHostileNames(t *testing.T) {
	sh, c := start(t, 1)
	const group, clientID = "g\x1b]0;title\a\nforged", "c\u009b2J\t\u202e"
	sh.feed("v", "produce t").OK(t)
	c.Client(kgo.ConsumerGroup(group), kgo.ClientID(clientID), kgo.ConsumeTopics("t"), kgo.DisableAutoCommit())
	c.WaitGroup(group, 1)

	refused := []clitest.Result{sh.run("groups delete", group), sh.run("groups reset --to 0", group, "t")}
	for _, r := range refused {
		r.Fails(t, cli.Failed, `group g\x1b]0;title\a\nforged: it has members`)
	}
	described := sh.ok("groups describe")
	require.Contains(t, described, `Group: g\x1b]0;title\a\nforged`+"\tState: Stable\tMembers: 1")
	require.Contains(t, described, `c\u009b2J\t\u202e`+"\n")
	asJSON := sh.ok("groups describe --json")
	require.Equal(t, group, clitest.Decode[[]struct{ Name string }](t, asJSON)[0].Name)
	completions := clitest.Run(t.Context(), newRoot(), "", "__complete", "groups", "delete", "-b", sh.brokers, "").Stdout
	for _, out := range []string{described, asJSON, sh.ok("groups list"), sh.ok("groups list --json"), completions} {
		require.NotRegexp(t, "[\x1b\a\u009b\u202e]|\nforged", out)
	}
}

func TestAGroupsSettingsAreShownAndAltered(t *testing.T) {
	sh, _ := start(t, 1)
	require.Equal(t, "[]\n", sh.ok("groups settings --json"))
	require.Equal(t, "w: altered\n", sh.ok("groups alter w --set share.auto.offset.reset=earliest --set share.delivery.count.limit=3"))
	sh.ok("groups alter w --unset share.delivery.count.limit")
	require.JSONEq(t, `[{"name":"w","configs":{"share.auto.offset.reset":"earliest"}}]`, sh.ok("groups settings --json"))
	require.Regexp(t, `\nw +share.delivery.count.limit +5\n`, sh.ok("groups settings w --all"))
	sh.run("groups alter w --set share.delivery.count.limit=11").Fails(t, cli.Failed, "group w: invalid value")
	sh.run("groups alter w").Fails(t, cli.Usage, "set")
}
