package faults

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/internal/testing/tablecall"
	"github.com/brokerkit/brokerkit/test/internal/history"
	"github.com/brokerkit/brokerkit/test/internal/netns"
	"github.com/brokerkit/brokerkit/test/internal/serve"
)

var (
	seed        = flag.Uint64("seed", 1, "the seed of the schedule")
	faultCount  = flag.Int("faults", 0, "the least number of faults on each store, or zero for each kind once")
	only        = flag.String("only", "", "deal only the major faults whose names match this regular expression")
	timeLimit   = flag.Duration("for", 0, "unless zero, begin no round after this long, however few the faults so far")
	storeNames  = flag.String("store", strings.Join(stores, ","), "the stores to run on, side by side")
	brokerCount = flag.Int("brokers", 4, "the number of brokers, from 3 to 5")
	program     = flag.String("brokerkit", "", "the absolute path of a program to test, built with -tags faults, in place of this checkout's")
	keep        = flag.Bool("keep", false, "keep the history and the brokers' output even if all is well")
	recorded    = flag.String("history", "", "check the history at this absolute path, and run nothing")
)

var stores = []string{"zookeeper", "etcd", "raft"}

func TestFaults(t *testing.T) {
	if *recorded != "" {
		check(t, *recorded)
		return
	}
	require.True(t, *brokerCount >= 3 && *brokerCount <= 5, "-brokers must be from 3 to 5")
	require.GreaterOrEqual(t, *faultCount, 0, "-faults")
	_, err := regexp.Compile(*only)
	require.NoError(t, err, "-only")
	if *program == "" {
		*program = serve.FaultsBinary(t)
	}
	// The runs mostly wait, so all go at once, however few the cores.
	var running sync.WaitGroup
	defer running.Wait()
	for store := range strings.SplitSeq(*storeNames, ",") {
		require.Contains(t, stores, store)
		require.NotEmpty(t, cards(store, true), "-only matches no fault on %s", store)
		running.Go(func() {
			t.Run(store, func(t *testing.T) {
				if netns.Isolated() {
					runAndCheck(t, store)
				} else {
					netns.Isolate(t, "-brokerkit", *program)
				}
			})
		})
	}
}

func runAndCheck(t *testing.T, store string) {
	dir, err := os.MkdirTemp("", fmt.Sprintf("faults-%s-%d-", store, *seed)) //nolint:usetesting // it outlasts a failure
	require.NoError(t, err)
	// This comes first, since a test that is killed or times out says nothing more.
	t.Logf("the history and the brokers' output are in %s; to replay:\ntest/run ./faults -v -timeout 0 -store %s -brokers %d -seed %d -faults %d -only %q",
		dir, store, *brokerCount, *seed, *faultCount, *only)
	t.Cleanup(func() {
		if !t.Failed() && !*keep {
			require.NoError(t, os.RemoveAll(dir))
		}
	})
	path := filepath.Join(dir, "history.jsonl")
	rounds := schedule(*seed, store, *brokerCount, *faultCount)

	r := newRun(t, path)
	c := startCluster(r, store, *brokerCount, dir)
	if err := play(c, rounds); err != nil {
		r.fail(err)
	}
	require.NoError(t, r.close())
	if check(t, path); t.Failed() {
		c.saveDisks(dir)
	}
}

// play runs the clients from start to finish, and the faults in between.
func play(c *cluster, rounds []round) error {
	if err := c.awaitHealth(); err != nil {
		return err
	}
	l, err := startLoad(c)
	if err != nil {
		return err
	}
	if err := l.awaitRecovery(); err != nil {
		return err
	}
	for i, r := range rounds {
		if *timeLimit > 0 && c.history.Now() > *timeLimit {
			break
		}
		c.note("round %d", i+1)
		if err := l.playRound(r); err != nil {
			return err
		}
	}
	return l.finish()
}

func check(t *testing.T, path string) {
	file, err := os.Open(path)
	require.NoError(t, err)
	defer file.Close()
	v, err := history.Check(file)
	require.NoError(t, err)
	n := v.Counts
	t.Logf("%d faults; %d records acknowledged and %d read; %d offsets committed and %d fetched; %d producer ids",
		n[history.Fault], n[history.Acked], n[history.Read], n[history.Committed], n[history.Fetched], n[history.Issued])
	for name, counts := range v.Protocols {
		t.Logf("%s transactions: %+v", name, *counts)
		if counts.FaultsWhileOpen < n[history.Fault]/20 {
			t.Errorf("a %s transaction was open at only %d faults", name, counts.FaultsWhileOpen)
		}
	}
	t.Logf("consumer group: %d partitions revoked; some were owned at %d faults", n[history.Revoked], v.FaultsWhileOwned)
	t.Logf("share group: %d records delivered, %d accepted, %d released, %d rejected and %d dead-lettered; some were locked at %d faults",
		n[history.Delivered], n[history.Accepted], n[history.Released], n[history.Rejected], n[history.DeadLettered], v.FaultsWhileLocked)
	if v.FaultsWhileOwned < n[history.Fault]/5 || v.FaultsWhileLocked < n[history.Fault]/20 {
		t.Error("too few faults began while members owned partitions or held locks")
	}
	for _, kind := range []history.Kind{history.Revoked, history.Released, history.Rejected, history.DeadLettered} {
		if n[kind] == 0 {
			t.Errorf("nothing was %s", kind)
		}
	}
	t.Logf("table: the calls ended as %v", v.Outcomes)
	if v.Outcomes[tablecall.Done] == 0 || v.Outcomes[tablecall.Conflict] == 0 {
		t.Error("the table's calls must both succeed and conflict")
	}
	for _, a := range v.Anomalies {
		t.Error(a)
	}
	if len(v.Found) > 0 {
		t.Errorf("in all: %v", v.Found)
	}
}
