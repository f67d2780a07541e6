package traffic

import (
	"crypto/tls"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/test/internal/bare"
	"github.com/brokerkit/brokerkit/test/internal/rival"
)

// A layout describes a topic.
type layout struct {
	partitions, replicas int
	synced               bool
}

func policy(synced bool) string {
	if synced {
		return "synced"
	}
	return "unsynced"
}

// A side is something that serves topics.
type side interface {
	newTopic(b *testing.B, l layout) topic
}

// A topic is one run's, and is empty at first.
type topic struct {
	name    string
	leaders []string // an address for each partition
	// cpu and resident count every broker. resident may be nil.
	cpu      func() time.Duration
	resident func() int64
	remove   func()
}

// brokers is a cluster that lasts for many runs.
type brokers struct {
	*rival.Cluster
	topics int
	// syncs is set if the product's default is to sync before it acknowledges.
	syncs bool
	// warming is set while results are thrown away, so that a run needs no quiet machine.
	warming bool
	// trust is for clients of the TLS listeners, if there are any.
	trust *tls.Config
	// kept holds the topics that serve many runs.
	kept map[layout]*spreadTopics
}

func (c *brokers) createTopic(l layout) string {
	c.topics++
	name, flushAfter := fmt.Sprintf("t%d", c.topics), int64(math.MaxInt64)
	if l.synced {
		flushAfter = 1
	}
	c.CreateTopic(name, l.partitions, l.replicas, map[string]string{"flush.messages": strconv.FormatInt(flushAfter, 10)})
	return name
}

func (c *brokers) newTopic(_ *testing.B, l layout) topic {
	name := c.createTopic(l)
	t := topic{name: name, cpu: c.CPU, resident: c.Resident, remove: func() { c.DeleteTopic(name) }}
	for p := range int32(l.partitions) {
		t.leaders = append(t.leaders, c.Leader(name, p))
	}
	return t
}

// compiling returns the CPU time of the JVMs' compiler threads.
func (c *brokers) compiling(b *testing.B) (sum time.Duration) {
	for i := range c.Addrs() {
		if c.Process(i+1) == nil {
			continue
		}
		threads, err := filepath.Glob(fmt.Sprintf("/proc/%d/task/*", c.Process(i+1).PID()))
		require.NoError(b, err)
		for _, thread := range threads {
			// Other threads may end meanwhile.
			if name, _ := os.ReadFile(thread + "/comm"); strings.Contains(string(name), " CompilerThre") {
				stat, err := os.ReadFile(thread + "/schedstat")
				require.NoError(b, err)
				sum += time.Duration(parseFloat(b, strings.Fields(string(stat))[0]))
			}
		}
	}
	return sum
}

// compilingShare returns a function that gives the compilers' share of the JVMs' CPU time from now on.
func (c *brokers) compilingShare(b *testing.B) func() float64 {
	compiling, total := c.compiling(b), c.CPU()
	return func() float64 { return float64(c.compiling(b)-compiling) / float64(c.CPU()-total) }
}

// systemCalls starts bare brokers for each run.
type systemCalls struct{}

func (systemCalls) newTopic(b *testing.B, l layout) topic {
	c := bare.Start(b, l.replicas, l.synced)
	t := topic{name: "t", remove: func() { c.Close(b) }, cpu: func() (sum time.Duration) {
		for _, p := range c.Processes {
			spent, err := p.CPU()
			require.NoError(b, err)
			sum += spent
		}
		return sum
	}}
	for range l.partitions {
		t.leaders = append(t.leaders, c.Leader)
	}
	return t
}
