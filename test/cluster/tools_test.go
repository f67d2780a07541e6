package cluster

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/brokerkit/brokerkit/test/internal/backend"
	"github.com/brokerkit/brokerkit/test/internal/kafka"
	"github.com/brokerkit/brokerkit/test/internal/proc"
	"github.com/brokerkit/brokerkit/test/internal/workload"
	"github.com/brokerkit/brokerkit/test/internal/zookeeper"
)

const (
	configCommand   = "org.apache.kafka.tools.ConfigCommand"
	reassignCommand = "org.apache.kafka.tools.reassign.ReassignPartitionsCommand"
	electionCommand = "org.apache.kafka.tools.LeaderElectionCommand"
	logDirsCommand  = "org.apache.kafka.tools.LogDirsCommand"
	quorumCommand   = "org.apache.kafka.tools.MetadataQuorumCommand"

	replicaVerificationTool = "org.apache.kafka.tools.ReplicaVerificationTool"
)

type cluster struct {
	*workload.Cluster
	t     *testing.T
	tools *kafka.Tools
}

// tool runs one of Kafka's tools against a broker.
func (c cluster) tool(at int32, class string, args ...string) string {
	c.t.Helper()
	return c.tools.Run(class, append([]string{"--bootstrap-server", c.Broker(at).Addr}, args...)...)
}

// awaitOutput repeats a tool until its output matches the pattern. The tool may read from any broker,
// and on a loaded machine one can take longer to apply a change than the change waits for it.
func (c cluster) awaitOutput(pattern string, at int32, class string, args ...string) (out string) {
	c.t.Helper()
	workload.Eventually(c.t, pattern, func(context.Context) error {
		if out = c.tool(at, class, args...); !regexp.MustCompile(pattern).MatchString(out) {
			return fmt.Errorf("%s printed %q", class, out)
		}
		return nil
	})
	return out
}

func (c cluster) awaitPartition(what string, check func(kadm.PartitionDetail) bool) {
	c.t.Helper()
	c.Await(what, func(md kadm.Metadata) error {
		if p := md.Topics["orders"].Partitions[0]; !check(p) {
			return fmt.Errorf("%+v", p)
		}
		return nil
	})
}

func TestKafkasToolsAdministerACluster(t *testing.T) {
	server, root := backend.ZooKeeper.Shared(t).Addr, backend.NewRoot()
	c := cluster{workload.Start(t, "", backend.ZooKeeper.URL(root, server), 3), t, kafka.StartTools(t)}

	c.tool(1, kafka.TopicCommand, "--create", "--topic", "orders", "--replica-assignment", "1:2", "--config", "retention.ms=3600000")
	c.tool(2, kafka.TopicCommand, "--alter", "--topic", "orders", "--partitions", "2")
	require.NoError(t, c.Client().ProduceSync(workload.Patient(t), &kgo.Record{Topic: "orders", Key: []byte("a"), Value: []byte("v")}).FirstErr())
	out := c.awaitOutput(`PartitionCount: 2\s+ReplicationFactor: 2\s+Configs: .*retention.ms=3600000`, 3, kafka.TopicCommand, "--describe", "--topic", "orders")
	require.Regexp(t, `Partition: 0\s+Leader: 1\s+Replicas: 1,2\s+Isr: 1,2`, out)

	c.tool(2, configCommand, "--alter", "--topic", "orders", "--add-config", "cleanup.policy=[compact,delete]", "--delete-config", "retention.ms")
	out = c.awaitOutput("cleanup.policy=compact,delete", 2, configCommand, "--describe", "--topic", "orders")
	require.NotContains(t, out, "retention.ms=3600000")
	c.tool(3, configCommand, "--alter", "--broker-defaults", "--add-config", "log.retention.ms=7200000,max.connections=1000")
	c.awaitOutput("DYNAMIC_DEFAULT_BROKER_CONFIG:log.retention.ms=7200000", 1, configCommand, "--describe", "--broker", "2", "--all")
	c.tool(3, configCommand, "--alter", "--entity-type", "groups", "--entity-name", "work/ers", "--add-config", "share.auto.offset.reset=earliest")
	c.awaitOutput(`group work/ers are:\s+share.auto.offset.reset=earliest`, 1, configCommand, "--describe", "--entity-type", "groups")
	c.tool(1, configCommand, "--alter", "--user", "CN=ann", "--add-config", "producer_byte_rate=1024")
	c.tool(2, configCommand, "--alter", "--client-defaults", "--add-config", "request_percentage=400")
	c.tool(3, configCommand, "--alter", "--ip", "127.0.0.9", "--add-config", "connection_creation_rate=5")
	c.awaitOutput("user-principal 'CN=ann' are producer_byte_rate=1024.0", 1, configCommand, "--describe", "--entity-type", "users")
	c.awaitOutput("ip '127.0.0.9' are connection_creation_rate=5.0", 1, configCommand, "--describe", "--entity-type", "ips")

	plan := filepath.Join(t.TempDir(), "plan.json")
	require.NoError(t, os.WriteFile(plan, []byte(`{"version":1,"partitions":[{"topic":"orders","partition":0,"replicas":[3,1]}]}`), 0o600))
	out = c.tool(2, reassignCommand, "--execute", "--reassignment-json-file", plan, "--throttle", "1000000")
	require.Contains(t, out, "Successfully started")
	rollback := filepath.Join(t.TempDir(), "rollback.json")
	require.NoError(t, os.WriteFile(rollback, regexp.MustCompile(`\{.*"log_dirs":\["/.*`).Find([]byte(out)), 0o600))
	c.awaitPartition("the move", func(p kadm.PartitionDetail) bool { return slices.Equal(p.Replicas, []int32{3, 1}) })
	out = c.awaitOutput("Reassignment of partition orders-0 is completed", 1, reassignCommand, "--verify", "--reassignment-json-file", plan)
	require.Contains(t, out, "Clearing topic-level throttles")
	c.awaitOutput("No partition reassignments found", 3, reassignCommand, "--list")

	require.Contains(t, c.tool(2, electionCommand, "--election-type", "preferred", "--topic", "orders", "--partition", "0"), "Successfully completed")
	c.awaitPartition("the election", func(p kadm.PartitionDetail) bool { return p.Leader == 3 })

	verifier := proc.Background(t, kafka.Command(t, replicaVerificationTool, "--broker-list", c.Broker(1).Addr, "--time", "-2", "--report-interval-ms", "100"))
	require.NoError(t, verifier.Await(func() error {
		if !strings.Contains(verifier.Stdout(), "max lag is 0 for partition") {
			return errors.New("it has not compared the replicas")
		}
		return nil
	}))
	verifier.Kill()

	batches, err := workload.Batches(c.Broker(3).PartitionDir("orders", 0))
	require.NoError(t, err)
	size := len(batches)
	require.Positive(t, size)
	c.awaitOutput(fmt.Sprintf(`"partition":"orders-0","size":%d`, size), 1, logDirsCommand, "--describe", "--broker-list", "3")

	out = zookeeper.CLI(t, server, "ls "+root+"/brokers/ids", "get "+root+"/controller", "get "+root+"/config/users/CN%3Dann",
		"get "+root+"/brokers/topics/orders/partitions/0/state")
	require.Contains(t, out, "[1, 2, 3]")
	require.Regexp(t, `\{"version":1,"brokerid":[123],"timestamp":"\d+"\}`, out)
	require.Contains(t, out, `"leader":3`)
	require.Contains(t, out, `{"version":1,"config":{"producer_byte_rate":"1024"}}`)

	require.Contains(t, c.tool(1, reassignCommand, "--execute", "--reassignment-json-file", rollback), "Successfully started moving log directory")
	c.awaitPartition("the rollback", func(p kadm.PartitionDetail) bool { return slices.Equal(p.Replicas, []int32{1, 2}) })
	c.awaitOutput("Reassignment of replica orders-0-2 completed successfully", 1, reassignCommand, "--verify", "--reassignment-json-file", rollback)

	c.tool(3, kafka.TopicCommand, "--delete", "--topic", "orders")
	c.awaitOutput(`^\s*$`, 3, kafka.TopicCommand, "--list")
}
