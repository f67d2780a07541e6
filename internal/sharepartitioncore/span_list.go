package sharepartitioncore

import (
	"iter"
	"slices"
	"sort"
)

// A chunk has at most maxChunkSpans between events, and unless it is the last, at least minChunkSpans.
const minChunkSpans, maxChunkSpans = 64, 256

// A spanList holds a partition's spans in order, in chunks that each have a summary. A queue may have a
// hundred thousand jobs backing off, and an event opens only the chunks that concern it.
type spanList struct {
	chunks []chunk
}

type chunk struct {
	spans []span
	// dirty is set from a change of its spans until normalize, which renews the summary.
	dirty bool
	summary
}

func newSpanList(start int64) spanList {
	return spanList{chunks: []chunk{{spans: []span{{from: start, to: endless}}, dirty: true}}}
}

func (c *chunk) first() *span { return &c.spans[0] }
func (c *chunk) last() *span  { return &c.spans[len(c.spans)-1] }

func (l *spanList) first() *span { return l.chunks[0].first() }
func (l *spanList) last() *span  { return l.chunks[len(l.chunks)-1].last() }

func anyChunk(*chunk) bool { return true }

// find returns the indexes of the first span that ends after an offset, and of its chunk.
func (l *spanList) find(offset int64) (inList, inChunk int) {
	inList = sort.Search(len(l.chunks), func(i int) bool { return l.chunks[i].last().to > offset })
	spans := l.chunks[inList].spans
	return inList, sort.Search(len(spans), func(i int) bool { return spans[i].to > offset })
}

// at returns a copy of the first span that ends after an offset.
func (l *spanList) at(offset int64) span {
	c, i := l.find(offset)
	return l.chunks[c].spans[i]
}

// read yields the spans that end after an offset, of the chunks that may match. They must not be changed.
func (l *spanList) read(offset int64, matches func(*chunk) bool) iter.Seq[*span] {
	return func(yield func(*span) bool) {
		for n, i := l.find(offset); n < len(l.chunks); n, i = n+1, 0 {
			c := &l.chunks[n]
			if !c.dirty && !matches(c) {
				continue
			}
			for ; i < len(c.spans); i++ {
				if !yield(&c.spans[i]) {
					return
				}
			}
		}
	}
}

// edit calls change for each span of the chunks that may match.
func (l *spanList) edit(matches func(*chunk) bool, change func(*span)) {
	for n := range l.chunks {
		if c := &l.chunks[n]; c.dirty || matches(c) {
			c.dirty = true
			for i := range c.spans {
				change(&c.spans[i])
			}
		}
	}
}

// splitAt makes a span begin at an offset, unless that is below the start.
func (l *spanList) splitAt(offset int64) {
	n, i := l.find(offset)
	c := &l.chunks[n]
	if c.spans[i].from >= offset {
		return
	}
	c.dirty = true
	c.spans = slices.Insert(c.spans, i, c.spans[i])
	c.spans[i].to = offset
	c.spans[i+1].from = offset
}

// isolate returns a span with exactly the given offsets, which must all be in one. It may be changed in
// place, until the next split.
func (l *spanList) isolate(from, to int64) *span {
	l.splitAt(from)
	l.splitAt(to)
	n, i := l.find(from)
	l.chunks[n].dirty = true
	return &l.chunks[n].spans[i]
}

// editOffsets calls change for spans that hold exactly the given offsets, less any below the start.
func (l *spanList) editOffsets(from, to int64, change func(*span)) {
	for from = max(from, l.first().from); from < to; {
		s := l.isolate(from, min(l.at(from).to, to))
		change(s)
		from = s.to
	}
}

// normalize merges neighbours that are alike, drops what is finished at the start, and returns the total load.
func (l *spanList) normalize() (total load) {
	for n := 0; n < len(l.chunks); n++ {
		if l.chunks[n].dirty {
			n = l.rebuild(n)
		}
	}
	for n := range l.chunks {
		total.add(l.chunks[n].load)
	}
	return total
}

// rebuild replaces a chunk, and any neighbours that it has to take in. It returns the index of the last new one.
func (l *spanList) rebuild(n int) int {
	if n > 0 && l.chunks[n-1].last().state == l.chunks[n].first().state {
		n--
	}
	spans := appendMerged(l.chunks[n].spans[:0], l.chunks[n].spans, n == 0)
	end := n + 1
	for end < len(l.chunks) && (len(spans) < minChunkSpans || spans[len(spans)-1].state == l.chunks[end].first().state) {
		spans = appendMerged(spans, l.chunks[end].spans, n == 0)
		end++
	}
	clear(spans[len(spans):max(len(spans), len(l.chunks[n].spans))])
	wastesMemory := cap(spans) > 2*max(len(spans), minChunkSpans)
	if len(spans) <= maxChunkSpans && !wastesMemory {
		l.chunks = slices.Replace(l.chunks, n, end, chunk{spans: spans, summary: summarize(spans)})
		return n
	}
	pieces := make([]chunk, 1+len(spans)/maxChunkSpans)
	for i := range pieces {
		piece := slices.Clone(spans[i*len(spans)/len(pieces) : (i+1)*len(spans)/len(pieces)])
		pieces[i] = chunk{spans: piece, summary: summarize(piece)}
	}
	l.chunks = slices.Replace(l.chunks, n, end, pieces...)
	return n + len(pieces) - 1
}

// appendMerged appends spans, and merges each with the one before if they are alike. At the start of the
// list it leaves out those that are finished.
func appendMerged(kept, spans []span, atStart bool) []span {
	for _, s := range spans {
		switch last := len(kept) - 1; {
		case last < 0 && atStart && s.status == finished:
		case last >= 0 && kept[last].state == s.state:
			kept[last].to = s.to
			kept[last].write = max(kept[last].write, s.write)
		default:
			kept = append(kept, s)
		}
	}
	return kept
}
