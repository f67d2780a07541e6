package boltfile

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"hash/fnv"
	"io"
)

// order is the byte order of every number in a bbolt file.
var order = binary.NativeEndian

// A meta is the start of page 0 or 1, bbolt's meta pages. It describes one commit.
//
//	0   page id, flags, count, overflow    16 bytes, as on every page
//	16  magic, version, page size, flags   u32 each
//	32  root page, sequence                u64 each
//	48  freelist page, pages in use        u64 each
//	64  transaction id                     u64
//	72  FNV-1a of bytes 16 to 71           u64
type meta [80]byte

const noFreelist = 1<<64 - 1

func (m *meta) root() uint64      { return order.Uint64(m[32:]) }
func (m *meta) freelist() uint64  { return order.Uint64(m[48:]) }
func (m *meta) pageCount() uint64 { return order.Uint64(m[56:]) }
func (m *meta) txid() uint64      { return order.Uint64(m[64:]) }

func (m *meta) valid() bool {
	sum := fnv.New64a()
	_, _ = sum.Write(m[pageHeaderSize:72])
	return sum.Sum64() == order.Uint64(m[72:])
}

// repairOneByte repairs damage to any one byte, by trying every value at every position against the
// checksum. If none fits, it leaves m as it was.
func (m *meta) repairOneByte() {
	for at := pageHeaderSize; at < len(m); at++ {
		found := m[at]
		for value := range 256 {
			m[at] = byte(value)
			if m.valid() {
				return
			}
		}
		m[at] = found
	}
}

// forPage returns m as it is written to page 0 or 1.
func (m *meta) forPage(id int) []byte {
	page := make([]byte, len(m))
	order.PutUint64(page, uint64(id))
	order.PutUint16(page[8:], metaPage)
	copy(page[pageHeaderSize:], m[pageHeaderSize:])
	return page
}

// newestMeta returns the meta page of the last commit, and whether both meta pages were valid.
//
// One that cannot be repaired is ignored. Either a power cut tore it, and its commit was never
// acknowledged, or the other is a copy of it: see [File.Write].
func newestMeta(file io.ReaderAt, pageSize int64) (newest meta, bothValid bool, err error) {
	bothValid = true
	for id := range int64(2) {
		var m meta
		if _, err := file.ReadAt(m[:], id*pageSize); err != nil {
			return newest, false, readError(err)
		}
		if !m.valid() {
			bothValid = false
			m.repairOneByte()
		}
		if m.valid() && (!newest.valid() || m.txid() > newest.txid()) {
			newest = m
		}
	}
	if !newest.valid() {
		return newest, false, fmt.Errorf("%w: neither header page can be read", ErrDamaged)
	}
	return newest, bothValid, nil
}

type readerWriterAt interface {
	io.ReaderAt
	io.WriterAt
}

// writeToBoth makes both meta pages hold m. A page that holds it already is not written, so a power
// cut can tear only the one that was stale or damaged.
func (m *meta) writeToBoth(file readerWriterAt, pageSize int64) error {
	for id := range 2 {
		var found meta
		at := int64(id) * pageSize
		want := m.forPage(id)
		if _, err := file.ReadAt(found[:], at); err == nil && bytes.Equal(found[pageHeaderSize:], want[pageHeaderSize:]) {
			continue
		}
		if _, err := file.WriteAt(want, at); err != nil {
			return err
		}
	}
	return nil
}
