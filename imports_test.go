package brokerkit_test

import (
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

const module = "github.com/brokerkit/brokerkit"

// dependencies lists what a program that imports pkg links, beyond the standard library.
func dependencies(t *testing.T, pkg string) []string {
	t.Helper()
	out, err := exec.CommandContext(t.Context(), "go", "list", "-deps", "-f", "{{if not .Standard}}{{.ImportPath}}{{end}}", "./"+pkg).Output()
	require.NoError(t, err)
	return strings.Fields(string(out))
}

// The check is transitive, so a helper in internal/ cannot smuggle a package in.
func TestPackagesImportOnlyWhatLiesBeneathThem(t *testing.T) {
	logs := []string{"log", "log/record", "log/vfs", "zerocopy"}
	underBroker := append([]string{"broker/auth", "wiring", "replica", "controller", "controller/local", "coordinator", "assignor"}, logs...)
	for pkg, allowed := range map[string][]string{
		"zerocopy":       nil,
		"assignor":       nil,
		"controller":     nil,
		"log/record":     nil,
		"log":            logs,
		"replica":        logs,
		"coordinator":    {"log/record", "assignor"},
		"wiring":         append([]string{"replica", "controller", "coordinator", "assignor"}, logs...),
		"broker/auth":    nil,
		"broker":         underBroker,
		"broker/metrics": append([]string{"broker"}, underBroker...),
	} {
		for _, path := range dependencies(t, pkg) {
			name, ours := strings.CutPrefix(path, module+"/")
			if ours && name != pkg && !strings.Contains("/"+name, "/internal/") {
				require.Contains(t, allowed, name, "%s depends on %s", pkg, name)
			}
		}
	}
}

func TestOnlyTheLibrariesInUseAreLinked(t *testing.T) {
	backEnds := []string{"go.etcd.io/etcd", "github.com/go-zookeeper", "google.golang.org/grpc", "github.com/hashicorp/raft"}
	optional := append([]string{"github.com/prometheus/"}, backEnds...)
	protocolAndStores := append([]string{"github.com/twmb/franz-go", "go.etcd.io/bbolt"}, optional...)
	for pkg, banned := range map[string][]string{
		"zerocopy":       protocolAndStores,
		"log":            protocolAndStores,
		"broker/auth":    protocolAndStores,
		"wiring":         append([]string{"github.com/twmb/franz-go/pkg/kgo", "go.etcd.io/bbolt"}, optional...),
		"broker":         optional,
		"broker/metrics": backEnds,
	} {
		for _, path := range dependencies(t, pkg) {
			linked := slices.ContainsFunc(banned, func(prefix string) bool { return strings.HasPrefix(path, prefix) })
			require.False(t, linked, "%s links %s", pkg, path)
		}
	}
}

func TestCorePackagesKeepWireTypesOutOfTheirAPI(t *testing.T) {
	for _, pkg := range []string{"log", "replica", "controller", "coordinator", "assignor", "zerocopy", "wiring"} {
		api, err := exec.CommandContext(t.Context(), "go", "doc", "-all", "./"+pkg).Output()
		require.NoError(t, err)
		require.NotContains(t, string(api), "kmsg.", pkg)
	}
}
