// Package install_test follows the README as a new user would, from an empty directory.
package install_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/internal/testing/snippets"
	"github.com/brokerkit/brokerkit/test/internal/proc"
	"github.com/brokerkit/brokerkit/test/internal/wire"
)

const (
	root   = "../.."
	owner  = "github.com/brokerkit"
	tag    = "v0.0.1"
	listen = "127.0.0.1:9092" // in the README; the test picks a free port
)

// A shell runs programs in one directory, with its own environment.
type shell struct {
	t   *testing.T
	dir string
	env []string
}

func (s shell) command(args ...string) *exec.Cmd {
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Dir, cmd.Env = s.dir, append(os.Environ(), s.env...)
	return cmd
}

func (s shell) run(args ...string) string {
	s.t.Helper()
	return strings.TrimSpace(proc.MustRun(s.t, s.command(args...)))
}

var plainGit = []string{"GIT_CONFIG_GLOBAL=" + os.DevNull, "GIT_CONFIG_NOSYSTEM=1", "GIT_ALLOW_PROTOCOL=file"}

// publish commits the working tree, less what git ignores, to a new repository, and tags it.
func publish(t *testing.T) (repository string) {
	repository = t.TempDir()
	for name := range strings.SplitSeq(shell{t: t, dir: root}.run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"), "\x00") {
		contents, err := os.ReadFile(filepath.Join(root, name))
		if name == "" || os.IsNotExist(err) {
			continue
		}
		require.NoError(t, err)
		require.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(repository, name)), 0o700))
		require.NoError(t, os.WriteFile(filepath.Join(repository, name), contents, 0o600))
	}
	git := shell{t, repository, plainGit}
	git.run("git", "init", "--quiet")
	git.run("git", "add", ".")
	git.run("git", "-c", "user.name=test", "-c", "user.email=test@example.invalid", "commit", "--quiet", "-m", "Release")
	git.run("git", "tag", tag)
	return repository
}

// newUser has an empty module cache, and no network: the module comes from the repository,
// and its dependencies from the files of this machine's cache.
func newUser(t *testing.T, repository, bin string) shell {
	here := shell{t: t, dir: root}
	here.run("go", "mod", "download")
	return shell{t, t.TempDir(), append([]string{
		"GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=url.file://" + repository + ".insteadOf", "GIT_CONFIG_VALUE_0=https://" + owner + "/brokerkit",
		"GOENV=off", "GOWORK=off", "GOTOOLCHAIN=local", "GOPRIVATE=" + owner, "GONOPROXY=" + owner, "GOSUMDB=off",
		"GOPROXY=file://" + filepath.Join(here.run("go", "env", "GOMODCACHE"), "cache", "download"),
		"GOMODCACHE=" + t.TempDir(), "GOBIN=" + bin, "GOCACHE=" + here.run("go", "env", "GOCACHE"),
		"GOFLAGS=-modcacherw -trimpath", // so that the cache can be removed, and its path spoils no cached build
	}, plainGit...)}
}

// readmeCommand returns the words of the README's line that begins so.
func readmeCommand(t *testing.T, start string) []string {
	readme, err := os.ReadFile(filepath.Join(root, "README.md"))
	require.NoError(t, err)
	line := regexp.MustCompile(`(?m)^` + start + ` [^#&\n]*`).Find(readme)
	require.NotNil(t, line, "the README has no %s", start)
	return strings.Fields(string(line))
}

func TestANewUserFollowsTheREADME(t *testing.T) {
	bin := t.TempDir()
	user := newUser(t, publish(t), bin)
	addr, err := proc.FreeAddr()
	require.NoError(t, err)

	t.Run("go get", func(t *testing.T) {
		user := shell{t, t.TempDir(), user.env}
		user.run("go", "mod", "init", "example.invalid/app")
		user.run(readmeCommand(t, "go get")...)
		var calls string
		for i, b := range snippets.Read(t, root) {
			if filepath.Base(b.Page) != "README.md" {
				continue
			}
			source := "package main\n" + strings.ReplaceAll(b.Source, listen, addr)
			require.NoError(t, os.WriteFile(filepath.Join(user.dir, fmt.Sprint("block", i, ".go")), []byte(source), 0o600))
			if b.Func != "" {
				calls += fmt.Sprintf("if err := %s(context.Background()); err != nil { panic(err) }\n", b.Func)
			}
		}
		require.NoError(t, os.WriteFile(filepath.Join(user.dir, "main.go"), []byte("package main\nimport \"context\"\nfunc main() {\n"+calls+"}\n"), 0o600))
		user.run("go", "build")
		for offset := range 2 {
			require.Contains(t, user.run(filepath.Join(user.dir, "app")), fmt.Sprint("on disk at offset ", offset))
		}
		require.FileExists(t, filepath.Join(user.dir, "data", "meta.properties"), "the broker has run")
	})

	t.Run("go install", func(t *testing.T) {
		user := shell{t, t.TempDir(), append(user.env, "BROKERKIT_BROKERS="+addr)}
		user.run(readmeCommand(t, "go install")...)
		program := filepath.Join(bin, "brokerkit")
		require.Equal(t, "brokerkit "+tag, user.run(program, "--version"))

		serve := readmeCommand(t, "brokerkit serve")
		serve[0], serve[slices.Index(serve, listen)] = program, addr
		broker := proc.Background(t, user.command(serve...))
		require.NoError(t, broker.Await(func() error { return wire.Ping(addr) }))
		produce := user.command(program, "produce", "orders")
		produce.Stdin = strings.NewReader("placed\n")
		proc.MustRun(t, produce)
		require.Equal(t, "placed", user.run(program, "consume", "orders"))
		require.NoError(t, broker.Terminate())
	})
}
