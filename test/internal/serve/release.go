package serve

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"

	"github.com/brokerkit/brokerkit/test/internal/peer"
	"github.com/brokerkit/brokerkit/test/internal/proc"
)

// lastRelease is the commit from which users upgrade. Change it after each release.
const lastRelease = "5b4ce062fe9601caac9857e432f26bc5c3039449"

// LastRelease returns the path of cmd/brokerkit as it was at the last release. The first
// call on a machine builds it from the repository's history.
func LastRelease(t testing.TB) string {
	t.Helper()
	path, err := buildLastRelease()
	if err != nil {
		t.Fatal(err)
	}
	return path
}

var buildLastRelease = sync.OnceValues(func() (string, error) {
	path := filepath.Join(peer.Cache(), "releases", lastRelease, "brokerkit")
	if _, err := os.Stat(path); err == nil {
		return path, nil
	}
	root, err := checkout()
	if err != nil {
		return "", err
	}
	return path, compileCommit(root, lastRelease, path)
})

// compileCommit builds the program as it was at one commit of a repository.
func compileCommit(repository, commit, path string) error {
	source, err := os.MkdirTemp("", "brokerkit-release-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(source)

	archive := filepath.Join(source, "source.tar")
	if _, err := proc.Run(exec.Command("git", "-C", repository, "archive", "--output", archive, commit)); err != nil {
		return fmt.Errorf("the last release, commit %s, cannot be read from the history of %s; "+
			"use a full clone, or run git fetch --unshallow: %w", commit, repository, err)
	}
	if _, err := proc.Run(exec.Command("tar", "-C", source, "-xf", archive)); err != nil {
		return err
	}
	return compile(source, path, "")
}
