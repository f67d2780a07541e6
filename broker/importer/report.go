package importer

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// maxNotes bounds the memory of an import that follows for months.
const maxNotes = 10_000

// note tells the user something, once.
func (r *run) note(format string, args ...any) {
	if text := fmt.Sprintf(format, args...); !r.noted[text] && len(r.notes) < maxNotes {
		r.noted[text] = true
		r.notes = append(r.notes, text)
	}
}

func (r *run) showProgress(stage Stage) {
	if r.opts.Progress == nil {
		return
	}
	p := Progress{Stage: stage, Remaining: max(r.remaining.Load(), 0), CopiedBytes: r.copied.Load(), VerifiedBytes: r.verified.Load()}
	p.Notes = append(p.Notes, r.notes[r.shown:]...)
	r.shown = len(r.notes)
	r.opts.Progress(p)
}

func (r *run) report() Report {
	report := Report{
		Topics: []Topic{}, Groups: slices.AppendSeq([]string{}, maps.Keys(r.committed)), ACLs: r.acls,
		CopiedBytes: r.copied.Load(), VerifiedBytes: r.verified.Load(), Notes: append([]string{}, r.notes...),
	}
	for name, cutOver := range r.left {
		report.Topics = append(report.Topics, Topic{Name: name, CutOver: cutOver, Partitions: []Partition{}})
	}
	for _, t := range r.topics {
		if !t.claimed {
			continue
		}
		entry := Topic{Name: t.name, CutOver: t.state.Done}
		for _, p := range t.partitions {
			entry.Partitions = append(entry.Partitions, Partition{Start: p.target.start, End: p.target.end, Verified: p.verifiedTo(), SourceEnd: p.source.end})
		}
		report.Topics = append(report.Topics, entry)
	}
	slices.Sort(report.Groups)
	slices.SortFunc(report.Topics, func(a, b Topic) int { return strings.Compare(a.Name, b.Name) })
	return report
}
