package raft

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/controller"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type id = brokerkit.BrokerID

// A cluster is Stores on a network in memory, each on a host named after its id.
type cluster struct {
	t         *testing.T
	dir       string
	network   *network
	voters    []Voter
	configure func(*Config)
	stores    map[id]*Store
	log       transcript
}

// simulate runs test with voters 1 to n listed, none yet started, on a fake clock.
func simulate(t *testing.T, n id, test func(t *testing.T, c *cluster)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) { test(t, newCluster(t, n)) })
}

func newCluster(t *testing.T, n id) *cluster {
	c := &cluster{t: t, dir: t.TempDir(), network: newNetwork(), stores: map[id]*Store{}, configure: func(*Config) {}}
	for i := range n {
		c.voters = append(c.voters, voterAt(i+1))
	}
	t.Cleanup(func() {
		var closing sync.WaitGroup
		for _, s := range c.stores {
			closing.Go(func() { _ = s.Close() })
		}
		closing.Wait()
		if t.Failed() {
			t.Log(c.log.String())
		}
	})
	return c
}

func host(i id) string { return fmt.Sprint("host", i) }

func voterAt(i id) Voter { return Voter{ID: i, Addr: host(i) + ":9093"} }

func (c *cluster) config(i id) Config {
	cfg := Config{
		ID: i, Dir: filepath.Join(c.dir, host(i)), Voters: c.voters, Dial: c.network.dialer(host(i)),
		Logger: slog.New(slog.NewTextHandler(&c.log, nil)).With("host", i),
	}
	c.configure(&cfg)
	if self, votes := cfg.self(); votes && cfg.Listener == nil {
		cfg.Listener = c.network.listen(host(i), self.Addr)
	}
	return cfg
}

// launch starts Stores without waiting for a leader.
func (c *cluster) launch(ids ...id) {
	c.t.Helper()
	for _, i := range ids {
		cfg := c.config(i)
		s, err := start(c.t.Context(), cfg, cfg.Listener != nil)
		require.NoError(c.t, err)
		c.stores[i] = s
	}
}

func (c *cluster) start(ids ...id) {
	c.t.Helper()
	c.launch(ids...)
	for _, i := range ids {
		_, err := c.stores[i].call(c.t.Context(), "start", request{Op: opHello})
		require.NoError(c.t, err)
	}
}

func (c *cluster) stop(ids ...id) {
	c.t.Helper()
	for _, i := range ids {
		require.NoError(c.t, c.stores[i].Close())
		delete(c.stores, i)
	}
}

// crash stops a Store without a word to the others.
func (c *cluster) crash(i id) {
	c.t.Helper()
	c.cut(i)
	c.stop(i)
	c.heal(i)
}

func (c *cluster) cut(i id) { c.network.change(func() { c.network.cut[host(i)] = true }) }

func (c *cluster) heal(i id) { c.network.change(func() { c.network.cut[host(i)] = false }) }

func (c *cluster) files(i id) string { return filepath.Join(c.dir, host(i), dirName) }

func (c *cluster) wipe(i id) { require.NoError(c.t, os.RemoveAll(c.files(i))) }

// await fails the test unless holds becomes true within a minute.
func (c *cluster) await(what string, holds func() bool) {
	c.t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(20 * time.Millisecond) {
		require.True(c.t, time.Now().Before(deadline), "waiting for %s", what)
	}
}

// leader waits until one of the voters named leads.
func (c *cluster) leader(among ...id) (leader id) {
	c.t.Helper()
	c.await("a leader", func() bool {
		for _, leader = range among {
			if t, _ := c.stores[leader].voter.currentLeadership(); t != nil {
				return true
			}
		}
		return false
	})
	return leader
}

// roles waits for a leader among voters 1 to 3.
func (c *cluster) roles() (leader, a, b id) {
	leader = c.leader(1, 2, 3)
	return leader, leader%3 + 1, (leader+1)%3 + 1
}

// awaitVoters waits until exactly these vote and are reachable, and returns their Raft ids.
func (c *cluster) awaitVoters(via id, want ...id) map[id]string {
	c.t.Helper()
	raftIDs := map[id]string{}
	c.await(fmt.Sprint("the voters ", want), func() bool {
		members, _ := c.stores[via].Voters(c.t.Context())
		for i, m := range members {
			if raftIDs[m.ID] = m.RaftID; len(members) != len(want) || m.ID != want[i] || m.Joining || !m.Reachable {
				return false
			}
		}
		return len(members) > 0
	})
	return raftIDs
}

func putting(key, value string) controller.Txn {
	return controller.Txn{Then: []controller.Write{{Key: key, Value: []byte(value)}}}
}

func creating(key, value string) controller.Txn {
	txn := putting(key, value)
	txn.If = []controller.Condition{{Key: key, Version: controller.Absent}}
	return txn
}

func (c *cluster) put(via id, key, value string) {
	c.t.Helper()
	_, err := c.stores[via].Commit(c.t.Context(), putting(key, value))
	require.NoError(c.t, err)
}

func (c *cluster) get(via id, key string) string {
	c.t.Helper()
	entries, err := c.stores[via].Get(c.t.Context(), key)
	require.NoError(c.t, err)
	return string(entries[0].Value)
}

// hold gives key to a new session.
func (c *cluster) hold(via id, key string, timeout time.Duration) controller.Session {
	c.t.Helper()
	session, err := c.stores[via].OpenSession(c.t.Context(), timeout)
	require.NoError(c.t, err)
	_, err = c.stores[via].Commit(c.t.Context(), controller.Txn{
		Session: session.ID(), Then: []controller.Write{{Key: key, Value: []byte("held"), Ephemeral: true}},
	})
	require.NoError(c.t, err)
	return session
}

// awaitCopy waits until a voter's own state has the value.
func (c *cluster) awaitCopy(i id, key, want string) {
	c.t.Helper()
	c.await(fmt.Sprintf("voter %d to have %s", i, key), func() (has bool) {
		v := c.stores[i].voter
		v.mu.Lock()
		defer v.mu.Unlock()
		if v.node != nil {
			v.node.fsm.view(func(s *state) { has = string(s.get(key).Value) == want })
		}
		return has
	})
}

// openError returns why Open fails.
func (c *cluster) openError(cfg Config) error {
	c.t.Helper()
	ctx, cancel := context.WithTimeout(c.t.Context(), 15*time.Second)
	defer cancel()
	s, err := Open(ctx, cfg)
	if err == nil {
		_ = s.Close()
	}
	require.Error(c.t, err)
	return err
}

type transcript struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *transcript) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *transcript) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}
