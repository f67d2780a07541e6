package wal

import (
	"crypto/rand"
	"errors"
	"os"
	"path/filepath"
	"unsafe"

	"github.com/brokerkit/brokerkit/log/internal/segment"
	"github.com/brokerkit/brokerkit/log/vfs"
)

const (
	// MaxEntryBytes is the most that one entry may hold.
	MaxEntryBytes = 1 << 20
	// maxFrameBytes bounds the memory of the writer and of a reader.
	maxFrameBytes = 4 << 20
)

// HasRoom reports whether a frame that has some entries, of dataBytes together, can take one more of
// any size.
func HasRoom(entries, dataBytes int) bool {
	return frameLength(entries+1, dataBytes+MaxEntryBytes) <= maxFrameBytes
}

// File is one of the two files. It is not safe for concurrent use.
type File struct {
	file   vfs.File
	direct bool
	header fileHeader
	// end is where the next frame goes, and length is how far the file may reach.
	end, length int64
	// syncedLength is how far the file is known to reach on the disk.
	syncedLength int64
	buffer       []byte
	growth       growth
}

// Create durably makes a new write-ahead log in an empty directory, and returns its identity and its
// files. The first is the one to write first.
func Create(dir segment.Dir) (identity uint64, files [2]*File, err error) {
	identity = random()
	for i := range files {
		files[i], err = createFile(dir, fileName(i), fileHeader{WAL: identity, Generation: uint64(i)})
		if err != nil {
			break
		}
	}
	if err == nil {
		err = dir.Sync()
	}
	if err == nil {
		err = dir.FS.SyncDir(filepath.Dir(dir.Path))
	}
	if err != nil {
		return 0, files, errors.Join(err, files[0].Close(), files[1].Close())
	}
	return identity, files, nil
}

func createFile(dir segment.Dir, name string, header fileHeader) (*File, error) {
	file, err := dir.FS.Open(dir.Join(name), os.O_RDWR|os.O_CREATE|os.O_TRUNC)
	if err != nil {
		return nil, err
	}
	f := &File{file: file, direct: setDirect(file, true)}
	err = f.writeHeader(header)
	if err != nil && f.direct { // The disk may want larger blocks.
		f.direct = !setDirect(file, false)
		err = f.writeHeader(header)
	}
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return f, nil
}

// random never returns zero.
func random() uint64 {
	var data [8]byte
	_, _ = rand.Read(data[:]) // documented never to fail
	return be.Uint64(data[:]) | 1
}

func (f *File) writeHeader(header fileHeader) error {
	header.Salt = random()
	header.Length = f.syncedLength
	if err := f.writeAndSync(f.headerBlock(header), 0); err != nil {
		return err
	}
	f.header = header
	f.end = blockSize
	return nil
}

func (f *File) headerBlock(header fileHeader) []byte {
	block := f.alignedBuffer(blockSize)
	clear(block)
	copy(block, segment.EncodeFrameTwice(header))
	return block
}

// recordLength writes the header again if the file has grown. The next sync covers that.
func (f *File) recordLength() error {
	if f.syncedLength <= max(f.header.Length, blockSize) {
		return nil
	}
	f.header.Length = f.syncedLength
	_, err := f.file.WriteAt(f.headerBlock(f.header), 0)
	return err
}

// Size returns how many bytes of frames have been written since the file was last emptied.
func (f *File) Size() int64 { return f.end - blockSize }

// Length returns how much of the disk the file takes.
func (f *File) Length() int64 { return f.length }

// Exceeds reports whether [File.Reuse] would shorten the file.
func (f *File) Exceeds(limit int64) bool { return f.length > max(limit, blockSize) }

// Fits reports whether the file would stay within a length if it took the entries, and then an
// empty frame.
func (f *File) Fits(entries []Entry, length int64) bool {
	return f.end+int64(lengthOf(entries))+blockSize <= length
}

func lengthOf(entries []Entry) int {
	dataBytes := 0
	for _, e := range entries {
		dataBytes += len(e.Data)
	}
	return frameLength(len(entries), dataBytes)
}

// Append durably adds one frame. With no entries, the frame only shows a reader that the one before
// it was complete. After an error the file must take no more frames until it has been reused.
// The file grows ahead of its frames, but not past limit.
func (f *File) Append(entries []Entry, limit int64) error {
	if err := f.recordLength(); err != nil {
		return err
	}
	position := f.end
	length := lengthOf(entries)
	f.end += int64(length)
	padding := f.prepareGrowth(length, limit)
	blocks := f.alignedBuffer(length + padding)
	encodeFrame(blocks[:length], f.header.Salt, position, entries)
	clear(blocks[length:])
	return f.writeAndSync(blocks, position)
}

func (f *File) writeAndSync(blocks []byte, position int64) error {
	f.length = max(f.length, position+int64(len(blocks)))
	if _, err := f.file.WriteAt(blocks, position); err != nil {
		return err
	}
	if err := f.file.Sync(); err != nil {
		return err
	}
	f.syncedLength = max(f.syncedLength, position+int64(len(blocks)), f.growth.extended)
	return nil
}

// Reuse durably empties the file, which then follows the other one. It keeps up to keep bytes of
// its blocks, because a sync is quicker when it has no new length to record.
func (f *File) Reuse(keep int64) error {
	next := f.header
	next.Generation += 2
	f.growth.extended = 0
	kept := max(keep/blockSize, 1) * blockSize
	f.syncedLength = min(f.syncedLength, kept)
	err := f.writeHeader(next)
	f.buffer = nil
	if err == nil && f.Exceeds(keep) {
		f.length = kept
		err = f.file.Truncate(f.length)
	}
	return err
}

// Close releases the file, which may be nil.
func (f *File) Close() error {
	if f == nil {
		return nil
	}
	return f.file.Close()
}

// alignedBuffer returns n bytes that begin at a multiple of blockSize in memory, as direct I/O
// requires. They are valid until the next call.
func (f *File) alignedBuffer(n int) []byte {
	if len(f.buffer) < n {
		size := min(2*n, maxFrameBytes)
		memory := make([]byte, size+blockSize)
		misalignment := int(uintptr(unsafe.Pointer(unsafe.SliceData(memory))) % blockSize)
		f.buffer = memory[blockSize-misalignment:][:size]
	}
	return f.buffer[:n]
}
