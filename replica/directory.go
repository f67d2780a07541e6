package replica

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"math"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/internal/formats"
	"github.com/brokerkit/brokerkit/internal/latency"
	"github.com/brokerkit/brokerkit/internal/settings"
	"github.com/brokerkit/brokerkit/log"
	"github.com/brokerkit/brokerkit/log/vfs"
)

// labelFile, in a log's directory, names its topic as Kafka does.
const labelFile = "partition.metadata"

// errMissing means that a log which the directory once held is gone.
var errMissing = errors.New("the log is missing from the data directory")

// directory is the data directory: whose it is, and which logs it holds.
type directory struct {
	fs         vfs.FS
	path       string
	broker     brokerkit.BrokerID
	logger     *slog.Logger
	pool       *log.Pool
	space      *diskSpace
	syncs      *latency.Histogram
	identity   atomic.Pointer[brokerkit.DirectoryIdentity]
	catalog    catalog
	registered brokerEpoch
	// identityIntegrity is how the identity's file was found, until it is written again.
	identityIntegrity formats.Integrity
	// format is what the identity file says. Nothing of a later format may be written here.
	format atomic.Int32
}

func openDirectory(cfg Config, broker settings.Broker) (*directory, error) {
	// Opening the pool leaves a lock file, and finishes removals.
	if _, err := readIdentity(cfg.FS, cfg.Dir, cfg.ID); err != nil {
		return nil, err
	}
	space := newDiskSpace(cfg)
	cfg.FS = reservingFS{&caseFS{FS: cfg.FS, dir: filepath.Clean(cfg.Dir), logger: cfg.Logger}, space}
	syncs := new(latency.Histogram)
	pool, err := log.OpenPool(cfg.Dir, log.PoolOptions{
		ObserveSync:           func(s log.SyncStats) { syncs.Observe(s.Duration) },
		FS:                    cfg.FS,
		Logger:                cfg.Logger,
		MaxProducers:          broker.MaxProducers,
		MaxOpenFiles:          broker.MaxOpenFiles,
		RetentionInterval:     broker.RetentionCheckInterval,
		CompactionInterval:    broker.CleanerBackoff,
		CompactionBufferBytes: broker.CleanerBufferBytes,
	})
	if err != nil {
		return nil, err
	}
	d := &directory{fs: cfg.FS, path: cfg.Dir, broker: cfg.ID, logger: cfg.Logger, pool: pool, space: space, syncs: syncs}
	if err = d.loadIdentity(); err == nil {
		err = d.loadCatalog()
	}
	if err == nil {
		err = d.loadBrokerEpoch()
	}
	if err != nil {
		return nil, errors.Join(err, pool.Close())
	}
	space.checkAtStart()
	space.announce(space.full())
	return d, nil
}

func (d *directory) loadCatalog() error {
	c := &d.catalog
	c.fs, c.path = d.fs, filepath.Join(d.path, catalogFile)
	text, err := vfs.ReadFile(d.fs, c.path)
	if err == nil {
		c.lines, err = parseCatalog(text)
	}
	if errors.Is(err, errCatalogDamaged) {
		c.lines, err = correctCatalog(text)
		if err == nil {
			c.changed.Store(true)
			d.logger.Warn("corrected one damaged byte of a file", "file", c.path)
		}
	}
	if !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, errCatalogDamaged) {
		return err
	}
	c.lines = newCatalogLines()
	if c.incomplete = d.identity.Load().ClusterID != ""; c.incomplete {
		d.logger.Warn("rebuilding the list of logs: any that is not on disk will count as lost", "file", c.path, "err", err)
	}
	return nil
}

// survey is what the disk holds under a log's name.
type survey struct {
	exists bool
	// furnished is set if the directory holds a label and something else.
	furnished bool
	// owner is the topic that the files belong to, or zero if nothing says.
	owner brokerkit.TopicID
	// labelled is set if the label says so, and not just the catalog.
	labelled bool
}

func (d *directory) survey(name string) (survey, error) {
	files, err := d.fs.List(filepath.Join(d.path, name))
	if errors.Is(err, fs.ErrNotExist) {
		return survey{}, nil
	} else if err != nil {
		return survey{}, err
	}
	text, err := vfs.ReadFile(d.fs, filepath.Join(d.path, name, labelFile))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return survey{}, err
	}
	s := survey{exists: true, furnished: err == nil && len(files) > 1}
	s.labelled = s.owner.UnmarshalText([]byte(parseFields(text, ":")["topic_id"])) == nil
	if e, _ := d.catalog.find(name); e != nil && (!s.labelled || isDamagedLabel(text, e.topicID)) {
		s.owner, s.labelled = e.topicID, false
	}
	return s, nil
}

// open opens a log, or creates it if the directory has never had it. The caller
// must sync a log that is not yet listed, and then list it, before using it.
func (d *directory) open(name string, id brokerkit.TopicID, opts log.Options) (*log.Log, error) {
	found, err := d.survey(name)
	if err != nil {
		return nil, err
	}
	e, complete := d.catalog.find(name)
	listed := e != nil && e.topicID == id
	if found.exists && found.owner != id {
		if err := d.setAside(name, "it belongs to another topic, or does not say to which"); err != nil {
			return nil, err
		}
		found = survey{}
	}
	// The names of a label and of the log's own files are durable before the log is
	// listed. So a listed directory without them has been emptied.
	if !found.furnished && (listed || !complete) {
		return nil, errMissing
	}
	if found.furnished && !found.labelled {
		d.logger.Warn("writing a damaged file again from the list of logs", "file", filepath.Join(d.path, name, labelFile))
	}
	l, err := d.openAndLabel(name, id, opts, found.labelled)
	if err != nil && !found.exists {
		d.abandon(name)
	}
	return l, err
}

// abandon removes a directory that has no records, because it could not be finished.
// Otherwise each try would set the last one's aside.
func (d *directory) abandon(name string) {
	files, _ := d.fs.List(filepath.Join(d.path, name)) // there may be none
	for _, file := range files {
		info, err := d.fs.Stat(filepath.Join(d.path, name, file))
		if err != nil || strings.Contains(file, ".log") && info.Size() > 0 {
			return
		}
	}
	_ = d.pool.Remove(name) // failing that, it is set aside
}

// readableEnd guesses how far a repair would reach, from why a log did not open. Damage
// within a file costs a batch or so. A file that is short or gone may be the last.
func (d *directory) readableEnd(loss error) int64 {
	if short, ok := errors.AsType[*shortError](loss); ok {
		return short.end
	}
	damage, ok := errors.AsType[*log.CorruptError](loss)
	if !ok {
		return 0
	}
	if info, err := d.fs.Stat(damage.File); err == nil && damage.Position < info.Size() {
		return math.MaxInt64
	}
	base, _ := strconv.ParseInt(strings.TrimSuffix(filepath.Base(damage.File), ".log"), 10, 64)
	return base
}

// replace sets aside whatever is left of a log, and starts an empty one.
func (d *directory) replace(name string, id brokerkit.TopicID, opts log.Options) (*log.Log, error) {
	found, err := d.survey(name)
	if err == nil && found.exists {
		err = d.setAside(name, "it is damaged, and will be fetched again from the leader")
	}
	if err != nil {
		return nil, err
	}
	return d.openAndLabel(name, id, opts, false)
}

// salvage opens whatever can be read of a log.
func (d *directory) salvage(name string, id brokerkit.TopicID, opts log.Options) (*log.Log, error) {
	found, err := d.survey(name)
	if err != nil {
		return nil, err
	}
	if found.exists {
		repaired, err := d.pool.Repair(name, opts)
		if err != nil {
			return nil, err
		}
		d.logger.Warn("repaired a log after an unclean election", "partition", name, "lost", repaired.Lost)
	}
	l, err := d.openAndLabel(name, id, opts, found.labelled)
	if err != nil {
		return nil, err
	}
	if err := acceptGaps(l); err != nil {
		return nil, errors.Join(err, l.Close())
	}
	return l, nil
}

func (d *directory) openAndLabel(name string, id brokerkit.TopicID, opts log.Options, labelled bool) (*log.Log, error) {
	l, err := d.pool.Open(name, opts)
	if err != nil || labelled {
		return l, err
	}
	// The text is left unsynced, since the catalog has it too. Mending it takes no room.
	f, err := d.fs.Open(filepath.Join(d.path, name, labelFile), os.O_RDWR|os.O_CREATE)
	if err == nil {
		text := labelText(id)
		if _, err = f.WriteAt(text, 0); err == nil {
			err = f.Truncate(int64(len(text)))
		}
		err = errors.Join(err, f.Close())
	}
	if err != nil {
		return nil, errors.Join(err, l.Close())
	}
	return l, nil
}

// syncLabel makes the name of a log's label durable.
func (d *directory) syncLabel(name string) error { return d.fs.SyncDir(filepath.Join(d.path, name)) }

// setAside renames a directory out of the way. Only an operator deletes it.
func (d *directory) setAside(name, why string) error {
	const longestName = 255
	suffix := fmt.Sprintf(".%s-stray", rand.Text())
	aside := name[:min(len(name), longestName-len(suffix))] + suffix
	if err := d.pool.Rename(name, aside); err != nil {
		return err
	}
	d.logger.Warn("set a directory aside", "partition", name, "because", why, "now", aside)
	return nil
}

// remove deletes a log, if what is under its name belongs to that topic.
func (d *directory) remove(name string, id brokerkit.TopicID) error {
	found, err := d.survey(name)
	if err == nil && found.exists && found.owner == id {
		err = d.pool.Remove(name)
	}
	if err == nil {
		d.catalog.drop(name, id)
	}
	return err
}
