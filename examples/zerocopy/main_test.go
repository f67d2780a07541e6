package main

import (
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestReportsHowTheFileTravelled(t *testing.T) {
	name := filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(name, make([]byte, 100_000), 0o600))
	want := "received 100000 bytes: 100000 by sendfile, 0 copied\n"
	if runtime.GOOS != "linux" {
		want = "received 100000 bytes: 0 by sendfile, 100000 copied\n"
	}
	var out strings.Builder
	require.NoError(t, run([]string{name}, &out))
	require.Equal(t, want, out.String())
}
