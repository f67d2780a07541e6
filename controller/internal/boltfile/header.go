package boltfile

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"hash/fnv"
	"io"
)

// order is that of every number in a bbolt file.
var order = binary.NativeEndian

// A header is the start of page 0 or 1, which bbolt calls a meta page.
//
//	0   page id, flags, count, overflow    16 bytes, as on every page
//	16  magic, version, page size, flags   u32 each
//	32  root page, sequence                u64 each
//	48  freelist page, pages in use        u64 each
//	64  transaction id                     u64
//	72  FNV-1a of bytes 16 to 71           u64
type header [80]byte

const noFreelist = 1<<64 - 1

func (h *header) root() uint64     { return order.Uint64(h[32:]) }
func (h *header) freelist() uint64 { return order.Uint64(h[48:]) }
func (h *header) pages() uint64    { return order.Uint64(h[56:]) }
func (h *header) txid() uint64     { return order.Uint64(h[64:]) }

func (h *header) valid() bool {
	sum := fnv.New64a()
	_, _ = sum.Write(h[pageHeaderSize:72])
	return sum.Sum64() == order.Uint64(h[72:])
}

// correct undoes the change of any one byte, by trying them all against the checksum.
func (h *header) correct() {
	for at := pageHeaderSize; at < len(h); at++ {
		found := h[at]
		for value := range 256 {
			h[at] = byte(value)
			if h.valid() {
				return
			}
		}
		h[at] = found
	}
}

// forPage returns h as it is written to page 0 or 1.
func (h *header) forPage(id int) []byte {
	page := make([]byte, len(h))
	order.PutUint64(page, uint64(id))
	order.PutUint16(page[8:], metaPage)
	copy(page[pageHeaderSize:], h[pageHeaderSize:])
	return page
}

// newestHeader returns the header of the last commit, and whether both were valid.
//
// One that cannot be corrected is passed over. Either a power cut tore it, and its
// commit was never acknowledged, or the other is a copy of it: see [File.Write].
func newestHeader(file io.ReaderAt, pageSize int64) (newest header, sound bool, err error) {
	sound = true
	for id := range int64(2) {
		var h header
		if _, err := file.ReadAt(h[:], id*pageSize); err != nil {
			return newest, false, readError(err)
		}
		if !h.valid() {
			sound = false
			h.correct()
		}
		if h.valid() && (!newest.valid() || h.txid() > newest.txid()) {
			newest = h
		}
	}
	if !newest.valid() {
		return newest, false, fmt.Errorf("%w: neither header page can be read", ErrDamaged)
	}
	return newest, sound, nil
}

type readerWriterAt interface {
	io.ReaderAt
	io.WriterAt
}

// writeToBoth makes both header pages hold h. A page that has it already is not written,
// so a power cut can tear only the one that was of no use.
func (h *header) writeToBoth(file readerWriterAt, pageSize int64) error {
	for id := range 2 {
		var found header
		at, want := int64(id)*pageSize, h.forPage(id)
		if _, err := file.ReadAt(found[:], at); err == nil && bytes.Equal(found[pageHeaderSize:], want[pageHeaderSize:]) {
			continue
		}
		if _, err := file.WriteAt(want, at); err != nil {
			return err
		}
	}
	return nil
}
