package history

import (
	"slices"
	"time"
)

// Progress follows a history, to tell what has yet to happen since it was last healed.
// Every log must acknowledge a record sent since, and each of its groups must read one
// and commit. In a log of transactions, a reader of committed records must find one that
// each of its clients has sent since. It is not safe for concurrent use.
type Progress struct {
	policies map[string]Policy // of each log that clients write
	healed   time.Duration
	owed     map[debt]bool
	fresh    map[[2]string]string // who sent each log and value since healing
}

type debt struct {
	kind               Kind
	log, group, client string
}

// NewProgress returns the progress of an empty history.
func NewProgress() *Progress { return &Progress{policies: map[string]Policy{}} }

// Take follows the next event.
func (p *Progress) Take(e Event) {
	isFresh := func(r Record) bool {
		_, fresh := p.fresh[[2]string{e.Log, r.Value}]
		return fresh
	}
	switch {
	case e.Kind == Created && !e.Policy.Internal:
		p.policies[e.Log] = e.Policy
	case e.Kind == Deleted:
		delete(p.policies, e.Log)
	case e.Kind == Fault:
		p.owed = nil
	case e.Kind == Healed:
		p.heal(e.At)
	case len(p.owed) == 0:
	case e.Kind == Sent, e.Kind == Staged:
		for _, r := range e.Records {
			p.fresh[[2]string{e.Log, r.Value}] = e.Client
		}
	case e.Kind == ReadCommitted:
		for _, r := range e.Records {
			delete(p.owed, debt{kind: e.Kind, log: e.Log, client: p.fresh[[2]string{e.Log, r.Value}]})
		}
	case e.Kind == Committed && e.Began > p.healed, slices.ContainsFunc(e.Records, isFresh):
		delete(p.owed, debt{kind: e.Kind, log: e.Log, group: e.Group})
	}
}

func (p *Progress) heal(at time.Duration) {
	p.healed, p.owed, p.fresh = at, map[debt]bool{}, map[[2]string]string{}
	for log, policy := range p.policies {
		if policy.Plain() {
			p.owed[debt{kind: Acked, log: log}] = true
		}
		for _, group := range policy.Groups {
			p.owed[debt{kind: Read, log: log, group: group}] = true
			p.owed[debt{kind: Committed, log: log, group: group}] = true
		}
		for _, client := range policy.Clients {
			p.owed[debt{kind: ReadCommitted, log: log, client: client}] = true
		}
	}
}

// Owed describes what has yet to happen.
func (p *Progress) Owed() (all []string) {
	for d := range p.owed {
		text := "nothing " + string(d.kind) + " in " + d.log
		if d.group != "" {
			text += " by group " + d.group
		}
		if d.client != "" {
			text += " from the " + d.client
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
