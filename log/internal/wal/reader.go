package wal

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"

	"github.com/brokerkit/brokerkit/log/internal/segment"
	"github.com/brokerkit/brokerkit/log/vfs"
)

// searchWindow is how much a search for the next frame reads at once.
const searchWindow = 256 * blockSize

// DamageError says that entries may be lost, and that nothing shows whose they were.
type DamageError struct {
	File   string
	Reason string
}

func (e *DamageError) Error() string { return e.File + " " + e.Reason }

// Reader reads a write-ahead log that nobody is writing.
type Reader struct {
	// files holds those that can be read, oldest first.
	files []*fileReader
	// damage is the first that was met.
	damage *DamageError
}

type fileReader struct {
	name       string
	file       vfs.File
	unreadable segment.UnreadablePages
	info       fs.FileInfo
	header     fileHeader
	buffer     []byte
}

// Open opens the write-ahead log in a directory. Missing and damaged files are no error: see
// [Reader.Damage].
func Open(dir segment.Dir) (*Reader, error) {
	r := new(Reader)
	for i := range 2 {
		f, err := openFile(dir, dir.Join(fileName(i)))
		if damage, ok := errors.AsType[*DamageError](err); ok {
			r.noteDamage(damage)
		} else if err != nil {
			return nil, errors.Join(err, r.Close())
		} else {
			r.files = append(r.files, f)
		}
	}
	for _, f := range r.files {
		if size := f.info.Size(); size < f.header.Length {
			r.noteDamage(&DamageError{f.name, fmt.Sprintf("has been cut from %d bytes to %d", f.header.Length, size)})
		}
	}
	if len(r.files) < 2 {
		return r, nil
	}
	if r.files[0].header.Generation > r.files[1].header.Generation {
		slices.Reverse(r.files)
	}
	if older, newer := r.files[0].header, r.files[1].header; older.WAL != newer.WAL || older.Generation+1 != newer.Generation {
		r.noteDamage(&DamageError{r.files[0].name, "was not written together with " + r.files[1].name})
	}
	return r, nil
}

func openFile(dir segment.Dir, name string) (_ *fileReader, err error) {
	file, err := dir.FS.Open(name, os.O_RDONLY)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, &DamageError{name, "is missing"}
	} else if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			_ = file.Close() // It was only read.
		}
	}()
	f := &fileReader{name: name, file: file}
	data, err := f.read(0, int64(len(segment.EncodeFrameTwice(fileHeader{}))))
	if err != nil {
		return nil, err
	}
	header, ok, err := segment.DecodeEitherFrame[fileHeader](data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	if !ok {
		return nil, &DamageError{name, "has a damaged header"}
	}
	f.header = header
	f.info, err = file.Stat() // after the header, which a live writer keeps behind the length
	if err != nil {
		return nil, err
	}
	return f, nil
}

// read returns n bytes, with zeros for any past the end of the file. They are valid until the next call.
func (f *fileReader) read(position, n int64) ([]byte, error) {
	f.buffer = slices.Grow(f.buffer[:0], int(n))[:n]
	got, err := f.unreadable.ReadAt(f.file, f.buffer, position)
	if errors.Is(err, io.EOF) {
		clear(f.buffer[got:])
		err = nil
	}
	return f.buffer, err
}

// Close releases the files.
func (r *Reader) Close() (err error) {
	for _, f := range r.files {
		err = errors.Join(err, f.file.Close())
	}
	return err
}

func (r *Reader) noteDamage(damage *DamageError) {
	if r.damage == nil {
		r.damage = damage
	}
}

// Has reports whether a file belongs to the write-ahead log that an attachment names.
func (r *Reader) Has(a Attachment) bool {
	return slices.ContainsFunc(r.files, func(f *fileReader) bool { return f.header.WAL == a.WAL })
}

// Damage returns why an attachment's entries may not all be there, or nil. Only after
// [Reader.Each] does it cover the frames.
func (r *Reader) Damage(a Attachment) *DamageError {
	if r.damage == nil && r.files[0].header.WAL != a.WAL {
		return &DamageError{r.files[0].name, "belongs to another directory, or to another run"}
	}
	return r.damage
}

// Each calls visit for every entry, in the order written. The entry's bytes are valid during the
// call. If they are damaged, Data is nil. Such an entry in a file's last frame is left out, since
// that frame may be one that was never acknowledged.
func (r *Reader) Each(visit func(Entry)) error {
	for _, f := range r.files {
		if err := r.eachIn(f, visit); err != nil {
			return err
		}
	}
	return nil
}

func (r *Reader) eachIn(f *fileReader, visit func(Entry)) error {
	expected := int64(blockSize)
	last := expected
	h, found, err := f.findFrame(expected)
	for err == nil && found {
		current := h
		if h, found, err = f.findFrame(current.end()); err != nil {
			return err
		}
		var hasTable bool
		hasTable, err = f.visitFrame(current, found, visit)
		if current.position != expected || found && !hasTable {
			r.noteDamage(&DamageError{f.name, fmt.Sprint("is damaged at byte ", expected)})
		}
		last = current.position
		expected = current.end()
	}
	if err != nil {
		return err
	}
	// No crash makes a block unreadable. So one in the last frame, or where another would begin, is no
	// torn write.
	if page, bad := f.unreadable.FirstIn(last, expected+blockSize); bad {
		r.noteDamage(&DamageError{f.name, fmt.Sprint("cannot be read at byte ", page)})
	}
	return nil
}

// findFrame returns the header of the first frame at or after a position. Either copy will do.
func (f *fileReader) findFrame(from int64) (frameHeader, bool, error) {
	window := int64(blockSize)
	for position := from; position < f.info.Size(); window = searchWindow {
		blocksLeft := (f.info.Size() - position + blockSize - 1) / blockSize
		data, err := f.read(position, min(window, blocksLeft*blockSize))
		if err != nil {
			return frameHeader{}, false, err
		}
		for block := range slices.Chunk(data, blockSize) {
			if h, ok := parseFrameHeader(block, f.header.Salt); ok && h.position == position {
				return h, true, nil
			}
			position += blockSize
			if h, ok := parseFrameHeader(block[blockSize-frameHeaderSize:], f.header.Salt); ok && h.end() == position && h.position >= from {
				return h, true, nil
			}
		}
	}
	return frameHeader{}, false, nil
}

// visitFrame visits a frame's entries, and reports false if both copies of its table are damaged.
// synced says that a later frame follows it.
func (f *fileReader) visitFrame(h frameHeader, synced bool, visit func(Entry)) (hasTable bool, err error) {
	frame, err := f.read(h.position, h.length)
	if err != nil {
		return false, err
	}
	table := frame[frameHeaderSize:][:h.tableSize()]
	if segment.Checksum(table) != h.tableSum {
		table = frame[len(frame)-frameHeaderSize-len(table):][:len(table)]
	}
	if segment.Checksum(table) != h.tableSum {
		return false, nil
	}
	rest := frame[frameHeaderSize+len(table):]
	for row := range slices.Chunk(table, rowSize) {
		e, length, sum := parseRow(row)
		if length > int64(len(rest)) {
			return false, nil
		}
		if segment.Checksum(rest[:length]) == sum {
			e.Data = rest[:length]
		}
		if e.Data != nil || synced {
			visit(e)
		}
		rest = rest[length:]
	}
	return true, nil
}
