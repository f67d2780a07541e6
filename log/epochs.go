package log

import (
	"fmt"
	"slices"
	"sort"
	"strings"
)

// noEpoch is the leader epoch of a batch that no leader wrote.
const noEpoch int32 = -1

type epochStart struct {
	epoch  int32
	offset int64
}

// epochs says where each leader epoch's batches begin (KIP-101). Both fields rise.
// It holds only epochs that have batches, so the batches alone can restore it.
type epochs []epochStart

func (e epochs) last() int32 {
	if len(e) == 0 {
		return noEpoch
	}
	return e[len(e)-1].epoch
}

func (e *epochs) note(epoch int32, offset int64) {
	if epoch > e.last() {
		*e = append(*e, epochStart{epoch, offset})
	}
}

// upTo returns how many epochs begin at or before an offset.
func (e epochs) upTo(offset int64) int {
	return sort.Search(len(e), func(i int) bool { return e[i].offset > offset })
}

// at returns the epoch in which an offset was written.
func (e epochs) at(offset int64) int32 {
	if n := len(e); n == 0 || e[n-1].offset <= offset {
		return e.last()
	}
	return e[:e.upTo(offset)].last()
}

// attested is a table that was kept apart from the batches, and so can show that the
// epoch in one is damaged. It speaks for the offsets in its span.
type attested struct {
	epochs
	Span
}

func (a *attested) covers(offset int64) bool { return a.From <= offset && offset < a.To }

// within returns the table of the offsets from start to just below end.
func (e epochs) within(start, end int64) epochs {
	if start >= end {
		return nil
	}
	kept := slices.Clone(e[max(e.upTo(start)-1, 0):e.upTo(end-1)])
	if len(kept) > 0 {
		kept[0].offset = max(kept[0].offset, start)
	}
	return kept
}

// encode returns Kafka's leader-epoch-checkpoint: a version, a count and the pairs.
func (e epochs) encode() []byte {
	text := fmt.Appendf(nil, "0\n%d\n", len(e))
	for _, s := range e {
		text = fmt.Appendf(text, "%d %d\n", s.epoch, s.offset)
	}
	return text
}

func decodeEpochs(text []byte) (e epochs, ok bool) {
	lines := strings.Split(string(text), "\n")
	for _, line := range lines[min(2, len(lines)-1) : len(lines)-1] {
		var s epochStart
		if _, err := fmt.Sscanf(line, "%d %d", &s.epoch, &s.offset); err != nil || s.offset < 0 || len(e) > 0 && s.offset < e[len(e)-1].offset {
			return nil, false
		}
		e.note(s.epoch, s.offset)
	}
	return e, string(e.encode()) == string(text)
}

// LastEpoch returns the leader epoch of the last batch, or -1 if it has none or
// the log is empty.
func (l *Log) LastEpoch() int32 {
	l.catchUp()
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.epochs.last()
}

// EpochAt returns the leader epoch in which an offset was written, or -1.
func (l *Log) EpochAt(offset int64) int32 {
	l.catchUp()
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.epochs.at(offset)
}

// EndOfEpoch returns the log's largest epoch that is not above the given one, or
// the given one if there is none (KIP-279). The offset is where the next larger
// epoch begins, or else the end of the log.
func (l *Log) EndOfEpoch(epoch int32) (found int32, end int64) {
	l.catchUp()
	l.mu.Lock()
	defer l.mu.Unlock()
	found, end = epoch, l.active().Next
	n := sort.Search(len(l.epochs), func(i int) bool { return l.epochs[i].epoch > epoch })
	if n > 0 {
		found = l.epochs[n-1].epoch
	}
	if n < len(l.epochs) {
		end = l.epochs[n].offset
	}
	return found, end
}
