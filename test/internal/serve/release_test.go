package serve

import (
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/test/internal/proc"
)

func TestACloneThatLacksTheLastReleaseIsToldHowToGetIt(t *testing.T) {
	clone := t.TempDir()
	proc.MustRun(t, exec.Command("git", "init", "--quiet", clone))
	path := filepath.Join(t.TempDir(), "brokerkit")
	err := compileCommit(clone, lastRelease, path)
	require.ErrorContains(t, err, lastRelease)
	require.ErrorContains(t, err, "git fetch --unshallow")
	require.NoFileExists(t, path)
}
