// Package formatstest helps to show that what is refused is left untouched.
package formatstest

import (
	"crypto/sha256"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/internal/formats"
)

// Untouched fails the test if do changes any name or byte below dir.
func Untouched(t testing.TB, dir string, do func()) {
	t.Helper()
	before := digests(t, dir)
	do()
	require.Equal(t, before, digests(t, dir))
}

func digests(t testing.TB, dir string) map[string]string {
	found := map[string]string{}
	require.NoError(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		found[path] = "directory"
		if err != nil || entry.IsDir() {
			return err
		}
		if entry.Type() == fs.ModeSymlink {
			found[path], err = os.Readlink(path)
			return err
		}
		data, err := os.ReadFile(path)
		found[path] = fmt.Sprintf("%x", sha256.Sum256(data))
		return err
	}))
	return found
}

// Next returns the first format that this release does not support.
func Next() int { return formats.Supported().Max + 1 }

// Upgrade marks dir as a data directory of the [Next] format. It also leaves there what
// this release would clear away.
func Upgrade(t testing.TB, dir string) {
	t.Helper()
	require.NoError(t, os.MkdirAll(filepath.Join(dir, "t-0."+strings.Repeat("0", 32)+"-delete"), 0o700))
	text := fmt.Appendf(nil, "%s=%d\n", formats.DirectoryKey, Next())
	require.NoError(t, os.WriteFile(filepath.Join(dir, formats.DirectoryFile), text, 0o600))
}
