package groups

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/brokerkit/brokerkit/coordinator"
	"github.com/brokerkit/brokerkit/test/internal/kafka"
)

func TestKafkasToolsManageAGroupAndReadItsRecords(t *testing.T) {
	s := newScene(t, nil)
	tools := kafka.StartTools(t)
	// command returns the tool's table with one space between columns.
	command := func(args ...string) string {
		out := tools.Run(kafka.ConsumerGroupCommand, append([]string{"--bootstrap-server", s.Addr}, args...)...)
		return strings.Join(strings.Fields(out), " ")
	}
	s.createTopic("orders", 2)
	s.produce("orders", 5)
	m := s.join("billing", kgo.ConsumeTopics("orders"), kgo.ClientID("till"))
	s.awaitCommitted("billing")
	m.stop()
	s.awaitMembers("billing", 0)
	s.produce("orders", 3)

	idle := s.join("billing", kgo.ConsumeTopics("orders"), kgo.ClientID("till"), kgo.DisableAutoCommit())
	id := s.awaitShares(2, idle)[0].member
	require.Equal(t, "GROUP STATE billing Stable", command("--list", "--state"))
	described := command("--describe", "--group", "billing")
	require.Contains(t, described, "CURRENT-OFFSET LOG-END-OFFSET LAG")
	require.Contains(t, described, "billing orders 0 5 8 3 "+id+" /127.0.0.1 till")
	require.Contains(t, described, "billing orders 1 5 8 3 "+id+" /127.0.0.1 till")
	idle.stop()
	s.awaitMembers("billing", 0)

	command("--reset-offsets", "--group", "billing", "--topic", "orders:1", "--to-offset", "2", "--execute")
	offsets, err := s.committed("billing")
	require.NoError(t, err)
	require.Equal(t, []int64{5, 2}, offsets)

	require.Contains(t, command("--delete", "--group", "billing"), "was successful")
	s.crash()
	groups, err := s.admin.ListGroups(t.Context())
	require.NoError(t, err)
	require.Empty(t, groups)

	// The group's partition is the one that Kafka's hash gives, and holds its whole story.
	segment := filepath.Join(s.PartitionDir("__consumer_offsets", coordinator.PartitionFor("billing", 50)), "00000000000000000000.log")
	dump := kafka.Run(t, kafka.DumpLogSegments, "--files", segment, "--offsets-decoder")
	const groupKey, offsetKey = `{"type":"2","data":{"group":"billing"}}`, `{"type":"1","data":{"group":"billing","topic":"orders","partition":1}}`
	for _, want := range []string{
		groupKey + ` payload: {"version":"3","data":{"protocolType":"consumer","generation":1,"protocol":"cooperative-sticky","leader":"till-`,
		`{"memberId":"` + id + `","groupInstanceId":null,"clientId":"till","clientHost":"/127.0.0.1","rebalanceTimeout":60000,"sessionTimeout":45000,"subscription":{"topics":["orders"]`,
		`"assignment":{"assignedPartitions":[{"topic":"orders","partitions":[0,1]}]`,
		groupKey + ` payload: {"version":"3","data":{"protocolType":"consumer","generation":2,"protocol":null,"leader":null,`,
		offsetKey + ` payload: {"version":"4","data":{"offset":5,"leaderEpoch":0,`,
		offsetKey + ` payload: {"version":"4","data":{"offset":2,"leaderEpoch":-1,"metadata":"",`,
		offsetKey + ` payload: <DELETE>`,
		groupKey + ` payload: <DELETE>`,
	} {
		require.Contains(t, dump, want)
	}
}
