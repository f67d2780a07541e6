package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestNoAccountIsOverdrawnAndHistoriesOutliveARestart(t *testing.T) {
	dir := t.TempDir()
	for _, want := range []string{
		"alice: [+100 -30 -30 -30]\nbob: [+5]\n",
		"alice: [+100 -30 -30 -30 +100 -30 -30 -30]\nbob: [+5 +5]\n",
	} {
		var out strings.Builder
		require.NoError(t, run(dir, &out))
		require.Equal(t, want, out.String())
	}
}
