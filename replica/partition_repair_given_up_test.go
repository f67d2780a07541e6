package replica

import (
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/log"
)

// repairOffline stops a broker, repairs t-0 and starts it again.
func (c *testCluster) repairOffline(id brokerkit.BrokerID) {
	c.t.Helper()
	require.NoError(c.t, c.stop(id))
	repaired, err := log.Repair(filepath.Dir(firstSegment), log.Options{FS: c.brokers[id].disk})
	require.NoError(c.t, err)
	require.NotEmpty(c.t, repaired.Lost)
	c.start(id)
}

func TestOfflineRepairsLoseOnlyWhatNoReplicaHas(t *testing.T) {
	for _, order := range []ids{{1, 2, 3}, {3, 2, 1}, {2, 3, 1}} {
		// Each broker has damage in batch 4, and in these. An epoch begins with batch 3.
		for _, more := range []map[brokerkit.BrokerID][]int64{{3: {1}}, {3: {0, 2, 3, 5}}, {1: {3, 6}, 2: {5}, 3: {3, 5, 6}}} {
			t.Run(fmt.Sprint(order, more), func(t *testing.T) {
				inCluster(t, func(t *testing.T, c *testCluster) {
					for _, value := range strings.Split("abcdefg", "") {
						if value == "d" {
							c.elect(1, 2, 3)
						}
						require.NoError(t, wait(c.append(1, AcksAll, value, value)))
					}
					c.pass(10 * time.Second)
					for _, id := range order {
						for _, batch := range append(more[id], 4) {
							c.flip(id, 2*batch, inValue)
						}
					}
					for _, id := range order {
						c.repairOffline(id)
						c.elect(1, 2, 3)
						c.pass(5 * time.Second)
					}
					for _, isr := range []ids{{3, 1, 2}, {2, 3, 1}, {1, 2, 3}} {
						c.elect(isr...)
						c.pass(2 * time.Second)
						require.Equal(t, "a a b b c c d d f f g g", consume(t, c.on(isr[0]), 0), "broker %d", isr[0])
						require.NotContains(t, c.reported(isr[0]), brokerkit.ReplicaLost)
					}
					names, err := c.brokers[3].disk.List(filepath.Dir(firstSegment))
					require.NoError(t, err)
					require.NotContains(t, strings.Join(names, " "), ".lost")
				})
			})
		}
	}
}

func TestARepairedLeaderServesNoGapWhileAReplicaIsSilent(t *testing.T) {
	inCluster(t, func(t *testing.T, c *testCluster) {
		c.commit(1, "a", "b", "c")
		c.pass(10 * time.Second)
		c.flip(1, 1, inValue)
		c.flip(2, 1, inValue)
		c.isolate(3)
		c.repairOffline(1)
		for range 2 {
			c.elect(1, 2)
			values, err := c.replayed()
			require.ErrorIs(t, err, log.ErrCorrupt)
			require.Equal(t, "a", values)
			require.NoError(t, c.stop(1))
			c.start(1)
		}
		c.elect(1, 2)
		c.heal()
		c.pass(retryUnrepaired)
		require.Equal(t, "a b c", consume(t, c.on(1), 0))
	})
}

func TestARepairedLogWithNoOtherReplicaIsReadAtOnce(t *testing.T) {
	inCluster(t, func(t *testing.T, c *testCluster) {
		c.commit(1, "a", "b", "c")
		c.pass(10 * time.Second)
		require.NoError(t, errors.Join(c.stop(2), c.stop(3)))
		c.change(func() {
			c.states[0].Replicas = ids{1}
			c.electLocked(ids{1}, false)
		})
		c.flip(1, 1, inValue)
		c.repairOffline(1)
		c.elect(1)
		values, err := c.replayed()
		require.NoError(t, err)
		require.Equal(t, "a c", values)
	})
}
