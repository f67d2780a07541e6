package log_test

import (
	"io/fs"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/log"
	"github.com/brokerkit/brokerkit/log/vfs"
	"github.com/brokerkit/brokerkit/zerocopy"
)

// hold returns a region of each segment, as a slow fetch would keep it.
func hold(t *testing.T, l *log.Log) (regions []zerocopy.Region) {
	for at := l.StartOffset(); at < l.EndOffset(); {
		region, next, err := l.Read(at, l.EndOffset(), 1<<20, true)
		require.NoError(t, err)
		regions, at = append(regions, region), next
	}
	return regions
}

func TestUnderWindowsRulesReadersHoldUpNoChange(t *testing.T) {
	disk := vfs.NewMem().UseWindowsRules()
	opts := log.Options{FS: disk, Compact: true}
	l := open(t, dir, opts)
	var regions []zerocopy.Region
	var others []*log.Log
	for _, step := range []struct {
		change func() error
		want   string
	}{
		{func() error { return l.Clean(t.Context()) }, "a=2 b=2"},
		{func() error { return l.Clean(t.Context()) }, "a=2 b=2"},
		{func() error { return l.TruncateEnd(l.EndOffset() - 2) }, "a=2 b=2 a=1 b=1"},
		{func() error { return l.DeleteBefore(l.EndOffset() - 1) }, "b=2"},
		{func() error { return l.Reset(l.StartOffset() - 1) }, ""},
	} {
		for _, pairs := range [][]string{{"a=1", "b=1"}, {"a=2", "b=2"}} {
			put(t, l, pairs...)
			require.NoError(t, l.Roll())
		}
		regions, others = append(regions, hold(t, l)...), append(others, open(t, dir, log.Options{FS: disk, ReadOnly: true}))
		require.NoError(t, step.change())
		require.Equal(t, step.want, pairs(t, l))
		l = reopen(t, l, opts)
		require.Equal(t, step.want, pairs(t, l))
	}
	require.NotEmpty(t, filesWith(t, disk, ".deleted"), "the readers did hold files")
	for i := range regions {
		_, err := regions[i].AppendTo(nil)
		require.NoError(t, err)
		regions[i].Close()
	}
	for _, other := range others {
		require.NoError(t, other.Close())
	}
	require.Empty(t, filesWith(t, disk, ".deleted"))
}

func TestUnderWindowsRulesACrashAnywhereInASwapLosesNothing(t *testing.T) {
	for n, reached := 0, true; reached; n++ {
		synctest.Test(t, func(t *testing.T) {
			disk := vfs.NewMem().UseWindowsRules()
			l := open(t, dir, log.Options{FS: disk, Compact: true})
			put(t, l, "a=1", "b=1", "a=2")
			require.NoError(t, l.Roll())
			synctest.Wait()
			defer hold(t, l)[0].Close()
			crashed := interrupt(disk, n, func() { disk.Crash() })
			_ = l.Clean(t.Context())
			reached = crashed()
			for _, after := range []*vfs.Mem{disk.Crash(), disk.PowerLoss(nil)} {
				require.Contains(t, []string{"a=1 b=1 a=2", "b=1 a=2"}, pairs(t, open(t, dir, log.Options{FS: after})), "call %d", n)
			}
		})
	}
}

func TestUnderWindowsRulesRemovingALogWaitsForARegion(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := vfs.NewMem().UseWindowsRules()
		p, err := log.OpenPool("/data", log.PoolOptions{FS: disk})
		require.NoError(t, err)
		defer p.Close()
		l, err := p.Open("orders", log.Options{})
		require.NoError(t, err)
		fill(t, l, 1)
		region := hold(t, l)[0]
		require.NoError(t, l.Close())
		require.ErrorIs(t, p.Remove("orders"), fs.ErrPermission)
		time.AfterFunc(time.Second, func() { region.Close() })
		require.NoError(t, p.Remove("orders"))
	})
}

func TestAPoolThatIgnoresCaseProtectsALogThatIsOpenUnderAnotherSpelling(t *testing.T) {
	p, err := log.OpenPool("/data", log.PoolOptions{FS: vfs.NewMem().IgnoreCase()})
	require.NoError(t, err)
	defer p.Close()
	l, err := p.Open("orders", log.Options{})
	require.NoError(t, err)
	_, err = p.Open("Orders", log.Options{})
	for _, err := range []error{err, p.Rename("Orders", "other"), p.Remove("ORDERS")} {
		require.ErrorIs(t, err, log.ErrLocked)
	}
	fill(t, l, 1)
	require.NoError(t, l.Close())
	require.NoError(t, p.Remove("ORDERS"))
}
