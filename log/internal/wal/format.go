package wal

import (
	"encoding/binary"
	"strconv"

	"github.com/brokerkit/brokerkit/log/internal/segment"
)

const (
	// DirName is the name of the write-ahead log's directory, within its pool's.
	DirName = "pool.wal"
	// LockName is the name of the lock file in that directory.
	LockName = ".lock"

	// blockSize is the unit of every write. It is a multiple of every common sector size, as direct
	// I/O requires.
	blockSize       = 4096
	frameHeaderSize = 32
	rowSize         = 36
)

var be = binary.BigEndian

func fileName(index int) string { return strconv.Itoa(index) + ".wal" }

// Attachment ties one log to one write-ahead log. It is stored in the log's checkpoint, so its
// fields, in this order, are part of that format. The zero value is no attachment.
type Attachment struct {
	// WAL is the identity of the write-ahead log, drawn at random when its files are created.
	WAL uint64
	// Owner marks the log's entries. No two attachments have the same one.
	Owner uint64
	// Slot is the log's place in the file of acknowledged offsets.
	Slot uint32
}

// Exists reports whether a is not the zero value.
func (a Attachment) Exists() bool { return a != Attachment{} }

// Entry is whole batches that were written to the end of one segment.
type Entry struct {
	Owner uint64
	// End is the place in the segment at which the batches end.
	End  segment.OffsetPosition
	Data []byte
}

// Position returns the place in the segment at which the batches begin.
func (e Entry) Position() int64 { return e.End.Position - int64(len(e.Data)) }

// fileHeader begins each file. Its fields, in this order, are the format.
type fileHeader struct {
	WAL uint64
	// Generation rises by one with each use of either file, so the older file has the lower.
	Generation uint64
	Salt       uint64
	// Length is one that the file durably has, so a shorter file has been cut. It is brought up to
	// date with the frame after the one that made the file grow.
	Length int64
}

func (h fileHeader) Plausible() bool { return h.WAL != 0 }

func (fileHeader) FrameFormat() uint16 { return segment.FormatWithWAL }

type frameHeader struct {
	salt             uint64
	position, length int64
	entries          int
	tableSum         uint32
}

func (h frameHeader) end() int64 { return h.position + h.length }

func (h frameHeader) tableSize() int { return h.entries * rowSize }

func (h frameHeader) put(dst []byte) {
	be.PutUint64(dst, h.salt)
	be.PutUint64(dst[8:], uint64(h.position))
	be.PutUint32(dst[16:], uint32(h.length))
	be.PutUint32(dst[20:], uint32(h.entries))
	be.PutUint32(dst[24:], h.tableSum)
	be.PutUint32(dst[28:], segment.Checksum(dst[:28]))
}

// parseFrameHeader reports false unless src begins with an intact header that has the salt.
func parseFrameHeader(src []byte, salt uint64) (frameHeader, bool) {
	if be.Uint64(src) != salt || be.Uint32(src[28:]) != segment.Checksum(src[:28]) {
		return frameHeader{}, false
	}
	h := frameHeader{
		salt:     salt,
		position: int64(be.Uint64(src[8:])),
		length:   int64(be.Uint32(src[16:])),
		entries:  int(be.Uint32(src[20:])),
		tableSum: be.Uint32(src[24:]),
	}
	fits := h.length <= maxFrameBytes && int64(h.entries) <= h.length/rowSize && int64(frameLength(h.entries, 0)) <= h.length
	return h, fits
}

// frameLength returns the length of a frame whose entries have that many bytes together.
func frameLength(entries, dataBytes int) int {
	used := 2*(frameHeaderSize+entries*rowSize) + dataBytes
	return (used + blockSize - 1) / blockSize * blockSize
}

func putRow(dst []byte, e Entry) {
	be.PutUint64(dst, e.Owner)
	be.PutUint64(dst[8:], uint64(e.End.Base))
	be.PutUint64(dst[16:], uint64(e.End.Offset))
	be.PutUint32(dst[24:], uint32(e.Position()))
	be.PutUint32(dst[28:], uint32(len(e.Data)))
	be.PutUint32(dst[32:], segment.Checksum(e.Data))
}

// parseRow returns an entry without its bytes, and their length and checksum.
func parseRow(src []byte) (e Entry, length int64, sum uint32) {
	length = int64(be.Uint32(src[28:]))
	e.Owner = be.Uint64(src)
	e.End.Base = int64(be.Uint64(src[8:]))
	e.End.Offset = int64(be.Uint64(src[16:]))
	e.End.Position = int64(be.Uint32(src[24:])) + length
	return e, length, be.Uint32(src[32:])
}

// encodeFrame fills a frame, whose length must be the one that frameLength gives for the entries.
func encodeFrame(frame []byte, salt uint64, position int64, entries []Entry) {
	h := frameHeader{salt: salt, position: position, length: int64(len(frame)), entries: len(entries)}
	table := frame[frameHeaderSize:][:h.tableSize()]
	used := frameHeaderSize + len(table)
	for i, e := range entries {
		putRow(table[i*rowSize:], e)
		used += copy(frame[used:], e.Data)
	}
	h.tableSum = segment.Checksum(table)
	h.put(frame)

	secondHeader := len(frame) - frameHeaderSize
	secondTable := secondHeader - len(table)
	clear(frame[used:secondTable])
	copy(frame[secondTable:], table)
	copy(frame[secondHeader:], frame[:frameHeaderSize])
}
