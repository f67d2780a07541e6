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

// PartitionMetadataFile is in each log's directory, and holds its topic's id as Kafka's does.
const PartitionMetadataFile = "partition.metadata"

// ErrLogMissing means that a log which the directory once held is gone.
var ErrLogMissing = errors.New("the log is missing from the data directory")

// ShortLogError means that a log has lost committed records from its end.
type ShortLogError struct{ End, Watermark int64 }

func (e *ShortLogError) Error() string {
	return fmt.Sprintf("the log ends at offset %d, and was committed up to %d", e.End, e.Watermark)
}

func (e *ShortLogError) Unwrap() error { return log.ErrCorrupt }

// LogInfo describes what the disk holds under a log's name.
type LogInfo struct {
	exists bool
	// Complete is set if the log's directory holds partition.metadata and some other file.
	Complete bool
	// TopicID is the topic that the files belong to, or zero if nothing says.
	TopicID brokerkit.TopicID
	// hasMetadata is set if TopicID comes from a sound partition.metadata, and not from the
	// catalog.
	hasMetadata bool
}

// Inspect looks at a log's directory, without opening the log.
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
		s.TopicID = e.TopicID
		s.hasMetadata = false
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
	// The names of partition.metadata and of the log's own files are durable before the log is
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

// RemoveIfEmpty removes the directory of a log whose creation failed, unless it has records.
// Otherwise each new try would leave the last one's behind as a stray.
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

// EstimateReadableEnd guesses how far a log would reach after a repair, from the error with which
// it failed to open. Damage within a file costs only a batch or so. A file that is short or gone
// may be where the log ends.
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

// openWithMetadata opens a log, and writes its partition.metadata unless it has a sound one.
func (d *Dir) openWithMetadata(name string, id brokerkit.TopicID, opts log.Options, hasMetadata bool) (*log.Log, error) {
	l, err := d.Pool.Open(name, opts)
	if err != nil || hasMetadata {
		return l, err
	}
	// The text is left unsynced, since the catalog has it too. It is written in place, so that
	// correcting it needs no disk space.
	f, err := d.FS.Open(filepath.Join(d.Path, name, PartitionMetadataFile), os.O_RDWR|os.O_CREATE)
	if err == nil {
		text := encodePartitionMetadata(id)
		_, err = f.WriteAt(text, 0)
		if err == nil {
			err = f.Truncate(int64(len(text)))
		}
		err = errors.Join(err, f.Close())
	}
	if err != nil {
		return nil, errors.Join(err, l.Close())
	}
	return l, nil
}

// SyncLogDir makes the name of a log's partition.metadata durable.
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

// acceptGaps leaves a gap for all the offsets that a repair gave up, without asking any other
// replica for them.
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

// isDamagedMetadata reports whether a partition.metadata is nearly, but not exactly, that of a
// topic. Ids are random, so another topic's differs in almost all of its 22 characters.
func isDamagedMetadata(text []byte, id brokerkit.TopicID) bool {
	const mostDamagedBytes = 4
	distance := formats.Distance(text, encodePartitionMetadata(id))
	return 0 < distance && distance <= mostDamagedBytes
}
