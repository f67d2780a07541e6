package faults

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit/controller/raft"
	"github.com/brokerkit/brokerkit/test/internal/backend"
	"github.com/brokerkit/brokerkit/test/internal/netns"
)

// The clients and the store's server are in the test's namespace, and each broker in its own.
const (
	subnet      = "10.0.0."
	clientsAddr = subnet + "100"
	storeAddr   = subnet + "200"
	kafkaPort   = 9092
	monitorPort = 9404
	raftPort    = 9093
)

const (
	sessionTimeout    = time.Second
	offsetsPartitions = 3

	transactionPartitions = 2
	shareStatePartitions  = 2

	// These are for the members of KIP-848's groups and of share groups.
	memberTimeout, heartbeatInterval = 2 * sessionTimeout, sessionTimeout / 5
	// clientTimeout is the least time after which a client gives a request up.
	clientTimeout = time.Second
)

var brokerSettings = []string{
	fmt.Sprint("broker.session.timeout.ms=", sessionTimeout.Milliseconds()),
	fmt.Sprint("offsets.topic.num.partitions=", offsetsPartitions),
	fmt.Sprint("transaction.state.log.num.partitions=", transactionPartitions),
	fmt.Sprint("share.coordinator.state.topic.num.partitions=", shareStatePartitions),
	fmt.Sprint("group.consumer.session.timeout.ms=", memberTimeout.Milliseconds()),
	fmt.Sprint("group.consumer.heartbeat.interval.ms=", heartbeatInterval.Milliseconds()),
	fmt.Sprint("group.share.session.timeout.ms=", memberTimeout.Milliseconds()),
	fmt.Sprint("group.share.heartbeat.interval.ms=", heartbeatInterval.Milliseconds()),
	fmt.Sprint("group.share.delivery.count.limit=", deliveryLimit),
	"auto.create.topics.enable=false",
	"group.consumer.assignment.interval.ms=100",
	"group.consumer.min.heartbeat.interval.ms=100",
	"group.consumer.min.session.timeout.ms=1000",
	"group.min.session.timeout.ms=100",
	"group.share.assignment.interval.ms=100",
	"group.share.min.heartbeat.interval.ms=100",
	"group.share.min.record.lock.duration.ms=1000",
	"group.share.min.session.timeout.ms=1000",
	"group.share.record.lock.duration.ms=1500",
	"leader.imbalance.check.interval.seconds=2",
	"log.cleaner.backoff.ms=500",
	"log.cleaner.dedupe.buffer.size=65536",
	"log.cleaner.min.cleanable.ratio=0.01",
	"log.index.interval.bytes=512",
	"log.retention.check.interval.ms=500",
	"log.roll.ms=1500",
	"log.scrub.interval.ms=1000",
	"offsets.commit.timeout.ms=1000",
	"replica.fetch.wait.max.ms=250",
	"replica.high.watermark.checkpoint.interval.ms=1000",
	"replica.lag.time.max.ms=1000",
	"share.coordinator.state.topic.prune.interval.ms=2000",
	"share.coordinator.write.timeout.ms=1000",
}

// cluster is brokers with ids from 1, and their store.
type cluster struct {
	*run
	network *netns.Network
	nodes   []*node
	// A cluster has either a server or voters, which are its first nodes.
	server   backend.Server
	voters   []raft.Voter
	storeURL string
	// scratch is a directory in memory, for backups.
	scratch string
	// full, unless nil, is the broker whose disk stays full until makeRoom is called.
	full     *node
	makeRoom func() error
}

func startCluster(r *run, store string, brokers int, dir string) *cluster {
	t := r.t
	c := &cluster{run: r, network: netns.NewNetwork(t, clientsAddr, storeAddr)}
	c.scratch = netns.NewDisk(t, filepath.Join(dir, "tmp")).Dir
	t.Setenv("TMPDIR", c.scratch) // so that the server leaves no files
	c.storeURL = c.startStore(store, brokers)
	for id := 1; id <= brokers; id++ {
		output, err := os.Create(filepath.Join(dir, fmt.Sprintf("broker-%d.log", id)))
		require.NoError(t, err)
		n := &node{
			run: r, id: int32(id), output: output,
			host: c.network.AddHost(fmt.Sprint(subnet, id)),
			disk: netns.NewDisk(t, filepath.Join(dir, fmt.Sprint("disk-", id))),
		}
		n.args = []string{"serve", "--id", fmt.Sprint(id), "--dir", n.dir(), "--listen", n.addr(), "--store", c.storeURL, "--metrics", n.monitorAddr()}
		for _, setting := range brokerSettings {
			n.args = append(n.args, "--set", setting)
		}
		t.Cleanup(func() {
			_ = n.kill() // it may be down already
			output.Close()
		})
		require.NoError(t, n.start())
		c.nodes = append(c.nodes, n)
	}
	return c
}

// startStore returns the argument of --store.
func (c *cluster) startStore(name string, brokers int) string {
	for _, kind := range backend.Kinds {
		if kind.Name == name {
			c.server = kind.StartAt(c.t, storeAddr)
			return kind.URL("/faults", c.server.Addr)
		}
	}
	var list []string
	for id := 1; id <= (brokers-1)|1; id++ { // the fourth of four is only a client
		list = append(list, fmt.Sprintf("%d@%s%d:%d", id, subnet, id, raftPort))
	}
	var err error
	c.voters, err = raft.ParseVoters(strings.Join(list, ","))
	require.NoError(c.t, err)
	return fmt.Sprintf("raft://%s?election-timeout=%v", strings.Join(list, ","), sessionTimeout/6)
}

func (c *cluster) voterNodes() []*node { return c.nodes[:len(c.voters)] }

func (c *cluster) addrs() (addrs []string) {
	for _, n := range c.nodes {
		addrs = append(addrs, n.addr())
	}
	return addrs
}

func (c *cluster) client(opts ...kgo.Opt) (*kgo.Client, error) {
	return kgo.NewClient(c.clientOptions(opts...)...)
}

// clientOptions adds what makes a client quick to try again, and never give up.
func (c *cluster) clientOptions(opts ...kgo.Opt) []kgo.Opt {
	return append(opts,
		kgo.WithContext(c.ctx), kgo.SeedBrokers(c.addrs()...), kgo.Dialer((&net.Dialer{Timeout: requestTimeout}).DialContext),
		kgo.MetadataMinAge(100*time.Millisecond), kgo.MetadataMaxAge(2*time.Second), kgo.RequestTimeoutOverhead(clientTimeout),
		kgo.AlwaysRetryEOF(), // or it takes a broker that is killed as it connects for one that wants TLS
		kgo.RetryBackoffFn(func(int) time.Duration { return 100 * time.Millisecond }))
}

func (n *node) metadata() (*kmsg.MetadataResponse, error) {
	l := line{node: n}
	defer l.close()
	return ask[*kmsg.MetadataResponse](&l, &kmsg.MetadataRequest{Version: 12})
}

// awaitMetadata returns what any broker says.
func (c *cluster) awaitMetadata() (md *kmsg.MetadataResponse, err error) {
	err = c.await("metadata", func(context.Context) error {
		for _, n := range c.nodes {
			md, err = n.metadata()
			if err == nil && len(md.Topics) > 0 {
				return nil
			}
		}
		return errors.Join(err, errors.New("no broker knows of a topic"))
	})
	return md, err
}

// awaitHealth waits until each broker says that all are up and every replica is in sync,
// but for those on a disk that stays full.
func (c *cluster) awaitHealth() error {
	return c.await("a healthy cluster", func(ctx context.Context) error {
		for _, n := range c.nodes {
			md, err := n.metadata()
			if err == nil {
				err = c.checkHealth(md)
			}
			if err == nil && n != c.full && !n.saysReady() {
				err = errors.New("it is not ready")
			}
			if err != nil {
				return fmt.Errorf("broker %d: %w", n.id, err)
			}
		}
		return c.checkVoters(ctx)
	})
}

func (c *cluster) checkHealth(md *kmsg.MetadataResponse) error {
	if len(md.Brokers) < len(c.nodes) {
		return fmt.Errorf("it knows of %d brokers", len(md.Brokers))
	}
	for _, t := range md.Topics {
		for _, p := range t.Partitions {
			if p.Leader < 0 || p.ErrorCode != 0 || *t.Topic != bulk && !c.inSync(p) {
				return fmt.Errorf("%s-%d has leader %d, ISR %v, replicas %v and error %q",
					*t.Topic, p.Partition, p.Leader, p.ISR, p.Replicas, fmt.Sprint(kerr.ErrorForCode(p.ErrorCode)))
			}
		}
	}
	return nil
}

func (c *cluster) inSync(p kmsg.MetadataResponseTopicPartition) bool {
	if c.full == nil {
		return len(p.Replicas) == replicas && len(p.ISR) == replicas
	}
	// A move to the full disk cannot end, so there may be more replicas.
	return !slices.ContainsFunc(p.Replicas, func(id int32) bool { return id != c.full.id && !slices.Contains(p.ISR, id) })
}

// checkVoters passes once each voter has its vote, which one that lost its disk must regain.
func (c *cluster) checkVoters(ctx context.Context) error {
	if c.voters == nil {
		return nil
	}
	store, err := raft.Connect(ctx, raft.Config{Voters: c.voters})
	if err != nil {
		return err
	}
	defer store.Close()
	members, err := store.Voters(ctx)
	absent := func(m raft.Member) bool {
		return (m.Joining || !m.Reachable) && (c.full == nil || int32(m.ID) != c.full.id)
	}
	if len(members) != len(c.voters) || slices.ContainsFunc(members, absent) {
		return errors.Join(err, fmt.Errorf("the voters are %+v", members))
	}
	return nil
}

// saveDisks stops the brokers and copies their files to where they outlast the test.
func (c *cluster) saveDisks(dir string) {
	for _, n := range c.nodes {
		_ = n.kill() // it may be down already
	}
	for _, n := range c.nodes {
		assert.NoError(c.t, os.CopyFS(filepath.Join(dir, fmt.Sprint("broker-", n.id)), os.DirFS(n.disk.Dir)))
	}
}
