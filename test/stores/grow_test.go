package stores

import (
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/internal/testing/growtest"
	"github.com/brokerkit/brokerkit/test/internal/backend"
	"github.com/brokerkit/brokerkit/test/internal/proc"
	"github.com/brokerkit/brokerkit/test/internal/serve"
)

func storeCommand(t *testing.T, args ...string) *exec.Cmd {
	return exec.Command(serve.Binary(t), append([]string{"store"}, args...)...)
}

// loneBroker returns the directory of a stopped broker 1 that has been filled.
func loneBroker(t *testing.T) string {
	b := serve.Start(t, serve.Config{ID: 1, Settings: growtest.Settings()})
	growtest.Fill(t, b.Addr)
	b.Stop()
	return b.Dir
}

// grow starts brokers 1 to 3, spreads the partitions, and checks them without broker 1.
func grow(t *testing.T, store string, dirs [3]string) {
	var brokers []*serve.Broker
	for i, dir := range dirs {
		brokers = append(brokers, serve.Spawn(t, serve.Config{ID: i + 1, Dir: dir, Store: store, Settings: growtest.Settings()}))
	}
	for _, b := range brokers {
		b.AwaitReady()
	}
	growtest.Spread(t, brokers[0].Addr, brokers[1].Addr, brokers[2].Addr)
	brokers[0].Stop()
	growtest.Verify(t, brokers[1].Addr, brokers[2].Addr)
}

func TestALoneBrokerGrowsIntoACluster(t *testing.T) {
	backend.Each(t, func(t *testing.T, kind *backend.Kind) {
		dir, store := loneBroker(t), kind.URL(backend.NewRoot(), kind.Shared(t).Addr)
		file := filepath.Join(dir, "metadata.db")
		for range 2 {
			proc.MustRun(t, storeCommand(t, "copy", file, store))
		}
		grow(t, store, [3]string{dir})

		_, err := proc.Run(storeCommand(t, "copy", file, store))
		require.ErrorContains(t, err, "one of the two has been used since")
		_, err = proc.Run(storeCommand(t, "copy", store, filepath.Join(t.TempDir(), "copy.db")))
		require.ErrorContains(t, err, "it has live brokers (2, 3)")
	})
}

func TestMetadataPassesThroughEveryKindOfStore(t *testing.T) {
	dirs, raft := [3]string{loneBroker(t), t.TempDir(), t.TempDir()}, backend.RaftURL(t, 3)
	var voters []*proc.Process
	for i, id := range []string{"1", "2", "3"} {
		voters = append(voters, proc.Background(t, storeCommand(t, "run", raft, "--dir", dirs[i], "--id", id)))
	}
	first := filepath.Join(dirs[0], "metadata.db")
	from := first
	for _, to := range []string{
		backend.ZooKeeper.URL(backend.NewRoot(), backend.ZooKeeper.Shared(t).Addr),
		backend.Etcd.URL(backend.NewRoot(), backend.Etcd.Shared(t).Addr),
		raft,
		first, // which succeeds only if the two are exactly alike
	} {
		proc.MustRun(t, storeCommand(t, "copy", from, to))
		from = to
	}
	for _, voter := range voters {
		voter.Kill()
	}
	grow(t, raft, dirs)
}
