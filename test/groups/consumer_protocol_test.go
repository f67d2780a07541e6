package groups

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/brokerkit/brokerkit/assignor"
	"github.com/brokerkit/brokerkit/broker"
	"github.com/brokerkit/brokerkit/coordinator"
	"github.com/brokerkit/brokerkit/test/internal/kafka"
	"github.com/brokerkit/brokerkit/test/internal/peer"
	"github.com/brokerkit/brokerkit/test/internal/proc"
	"github.com/brokerkit/brokerkit/test/internal/serve"
)

// quickHeartbeats makes a consumer group (KIP-848) settle soon.
var quickHeartbeats = map[string]string{"group.consumer.min.heartbeat.interval.ms": "200", "group.consumer.heartbeat.interval.ms": "200"}

func javaConsumerProtocol(t *testing.T, addr, group, topic string) *exec.Cmd {
	return kafka.Command(t, kafka.ConsoleConsumer, "--bootstrap-server", addr, "--group", group, "--topic", topic, "--from-beginning",
		"--command-property", "group.protocol=consumer")
}

// librdkafkaConsumerProtocol takes a topic that begins with ^ for a pattern.
func librdkafkaConsumerProtocol(t *testing.T, addr, group, topic string, settings ...string) *exec.Cmd {
	packages, err := peer.Path("python")
	require.NoError(t, err)
	cmd := exec.Command("/usr/bin/python3", append([]string{"testdata/consume_librdkafka.py", addr, group, topic}, settings...)...)
	cmd.Env = append(os.Environ(), "PYTHONPATH="+packages)
	return cmd
}

// awaitConsumers waits until a consumer group is stable with n members, each of which has
// partitions, or empty if n is zero.
func (s *scene) awaitConsumers(group string, n int) (g kadm.DescribedConsumerGroup) {
	s.t.Helper()
	s.await(func() error {
		groups, err := s.admin.DescribeConsumerGroups(s.t.Context(), group)
		g = groups[group]
		idle := slices.ContainsFunc(g.Members, func(m kadm.ConsumerGroupMember) bool { return len(m.Assignment) == 0 })
		if err == nil && (len(g.Members) != n || idle || g.State != "Stable" && g.State != "Empty") {
			err = fmt.Errorf("%s does not have %d members with partitions: %+v", group, n, g)
		}
		return err
	})
	return g
}

// runTools returns each command's output with one space between words.
func (s *scene) runTools(commands ...string) []string {
	s.t.Helper()
	tools := kafka.StartTools(s.t)
	var outputs []string
	for _, command := range commands {
		words := strings.Fields(command)
		outputs = append(outputs, strings.Join(strings.Fields(tools.Run(words[0], words[1:]...)), " "))
	}
	return outputs
}

func (s *scene) groupCommand(args string) string {
	return kafka.ConsumerGroupCommand + " --bootstrap-server " + s.Addr + " " + args
}

func TestThreeClientsShareAConsumerGroupAndOutliveACrash(t *testing.T) {
	s := newScene(t, quickHeartbeats)
	s.createTopic("orders", 3)
	members := []consumer{
		startProgram(t, javaConsumerProtocol(t, s.Addr, "mixed", "orders")),
		startProgram(t, librdkafkaConsumerProtocol(t, s.Addr, "mixed", "^ord.*")),
		s.join("mixed", kgo.ConsumeTopics("orders"), kgo.ServerSideBalancer()).consumer,
	}
	lists := []func() []string{members[0].consumed, members[1].consumed, members[2].consumed}
	before := s.awaitConsumers("mixed", 3)
	for _, m := range before.Members {
		require.EqualValues(t, 1, m.MemberType, "%s uses the consumer protocol", m.ClientID)
	}

	const each = 10
	values := s.produce("orders", each)
	s.awaitConsumed(values, lists...)
	for i, list := range lists {
		assert.Len(t, list(), each, "member %d has one partition", i)
	}
	s.crash()
	values = append(values, s.produce("orders", each)...)
	s.awaitConsumed(values, lists...)
	require.Equal(t, before.Epoch, s.awaitConsumers("mixed", 3).Epoch, "the crash causes no rebalance")

	// The others take over where each leaves off.
	for i, m := range members[:2] {
		m.stop()
		s.awaitConsumers("mixed", 2-i)
		values = append(values, s.produce("orders", each)...)
		s.awaitConsumed(values, lists...)
	}
	s.awaitCommitted("mixed")
	assert.ElementsMatch(t, values, slices.Concat(lists[0](), lists[1](), lists[2]()))
}

func TestKafkasToolsManageAConsumerGroupAndReadItsRecords(t *testing.T) {
	s := newScene(t, quickHeartbeats)
	s.createTopic("orders", 2)
	s.produce("orders", 5)
	m := s.join("billing", kgo.ConsumeTopics("ord.*"), kgo.ConsumeRegex(), kgo.ClientID("till"), kgo.ServerSideBalancer())
	s.join("old", kgo.ConsumeTopics("orders"))
	s.awaitCommitted("billing")
	s.awaitMembers("old", 1)
	g := s.awaitConsumers("billing", 1)
	id := g.Members[0].MemberID

	out := s.runTools(
		s.groupCommand("--list --type consumer --state"),
		s.groupCommand("--describe --group billing"),
		s.groupCommand("--describe --group billing --members --verbose"),
		s.groupCommand("--describe --group billing --state --verbose"),
		kafka.GroupsCommand+" --bootstrap-server "+s.Addr+" --list",
	)
	require.Equal(t, "GROUP TYPE STATE billing Consumer Stable", out[0])
	require.Contains(t, out[1], "billing orders 1 5 5 0 "+id+" /127.0.0.1 till")
	require.Contains(t, out[2], fmt.Sprintf("billing %s /127.0.0.1 till 2 %d orders:0,1 %[2]d orders:0,1", id, g.Epoch))
	require.Contains(t, out[3], fmt.Sprintf("uniform Stable %d %[1]d 1", g.Epoch))
	require.Contains(t, out[4], "billing Consumer consumer")
	require.Contains(t, out[4], "old Classic consumer")
	m.stop()
	s.awaitConsumers("billing", 0)

	segment := filepath.Join(s.PartitionDir("__consumer_offsets", coordinator.PartitionFor("billing", 50)), "00000000000000000000.log")
	out = s.runTools(
		s.groupCommand("--reset-offsets --group billing --topic orders:1 --to-offset 2 --execute"),
		s.groupCommand("--describe --group billing"),
		s.groupCommand("--delete --group billing"),
	)
	require.Contains(t, out[1], "billing orders 1 2 5 3 - - -")
	require.Contains(t, out[2], "was successful")
	s.crash()
	groups, err := s.admin.ListGroups(t.Context())
	require.NoError(t, err)
	require.Equal(t, []string{"old"}, groups.Groups())

	dump := kafka.Run(t, kafka.DumpLogSegments, "--files", segment, "--offsets-decoder")
	require.NotContains(t, dump, "Error")
	const group = `"data":{"groupId":"billing"`
	member := group + `,"memberId":"` + id + `"}}`
	for _, record := range []struct{ key, value string }{
		{`{"type":"3",` + group + `}}`, `{"epoch":2`},
		{`{"type":"5",` + member, `{"instanceId":null,"rackId":null,"clientId":"till","clientHost":"/127.0.0.1","subscribedTopicNames":[],"subscribedTopicRegex":"`},
		{`{"type":"6",` + group + `}}`, fmt.Sprintf(`{"assignmentEpoch":%d`, g.Epoch)},
		{`{"type":"7",` + member, `{"topicPartitions":[{"topicId":"`},
		{`{"type":"8",` + member, fmt.Sprintf(`{"memberEpoch":%d,`, g.Epoch)},
		{`{"type":"16",` + group + `,"regularExpression":"` + *g.Members[0].SubscribedTopicRegex + `"}}`, `{"topics":["orders"],`},
	} {
		assert.Contains(t, dump, record.key+` payload: {"version":"0","data":`+record.value)
		assert.Contains(t, dump, record.key+` payload: <DELETE>`)
	}
}

func TestClientsChooseAProgramsAssignorByName(t *testing.T) {
	t.Parallel()
	b, err := broker.Start(t.Context(), broker.Config{
		Dir: t.TempDir(), Listen: "127.0.0.1:0", Settings: quickHeartbeats,
		Assignors: []coordinator.ServerAssignor{{Assignor: assignor.New("mine", assignor.RoundRobin().Assign)}},
	})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, b.Close()) })
	_, err = b.Produce(t.Context(), "orders", broker.Record{Value: []byte("first")})
	require.NoError(t, err)

	java := javaConsumerProtocol(t, b.Addr(), "java", "orders")
	java.Args = append(java.Args, "--command-property", "group.remote.assignor=mine")
	members := map[string]*proc.Process{
		"java":       proc.Background(t, java),
		"librdkafka": proc.Background(t, librdkafkaConsumerProtocol(t, b.Addr(), "librdkafka", "orders", "group.remote.assignor=mine")),
	}
	for group, p := range members {
		require.NoError(t, p.Await(func() error {
			if !strings.Contains(p.Stdout(), "first") {
				return errors.New("it has consumed nothing")
			}
			return nil
		}))
		d, err := b.Groups().DescribeConsumerGroup(t.Context(), group)
		require.NoError(t, err)
		require.Equal(t, "mine", d.Assignor)
	}
	_, err = proc.Run(librdkafkaConsumerProtocol(t, b.Addr(), "other", "orders", "group.remote.assignor=unknown"))
	require.ErrorContains(t, err, "is not supported by the consumer group")
}

// A client that took the refusal for a passing fault would never end.
func TestAClusterOfFormatOneRefusesConsumerGroups(t *testing.T) {
	t.Parallel()
	b := serve.Start(t, serve.Config{Program: serve.LastRelease(t)})
	b.Stop()
	b.Program = serve.Binary(t)
	b.Restart()
	s := sceneOn(t, b)
	s.createTopic("orders", 1)

	java := proc.Background(t, javaConsumerProtocol(t, s.Addr, "java", "orders"))
	librdkafka := proc.Background(t, librdkafkaConsumerProtocol(t, s.Addr, "librdkafka", "orders"))
	franz := s.join("franz", kgo.ConsumeTopics("orders"), kgo.ServerSideBalancer())
	require.ErrorContains(t, librdkafka.Wait(), "API version not supported")
	_ = java.Wait() // the console consumer's status does not tell
	require.Contains(t, java.Output(), "The cluster does not support the new CONSUMER group protocol")
	require.Contains(t, s.Process().Output(), "brokerkit store format raise STORE 2")

	s.awaitConsumed(s.produce("orders", 1), franz.consumed)
	s.awaitMembers("franz", 1) // it falls back on the classic protocol
}
