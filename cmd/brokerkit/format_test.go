package main

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/broker"
	"github.com/brokerkit/brokerkit/cmd/brokerkit/internal/cli"
	"github.com/brokerkit/brokerkit/cmd/brokerkit/internal/clitest"
	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/controller/local"
	"github.com/brokerkit/brokerkit/internal/testing/formatstest"
)

// usedDirectory leaves in dir a lone broker with a topic t, and returns its store.
func usedDirectory(t *testing.T, dir string) (file string) {
	b, err := broker.Start(t.Context(), broker.Config{Dir: dir})
	require.NoError(t, err)
	_, err = b.Controller().EnsureTopic(t.Context(), controller.TopicSpec{Name: "t"})
	require.NoError(t, err)
	_, err = b.Produce(t.Context(), "t", broker.Record{Value: []byte("v")})
	require.NoError(t, err)
	require.NoError(t, b.Close())
	return filepath.Join(dir, "metadata.db")
}

func TestTheFormatIsShownAndRisesNoFurtherThanTheRelease(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	file := usedDirectory(t, dir)
	run := func(args ...string) clitest.Result {
		return clitest.Run(t.Context(), newRoot(), "", append([]string{"store", "format"}, args...)...)
	}
	formatstest.Untouched(t, dir, func() {
		require.Regexp(t, `^The store has format 2\.\nBROKER.*\n0 +1 +2 +false +true\n$`, run(file).OK(t))
		require.JSONEq(t, `{"format":2,"brokers":[{"id":0,"min_format":1,"max_format":2,"live":false,"holds_replicas":true}]}`,
			run("raise", file, "2", "--json").OK(t))
		run("raise", file, "3").Fails(t, cli.Failed, "this release supports only formats 1 to 2")
		run("raise", file, "two").Fails(t, cli.Usage, "not a format's number")
		run(file+".missing").Fails(t, cli.Failed, "metadata.db.missing")
	})
}

func TestEveryCommandRefusesANewerFormatAndTouchesNothing(t *testing.T) {
	t.Parallel()
	root := t.TempDir()
	newDir, raisedDir, fresh := filepath.Join(root, "new"), filepath.Join(root, "raised"), filepath.Join(root, "fresh")
	sound, inNewDir, raised := usedDirectory(t, filepath.Join(root, "sound")), usedDirectory(t, newDir), usedDirectory(t, raisedDir)

	formatstest.Upgrade(t, newDir)
	segment := filepath.Join(newDir, "t-0", "00000000000000000000.log")
	require.NoError(t, os.WriteFile(segment, []byte("what a repair would take for damage"), 0o600))
	linked := filepath.Join(newDir, "t-1") // a log that was moved to another disk
	require.NoError(t, os.Symlink(t.TempDir(), linked))
	require.NoError(t, os.WriteFile(filepath.Join(linked, filepath.Base(segment)), []byte("the same"), 0o600))
	s, err := local.Open(raised)
	require.NoError(t, err)
	_, err = s.Commit(t.Context(), controller.Txn{Then: []controller.Write{{Key: "/state/format", Value: fmt.Append(nil, formatstest.Next())}}})
	require.NoError(t, err)
	require.NoError(t, s.Close())

	voter := "raft://0@" + unusedAddr(t)
	for _, args := range [][]string{
		{"serve", "--dir", newDir, "--listen", "127.0.0.1:0"},
		{"serve", "--dir", raisedDir, "--listen", "127.0.0.1:0"},
		{"serve", "--dir", newDir, "--listen", "127.0.0.1:0", "--store", voter},
		{"store", "run", voter, "--dir", newDir},
		{"store", "copy", inNewDir, fresh},
		{"store", "copy", raised, fresh},
		{"store", "copy", raised, voter, "--dir", fresh},
		{"store", "copy", sound, raised},
		{"store", "copy", sound, filepath.Join(newDir, "other.db")},
		{"store", "copy", sound, voter, "--dir", newDir},
		{"store", "format", raised},
		{"store", "format", "raise", raised, "1"},
		{"log", "verify", newDir},
		{"log", "repair", newDir},
		{"log", "repair", filepath.Dir(segment)},
		{"log", "repair", linked},
		{"log", "dump", segment},
	} {
		formatstest.Untouched(t, root, func() {
			result := clitest.Run(t.Context(), newRoot(), "", args...)
			require.Contains(t, result.Stderr, "has format 3, and this release supports only formats 1 to 2: run a later release", args)
			require.Equal(t, cli.Failed, result.Code, args)
		})
	}
}
