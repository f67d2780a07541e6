package client_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit/broker/brokertest"
	"github.com/brokerkit/brokerkit/cmd/brokerkit/internal/cli"
	"github.com/brokerkit/brokerkit/cmd/brokerkit/internal/clitest"
)

// awaitThrottle waits until each broker has the rate, or with "" none, and topic t its lists.
func awaitThrottle(t *testing.T, c *brokertest.Cluster, rate string) {
	t.Helper()
	admin := kadm.NewClient(c.Client())
	require.Eventually(t, func() bool {
		brokers, err1 := admin.DescribeBrokerConfigs(t.Context(), 1, 2, 3)
		topics, err2 := admin.DescribeTopicConfigs(t.Context(), "t")
		var set []string
		for _, r := range append(brokers, topics...) {
			for _, config := range r.Configs {
				if strings.Contains(config.Key, "throttled") && config.Source != kmsg.ConfigSourceDefaultConfig {
					set = append(set, config.MaybeValue())
				}
			}
		}
		return err1 == nil && err2 == nil && (rate == "" && set == nil || len(set) == 8 && set[0] == rate)
	}, 30*time.Second, 10*time.Millisecond)
}

func TestOffABrokerAndBackOntoIt(t *testing.T) {
	sh, c := start(t, 3)
	sh.ok("topics create t -p 6 -r 2")
	c.WaitISR("t", 5)
	sh.feed(strings.Repeat("a:1\nb:2\nc:3\nd:4\n", 50), "produce t -k :").OK(t)

	off := sh.run("reassign plan t --off 3")
	require.Contains(t, off.Stderr, "copies 4 replicas: broker 1 from 4 to 6, broker 2 from 4 to 6, broker 3 from 4 to 0.")
	require.True(t, strings.HasSuffix(sh.ok("reassign execute --throttle 10MiB", file(t, off.OK(t))), "Done.\n"))
	sh.await("topics describe t", `^Topic.*\n(\t.*Replicas: [12],[12]\tIsr: .*\n){6}$`)
	awaitThrottle(t, c, "")

	sh.brokers = c.Addrs()[0]
	onto := sh.run("reassign plan t")
	require.Contains(t, onto.Stderr, "copies 4 replicas: broker 1 from 6 to 4, broker 2 from 6 to 4, broker 3 from 0 to 4.")
	require.True(t, strings.HasSuffix(sh.feed(onto.OK(t), "reassign execute - --json").OK(t), `{"moving":0,"bytes_left":0}`+"\n"))
	require.Equal(t, 200, strings.Count(sh.ok("consume t"), "\n"))
	sh.await("reassign plan t", `^\{"version":1,"partitions":\[\n\]\}\n$`)

	sh.run("reassign plan t --onto 1").Fails(t, cli.Failed, "has 2 replicas")
	sh.run("reassign plan t --onto 1,9").Fails(t, cli.Failed, "--onto names broker 9")
	sh.run("reassign plan t --off 9").Fails(t, cli.Failed, "--off names broker 9")
	c.Stop(3)
	require.Eventually(t, func() bool {
		return strings.Contains(sh.run("reassign plan t").Stderr, "broker 3 holds replicas and is down")
	}, 30*time.Second, 20*time.Millisecond)
	sh.feed(sh.ok("reassign plan t --off 3"), "reassign execute -").OK(t)
}

func TestASlowMoveIsWatchedInterruptedAndCancelled(t *testing.T) {
	sh, c := start(t, 3)
	sh.ok("topics create t -r 1")
	c.MoveLeader("t", 0, 1)
	sh.feed(strings.Repeat("x", 4096), "produce t").OK(t)
	release := c.Hold(2)
	plan := file(t, "\uFEFF{\"version\":1,\r\n\"partitions\":[{\"topic\":\"t\",\"partition\":0,\"replicas\":[2],\"log_dirs\":[\"any\"]}]}\r\n")

	ctx, interrupt := context.WithCancel(t.Context())
	watched := make(chan clitest.Result)
	go func() { watched <- sh.within(ctx, "", "reassign execute --throttle 1MB", plan) }()
	sh.await("reassign status", `\nt +0 +2,1 +2 +1 +0 B +4\.1 KiB\n$`)
	sh.await("topics describe t", "ReplicationFactor: 1\t.*\n.*Replicas: 2,1\tIsr: 1\tAdding Replicas: 2\tRemoving Replicas: 1\n$")
	interrupt()
	(<-watched).Fails(t, cli.Interrupted, "'brokerkit reassign wait' picks up")
	awaitThrottle(t, c, "1000000")

	sh.run("reassign plan t").Fails(t, cli.Failed, "t-0 is being moved")
	sh.feed(`{"partitions":[{"topic":"t","partition":0,"replicas":[3]}]}`, "reassign execute -").Fails(t, cli.Failed, "being moved elsewhere")
	require.Equal(t, "t-0: cancelled\n", sh.ok("reassign cancel"))
	awaitThrottle(t, c, "")
	sh.run("reassign wait", plan).Fails(t, cli.Failed, "t-0 is on 1 and not 2")

	for _, rate := range []string{"1024", "2048"} {
		require.Equal(t, "t-0: begun\n", sh.ok("reassign execute --no-wait --throttle "+rate, plan))
		awaitThrottle(t, c, rate)
	}
	release()
	require.Contains(t, sh.ok("reassign wait", plan), "Done.")
	awaitThrottle(t, c, "")
}

func TestABadPlanChangesNothing(t *testing.T) {
	sh, c := start(t, 3)
	sh.ok("topics create t")
	c.WaitISR("t", 0)
	const good = `{"topic":"t","partition":0,"replicas":[1]}`
	for entries, words := range map[string]string{
		good + ",\n\n":                 "standard input:3: it is not JSON",
		good + "," + good:              "lists partition t-0 twice",
		`{"topic":"t","replicas":[1]}`: "entry 1",
		`{"topic":"t","partition":0,"replicas":[1,null]}`: "entry 1",
		`{"topic":"t","partition":0,"replicas":[1,1]}`:    "on broker 1 twice",
		`{"topic":"t","partition":0,"replicas":"1"}`:      "must be an array",
		`{"topic":"t","partition":0,"replica":[1]}`:       `unknown field "replica"`,
	} {
		sh.feed(`{"partitions":[`+entries+`]}`, "reassign execute -").Fails(t, cli.Usage, words)
	}
	for entry, words := range map[string]string{
		`{"topic":"u","partition":0,"replicas":[1]}`: "topic u: it does not exist",
		`{"topic":"t","partition":1,"replicas":[1]}`: "no partition 1",
	} {
		sh.feed(`{"partitions":[`+good+","+entry+`]}`, "reassign execute - --throttle 1k").Fails(t, cli.Failed, words)
	}
	sh.feed(`{"partitions":[{"topic":"t","partition":0,"replicas":[7]}]}`, "reassign execute -").Fails(t, cli.Failed, "to broker 7")
	sh.run("reassign execute - --throttle fast").Fails(t, cli.Usage, "such as")
	sh.await("topics describe t", "ReplicationFactor: 3")
	awaitThrottle(t, c, "")
}
