package keyindex

import (
	"encoding/binary"
	"errors"
	"os"
	"slices"
	"strings"

	"github.com/brokerkit/brokerkit/log/internal/segment"
	"github.com/brokerkit/brokerkit/log/vfs"
)

// ManifestName is the name of the manifest's file, and begins the name of every other file of the index.
const ManifestName = "key-index"

// Manifest lists the runs of a log, with what shows whether they still describe it.
type Manifest struct {
	// Truncations is the log's count of them, as of the runs.
	Truncations int64
	// Runs is in order of offset. They do not overlap, but may leave gaps.
	Runs []SavedRun
}

// SavedRun is a run in a manifest.
type SavedRun struct {
	Run
	// Anchor is the checksum of the header of the first batch that reaches the run's last offset, or
	// zero if that is not known.
	Anchor uint32
}

// Plausible implements [segment.Framed].
func (r SavedRun) Plausible() bool {
	return min(r.From, r.Entries, r.LogBytes) >= 0 && r.From < r.To && r.Buckets > 0 && max(r.Entries, r.Buckets) <= maxRunEntries
}

// manifestHeader is the file's first frame. One for each run follows.
type manifestHeader struct{ Truncations, Runs int64 }

func (h manifestHeader) Plausible() bool { return h.Runs >= 0 }

// nextFrame decodes a frame, and moves past it.
func nextFrame[T segment.Framed](data *[]byte) (fields T, ok bool) {
	const overhead = 8
	fields, ok, _ = segment.DecodeFrame[T](*data) // An index in a later format is built again.
	if ok {
		*data = (*data)[overhead+binary.Size(fields):]
	}
	return fields, ok
}

// ReadManifest returns a manifest with no runs if the file is missing or damaged.
func ReadManifest(dir segment.Dir) (Manifest, error) {
	data, err := dir.ReadDerived(dir.Join(ManifestName))
	header, ok := nextFrame[manifestHeader](&data)
	if !ok {
		return Manifest{}, err
	}
	m := Manifest{Truncations: header.Truncations}
	var end int64
	for range header.Runs {
		run, ok := nextFrame[SavedRun](&data)
		if !ok || run.From < end {
			return Manifest{}, nil
		}
		m.Runs = append(m.Runs, run)
		end = run.To
	}
	return m, nil
}

// Write replaces the manifest's file. Any earlier one that a crash brings back is as safe to use.
func (m Manifest) Write(dir segment.Dir) error {
	data := segment.EncodeFrame(manifestHeader{m.Truncations, int64(len(m.Runs))})
	var entries int64
	for _, run := range m.Runs {
		data = append(data, segment.EncodeFrame(run)...)
		entries += run.Entries
	}
	name := dir.Join(ManifestName)
	if entries >= syncedEntries {
		return vfs.ReplaceFile(dir.FS, name, data)
	}
	file, err := dir.FS.Open(name+vfs.TempSuffix, os.O_RDWR|os.O_CREATE|os.O_TRUNC)
	if err != nil {
		return err
	}
	_, err = file.WriteAt(data, 0)
	if err := errors.Join(err, file.Close()); err != nil {
		return err
	}
	return dir.FS.Rename(name+vfs.TempSuffix, name)
}

// RemoveManifest durably removes the manifest, if there is one, so that no run is trusted again.
func RemoveManifest(dir segment.Dir) error {
	if _, err := dir.FS.Stat(dir.Join(ManifestName)); errors.Is(err, os.ErrNotExist) {
		return nil
	}
	if err := dir.RemoveFile(dir.Join(ManifestName)); err != nil {
		return err
	}
	return dir.Sync()
}

// RemoveOthers removes every file of the index but the manifest and those of some runs.
func RemoveOthers(dir segment.Dir, keep []Run) error {
	names, err := dir.FS.List(dir.Path)
	for _, name := range names {
		if strings.HasPrefix(name, ManifestName+".") && !slices.ContainsFunc(keep, func(r Run) bool { return r.Name() == name }) {
			err = errors.Join(err, dir.RemoveFile(dir.Join(name)))
		}
	}
	return err
}
