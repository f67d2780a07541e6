package datadir

import (
	"cmp"
	"errors"
	"log/slog"
	"path/filepath"
	"sync/atomic"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/internal/fdlimit"
	"github.com/brokerkit/brokerkit/internal/formats"
	"github.com/brokerkit/brokerkit/internal/latency"
	"github.com/brokerkit/brokerkit/internal/settings"
	"github.com/brokerkit/brokerkit/log"
	"github.com/brokerkit/brokerkit/log/vfs"
)

// Config says which directory to open, and for whom. Every field must be set.
type Config struct {
	ID     brokerkit.BrokerID
	Dir    string
	FS     vfs.FS
	Logger *slog.Logger
}

// Dir is an open, locked data directory. Closing its Pool closes it.
type Dir struct {
	// FS is the disk as the logs see it: see [reservingFS] and [caseFS].
	FS     vfs.FS
	Path   string
	broker brokerkit.BrokerID
	logger *slog.Logger
	Pool   *log.Pool
	Space  *Space
	// Syncs holds how long the syncs of records took.
	Syncs        *latency.Histogram
	identity     atomic.Pointer[brokerkit.DirectoryIdentity]
	Catalog      Catalog
	registration registration
	// identityIntegrity is the state in which the identity file was found, until it is written
	// again.
	identityIntegrity formats.Integrity
	// format is what the identity file says. Nothing of a later format may be written here.
	format atomic.Int32
	// wantsWAL is set unless the settings turn the write-ahead log off.
	wantsWAL bool
}

// Open locks a data directory and reads its own files. It creates or claims one that is nobody's.
// It opens no log.
func Open(cfg Config, broker settings.Broker) (*Dir, error) {
	// Check first, since opening the pool changes the directory: it leaves a lock file, and
	// finishes removals.
	if err := CheckIdentity(cfg.FS, cfg.Dir, cfg.ID); err != nil {
		return nil, err
	}
	space := newSpace(cfg)
	space.limit.max = broker.MaxLogBytes
	cfg.FS = reservingFS{&caseFS{FS: cfg.FS, dir: filepath.Clean(cfg.Dir), logger: cfg.Logger}, space}
	syncs := new(latency.Histogram)
	pool, err := log.OpenPool(cfg.Dir, log.PoolOptions{
		ObserveSync:           func(s log.SyncStats) { syncs.Observe(s.Duration) },
		FS:                    cfg.FS,
		Logger:                cfg.Logger,
		MaxProducers:          broker.MaxProducers,
		MaxOpenFiles:          cmp.Or(broker.MaxOpenFiles, fdlimit.ForLogs(broker.MaxConnections)),
		MaxWALBytes:           broker.MaxWALBytes,
		DisableWAL:            true, // until the format is known
		RetentionInterval:     broker.RetentionCheckInterval,
		CompactionInterval:    broker.CleanerBackoff,
		CompactionBufferBytes: broker.CleanerBufferBytes,
	})
	if err != nil {
		return nil, err
	}
	d := &Dir{FS: cfg.FS, Path: cfg.Dir, broker: cfg.ID, logger: cfg.Logger, Pool: pool, Space: space, Syncs: syncs, wantsWAL: broker.MaxWALBytes > 0}
	err = d.loadIdentity()
	if err == nil {
		err = d.loadCatalog()
	}
	if err == nil {
		err = d.loadBrokerEpoch()
	}
	if err != nil {
		return nil, errors.Join(err, pool.Close())
	}
	space.checkAtStart()
	space.Announce(space.Full())
	return d, nil
}
