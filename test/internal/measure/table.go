package measure

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
)

// columns heads the table that a run prints. The manual shows those of [row.published].
var columns = row{"Work", "Unit", "brokerkit", "Peer", "Ratio", "Target", "Of bare", "Holds"}

const (
	workColumn = iota
	unitColumn
	_
	peerColumn
	ratioColumn
	_
	ofBareColumn
)

const held, heldByBare, missed = "yes", "by bare", "**no**"

// A row is a result as the table shows it, with a cell for each column.
type row []string

func (r row) String() string { return "| " + strings.Join(r, " | ") + " |" }

// published returns the cells that the manual shows: all but the target and whether it holds.
func (r row) published() row { return append(slices.Clone(r[:ratioColumn+1]), r[ofBareColumn]) }

func (r result) row() row {
	var target, ofBare, holds string
	nearBare := false
	if r.has(Bare) && r.peer != Bare {
		share := r.lead(Ours, Bare)
		ofBare = fmt.Sprintf("%.0f%% of %s", math.Floor(100*share), number(r.figures[Bare].median))
		nearBare = share >= bareShare
	}
	if r.Target != 0 {
		target = strconv.FormatFloat(r.Target, 'g', 3, 64) + "x"
		switch {
		case r.ratio() >= r.Target:
			holds = held
		case nearBare:
			holds = heldByBare
		default:
			holds = missed
		}
	}
	if r.Limit != 0 {
		target, holds = "at most "+number(r.Limit), held
		if r.figures[Ours].median > r.Limit {
			holds = missed
		}
	}
	peer := r.peer + " " + r.figures[r.peer].String()
	return row{r.work, r.Unit, r.figures[Ours].String(), peer, number(r.ratio()) + "x", target, ofBare, holds}
}

func (f figure) String() string { return fmt.Sprintf("%s ±%.0f%%", number(f.median), 100*f.spread) }

// number writes three significant digits, with commas between thousands.
func number(v float64) string {
	v, _ = strconv.ParseFloat(strconv.FormatFloat(v, 'g', 3, 64), 64)
	text := strconv.FormatFloat(v, 'f', -1, 64)
	if v < 1000 || math.IsInf(v, 0) {
		return text
	}
	for at := len(text) - 3; at > 0; at -= 3 {
		text = text[:at] + "," + text[at:]
	}
	return text
}

func table(header row, rows []row) string {
	var text strings.Builder
	fmt.Fprintf(&text, "%s\n|%s\n", header, strings.Repeat("---|", len(header)))
	for _, r := range rows {
		fmt.Fprintln(&text, r)
	}
	return text.String()
}
