package measure

import (
	"fmt"
	"os"
	"testing"
)

// Main runs a package's benchmarks, prints their table and exits.
func Main(m *testing.M) {
	status := m.Run()
	var rows []row
	for _, r := range results {
		rows = append(rows, r.row())
	}
	if len(rows) > 0 {
		fmt.Printf("\n%s\n", table(rows))
	}
	os.Exit(status)
}
