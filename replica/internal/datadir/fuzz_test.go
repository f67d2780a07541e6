package datadir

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

func listing(d *Dir) map[string]string {
	listed := map[string]string{}
	d.Catalog.lines.Ascend(func(l catalogLine) bool {
		listed[l.name] = l.prefix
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
			catalog = string(appendChecksum([]byte(catalog), []byte(catalog)))
		}
		cfg := Config{ID: 1, Dir: "data", FS: vfs.NewMem(), Logger: slog.New(slog.DiscardHandler)}
		files := map[string]string{IdentityFile: identity, CatalogFile: catalog, "t-0/" + PartitionMetadataFile: label, "t-0/records": "kept"}
		require.NoError(t, vfs.MkdirAll(cfg.FS, "data/t-0"))
		for name, text := range files {
			require.NoError(t, vfs.ReplaceFile(cfg.FS, filepath.Join(cfg.Dir, name), []byte(text)))
		}
		d, err := Open(cfg, settings.ForBroker(nil))
		if err != nil {
			require.ErrorContains(t, err, cfg.Dir)
			for name, text := range files {
				after, _ := vfs.ReadFile(cfg.FS, filepath.Join(cfg.Dir, name))
				require.Equal(t, text, string(after))
			}
			return
		}
		if _, err := d.OpenLog("t-0", topic, log.Options{}); err != nil {
			require.ErrorIs(t, err, ErrLogMissing)
		}
		d.Catalog.MarkComplete()
		d.Catalog.dirty.Store(true)
		require.NoError(t, d.Catalog.Save())
		require.NoError(t, d.saveIdentity(*d.identity.Load(), int(d.format.Load())))
		require.NoError(t, d.Pool.Close())

		again, err := Open(cfg, settings.ForBroker(nil))
		require.NoError(t, err)
		require.NoError(t, again.Pool.Close())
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
