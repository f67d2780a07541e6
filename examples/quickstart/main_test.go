package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"
)

// asProgram makes the test binary the example, in the process that the example starts too.
const asProgram = "QUICKSTART_AS_PROGRAM"

func TestMain(m *testing.M) {
	if os.Getenv(asProgram) != "" {
		main()
		return
	}
	os.Exit(m.Run())
}

func quickstart(t *testing.T, args ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), os.Args[0], args...)
	cmd.Env = append(os.Environ(), asProgram+"=1")
	out, err := cmd.CombinedOutput()
	require.NoError(t, err, string(out))
	return string(out)
}

func TestEveryLineComesBackAfterAKill(t *testing.T) {
	out := quickstart(t)
	require.Regexp(t, `wrote \d{4} lines.*\nkilled the program\nrestarted it and read all \d{4} lines back`, out)
	if runtime.GOOS == "linux" {
		require.Regexp(t, `: \d{5,} bytes by sendfile, 0 copied`, out)
	}
}

func TestAnyFileWillDo(t *testing.T) {
	for text, want := range map[string]string{"": "all 0 lines", "one\r\n\n\xff\x00 no newline": "all 3 lines"} {
		file := filepath.Join(t.TempDir(), "lines.txt")
		require.NoError(t, os.WriteFile(file, []byte(text), 0o600))
		require.Contains(t, quickstart(t, file), want)
	}
}
