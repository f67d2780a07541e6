//go:build unix

package main

import (
	"encoding/json"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/controller"
)

// A raftSite runs serve, in processes, for brokers 1 to 3, which are also the voters.
type raftSite struct {
	t *testing.T
	// These are by id.
	dirs, addrs, voters [4]string
	brokers             [4]*serving
	url                 string
	produced            []string
}

type serving struct {
	cmd  *exec.Cmd
	done chan struct{}
	log  strings.Builder // to be read once done
}

func newRaftSite(t *testing.T) *raftSite {
	s := &raftSite{t: t}
	for id := 1; id <= 3; id++ {
		s.dirs[id], s.addrs[id], s.voters[id] = filepath.Join(t.TempDir(), "data"), unusedAddr(t), fmt.Sprintf("%d@%s", id, unusedAddr(t))
	}
	s.url = "raft://" + strings.Join(s.voters[1:], ",")
	return s
}

// launch does not wait. With no URL the broker is a lone one.
func (s *raftSite) launch(id int, url string) {
	b := &serving{done: make(chan struct{})}
	b.cmd = program(s.t, "serve", "--id", fmt.Sprint(id), "--dir", s.dirs[id], "--listen", s.addrs[id], "--store", url)
	b.cmd.Stderr = io.MultiWriter(&b.log, s.t.Output())
	require.NoError(s.t, b.cmd.Start())
	go func() {
		defer close(b.done)
		_ = b.cmd.Wait() // the exit code says it all
	}()
	s.t.Cleanup(func() { <-b.done }) // the end of the test kills it
	s.brokers[id] = b
}

func (s *raftSite) start(url string, ids ...int) {
	for _, id := range ids {
		s.launch(id, url)
	}
	for _, id := range ids {
		require.Eventually(s.t, func() bool { return s.listens(id) }, time.Minute, 10*time.Millisecond)
	}
}

func (s *raftSite) listens(id int) bool {
	conn, err := new(net.Dialer).DialContext(s.t.Context(), "tcp", s.addrs[id])
	return err == nil && conn.Close() == nil
}

// stop returns the broker's log.
func (s *raftSite) stop(id int) string {
	require.NoError(s.t, s.brokers[id].cmd.Process.Signal(syscall.SIGTERM))
	return s.awaitExit(id, 0)
}

func (s *raftSite) kill(ids ...int) {
	for _, id := range ids {
		require.NoError(s.t, s.brokers[id].cmd.Process.Kill())
	}
	for _, id := range ids {
		s.awaitExit(id, -1)
	}
}

// awaitExit returns the broker's log.
func (s *raftSite) awaitExit(id, code int) string {
	b := s.brokers[id]
	select {
	case <-b.done:
	case <-time.After(time.Minute):
		s.t.Fatalf("broker %d is still running", id)
	}
	require.Equal(s.t, code, b.cmd.ProcessState.ExitCode(), "broker %d", id)
	return b.log.String()
}

func (s *raftSite) client(via int, input string, args ...string) (string, error) {
	var out strings.Builder
	root := newRoot()
	root.SetArgs(append(args, "-b", s.addrs[via]))
	root.SetIn(strings.NewReader(input))
	root.SetOut(&out)
	root.SetErr(io.Discard)
	err := root.ExecuteContext(s.t.Context())
	return out.String(), err
}

// createTopic waits for a cluster that has only just started to have that many brokers.
func (s *raftSite) createTopic(via int, name string, replicas int) {
	require.EventuallyWithT(s.t, func(t *assert.CollectT) {
		_, err := s.client(via, "", "topics", "create", name, "--partitions", "3", "-r", fmt.Sprint(replicas))
		assert.NoError(t, err)
	}, time.Minute, 50*time.Millisecond)
}

func (s *raftSite) produce(via int) {
	s.awaitNone(via, "--unavailable")
	for partition := range 3 {
		value := fmt.Sprint("record-", len(s.produced))
		_, err := s.client(via, value, "produce", fmt.Sprint("orders:", partition))
		require.NoError(s.t, err)
		s.produced = append(s.produced, value)
	}
}

// requireEveryRecord produces once more, and reads all that was produced.
func (s *raftSite) requireEveryRecord(via int) {
	s.produce(via)
	out, err := s.client(via, "", "consume", "orders")
	require.NoError(s.t, err)
	require.ElementsMatch(s.t, s.produced, strings.Fields(out))
}

// awaitThreeVoters returns their Raft ids.
func (s *raftSite) awaitThreeVoters() (raftIDs []string) {
	require.EventuallyWithT(s.t, func(t *assert.CollectT) {
		out, err := storeCommand(s.t, "voters", s.url, "--json")
		require.NoError(t, err)
		var voters []struct {
			Role      string
			Reachable bool
			RaftID    string `json:"raft_id"`
		}
		require.NoError(t, json.Unmarshal([]byte(out), &voters))
		require.Len(t, voters, 3)
		raftIDs = nil
		for _, v := range voters {
			require.True(t, v.Reachable && v.Role != "joining", out)
			raftIDs = append(raftIDs, v.RaftID)
		}
	}, time.Minute, 50*time.Millisecond)
	return raftIDs
}

// awaitNone waits until a broker lists no partition as having that trouble.
func (s *raftSite) awaitNone(via int, trouble string) {
	require.EventuallyWithT(s.t, func(t *assert.CollectT) {
		out, err := s.client(via, "", "topics", "describe", "orders", trouble)
		require.NoError(t, err)
		require.NotContains(t, out, "orders")
	}, time.Minute, 50*time.Millisecond)
}

func (s *raftSite) awaitFullISRs() {
	for id := 1; id <= 3; id++ {
		s.awaitNone(id, "--under-replicated")
	}
}

// fill starts the cluster, and gives it a topic with records.
func (s *raftSite) fill() {
	s.start(s.url, 1, 2, 3)
	s.createTopic(1, "orders", 3)
	s.produce(1)
}

func (s *raftSite) aside(id int) []string {
	found, err := filepath.Glob(filepath.Join(s.dirs[id], "raft.aside", "*", "log.db"))
	require.NoError(s.t, err)
	return found
}

func TestTwoOfThreeDisksAreLost(t *testing.T) {
	for name, lost := range map[string]bool{"for good": true, "and come back": false} {
		t.Run(name, func(t *testing.T) {
			s := newRaftSite(t)
			s.fill()
			_, err := storeCommand(t, "recover", "--dir", s.dirs[3])
			require.ErrorContains(t, err, "in use by another broker")
			s.stop(3) // so its own metadata has it out of every ISR
			s.kill(1, 2)
			if lost {
				require.NoError(t, os.RemoveAll(s.dirs[1]))
				require.NoError(t, os.RemoveAll(s.dirs[2]))
			}

			report := mustStoreCommand(t, "recover", "--dir", s.dirs[3])
			for _, want := range []string{"from voter " + s.voters[3], "last entry is from", "may have reverted", s.voters[1], s.voters[2]} {
				require.Contains(t, report, want)
			}
			require.Equal(t, report, mustStoreCommand(t, "recover", "--dir", s.dirs[3]))
			require.Contains(t, mustStoreCommand(t, "recover", "--dir", s.dirs[3], "--json"), `"survivor"`)

			if !lost { // or they might form a quorum first, and have to be started again
				s.start(s.url, 3)
				s.start(s.url, 1, 2)
			} else {
				s.start(s.url, 1, 2, 3)
			}
			s.awaitThreeVoters()
			s.awaitFullISRs()
			require.Equal(t, lost, len(slices.Concat(s.aside(1), s.aside(2))) == 0)
			status, err := s.client(1, "", "restore", "status", "--json")
			require.NoError(t, err)
			require.Contains(t, status, `"unconfirmed":true`)
			s.stop(3)
			s.createTopic(1, "later", 2)
			s.requireEveryRecord(1)
		})
	}
}

func TestBrokersOfASupersededClusterStopAndThenRejoin(t *testing.T) {
	s := newRaftSite(t)
	s.fill()
	s.kill(1, 2, 3)
	mustStoreCommand(t, "recover", "--dir", s.dirs[3])
	s.start(s.url, 1, 2)
	s.createTopic(1, "split", 3)

	s.launch(3, s.url)
	for id := 1; id <= 2; id++ {
		require.Contains(t, s.awaitExit(id, 1), "has been recovered from another voter")
	}
	s.start(s.url, 1, 2)
	s.awaitThreeVoters()
	s.awaitFullISRs()
	s.requireEveryRecord(3)
	status, err := s.client(3, "", "restore", "status")
	require.NoError(t, err)
	require.Contains(t, status, "split", "a topic that only the disks know")
}

func TestABrokerThatStartedOnceOnAnEmptyMountPointVotesAgain(t *testing.T) {
	s := newRaftSite(t)
	s.fill()
	before := s.awaitThreeVoters()
	s.stop(3)
	disk := s.dirs[3]
	s.dirs[3] = t.TempDir()
	s.start(s.url, 3)
	require.NotEqual(t, before, s.awaitThreeVoters())
	s.stop(3)

	s.dirs[3] = disk
	s.start(s.url, 3)
	require.Equal(t, before, s.awaitThreeVoters())
	s.awaitFullISRs()
	s.stop(1)
	s.createTopic(2, "later", 2)
	s.requireEveryRecord(2)
}

func TestTheFirstVoterRestartsEmptyWithItsOldURL(t *testing.T) {
	s := newRaftSite(t)
	alone := "raft://" + s.voters[1]
	s.start(alone, 1)
	s.start(s.url, 2, 3)
	mustStoreCommand(t, "voters", "add", s.url, s.voters[2])
	mustStoreCommand(t, "voters", "add", s.url, s.voters[3])
	s.createTopic(1, "orders", 3)
	s.produce(1)

	// While the others are up, they reach it before it founds anything.
	s.stop(1)
	s.dirs[1] = t.TempDir()
	s.start(alone, 1)
	s.awaitThreeVoters()
	s.awaitFullISRs()
	s.requireEveryRecord(1)

	s.stop(1)
	s.kill(2, 3)
	s.dirs[1] = t.TempDir()
	s.start(alone, 1)
	s.createTopic(1, "stray", 1)
	_, err := s.client(1, "written meanwhile", "produce", "stray:0")
	require.NoError(t, err)
	s.start(s.url, 2, 3)
	require.Contains(t, s.awaitExit(1, 1), "founded a second cluster")
	s.launch(1, alone)
	require.Contains(t, s.awaitExit(1, 1), controller.ErrWrongCluster.Error())

	require.Len(t, s.aside(1), 1)
	records, err := os.ReadFile(filepath.Join(s.dirs[1], "stray-0", "00000000000000000000.log"))
	require.NoError(t, err)
	require.Contains(t, string(records), "written meanwhile")
	s.requireEveryRecord(2)
}

func flipBit(t *testing.T, path string, at ...int) {
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	for _, i := range at {
		data[i] ^= 4
	}
	require.NoError(t, os.WriteFile(path, data, 0o600))
}

func TestALoneBrokerLosesNothingWithEitherHeaderPage(t *testing.T) {
	s := newRaftSite(t)
	s.start("", 1)
	s.createTopic(1, "orders", 1)
	for page := range 2 {
		s.produce(1)
		s.createTopic(1, fmt.Sprint("last", page), 1)
		s.stop(1)
		flipBit(t, filepath.Join(s.dirs[1], "metadata.db"), page*os.Getpagesize()+64)
		s.start("", 1)
		_, err := s.client(1, "", "topics", "describe", fmt.Sprint("last", page))
		require.NoError(t, err)
		s.requireEveryRecord(1)
	}
	require.Contains(t, s.stop(1), "restored a header page")
}

func TestABrokerWithDamagedRaftFilesStartsAndVotesAgain(t *testing.T) {
	s := newRaftSite(t)
	s.fill()
	s.stop(3)
	flipBit(t, filepath.Join(s.dirs[3], "raft", "log.db"), 64, os.Getpagesize()+64)
	s.start(s.url, 3)
	s.awaitThreeVoters()
	require.Len(t, s.aside(3), 1)
	s.awaitFullISRs()
	s.stop(1)
	s.createTopic(2, "later", 2)
	s.requireEveryRecord(3)
}
