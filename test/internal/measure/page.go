package measure

import (
	"fmt"
	"strings"
)

// merge rewrites a page's table between the comments "<!-- section -->" and "<!-- end -->".
// Rows that were not measured again stay.
func merge(page, section string, fresh []row) (string, error) {
	begin, end := "<!-- "+section+" -->\n", "<!-- end -->"
	before, rest, hasBegin := strings.Cut(page, begin)
	old, after, hasEnd := strings.Cut(rest, end)
	if !hasBegin || !hasEnd {
		return "", fmt.Errorf("the page has no table between %s and %s", strings.TrimSpace(begin), end)
	}
	rows := parseRows(old)
	// Rows with the same work and unit differ in their peer, and are measured in the table's order.
	replaced := map[int]bool{}
	for _, r := range fresh {
		i := 0
		for i < len(rows) && (replaced[i] || !r.sameQuestion(rows[i])) {
			i++
		}
		if i == len(rows) {
			rows = append(rows, nil)
		}
		rows[i] = r.published()
		replaced[i] = true
	}
	return before + begin + "\n" + table(columns.published(), rows) + "\n" + end + after, nil
}

func (r row) sameQuestion(other row) bool {
	return r[workColumn] == other[workColumn] && r[unitColumn] == other[unitColumn]
}

// parseRows returns the results in all of a text's tables.
func parseRows(text string) (rows []row) {
	for line := range strings.Lines(text) {
		line = strings.TrimSuffix(strings.TrimPrefix(strings.TrimSpace(line), "| "), " |")
		if r := row(strings.Split(line, " | ")); len(r) == len(columns.published()) && strings.HasSuffix(r[ratioColumn], "x") {
			rows = append(rows, r)
		}
	}
	return rows
}
