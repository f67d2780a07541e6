package tools

import (
	"flag"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/test/internal/kafka"
	"github.com/brokerkit/brokerkit/test/internal/serve"
)

var onKafka = flag.Bool("kafka", false, "run against Kafka, to check what is expected")

// A run is one use of a script. In its command, @ stands for the broker and DIR for the input files.
type run struct {
	command string
	// prints is a pattern for its output and its errors together.
	prints string
	fails  bool
	// differs names the row of docs/compatibility.md by which Kafka does otherwise.
	differs string
}

var inputFiles = map[string]string{
	"topics.json":    `{"version":1,"topics":[{"topic":"t"}]}`,
	"anywhere.json":  `{"version":1,"partitions":[{"topic":"t","partition":0,"replicas":[1],"log_dirs":["any"]}]}`,
	"elsewhere.json": `{"version":1,"partitions":[{"topic":"t","partition":0,"replicas":[1],"log_dirs":["/elsewhere"]}]}`,
	"delete.json":    `{"version":1,"partitions":[{"topic":"one","partition":0,"offset":1}]}`,
}

// runs are in order: some need what earlier ones have made.
var runs = []run{
	{command: "TopicCommand @ --create --topic t --partitions 2", prints: "Created topic t"},
	{command: "TopicCommand @ --create --topic t --if-not-exists"},
	{command: "TopicCommand @ --create --topic one --config retention.ms=86400000"},
	{command: "TopicCommand @ --describe --topic t", prints: `Partition: 1\s+Leader: 1\s+Replicas: 1\s+Isr: 1\s+Elr: \s+LastKnownElr: \n`},
	{command: "TopicCommand @ --describe --partition-size-limit-per-response 1", prints: `(?s)Topic: t\s+Partition: 0.*Topic: t\s+Partition: 1`},
	{command: "TopicCommand @ --describe --at-min-isr-partitions", prints: `Topic: t\s+Partition: 1`},
	{command: "TopicCommand @ --describe --under-min-isr-partitions"},
	{command: "TopicCommand @ --describe --topics-with-overrides", prints: "retention.ms=86400000"},
	{command: "TopicCommand @ --describe --topic absent", fails: true, prints: "does not exist"},
	{command: "TopicCommand @ --list --exclude-internal", prints: "one\nt\n"},

	{command: "ProducerPerformance @ --topic one --num-records 20 --record-size 10 --throughput -1", prints: "20 records sent"},
	{command: "ProducerPerformance @ --topic t --num-records 2 --record-size 10 --throughput -1 --transactional-id tx", prints: "2 records sent"},
	{command: "ConsumerPerformance @ --topic one --num-records 20 --group g", prints: ", 20, "},
	{command: "EndToEndLatency @ --topic e2e --num-records 5 --producer-acks all --record-size 10", prints: "Avg latency"},
	{command: "GetOffsetShell @ --topic one", prints: "one:0:20"},
	{command: "GetOffsetShell @ --topic one --time max-timestamp", prints: `one:0:\d`},
	{command: "GetOffsetShell @ --topic one --time earliest-local", prints: "one:0:0"},
	{command: "GetOffsetShell @ --topic one --time latest-tiered"},
	{command: "DeleteRecordsCommand @ --offset-json-file DIR/delete.json", prints: "low_watermark: 1"},

	{command: "BrokerApiVersionsCommand @", prints: `Produce\(0\): 0 to 13`},
	{command: "ClusterTool cluster-id @", prints: `Cluster ID: \S{22}`},
	{command: "ClusterTool list-endpoints @ --include-fenced-brokers", prints: `1 +127.0.0.1 .* unfenced`},
	{command: "ClusterTool unregister @ --id 9", fails: true, prints: "not (currently )?registered"},
	{command: "MetadataQuorumCommand @ remove-controller -i 9 -d AAAAAAAAAAAAAAAAAAABAA", fails: true, prints: "VoterNotFound"},
	{command: "MetadataQuorumCommand @ describe --status", prints: `(?s)LeaderId: +1\n.*MaxFollowerLag: +0\n.*CurrentVoters: +\[\{"id": 1,`},
	{command: "MetadataQuorumCommand @ describe --replication --human-readable", prints: `ms ago\s+Leader`},

	{command: "FeatureCommand @ describe", prints: `metadata.version .*FinalizedVersionLevel: 4.4-IV2`},
	{command: "FeatureCommand @ describe --node-id 1", prints: `transaction.version .*FinalizedVersionLevel: 2`},
	{command: "FeatureCommand @ upgrade --release-version 4.4 --dry-run", prints: "metadata.version can be upgraded to 33"},
	{command: "FeatureCommand @ upgrade --release-version 4.4", fails: true, prints: "Could not upgrade streams.version to 1. streams.version stays at 0", differs: "Feature flags"},
	{command: "FeatureCommand @ upgrade --feature transaction.version=2 --dry-run", prints: "can be upgraded to 2"},
	{command: "FeatureCommand @ upgrade --feature group.version=1", prints: "was upgraded to 1"},
	{command: "FeatureCommand @ upgrade --feature transaction.version=3 --dry-run", fails: true},
	{command: "FeatureCommand @ upgrade --feature streams.version=1 --dry-run", fails: true, prints: "not served", differs: "Feature flags"},
	{command: "FeatureCommand @ downgrade --feature transaction.version=1 --dry-run", fails: true, prints: "restart each broker", differs: "Feature flags"},

	{command: "TransactionsCommand @ describe-producers --topic one --partition 0", prints: `\n\d+\s+0\s+-1\s+19\s`},
	{command: "TransactionsCommand @ describe-producers --topic one --partition 0 --broker-id 1", prints: `\n\d+\s+0\s+-1\s+19\s`},
	{command: "TransactionsCommand @ list", prints: `tx\s+1\s`},
	{command: "TransactionsCommand @ find-hanging --broker-id 1"},

	{command: "ClientMetricsCommand @ --list"},
	{command: "ClientMetricsCommand @ --describe"},
	{command: "ClientMetricsCommand @ --describe --name absent", prints: "doesn't exist"},
	{command: "ClientMetricsCommand @ --alter --name m --interval 5000", fails: true, prints: "would have no effect", differs: "Client metrics"},

	{command: "ConfigCommand @ --describe --entity-type client-metrics"},
	{command: "ConfigCommand @ --describe --entity-type groups"},
	{command: "ConfigCommand @ --describe --entity-type brokers", prints: "Dynamic configs for broker 1"},
	{command: "ConfigCommand @ --describe --entity-type topics", prints: "retention.ms=86400000"},
	{command: "ConfigCommand @ --describe --entity-type broker-loggers --entity-name 1", prints: "broker-logger 1"},
	{command: "ConfigCommand @ --alter --broker-logger 1 --add-config no.such=DEBUG", fails: true},
	{command: "ConfigCommand @ --alter --broker-logger 1 --add-config root=WARN", differs: "Broker loggers"},
	{command: "ConfigCommand @ --describe --broker-logger 1", prints: "root=WARN", differs: "Broker loggers"},
	{command: "ConfigCommand @ --alter --broker 1 --add-config log.cleaner.threads=2"},
	{command: "ConfigCommand @ --alter --broker 1 --add-config num.io.threads=10", fails: true, prints: "would have no effect", differs: "Settings of threads and buffers"},
	{command: "ConfigCommand @ --alter --broker-defaults --add-config message.max.bytes=2000000"},
	{command: "ConfigCommand @ --describe --broker 1", prints: "log.cleaner.threads=2"},

	{command: "reassign.ReassignPartitionsCommand @ --generate --topics-to-move-json-file DIR/topics.json --broker-list 1", prints: "Proposed"},
	{command: "reassign.ReassignPartitionsCommand @ --execute --reassignment-json-file DIR/anywhere.json --throttle 100000 --replica-alter-log-dirs-throttle 100000"},
	{command: "reassign.ReassignPartitionsCommand @ --verify --reassignment-json-file DIR/anywhere.json", prints: "is completed"},
	{command: "reassign.ReassignPartitionsCommand @ --execute --reassignment-json-file DIR/elsewhere.json", fails: true, prints: "Failed to alter dir"},
	{command: "reassign.ReassignPartitionsCommand @ --cancel --reassignment-json-file DIR/anywhere.json", prints: "None of the specified"},
	{command: "LogDirsCommand @ --describe --topic-list t", prints: `"partition":"t-1"`},
	{command: "LeaderElectionCommand @ --election-type preferred --all-topic-partitions"},
	{command: "LeaderElectionCommand @ --election-type unclean --topic t --partition 0", prints: "already elected"},

	{command: "GroupsCommand @ --list", prints: `g\s+Classic`},
	{command: "GroupsCommand @ --list --streams"},
	{command: "streams.StreamsGroupCommand @ --list"},
	{command: "consumer.group.ConsumerGroupCommand @ --describe --all-groups --verbose", prints: `g\s+one\s+0\s`},
	{command: "consumer.group.ShareGroupCommand @ --list"},
	{command: "StreamsResetter @ --application-id app --input-topics one", prints: "Topic: one Partition: 0 Offset: 1"},
	{command: "AclCommand @ --list", fails: true, prints: "SecurityDisabledException"},
}

func TestKafkasScripts(t *testing.T) {
	tools := kafka.StartTools(t)
	var addr string
	if *onKafka {
		addr = kafka.Start(t, kafka.Config{}).Addr
	} else {
		addr = serve.Start(t, serve.Config{ID: kafka.NodeID}).Addr
	}
	dir := t.TempDir()
	for name, text := range inputFiles {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}
	page, err := os.ReadFile("../../docs/compatibility.md")
	require.NoError(t, err)

	for _, r := range runs {
		if r.differs != "" {
			assert.True(t, strings.Contains(string(page), "\n| "+r.differs+" |"), "docs/compatibility.md has no row %q", r.differs)
		}
		words := strings.Fields(strings.Replace(r.command, "@", "--bootstrap-server "+addr, 1))
		for i := range words {
			words[i] = strings.Replace(words[i], "DIR", dir, 1)
		}
		outcome := tools.Try("org.apache.kafka.tools."+words[0], words[1:]...)
		printed := outcome.Stdout + outcome.Stderr
		if *onKafka && r.differs != "" {
			t.Logf("%s: Kafka exits with %s", r.command, outcome.Status)
			continue
		}
		assert.Equal(t, r.fails, outcome.Status != "0", "%s\n%.1000s", r.command, printed)
		assert.Regexp(t, r.prints, printed, r.command)
	}
	if !*onKafka {
		shrinkACluster(t, tools)
	}
}
