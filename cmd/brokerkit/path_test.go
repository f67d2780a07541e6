package main

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/cmd/brokerkit/internal/cli"
)

// inEmptyDirectory gives the test a home and a working directory of its own.
func inEmptyDirectory(t *testing.T) (home string) {
	home = t.TempDir()
	t.Setenv("HOME", home)
	t.Setenv("USERPROFILE", home)
	t.Chdir(t.TempDir())
	return home
}

func TestATildeInTheDataDirectoryIsTheHome(t *testing.T) {
	home := inEmptyDirectory(t)
	want := filepath.Join(home, "data")
	require.Equal(t, want, understand(t, "log.dirs=~/data").Dir)
	require.Equal(t, want, understand(t, "log.dir = ~/data/").Dir)
	require.Equal(t, want, understand(t, "", "--set", "log.dirs=~/data").Dir)
	require.Equal(t, want, understand(t, "", "--dir=~/data").Dir)
	require.Equal(t, home, understand(t, "log.dirs=~").Dir)
	require.Equal(t, "a/~/b~", understand(t, "log.dirs=a/~/b~").Dir)

	check(t, "log.dirs=~no-such-user/data").Fails(t, cli.Usage, `:1: log.dirs is unusable: "~no-such-user/data" begins with a home directory that cannot be found`)
	check(t, "log.dirs=$HOME/data").Fails(t, cli.Usage, "begins with a variable")
	check(t, "", "--dir=%APPDATA%/data").Fails(t, cli.Usage, "--dir: \"%APPDATA%/data\" begins with a variable")
}

func TestDataInADirectoryNamedTildeIsNotPassedOver(t *testing.T) {
	inEmptyDirectory(t)
	require.NoError(t, os.MkdirAll("~/data", 0o700))
	require.NoError(t, os.MkdirAll("$HOME/data", 0o700))
	check(t, "log.dirs=~/data").Fails(t, cli.Usage, "./~/data, which exists here")
	require.Equal(t, "./~/data", understand(t, "log.dirs=./~/data").Dir)
	require.Equal(t, "$HOME/data", understand(t, "log.dirs=$HOME/data").Dir)
}

// The file is missing, so each command names the path at which it looked.
func TestEveryPathTakesATilde(t *testing.T) {
	missing := filepath.Join(inEmptyDirectory(t), "missing")
	const nowhere = "127.0.0.1:1"
	serve := func(settings ...string) []string {
		args := []string{"serve", "--check", "--dir", "d"}
		for _, s := range settings {
			args = append(args, "--set", s)
		}
		return args
	}
	for _, args := range [][]string{
		{"serve", "--check", "~/missing"},
		serve("listeners=SSL://"+nowhere, "ssl.keystore.location=~/missing"),
		serve("listeners=SASL_PLAINTEXT://"+nowhere, "sasl.enabled.mechanisms=PLAIN", "sasl.users.file=~/missing"),
		serve("zookeeper.connect="+nowhere, "store.ssl.truststore.location=~/missing"),
		append(serve(), "--store", "raft://0@"+nowhere+"?cert=~/missing&key=k&ca=c"),
		{"store", "format", "~/missing"},
		{"store", "format", "etcd://" + nowhere, "--config=~/missing"},
		{"store", "copy", "~/missing", "copy.db"},
		{"log", "dump", "~/missing"},
		{"log", "verify", "~/missing"},
		{"produce", "t", "~/missing", "-b", nowhere},
		{"reassign", "execute", "~/missing", "-b", nowhere},
		{"topics", "list", "--tls-ca=~/missing", "-b", nowhere},
		{"topics", "list", "--user=u", "--password-file=~/missing", "-b", nowhere},
	} {
		require.Contains(t, run(t, args...).Stderr, missing, "%q", args)
	}
	require.NoDirExists(t, "~")
}
