package cluster

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/test/internal/workload"
)

func TestAnOlderDirectoryCatchesUp(t *testing.T) {
	t.Parallel()
	workload.EachStore(t, func(t *testing.T, store string) {
		l := workload.Start(t, "", store, 3).StartLoad()
		last, saved := l.Broker(3), t.TempDir()
		l.AwaitProgress()
		last.Stop()
		require.NoError(t, os.CopyFS(saved, os.DirFS(last.Dir)))
		last.Restart()
		l.Healthy()

		l.AwaitProgress()
		l.Broker(1).Stop()
		l.AwaitProgress()
		l.Broker(2).Stop()
		last.Kill()
		require.NoError(t, os.RemoveAll(last.Dir))
		require.NoError(t, os.CopyFS(last.Dir, os.DirFS(saved)))

		for _, id := range []int32{3, 1, 2} {
			l.Broker(id).Respawn()
		}
		l.AwaitProgress()
		l.Finish()
		var output string
		for _, b := range l.Brokers {
			output += b.Process().Output()
		}
		require.Contains(t, output, "older copy of its data directory")
	})
}
