package rival

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit/controller/raft"
	"github.com/brokerkit/brokerkit/test/internal/kafka"
	"github.com/brokerkit/brokerkit/test/internal/proc"
	"github.com/brokerkit/brokerkit/test/internal/serve"
)

var errNoQuorumLeader = errors.New("no voter is known to lead")

// serverJVM is what Kafka's start script asks for.
var serverJVM = []string{
	"-server", "-Xms1G", "-Xmx1G", "-XX:+UseG1GC", "-XX:MaxGCPauseMillis=20",
	"-XX:InitiatingHeapOccupancyPercent=35", "-XX:+ExplicitGCInvokesConcurrent", "-XX:MaxInlineLevel=15",
}

// Brokerkit runs brokerkit serve. Several brokers keep their metadata in the built-in Raft store.
func Brokerkit(tb testing.TB, cfg Config) *Cluster {
	c := newCluster(tb, cfg, (*proc.Process).Terminate)
	c.profiled = true
	var store string
	if len(c.nodes) > 1 {
		voters, _ := c.quorum(cmp.Or(cfg.Voters, len(c.nodes)))
		store = "raft://" + voters
		c.quorumLeader = func() (int, error) { return raftLeader(tb.Context(), voters) }
	}
	for i, n := range c.nodes {
		flags := serve.Config{Dir: n.dir, Listen: n.addr, ID: i + 1, Store: store, Settings: c.settings(i + 1)}
		c.addTLS(n, flags.Settings)
		n.command = append([]string{serve.Binary(tb)}, flags.CommandLine()...)
	}
	return c.start()
}

// Kafka runs KRaft nodes of which the voters are both broker and controller. They are formatted
// even if they are left unstarted.
func Kafka(tb testing.TB, cfg Config) *Cluster {
	c := newCluster(tb, cfg, kafka.Terminate)
	voters, controllers := c.quorum(cmp.Or(cfg.Voters, len(c.nodes)))
	c.quorumLeader = func() (int, error) { return kraftLeader(c.running()[0].addr) }
	jvm := serverJVM
	if cfg.Light {
		jvm = kafka.LightJVM()
	}
	errs := make([]error, len(c.nodes))
	var formatting sync.WaitGroup
	for i, n := range c.nodes {
		settings := map[string]string{
			"node.id":                   strconv.Itoa(i + 1),
			"process.roles":             "broker",
			"listeners":                 "PLAINTEXT://" + n.addr,
			"controller.listener.names": "CONTROLLER",
			"controller.quorum.voters":  voters,
			"log.dirs":                  n.dir,
			// The kernel then tunes the buffers, as it does for brokerkit. Kafka's own 100 KiB is slower.
			"socket.send.buffer.bytes":            "-1",
			"socket.receive.buffer.bytes":         "-1",
			"replica.socket.receive.buffer.bytes": "-1",
			// A deleted topic's dirty pages must not be written out during someone else's turn.
			"log.initial.task.delay.ms":   "1000",
			"log.segment.delete.delay.ms": "1000",
		}
		if i < len(controllers) {
			settings["process.roles"] += ",controller"
			settings["listeners"] += ",CONTROLLER://" + controllers[i]
		}
		if len(c.nodes) == 1 {
			settings["broker.session.timeout.ms"] = "3600000" // or it would fence itself when thawed
			settings["transaction.state.log.replication.factor"] = "1"
			settings["transaction.state.log.min.isr"] = "1"
			settings["share.coordinator.state.topic.replication.factor"] = "1"
			settings["share.coordinator.state.topic.min.isr"] = "1"
		}
		maps.Copy(settings, c.settings(i+1))
		c.addTLS(n, settings)
		properties := n.dir + ".properties"
		cmd, err := kafka.Server(jvm, properties)
		require.NoError(tb, err)
		n.command = cmd.Args
		formatting.Go(func() { errs[i] = kafka.Format(properties, settings) })
	}
	formatting.Wait()
	require.NoError(tb, errors.Join(errs...))
	return c.start()
}

// settings returns those that a broker of either product gets.
func (c *Cluster) settings(id int) map[string]string {
	replicas := min(len(c.nodes), 3)
	settings := map[string]string{
		"log.flush.interval.messages":      strconv.FormatInt(math.MaxInt64, 10),
		"default.replication.factor":       strconv.Itoa(replicas),
		"offsets.topic.replication.factor": strconv.Itoa(replicas),
		"min.insync.replicas":              strconv.Itoa(replicas/2 + 1),
		"group.initial.rebalance.delay.ms": "0",
	}
	if c.cfg.Synced {
		settings["log.flush.interval.messages"] = "1"
	}
	if c.cfg.Racks {
		settings["broker.rack"] = fmt.Sprint("rack-", id)
	}
	maps.Copy(settings, c.cfg.Settings)
	return settings
}

// addTLS adds a listener with TLS to a broker's settings, if the cluster has an identity.
func (c *Cluster) addTLS(n *node, settings map[string]string) {
	if c.cfg.Identity == "" {
		return
	}
	n.secureAddr = c.freeAddr()
	settings["listeners"] = cmp.Or(settings["listeners"], "PLAINTEXT://"+n.addr) + ",SSL://" + n.secureAddr
	settings["listener.security.protocol.map"] = "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SSL:SSL"
	settings["inter.broker.listener.name"] = "PLAINTEXT"
	settings["ssl.keystore.type"] = "PEM"
	settings["ssl.keystore.location"] = c.cfg.Identity
}

// quorum gives the first n brokers a second address, and lists them as both products want their voters.
func (c *Cluster) quorum(n int) (voters string, addrs []string) {
	var list []string
	for i := range n {
		addrs = append(addrs, c.freeAddr())
		list = append(list, fmt.Sprintf("%d@%s", i+1, addrs[i]))
	}
	return strings.Join(list, ","), addrs
}

func raftLeader(ctx context.Context, list string) (int, error) {
	voters, err := raft.ParseVoters(list)
	if err != nil {
		return 0, err
	}
	store, err := raft.Connect(ctx, raft.Config{Voters: voters})
	if err != nil {
		return 0, err
	}
	defer store.Close()
	members, err := store.Voters(ctx)
	for _, m := range members {
		if m.Leader {
			return int(m.ID), nil
		}
	}
	return 0, errors.Join(errNoQuorumLeader, err)
}

func kraftLeader(addr string) (int, error) {
	resp, err := ask[*kmsg.DescribeQuorumResponse](addr, &kmsg.DescribeQuorumRequest{Topics: []kmsg.DescribeQuorumRequestTopic{
		{Topic: "__cluster_metadata", Partitions: []kmsg.DescribeQuorumRequestTopicPartition{{Partition: 0}}},
	}})
	if err != nil || len(resp.Topics) == 0 {
		return 0, errors.Join(errNoQuorumLeader, err)
	}
	quorum := resp.Topics[0].Partitions[0]
	return int(quorum.LeaderID), kerr.ErrorForCode(quorum.ErrorCode)
}
