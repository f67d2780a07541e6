package history

import (
	"slices"
	"time"
)

// Progress follows a history, to tell what has yet to happen since it was last healed.
// Every log must acknowledge a record sent since, and each of its groups must read one
// and commit. It is not safe for concurrent use.
type Progress struct {
	groups map[string][]string // of each log that clients write
	healed time.Duration
	owed   map[debt]bool
	fresh  map[[2]string]bool // the logs and values sent since healing
}

type debt struct {
	kind       Kind
	log, group string
}

// NewProgress returns the progress of an empty history.
func NewProgress() *Progress { return &Progress{groups: map[string][]string{}} }

// Take follows the next event.
func (p *Progress) Take(e Event) {
	switch {
	case e.Kind == Created && !e.Policy.Internal:
		p.groups[e.Log] = e.Policy.Groups
	case e.Kind == Deleted:
		delete(p.groups, e.Log)
	case e.Kind == Fault:
		p.owed = nil
	case e.Kind == Healed:
		p.healed, p.owed, p.fresh = e.At, map[debt]bool{}, map[[2]string]bool{}
		for log, groups := range p.groups {
			p.owed[debt{Acked, log, ""}] = true
			for _, group := range groups {
				p.owed[debt{Read, log, group}], p.owed[debt{Committed, log, group}] = true, true
			}
		}
	case len(p.owed) == 0:
	case e.Kind == Sent:
		for _, r := range e.Records {
			p.fresh[[2]string{e.Log, r.Value}] = true
		}
	case e.Kind == Committed && e.Began > p.healed,
		slices.ContainsFunc(e.Records, func(r Record) bool { return p.fresh[[2]string{e.Log, r.Value}] }):
		delete(p.owed, debt{e.Kind, e.Log, e.Group})
	}
}

// Owed describes what has yet to happen.
func (p *Progress) Owed() (all []string) {
	for d := range p.owed {
		text := "nothing " + string(d.kind) + " in " + d.log
		if d.group != "" {
			text += " by group " + d.group
		}
		all = append(all, text)
	}
	slices.Sort(all)
	return all
}

func (p *Progress) judge(v *Verdict) {
	for _, text := range p.Owed() {
		v.report(Stalled, "%s since %v", text, p.healed)
	}
}
