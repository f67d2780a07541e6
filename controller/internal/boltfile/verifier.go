package boltfile

import (
	"bytes"
	"fmt"
	"io"
	"sort"
)

// A Visitor checks what a file holds. It is called once for each bucket with a nil key,
// and then for each of its keys in order. It may not keep its arguments.
type Visitor func(bucket string, key, value []byte) error

// A Range is the keys from First to Last, both included.
type Range struct{ First, Last []byte }

// Keys is what one transaction uses: ranges of one bucket, sorted and not overlapping.
type Keys struct {
	Bucket string
	Ranges []Range
}

// A verifier walks the B+trees of one commit and checks their pages. It covers the bucket that keys
// names, or every bucket if it names none. With a visitor it checks every page there. Without one,
// it checks only the pages that bbolt would read to reach the keys.
type verifier struct {
	file     io.ReaderAt
	pageSize int64
	meta     meta
	visit    Visitor
	keys     Keys
	// neighbours has it check the pages beside those that hold the keys too, as a write needs.
	neighbours bool

	seen map[uint64]bool // the pages met so far, since none may be used twice
}

// A subtree is what a page's parent requires of the page and its descendants.
type subtree struct {
	// bucket is empty in the tree of buckets.
	bucket string
	// first is its first key, or nil at a root. Every key is below limit, unless that is nil.
	first, limit []byte
	// ranges are the verifier's key ranges that overlap it.
	ranges []Range
}

// checkFile checks every page, and that each is used exactly once.
func (v *verifier) checkFile() error {
	if err := v.checkTree(); err != nil || v.meta.freelist() == noFreelist {
		return err
	}
	freelist, err := v.readPage(v.meta.freelist())
	if err != nil {
		return err
	}
	free, err := freelist.freeIDs()
	if err != nil {
		return err
	}
	for _, id := range free {
		if err := v.markUsed(id); err != nil {
			return err
		}
	}
	if lost := v.meta.pageCount() - 2 - uint64(len(v.seen)); lost != 0 {
		return fmt.Errorf("%w: %d pages are neither in use nor free", ErrDamaged, lost)
	}
	return nil
}

// checkTree checks the pages that can be reached from the root, but not the freelist.
func (v *verifier) checkTree() error {
	v.seen = map[uint64]bool{}
	return v.checkSubtree(v.meta.root(), subtree{})
}

// markUsed notes a use of a page, and fails if the id is out of range or already used.
func (v *verifier) markUsed(id uint64) error {
	if id < 2 || id >= v.meta.pageCount() || v.seen[id] {
		return fmt.Errorf("%w: page %d is out of range, or is used twice", ErrDamaged, id)
	}
	v.seen[id] = true
	return nil
}

// readPage reads a page, checks its id, and marks it and its overflow pages as used.
func (v *verifier) readPage(id uint64) (*page, error) {
	if err := v.markUsed(id); err != nil {
		return nil, err
	}
	p := &page{id: id, file: v.file, start: int64(id) * v.pageSize, head: make([]byte, v.pageSize)}
	if _, err := v.file.ReadAt(p.head, p.start); err != nil {
		return nil, readError(err)
	}
	if order.Uint64(p.head) != id {
		return nil, p.damaged("has another's id")
	}
	overflow := uint64(order.Uint32(p.head[12:]))
	for i := range overflow {
		if err := v.markUsed(id + 1 + i); err != nil {
			return nil, err
		}
	}
	p.size = int64(1+overflow) * v.pageSize
	return p, nil
}

// checkSubtree checks a page against what its parent requires, and then what lies below it.
func (v *verifier) checkSubtree(id uint64, s subtree) error {
	p, err := v.readPage(id)
	if err != nil {
		return err
	}
	all, used, err := p.elements()
	switch {
	case err != nil:
		return err
	case used > p.size || used <= p.size-v.pageSize:
		return p.damaged("has the wrong length")
	case s.first != nil && (len(all) == 0 || !bytes.Equal(all[0].key, s.first)):
		return p.damaged("does not begin with the key that its parent has")
	case s.limit != nil && bytes.Compare(all[len(all)-1].key, s.limit) >= 0:
		return p.damaged("has a key that belongs to the next")
	case p.flags() == leafPage:
		return v.checkLeaf(p, all, s.bucket)
	}
	return v.checkBranch(all, s)
}

func (v *verifier) checkBranch(all []element, s subtree) error {
	for i, e := range all {
		child := subtree{bucket: s.bucket, first: e.key, limit: s.limit, ranges: rangesOf(s.ranges, all, i, i)}
		if i+1 < len(all) {
			child.limit = all[i+1].key
		}
		// A cursor may step into a neighbour, and a delete may merge with one. Within a
		// neighbour, only its edges are reached.
		near := len(rangesOf(s.ranges, all, i-1, i+1)) > 0
		edge := len(s.ranges) == 0 && (i == 0 || i == len(all)-1)
		needed := len(child.ranges) > 0 || v.neighbours && (near || edge)
		if v.visit == nil && s.bucket != "" && !needed {
			continue
		}
		if err := v.checkSubtree(e.child, child); err != nil {
			return err
		}
	}
	return nil
}

// rangesOf returns the ranges that lead to a branch's children from first to last.
func rangesOf(ranges []Range, children []element, first, last int) []Range {
	if first > 0 {
		ranges = ranges[sort.Search(len(ranges), func(i int) bool { return bytes.Compare(ranges[i].Last, children[first].key) >= 0 }):]
	}
	if last+1 < len(children) {
		ranges = ranges[:sort.Search(len(ranges), func(i int) bool { return bytes.Compare(ranges[i].First, children[last+1].key) >= 0 })]
	}
	return ranges
}

func (v *verifier) checkLeaf(p *page, all []element, bucket string) error {
	for _, e := range all {
		if e.isBucket != (bucket == "") {
			return p.damaged("has a bucket in place of a value, or the reverse")
		}
		if !e.isBucket && v.visit == nil {
			continue
		}
		value, err := p.read(e.valuePosition, e.valueSize)
		if err != nil {
			return err
		}
		if e.isBucket {
			err = v.checkBucket(p, string(e.key), value)
		} else {
			err = v.visit(bucket, e.key, value)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// checkBucket checks the bucket that value describes, which has a root page or an inline leaf.
func (v *verifier) checkBucket(parent *page, name string, value []byte) error {
	if v.keys.Bucket != "" && v.keys.Bucket != name {
		return nil
	}
	if v.visit != nil {
		if err := v.visit(name, nil, nil); err != nil {
			return err
		}
	}
	switch {
	case len(value) == bucketHeaderSize:
		return v.checkSubtree(order.Uint64(value), subtree{bucket: name, ranges: v.keys.Ranges})
	case len(value) < bucketHeaderSize+pageHeaderSize || order.Uint64(value) != 0:
		return parent.damaged("has a bucket of the wrong length")
	}
	inline := &page{id: parent.id, head: value[bucketHeaderSize:], size: int64(len(value) - bucketHeaderSize)}
	all, used, err := inline.elements()
	if err != nil {
		return err
	}
	if inline.flags() != leafPage || used != inline.size || order.Uint64(inline.head) != 0 {
		return parent.damaged("has a malformed bucket")
	}
	return v.checkLeaf(inline, all, name)
}
