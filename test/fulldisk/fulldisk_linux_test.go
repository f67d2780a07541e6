package fulldisk

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/test/internal/backend"
	"github.com/brokerkit/brokerkit/test/internal/serve"
)

func TestALoneBrokerFillsItsDiskAgainAndAgain(t *testing.T) {
	isolated(t, func() { fillAndFree(start(t, 1, "")) })
}

func TestThreeRaftBrokersFillTheirDisksAgainAndAgain(t *testing.T) {
	isolated(t, func() { fillAndFree(start(t, 3, backend.RaftURL(t, 3))) })
}

func fillAndFree(c cluster) {
	deleteTopic := func() {
		c.run("topics delete t")
		c.run("topics create t")
	}
	lowerRetention := func() {
		c.run("topics alter t --set retention.ms=1")
		c.awaitReady(c.nodes...)
		c.run("topics alter t --set retention.ms=-1")
	}
	c.run("topics create t")
	c.run("topics create wide --partitions 200")
	for i, round := range []struct {
		// records is how many are produced before another program takes the rest.
		records int
		stop    func(*serve.Broker)
		free    func()
	}{
		{math.MaxInt, (*serve.Broker).Kill, deleteTopic},
		{200, (*serve.Broker).Stop, lowerRetention},
		{math.MaxInt, (*serve.Broker).Kill, lowerRetention},
	} {
		stored := c.produce(round.records)
		require.GreaterOrEqual(c, stored, 150)
		c.keepFull(c.nodes...)
		c.restart(func(b *serve.Broker) { round.stop(b); c.takeTheRest(c.nodes...) })
		c.keepFull(c.nodes...)

		c.takeTheRest(c.nodes...)
		require.GreaterOrEqual(c, strings.Count(c.run("consume t"), "\n"), stored)
		require.GreaterOrEqual(c, strings.Count(c.run(fmt.Sprint("consume t --group g", i)), "\n"), stored)
		_, err := c.try("refused\n", "produce", "t", "--timeout", "2s")
		require.ErrorContains(c, err, "the disk is full on broker")

		c.takeTheRest(c.nodes...)
		round.free()
		c.awaitReady(c.nodes...)
		for _, n := range c.nodes {
			require.NoError(c, os.Remove(n.otherFile()))
		}
	}
	require.Equal(c, 10, c.produce(10))
}

func TestALoneBrokerThatRanOutOfReserveWorksOnceThereIsRoom(t *testing.T) {
	isolated(t, func() {
		c := start(t, 1, "")
		c.keepFull(c.nodes...)
		lone := c.nodes[0]
		require.NoError(t, lone.Process().Freeze())
		require.NoError(t, os.RemoveAll(filepath.Join(lone.Dir, "reserve")))
		c.takeTheRest(lone)
		require.NoError(t, lone.Process().Thaw())
		_, err := c.try("", "topics", "create", "wide", "--partitions", "500", "--timeout", "2s")
		require.Error(t, err)
		require.Contains(t, lone.Process().Output(), "metadata.db: no space left on device")

		require.NoError(t, os.Remove(lone.otherFile()))
		c.awaitReady(lone)
		c.run("topics create t")
		require.Equal(t, 10, c.produce(10))
	})
}

func TestAFullLeaderHandsOver(t *testing.T) {
	stores := map[string]func(*testing.T) string{"raft": func(t *testing.T) string { return backend.RaftURL(t, 3) }}
	for _, kind := range backend.Kinds {
		stores[kind.Name] = func(t *testing.T) string { return kind.URL(backend.NewRoot(), kind.Start(t, 1)[0].Addr) }
	}
	for name, store := range stores {
		t.Run(name, func(t *testing.T) {
			isolated(t, func() { handOver(start(t, 3, store(t))) })
		})
	}
}

func handOver(c cluster) {
	awaitPartition := func(leader int32, isr ...int32) {
		c.Helper()
		c.eventually(func(t *assert.CollectT) {
			state, err := c.partition()
			if assert.NoError(t, err) {
				assert.Equal(t, leader, state.Leader)
				assert.ElementsMatch(t, isr, state.ISR)
			}
		})
	}
	c.createOn(1, 2, 3)
	require.Equal(c, 10, c.produce(10))
	awaitPartition(1, 1, 2, 3)

	full := c.nodes[0]
	c.takeTheRest(full)
	began := time.Now()
	require.Equal(c, 1, c.produce(1))
	c.Logf("the next write took %v", time.Since(began))
	c.keepFull(full)
	awaitPartition(2, 2, 3)
	_, err := c.try("", "elect", "t")
	require.ErrorContains(c, err, "the disk is full on broker 1")

	require.NoError(c, os.Remove(full.otherFile()))
	c.awaitReady(full)
	awaitPartition(2, 1, 2, 3)
	c.run("elect t")
	awaitPartition(1, 1, 2, 3)
	require.Equal(c, 11, strings.Count(c.run("consume t"), "\n"))
}
