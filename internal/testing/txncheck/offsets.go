package txncheck

import "slices"

// position is how far the visible transactions have processed an input.
type position struct {
	offset int64
	after  string // the transaction that brought it there
	// uncertain is set after an excused transaction, whose offsets may have been committed or not.
	uncertain bool
}

// checkOffsets checks that each input was processed exactly once: each visible transaction began
// where the one before it ended, and the group's offset is where the last one ended. At no time may
// a group have had the offset of a transaction that is not visible.
func (c *checker) checkOffsets() {
	positions := map[Input]position{}
	reached := map[Offset]bool{}
	for _, t := range c.Transactions {
		if !c.visible[t] && !t.Excused {
			continue
		}
		for _, in := range t.Consumed {
			if p := positions[in.Input]; in.From != p.offset && !p.uncertain && !t.Excused {
				c.report(OffsetsApart, "%s processed %s for group %s from offset %d, and the output of %q ends at %d",
					t.Name, in.Log, in.Group, in.From, p.after, p.offset)
			}
			positions[in.Input] = position{in.To, t.Name, t.Excused}
			reached[Offset{Input: in.Input, Offset: in.To}] = true
		}
	}
	for _, o := range slices.Concat(c.Offsets, c.FinalOffsets) {
		if o.Offset != 0 && !reached[Offset{Input: o.Input, Offset: o.Offset}] {
			c.report(OffsetsApart, "group %s had offset %d in %s, and no output ends there", o.Group, o.Offset, o.Log)
		}
	}
	for _, o := range c.FinalOffsets {
		if p := positions[o.Input]; o.Offset != p.offset && !p.uncertain {
			c.report(OffsetsApart, "group %s ends at offset %d in %s, and the output of %q at %d", o.Group, o.Offset, o.Log, p.after, p.offset)
		}
	}
}
