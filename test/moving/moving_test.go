package moving

import (
	"encoding/json"
	"flag"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/brokerkit/brokerkit/broker/importer"
	"github.com/brokerkit/brokerkit/test/internal/kafka"
	"github.com/brokerkit/brokerkit/test/internal/proc"
	"github.com/brokerkit/brokerkit/test/internal/serve"
)

var restart = flag.Bool("restart", false, "restart Kafka during the import, which raises its leader epochs")

func TestAJavaGroupMovesOverFromKafkaHalfWay(t *testing.T) {
	k := startKafka(t)
	b := serve.Start(t, serve.Config{Settings: map[string]string{
		"authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer", "super.users": "User:ANONYMOUS",
		"offsets.topic.num.partitions": "1", "share.coordinator.state.topic.num.partitions": "1", "group.initial.rebalance.delay.ms": "0",
		"log.cleaner.backoff.ms": "100",
	}})
	source, target := connect(t, k.Addr), connect(t, b.Addr)
	importing := func(args ...string) *exec.Cmd {
		return exec.Command(serve.Binary(t), append([]string{"import", "--from", k.Addr, "-b", b.Addr, "--timeout", proc.Patience.String()}, args...)...)
	}

	open := fill(source)
	following := proc.Background(t, importing("--follow"))
	awaitOutput(t, following, "caught up")
	require.Contains(t, following.Output(), "note: topic stamped has preallocate=false, which has no effect here")
	stable := source.bounds("transactional").LastStable
	require.Less(t, stable, source.bounds("transactional").End)
	require.Equal(t, stable, target.bounds("transactional").End)
	_, err := proc.Run(importing("--cut-over"))
	require.ErrorContains(t, err, fmt.Sprint("transactional-0 has an open transaction in the source, at offset ", stable))
	require.ErrorIs(t, target.newClient().ProduceSync(t.Context(), &kgo.Record{Topic: "stamped"}).FirstErr(), kerr.PolicyViolation)

	require.NoError(t, open.EndTransaction(t.Context(), kgo.TryAbort))
	if *restart {
		k.Stop(t)
		k.Restart(t)
		source.write(source.client, "truncated", 200)
	}
	b.Kill()
	source.overwrite(3, 3)
	b.Restart()
	source.await("the marker", func() bool { at := source.bounds("transactional"); return at.LastStable == at.End })

	consumer := kafka.Command(t, "testdata/Move.java", append([]string{k.Addr, b.Addr}, topics...)...)
	goOn, err := consumer.StdinPipe()
	require.NoError(t, err)
	java := proc.Background(t, consumer)
	awaitOutput(t, java, "stopped\n")
	source.write(source.client, "stamped", 5)

	var report importer.Report
	require.NoError(t, json.Unmarshal([]byte(proc.MustRun(t, importing("--cut-over", "--json"))), &report))
	require.NoError(t, following.Wait())
	require.Equal(t, []string{"java", "workers"}, report.Groups)
	requireSame(t, source, target)

	var want []string
	for _, topic := range topics {
		want = append(want, source.committed(topic)...)
	}
	// The copy keeps what Kafka has compacted away since, until its own compaction has run.
	compacted := source.committed("compacted")
	target.await("compaction", func() bool { return slices.Equal(compacted, target.committed("compacted")) })
	next := &kgo.Record{Topic: "emptied", Value: []byte("new")}
	require.NoError(t, target.client.ProduceSync(t.Context(), next).FirstErr())
	want = append(want, fmt.Sprint("emptied-0 30 ", next.Timestamp.UnixMilli(), " new"))

	k.Kill()
	_, err = fmt.Fprintln(goOn)
	require.NoError(t, err)
	require.NoError(t, java.Wait())
	before, after, _ := strings.Cut(strings.TrimSpace(java.Stdout()), "\nstopped\n")
	for _, topic := range []string{"compacted", "stamped", "transactional", "truncated"} {
		require.Contains(t, before, topic)
		require.Contains(t, after, topic)
	}
	got := strings.Split(before+"\n"+after, "\n")
	slices.Sort(got)
	slices.Sort(want)
	require.Equal(t, want, got)
}

func awaitOutput(t *testing.T, p *proc.Process, text string) {
	require.NoError(t, p.Await(func() error {
		if !strings.Contains(p.Output(), text) {
			return fmt.Errorf("it has not printed %q", text)
		}
		return nil
	}))
}

// fill returns a producer whose transaction is open, and holds back another's marker.
func fill(c *cluster) (open *kgo.Client) {
	t := c.t
	c.createTopics()
	for _, codec := range []kgo.CompressionCodec{kgo.NoCompression(), kgo.GzipCompression(), kgo.SnappyCompression(), kgo.Lz4Compression(), kgo.ZstdCompression()} {
		client := c.newClient(kgo.ProducerBatchCompression(codec))
		c.write(client, "truncated", 20)
		c.write(client, "stamped", 10)
	}
	c.truncate("truncated", 25)
	c.write(c.client, "emptied", 30)
	c.truncate("emptied", 30)
	c.overwrite(1, 1)
	c.overwrite(2, 2)

	closed, open := c.newClient(kgo.TransactionalID("closed")), c.newClient(kgo.TransactionalID("open"), kgo.TransactionTimeout(proc.Patience))
	for i := range 6 {
		require.NoError(t, closed.BeginTransaction())
		c.write(closed, "transactional", 10)
		if i == 5 {
			require.NoError(t, open.BeginTransaction())
			c.write(open, "transactional", 10)
		}
		require.NoError(t, closed.EndTransaction(t.Context(), i%3 != 1))
	}

	c.setShareStart(40)
	created, err := c.admin.CreateACLs(t.Context(), kadm.NewACLs().Topics("trunc").Groups("java").ResourcePatternType(kadm.ACLPatternPrefixed).
		Allow("User:reader").Deny("User:barred").Operations(kadm.OpRead))
	require.NoError(t, err)
	c.await("the ACLs", func() bool { return len(c.acls()) == len(created) })
	return open
}

func requireSame(t *testing.T, source, target *cluster) {
	for _, topic := range topics {
		require.Equal(t, source.bounds(topic), target.bounds(topic), topic)
		require.Equal(t, "7200000000", target.setting(topic, "retention.ms"), "which Kafka has by its broker's default")
		if topic != "compacted" {
			require.Equal(t, source.batches(topic), target.batches(topic), topic)
		}
	}
	require.Equal(t, "LogAppendTime", target.setting("stamped", "message.timestamp.type"))
	require.Len(t, source.acls(), 4)
	require.ElementsMatch(t, source.acls(), target.acls())
	require.EqualValues(t, 40, target.shareStart())
}
