package replica

import (
	"context"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/log/vfs"
)

// countingTransport counts the calls that report a sync.
type countingTransport struct {
	Transport
	reports *atomic.Int32
}

func (c countingTransport) RoundTrip(ctx context.Context, addr string, req []byte) ([]byte, error) {
	if requestKind(req[1]) == kindProgress {
		c.reports.Add(1)
	}
	return c.Transport.RoundTrip(ctx, addr, req)
}

// slowSyncs makes broker 3 take some time over each sync of records.
func (c *testCluster) slowSyncs(d time.Duration) {
	c.brokers[3].disk.Intercept(func(call vfs.Call) error {
		if call.Op == vfs.OpSync && holdsRecords(call) {
			time.Sleep(d)
		}
		return nil
	})
}

func TestOnlyATrickleOnAQuickDiskIsReportedByThePoll(t *testing.T) {
	for name, tc := range map[string]struct {
		sync    time.Duration
		size    int
		reports int32
	}{
		"a trickle":    {maxQuickSync / 2, 1, 0},
		"a slow disk":  {2 * maxQuickSync, 1, 5},
		"a large load": {maxQuickSync / 2, maxSmallReplyBytes, 5},
	} {
		t.Run(name, func(t *testing.T) {
			inCluster(t, func(t *testing.T, c *testCluster) {
				require.NoError(t, c.stop(3))
				b, reports := c.brokers[3], new(atomic.Int32)
				cfg := b.config()
				cfg.Transport = countingTransport{b, reports}
				m, err := Open(cfg)
				require.NoError(t, err)
				c.change(func() { b.m, b.epoch = m, b.epoch+1 })
				c.slowSyncs(tc.sync)
				c.commit(1, "by which the follower times its disk")

				reports.Store(0)
				for range 5 {
					began := time.Now()
					require.NoError(t, wait(c.append(1, AcksAll, strings.Repeat("x", tc.size))))
					require.Equal(t, tc.sync, time.Since(began), "a commit waits for the disk alone")
				}
				require.Equal(t, tc.reports, reports.Load())
			})
		})
	}
}

func TestASyncThatStallsHoldsOtherPartitionsOnlyBriefly(t *testing.T) {
	inCluster(t, func(t *testing.T, c *testCluster) {
		c.create(2)
		c.slowSyncs(maxQuickSync / 2)
		c.commit(1, "a")
		c.brokers[3].disk.Intercept(func(call vfs.Call) error {
			switch {
			case filepath.Ext(call.Name) == ".wal": // so that each partition syncs by itself
				return vfs.ErrInjected
			case call.Op == vfs.OpSync && call.Name == firstSegment:
				time.Sleep(time.Second)
			}
			return nil
		})
		began := time.Now()
		stalled := c.append(1, AcksAll, "b")

		other, err := c.brokers[1].m.Partition(brokerkit.TopicPartition{Topic: "t", Partition: 1})
		require.NoError(t, err)
		pending, err := other.Append(batchOf(t, nil, "c"), AppendOptions{})
		require.NoError(t, err)
		require.NoError(t, wait(pending))
		require.Equal(t, linger, time.Since(began))

		require.NoError(t, wait(stalled))
		require.Equal(t, time.Second, time.Since(began))
	})
}

func TestAFollowerHearsOfTheWatermarkOnceItHasLingered(t *testing.T) {
	inCluster(t, func(t *testing.T, c *testCluster) {
		for offset := range int64(3) {
			require.NoError(t, wait(c.append(1, AcksAll, "a")))
			synctest.Wait()
			require.Equal(t, offset, c.on(2).Status().HighWatermark, "it comes with the next records")
			c.pass(linger / 2)
		}
		c.pass(linger / 2)
		require.EqualValues(t, 3, c.on(2).Status().HighWatermark)
	})
}
