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
)

const defaultSeeds = 1000

var (
	seeds     = flag.Uint64("seeds", defaultSeeds, "how many seeds to run")
	firstSeed = flag.Uint64("first", 1, "the first of those seeds")
	oneSeed   = flag.Uint64("seed", 0, "run only this seed, and print what happens")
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

func TestSimulation(t *testing.T) {
	if *oneSeed != 0 {
		_, err := Run(*oneSeed, os.Stdout)
		require.NoError(t, err)
		return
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
		t.Logf("%-28s %9d times in %d seeds", what, events[what], reached[what])
	}
	if *seeds >= defaultSeeds {
		for _, what := range expected {
			require.GreaterOrEqual(t, reached[what], int(*seeds/100), "seeds with %q", what)
		}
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
