package main

import (
	"context"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// TestMain lets the test's binary stand in for the program, when the demo starts its copies.
func TestMain(m *testing.M) {
	if slices.Contains(os.Args, "-voters") {
		main()
		return
	}
	m.Run()
}

func TestTwoCopiesFinishTheJobsOfOneThatIsKilled(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	var out strings.Builder
	err := demo(ctx, &out)
	t.Log(out.String())
	require.NoError(t, err)
	_, afterKill, killed := strings.Cut(out.String(), "killing copy")
	require.True(t, killed)
	for _, address := range addresses {
		if address != "nobody" {
			require.Contains(t, afterKill, "sent "+address)
		}
	}
	require.Contains(t, afterKill, "dead nobody because")
}
