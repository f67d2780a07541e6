package broker_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker"
	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/controller/raft"
	"github.com/brokerkit/brokerkit/internal/controllercore"
	"github.com/brokerkit/brokerkit/internal/formats"
)

// syncLog is a log that brokers write and a test reads.
type syncLog struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (l *syncLog) Write(line []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(line)
}

func (l *syncLog) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

// A raftTrio is three brokers with default settings, each a Raft voter with a real directory.
// It has a topic "t" on brokers 3, 1 and 2.
type raftTrio struct {
	goldenSite
	log syncLog
	// format is the one that the cluster is founded in.
	format  int
	running [4]*broker.Broker // by id
	voters  [4]*raft.Store
	// alive ends when a broker is lost, and with it every connection to or from the broker.
	alive [4]context.Context
	kill  [4]context.CancelFunc
	// acknowledged holds the values produced so far.
	acknowledged []string
}

// inRaftTrio runs a test in each format.
func inRaftTrio(t *testing.T, test func(*testing.T, *raftTrio)) {
	t.Parallel()
	for format := formats.Supported().Min; format <= formats.Supported().Max; format++ {
		t.Run(fmt.Sprint("format=", format), func(t *testing.T) { runRaftTrio(t, format, test) })
	}
}

func runRaftTrio(t *testing.T, format int, test func(*testing.T, *raftTrio)) {
	synctest.Test(t, func(t *testing.T) {
		c := &raftTrio{goldenSite: goldenSite{t: t, dir: t.TempDir(), n: 3}, format: format}
		t.Cleanup(func() {
			for id := range brokerkit.BrokerID(3) {
				c.close(id + 1)
			}
			if t.Failed() {
				t.Log(c.log.String())
			}
		})
		c.startAll(1, 2, 3)
		require.Equal(t, format, c.running[1].Controller().Metadata().Format)
		require.NoError(t, c.running[1].CreateTopic(c.patient(), broker.Topic{Name: "t", Assignment: []ids{{3, 1, 2}}}))
		test(t, c)
	})
}

func (c *raftTrio) path(id brokerkit.BrokerID) string { return c.dirOf(int(id) - 1) }

// startAll starts the brokers together, and waits until they are ready.
func (c *raftTrio) startAll(ids ...brokerkit.BrokerID) {
	ctx, errs := c.patient(), make([]error, len(ids))
	for _, id := range ids {
		c.alive[id], c.kill[id] = context.WithCancel(context.Background())
	}
	var starting sync.WaitGroup
	for i, id := range ids {
		starting.Go(func() { errs[i] = c.launch(ctx, id) })
	}
	starting.Wait()
	for _, err := range errs {
		require.NoError(c.t, err)
	}
}

func (c *raftTrio) launch(ctx context.Context, id brokerkit.BrokerID) (err error) {
	voters, _ := raft.ParseVoters("1@b1.invalid:9093,2@b2.invalid:9093,3@b3.invalid:9093")
	logger := slog.New(slog.NewTextHandler(&c.log, nil)).With("on", id)
	alive := c.alive[id]
	dial := func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := c.dial(ctx, network, addr)
		return whileAlive(alive, conn, err)
	}
	listen := func(addr string) net.Listener { return mortalListener{c.listen(addr), alive} }
	c.voters[id], err = raft.Open(ctx, raft.Config{ID: id, Voters: voters, Dir: c.path(id), Listener: listen(voters[id-1].Addr), Dial: dial, Logger: logger})
	if err != nil {
		return err
	}
	_, err = c.voters[id].Commit(ctx, controller.Txn{
		If:   []controller.Condition{{Key: controllercore.FormatKey}},
		Then: []controller.Write{{Key: controllercore.FormatKey, Value: controllercore.EncodeFormat(c.format)}},
	})
	if err != nil && !errors.Is(err, controller.ErrConflict) {
		return err
	}
	addr := fmt.Sprintf("b%d.invalid:9092", id)
	c.running[id], err = broker.Start(ctx, broker.Config{
		ID: id, Dir: c.path(id), Store: c.voters[id], Advertise: addr, Listener: listen(addr), Dial: dial, Logger: logger,
	})
	if err != nil {
		return err
	}
	return c.running[id].Ready(ctx)
}

func whileAlive(alive context.Context, conn net.Conn, err error) (net.Conn, error) {
	if err != nil {
		return nil, err
	}
	if alive.Err() != nil {
		return conn, conn.Close()
	}
	context.AfterFunc(alive, func() { _ = conn.Close() })
	return conn, nil
}

type mortalListener struct {
	net.Listener
	alive context.Context
}

func (l mortalListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	return whileAlive(l.alive, conn, err)
}

func (c *raftTrio) close(id brokerkit.BrokerID) {
	if b := c.running[id]; b != nil {
		_ = b.Close() // its store may be closed already
	}
	if v := c.voters[id]; v != nil {
		require.NoError(c.t, v.Close())
	}
	c.running[id], c.voters[id] = nil, nil
}

func (c *raftTrio) stop(id brokerkit.BrokerID) {
	_ = c.running[id].Shutdown(c.patient()) // the last has no majority to hand over to
	c.close(id)
}

// lose ends a broker without a word to the others, and destroys its directory.
func (c *raftTrio) lose(id brokerkit.BrokerID) {
	c.kill[id]()
	synctest.Wait()
	c.close(id)
	require.NoError(c.t, os.RemoveAll(c.path(id)))
}

// copyOf copies a broker's directory, and returns a function that puts the copy back.
func (c *raftTrio) copyOf(id brokerkit.BrokerID) (putBack func()) {
	synctest.Wait()
	saved := c.t.TempDir()
	require.NoError(c.t, os.CopyFS(saved, os.DirFS(c.path(id))))
	return func() {
		require.NoError(c.t, os.RemoveAll(c.path(id)))
		require.NoError(c.t, os.CopyFS(c.path(id), os.DirFS(saved)))
	}
}

func counting(from, n int) (values []string) {
	for i := range n {
		values = append(values, fmt.Sprint(from+i))
	}
	return values
}

func (c *raftTrio) produce(via brokerkit.BrokerID, n int) {
	values := counting(len(c.acknowledged), n)
	_, err := c.running[via].Produce(c.patient(), "t", valued(values...)...)
	require.NoError(c.t, err)
	c.acknowledged = append(c.acknowledged, values...)
}

// awaitISR waits until the given brokers all see a leader and just themselves in sync.
func (c *raftTrio) awaitISR(members ...brokerkit.BrokerID) {
	ctx := c.patient()
	for _, id := range members {
		node := c.running[id].Controller()
		for {
			changed := node.Changed()
			s, _ := node.Metadata().Partition(brokerkit.TopicPartition{Topic: "t"})
			if s.Leader != brokerkit.NoBroker && c.running[s.Leader] != nil && len(s.ISR) == len(members) {
				break
			}
			select {
			case <-changed:
			case <-ctx.Done():
				c.t.Fatalf("broker %d sees %+v, and the ISR should be %v", id, s, members)
			}
		}
	}
}

// requireWhole checks that the topic takes another record, and has just those that were acknowledged.
func (c *raftTrio) requireWhole(members ...brokerkit.BrokerID) {
	c.awaitISR(members...)
	c.produce(members[0], 1)
	require.Equal(c.t, c.acknowledged, valuesOf(read(c.t, c.running[members[0]])))
	require.NotContains(c.t, c.log.String(), "unclean leader election")
	require.NotContains(c.t, c.log.String(), "dropped committed records")
}
