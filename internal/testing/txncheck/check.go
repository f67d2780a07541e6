package txncheck

import (
	"cmp"
	"fmt"
	"slices"
)

// Class is a kind of anomaly.
type Class string

// The classes.
const (
	AbortedRead  Class = "an aborted record was read"
	Torn         Class = "a transaction is torn"
	LostWrite    Class = "a committed write is lost"
	OffsetsApart Class = "offsets are apart from their output"
	Stuck        Class = "a transaction stays open"
	Misplaced    Class = "a record is duplicated, or was written by nobody"
)

// An Anomaly is one broken promise.
type Anomaly struct {
	Class  Class
	Detail string
}

func (a Anomaly) String() string { return string(a.Class) + ": " + a.Detail }

type checker struct {
	History
	writers map[Write]*Transaction
	finals  map[string]Final // by log
	// placed has the offset of each record in the finals.
	placed  map[Write]int64
	visible map[*Transaction]bool
	found   []Anomaly
}

// Check returns the anomalies of a history, in the same order every time.
func Check(h History) []Anomaly {
	c := &checker{
		History: h, writers: map[Write]*Transaction{}, finals: map[string]Final{},
		placed: map[Write]int64{}, visible: map[*Transaction]bool{},
	}
	for _, t := range h.Transactions {
		for _, w := range t.Writes {
			c.writers[w] = t
		}
	}
	c.checkAllEnded()
	if len(c.found) > 0 {
		return c.found // whatever lies behind an open transaction would seem lost
	}
	for _, f := range h.Finals {
		c.takeFinal(f)
	}
	for _, t := range h.Transactions {
		c.checkTransaction(t)
	}
	for _, r := range h.Reads {
		c.checkRead(r)
	}
	c.checkOffsets()
	return c.found
}

func (c *checker) report(class Class, format string, args ...any) {
	c.found = append(c.found, Anomaly{class, fmt.Sprintf(format, args...)})
}

func (c *checker) checkAllEnded() {
	for _, f := range c.Finals {
		if f.To < f.HighWatermark {
			c.report(Stuck, "the last stable offset of %s sticks at %d, below the high watermark %d", f.Log, f.To, f.HighWatermark)
		}
	}
	for _, o := range c.FinalOffsets {
		if o.Unstable {
			c.report(Stuck, "the offset of group %s in %s is never stable", o.Group, o.Log)
		}
	}
}

func (c *checker) takeFinal(f Final) {
	c.finals[f.Log] = f
	for _, r := range f.Records {
		w := Write{f.Log, r.Value}
		t := c.writers[w]
		if t == nil {
			c.report(Misplaced, "nobody wrote %q, at offset %d of %s", r.Value, r.Offset, f.Log)
			continue
		}
		if first, repeated := c.placed[w]; repeated {
			c.report(Misplaced, "%q is at offsets %d and %d of %s", r.Value, first, r.Offset, f.Log)
		}
		c.placed[w] = r.Offset
		c.visible[t] = true
	}
}

func (c *checker) checkTransaction(t *Transaction) {
	var present, absent []Write
	for _, w := range t.Writes {
		if _, placed := c.placed[w]; placed {
			present = append(present, w)
		} else {
			absent = append(absent, w)
		}
	}
	switch {
	case t.Excused:
	case t.Outcome == Aborted && len(present) > 0:
		c.report(AbortedRead, "%s was not committed, and readers see %v", t.Name, present)
	case len(present) > 0 && len(absent) > 0:
		c.report(Torn, "of %s, readers see %v and not %v", t.Name, present, absent)
	case t.Outcome == Committed && len(absent) > 0:
		c.report(LostWrite, "%s was committed, and readers do not see %v", t.Name, absent)
	}
}

// checkRead compares a read with the same offsets of the final one. They must be equal even for an
// excused transaction, since a log's markers mean the same to every reader.
func (c *checker) checkRead(r Read) {
	want := between(c.finals[r.Log].Records, r.From, r.To)
	for _, seen := range r.Records {
		switch t := c.writers[Write{r.Log, seen.Value}]; {
		case contains(want, seen):
		case t == nil || c.visible[t]:
			c.report(Misplaced, "%s read %q at offset %d of %s, where it is not in the end", r.Client, seen.Value, seen.Offset, r.Log)
		case t.Outcome == Committed:
			c.report(LostWrite, "%s read %q at offset %d of %s, and it is gone", r.Client, seen.Value, seen.Offset, r.Log)
		default:
			c.report(AbortedRead, "%s read %q at offset %d of %s, and %s was not committed", r.Client, seen.Value, seen.Offset, r.Log, t.Name)
		}
	}
	for _, kept := range want {
		if !contains(r.Records, kept) {
			c.report(LostWrite, "%s was not given %q at offset %d of %s", r.Client, kept.Value, kept.Offset, r.Log)
		}
	}
}

// search returns the index of the first record that is at an offset or after it.
func search(records []Record, offset int64) int {
	i, _ := slices.BinarySearchFunc(records, offset, func(r Record, offset int64) int { return cmp.Compare(r.Offset, offset) })
	return i
}

func between(records []Record, from, to int64) []Record {
	records = records[search(records, from):]
	return records[:search(records, to)]
}

func contains(records []Record, r Record) bool {
	i := search(records, r.Offset)
	return i < len(records) && records[i] == r
}
