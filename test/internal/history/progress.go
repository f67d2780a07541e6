package history

import (
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/brokerkit/brokerkit/internal/testing/tablecall"
)

// Progress follows a history, to tell what has yet to happen since it was last healed.
// Every log must acknowledge a record sent since, and each of its groups must read one
// and commit. In a log of transactions, a reader of committed records must find one that
// each of its clients has sent since. A log that is owned must be assigned to a member. One that
// is shared must have such a record accepted, and each of the share group's clients must accept one.
// A table must take a write. It is not safe for concurrent use.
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

var tableWrite = debt{kind: Acked, client: "the table"}

// NewProgress returns the progress of an empty history.
func NewProgress() *Progress { return &Progress{policies: map[string]Policy{}} }

// Take follows the next event.
func (p *Progress) Take(e Event) {
	isFresh := func(r Record) bool {
		_, fresh := p.fresh[[2]string{e.Log, r.Value}]
		return fresh
	}
	switch {
	case e.Kind == Created && (!e.Policy.Internal || e.Policy.Table):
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
	case e.Kind == Called:
		if e.Began > p.healed && !e.Call.Op.IsRead() && e.Result.Outcome == tablecall.Done {
			delete(p.owed, tableWrite)
		}
	case e.Kind == ReadCommitted:
		for _, r := range e.Records {
			delete(p.owed, debt{kind: e.Kind, log: e.Log, client: p.fresh[[2]string{e.Log, r.Value}]})
		}
	case e.Kind == Owned && !e.Revoking && e.Began > p.healed:
		delete(p.owed, debt{kind: e.Kind, log: e.Log})
	case e.Kind == Accepted && slices.ContainsFunc(e.Records, isFresh):
		delete(p.owed, debt{kind: e.Kind, log: e.Log})
		delete(p.owed, debt{kind: e.Kind, client: e.Client})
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
		if policy.Table {
			p.owed[tableWrite] = true
		}
		if policy.Owned {
			p.owed[debt{kind: Owned, log: log}] = true
		}
		if policy.Shared() {
			p.owed[debt{kind: Accepted, log: log}] = true
		}
		for _, client := range policy.Share.Clients {
			p.owed[debt{kind: Accepted, client: client}] = true
		}
	}
}

func (d debt) String() string {
	text := "nothing " + string(d.kind)
	if d.log == "" {
		return text + " by " + d.client
	}
	text += " in " + d.log
	if d.group != "" {
		text += " by group " + d.group
	}
	if d.client != "" {
		text += " from the " + d.client
	}
	return text
}

func (p *Progress) debts() []debt {
	return slices.SortedFunc(maps.Keys(p.owed), func(a, b debt) int { return strings.Compare(a.String(), b.String()) })
}

// Owed describes what has yet to happen.
func (p *Progress) Owed() (all []string) {
	for _, d := range p.debts() {
		all = append(all, d.String())
	}
	return all
}

func (p *Progress) judge(v *Verdict) {
	for _, d := range p.debts() {
		class := Stalled
		if d.kind == Owned {
			class = Unowned
		}
		v.report(class, "%v since %v", d, p.healed)
	}
}
