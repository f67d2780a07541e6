package boltfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"syscall"
)

// The layout of bbolt's pages:
//
//	page            id u64, flags u16, count u16, overflow u32, elements, keys and values
//	branch element  position u32, key size u32, child page u64
//	leaf element    flags u32, position u32, key size u32, value size u32
//	bucket's value  root page u64, sequence u64, and a leaf page if the root is 0
//
// A position counts from its own element.
const (
	pageHeaderSize   = 16
	elementSize      = 16
	bucketHeaderSize = 16

	branchPage   = 0x01
	leafPage     = 0x02
	metaPage     = 0x04
	freelistPage = 0x10

	bucketElement = 0x01
	// longCount in a freelist's header means that its first element is the count.
	longCount = 0xffff
)

// A page is one page of the file with its overflow pages. Only the first is read at once; the rest
// is read on demand.
type page struct {
	id    uint64
	file  io.ReaderAt // nil in a bucket's inline page
	start int64       // its position in the file
	size  int64       // with the overflow pages
	head  []byte      // the first bytes
}

// An element is one key of a page, with a child if the page is a branch, or a value if it is a
// leaf.
type element struct {
	key      []byte
	child    uint64
	isBucket bool
	// valuePosition is from the start of the page.
	valuePosition, valueSize int64
}

func (p *page) flags() uint16 { return order.Uint16(p.head[8:]) }
func (p *page) count() int64  { return int64(order.Uint16(p.head[10:])) }

func (p *page) damaged(what string) error {
	return fmt.Errorf("%w: page %d %s", ErrDamaged, p.id, what)
}

// readError classifies an unreadable sector, or a file that ends too soon, as damage.
func readError(err error) error {
	if errors.Is(err, io.EOF) || errors.Is(err, syscall.EIO) {
		return fmt.Errorf("%w: a page cannot be read: %w", ErrDamaged, err)
	}
	return err
}

func (p *page) read(at, size int64) ([]byte, error) {
	if at+size > p.size {
		return nil, p.damaged("holds more than it has room for")
	}
	if at+size <= int64(len(p.head)) {
		return p.head[at : at+size], nil
	}
	data := make([]byte, size)
	_, err := p.file.ReadAt(data, p.start+at)
	return data, readError(err)
}

// elements parses and verifies the elements of a branch or leaf. It also returns how many bytes of
// the page they use.
func (p *page) elements() (all []element, used int64, err error) {
	if p.flags() != branchPage && p.flags() != leafPage {
		return nil, 0, p.damaged("is neither a branch nor a leaf")
	}
	if p.count() == 0 {
		return nil, pageHeaderSize, p.checkEmpty()
	}
	table, err := p.read(pageHeaderSize, p.count()*elementSize)
	if err != nil {
		return nil, 0, err
	}
	all = make([]element, p.count())
	used = pageHeaderSize + int64(len(table))
	for i := range all {
		e := &all[i]
		raw := table[i*elementSize:]
		if p.flags() == leafPage {
			e.isBucket = order.Uint32(raw)&bucketElement != 0
			e.valueSize = int64(order.Uint32(raw[12:]))
			raw = raw[4:]
		} else {
			e.child = order.Uint64(raw[8:])
		}
		position, keySize := int64(order.Uint32(raw)), int64(order.Uint32(raw[4:]))
		if pageHeaderSize+int64(i)*elementSize+position != used || keySize == 0 {
			return nil, 0, p.damaged("has an element out of place")
		}
		if e.key, err = p.read(used, keySize); err != nil {
			return nil, 0, err
		}
		if i > 0 && bytes.Compare(all[i-1].key, e.key) >= 0 {
			return nil, 0, p.damaged("has keys out of order")
		}
		e.valuePosition = used + keySize
		used = e.valuePosition + e.valueSize
	}
	return all, used, nil
}

// checkEmpty verifies a page whose count is zero. bbolt pads an empty leaf with zeros, so if a
// first element follows, the count has been damaged.
func (p *page) checkEmpty() error {
	rest := p.head[pageHeaderSize:]
	if p.flags() != leafPage || len(rest) >= elementSize && order.Uint32(rest[4:]) != 0 && order.Uint32(rest[8:]) != 0 {
		return p.damaged("has lost its count")
	}
	return nil
}

// freeIDs returns the pages that a freelist names.
func (p *page) freeIDs() ([]uint64, error) {
	if p.flags() != freelistPage {
		return nil, p.damaged("is not the freelist")
	}
	at := int64(pageHeaderSize)
	count := p.count()
	if count == longCount {
		count = int64(min(order.Uint64(p.head[at:]), uint64(p.size)))
		at += 8
	}
	data, err := p.read(at, 8*count)
	if err != nil {
		return nil, err
	}
	ids := make([]uint64, count)
	for i := range ids {
		ids[i] = order.Uint64(data[8*i:])
	}
	return ids, nil
}
