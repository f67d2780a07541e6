package fulldisk

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit/test/internal/netns"
	"github.com/brokerkit/brokerkit/test/internal/proc"
	"github.com/brokerkit/brokerkit/test/internal/serve"
)

const diskBytes = 32 << 20

// isolated runs a test in namespaces of its own, where it may mount disks.
func isolated(t *testing.T, test func()) {
	if !netns.Isolated() {
		netns.Isolate(t)
		return
	}
	serve.Binary(t)
	proc.MustRun(t, exec.Command("ip", "link", "set", "lo", "up"))
	test()
}

type node struct {
	*serve.Broker
	disk    netns.Disk
	metrics string
}

type cluster struct {
	*testing.T
	nodes []node
	seeds []string
}

// start runs n brokers, each on a disk of its own. With no store, n must be 1.
func start(t *testing.T, n int, store string) cluster {
	c := cluster{T: t}
	for i := range n {
		disk := netns.NewDisk(t, filepath.Join(t.TempDir(), "disk"))
		require.NoError(t, disk.Leave(diskBytes))
		metrics, err := proc.FreeAddr()
		require.NoError(t, err)
		b := serve.Spawn(t, serve.Config{ID: i + 1, Dir: filepath.Join(disk.Dir, "data"), Store: store, Args: []string{"--metrics", metrics}})
		c.nodes, c.seeds = append(c.nodes, node{b, disk, metrics}), append(c.seeds, b.Addr)
	}
	c.awaitReady(c.nodes...)
	return c
}

func (c cluster) restart(stop func(*serve.Broker)) {
	for _, n := range c.nodes {
		stop(n.Broker)
	}
	for _, n := range c.nodes {
		n.Respawn()
	}
	for _, n := range c.nodes {
		n.AwaitReady()
	}
	for _, n := range c.nodes {
		c.eventually(func(t *assert.CollectT) {
			metrics := n.get("/metrics")
			assert.True(t, strings.Contains(metrics, "brokerkit_offline_partitions 0"), "a partition has no leader")
			assert.True(t, strings.Contains(metrics, fmt.Sprint("brokerkit_brokers ", len(c.nodes))), "a broker has not joined")
		})
	}
}

func (c cluster) try(stdin string, args ...string) (string, error) {
	cmd := exec.Command(serve.Binary(c), append(args, "-b", strings.Join(c.seeds, ","))...)
	cmd.Stdin = strings.NewReader(stdin)
	return proc.Run(cmd)
}

// run requires a command to succeed.
func (c cluster) run(line string) string {
	c.Helper()
	out, err := c.try("", strings.Fields(line)...)
	require.NoError(c, err)
	return out
}

func (c cluster) eventually(check func(t *assert.CollectT)) {
	c.Helper()
	require.EventuallyWithT(c, check, time.Minute, 50*time.Millisecond)
}

func (n node) get(path string) string {
	resp, err := http.Get("http://" + n.metrics + path)
	if err != nil {
		return err.Error()
	}
	defer resp.Body.Close()
	body, _ := io.ReadAll(resp.Body) // a short one fails the comparison
	return fmt.Sprint(resp.StatusCode, " ", strings.TrimSpace(string(body)))
}

// awaitReady waits too for each broker's reserve to be whole.
func (c cluster) awaitReady(nodes ...node) {
	c.Helper()
	for _, n := range nodes {
		c.eventually(func(t *assert.CollectT) {
			assert.Equal(t, "200 ok", n.get("/readyz"))
			pieces, _ := filepath.Glob(filepath.Join(n.Dir, "reserve", "[0-9]*"))
			assert.Len(t, pieces, 16)
		})
	}
}

// keepFull takes whatever room comes free, as a log's padding does, until the brokers say
// that they are full.
func (c cluster) keepFull(nodes ...node) {
	c.Helper()
	for _, n := range nodes {
		require.NoError(c, n.Process().Await(func() error {
			c.takeTheRest(n)
			if answer := n.get("/readyz"); answer != "503 the disk is full" {
				return fmt.Errorf("/readyz answers %s", answer)
			}
			return nil
		}))
		require.Equal(c, "200 ok", n.get("/healthz"))
		require.Contains(c, n.get("/metrics"), "brokerkit_disk_full 1")
		require.Contains(c, n.Process().Output(), "the disk is full")
	}
}

// takeTheRest plays another program, which takes every free byte of each disk.
func (c cluster) takeTheRest(nodes ...node) {
	for _, n := range nodes {
		f, err := os.OpenFile(n.otherFile(), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
		require.NoError(c, err)
		for block := make([]byte, 64<<10); err == nil; {
			_, err = f.Write(block)
		}
		require.ErrorIs(c, err, syscall.ENOSPC)
		require.NoError(c, f.Close())
	}
}

func (n node) otherFile() string { return filepath.Join(n.disk.Dir, "other") }

// produce writes up to most records of 50 KB to topic "t", until one waits while too few
// brokers have room. It returns how many were acknowledged.
func (c cluster) produce(most int) (acknowledged int) {
	client, err := kgo.NewClient(kgo.SeedBrokers(c.seeds...), kgo.DefaultProduceTopic("t"), kgo.ProducerLinger(0),
		kgo.ProducerBatchCompression(kgo.NoCompression()), kgo.MetadataMinAge(100*time.Millisecond))
	require.NoError(c, err)
	defer client.Close()
	for ; acknowledged < most; acknowledged++ {
		done := make(chan error, 1)
		client.Produce(context.Background(), kgo.StringRecord(strings.Repeat("x", 50_000)), func(_ *kgo.Record, err error) { done <- err })
		if !c.acknowledged(done) {
			break
		}
	}
	return acknowledged
}

func (c cluster) acknowledged(done <-chan error) bool {
	for began := time.Now(); time.Since(began) < time.Minute; {
		select {
		case err := <-done:
			require.NoError(c, err)
			return true
		case <-time.After(time.Second):
		}
		withRoom := 0
		for _, n := range c.nodes {
			if n.get("/readyz") == "200 ok" {
				withRoom++
			}
		}
		if withRoom < min(len(c.nodes), 2) {
			return false
		}
	}
	require.Fail(c, "a record is not acknowledged, though there is room")
	return false
}

// createOn creates topic "t" with one partition.
func (c cluster) createOn(replicas ...int32) {
	client, err := kgo.NewClient(kgo.SeedBrokers(c.seeds...))
	require.NoError(c, err)
	defer client.Close()
	req := kmsg.NewPtrCreateTopicsRequest()
	req.Topics = []kmsg.CreateTopicsRequestTopic{{
		Topic: "t", NumPartitions: -1, ReplicationFactor: -1,
		ReplicaAssignment: []kmsg.CreateTopicsRequestTopicReplicaAssignment{{Replicas: replicas}},
	}}
	resp, err := req.RequestWith(c.Context(), client)
	require.NoError(c, err)
	require.Zero(c, resp.Topics[0].ErrorCode)
}

// partition describes the first partition of topic "t".
func (c cluster) partition() (kadm.PartitionDetail, error) {
	admin, err := kadm.NewOptClient(kgo.SeedBrokers(c.seeds...))
	if err != nil {
		return kadm.PartitionDetail{}, err
	}
	defer admin.Close()
	topics, err := admin.ListTopics(c.Context(), "t")
	return topics["t"].Partitions[0], err
}
