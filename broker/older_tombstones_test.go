package broker_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/broker"
)

const fetchedAgain = "too old to catch up"

// createTable makes a table on every broker, with the default retention of tombstones unless one is given.
func (c *rollback) createTable(settings map[string]string) kv {
	settings["cleanup.policy"] = "compact"
	settings["table.enable"] = "true"
	c.CreateTopic(broker.Topic{Name: "kv", Assignment: []ids{{1, 2, 3}}, Settings: settings})
	return tableOn(c.t, c.Broker(1))
}

func TestAnOlderDirectoryBringsNoDeletedKeyBack(t *testing.T) {
	for i := range 8 {
		crash, writtenSince, othersStop := i&1 != 0, i&2 != 0, i&4 != 0
		t.Run(fmt.Sprintf("crash=%t,writtenSince=%t,othersStop=%t", crash, writtenSince, othersStop), func(t *testing.T) {
			inRollback(t, func(t *testing.T, c *rollback) {
				table := c.createTable(map[string]string{"delete.retention.ms": "500"})
				table.put("kept", "v")
				table.put("k", "v")
				putBack := c.copyOf(2)
				table.delete("k")
				if writtenSince {
					table.put("other", "v")
				}
				removeTombstones(c.Cluster)

				if crash {
					c.Crash(2)
				} else {
					c.Stop(2)
				}
				putBack()
				if othersStop {
					c.Stop(3)
					c.Stop(1)
					c.Restart(1)
					c.Restart(3)
				}
				c.Restart(2)
				c.WaitISR("kv", 0)
				c.MoveLeader("kv", 0, 2)
				table = tableOn(t, c.Broker(2))
				require.Equal(t, "absent", table.get("k"))
				require.Contains(t, table.get("kept"), "v")
				require.Contains(t, c.log.String(), fetchedAgain)
			})
		})
	}
}

func TestAReplicaThatWasBrieflyAwayKeepsItsCompactedLog(t *testing.T) {
	inRollback(t, func(t *testing.T, c *rollback) {
		table := c.createTable(map[string]string{})
		table.put("kept", "v")
		c.Stop(3)
		table.put("k", "v")
		table.delete("k")
		c.Compact("kv")
		require.Len(t, c.Read("kv")[0], 2, "compaction has left a gap")
		time.Sleep(time.Minute)
		c.Restart(3)
		c.WaitISR("kv", 0)
		require.NotContains(t, c.log.String(), fetchedAgain)
	})
}
