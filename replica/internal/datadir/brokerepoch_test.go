package datadir

import (
	"log/slog"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/internal/settings"
	"github.com/brokerkit/brokerkit/log/vfs"
)

func TestADamagedRecordOfTheBrokerEpochSaysNothing(t *testing.T) {
	sound := encodeBrokerEpoch(7, true)
	for i := range sound {
		cfg := Config{Dir: "data", FS: vfs.NewMem(), Logger: slog.New(slog.DiscardHandler)}
		require.NoError(t, cfg.FS.Mkdir(cfg.Dir))
		damaged := slices.Clone(sound)
		damaged[i] ^= 1
		require.NoError(t, vfs.ReplaceFile(cfg.FS, filepath.Join(cfg.Dir, BrokerEpochFile), damaged))
		d, err := Open(cfg, settings.ForBroker(nil))
		require.NoError(t, err)
		epoch, clean := d.RecordedEpoch()
		require.Zero(t, epoch, "byte %d", i)
		require.False(t, clean)
		require.NoError(t, d.Pool.Close())
	}
}
