package replica

import (
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/log/vfs"
)

func TestNothingIsCutUntilItHasBeenKeptAside(t *testing.T) {
	for _, op := range []vfs.Op{vfs.OpOpen, vfs.OpWrite, vfs.OpSync, vfs.OpRename} {
		inCluster(t, func(t *testing.T, c *testCluster) {
			c.commit(1, "a")
			c.isolate(1, 2, 3)
			c.change(func() { c.electLocked(ids{1}, true) })
			c.commit(1, "only here")
			var failures atomic.Int32
			disk := c.brokers[1].disk.Intercept(func(call vfs.Call) error {
				if call.Op != op || !strings.Contains(call.Name, ".cut") {
					return nil
				}
				failures.Add(1)
				return syscall.EIO
			})
			c.change(func() { c.electLocked(ids{2}, true) })
			c.heal()
			c.pass(5 * time.Second)
			require.NotZero(t, failures.Load())
			require.EqualValues(t, 2, c.on(1).Status().End)

			disk.Intercept(nil)
			c.pass(5 * time.Second)
			c.requireLogs("a", 1, 2, 3)
			dir, after := filepath.Join(dataDir, "t-0"), disk.PowerLoss(nil)
			names, err := after.List(dir)
			require.NoError(t, err)
			names = slices.DeleteFunc(names, func(name string) bool { return !strings.Contains(name, ".cut") })
			require.Len(t, names, 1)
			kept, err := vfs.ReadFile(after, filepath.Join(dir, names[0]))
			require.NoError(t, err)
			require.Contains(t, string(kept), "only here")
		})
	}
}

func TestOnlyAStopWithEveryLogIntactIsRecordedAsClean(t *testing.T) {
	for name, tc := range map[string]struct {
		end   func(*testCluster)
		clean bool
	}{
		"a stop":      {func(c *testCluster) { require.NoError(c.t, c.stop(1)) }, true},
		"a power cut": {func(c *testCluster) { c.cutPower(1) }, false},
		"a failed sync": {func(c *testCluster) {
			c.fail(1, vfs.OpSync, syscall.EIO)
			require.Error(c.t, wait(c.append(1, AcksLeader, "b")))
			_ = c.stop(1) // the log may repeat its failure
			c.brokers[1].disk.Intercept(nil)
		}, false},
	} {
		t.Run(name, func(t *testing.T) {
			inCluster(t, func(t *testing.T, c *testCluster) {
				require.NoError(t, c.brokers[1].m.RecordEpoch(7))
				c.commit(1, "a")
				tc.end(c)
				c.start(1)
				epoch, clean := c.brokers[1].m.RecordedEpoch()
				require.EqualValues(t, 7, epoch)
				require.Equal(t, tc.clean, clean)
			})
		})
	}
}
