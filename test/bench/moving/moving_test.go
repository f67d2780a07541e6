package moving

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/brokerkit/brokerkit/test/internal/kafka"
	"github.com/brokerkit/brokerkit/test/internal/measure"
	"github.com/brokerkit/brokerkit/test/internal/proc"
	"github.com/brokerkit/brokerkit/test/internal/rival"
	"github.com/brokerkit/brokerkit/test/internal/serve"
)

func TestMain(m *testing.M) { measure.Main(m) }

const (
	topic       = "moved"
	mirrored    = "old." + topic
	partitions  = 8
	recordBytes = 1000

	copiedUnit   = "MB/s"
	verifiedUnit = "MB/s, and verified by brokerkit"
)

// A move is a source, and a target into which each contender copies the same topic.
type move struct {
	source, target *rival.Cluster
	producer       *kgo.Client
	targetAdmin    *kadm.Client
	// step is how many records a round adds to the source, and written how many it has.
	step, written int64
}

// BenchmarkImport adds a backlog to a topic in Kafka, and times how long each takes to have it in a
// brokerkit that syncs every batch. MirrorMaker is running and warm, with its start-up left out and its
// producer tuned. With -short, the source is brokerkit and there is no MirrorMaker.
func BenchmarkImport(b *testing.B) {
	product, step := rival.Kafka, int64(250_000)
	if testing.Short() {
		product, step = rival.Brokerkit, 1000
	}
	m := &move{source: product(b, rival.Config{}), target: rival.Brokerkit(b, rival.Config{Synced: true}), step: step}
	m.source.CreateTopic(topic, partitions, 1, nil)
	m.producer = connect(b, m.source)
	m.targetAdmin = kadm.NewClient(connect(b, m.target))
	if testing.Short() {
		measure.Alone(b, m.importOnce)
		return
	}
	mirror := m.startMirrorMaker(b)
	m.importOnce(b)
	measure.Compare(b, "Copying a topic from Kafka, 1 KB records in 8 partitions",
		measure.Contenders{measure.Ours: m.importOnce, "MirrorMaker 2 (4.3)": func(b *testing.B) measure.Sample { return m.mirrorOnce(b, mirror) }},
		measure.Metric{Unit: copiedUnit, Target: 2}, measure.Metric{Unit: verifiedUnit})
}

func connect(b *testing.B, c *rival.Cluster) *kgo.Client {
	client, err := kgo.NewClient(kgo.SeedBrokers(c.Addrs()...), kgo.MetadataMinAge(10*time.Millisecond), kgo.DisableClientMetrics(),
		kgo.RecordPartitioner(kgo.RoundRobinPartitioner()), kgo.ProducerBatchCompression(kgo.NoCompression()), kgo.ProducerBatchMaxBytes(64<<10))
	require.NoError(b, err)
	b.Cleanup(client.Close)
	return client
}

// copied returns how many records a topic has in the target.
func (m *move) copied(ctx context.Context, name string) (records int64) {
	ends, _ := m.targetAdmin.ListEndOffsets(ctx, name) // it may not exist yet
	ends.Each(func(end kadm.ListedOffset) { records += max(end.Offset, 0) })
	return records
}

// prepare leaves a topic in the target one step behind the source, and nothing waiting for the disk.
func (m *move) prepare(b *testing.B, name string) {
	if m.copied(b.Context(), name) == m.written {
		value := make([]byte, recordBytes)
		_, _ = rand.NewChaCha8([32]byte{}).Read(value) // which never fails
		for range m.step {
			m.producer.Produce(b.Context(), &kgo.Record{Topic: topic, Value: value}, func(_ *kgo.Record, err error) { assert.NoError(b, err) })
		}
		require.NoError(b, m.producer.Flush(b.Context()))
		m.written += m.step
	}
	require.Equal(b, m.written-m.step, m.copied(b.Context(), name))
	syscall.Sync()
}

func (m *move) awaitCopy(b *testing.B, name string) {
	for deadline := time.Now().Add(proc.Patience); m.copied(b.Context(), name) < m.written; time.Sleep(10 * time.Millisecond) {
		require.True(b, time.Now().Before(deadline), "%s is not copied", name)
	}
}

func (m *move) rateSince(began time.Time) float64 {
	return float64(m.step*recordBytes) / 1e6 / time.Since(began).Seconds()
}

func (m *move) importOnce(b *testing.B) measure.Sample {
	m.prepare(b, topic)
	cmd := exec.Command(serve.Binary(b), "import", "--from", m.source.Addrs()[0], "-b", m.target.Addrs()[0], topic)
	began := time.Now()
	importing := proc.Background(b, cmd)
	m.awaitCopy(b, topic)
	copied := m.rateSince(began)
	require.NoError(b, importing.Wait())
	return measure.Sample{copiedUnit: copied, verifiedUnit: m.rateSince(began)}
}

// mirrorOnce lets MirrorMaker run, which is otherwise frozen.
func (m *move) mirrorOnce(b *testing.B, mirror *proc.Process) measure.Sample {
	m.prepare(b, mirrored)
	began := time.Now()
	require.NoError(b, mirror.Thaw())
	m.awaitCopy(b, mirrored)
	rate := m.rateSince(began)
	require.NoError(b, mirror.Freeze())
	return measure.Sample{copiedUnit: rate, verifiedUnit: rate}
}

const mirrorProperties = `clusters=old,new
old.bootstrap.servers=%s
new.bootstrap.servers=%s
old->new.enabled=true
old->new.topics=` + topic + `
tasks.max=2
emit.heartbeats.enabled=false
emit.checkpoints.enabled=false
emit.offset-syncs.enabled=false
sync.topic.acls.enabled=false
replication.factor=1
config.storage.replication.factor=1
offset.storage.replication.factor=1
status.storage.replication.factor=1
offset.storage.partitions=1
status.storage.partitions=1
new.session.timeout.ms=600000
new.rebalance.timeout.ms=600000
new.producer.batch.size=524288
new.producer.linger.ms=5
new.producer.max.in.flight.requests.per.connection=5
new.producer.enable.idempotence=true
new.producer.send.buffer.bytes=-1
old.consumer.receive.buffer.bytes=-1
old.consumer.max.poll.records=5000
`

// startMirrorMaker returns once it has copied one step.
func (m *move) startMirrorMaker(b *testing.B) *proc.Process {
	properties := filepath.Join(b.TempDir(), "mirror.properties")
	require.NoError(b, os.WriteFile(properties, fmt.Appendf(nil, mirrorProperties, m.source.Addrs()[0], m.target.Addrs()[0]), 0o600))
	mirror := proc.Background(b, kafka.MirrorMaker(b, properties))
	m.mirrorOnce(b, mirror)
	return mirror
}
