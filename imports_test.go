package brokerkit_test

import (
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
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

var (
	logPackages  = []string{"log/record", "log/vfs", "zerocopy", "log"}
	corePackages = slices.Concat(logPackages, []string{"replica", "controller", "coordinator", "coordinator/txn", "coordinator/share", "assignor"})
	underBroker  = slices.Concat(corePackages, []string{"wiring", "broker/auth", "controller/local"})
	underStores  = []string{"controller", "log/vfs"}
	backEnds     = []string{"controller/zookeeper", "controller/etcd", "controller/raft"}
)

// mayLink says which other public packages each one may link, directly or not.
// Every package may also link the root, and the helpers that [floors] calls leaves.
var mayLink = map[string][]string{
	"zerocopy":                  nil,
	"log/record":                nil,
	"log/vfs":                   nil,
	"log":                       logPackages,
	"replica":                   logPackages,
	"assignor":                  nil,
	"assignor/assignortest":     {"assignor"},
	"assignor/kgobalancer":      {"assignor"},
	"assignor/saramabalancer":   {"assignor"},
	"assignor/kafkagobalancer":  {"assignor"},
	"coordinator":               {"log/record", "assignor"},
	"coordinator/txn":           {"log/record", "assignor", "coordinator"},
	"coordinator/share":         {"log/record", "assignor", "coordinator"},
	"controller":                nil,
	"controller/controllertest": {"controller"},
	"controller/local":          underStores,
	"controller/zookeeper":      underStores,
	"controller/etcd":           underStores,
	"controller/raft":           append([]string{"broker/auth"}, underStores...),
	"wiring":                    corePackages,
	"broker/auth":               nil,
	"broker/importer":           {"log/record"},
	"broker/auth/oauth":         {"broker/auth"},
	"broker":                    underBroker,
	"broker/metrics":            append([]string{"broker"}, underBroker...),
	"broker/brokertest":         append([]string{"broker"}, underBroker...),
	"cmd/brokerkit":             slices.Concat(underBroker, backEnds, []string{"broker", "broker/importer", "broker/metrics", "broker/auth/oauth"}),
}

// leaf is the floor of a helper that links no public package but the root, and that any may link.
const leaf = ""

// floors names, for each package in internal/, the lowest public package that may link it.
// The same limits apply to it as to that package. One in X/internal/ is on the floor of X.
var floors = map[string]string{
	"internal/replicacore":        "replica",
	"internal/controllercore":     "controller",
	"internal/coordinatorcore":    "coordinator",
	"internal/consumercore":       "assignor",
	"internal/sharegroupcore":     "assignor",
	"internal/txncore":            "coordinator/txn",
	"internal/sharestatecore":     "coordinator",
	"internal/sharepartitioncore": "coordinator",
	"internal/shard":              "coordinator",
	"internal/shard/host":         "coordinator",
	"internal/guard/guardfs":      "log",
	"internal/producerstate":      "log",
	"internal/reserve":            "log/vfs",
	"internal/fetchtag":           "broker",
	"internal/healthwire":         "broker",
	"internal/balancewire":        "broker",
	"internal/importwire":         leaf,
	"internal/restorewire":        "broker",
	"internal/quotawire":          "broker",

	"internal/burst":          leaf,
	"internal/fdlimit":        leaf,
	"internal/formats":        leaf,
	"internal/guard":          leaf,
	"internal/guard/guardnet": leaf,
	"internal/latency":        leaf,
	"internal/memconn":        leaf,
	"internal/peerconn":       leaf,
	"internal/peerlimit":      leaf,
	"internal/principal":      leaf,
	"internal/private":        leaf,
	"internal/rebalance":      leaf,
	"internal/saslclient":     leaf,
	"internal/settings":       leaf,
	"internal/slicex":         leaf,
	"internal/syncx":          leaf,
	"internal/tlsclient":      leaf,
	"internal/topicname":      leaf,
}

// floorOf returns the public package whose limits apply to pkg.
func floorOf(pkg string) (floor string, known bool) {
	if strings.HasPrefix(pkg, "internal/") {
		floor, known = floors[pkg]
		return floor, known
	}
	if pkg == "controller/internal/boltfile" {
		return "controller/local", true // and Raft, which keeps its log in such a file
	}
	floor, _, _ = strings.Cut(pkg, "/internal/")
	_, known = mayLink[floor]
	return floor, known
}

func isTestOnly(pkg string) bool {
	return strings.HasPrefix(pkg, "internal/testing/") || strings.Contains(pkg, "/internal/") && strings.HasSuffix(pkg, "test")
}

// linkedPackages maps each package of this module, but the root, to the others that it links.
func linkedPackages(t *testing.T) map[string][]string {
	out, err := exec.CommandContext(t.Context(), "go", "list", "-f", `{{.ImportPath}} {{join .Deps " "}}`, "./...").Output()
	require.NoError(t, err)
	linked := map[string][]string{}
	for line := range strings.Lines(string(out)) {
		paths := strings.Fields(line)
		pkg, ours := strings.CutPrefix(paths[0], module+"/")
		if !ours {
			continue
		}
		linked[pkg] = nil
		for _, path := range paths[1:] {
			if dependency, ours := strings.CutPrefix(path, module+"/"); ours {
				linked[pkg] = append(linked[pkg], dependency)
			}
		}
	}
	return linked
}

// checkLink returns why pkg may not link dependency, if it may not.
func checkLink(pkg, dependency string) error {
	if isTestOnly(dependency) {
		return fmt.Errorf("%s links %s, which is only for tests", pkg, dependency)
	}
	if strings.HasPrefix(pkg, "examples/") {
		return nil
	}
	from, _ := floorOf(pkg)
	to, _ := floorOf(dependency)
	if pkg == "controller/raft" && dependency == "controller/internal/boltfile" {
		return nil
	}
	if to != leaf && to != from && !slices.Contains(mayLink[from], to) {
		return fmt.Errorf("%s links %s, which is not beneath it", pkg, dependency)
	}
	return nil
}

func TestPackagesImportOnlyWhatLiesBeneathThem(t *testing.T) {
	linked := linkedPackages(t)
	for pkg, dependencies := range linked {
		if isTestOnly(pkg) {
			continue
		}
		_, known := floorOf(pkg)
		assert.True(t, known || strings.HasPrefix(pkg, "examples/"), "give %s its place in mayLink or floors", pkg)
		for _, dependency := range dependencies {
			assert.NoError(t, checkLink(pkg, dependency))
		}
	}
	for pkg := range floors {
		assert.Contains(t, linked, pkg)
	}
}

func TestTheImportCheckRefusesLinksToAHigherFloor(t *testing.T) {
	for _, link := range [][2]string{
		{"log", "internal/controllercore"},
		{"log/internal/segment", "replica"},
		{"coordinator", "internal/replicacore"},
		{"internal/replicacore", "internal/controllercore"},
		{"internal/syncx", "log"},
		{"broker", "controller/raft"},
		{"broker", "internal/testing/testcert"},
		{"cmd/brokerkit", "cmd/brokerkit/internal/clitest"},
		{"examples/log", "internal/testing/sim"},
	} {
		require.Error(t, checkLink(link[0], link[1]), link)
	}
}

func TestOnlyTheLibrariesInUseAreLinked(t *testing.T) {
	storeClients := []string{"go.etcd.io/etcd", "github.com/go-zookeeper", "google.golang.org/grpc", "github.com/hashicorp/raft"}
	optional := append([]string{"github.com/prometheus/"}, storeClients...)
	protocolAndStores := append([]string{"github.com/twmb/franz-go", "go.etcd.io/bbolt"}, optional...)
	for pkg, banned := range map[string][]string{
		"zerocopy":       protocolAndStores,
		"log":            protocolAndStores,
		"broker/auth":    protocolAndStores,
		"wiring":         append([]string{"github.com/twmb/franz-go/pkg/kgo", "go.etcd.io/bbolt"}, optional...),
		"broker":         optional,
		"broker/metrics": storeClients,
	} {
		for _, path := range dependencies(t, pkg) {
			linked := slices.ContainsFunc(banned, func(prefix string) bool { return strings.HasPrefix(path, prefix) })
			require.False(t, linked, "%s links %s", pkg, path)
		}
	}
}

func TestOnlyItsAdapterLinksAnotherClient(t *testing.T) {
	for adapter, client := range map[string]string{
		"assignor/saramabalancer":  "github.com/IBM/sarama",
		"assignor/kafkagobalancer": "github.com/segmentio/kafka-go",
	} {
		template := fmt.Sprintf(`{{range .Deps}}{{if eq . %q}}{{$.ImportPath}}{{end}}{{end}}`, client)
		out, err := exec.CommandContext(t.Context(), "go", "list", "-f", template, "./...").Output()
		require.NoError(t, err)
		require.Equal(t, []string{module + "/" + adapter}, strings.Fields(string(out)), "the packages that link %s", client)
	}
}

func TestCorePackagesKeepWireTypesOutOfTheirAPI(t *testing.T) {
	for _, pkg := range []string{"log", "replica", "controller", "coordinator", "assignor", "zerocopy", "wiring"} {
		api, err := exec.CommandContext(t.Context(), "go", "doc", "-all", "./"+pkg).Output()
		require.NoError(t, err)
		require.NotContains(t, string(api), "kmsg.", pkg)
	}
}
