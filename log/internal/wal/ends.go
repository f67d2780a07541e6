package wal

import (
	"io/fs"
	"os"
	"slices"
	"sync/atomic"
)

// entryEnds is how far the entries of each attachment reach.
type entryEnds struct {
	// files is what was read.
	files   []fs.FileInfo
	offsets map[uint64]int64
	damage  *DamageError
}

// lastEnds is the last result for files on the real disk. A program that checks each log of a pool in
// turn thus reads the write-ahead log once, and not once for each.
var lastEnds atomic.Pointer[entryEnds]

// End returns the offset that an attachment's entries reach, or zero if it has none. Like
// [Reader.Each], it finds any damage to the frames.
func (r *Reader) End(a Attachment) (int64, error) {
	var files []fs.FileInfo
	for _, f := range r.files {
		files = append(files, f.info)
	}
	ends := lastEnds.Load()
	if ends == nil || !slices.EqualFunc(ends.files, files, isUnchanged) {
		ends = &entryEnds{files: files, offsets: map[uint64]int64{}}
		if err := r.Each(func(e Entry) { ends.offsets[e.Owner] = e.End.Offset }); err != nil {
			return 0, err
		}
		ends.damage = r.damage
		if len(files) > 0 && isUnchanged(files[0], files[0]) {
			lastEnds.Store(ends)
		}
	}
	r.noteDamage(ends.damage)
	return ends.offsets[a.Owner], nil
}

// isUnchanged reports false for any file that is not on the real disk.
func isUnchanged(a, b fs.FileInfo) bool {
	return os.SameFile(a, b) && a.Size() == b.Size() && a.ModTime().Equal(b.ModTime())
}
