package main

import (
	"net"
	"os"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/cmd/brokerkit/internal/cli"
	"github.com/brokerkit/brokerkit/cmd/brokerkit/internal/clitest"
)

// beMain makes the test binary the program, for tests that need a real process.
const beMain = "BROKERKIT_TEST_BE_MAIN"

func TestMain(m *testing.M) {
	if os.Getenv(beMain) != "" {
		main()
	}
	m.Run()
}

func eachCommand(cmd *cobra.Command, visit func(*cobra.Command)) {
	for _, sub := range cmd.Commands() {
		visit(sub)
		eachCommand(sub, visit)
	}
}

// The examples are parsed, and not run.
func TestEveryCommandHasExamplesThatParseAndIsInTheManual(t *testing.T) {
	manual, err := os.ReadFile("../../docs/cli.md")
	require.NoError(t, err)
	require.Contains(t, strings.ReplaceAll(string(manual), "\r\n", "\n"), cli.CodeHelp)
	examples := string(manual)
	eachCommand(newRoot(), func(cmd *cobra.Command) {
		if examples += "\n" + cmd.Example; !cmd.HasSubCommands() {
			require.Contains(t, cmd.Example, cmd.CommandPath())
			require.Contains(t, string(manual), strings.TrimPrefix(cmd.CommandPath(), "brokerkit "))
		}
	})
	for _, example := range strings.FieldsFunc(examples, func(r rune) bool { return strings.ContainsRune("\n|<>#", r) }) {
		if words := strings.Fields(example); len(words) > 1 && words[0] == "brokerkit" && words[1] != "completion" {
			cmd, rest, err := newRoot().Find(words[1:])
			require.NoError(t, err, example)
			require.NoError(t, cmd.ParseFlags(rest), example)
			require.NoError(t, cmd.ValidateArgs(cmd.Flags().Args()), example)
		}
	}
}

func TestAWrongCommandLineIsNeverASuccess(t *testing.T) {
	for line, words := range map[string]string{
		"topcs":                  `unknown command "topcs" (did you mean topics?)`,
		"topics lsit":            "did you mean list?",
		"topics":                 "needs one of these commands",
		"store cop":              `unknown command "cop"`,
		"store run raft://1@a:1": "give --dir",
		"completion tcsh":        `unknown command "tcsh"`,
		"topics create":          "too few arguments",
		"serve a b":              "too many arguments",
		"serve --nope":           "unknown flag: --nope; see 'brokerkit serve --help'",
		"serve --log-level loud": "must be debug",
		"serve missing.file":     "missing.file",
	} {
		run(t, strings.Fields(line)...).Fails(t, cli.Usage, words)
	}
}

func TestHelpVersionAndCompletions(t *testing.T) {
	require.Contains(t, run(t).OK(t), "Exit codes")
	require.Equal(t, "brokerkit "+version()+"\n", run(t, "--version").OK(t))
	require.Equal(t, version(), clitest.Decode[struct{ Version string }](t, run(t, "version", "--json").OK(t)).Version)
	for _, shell := range []string{"bash", "zsh", "fish", "powershell"} {
		require.Contains(t, run(t, "completion", shell).OK(t), "__complete")
	}
}

func TestAPortInUseIsReportedBeforeTheStoreIsReached(t *testing.T) {
	l, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer l.Close()
	addr := l.Addr().String()
	run(t, "serve", "--dir", t.TempDir(), "--listen", addr).Fails(t, cli.Failed, "cannot listen on "+addr)
	run(t, "serve", "--dir", t.TempDir(), "--listen", addr, "--id", "1", "--store", "etcd://"+addr).Fails(t, cli.Failed, "cannot listen on "+addr)
	run(t, "serve", "--dir", t.TempDir(), "--listen", "127.0.0.1:0", "--id", "2", "--log-level", "warn", "--store", raftScheme+"2@"+addr).
		Fails(t, cli.Failed, addr+", the Raft port of voter 2")
}
