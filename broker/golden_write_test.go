package broker_test

import (
	"archive/zip"
	"bytes"
	"errors"
	"flag"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/assignor"
	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/coordinator"
	"github.com/brokerkit/brokerkit/internal/controllercore"
	"github.com/brokerkit/brokerkit/internal/formats"
	"github.com/brokerkit/brokerkit/log"
	"github.com/brokerkit/brokerkit/log/record"
	"github.com/brokerkit/brokerkit/wiring"
)

var writeGolden = flag.Bool("write-golden", false, "write testdata/formatN for the latest format, which must not exist")

// generateGolden runs on synctest's clock, as the checks do, so the data never ages.
func generateGolden(t *testing.T) {
	out, work := fmt.Sprint("testdata/format", formats.Supported().Max), t.TempDir()
	require.NoError(t, os.MkdirAll("testdata", 0o750))
	require.NoError(t, os.Mkdir(out, 0o750), "what has been released is never written again")
	synctest.Test(t, func(t *testing.T) {
		(&goldenSite{t: t, dir: filepath.Join(work, "lone"), n: 1}).fill()
	})
	synctest.Test(t, func(t *testing.T) {
		s := &goldenSite{t: t, dir: filepath.Join(work, "raft"), n: 3}
		closeRaft := s.openRaft()
		for range 1100 { // each read is an entry, and this many make a snapshot
			_, err := s.stores[0].Get(t.Context(), "/")
			require.NoError(t, err)
		}
		s.fill()
		require.NoError(t, os.WriteFile(filepath.Join(out, "keys.txt"), dumpKeys(t, s.stores[0]), 0o600))
		closeRaft()
	})
	synctest.Test(t, func(t *testing.T) {
		s := &goldenSite{t: t, dir: t.TempDir(), n: 3}
		s.openRaft()
		s.fillCrashed(filepath.Join(work, "crashed"))
	})
	synctest.Test(t, func(t *testing.T) { fillGoldenLog(t, filepath.Join(work, "log")) })
	synctest.Test(t, func(t *testing.T) { fillGoldenKeys(t, filepath.Join(work, "keys")) })
	for _, name := range []string{"lone", "raft", "crashed", "log", "keys"} {
		var packed bytes.Buffer
		w := zip.NewWriter(&packed)
		require.NoError(t, errors.Join(w.AddFS(os.DirFS(filepath.Join(work, name))), w.Close()))
		require.NoError(t, os.WriteFile(filepath.Join(out, name+".zip"), packed.Bytes(), 0o600))
	}
}

func dumpKeys(t *testing.T, store controller.Store) (text []byte) {
	keys := map[string][]byte{}
	take := func(entries []controller.Entry, err error) {
		require.NoError(t, err)
		for _, e := range entries {
			if e.Exists() {
				keys[e.Key] = e.Value
			}
		}
	}
	for _, dir := range controllercore.CopiedDirs() {
		take(store.List(t.Context(), dir))
	}
	take(store.Get(t.Context(), append(controllercore.CopiedKeys(keys), controllercore.ClusterIDKey)...))
	for _, key := range slices.Sorted(maps.Keys(keys)) {
		text = fmt.Appendf(text, "%s %s\n", key, keys[key])
	}
	return text
}

func (s *goldenSite) fill() {
	s.start()
	s.fillMetadata()
	for i := range goldenBatches {
		if i == 4 || i == 8 {
			s.stop()
			s.start()
		}
		require.Zero(s.t, s.appendEvents(i).ErrorCode)
	}
	deleted := s.ask("events", &kmsg.DeleteRecordsRequest{Version: 1, TimeoutMillis: 60_000, Topics: []kmsg.DeleteRecordsRequestTopic{
		{Topic: "events", Partitions: []kmsg.DeleteRecordsRequestTopicPartition{{Offset: goldenStart}}},
	}})
	require.Zero(s.t, deleted.(*kmsg.DeleteRecordsResponse).Topics[0].Partitions[0].ErrorCode)

	for i, change := range [][2]string{{"a", "1"}, {"b", "1"}, {"c", "1"}, {"a", "2"}, {"b", ""}, {"d", "1"}} {
		r := record.Record{Key: []byte(change[0]), Time: goldenEpoch.Add(time.Duration(i) * time.Minute)}
		if change[1] != "" {
			r.Value = []byte(change[1])
		}
		require.Zero(s.t, s.append("table", record.BatchOptions{}, r).ErrorCode)
	}
	s.await("compaction", s.tableCompacted)
	s.fillGroups()

	if s.n > 1 { // the last broker misses the deletion
		require.NoError(s.t, s.brokers[s.n-1].Close())
	}
	results, err := s.node().DeleteTopics(s.patient(), []controller.TopicRef{{Name: "gone"}})
	require.NoError(s.t, errors.Join(err, results[0].Err))
	s.awaitDeletion(s.n / 3)
	s.stop()
}

// tableCompacted reports whether every broker's own log has lost the two records that were overwritten.
func (s *goldenSite) tableCompacted() bool {
	for i := range s.n {
		if !slices.Equal(offsetsOnDisk(filepath.Join(s.dirOf(i), "table-0")), []int64{2, 3, 4, 5}) {
			return false
		}
	}
	return true
}

// offsetsOnDisk returns nil if the log cannot be read, as may happen while its segments are replaced.
func offsetsOnDisk(dir string) (offsets []int64) {
	l, err := log.Open(dir, log.Options{ReadOnly: true})
	if err != nil {
		return nil
	}
	defer l.Close()
	for r, err := range l.Records(l.StartOffset()) {
		if err != nil {
			return nil
		}
		offsets = append(offsets, r.Offset)
	}
	return offsets
}

func (s *goldenSite) fillMetadata() {
	ctx := s.patient()
	for _, spec := range goldenTopics {
		_, err := s.node().EnsureTopic(ctx, spec)
		require.NoError(s.t, err)
	}
	_, err := s.node().EnsureTopic(ctx, controller.TopicSpec{Name: "gone"})
	require.NoError(s.t, err)
	for id, values := range goldenSettings {
		change := controller.SettingsChange{ForBroker: true, Broker: id}
		for name, value := range values {
			change.Edits = append(change.Edits, controller.Edit{Name: name, Value: value})
		}
		errs, err := s.node().AlterSettings(ctx, []controller.SettingsChange{change}, controller.AdminOptions{})
		require.NoError(s.t, errors.Join(append(errs, err)...))
	}
	errs, err := s.node().AddACLs(ctx, goldenACLs)
	require.NoError(s.t, errors.Join(append(errs, err)...))
	first, err := s.node().NextProducerID(ctx) // reserves a block of ids in the store
	require.NoError(s.t, err)
	second, err := s.node().NextProducerID(ctx)
	require.NoError(s.t, err)
	require.Equal(s.t, first+1, second)
	s.settle()
}

func (s *goldenSite) fillGroups() {
	billing := s.coordinator("billing")
	joined, err := billing.Subscribe(s.patient(), wiring.Subscription{
		Group: "billing", SessionTimeout: 10 * time.Minute, Member: assignor.Member{InstanceID: "billing-1", Topics: []string{"events"}},
	})
	require.NoError(s.t, err)
	events, _ := s.node().Metadata().Topic("events")
	for _, who := range []coordinator.Membership{joined.Membership, coordinator.Standalone("audit")} {
		errs, err := s.coordinator(who.Group).Commit(s.patient(), who, coordinator.Offset{
			TopicPartition: brokerkit.TopicPartition{Topic: "events"}, TopicID: events.ID,
			Offset: goldenOffsets[who.Group], LeaderEpoch: 1, Metadata: "by " + who.Group,
		})
		require.NoError(s.t, errors.Join(append(errs, err)...))
	}
}

func fillGoldenLog(t *testing.T, dir string) {
	l, err := log.Open(dir, log.Options{SegmentBytes: 512, Codec: record.Zstd})
	require.NoError(t, err)
	for i := range goldenBatches {
		_, err := l.Append(goldenEvents(3*i, 3*i+3)...)
		require.NoError(t, err)
	}
	require.NoError(t, l.DeleteBefore(goldenStart))
	for name, offset := range goldenOffsets {
		mark, err := l.Bookmark(name, log.BookmarkOptions{Loose: name == "audit"})
		require.NoError(t, err)
		require.NoError(t, mark.Move(offset))
	}
	require.NoError(t, l.Close())
}
