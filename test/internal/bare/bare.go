// Package bare is a broker reduced to its system calls, as a ceiling for benchmarks.
//
// It answers Produce version 7 and Fetch version 11 for one partition at a time. It checks
// nothing, keeps no index on disk, and cannot restart. Each broker is a process, which is
// the test binary run again, so TestMain must call [RunIfAsked].
package bare

import (
	"encoding/json"
	"fmt"
	"net"
	"os"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/test/internal/proc"
)

const configVariable = "BROKERKIT_BARE"

type config struct {
	Addr, Dir string
	Synced    bool
	Followers []string
}

// RunIfAsked does not return in a process that [Start] began.
func RunIfAsked() {
	text, asked := os.LookupEnv(configVariable)
	if !asked {
		return
	}
	var cfg config
	err := json.Unmarshal([]byte(text), &cfg)
	if err == nil {
		err = serve(cfg)
	}
	fmt.Fprintln(os.Stderr, err)
	os.Exit(1)
}

// A Cluster is one leader, and followers to which it forwards each Produce.
type Cluster struct {
	Leader    string // its address
	Processes []*proc.Process
	dirs      []string
}

// Start runs a cluster. If synced, each replica syncs before it acknowledges.
func Start(t testing.TB, replicas int, synced bool) *Cluster {
	t.Helper()
	c := &Cluster{}
	var followers []string
	for range replicas - 1 {
		followers = append(followers, c.start(t, config{Synced: synced}))
	}
	c.Leader = c.start(t, config{Synced: synced, Followers: followers})
	return c
}

func (c *Cluster) start(t testing.TB, cfg config) (addr string) {
	addr, err := proc.FreeAddr()
	require.NoError(t, err)
	cfg.Addr, cfg.Dir = addr, t.TempDir()
	text, err := json.Marshal(cfg)
	require.NoError(t, err)
	self, err := os.Executable()
	require.NoError(t, err)
	cmd := exec.Command(self)
	cmd.Env = append(os.Environ(), configVariable+"="+string(text))
	p := proc.Background(t, cmd)
	require.NoError(t, p.Await(func() error {
		conn, err := net.Dial("tcp", addr)
		if err != nil {
			return err
		}
		return conn.Close()
	}))
	c.Processes, c.dirs = append(c.Processes, p), append(c.dirs, cfg.Dir)
	return addr
}

// Close ends the processes and removes their files.
func (c *Cluster) Close(t testing.TB) {
	for i, p := range c.Processes {
		p.Kill()
		require.NoError(t, os.RemoveAll(c.dirs[i]))
	}
}
