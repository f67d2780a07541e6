package sharestatecore

import (
	"math"
	"slices"
	"sort"
)

// A page has at most maxPageRanges, and unless it is the last, at least minPageRanges.
const minPageRanges, maxPageRanges = 64, 256

// A rangeList holds ranges that ascend without overlap, in pages. It is never changed in place: a merge
// returns a list that shares the pages which it did not touch, so a small write to a large state is cheap.
type rangeList struct {
	pages []page
	// count is the number of ranges, and completed that of the offsets whose state is final.
	count     int
	completed int64
}

type page struct {
	ranges    []Range
	completed int64
}

func (l rangeList) all() []Range {
	if l.count == 0 {
		return nil
	}
	ranges := make([]Range, 0, l.count)
	for _, p := range l.pages {
		ranges = append(ranges, p.ranges...)
	}
	return ranges
}

// last returns the last range of a list that is not empty.
func (l rangeList) last() Range {
	ranges := l.pages[len(l.pages)-1].ranges
	return ranges[len(ranges)-1]
}

// merge returns the list with written ranges laid over it, and without the offsets below start.
func (l rangeList) merge(written []Range, start int64) rangeList {
	written = disjoint(written)
	b := listBuilder{list: rangeList{pages: make([]page, 0, len(l.pages)+1)}}
	for i, p := range l.pages {
		if i == len(l.pages)-1 {
			break
		}
		end := l.pages[i+1].ranges[0].First
		if start <= p.ranges[0].First && (len(written) == 0 || written[0].First >= end) {
			b.addPage(p)
		} else {
			b.addRanges(overlayBelow(p.ranges, written, start, end))
			written = skipBelow(written, end)
		}
		start = max(start, end)
	}
	var last []Range
	if len(l.pages) > 0 {
		last = l.pages[len(l.pages)-1].ranges
	}
	b.addRanges(overlayBelow(last, written, start, math.MaxInt64))
	b.flush()
	return b.list
}

// overlayBelow is overlay for the offsets from one to just below another, which the page's all are.
func overlayBelow(page, written []Range, from, end int64) []Range {
	if from >= end {
		return nil
	}
	n := sort.Search(len(written), func(i int) bool { return written[i].First >= end })
	merged := overlay(page, written[:n], from)
	// Only the last written range can reach beyond the end.
	merged = slices.DeleteFunc(merged, func(r Range) bool { return r.First >= end })
	if last := len(merged) - 1; last >= 0 {
		merged[last].Last = min(merged[last].Last, end-1)
	}
	return merged
}

// A listBuilder makes a list from ranges and whole pages, in order.
type listBuilder struct {
	list rangeList
	// open has the ranges that are not in a page yet.
	open []Range
}

// addRanges takes ownership of its argument.
func (b *listBuilder) addRanges(ranges []Range) {
	if len(ranges) == 0 {
		return
	}
	if len(b.open) == 0 && b.list.count > 0 && joins(b.list.last(), ranges[0]) {
		b.reopenLastPage()
	}
	if len(b.open) == 0 {
		b.open = ranges
		return
	}
	for _, r := range ranges {
		b.open = appendJoined(b.open, r)
	}
}

func (b *listBuilder) addPage(p page) {
	if n := len(b.open); n > 0 && (n < minPageRanges || joins(b.open[n-1], p.ranges[0])) {
		b.addRanges(p.ranges)
		return
	}
	b.flush()
	b.appendPage(p)
}

func (b *listBuilder) appendPage(p page) {
	b.list.pages = append(b.list.pages, p)
	b.list.count += len(p.ranges)
	b.list.completed += p.completed
}

func (b *listBuilder) reopenLastPage() {
	last := len(b.list.pages) - 1
	p := b.list.pages[last]
	b.list.pages = b.list.pages[:last]
	b.list.count -= len(p.ranges)
	b.list.completed -= p.completed
	b.open = slices.Clone(p.ranges)
}

// flush divides the open ranges evenly among as few pages as will hold them.
func (b *listBuilder) flush() {
	pages := (len(b.open) + maxPageRanges - 1) / maxPageRanges
	for i := range pages {
		p := page{ranges: slices.Clone(b.open[i*len(b.open)/pages : (i+1)*len(b.open)/pages])}
		for _, r := range p.ranges {
			if r.State.Final() {
				p.completed += r.Last - r.First + 1
			}
		}
		b.appendPage(p)
	}
	b.open = nil
}
