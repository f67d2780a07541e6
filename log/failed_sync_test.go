package log_test

import (
	"path/filepath"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/log"
	"github.com/brokerkit/brokerkit/log/vfs"
)

func isSegmentSync(c vfs.Call) bool { return c.Op == vfs.OpSync && filepath.Ext(c.Name) == ".log" }

// failFromNextSync fails the next sync of a segment, and from then on the calls that are refused.
func failFromNextSync(disk *vfs.Mem, refused func(vfs.Call) bool) {
	var broken atomic.Bool
	disk.Intercept(func(c vfs.Call) error {
		if isSegmentSync(c) && !broken.Swap(true) || broken.Load() && refused(c) {
			return vfs.ErrInjected
		}
		return nil
	})
}

func TestAFailedSyncThatCouldNotBeNotedCorruptsNothingLater(t *testing.T) {
	for name, c := range map[string]struct {
		refused func(vfs.Call) bool
		// end is 4 if nothing could mark the refused record, which must then be real.
		end int64
	}{
		"the checkpoint cannot be opened": {func(c vfs.Call) bool { return filepath.Base(c.Name) == "log-checkpoint" }, 3},
		"the disk refuses everything":     {func(vfs.Call) bool { return true }, 4},
	} {
		for _, killed := range []bool{false, true} {
			t.Run(name, func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					disk := vfs.NewMem()
					l := open(t, dir, log.Options{FS: disk})
					fill(t, l, 3)
					failFromNextSync(disk, c.refused)
					_, err := l.Append(log.Record{Value: []byte(valueAt(3))})
					require.ErrorIs(t, err, log.ErrFailed)
					if killed {
						disk = disk.Crash()
					}
					require.Error(t, l.Close())

					l = open(t, dir, log.Options{FS: disk.Intercept(nil)})
					requireFilled(t, l, 0, c.end)
					fill(t, l, 1)
					requireFilled(t, open(t, dir, log.Options{FS: disk.PowerLoss(nil)}), 0, c.end+1)
				})
			})
		}
	}
}
