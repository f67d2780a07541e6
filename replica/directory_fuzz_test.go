package replica

import (
	"log/slog"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/internal/settings"
	"github.com/brokerkit/brokerkit/log"
	"github.com/brokerkit/brokerkit/log/vfs"
)

func listing(d *directory) map[string]string {
	listed := map[string]string{}
	d.catalog.lines.Ascend(func(l catalogLine) bool {
		listed[l.name] = l.head
		return true
	})
	return listed
}

// A directory is refused with its files as they were, or opens as the same directory
// again after saving them. Either way a log's records are still there, if set aside.
func FuzzDirectory(f *testing.F) {
	const member = "version=1\nbrokerkit.format=1\nnode.id=1\ndirectory.id=AAAAAAAAAAAAAAAAAAAAAw\ncluster.id=c\n"
	topic := brokerkit.TopicID{1}
	listed, label := "t-0 "+topic.String()+" 0\nu-1 AAAAAAAAAAAAAAAAAAAAAg 7\n", "version: 0\ntopic_id: "+topic.String()
	f.Add(member, listed, true, label)
	f.Add(member, listed+"crc32 00000000\n", false, "")
	f.Add("version=1\nbrokerkit.format=1\nnode.id=1\ndirectory.id=d\n", "", true, "topic_id: AAAAAAAAAAAAAAAAAAAAAg")
	f.Fuzz(func(t *testing.T, identity, catalog string, seal bool, label string) {
		if seal {
			catalog = string(appendSum([]byte(catalog), []byte(catalog)))
		}
		cfg := Config{ID: 1, Dir: "data", FS: vfs.NewMem(), Logger: slog.New(slog.DiscardHandler)}
		files := map[string]string{identityFile: identity, catalogFile: catalog, "t-0/" + labelFile: label, "t-0/records": "kept"}
		require.NoError(t, vfs.MkdirAll(cfg.FS, "data/t-0"))
		for name, text := range files {
			require.NoError(t, vfs.ReplaceFile(cfg.FS, filepath.Join(cfg.Dir, name), []byte(text)))
		}
		d, err := openDirectory(cfg, settings.ForBroker(nil))
		if err != nil {
			require.ErrorContains(t, err, cfg.Dir)
			for name, text := range files {
				after, _ := vfs.ReadFile(cfg.FS, filepath.Join(cfg.Dir, name))
				require.Equal(t, text, string(after))
			}
			return
		}
		if _, err := d.open("t-0", topic, log.Options{}); err != nil {
			require.ErrorIs(t, err, errMissing)
		}
		d.catalog.markComplete()
		d.catalog.changed.Store(true)
		require.NoError(t, d.catalog.save())
		require.NoError(t, d.saveIdentity(*d.identity.Load(), int(d.format.Load())))
		require.NoError(t, d.pool.Close())

		again, err := openDirectory(cfg, settings.ForBroker(nil))
		require.NoError(t, err)
		require.NoError(t, again.pool.Close())
		require.Equal(t, d.identity.Load(), again.identity.Load())
		require.Equal(t, listing(d), listing(again))
		names, _ := cfg.FS.List(cfg.Dir)
		kept := 0
		for _, name := range names {
			if text, _ := vfs.ReadFile(cfg.FS, filepath.Join(cfg.Dir, name, "records")); string(text) == "kept" {
				kept++
			}
		}
		require.Equal(t, 1, kept)
	})
}
