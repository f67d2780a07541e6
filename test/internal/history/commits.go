package history

import (
	"slices"
	"sort"
	"time"
)

// commits has the events about committed offsets.
type commits struct {
	*Verdict
	order []place
	by    map[place][]Event
}

// place is where one committed offset is kept.
type place struct{ group, log string }

func newCommits(v *Verdict) *commits { return &commits{Verdict: v, by: map[place][]Event{}} }

func (c *commits) take(e Event) {
	if e.Kind != Committed && e.Kind != Doubted && e.Kind != Fetched {
		return
	}
	p := place{e.Group, e.Log}
	if c.by[p] == nil {
		c.order = append(c.order, p)
	}
	c.by[p] = append(c.by[p], e)
}

func (c *commits) judge() {
	for _, p := range c.order {
		c.judgePlace(c.by[p])
	}
}

// known is what the events up to some point prove.
type known struct {
	// furthest is the commit or fetch with the highest offset, and newest the commit
	// with the highest generation.
	furthest, newest *Event
}

func (c *commits) judgePlace(events []Event) {
	proven := make([]known, len(events)+1) // by the events before each index
	tries := map[int64][]Event{}           // by offset
	for i := range events {
		e, k := &events[i], proven[i]
		if e.Kind != Fetched {
			tries[e.Offset] = append(tries[e.Offset], *e)
		}
		if e.Kind != Doubted && (k.furthest == nil || e.Offset > k.furthest.Offset) {
			k.furthest = e
		}
		if e.Kind == Committed && (k.newest == nil || e.Generation > k.newest.Generation) {
			k.newest = e
		}
		proven[i+1] = k
	}
	asOf := func(at time.Duration) known {
		return proven[sort.Search(len(events), func(i int) bool { return events[i].At >= at })]
	}
	for _, e := range events {
		switch k := asOf(e.Began); {
		case e.Kind == Committed && k.newest != nil && e.Generation < k.newest.Generation:
			c.report(WentBack, "group %s took a commit in %s from generation %d at %v, and from %d at %v",
				e.Group, e.Log, k.newest.Generation, k.newest.At, e.Generation, e.At)
		case e.Kind == Fetched:
			c.judgeFetch(e, k.furthest, tries[e.Offset])
		}
	}
}

// judgeFetch takes the furthest offset proven before the fetch began, and the commits
// of the offset that it found. An offset may go back only because a client asked.
func (c *commits) judgeFetch(fetch Event, furthest *Event, tries []Event) {
	tries = slices.DeleteFunc(slices.Clone(tries), func(try Event) bool { return try.Began > fetch.At })
	switch {
	case fetch.Offset >= 0 && len(tries) == 0:
		c.report(Invented, "group %s had offset %d in %s at %v", fetch.Group, fetch.Offset, fetch.Log, fetch.At)
	case furthest == nil || fetch.Offset >= furthest.Offset:
	case !slices.ContainsFunc(tries, func(try Event) bool { return try.Kind == Doubted || try.At > furthest.Began }):
		c.report(WentBack, "group %s had offset %d in %s at %v (%s), and %d at %v (%s)",
			fetch.Group, furthest.Offset, fetch.Log, furthest.At, furthest.Client, fetch.Offset, fetch.At, fetch.Client)
	}
}
