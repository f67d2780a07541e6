package clients

import (
	"context"
	"flag"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit/test/internal/backend"
	"github.com/brokerkit/brokerkit/test/internal/proc"
	"github.com/brokerkit/brokerkit/test/internal/serve"
	"github.com/brokerkit/brokerkit/test/internal/workload"
)

var (
	wholeFranzSuite = flag.Bool("franz-suite", false, "run every listed test of franz-go's, and not only the default ones")
	franzRecords    = flag.Int("franz-records", 25_000, "how many records franz-go's ETL tests move; its own default is 500,000")
)

// franzTests are the tests of package kgo that talk to a broker, and to nothing but the one in
// KGO_SEEDS. Some of the others dial fixed addresses, so read a test before adding it. Left out
// too are those for listeners with SASL.
var franzTests = []string{
	"TestShareGroupETL", "TestGroupETL", "TestGroupSimple", "Test848RegexBrokerResolves",

	"TestPing", "TestUnknownGroupOffsetFetchPinned", "TestIssue1034",

	"TestClient_Produce", "TestClient_ProduceLargeMessages", "TestIssue769", "TestIssue831",
	"TestIssueProduceSyncManualPartitionNegativeDoesNotPanic",

	"TestAddRemovePartitions", "TestConsumeMaxDecompressBatchBytes", "TestConsumeRegex", "TestConsumeTopicRetrieval",
	"TestConsumeTopicRetrieval_Many", "TestDirectPartitionPurge", "TestHookPollStart", "TestIssue325", "TestIssue337",
	"TestIssue434", "TestIssue523", "TestIssue648", "TestIssue810", "TestIssue865",
	"TestIssueFetchLargerThanBrokerMaxReadBytes", "TestPauseIssue489", "TestPauseIssueOct2023", "TestPooling",
}

// defaultFranzTests are like them, and run without -franz-suite too.
var defaultFranzTests = []string{"TestTxnEtl", "TestShareGroupAckOnClose", "TestShareGroupOffsetsAdmin"}

// The tests come from the module cache, at the release in go.mod.
func TestFranzGosOwnTestsPass(t *testing.T) {
	t.Parallel()
	binary := filepath.Join(t.TempDir(), "kgo.test")
	proc.MustRun(t, exec.Command("go", "test", "-c", "-vet=off", "-o", binary, "github.com/twmb/franz-go/pkg/kgo"))

	seeds, tests := startThreeBrokers(t), defaultFranzTests
	if *wholeFranzSuite {
		tests = slices.Concat(tests, franzTests)
	}
	cmd := exec.Command(binary, "-test.v", "-test.parallel=8", "-test.timeout=10m", "-test.run", fmt.Sprintf("^(%s)$", strings.Join(tests, "|")))
	// It inherits no other KGO_ variable.
	cmd.Env = []string{"KGO_SEEDS=" + strings.Join(seeds, ","), "KGO_LOG_LEVEL=none", fmt.Sprint("KGO_TEST_RECORDS=", *franzRecords)}
	suite := proc.Background(t, cmd)
	<-suite.Done()
	require.NoError(t, suite.Wait())

	verdicts := slices.DeleteFunc(lines(suite.Stdout()), func(line string) bool { return !strings.HasPrefix(strings.TrimSpace(line), "--- ") })
	report := strings.Join(verdicts, "\n")
	t.Log("\n" + report)
	require.NotContains(t, report, "--- SKIP")
	require.NotContains(t, suite.Stdout(), "skipping validation")
	for _, name := range slices.Concat(tests, []string{"TestTxnEtl/range", "TestTxnEtl/cooperative-sticky", "TestTxnEtl/cooperative-sticky/static",
		"TestTxnEtl/range/848", "TestTxnEtl/sticky/848", "TestTxnEtl/sticky/848/static"}) {
		require.Contains(t, report, "--- PASS: "+name+" ")
	}
}

// startThreeBrokers returns the addresses of a cluster on default settings, once each broker knows of all.
func startThreeBrokers(t *testing.T) (addrs []string) {
	store := backend.RaftURL(t, 3)
	var brokers []*serve.Broker
	for id := 1; id <= 3; id++ {
		brokers = append(brokers, serve.Spawn(t, serve.Config{ID: id, Store: store}))
	}
	for _, b := range brokers {
		b.AwaitReady()
		seed := newFranz(t, b.Addr).SeedBrokers()[0]
		workload.Eventually(t, "every broker", func(ctx context.Context) error {
			md, err := kmsg.NewPtrMetadataRequest().RequestWith(ctx, seed)
			if err == nil && len(md.Brokers) < len(brokers) {
				return fmt.Errorf("only %d are registered", len(md.Brokers))
			}
			return err
		})
		addrs = append(addrs, b.Addr)
	}
	return addrs
}
