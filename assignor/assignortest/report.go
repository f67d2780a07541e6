package assignortest

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
)

// A Report sums up the plans of one [Run]. Runs with equal options meet the same
// changes, so their reports compare strategies: see [Compare].
type Report struct {
	Strategy   string
	Rebalances int // the rounds of a cooperative handover count as one

	Partitions, Moved, Remote   int // totals of each [Score]
	MeanImbalance, MaxImbalance float64

	// Reconciliation is zero without [Options.Reconcile].
	Reconciliation Reconciliation

	capacityUntested bool
}

const capacityUntestedNote = "capacity went untested, since every member had the same: set Options.UserData"

// String returns the report as one line.
func (r Report) String() string {
	line := fmt.Sprintf("%s: %d rebalances; imbalance %.2f on average, %.2f at worst; of %d partitions, %d moved and %d were remote",
		r.Strategy, r.Rebalances, r.MeanImbalance, r.MaxImbalance, r.Partitions, r.Moved, r.Remote)
	if rc := r.Reconciliation; rc.Steps > 0 {
		line += fmt.Sprintf("; under KIP-848, %d moved, partitions were unowned for %s in all and %s at worst, and a step settled within %s",
			rc.Moved, seconds(rc.Unowned), seconds(rc.MaxUnowned), seconds(rc.MaxSettling))
	}
	if r.capacityUntested {
		line += "; " + capacityUntestedNote
	}
	return line
}

func (r *Report) add(s Score) {
	r.Rebalances++
	r.Partitions += s.Partitions
	r.Moved += s.Moved
	r.Remote += s.Remote
	r.MeanImbalance += (s.Imbalance - r.MeanImbalance) / float64(r.Rebalances)
	r.MaxImbalance = max(r.MaxImbalance, s.Imbalance)
}

func seconds(d time.Duration) string { return fmt.Sprintf("%.1f s", d.Seconds()) }

// A reportRow is one row of a comparison.
type reportRow struct {
	label string
	value func(Report) string
}

var reportRows = []reportRow{
	{"STRATEGY", func(r Report) string { return r.Strategy }},
	{"rebalances", func(r Report) string { return strconv.Itoa(r.Rebalances) }},
	{"partitions", func(r Report) string { return strconv.Itoa(r.Partitions) }},
	{"moved", func(r Report) string { return strconv.Itoa(r.Moved) }},
	{"remote", func(r Report) string { return strconv.Itoa(r.Remote) }},
	{"mean imbalance", func(r Report) string { return fmt.Sprintf("%.2f", r.MeanImbalance) }},
	{"worst imbalance", func(r Report) string { return fmt.Sprintf("%.2f", r.MaxImbalance) }},
}

var reconciliationRows = []reportRow{
	{"KIP-848 moved", func(r Report) string { return strconv.Itoa(r.Reconciliation.Moved) }},
	{"unowned in all", func(r Report) string { return seconds(r.Reconciliation.Unowned) }},
	{"longest unowned", func(r Report) string { return seconds(r.Reconciliation.MaxUnowned) }},
	{"longest settling", func(r Report) string { return seconds(r.Reconciliation.MaxSettling) }},
}

// Compare returns the reports side by side, as a table with a column for each. Give it the
// reports of runs with equal options.
func Compare(reports ...Report) string {
	var b strings.Builder
	w := tabwriter.NewWriter(&b, 0, 0, 2, ' ', 0)
	rows := reportRows
	if slices.ContainsFunc(reports, func(r Report) bool { return r.Reconciliation.Steps > 0 }) {
		rows = slices.Concat(rows, reconciliationRows)
	}
	for _, row := range rows {
		cells := []string{row.label}
		for _, r := range reports {
			cells = append(cells, row.value(r))
		}
		fmt.Fprintln(w, strings.Join(cells, "\t"))
	}
	_ = w.Flush() // a Builder does not fail
	for _, r := range reports {
		if r.capacityUntested {
			fmt.Fprintf(&b, "%s: %s\n", r.Strategy, capacityUntestedNote)
		}
	}
	return b.String()
}
