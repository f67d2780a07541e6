package client_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/brokerkit/brokerkit/cmd/brokerkit/internal/cli"
	"github.com/brokerkit/brokerkit/cmd/brokerkit/internal/clitest"
)

func TestTheLifeOfAConsumerGroup(t *testing.T) {
	sh, c := start(t, 1)
	sh.feed("0\n1\n2\n", "produce t").OK(t)
	member := c.Client(kgo.ConsumerGroup("g"), kgo.ServerSideBalancer(), kgo.ClientID("till"), kgo.ConsumeTopics("t"), kgo.DisableAutoCommit())
	require.NoError(t, member.CommitRecords(t.Context(), member.PollRecords(t.Context(), 1).Records()...))
	c.WaitGroup("g", 1)
	require.Regexp(t, `\ng +Stable +1 +consumer\n$`, sh.ok("groups list --type consumer"))
	require.Equal(t, "[]\n", sh.ok("groups list --type classic --json"))
	sh.run("groups list --type queue").Fails(t, cli.Usage, "not classic, consumer or share")
	require.Regexp(t, `Assignor: uniform\t.*Lag: 2\tType: consumer\n.*\nt +0 +1 +3 +2 .* till\n$`, sh.ok("groups describe g"))
	for _, command := range []string{"reset g --to 0", "delete g"} {
		sh.run("groups "+command).Fails(t, cli.Failed, "group g: it has members")
	}

	member.Close()
	c.WaitGroup("g", 0)
	sh.run("groups reset g --to 0 --share").Fails(t, cli.Failed, "is a consumer group, not a share group")
	require.JSONEq(t, `[{"topic":"t","partition":0,"old_offset":1,"new_offset":3}]`, sh.ok("groups reset g --to latest --json"))
	require.Contains(t, sh.ok("groups describe"), "Lag: 0\tType: consumer")
	require.Equal(t, "g: deleted\n", sh.ok("groups delete g"))
}

func TestTheLifeOfAShareGroup(t *testing.T) {
	sh, c := start(t, 1)
	sh.feed("0\n1\n2\n3\n", "produce t").OK(t)
	require.JSONEq(t, `[{"topic":"t","partition":0,"old_offset":null,"new_offset":1}]`, sh.ok("groups reset w t --to 1 --share --json"))
	member := c.Client(kgo.ShareGroup("w"), kgo.ClientID("worker"), kgo.ConsumeTopics("t"))
	records := member.PollFetches(t.Context()).Records()
	require.Len(t, records, 3)
	records[1].Ack(kgo.AckAccept)
	require.NoError(t, member.FlushAcks(t.Context()))
	id := c.WaitGroup("w", 1).Members[0].ID

	require.Regexp(t, `\nw +Stable +1 +share\n$`, sh.ok("groups list"))
	require.Regexp(t, `Lag: 2\tType: share\nTOPIC +PARTITION +START-OFFSET .*\nt +0 +1 +4 +2 +1\nCONSUMER-ID .*\n.* worker +1\n$`, sh.ok("groups describe w"))
	type described struct {
		Partitions []struct {
			MemberIDs []string `json:"member_ids"`
		}
	}
	require.Equal(t, []string{id}, clitest.Decode[[]described](t, sh.ok("groups describe --json"))[0].Partitions[0].MemberIDs)
	for _, command := range []string{"reset w --to 0", "delete w"} {
		sh.run("groups "+command).Fails(t, cli.Failed, "group w: it has members")
	}

	member.Close()
	c.WaitGroup("w", 0)
	sh.ok("groups reset w --to earliest")
	require.Regexp(t, `\nt +0 +0 +4 +4 +0\n$`, sh.ok("groups describe w"))
	require.Equal(t, "w: deleted\n", sh.ok("groups delete w"))
	sh.run("groups describe w").Fails(t, cli.Failed, "group w: it does not exist")
}
