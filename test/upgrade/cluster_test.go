package upgrade

import (
	"context"
	"encoding/json"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/brokerkit/brokerkit/internal/formats"
	"github.com/brokerkit/brokerkit/internal/testing/formatstest"
	"github.com/brokerkit/brokerkit/test/internal/proc"
	"github.com/brokerkit/brokerkit/test/internal/serve"
	"github.com/brokerkit/brokerkit/test/internal/workload"
)

// cluster is brokers under load, each of which runs one of two releases.
type cluster struct {
	*workload.Load
	t *testing.T
	// last and current are the paths of the two programs.
	last, current string
	// store is the argument of the store commands.
	store string
	// format is the one that the store should have.
	format int

	// rounds counts the calls of exercise, and committed is what its group has stored.
	rounds    int
	committed workload.Offsets
	// producerIDs holds those that exercise was given.
	producerIDs map[int64]bool
}

func startOnLastRelease(t *testing.T, store string, brokers int) *cluster {
	c := &cluster{t: t, last: serve.LastRelease(t), current: serve.Binary(t), store: store, producerIDs: map[int64]bool{}}
	c.Load = workload.Start(t, c.last, store, brokers).StartLoad()
	c.format = 1
	if store == "" {
		c.store = filepath.Join(c.Broker(1).Dir, "metadata.db")
	}
	c.createTopics()
	c.exercise()
	return c
}

// An ending is a way to end a broker's process.
type ending func(c *cluster, id int32)

func stop(c *cluster, id int32) {
	c.Broker(id).Stop()
	c.awaitFailover(id)
}

func kill(c *cluster, id int32) {
	c.Broker(id).Kill()
	c.awaitFailover(id)
}

// killAndRestartAtOnce leaves the next process to find the last one's registration.
func killAndRestartAtOnce(c *cluster, id int32) { c.Broker(id).Kill() }

// awaitFailover waits until the other brokers, if there are any, serve without this one.
func (c *cluster) awaitFailover(id int32) {
	c.t.Helper()
	if len(c.Brokers) == 1 {
		return
	}
	c.Await("the others to take over", func(md kadm.Metadata) error {
		if md.Controller < 0 || md.Controller == id || slices.Contains(md.Brokers.NodeIDs(), id) {
			return fmt.Errorf("the controller is %d, of %v", md.Controller, md.Brokers.NodeIDs())
		}
		return nil
	})
	c.AwaitProgress()
}

// move ends a broker's process and starts another from the program given.
func (c *cluster) move(id int32, program string, end ending) {
	c.t.Helper()
	end(c, id)
	c.restart(id, program)
}

func (c *cluster) restart(id int32, program string) {
	c.t.Helper()
	c.t.Logf("starting broker %d on the %s release", id, map[string]string{c.last: "last", c.current: "current"}[program])
	requireNoAlarm(c.t, c.Broker(id))
	c.Broker(id).Program = program
	c.Broker(id).Restart()
	c.exercise()
}

func (c *cluster) controllerProgram() string {
	md := c.Await("a controller", func(md kadm.Metadata) error {
		if md.Controller < 0 {
			return fmt.Errorf("there is none among %v", md.Brokers.NodeIDs())
		}
		return nil
	})
	return c.Broker(md.Controller).Program
}

func (c *cluster) raiseCommand() *exec.Cmd {
	return exec.Command(c.current, "store", "format", "raise", c.store, strconv.Itoa(formats.Supported().Max))
}

func (c *cluster) raise() {
	c.t.Helper()
	c.requireFormat()
	proc.MustRun(c.t, c.raiseCommand())
	c.format = formats.Supported().Max
	c.requireFormat()
}

func (c *cluster) requireRaiseRefused(reason string) {
	c.t.Helper()
	_, err := proc.Run(c.raiseCommand())
	require.ErrorContains(c.t, err, "cannot raise the format")
	require.ErrorContains(c.t, err, reason)
	c.requireFormat()
}

func (c *cluster) requireFormat() {
	c.t.Helper()
	var status struct{ Format int }
	out := proc.MustRun(c.t, exec.Command(c.current, "store", "format", "--json", c.store))
	require.NoError(c.t, json.Unmarshal([]byte(out), &status))
	require.Equal(c.t, c.format, status.Format)
}

// finish kills every broker after the raise, and checks that the last release refuses
// their directories and that this one finds everything in them.
func (c *cluster) finish() {
	c.t.Helper()
	for _, b := range c.Brokers {
		b.Kill()
		requireNoAlarm(c.t, b)
	}
	for _, b := range c.Brokers {
		formatstest.Untouched(c.t, b.Dir, func() {
			b.Program = c.last
			b.Respawn()
			require.ErrorContains(c.t, b.Process().Wait(), fmt.Sprintf("format %d", c.format))
		})
	}
	for _, b := range c.Brokers {
		b.Program = c.current
		b.Respawn()
	}
	c.exercise()
	c.Finish()
	c.requireEveryRound(roundsTopic)
	c.requireEveryRound(ledgerTopic)

	// The last release does not keep the marks by which this one notices a restored store.
	var restore struct{ Unconfirmed *bool }
	out := proc.MustRun(c.t, exec.Command(c.current, "restore", "status", "--json", "--brokers", c.Broker(1).Addr))
	require.NoError(c.t, json.Unmarshal([]byte(out), &restore))
	require.Equal(c.t, new(false), restore.Unconfirmed, out)
}

// requireNoAlarm checks that a process which has ended took nothing of the other release's
// for damage. Other replicas would make up for that, and hide it.
func requireNoAlarm(t *testing.T, b *serve.Broker) {
	t.Helper()
	for line := range strings.Lines(b.Process().Output()) {
		require.NotRegexp(t, `level=ERROR|\bdamaged\b|damaged_bookmarks=[1-9]|dropped committed|unclean`, line)
	}
	setAside, err := filepath.Glob(filepath.Join(b.Dir, "*-stray"))
	require.NoError(t, err)
	require.Empty(t, setAside)
}

func (c *cluster) eventually(what string, check func(context.Context) error) {
	c.t.Helper()
	workload.Eventually(c.t, what, check)
}
