package clients

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/brokerkit/brokerkit/test/internal/kafka"
	"github.com/brokerkit/brokerkit/test/internal/serve"
)

// The main classes of kafka-console-share-consumer, kafka-share-groups and kafka-share-consumer-perf-test.
const (
	consoleShareConsumer     = "org.apache.kafka.tools.consumer.ConsoleShareConsumer"
	shareGroupCommand        = "org.apache.kafka.tools.consumer.group.ShareGroupCommand"
	shareConsumerPerformance = "org.apache.kafka.tools.ShareConsumerPerformance"
)

func TestKafkasToolsConsumeAndManageAShareGroup(t *testing.T) {
	t.Parallel()
	tools := kafka.StartTools(t)
	// Each of the tools' consumers waits for its second heartbeat.
	addr := serve.Start(t, serve.Config{Settings: map[string]string{
		"group.share.heartbeat.interval.ms": "200", "group.share.min.heartbeat.interval.ms": "200", "group.share.assignment.interval.ms": "0",
	}}).Addr
	// run returns what a tool printed, with one space between words.
	run := func(tool, args string) string {
		t.Helper()
		out := tools.Run(tool, strings.Fields("--bootstrap-server "+addr+" "+args)...)
		return strings.Join(strings.Fields(out), " ")
	}
	manage := func(args string) string {
		t.Helper()
		return run(shareGroupCommand, "--group workers "+args)
	}
	producer := newFranz(t, addr, kgo.DefaultProduceTopic(jobs))
	admin := kadm.NewClient(producer)
	_, err := admin.CreateTopic(patient(t), 1, 1, nil, jobs)
	require.NoError(t, err)
	require.NoError(t, producer.ProduceSync(patient(t), kgo.StringRecord("a"), kgo.StringRecord("b"), kgo.StringRecord("c")).FirstErr())
	requireStart := func(offset, lag int) {
		t.Helper()
		awaitShareMembers(t, admin, 0)
		require.Regexp(t, fmt.Sprintf(`^GROUP TOPIC PARTITION START-OFFSET LAG workers jobs 0 %d %d$`, offset, lag), manage("--describe --offsets"))
	}

	const (
		rewind  = "--reset-offsets --topic jobs --to-earliest --execute"
		consume = "--group workers --topic jobs --max-messages 3 --formatter-property print.offset=true --formatter-property print.delivery=true"
	)
	require.Equal(t, "GROUP TOPIC PARTITION NEW-OFFSET workers jobs 0 0", manage(rewind))
	requireStart(0, 3)
	require.Equal(t, "Offset:0 Delivery:1 a Offset:1 Delivery:1 b Offset:2 Delivery:1 c", run(consoleShareConsumer, consume+" --release"))
	requireStart(0, 3)
	require.Equal(t, "Offset:0 Delivery:2 a Offset:1 Delivery:2 b Offset:2 Delivery:2 c", run(consoleShareConsumer, consume))
	requireStart(3, 0)

	manage(rewind)
	measured := run(shareConsumerPerformance, "--group workers --topic jobs --num-records 3 --timeout 120000 --hide-header")
	require.Regexp(t, `, 3, \d+$`, measured, "the records, and the time that they took")
	requireStart(3, 0)

	idle := newFranz(t, addr, kgo.ClientID("idle"), kgo.ShareGroup(shareGroup), kgo.ConsumeTopics(jobs))
	id := awaitShareMembers(t, admin, 1).Members[0].MemberID
	require.Equal(t, "GROUP STATE workers Stable", run(shareGroupCommand, "--list --state"))
	require.Equal(t, "GROUP COORDINATOR (ID) STATE #MEMBERS workers "+addr+" (0) Stable 1", manage("--describe --state"))
	require.Equal(t, "GROUP CONSUMER-ID HOST CLIENT-ID #PARTITIONS ASSIGNMENT workers "+id+" /127.0.0.1 idle 1 jobs:0", manage("--describe --members"))
	require.Contains(t, manage("--delete"), "is not EMPTY")
	idle.Close()
	awaitShareMembers(t, admin, 0)

	require.Equal(t, "TOPIC STATUS jobs Successful", manage("--delete-offsets --topic jobs"))
	require.Equal(t, "Share group 'workers' has no offset information.", manage("--describe --offsets"))
	require.Contains(t, manage("--delete"), "was successful")
	require.Empty(t, run(shareGroupCommand, "--list"))
}
