package importer_test

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl/plain"

	"github.com/brokerkit/brokerkit/broker"
	"github.com/brokerkit/brokerkit/broker/brokertest"
	"github.com/brokerkit/brokerkit/broker/importer"
	"github.com/brokerkit/brokerkit/log/record"
	"github.com/brokerkit/brokerkit/replica"
)

// A side is one of a test's two clusters.
type side struct {
	*brokertest.Cluster
	t      *testing.T
	client *kgo.Client
	admin  *kadm.Client
}

func startSide(t *testing.T, cfg brokertest.Config) side {
	settings := map[string]string{
		"offsets.topic.num.partitions": "1", "transaction.state.log.num.partitions": "1", "share.coordinator.state.topic.num.partitions": "1",
		"log.cleaner.backoff.ms": "500", "log.retention.check.interval.ms": "500", "auto.leader.rebalance.enable": "false",
	}
	maps.Copy(settings, cfg.Settings)
	cfg.Settings, cfg.InMemory, cfg.LogLevel = settings, true, slog.LevelError
	c := brokertest.Start(t, cfg)
	opts := []kgo.Opt{kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerLinger(0), kgo.MetadataMinAge(10 * time.Millisecond)}
	if cfg.Configure != nil { // only [authorized] sets it
		opts = append(opts, kgo.SASL(plain.Auth{User: "mover", Pass: "any"}.AsMechanism()))
	}
	client := c.Client(opts...)
	return side{c, t, client, kadm.NewClient(client)}
}

// A move is two clusters in a bubble.
type move struct {
	t              *testing.T
	source, target side
}

func inBubble(t *testing.T, source, target brokertest.Config, test func(*testing.T, move)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) { test(t, move{t, startSide(t, source), startSide(t, target)}) })
}

func onLoneBrokers(t *testing.T, test func(*testing.T, move)) {
	inBubble(t, brokertest.Config{}, brokertest.Config{}, test)
}

func (m move) try(opts importer.Options) (importer.Report, error) {
	return importer.Run(m.t.Context(), m.source.client, m.target.client, opts)
}

func (m move) run(opts importer.Options) importer.Report {
	m.t.Helper()
	report, err := m.try(opts)
	require.NoError(m.t, err)
	return report
}

func (m move) copy() importer.Report { m.t.Helper(); return m.run(importer.Options{}) }

func (m move) cutOver() importer.Report { m.t.Helper(); return m.run(importer.Options{CutOver: true}) }

// A follower is an import that follows.
type follower struct {
	passes chan struct{}
	done   chan error
	stop   context.CancelFunc
}

func (m move) follow() follower {
	ctx, cancel := context.WithCancel(m.t.Context())
	f := follower{make(chan struct{}), make(chan error, 1), cancel}
	from, to := m.source.Client(), m.target.Client()
	go func() {
		_, err := importer.Run(ctx, from, to, importer.Options{Follow: true, Progress: func(p importer.Progress) {
			if p.Stage == importer.CaughtUp {
				select {
				case f.passes <- struct{}{}:
				default:
				}
			}
		}})
		f.done <- err
	}()
	return f
}

// awaitPass waits for the end of a pass that begins after the call.
func (f follower) awaitPass(t *testing.T) {
	t.Helper()
	for range 2 {
		select {
		case <-f.passes:
		case err := <-f.done:
			require.FailNow(t, "the import ended", "%v", err)
		case <-time.After(2 * time.Minute):
			require.FailNow(t, "the import did not catch up")
		}
	}
}

// write adds n batches of one record each.
func (s side) write(topic string, partition int32, n int) {
	s.t.Helper()
	for i := range n {
		require.NoError(s.t, s.tryWrite(&kgo.Record{Topic: topic, Partition: partition, Value: fmt.Append(nil, i)}))
	}
}

func (s side) tryWrite(r *kgo.Record) error { return s.client.ProduceSync(s.t.Context(), r).FirstErr() }

// put, deleteBefore and committed are for topic "t".
func (s side) put(key string, value []byte) {
	s.t.Helper()
	require.NoError(s.t, s.tryWrite(&kgo.Record{Topic: "t", Key: []byte(key), Value: value}))
}

// begin writes one record to partition 0 in a transaction, and returns the way to end it.
func (s side) begin(topic, value string) (end func(kgo.TransactionEndTry)) {
	s.t.Helper()
	producer := s.Client(kgo.TransactionalID(value), kgo.TransactionTimeout(10*time.Minute), kgo.RecordPartitioner(kgo.ManualPartitioner()))
	require.NoError(s.t, producer.BeginTransaction())
	require.NoError(s.t, producer.ProduceSync(s.t.Context(), &kgo.Record{Topic: topic, Key: []byte(value), Value: []byte(value)}).FirstErr())
	return func(how kgo.TransactionEndTry) {
		require.NoError(s.t, producer.EndTransaction(s.t.Context(), how))
		s.Read(topic) // which waits for the marker
	}
}

func (s side) deleteBefore(partition int32, offset int64) error {
	var offsets kadm.Offsets
	offsets.AddOffset("t", partition, offset, -1)
	deleted, err := s.admin.DeleteRecords(s.t.Context(), offsets)
	require.NoError(s.t, err)
	return deleted.Error()
}

func (s side) topic(name string) *broker.Topic {
	t, ok := s.Broker(s.WaitController()).Controller().Metadata().Topic(name)
	if !ok {
		return nil
	}
	return &broker.Topic{Name: name, Partitions: int32(len(t.Partitions)), Settings: t.Settings}
}

// A logView is what a consumer can learn of a partition.
type logView struct {
	Start, LastStable, End int64
	Batches                []record.Batch
}

func (s side) log(topic string, partition int32) (v logView) {
	s.t.Helper()
	var status replica.Status
	s.await("the leader's log is committed", func() bool { // a new leader's high watermark may be behind
		all := s.Broker(s.WaitLeader(topic, partition)).Stats().Replicas
		status = all[slices.IndexFunc(all, func(p replica.Status) bool { return p.Topic == topic && p.Partition == partition })]
		return status.HighWatermark == status.End
	})
	v = logView{Start: status.Start, LastStable: status.LastStable, End: status.HighWatermark}
	for at := v.Start; at < v.End; at = v.Batches[len(v.Batches)-1].LastOffset() + 1 {
		part := kmsg.NewFetchRequestTopicPartition()
		part.Partition, part.FetchOffset, part.PartitionMaxBytes = partition, at, 1<<20
		req := kmsg.NewPtrFetchRequest()
		req.Topics = []kmsg.FetchRequestTopic{{Topic: topic, TopicID: status.TopicID, Partitions: []kmsg.FetchRequestTopicPartition{part}}}
		resp, err := req.RequestWith(s.t.Context(), s.client.Broker(int(status.Leader)))
		require.NoError(s.t, err)
		answer := resp.Topics[0].Partitions[0]
		require.NoError(s.t, kerr.ErrorForCode(answer.ErrorCode))
		require.NotEmpty(s.t, answer.RecordBatches)
		for b, err := range record.Split(answer.RecordBatches) {
			require.NoError(s.t, err)
			v.Batches = append(v.Batches, b)
		}
	}
	return v
}

func (m move) requireSameLogs(topic string) {
	m.t.Helper()
	for partition := range m.source.topic(topic).Partitions {
		require.Equal(m.t, m.source.log(topic, partition), m.target.log(topic, partition), "%s-%d", topic, partition)
	}
}

// values returns partition 0's committed records.
func (s side) values(topic string) (values []string) {
	for _, r := range s.Read(topic)[0] {
		values = append(values, string(r.Value))
	}
	return values
}

func (s side) await(what string, done func() bool) {
	s.t.Helper()
	for deadline := time.Now().Add(time.Minute); !done(); time.Sleep(250 * time.Millisecond) {
		require.True(s.t, time.Now().Before(deadline), "waiting until %s", what)
	}
}

func (s side) commit(group, topic string, offset int64) {
	s.t.Helper()
	var offsets kadm.Offsets
	offsets.Add(kadm.Offset{Topic: topic, At: offset, LeaderEpoch: 0, Metadata: "by " + group})
	require.NoError(s.t, s.admin.CommitAllOffsets(s.t.Context(), group, offsets))
}

func (s side) committed(group string) kadm.Offset {
	s.t.Helper()
	offsets, err := s.admin.FetchOffsets(s.t.Context(), group)
	require.NoError(s.t, err)
	found, _ := offsets.Lookup("t", 0)
	found.TopicID = kadm.TopicID{}
	return found.Offset
}
