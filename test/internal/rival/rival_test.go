package rival_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/test/internal/rival"
)

func TestALeaderIsReplacedAndItsTimeStillCounts(t *testing.T) {
	c := rival.Brokerkit(t, rival.Config{Brokers: 3, Descriptors: 1024})
	c.CreateTopic("t", 3, 3, map[string]string{"retention.ms": "-1"})
	require.Positive(t, c.Resident())
	c.Freeze()
	c.Thaw()

	leader, spent := c.Leader("t", 0), c.CPU()
	id := slices.Index(c.Addrs(), leader) + 1
	c.Stop(id)
	require.Greater(t, c.CPU(), spent)

	require.NotEqual(t, id, c.QuorumLeader())

	c.Restart(id)
	c.AwaitTopic("t")
	require.NotEqual(t, leader, c.Leader("t", 0))
	c.DeleteTopic("t")
}
