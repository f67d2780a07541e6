package raft

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/internal/controllercore"
)

// refound empties every voter, gives the new group a cluster id, and puts voter 2's old files back.
func (c *cluster) refound(clusterID string) {
	c.start(1, 2, 3)
	c.put(1, controllercore.ClusterIDKey, "first")
	c.awaitCopy(2, controllercore.ClusterIDKey, "first")
	c.stop(1, 2, 3)
	restore := c.backUp(2)
	for i := range id(3) {
		c.wipe(i + 1)
	}
	c.start(1, 2, 3)
	c.put(1, controllercore.ClusterIDKey, clusterID)
	c.put(1, "/k", "new")
	c.stop(2)
	restore()
}

func TestAnOldVoterJoinsItsClusterThatWasFoundedAgain(t *testing.T) {
	simulate(t, 3, func(t *testing.T, c *cluster) {
		c.refound("first")
		c.start(2)
		require.Equal(t, "new", c.get(2, "/k"))
		c.awaitVoters(1, 1, 2, 3)
		require.Equal(t, []string{"superseded"}, c.aside(2))
	})
}

func TestAnOldVoterKeepsItsFilesFromAnotherCluster(t *testing.T) {
	simulate(t, 3, func(t *testing.T, c *cluster) {
		c.refound("second")
		require.ErrorContains(t, c.openError(c.config(2)), "it belongs to another cluster")
		require.Empty(t, c.aside(2))
	})
}

func TestAClientStopsOnceAllItsVotersHaveAnotherGroup(t *testing.T) {
	simulate(t, 3, func(t *testing.T, c *cluster) {
		c.start(1, 2, 3, 4)
		c.put(4, "/k", "old")
		c.stop(1, 2, 3)
		for i := range id(3) {
			c.wipe(i + 1)
		}
		c.start(1, 2, 3)
		c.put(1, "/k", "new")
		c.awaitClosed(4, errVotersReplaced)
		c.stop(4)
		c.start(4)
		require.Equal(t, "new", c.get(4, "/k"))
	})
}
