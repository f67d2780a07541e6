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

// Keys is what one transaction uses: ranges of one bucket, in order and apart.
type Keys struct {
	Bucket string
	Ranges []Range
}

// A walk checks the pages of one commit, in the bucket that its keys name or else in all.
// Without a visitor, it checks only those that bbolt would read to reach the keys.
type walk struct {
	file     io.ReaderAt
	pageSize int64
	header   header
	visit    Visitor
	keys     Keys
	// neighbours has it check the pages beside those that hold the keys too, as a write needs.
	neighbours bool

	seen map[uint64]bool
}

// A subtree is what a page's parent says of it.
type subtree struct {
	// bucket is empty in the tree of buckets.
	bucket string
	// first is its first key, or nil at a root. Every key is below limit, unless that is nil.
	first, limit []byte
	// ranges are those of the walk's that it may hold.
	ranges []Range
}

// all checks every page, and that each is used exactly once.
func (w *walk) all() error {
	if err := w.tree(); err != nil || w.header.freelist() == noFreelist {
		return err
	}
	freelist, err := w.load(w.header.freelist())
	if err != nil {
		return err
	}
	free, err := freelist.freeIDs()
	if err != nil {
		return err
	}
	for _, id := range free {
		if err := w.mark(id); err != nil {
			return err
		}
	}
	if lost := w.header.pages() - 2 - uint64(len(w.seen)); lost != 0 {
		return fmt.Errorf("%w: %d pages are neither in use nor free", ErrDamaged, lost)
	}
	return nil
}

func (w *walk) tree() error {
	w.seen = map[uint64]bool{}
	return w.descend(w.header.root(), subtree{})
}

func (w *walk) mark(id uint64) error {
	if id < 2 || id >= w.header.pages() || w.seen[id] {
		return fmt.Errorf("%w: page %d is out of range, or is used twice", ErrDamaged, id)
	}
	w.seen[id] = true
	return nil
}

func (w *walk) load(id uint64) (*page, error) {
	if err := w.mark(id); err != nil {
		return nil, err
	}
	p := &page{id: id, file: w.file, start: int64(id) * w.pageSize, head: make([]byte, w.pageSize)}
	if _, err := w.file.ReadAt(p.head, p.start); err != nil {
		return nil, readError(err)
	}
	if order.Uint64(p.head) != id {
		return nil, p.damaged("has another's id")
	}
	overflow := uint64(order.Uint32(p.head[12:]))
	for i := range overflow {
		if err := w.mark(id + 1 + i); err != nil {
			return nil, err
		}
	}
	p.size = int64(1+overflow) * w.pageSize
	return p, nil
}

func (w *walk) descend(id uint64, s subtree) error {
	p, err := w.load(id)
	if err != nil {
		return err
	}
	all, used, err := p.elements()
	switch {
	case err != nil:
		return err
	case used > p.size || used <= p.size-w.pageSize:
		return p.damaged("has the wrong length")
	case s.first != nil && (len(all) == 0 || !bytes.Equal(all[0].key, s.first)):
		return p.damaged("does not begin with the key that its parent has")
	case s.limit != nil && bytes.Compare(all[len(all)-1].key, s.limit) >= 0:
		return p.damaged("has a key that belongs to the next")
	case p.flags() == leafPage:
		return w.leaf(p, all, s.bucket)
	}
	return w.branch(all, s)
}

func (w *walk) branch(all []element, s subtree) error {
	for i, e := range all {
		child := subtree{bucket: s.bucket, first: e.key, limit: s.limit, ranges: rangesOf(s.ranges, all, i, i)}
		if i+1 < len(all) {
			child.limit = all[i+1].key
		}
		// A cursor may step into a neighbour, and a delete may merge with one. Within a
		// neighbour, only its edges are reached.
		near := len(rangesOf(s.ranges, all, i-1, i+1)) > 0
		edge := len(s.ranges) == 0 && (i == 0 || i == len(all)-1)
		needed := len(child.ranges) > 0 || w.neighbours && (near || edge)
		if w.visit == nil && s.bucket != "" && !needed {
			continue
		}
		if err := w.descend(e.child, child); err != nil {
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

func (w *walk) leaf(p *page, all []element, bucket string) error {
	for _, e := range all {
		if e.bucket != (bucket == "") {
			return p.damaged("has a bucket in place of a value, or the reverse")
		}
		if !e.bucket && w.visit == nil {
			continue
		}
		value, err := p.read(e.valueAt, e.valueSize)
		if err != nil {
			return err
		}
		if e.bucket {
			err = w.bucket(p, string(e.key), value)
		} else {
			err = w.visit(bucket, e.key, value)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (w *walk) bucket(parent *page, name string, value []byte) error {
	if w.keys.Bucket != "" && w.keys.Bucket != name {
		return nil
	}
	if w.visit != nil {
		if err := w.visit(name, nil, nil); err != nil {
			return err
		}
	}
	switch {
	case len(value) == bucketHeaderSize:
		return w.descend(order.Uint64(value), subtree{bucket: name, ranges: w.keys.Ranges})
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
	return w.leaf(inline, all, name)
}
