package wal

import (
	"errors"
	"io"
	"io/fs"
	"os"

	"github.com/brokerkit/brokerkit/log/internal/segment"
	"github.com/brokerkit/brokerkit/log/vfs"
)

// The file of acknowledged offsets has a slot for each attachment:
//
//	| owner 8 | offset 8 | checksum 4 |
//
// It is never synced, and means something only while the writer lives.
const (
	acknowledgedName = "acknowledged"
	slotSize         = 20
)

// Acknowledged is that file as the writer keeps it. It is not safe for concurrent use.
type Acknowledged struct {
	file  vfs.File
	slots []byte
	// The bytes from changedFrom to changedTo include all that differ from the file's.
	changedFrom, changedTo int
}

// CreateAcknowledged makes an empty file of acknowledged offsets.
func CreateAcknowledged(dir segment.Dir) (*Acknowledged, error) {
	file, err := dir.FS.Open(dir.Join(acknowledgedName), os.O_RDWR|os.O_CREATE|os.O_TRUNC)
	if err != nil {
		return nil, err
	}
	return &Acknowledged{file: file}, nil
}

// Set changes a log's offset in memory.
func (t *Acknowledged) Set(a Attachment, offset int64) {
	from := int(a.Slot) * slotSize
	to := from + slotSize
	if to > len(t.slots) {
		t.slots = append(t.slots, make([]byte, to-len(t.slots))...)
	}
	slot := t.slots[from:to]
	be.PutUint64(slot, a.Owner)
	be.PutUint64(slot[8:], uint64(offset))
	be.PutUint32(slot[16:], segment.Checksum(slot[:16]))
	if t.Unwritten() == 0 || from < t.changedFrom {
		t.changedFrom = from
	}
	t.changedTo = max(t.changedTo, to)
}

// Unwritten returns how many bytes [Acknowledged.Write] would write.
func (t *Acknowledged) Unwritten() int { return t.changedTo - t.changedFrom }

// Write brings the file up to date.
func (t *Acknowledged) Write() error {
	if _, err := t.file.WriteAt(t.slots[t.changedFrom:t.changedTo], int64(t.changedFrom)); err != nil {
		return err
	}
	t.changedFrom = 0
	t.changedTo = 0
	return nil
}

// Close releases the file.
func (t *Acknowledged) Close() error { return t.file.Close() }

// ReadAcknowledged returns the offset below which the write-ahead log has made an attached log
// durable, or zero if the file does not say.
func ReadAcknowledged(dir segment.Dir, a Attachment) (int64, error) {
	file, err := dir.FS.Open(dir.Join(acknowledgedName), os.O_RDONLY)
	if errors.Is(err, fs.ErrNotExist) {
		return 0, nil
	} else if err != nil {
		return 0, err
	}
	defer file.Close()
	const tries = 4 // a read that meets a write may see half of it
	var slot [slotSize]byte
	for range tries {
		_, err := file.ReadAt(slot[:], int64(a.Slot)*slotSize)
		switch {
		case err != nil && !errors.Is(err, io.EOF):
			return 0, err
		case be.Uint64(slot[:]) != a.Owner:
			return 0, nil
		case be.Uint32(slot[16:]) == segment.Checksum(slot[:16]):
			return int64(be.Uint64(slot[8:])), nil
		}
	}
	return 0, nil
}
