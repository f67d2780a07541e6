package replica

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/internal/syncx"
	"github.com/brokerkit/brokerkit/log/vfs"
)

func TestATransportThatPanicsOnlyFailsItsCall(t *testing.T) {
	inCluster(t, func(t *testing.T, c *testCluster) {
		c.locked(func() { c.tamper = func([]byte) []byte { panic("the transport is broken") } })
		c.pass(maxLag / 4)
		pending := c.append(1, AcksAll, "a")
		require.False(t, pending.Ready())

		c.locked(func() { c.tamper = nil })
		require.NoError(t, wait(pending))
		c.requireLogs("a", 1, 2, 3)
	})
}

func TestAControllerThatPanicsIsAskedAgain(t *testing.T) {
	inCluster(t, func(t *testing.T, c *testCluster) {
		c.locked(func() { c.panics, c.loseReplies = true, 1 })
		c.isolate(3)
		c.commit(1, "a")
		require.Equal(t, ids{1, 2}, c.isr())

		c.locked(func() { c.loseReplies += 2 })
		c.fail(2, vfs.OpSync, os.ErrInvalid)
		c.append(1, AcksAll, "b")
		c.pass(maxLag / 2)
		require.Equal(t, []brokerkit.ReplicaStatus{brokerkit.ReplicaFailed}, c.reported(2))
		c.locked(func() { require.Zero(t, c.loseReplies) })
	})
}

func TestADiskThatPanicsCostsOnlyItsPlaceInTheISR(t *testing.T) {
	inCluster(t, func(t *testing.T, c *testCluster) {
		c.commit(1, "a")
		touched := make(chan struct{}, 1)
		c.brokers[3].disk.Intercept(func(call vfs.Call) error {
			if filepath.Dir(call.Name) == dataDir {
				syncx.Signal(touched)
			}
			panic("the disk is broken")
		})
		c.commit(1, "b")
		<-touched // the manager's own files, besides the log's
		require.Equal(t, ids{1, 2}, c.isr())
		c.requireLogs("a b", 1, 2)
	})
}

func TestCheckingADirectoryOnADiskThatPanicsIsAnError(t *testing.T) {
	disk := vfs.NewMem().Intercept(func(vfs.Call) error { panic("the disk is broken") })
	require.ErrorContains(t, CheckDirectory(Config{ID: 1, Dir: dataDir, FS: disk}), "the disk is broken")
}
