package settings

import (
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

var update = flag.Bool("update", false, "rewrite the tables of docs/configuration.md")

func TestTheReferencePageIsCurrent(t *testing.T) {
	const (
		path   = "../../docs/configuration.md"
		marker = "<!-- What follows is generated: go test ./internal/settings -update -->\n"
	)
	page, err := os.ReadFile(path)
	require.NoError(t, err)
	prose, tables, found := strings.Cut(strings.ReplaceAll(string(page), "\r\n", "\n"), marker)
	require.True(t, found, "%s has lost its marker", path)
	if *update {
		tables = reference()
		require.NoError(t, os.WriteFile(path, []byte(prose+marker+tables), 0o644))
	}
	require.Equal(t, reference(), tables, "the page is stale: run go test ./internal/settings -update")
}

func reference() string {
	var page strings.Builder
	section := func(title, intro string, header ...string) {
		fmt.Fprintf(&page, "\n## %s\n\n%s\n\n| %s |\n%s|\n", title, intro, strings.Join(header, " | "), strings.Repeat("|---", len(header)))
	}
	line := func(cells ...string) { fmt.Fprintf(&page, "| %s |\n", strings.Join(cells, " | ")) }

	section("Settings of `serve`", "In Go, these are fields of `broker.Config`.", "Name", "Default", "Allowed", "Meaning")
	for _, s := range programTable {
		line(s.brokerCell(), s.defaultCell(), s.Allowed, s.Doc)
	}
	section("Broker settings", "Those marked † can be changed while the broker runs, through Kafka's API.", "Name", "Default", "Allowed", "Meaning")
	for _, s := range brokerTable {
		line(s.brokerCell()+map[bool]string{true: " †"}[s.Dynamic], s.defaultCell(), s.Allowed, s.Doc)
	}
	section("Transaction settings", "These are broker settings too.", "Name", "Default", "Allowed", "Meaning")
	for _, s := range transactionTable {
		line(s.brokerCell(), s.defaultCell(), s.Allowed, s.Doc)
	}
	section("Settings for consumer and share groups", "These are broker settings too.", "Name", "Default", "Allowed", "Meaning")
	for _, s := range groupsTable {
		line(s.brokerCell(), s.defaultCell(), s.Allowed, s.Doc)
	}
	for _, s := range shareStateTable {
		line(s.brokerCell(), s.defaultCell(), s.Allowed, s.Doc)
	}
	section("Group settings", "A group's own value can be changed at any time. The broker's name sets the default for every group, and is read at the start. None applies to a classic group.",
		"On a group", "On a broker", "Default", "Allowed", "Meaning")
	for _, s := range groupTable {
		allowed := s.Allowed
		if s.least != nil {
			allowed = "within the bounds below"
		}
		line(code(s.GroupName), s.brokerCell(), s.defaultCell(), allowed, s.Doc)
	}
	section("Bounds of group settings", "These broker settings bound both the broker's value and each group's. A group's value that was stored under wider bounds is moved to the nearest one.",
		"Name", "Default", "Allowed")
	for _, s := range groupTable {
		if s.least != nil {
			line(s.least.brokerCell(), s.least.defaultCell(), s.least.Allowed)
			line(s.most.brokerCell(), s.most.defaultCell(), s.most.Allowed)
		}
	}
	section("Topic settings", "The broker's name sets the default for every topic. Both can be changed while the broker runs.",
		"On a topic", "On a broker", "Default", "Allowed", "Meaning")
	for _, s := range topicTable {
		line(code(s.TopicName), s.brokerCell(), s.defaultCell(), s.Allowed, s.Doc)
	}
	section("Refused settings", "Unless they are listed above, these stop `serve`, also after `listener.name.NAME.`. An empty value is always let through.",
		"Name", "Let through if", "Without it")
	for _, g := range safeguards {
		names := strings.Fields(strings.ReplaceAll(g.names+" ", ". ", ".* "))
		line(code(strings.Join(names, "`, `")), code(g.harmless), g.risk)
	}
	return page.String()
}

func code(text string) string {
	if text == "" {
		return ""
	}
	return "`" + text + "`"
}

func (s *Setting) brokerCell() string { return code(strings.Join(Names(s.BrokerName), "`, `")) }

func (s *Setting) defaultCell() string {
	if s.Default == unlimited {
		return "no limit"
	}
	return code(s.Default)
}

func TestNoNameIsDefinedTwice(t *testing.T) {
	seen := map[string]bool{}
	for _, s := range append(Program(), All()...) {
		names := []string{"topic " + s.TopicName, "group " + s.GroupName, "broker " + s.BrokerName}
		for _, a := range s.aliases {
			names = append(names, "broker "+a.name)
		}
		for _, name := range names {
			require.False(t, seen[name], name)
			seen[name] = !strings.HasSuffix(name, " ")
		}
	}
}
