package history

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"time"
)

// log is all that the history says of one partition.
type log struct {
	*Verdict
	Policy
	name    string
	deleted bool

	writes map[string]*write // by value
	latest map[string]*write // by client
	slots  map[int64]*slot   // by offset
	// ackedEnd is the offset after the highest that has been acknowledged.
	ackedEnd int64
	gaps     []gap
	finals   []Event
	// readBy has when each group first read each offset.
	readBy map[string]map[int64]time.Duration
}

// write is a record that was sent.
type write struct {
	key string
	// previous is the one that its client sent before it.
	previous *write
	sent     time.Duration
	// floor is the log's ackedEnd when it was sent.
	floor int64
	// offsets has every one at which it was seen.
	offsets []int64
}

// slot is the first record seen at an offset.
type slot struct {
	Record
	seen        string
	acked, read bool
}

// gap is offsets that one read passed over.
type gap struct {
	from, to int64
	read     string
}

func newLog(v *Verdict, e Event) *log {
	l := &log{
		Verdict: v, Policy: e.Policy, name: e.Log,
		writes: map[string]*write{}, latest: map[string]*write{}, slots: map[int64]*slot{},
		readBy: map[string]map[int64]time.Duration{},
	}
	for _, group := range l.Groups {
		l.readBy[group] = map[int64]time.Duration{}
	}
	return l
}

func (l *log) take(e Event) {
	switch e.Kind {
	case Deleted:
		l.deleted = true
	case Garbled:
		l.report(Corrupt, "%s from offset %d: %s (%s at %v)", l.name, e.Offset, e.Text, e.Client, e.At)
	case Sent:
		for _, r := range e.Records {
			w := &write{key: r.Key, previous: l.latest[e.Client], sent: e.At, floor: l.ackedEnd}
			l.writes[r.Value], l.latest[e.Client] = w, w
		}
	case Delivered, DeadLettered:
		how := fmt.Sprintf("%s, %s at %v", e.Kind, e.Client, e.At)
		for _, r := range e.Records {
			if e.Kind == Delivered || r.Value != "" {
				l.see(e, r, how)
			}
		}
	case Acked, Read, Final:
		how, next := fmt.Sprintf("%s, %s at %v", e.Kind, e.Client, e.At), e.Offset
		for _, r := range e.Records {
			l.see(e, r, how)
			switch {
			case e.Kind == Acked:
			case r.Offset < next:
				l.report(Reordered, "%s gave offset %d where %d was next (%s)", l.name, r.Offset, next, how)
			case r.Offset > next && e.Kind == Read:
				l.gaps = append(l.gaps, gap{next, r.Offset, how})
			}
			next = r.Offset + 1
		}
		if e.Kind == Final {
			l.finals = append(l.finals, e)
		}
	}
}

// see notes that a record was at an offset.
func (l *log) see(e Event, r Record, how string) {
	switch w := l.writes[r.Value]; {
	case !l.Plain():
	case w == nil || w.key != r.Key:
		l.report(Invented, "%s has %q=%q at offset %d (%s)", l.name, r.Key, r.Value, r.Offset, how)
	default:
		if !slices.Contains(w.offsets, r.Offset) {
			w.offsets = append(w.offsets, r.Offset)
		}
		if e.Kind == Acked {
			l.ackedEnd = max(l.ackedEnd, r.Offset+1)
		}
	}
	if times := l.readBy[e.Group]; times != nil && times[r.Offset] == 0 {
		times[r.Offset] = e.At
	}
	s := l.slots[r.Offset]
	if s == nil {
		s = &slot{Record: r, seen: how}
		l.slots[r.Offset] = s
	}
	if s.Value != r.Value {
		l.report(TwoValues, "offset %d of %s is %q (%s) and %q (%s)", r.Offset, l.name, s.Value, s.seen, r.Value, how)
		return
	}
	s.acked, s.read = s.acked || e.Kind == Acked, s.read || e.Kind == Read || e.Kind == Delivered
	if s.Batch == "" {
		s.Batch = r.Batch
	} else if r.Batch != "" && r.Batch != s.Batch {
		l.report(Diverged, "offset %d of %s is in batch %s, and in %s (%s)", r.Offset, l.name, s.Batch, r.Batch, how)
	}
}

func (l *log) judge() {
	if !l.Plain() {
		return
	}
	offsets := slices.Sorted(maps.Keys(l.slots))
	newest := map[string]int64{} // by key
	for _, offset := range offsets {
		newest[l.slots[offset].Key] = offset
	}
	replaced := func(s *slot) bool { return l.Compacted && newest[s.Key] > s.Offset }

	l.judgeWrites(offsets)
	for _, g := range l.gaps {
		for i, _ := slices.BinarySearch(offsets, g.from); offsets[i] < g.to; i++ {
			if !replaced(l.slots[offsets[i]]) {
				l.report(Skipped, "offset %d of %s (%s)", offsets[i], l.name, g.read)
			}
		}
	}
	if (l.deleted || l.cutShort) && len(l.finals) == 0 {
		return
	}
	if len(l.finals) == 0 {
		l.report(Trouble, "%s was not read at the end", l.name)
		return
	}
	for _, final := range l.finals {
		l.judgeFinal(final, offsets, replaced)
	}
	for _, group := range l.Groups {
		l.judgeGroup(group, offsets, replaced)
	}
}

// judgeWrites checks that each record is at one offset, after those that its client
// sent earlier and those that were acknowledged before it was sent.
func (l *log) judgeWrites(offsets []int64) {
	for _, offset := range offsets {
		s := l.slots[offset]
		w := l.writes[s.Value]
		if w == nil || len(w.offsets) == 0 {
			continue // reported as invented
		}
		if offset < w.floor {
			l.report(Reordered, "%q is at offset %d of %s, and was sent after %d was acknowledged", s.Value, offset, l.name, w.floor-1)
		}
		if len(w.offsets) > 1 && offset == slices.Max(w.offsets) {
			l.report(Duplicated, "%q is at offsets %v of %s", s.Value, w.offsets, l.name)
		}
		before := w.previous
		for before != nil && len(before.offsets) == 0 {
			before = before.previous
		}
		if before != nil && slices.Min(before.offsets) > offset {
			l.report(Reordered, "%q is at offset %d of %s, and its client's record before it at %v", s.Value, offset, l.name, before.offsets)
		}
	}
}

func (l *log) expired(w *write, at time.Duration) bool {
	return l.Retention > 0 && w != nil && at-w.sent >= l.Retention
}

// judgeFinal checks that one copy holds every record that the policy keeps.
func (l *log) judgeFinal(final Event, offsets []int64, replaced func(*slot) bool) {
	if first := l.finals[0]; first.End != final.End {
		l.report(Diverged, "%s ends at %d for %s, and at %d for %s", l.name, first.End, first.Client, final.End, final.Client)
	}
	held := make(map[int64]string, len(final.Records))
	for _, r := range final.Records {
		held[r.Offset] = r.Value
	}
	for _, offset := range offsets {
		s, class := l.slots[offset], Diverged
		value, present := held[offset]
		switch {
		case present && value == s.Value:
			continue
		case !present && (replaced(s) || offset < final.Offset && l.expired(l.writes[s.Value], final.At)):
			continue
		case s.acked:
			class = Lost
		case s.read:
			class = Truncated
		}
		l.report(class, "%s lacks %q at offset %d of %s (%s)", final.Client, s.Value, offset, l.name, s.seen)
	}
}

// judgeGroup checks that a group read each acknowledged record, unless it could have
// been cleaned up by the time that the group went past it.
func (l *log) judgeGroup(group string, offsets []int64, replaced func(*slot) bool) {
	passed := time.Duration(math.MaxInt64)
	for _, offset := range slices.Backward(offsets) {
		s := l.slots[offset]
		if at, read := l.readBy[group][offset]; read {
			passed = min(passed, at)
		} else if s.acked && !replaced(s) && !l.expired(l.writes[s.Value], min(passed, l.finals[0].At)) {
			l.report(Skipped, "group %s never read offset %d of %s", group, offset, l.name)
		}
	}
}
