package measure

import (
	"fmt"
	"slices"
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
	for _, r := range fresh {
		if i := slices.IndexFunc(rows, r.sameQuestion); i >= 0 {
			rows[i] = r
		} else {
			rows = append(rows, r)
		}
	}
	return before + begin + "\n" + table(rows) + "\n" + end + after, nil
}

func (r row) sameQuestion(other row) bool {
	return r[workColumn] == other[workColumn] && r[unitColumn] == other[unitColumn] && r[targetColumn] == other[targetColumn]
}

// parseRows returns the results in all of a text's tables.
func parseRows(text string) (rows []row) {
	for line := range strings.Lines(text) {
		line = strings.TrimSuffix(strings.TrimPrefix(strings.TrimSpace(line), "| "), " |")
		if r := row(strings.Split(line, " | ")); len(r) == len(columns) && strings.HasSuffix(r[ratioColumn], "x") {
			rows = append(rows, r)
		}
	}
	return rows
}
