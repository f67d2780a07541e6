//go:build linux

package overload

import (
	"context"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/brokerkit/brokerkit/test/internal/serve"
)

const (
	// memoryCap is for resident memory.
	memoryCap = 512 << 20
	// mappedCap is for all writable memory. That is more, since Go keeps the pages that it has
	// returned to the kernel mapped, and each thread has a stack that it barely uses.
	mappedCap = 3 * memoryCap
)

func TestAWellBehavedClientIsServedThroughOverload(t *testing.T) {
	serve.Binary(t)
	t.Setenv("GOMEMLIMIT", "320MiB") // as docs/limits.md advises under such a cap
	t.Setenv("GOMAXPROCS", "2")
	b := serve.Start(t, serve.Config{})
	limitMemory(t, b)
	s := newScene(t, b)
	good := startClient(t, b.Addr)

	loads := map[string][]crowd{
		"amplifying requests":     s.amplifiers(),
		"two billion partitions":  s.partitionHogs(),
		"decompression bombs":     s.bombers(),
		"idle and trickling":      s.idlers(),
		"readers that never read": s.deafReaders(),
	}
	var all []crowd
	for _, name := range slices.Sorted(maps.Keys(loads)) {
		for _, c := range loads[name] {
			c.jostled = true
			all = append(all, c)
		}
		t.Run(name, func(t *testing.T) { endure(t, b, good, loads[name]) })
	}
	t.Run("all at once", func(t *testing.T) { endure(t, b, good, all) })

	good.finish(t)
	for _, setting := range []string{"request.max.elements", "request.max.memory.bytes", "socket.request.max.bytes", "queued.max.request.bytes"} {
		require.True(t, strings.Contains(b.Process().Output(), setting), "the broker's log never names %s", setting)
	}
	require.False(t, strings.Contains(b.Process().Output(), "panic"))
	b.Stop()
}

// limitMemory has the kernel refuse the broker more than mappedCap of writable memory, resident or
// not. Go's runtime ends the process at the first refusal.
func limitMemory(t *testing.T, b *serve.Broker) {
	require.NoError(t, unix.Prlimit(b.Process().PID(), unix.RLIMIT_DATA, &unix.Rlimit{Cur: mappedCap, Max: mappedCap}, nil))
}

// endure keeps the crowds at work until each has had its effect, and the well-behaved client
// has then gone on for a while.
func endure(t *testing.T, b *serve.Broker, good *client, crowds []crowd) {
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	defer running.Wait()
	defer cancel()
	var effects []func() error
	for _, c := range crowds {
		effects = append(effects, c.start(ctx, t, &running, b.Addr))
	}
	for _, hadEffect := range effects {
		require.NoError(t, b.Process().Await(hadEffect))
	}
	require.NoError(t, b.Process().Await(good.advances(3)))

	peak := memoryStatus(t, b, "VmHWM")
	t.Logf("peak so far: %d MiB resident and %d MiB writable; the slowest round trip took %v",
		peak>>20, memoryStatus(t, b, "VmData")>>20, good.takeSlowest())
	require.Less(t, peak, int64(memoryCap))
}

// memoryStatus returns one of the kernel's figures for the broker's memory.
func memoryStatus(t *testing.T, b *serve.Broker, name string) (bytes int64) {
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", b.Process().PID()))
	require.NoError(t, err)
	_, rest, _ := strings.Cut(string(text), name+":")
	_, err = fmt.Sscan(rest, &bytes)
	require.NoError(t, err)
	return bytes << 10
}
