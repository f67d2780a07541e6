package wal

import "github.com/brokerkit/brokerkit/log/vfs"

// A sync takes up to twice as long if it must record new blocks and a new length. That is so until a
// file has been written through once, and these make it less so:
//
//   - The file is extended by extensionBytes at a time, with blocks if the file system preallocates.
//   - After a run of small frames, zeros are written for the next ones to overwrite. The frame that
//     brings them is slow, so a long run gets enough for that to be one frame in 500. For large frames,
//     writing everything twice would cost more than it saves.
const (
	extensionBytes = 8 << 20
	minPadding     = 512 << 10
	maxPadding     = 2 << 20
	maxSmallFrame  = 64 << 10
	minSmallRun    = 16
)

// growth is what a file knows for that.
type growth struct {
	// written is how far the file has ever been written.
	written int64
	// extended is the length from the last extension, until the file is reused.
	extended int64
	// smallRun counts the frames since the last large one.
	smallRun int
}

// prepareGrowth comes before the write of a frame that ends at f.end, and returns how many zeros
// should follow it. It does nothing without direct I/O.
func (f *File) prepareGrowth(frameBytes int, limit int64) (padding int) {
	g := &f.growth
	g.smallRun++
	if frameBytes > maxSmallFrame {
		g.smallRun = 0
	}
	g.written = min(g.written, f.length)
	if !f.direct || f.end <= g.written {
		return 0
	}
	g.written = f.end
	padding = max(min(g.smallRun, maxPadding/blockSize)*blockSize, minPadding)
	if g.smallRun >= minSmallRun && f.end+int64(padding) <= limit {
		g.written += int64(padding)
		return padding
	}
	if g.smallRun == 0 && f.end > f.length && f.end+extensionBytes <= limit {
		f.extend(f.end + extensionBytes)
	}
	return 0
}

// extend lengthens the file, if it can. If not, the writes will.
func (f *File) extend(length int64) {
	file, ok := f.file.(vfs.Reserver)
	if ok && file.Reserve(f.length, length-f.length) == nil && f.file.Truncate(length) == nil {
		f.length = length
		f.growth.extended = length
	}
}
