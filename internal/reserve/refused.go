package reserve

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

// refusedPrefix begins the name of an empty file, and the size of a write that found no room ends
// it. The size is kept in a name because that needs no data block on a full disk.
const refusedPrefix = "refused-"

// Refused returns the size that [Reserve.NoteRefused] was last given, by any process, or zero.
func (r *Reserve) Refused() (size int64) {
	names, _ := r.disk.List(r.dir) // with no directory there is no note
	for _, name := range names {
		if digits, ok := strings.CutPrefix(name, refusedPrefix); ok {
			noted, _ := strconv.ParseInt(digits, 10, 64)
			size = max(size, noted)
		}
	}
	return size
}

// NoteRefused keeps the size of a write that found no room, or with zero forgets it. If the
// disk refuses this too, the next such write shows again that it is full.
func (r *Reserve) NoteRefused(size int64) {
	r.releaseMu <- struct{}{}
	defer func() { <-r.releaseMu }()
	names, _ := r.disk.List(r.dir)
	for _, name := range names {
		if strings.HasPrefix(name, refusedPrefix) {
			_ = r.disk.Remove(filepath.Join(r.dir, name))
		}
	}
	if size == 0 {
		return
	}
	f, err := r.disk.Open(filepath.Join(r.dir, fmt.Sprint(refusedPrefix, size)), os.O_RDWR|os.O_CREATE)
	if err == nil {
		_ = f.Close()
		_ = r.disk.SyncDir(r.dir)
	}
}
