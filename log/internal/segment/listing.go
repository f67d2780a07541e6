package segment

import (
	"slices"
	"strconv"
	"strings"
)

// A segment's files are named by its base offset, in 20 digits, and one of these.
const (
	ExtLog       = ".log"
	ExtIndex     = ".index"
	ExtTimeIndex = ".timeindex"
	ExtSummary   = ".summary"
	ExtTxnIndex  = ".txnindex"
	// ExtSnapshot is the producer state as of the offset that names the file.
	ExtSnapshot = ".snapshot"
	// ExtProducers is a snapshot of the deleted batches alone, named by the first segment.
	ExtProducers = ".producers"

	// ExtCleaned is compaction's output while it is written. It is renamed to ExtSwap at the moment
	// that it takes the place of the segments that it covers.
	ExtCleaned = ".log.cleaned"
	ExtSwap    = ".log.swap"
	// ExtTail holds the surviving part of a batch that a truncation divides.
	ExtTail = ".log.tail"
)

// offsetDigits is the length of the offset in a file's name.
const offsetDigits = 20

// sideFiles lists the files that describe a segment and must not outlive it, in the order in which
// they are removed. The summary is first, because it has the checksums of the others.
var sideFiles = []sideFile{
	{ext: ExtSummary},
	{ext: ExtIndex},
	{ext: ExtTimeIndex},
	{ext: ExtTxnIndex, optional: true},
}

type sideFile struct {
	ext string
	// optional is set if not every segment has one.
	optional bool
}

// IsSideFile reports whether an extension is that of a side file that [Dir.SaveIndex] writes.
func IsSideFile(ext string) bool {
	return slices.ContainsFunc(sideFiles, func(side sideFile) bool { return side.ext == ext })
}

// Listing holds the offsets in a directory's file names, in order, by extension.
type Listing map[string][]int64

// Has reports whether the file with an offset and an extension is listed.
func (l Listing) Has(offset int64, ext string) bool {
	_, found := slices.BinarySearch(l[ext], offset)
	return found
}

// HasSideFiles reports whether a segment has every file that [Dir.SaveIndex] always writes.
func (l Listing) HasSideFiles(base int64) bool {
	for _, side := range sideFiles {
		if !side.optional && !l.Has(base, side.ext) {
			return false
		}
	}
	return true
}

// List returns the files that are named by an offset.
func (d Dir) List() (Listing, error) {
	names, err := d.FS.List(d.Path)
	return ParseListing(names), err
}

// ParseListing groups sorted file names by extension. It ignores those that do not begin with an
// offset.
func ParseListing(names []string) Listing {
	files := Listing{}
	for _, name := range names {
		digits, _, _ := strings.Cut(name, ".")
		if offset, err := strconv.ParseUint(digits, 10, 63); err == nil && len(digits) == offsetDigits {
			ext := name[offsetDigits:]
			files[ext] = append(files[ext], int64(offset))
		}
	}
	return files
}
