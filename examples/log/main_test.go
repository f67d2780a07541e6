package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestOnlyTheLatestValuesRemain(t *testing.T) {
	var out strings.Builder
	require.NoError(t, run(t.Context(), t.TempDir(), &out))
	require.Equal(t, "after 20 appends, compaction and a restart:\noffset 18: apples = 1\noffset 19: pears = 1\n", out.String())
}
