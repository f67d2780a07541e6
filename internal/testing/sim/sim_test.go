package sim

import (
	"bytes"
	"flag"
	"fmt"
	"maps"
	"os"
	"runtime"
	"runtime/debug"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/internal/testing/txncheck"
)

const defaultSeeds = 1000

var (
	seeds     = flag.Uint64("seeds", defaultSeeds, "how many seeds to run")
	firstSeed = flag.Uint64("first", 1, "the first of those seeds")
	oneSeed   = flag.Uint64("seed", 0, "run only this seed, and print what happens")

	onlyTransactions   = flag.Bool("transactions", false, "of those seeds, run only the ones that have transactions")
	onlyConsumerGroups = flag.Bool("consumer-groups", false, "of those seeds, run only the ones that have consumer groups")
	onlyShareGroups    = flag.Bool("share-groups", false, "of those seeds, run only the ones that have a share group")
)

// expected lists what must happen in at least one seed of every hundred, or the
// simulation has stopped reaching it.
var expected = []string{
	"message lost", "message delayed", "message repeated", "one-way partition", "two-way partition", "pause",
	"kill", "power cut", "blackout", "unsynced records lost", "disk wiped", "log damaged", "disk failed", "leader found damage",
	"session expired", "registered again", "controlled shutdown", "retention",
	"controller elected", "zombie controller fenced", "write landed after its term", "delta refused",
	"clean election", "unclean election", "forgetful leader", "partition offline", "reassignment ended", "replica removed",
	"hot copy put back", "cold copy put back", "eligible replica elected", "records kept aside",
	"store restored", "store recovered", "restore noticed", "restore confirmed", "unassigned log listed",
	"disk filled", "append found no room", "reserve used", "progress beside a full disk",
	"ISR grew", "ISR shrank", "proposal stale", "proposal ineligible", "ambush",
	"truncation", "reset", "refill", "salvage", "fetch refused", "answer outdated", "deposed leader committed",
	"batch flipped", "batch repaired", "repaired from outside the ISR", "damaged log given up", "no sound copy",
	"produce acknowledged", "produce failed", "append refused",
	"coordinator loaded", "coordinator loading", "coordinator unloaded", "members restored", "requests abandoned", "zombie coordinator asked",
	"journal refused", "journal truncated", "group Empty", "group Stable",
	"member died", "member left", "member stalled", "member doubled", "member changed", "member fenced", "member unknown", "illegal generation",
	"commit acknowledged", "commit in doubt", "commit from the deposed", "offsets fetched", "seat removed",
}

// expectedOfTransactions lists the same for one seed of every hundred that have transactions.
var expectedOfTransactions = []string{
	"classic commit", "classic abort", "classic history judged", "KIP-890 commit", "KIP-890 abort", "KIP-890 history judged",
	"producer died", "producer stalled", "producer doubled", "producer fenced", "zombie asked to commit", "write given up",
	"transaction timed out", "epochs ran out", "markers interrupted", "offset unstable", "retry recognised",
	"transaction inherited in Ongoing", "transaction inherited in PrepareCommit", "transaction inherited in PrepareAbort",
	"late batch refused", "late marker refused", "old coordinator's marker refused", "verification voided",

	// An EndTxn arrives during the next transaction under both protocols. Under the classic one the
	// check must find the harm that it does. Under KIP-890 any harm fails the run.
	"classic EndTxn late", "KIP-890 EndTxn late",
	"after a late EndTxn, " + string(txncheck.AbortedRead), "after a late EndTxn, " + string(txncheck.OffsetsApart),
}

// expectedOfConsumerGroups lists the same for one seed of every hundred that have consumer groups.
var expectedOfConsumerGroups = []string{
	"group upgraded", "group downgraded", "eager member in a consumer group", "cooperative member in a consumer group",
	"topic grew", "assignor slow", "assignor failed", "partition handed over", "partition withheld", "slow revocation",
	"consumer fenced", "consumer unknown", "consumer's epoch refused", "removed member still consuming", "commit from a former owner",
}

// expectedOfShareGroups lists the same for one seed of every hundred that have a share group.
var expectedOfShareGroups = []string{
	"record delivered", "acknowledgement confirmed", "acknowledgement refused", "lock ended", "delivery limit reached", "dead letter",
	"share fetch timed out", "share write in doubt", "records in flight inherited", "deposed share leader asked", "share leader fenced",
	"share partition reset", "share state fenced", "share state pruned", "pruned share state loaded", "share records lost to retention",
}

func selected(seed uint64) bool {
	return (!*onlyTransactions || protocolOf(seed) != "") && (!*onlyConsumerGroups || hasConsumerGroups(seed)) && (!*onlyShareGroups || hasShareGroup(seed))
}

func TestSimulation(t *testing.T) {
	if *oneSeed != 0 {
		_, err := Run(*oneSeed, os.Stdout)
		require.NoError(t, err)
		return
	}
	if testing.Short() { // as under the race detector: a run has one goroutine
		*seeds = min(*seeds, defaultSeeds/20)
	}
	// A run keeps so little alive that the collector would otherwise seldom rest.
	defer debug.SetGCPercent(debug.SetGCPercent(800))
	var mu sync.Mutex
	events, reached, failures := Stats{}, Stats{}, 0
	var running sync.WaitGroup
	workers := uint64(runtime.GOMAXPROCS(0))
	for worker := range workers {
		running.Go(func() {
			for seed := *firstSeed + worker; seed < *firstSeed+*seeds; seed += workers {
				if !selected(seed) {
					continue
				}
				stats, err := Run(seed, nil)
				mu.Lock()
				for what, n := range stats {
					events[what] += n
					reached[what]++
				}
				if err != nil {
					if failures++; failures <= 10 {
						t.Errorf("%v\nreplay: go test ./internal/testing/sim -run TestSimulation -seed %d", err, seed)
					}
				}
				mu.Unlock()
			}
		})
	}
	running.Wait()
	require.Zero(t, failures, "seeds that failed, of %d", *seeds)

	for _, what := range slices.Sorted(maps.Keys(events)) {
		t.Logf("%-62s %9d times in %d seeds", what, events[what], reached[what])
	}
	if *seeds < defaultSeeds {
		return
	}
	all := !*onlyTransactions && !*onlyConsumerGroups && !*onlyShareGroups
	if all || *onlyTransactions {
		requireReached(t, reached, expectedOfTransactions, *seeds/3)
		require.Less(t, reached["transactions not judged"], int(*seeds/3/5), "too many runs with transactions lose records")
	}
	if all || *onlyConsumerGroups {
		requireReached(t, reached, expectedOfConsumerGroups, *seeds/3)
	}
	if all || *onlyShareGroups {
		requireReached(t, reached, expectedOfShareGroups, *seeds/6)
		require.Less(t, reached["share group not judged"], int(*seeds/6/5), "too many runs with a share group lose records of its journal")
	}
	if all {
		requireReached(t, reached, expected, *seeds)
	}
}

func requireReached(t *testing.T, reached Stats, events []string, seeds uint64) {
	t.Helper()
	for _, what := range events {
		require.GreaterOrEqual(t, reached[what], int(seeds/100), "seeds with %q", what)
	}
}

func TestASeedReplaysExactly(t *testing.T) {
	traces := map[string]bool{}
	for seed := uint64(1); seed <= 20; seed++ {
		var first, second bytes.Buffer
		stats, err := Run(seed, &first)
		again, errAgain := Run(seed, &second)
		untraced, _ := Run(seed, nil)
		require.Equal(t, first.String(), second.String())
		require.Equal(t, fmt.Sprint(err), fmt.Sprint(errAgain))
		require.Equal(t, stats, again)
		require.Equal(t, stats, untraced, "tracing changed the run")
		traces[first.String()] = true
	}
	require.Len(t, traces, 20)
}
