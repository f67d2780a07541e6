// Package rival runs brokerkit or Apache Kafka as processes on loopback, behind one type,
// so that a benchmark or a test does the same to both.
//
//	c := rival.Kafka(b, rival.Config{Brokers: 3})
//	c.CreateTopic("t", 1, 3, nil)
//	before := c.CPU()
//	produce(c.Leader("t", 0))
//	spent := c.CPU() - before
package rival

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit/test/internal/proc"
)

// Config describes a cluster of either product.
type Config struct {
	// Brokers have ids from 1. Zero selects one. With three or more, min.insync.replicas is 2.
	Brokers int
	// Voters is how many brokers, from the first, are Raft voters. Zero selects all.
	Voters int
	// Synced puts every record on disk before it is acknowledged. Otherwise nothing is synced.
	Synced bool
	// Settings carry Kafka's names, and are laid over all others.
	Settings map[string]string
	// Descriptors limits each process's open files. Zero leaves the machine's limit.
	Descriptors int
	// Identity is a PEM file with a key and its certificate. It gives each broker a second
	// listener, with TLS, at [Cluster.SecureAddr].
	Identity string
	// Racks puts broker N in the rack "rack-N".
	Racks bool
	// Light trades the speed of Kafka's JVMs for a quick start.
	Light bool
	// Unstarted leaves it to the caller to [Cluster.Spawn] the brokers.
	Unstarted bool
}

// A Product is [Brokerkit] or [Kafka].
type Product func(testing.TB, Config) *Cluster

// A Cluster lasts until it is closed or its test ends. Its methods fail that test.
type Cluster struct {
	tb        testing.TB
	cfg       Config
	dir       string
	nodes     []*node
	terminate func(*proc.Process) error
	// quorumLeader asks who leads the voters that keep the metadata.
	quorumLeader func() (int, error)
	spent        time.Duration // by processes that have ended
	profiled     bool          // whether [Cluster.Profile] applies
}

type node struct {
	addr, dir  string
	secureAddr string
	command    []string
	process    *proc.Process // nil while it is down
}

func newCluster(tb testing.TB, cfg Config, terminate func(*proc.Process) error) *Cluster {
	c := &Cluster{tb: tb, cfg: cfg, dir: tb.TempDir(), terminate: terminate}
	for i := range max(cfg.Brokers, 1) {
		c.nodes = append(c.nodes, &node{addr: c.freeAddr(), dir: filepath.Join(c.dir, fmt.Sprint(i+1))})
	}
	tb.Cleanup(c.Close)
	return c
}

func (c *Cluster) freeAddr() string {
	addr, err := proc.FreeAddr()
	require.NoError(c.tb, err)
	return addr
}

func (c *Cluster) start() *Cluster {
	if !c.cfg.Unstarted {
		for i := range c.nodes {
			c.Spawn(i + 1)
		}
		c.awaitBrokers()
	}
	return c
}

// Addrs returns the brokers' addresses in order of id.
func (c *Cluster) Addrs() (addrs []string) {
	for _, n := range c.nodes {
		addrs = append(addrs, n.addr)
	}
	return addrs
}

// SecureAddr returns the TLS listener of the broker that has an address.
func (c *Cluster) SecureAddr(addr string) string {
	return c.nodes[slices.Index(c.Addrs(), addr)].secureAddr
}

// Process returns a running broker's process.
func (c *Cluster) Process(id int) *proc.Process { return c.nodes[id-1].process }

// QuorumLeader returns the id of the one of several brokers that leads the Raft group which
// keeps their metadata.
func (c *Cluster) QuorumLeader() (id int) {
	require.NoError(c.tb, c.running()[0].process.Await(func() (err error) {
		id, err = c.quorumLeader()
		return err
	}))
	return id
}

// Spawn starts a broker that is down, and does not wait for it.
func (c *Cluster) Spawn(id int) {
	n := c.nodes[id-1]
	command := n.command
	if c.cfg.Descriptors != 0 {
		command = append([]string{"prlimit", fmt.Sprintf("--nofile=%d", c.cfg.Descriptors)}, command...)
	}
	var err error
	n.process, err = proc.Start(exec.Command(command[0], command[1:]...))
	require.NoError(c.tb, err)
}

// Restart starts a broker that is down, and returns once all that run know of each other.
func (c *Cluster) Restart(id int) {
	c.Spawn(id)
	c.awaitBrokers()
}

func (c *Cluster) awaitBrokers() {
	c.awaitMetadata([]kmsg.MetadataRequestTopic{}, func(md *kmsg.MetadataResponse) error {
		if len(md.Brokers) < len(c.running()) {
			return fmt.Errorf("only %d brokers are registered", len(md.Brokers))
		}
		return nil
	})
}

// Kill ends a broker as kill -9 does.
func (c *Cluster) Kill(id int) {
	c.Process(id).Kill()
	c.retire(id)
}

// Stop shuts a broker down cleanly, and returns once it has exited.
func (c *Cluster) Stop(id int) {
	require.NoError(c.tb, c.terminate(c.Process(id)))
	c.retire(id)
}

func (c *Cluster) retire(id int) {
	spent, err := c.Process(id).CPU()
	require.NoError(c.tb, err)
	c.spent += spent
	c.nodes[id-1].process = nil
}

func (c *Cluster) running() (nodes []*node) {
	for _, n := range c.nodes {
		if n.process != nil {
			nodes = append(nodes, n)
		}
	}
	return nodes
}

// CPU returns the user and system time that all brokers have used so far.
func (c *Cluster) CPU() time.Duration {
	total := c.spent
	for _, n := range c.running() {
		spent, err := n.process.CPU()
		require.NoError(c.tb, err)
		total += spent
	}
	return total
}

// Resident returns the bytes of memory that all brokers have in use.
func (c *Cluster) Resident() (total int64) {
	for _, n := range c.running() {
		bytes, err := n.process.Resident()
		require.NoError(c.tb, err)
		total += bytes
	}
	return total
}

// Freeze keeps the brokers off the CPU until [Cluster.Thaw]. A lone broker does not notice.
// Several hold an election afterwards, and may find each other's sessions expired.
func (c *Cluster) Freeze() {
	for _, n := range c.running() {
		require.NoError(c.tb, n.process.Freeze())
	}
}

// Thaw lets frozen brokers go on.
func (c *Cluster) Thaw() {
	for _, n := range c.running() {
		require.NoError(c.tb, n.process.Thaw())
	}
}

// Close kills the brokers and removes their files. If the test failed, it logs their output.
func (c *Cluster) Close() {
	for _, n := range c.running() {
		n.process.Kill()
		if c.tb.Failed() {
			c.tb.Log(n.process.Report())
		}
		n.process = nil
	}
	require.NoError(c.tb, removeAll(c.dir))
}

// removeAll removes many partitions at a time, since each waits for the disk.
func removeAll(dir string) error {
	const workers = 32
	paths, _ := filepath.Glob(filepath.Join(dir, "*", "*")) // what is missed or fails is tried again below
	var removing sync.WaitGroup
	for share := range slices.Chunk(paths, len(paths)/workers+1) {
		removing.Go(func() {
			for _, path := range share {
				_ = os.RemoveAll(path)
			}
		})
	}
	removing.Wait()
	return os.RemoveAll(dir)
}
