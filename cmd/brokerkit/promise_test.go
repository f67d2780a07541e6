package main

import (
	"flag"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/internal/settings"
)

const promisedNames = "../../api/names.txt"

var promise = flag.Bool("update", false, "record new commands, flags and settings in "+promisedNames)

// names lists what scripts and configuration files can depend on.
func names() (all []string) {
	eachCommand(newRoot(), func(cmd *cobra.Command) {
		for _, name := range append([]string{cmd.Name()}, cmd.Aliases...) {
			all = append(all, cmd.Parent().CommandPath()+" "+name)
		}
		note := func(f *pflag.Flag) {
			all = append(all, cmd.CommandPath()+" --"+f.Name+" "+f.Value.Type())
			if f.Shorthand != "" {
				all = append(all, cmd.CommandPath()+" -"+f.Shorthand+" --"+f.Name)
			}
		}
		cmd.LocalFlags().VisitAll(note)
		cmd.InheritedFlags().VisitAll(note)
	})
	for _, s := range slices.Concat(settings.All(), settings.Program()) {
		if s.TopicName != "" {
			all = append(all, "topic setting "+s.TopicName)
		}
		if s.BrokerName != "" {
			for _, name := range settings.Names(s.BrokerName) {
				all = append(all, "broker setting "+name)
			}
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(all)))
}

func TestNoCommandFlagOrSettingIsGone(t *testing.T) {
	recorded, err := os.ReadFile(promisedNames)
	require.NoError(t, err)
	then, now := strings.FieldsFunc(string(recorded), func(r rune) bool { return r == '\n' || r == '\r' }), names()
	require.Empty(t, missingFrom(now, then), "these were promised")
	if *promise {
		require.NoError(t, os.WriteFile(promisedNames, []byte(strings.Join(now, "\n")+"\n"), 0o644))
		return
	}
	require.Empty(t, missingFrom(then, now), "to promise these additions, run go test ./cmd/brokerkit -update")
}

func missingFrom(have, want []string) []string {
	return slices.DeleteFunc(slices.Clone(want), func(name string) bool { return slices.Contains(have, name) })
}
