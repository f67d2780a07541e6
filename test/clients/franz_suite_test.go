package clients

import (
	"flag"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/test/internal/backend"
	"github.com/brokerkit/brokerkit/test/internal/proc"
	"github.com/brokerkit/brokerkit/test/internal/workload"
)

var wholeFranzSuite = flag.Bool("franz-suite", false, "run every listed test of franz-go's, at its full size, and not only a small TestTxnEtl")

// franzTests are the tests of package kgo that talk to a broker, and to nothing but the one in
// KGO_SEEDS. Some of the others dial fixed addresses, so read a test before adding it. Left out
// too are those for what brokerkit lacks (share groups and KIP-848) and for listeners with SASL.
var franzTests = []string{
	"TestTxnEtl", "TestGroupETL", "TestGroupSimple",

	"TestPing", "TestUnknownGroupOffsetFetchPinned", "TestIssue1034",

	"TestClient_Produce", "TestClient_ProduceLargeMessages", "TestIssue769", "TestIssue831",
	"TestIssueProduceSyncManualPartitionNegativeDoesNotPanic",

	"TestAddRemovePartitions", "TestConsumeMaxDecompressBatchBytes", "TestConsumeRegex", "TestConsumeTopicRetrieval",
	"TestConsumeTopicRetrieval_Many", "TestDirectPartitionPurge", "TestHookPollStart", "TestIssue325", "TestIssue337",
	"TestIssue434", "TestIssue523", "TestIssue648", "TestIssue810", "TestIssue865",
	"TestIssueFetchLargerThanBrokerMaxReadBytes", "TestPauseIssue489", "TestPauseIssueOct2023", "TestPooling",
}

// The tests come from the module cache, at the release in go.mod.
func TestFranzGosOwnTestsPass(t *testing.T) {
	t.Parallel()
	binary := filepath.Join(t.TempDir(), "kgo.test")
	proc.MustRun(t, exec.Command("go", "test", "-c", "-vet=off", "-o", binary, "github.com/twmb/franz-go/pkg/kgo"))

	var seeds []string
	for _, b := range workload.Start(t, "", backend.RaftURL(t, 3), 3).Brokers {
		seeds = append(seeds, b.Addr)
	}
	tests, env := franzTests, []string{"KGO_SEEDS=" + strings.Join(seeds, ","), "KGO_LOG_LEVEL=none"}
	if !*wholeFranzSuite {
		tests, env = tests[:1], append(env, "KGO_TEST_RECORDS=25000")
	}
	cmd := exec.Command(binary, "-test.v", "-test.parallel=8", "-test.timeout=15m",
		"-test.run", fmt.Sprintf("^(%s)$", strings.Join(tests, "|")), "-test.skip", "./848|././848")
	cmd.Env = env // and no other KGO_ variable
	suite := proc.Background(t, cmd)
	<-suite.Done()
	require.NoError(t, suite.Wait())

	verdicts := slices.DeleteFunc(lines(suite.Stdout()), func(line string) bool { return !strings.HasPrefix(strings.TrimSpace(line), "--- ") })
	report := strings.Join(verdicts, "\n")
	t.Log("\n" + report)
	require.NotContains(t, report, "--- SKIP")
	for _, name := range slices.Concat(tests, []string{"TestTxnEtl/range", "TestTxnEtl/cooperative-sticky", "TestTxnEtl/cooperative-sticky/static"}) {
		require.Contains(t, report, "--- PASS: "+name+" ")
	}
}
