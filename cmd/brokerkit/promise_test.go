package main

import (
	"flag"
	"log/slog"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/broker/brokertest"
	"github.com/brokerkit/brokerkit/internal/settings"
)

const promisedNames = "../../api/names.txt"

var promise = flag.Bool("update", false, "record new names in "+promisedNames)

// names lists what scripts, configuration files and dashboards can depend on.
func names(t *testing.T) []string {
	all := slices.Concat(commandNames(), settingNames(), metricNames(t), routeNames(t), jsonOutputNames(t), jsonFieldNames(t))
	return slices.Compact(slices.Sorted(slices.Values(all)))
}

func startCluster(t *testing.T, brokers int) *brokertest.Cluster {
	return brokertest.Start(t, brokertest.Config{Brokers: brokers, LogLevel: slog.LevelError, Settings: map[string]string{
		"broker.session.timeout.ms": "30000", // so that a slow machine does not change what is printed
	}})
}

// commandNames lists the commands, and the flags of each with their types.
func commandNames() (all []string) {
	root := newRoot()
	root.InitDefaultVersionFlag()
	root.Flags().VisitAll(func(f *pflag.Flag) { all = append(all, "brokerkit --"+f.Name+" "+f.Value.Type()) })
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
		if f := cmd.Flag("bootstrap-server"); f != nil { // an alias, which no list of flags shows
			all = append(all, cmd.CommandPath()+" --bootstrap-server --"+f.Name)
		}
	})
	return all
}

func settingNames() (all []string) {
	for _, s := range slices.Concat(settings.All(), settings.Program()) {
		if s.TopicName != "" {
			all = append(all, "topic setting "+s.TopicName)
		}
		if s.GroupName != "" {
			all = append(all, "group setting "+s.GroupName)
		}
		if s.BrokerName != "" {
			for _, name := range settings.Names(s.BrokerName) {
				all = append(all, "broker setting "+name)
			}
		}
	}
	return all
}

func TestNoPromisedNameIsGone(t *testing.T) {
	recorded, err := os.ReadFile(promisedNames)
	require.NoError(t, err)
	then := strings.FieldsFunc(string(recorded), func(r rune) bool { return r == '\n' || r == '\r' })
	now := names(t)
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
