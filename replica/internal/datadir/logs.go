package datadir

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/internal/formats"
	"github.com/brokerkit/brokerkit/log"
	"github.com/brokerkit/brokerkit/log/vfs"
)

// PartitionMetadataFile, in a log's directory, names its topic as Kafka does.
const PartitionMetadataFile = "partition.metadata"

// ErrLogMissing means that a log which the directory once held is gone.
var ErrLogMissing = errors.New("the log is missing from the data directory")

// ShortLogError means that a log has lost committed records from its end.
type ShortLogError struct{ End, Watermark int64 }

func (e *ShortLogError) Error() string {
	return fmt.Sprintf("the log ends at offset %d, and was committed up to %d", e.End, e.Watermark)
}

func (e *ShortLogError) Unwrap() error { return log.ErrCorrupt }

// LogInfo is what the disk holds under a log's name.
type LogInfo struct {
	exists bool
	// Complete is set if the directory holds a label and something else.
	Complete bool
	// TopicID is the topic that the files belong to, or zero if nothing says.
	TopicID brokerkit.TopicID
	// hasMetadata is set if the label says so, and not just the catalog.
	hasMetadata bool
}

func (d *Dir) Inspect(name string) (LogInfo, error) {
	files, err := d.FS.List(filepath.Join(d.Path, name))
	if errors.Is(err, fs.ErrNotExist) {
		return LogInfo{}, nil
	} else if err != nil {
		return LogInfo{}, err
	}
	text, err := vfs.ReadFile(d.FS, filepath.Join(d.Path, name, PartitionMetadataFile))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return LogInfo{}, err
	}
	s := LogInfo{exists: true, Complete: err == nil && len(files) > 1}
	s.hasMetadata = s.TopicID.UnmarshalText([]byte(parseFields(text, ":")["topic_id"])) == nil
	if e, _ := d.Catalog.Find(name); e != nil && (!s.hasMetadata || isDamagedMetadata(text, e.TopicID)) {
		s.TopicID, s.hasMetadata = e.TopicID, false
	}
	return s, nil
}

// OpenLog opens a log, or creates it if the directory has never had it. The caller
// must sync a log that is not yet listed, and then list it, before using it.
func (d *Dir) OpenLog(name string, id brokerkit.TopicID, opts log.Options) (*log.Log, error) {
	found, err := d.Inspect(name)
	if err != nil {
		return nil, err
	}
	e, complete := d.Catalog.Find(name)
	listed := e != nil && e.TopicID == id
	if found.exists && found.TopicID != id {
		if err := d.markStray(name, "it belongs to another topic, or does not say to which"); err != nil {
			return nil, err
		}
		found = LogInfo{}
	}
	// The names of a label and of the log's own files are durable before the log is
	// listed. So a listed directory without them has been emptied.
	if !found.Complete && (listed || !complete) {
		return nil, ErrLogMissing
	}
	if found.Complete && !found.hasMetadata {
		d.logger.Warn("writing a damaged file again from the list of logs", "file", filepath.Join(d.Path, name, PartitionMetadataFile))
	}
	l, err := d.openWithMetadata(name, id, opts, found.hasMetadata)
	if err != nil && !found.exists {
		d.RemoveIfEmpty(name)
	}
	return l, err
}

// RemoveIfEmpty removes a directory that has no records, because it could not be finished.
// Otherwise each try would set the last one's aside.
func (d *Dir) RemoveIfEmpty(name string) {
	files, _ := d.FS.List(filepath.Join(d.Path, name)) // there may be none
	for _, file := range files {
		info, err := d.FS.Stat(filepath.Join(d.Path, name, file))
		if err != nil || strings.Contains(file, ".log") && info.Size() > 0 {
			return
		}
	}
	_ = d.Pool.Remove(name) // failing that, it is set aside
}

// EstimateReadableEnd guesses how far a repair would reach, from why a log did not open. Damage
// within a file costs a batch or so. A file that is short or gone may be the last.
func (d *Dir) EstimateReadableEnd(loss error) int64 {
	if short, ok := errors.AsType[*ShortLogError](loss); ok {
		return short.End
	}
	damage, ok := errors.AsType[*log.CorruptError](loss)
	if !ok {
		return 0
	}
	if info, err := d.FS.Stat(damage.File); err == nil && damage.Position < info.Size() {
		return math.MaxInt64
	}
	base, _ := strconv.ParseInt(strings.TrimSuffix(filepath.Base(damage.File), ".log"), 10, 64)
	return base
}

// ReplaceLog sets aside whatever is left of a log, and starts an empty one.
func (d *Dir) ReplaceLog(name string, id brokerkit.TopicID, opts log.Options) (*log.Log, error) {
	found, err := d.Inspect(name)
	if err == nil && found.exists {
		err = d.markStray(name, "it is damaged, and will be fetched again from the leader")
	}
	if err != nil {
		return nil, err
	}
	return d.openWithMetadata(name, id, opts, false)
}

// SalvageLog opens whatever can be read of a log.
func (d *Dir) SalvageLog(name string, id brokerkit.TopicID, opts log.Options) (*log.Log, error) {
	found, err := d.Inspect(name)
	if err != nil {
		return nil, err
	}
	if found.exists {
		repaired, err := d.Pool.Repair(name, opts)
		if err != nil {
			return nil, err
		}
		d.logger.Warn("repaired a log after an unclean election", "partition", name, "lost", repaired.Lost)
	}
	l, err := d.openWithMetadata(name, id, opts, found.hasMetadata)
	if err != nil {
		return nil, err
	}
	if err := acceptGaps(l); err != nil {
		return nil, errors.Join(err, l.Close())
	}
	return l, nil
}

func (d *Dir) openWithMetadata(name string, id brokerkit.TopicID, opts log.Options, hasMetadata bool) (*log.Log, error) {
	l, err := d.Pool.Open(name, opts)
	if err != nil || hasMetadata {
		return l, err
	}
	// The text is left unsynced, since the catalog has it too. Mending it takes no room.
	f, err := d.FS.Open(filepath.Join(d.Path, name, PartitionMetadataFile), os.O_RDWR|os.O_CREATE)
	if err == nil {
		text := encodePartitionMetadata(id)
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

// SyncLogDir makes the name of a log's label durable.
func (d *Dir) SyncLogDir(name string) error { return d.FS.SyncDir(filepath.Join(d.Path, name)) }

// markStray renames a directory out of the way. Only an operator deletes it.
func (d *Dir) markStray(name, why string) error {
	const longestName = 255
	suffix := fmt.Sprintf(".%s-stray", rand.Text())
	aside := name[:min(len(name), longestName-len(suffix))] + suffix
	if err := d.Pool.Rename(name, aside); err != nil {
		return err
	}
	d.logger.Warn("set a directory aside", "partition", name, "because", why, "now", aside)
	return nil
}

// RemoveLog deletes a log, if what is under its name belongs to that topic.
func (d *Dir) RemoveLog(name string, id brokerkit.TopicID) error {
	found, err := d.Inspect(name)
	if err == nil && found.exists && found.TopicID == id {
		err = d.Pool.Remove(name)
	}
	if err == nil {
		d.Catalog.drop(name, id)
	}
	return err
}

// acceptGaps settles all that a repair gave up, without asking any other replica.
func acceptGaps(l *log.Log) error {
	for _, damage := range l.Damage() {
		if !damage.GivenUp {
			continue
		}
		if err := l.Replace(context.Background(), damage.Offsets, nil); err != nil {
			return err
		}
	}
	return nil
}

func encodePartitionMetadata(id brokerkit.TopicID) []byte {
	return fmt.Appendf(nil, "version: 0\ntopic_id: %s", id)
}

// isDamagedMetadata reports whether a label is nearly that of a topic. Ids are random, so
// another topic's differs in almost all of its 22 characters.
func isDamagedMetadata(text []byte, id brokerkit.TopicID) bool {
	const mostDamagedBytes = 4
	distance := formats.Distance(text, encodePartitionMetadata(id))
	return 0 < distance && distance <= mostDamagedBytes
}
