package broker_test

import (
	"archive/zip"
	"fmt"
	"iter"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/assignor"
	"github.com/brokerkit/brokerkit/broker"
	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/controller/local"
	"github.com/brokerkit/brokerkit/coordinator"
	"github.com/brokerkit/brokerkit/internal/formats"
	"github.com/brokerkit/brokerkit/log"
	"github.com/brokerkit/brokerkit/log/record"
)

// What the data in testdata/formatN holds. Users have files like these, so if a check
// fails, it is the product that must change.
const (
	// goldenBatches of three records each went to events, from two producers and five codecs in turn.
	goldenBatches = 12
	goldenStart   = 7
	goldenEnd     = 3 * goldenBatches
)

var (
	goldenEpoch  = time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC) // where synctest's clock begins
	goldenTopics = []controller.TopicSpec{
		{Name: "events", Partitions: 2, Settings: map[string]string{"segment.ms": "60000", "retention.ms": "-1", "index.interval.bytes": "1"}},
		{Name: "table", Partitions: 1, Settings: map[string]string{"segment.ms": "30000", "cleanup.policy": "compact"}},
	}
	goldenSettings = map[brokerkit.BrokerID]map[string]string{
		controller.AllBrokers: {"log.retention.ms": "864000000"}, 1: {"message.max.bytes": "500000"},
	}
	goldenACLs = []brokerkit.ACL{
		{Principal: "User:alice", Host: "*", Operation: brokerkit.OpRead, Resource: brokerkit.Resource{Kind: brokerkit.ResourceTopic, Name: "ev"}, Prefixed: true},
		{Principal: "User:bob", Host: "192.0.2.1", Operation: brokerkit.OpAll, Resource: brokerkit.Resource{Kind: brokerkit.ResourceGroup, Name: "billing"}, Deny: true},
	}
	// goldenOffsets is those of the groups, and of the lone log's bookmarks.
	goldenOffsets = map[string]int64{"billing": 20, "audit": 9}
)

func goldenEvents(from, to int) (records []record.Record) {
	for i := from; i < to; i++ {
		records = append(records, record.Record{
			Offset: int64(i), Time: goldenEpoch.Add(time.Duration(i) * 12 * time.Second),
			Key: fmt.Append(nil, "key", i), Value: fmt.Append(nil, strings.Repeat("value ", 20), i),
			Headers: []record.Header{{Key: "n", Value: fmt.Append(nil, i)}},
		})
	}
	return records
}

func (s *goldenSite) appendEvents(batch int) kmsg.ProduceResponseTopicPartition {
	producer := &record.Producer{ID: int64(batch % 2), Sequence: int32(batch / 2 * 3)}
	return s.append("events", record.BatchOptions{Codec: record.Codec(batch % 5), Producer: producer}, goldenEvents(3*batch, 3*batch+3)...)
}

func TestGoldenData(t *testing.T) {
	if *writeGolden {
		generateGolden(t)
	}
	// A format gets its data when it is released, so only the latest may have none.
	released, err := filepath.Glob("testdata/format*")
	require.NoError(t, err)
	for format := 1; format <= max(len(released), formats.Supported().Max-1); format++ {
		from := fmt.Sprint("testdata/format", format)
		run := func(name, archive string, check func(t *testing.T, dir string)) {
			t.Run(fmt.Sprint(format, "/", name), func(t *testing.T) {
				t.Parallel()
				packed, err := zip.OpenReader(filepath.Join(from, archive))
				require.NoError(t, err)
				defer packed.Close()
				dir := t.TempDir()
				require.NoError(t, os.CopyFS(dir, packed))
				synctest.Test(t, func(t *testing.T) {
					time.Sleep(time.Hour) // past the time of writing, and short of any expiry
					check(t, dir)
				})
			})
		}
		run("a lone broker", "lone.zip", func(t *testing.T, dir string) { (&goldenSite{t: t, dir: dir, n: 1}).check(format) })
		run("a cluster on Raft", "raft.zip", func(t *testing.T, dir string) {
			s := &goldenSite{t: t, dir: dir, n: 3}
			require.Len(t, s.glob("*/raft/snapshots/*/state.bin"), 3)
			s.openRaft()
			s.check(format)
		})
		run("that cluster on its keys", "raft.zip", func(t *testing.T, dir string) {
			store := loadKeys(t, filepath.Join(from, "keys.txt"))
			(&goldenSite{t: t, dir: dir, n: 3, stores: []controller.Store{store, store, store}}).check(format)
		})
		run("a log", "log.zip", checkGoldenLog)
		if format == 1 {
			continue
		}
		run("a log with a key index", "keys.zip", checkGoldenKeys)
		run("a cluster that crashed", "crashed.zip", func(t *testing.T, dir string) {
			s := &goldenSite{t: t, dir: dir, n: 3}
			s.openRaft()
			s.checkCrashed()
		})
	}
}

func loadKeys(t *testing.T, file string) controller.Store {
	text, err := os.ReadFile(file)
	require.NoError(t, err)
	var txn controller.Txn
	for line := range strings.Lines(string(text)) {
		key, value, _ := strings.Cut(strings.TrimSpace(line), " ")
		txn.Then = append(txn.Then, controller.Write{Key: key, Value: []byte(value)})
	}
	store := local.New()
	_, err = store.Commit(t.Context(), txn)
	require.NoError(t, err)
	return store
}

func (s *goldenSite) glob(pattern string) []string {
	found, err := filepath.Glob(filepath.Join(s.dir, pattern))
	require.NoError(s.t, err)
	return found
}

func (s *goldenSite) check(format int) {
	t := s.t
	for i := range s.n {
		s.checkReplica(i)
	}
	require.Len(t, s.glob("*/gone-0"), s.n/3)
	s.start()
	s.awaitDeletion(0)
	require.Empty(t, s.glob("*/*-stray"), "a log was not recognised")
	s.checkMetadata(format)
	s.checkGroups()
	s.checkRecords(goldenEnd)

	for _, batch := range []int{goldenBatches - 2, goldenBatches - 1, goldenBatches} { // two repeats, and a new one
		result := s.appendEvents(batch)
		require.Zero(t, result.ErrorCode)
		require.EqualValues(t, 3*batch, result.BaseOffset)
	}
	require.Equal(t, kerr.OutOfOrderSequenceNumber.Code, s.appendEvents(goldenBatches+3).ErrorCode)
	require.NoError(t, s.brokers[0].CreateTopic(s.patient(), broker.Topic{Name: "gone"}))
	s.stop()
	s.start()
	s.checkRecords(goldenEnd + 3)
	require.Len(t, s.node().Metadata().Topics(), 4)
}

// checkReplica reads one broker's own files, which replication would otherwise make good.
func (s *goldenSite) checkReplica(i int) {
	t := s.t
	l, err := log.Open(filepath.Join(s.dirOf(i), "events-0"), log.Options{ReadOnly: true})
	require.NoError(t, err)
	defer l.Close()
	require.Equal(t, log.Recovery{}, l.Recovery())
	require.NoError(t, l.Verify(l.StartOffset(), l.EndOffset()))
	requireEvents(t, l.Records(l.StartOffset()), goldenEnd)
	require.Less(t, l.EpochAt(11), l.EpochAt(12))
	require.Less(t, l.EpochAt(23), l.EpochAt(24))
	at, _, err := l.FindTime(goldenEvents(15, 16)[0].Time)
	require.NoError(t, err)
	require.EqualValues(t, 15, at.Offset)

	segments, codecs := s.glob(fmt.Sprint(i+1, "/events-0/*.log")), map[record.Codec]bool{}
	for _, name := range segments {
		data, err := os.ReadFile(name)
		require.NoError(t, err)
		for batch, err := range record.Split(data) {
			require.NoError(t, err)
			codecs[batch.Codec()] = true
		}
	}
	require.Greater(t, len(segments), 3)
	require.Len(t, codecs, 5)
}

func describeRecord(r record.Record) string {
	return fmt.Sprintf("%d %d %s=%s %s", r.Offset, r.Time.UnixMilli(), r.Key, r.Value, r.Headers)
}

func requireEvents(t *testing.T, records iter.Seq2[record.Record, error], end int) {
	t.Helper()
	var want, got []string
	for _, r := range goldenEvents(goldenStart, end) {
		want = append(want, describeRecord(r))
	}
	for r, err := range records {
		require.NoError(t, err)
		got = append(got, describeRecord(r))
	}
	require.Equal(t, want, got)
}

func (s *goldenSite) checkRecords(end int) {
	requireEvents(s.t, s.brokers[0].Records(s.patient(), "events", 0, broker.Earliest), end)
	var table []string
	for r, err := range s.brokers[0].Records(s.patient(), "table", 0, broker.Earliest) {
		require.NoError(s.t, err)
		table = append(table, fmt.Sprintf("%d %s=%s %t", r.Offset, r.Key, r.Value, r.Value == nil))
	}
	require.Equal(s.t, []string{"2 c=1 false", "3 a=2 false", "4 b= true", "5 d=1 false"}, table)
}

func (s *goldenSite) checkMetadata(format int) {
	t, m := s.t, s.node().Metadata()
	require.Equal(t, format, m.Format)
	require.Len(t, m.Topics(), len(goldenTopics)+1, "with the offsets")
	for _, spec := range goldenTopics {
		topic, ok := m.Topic(spec.Name)
		require.True(t, ok)
		require.Equal(t, spec.Settings, topic.Settings)
		require.Len(t, topic.Partitions, int(spec.Partitions))
		require.Greater(t, topic.Partitions[0].LeaderEpoch, int32(2))
	}
	for id, values := range goldenSettings {
		require.Equal(t, values, m.BrokerSettings(id))
	}
	require.ElementsMatch(t, goldenACLs, m.ACLs())
	require.Greater(t, m.ControllerEpoch, int32(3))
	require.Greater(t, m.Brokers[0].Epoch, int64(3))
	id, err := s.node().NextProducerID(s.patient())
	require.NoError(t, err)
	require.GreaterOrEqual(t, id, int64(1000))
}

func (s *goldenSite) checkGroups() {
	t := s.t
	events, _ := s.node().Metadata().Topic("events")
	for group, want := range goldenOffsets {
		offsets, err := s.coordinator(group).Offsets(s.patient(), group, nil)
		require.NoError(t, err)
		require.Len(t, offsets, 1)
		got := offsets[0]
		require.Equal(t, fmt.Sprint("events-0 ", events.ID, " ", want, " 1 by ", group),
			fmt.Sprint(got.TopicPartition, " ", got.TopicID, " ", got.Offset, " ", got.LeaderEpoch, " ", got.Metadata))
	}
	billing := s.coordinator("billing")
	group, err := billing.Describe(s.patient(), "billing")
	require.NoError(t, err)
	require.Equal(t, "range", group.Protocol)
	require.Len(t, group.Members, 1)
	member := group.Members[0]
	share, err := assignor.DecodeAssignment(member.Assignment)
	require.NoError(t, err)
	require.Equal(t, map[string][]int32{"events": {0, 1}}, share.Partitions)
	errs, err := billing.Commit(s.patient(), coordinator.Membership{Group: "billing", MemberID: member.ID, InstanceID: "billing-1", Generation: 1},
		coordinator.Offset{TopicPartition: brokerkit.TopicPartition{Topic: "events"}, Offset: goldenEnd})
	require.NoError(t, err, "the member goes on without a rebalance")
	require.NoError(t, errs[0])
}

func checkGoldenLog(t *testing.T, dir string) {
	for _, end := range []int{goldenEnd, goldenEnd + 1} {
		l, err := log.Open(dir, log.Options{})
		require.NoError(t, err)
		require.Equal(t, log.Recovery{}, l.Recovery())
		requireEvents(t, l.Records(l.StartOffset()), end)
		marks, err := l.Bookmarks()
		require.NoError(t, err)
		require.Equal(t, goldenOffsets, marks)
		first, err := l.Append(goldenEvents(end, end+1)...)
		require.NoError(t, err)
		require.EqualValues(t, end, first)
		require.NoError(t, l.Close())
	}
}
