package broker

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/controller/local"
	"github.com/brokerkit/brokerkit/internal/formats"
	"github.com/brokerkit/brokerkit/internal/guard/guardfs"
	"github.com/brokerkit/brokerkit/log/vfs"
)

// metadataFile is where in its directory a lone broker keeps its topics and their settings.
const metadataFile = "metadata.db"

// openLoneStore opens or creates a lone broker's metadata file. If the file is missing but the directory
// already belongs to a cluster, it fails and creates nothing: a new store would have a new cluster id, and
// the directory would be refused anyway.
func openLoneStore(cfg Config) (*local.Store, error) {
	path := filepath.Join(cfg.Dir, metadataFile)
	if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) {
		identity, _ := vfs.ReadFile(guardfs.Wrap(cfg.FS), filepath.Join(cfg.Dir, formats.DirectoryFile)) // a new directory has none
		if cluster := formats.ClusterOf(identity); cluster != "" {
			return nil, fmt.Errorf("%w: %s belongs to cluster %s, and has no %s: name that cluster's store, or restore the file",
				controller.ErrWrongCluster, cfg.Dir, cluster, metadataFile)
		}
	}
	return local.OpenWith(path, local.Options{Logger: cfg.Logger})
}
