package measure

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// leastRounds is how many rounds a figure in the manual rests on.
const leastRounds = 5

var record = flag.String("record", "", "the Markdown page whose tables and chart are to show the results")

// Main runs a package's benchmarks, prints their table and exits.
func Main(m *testing.M) {
	status := m.Run()
	var rows []row
	for _, r := range results {
		rows = append(rows, r.row())
	}
	if len(rows) > 0 {
		fmt.Printf("\n%s\n", table(columns, rows))
	}
	if status == 0 && len(rows) > 0 && *record != "" {
		if err := save(*record, rows); err != nil {
			fmt.Fprintln(os.Stderr, "could not record the results:", err)
			status = 1
		}
	}
	os.Exit(status)
}

// save puts rows in the page's table for this package, and draws the whole page's chart beside it.
func save(page string, rows []row) error {
	if testing.Short() || slices.ContainsFunc(results, func(r result) bool { return r.figures[Ours].rounds < leastRounds }) {
		return errors.New("it takes five rounds or more, without -short")
	}
	dir, err := os.Getwd()
	if err != nil {
		return err
	}
	old, err := os.ReadFile(page)
	if err != nil {
		return err
	}
	text, err := merge(string(old), filepath.Base(dir), rows)
	if err != nil {
		return err
	}
	picture, err := chart(parseRows(text))
	if err != nil {
		return err
	}
	return errors.Join(os.WriteFile(page, []byte(text), 0o644), os.WriteFile(strings.TrimSuffix(page, ".md")+".svg", picture, 0o644))
}
