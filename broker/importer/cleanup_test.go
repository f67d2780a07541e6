package importer_test

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/brokerkit/brokerkit/broker"
	"github.com/brokerkit/brokerkit/broker/brokertest"
	"github.com/brokerkit/brokerkit/broker/importer"
)

// createCompacted creates topic "t", which keeps a tombstone for a second.
func (s side) createCompacted() {
	s.CreateTopic(broker.Topic{Name: "t", Settings: map[string]string{
		"cleanup.policy": "compact", "max.compaction.lag.ms": "3000", "delete.retention.ms": "1000",
	}})
}

func (s side) awaitValues(topic string, want ...string) {
	s.t.Helper()
	s.await("cleanup has run", func() bool { return slices.Equal(s.values(topic), want) })
}

func TestTheSourceMayCompactWhatHasBeenCopied(t *testing.T) {
	onLoneBrokers(t, func(t *testing.T, m move) {
		m.source.createCompacted()
		m.source.put("kept", []byte("kept"))
		m.source.put("replaced", []byte("old"))
		m.source.put("deleted", []byte("doomed"))
		m.source.begin("t", "aborted")(kgo.TryAbort)
		m.source.put("deleted", nil)
		m.copy()

		m.source.put("replaced", []byte("middle"))
		m.source.put("replaced", []byte("new"))
		m.source.awaitValues("t", "kept", "new")
		require.Equal(t, []string{"kept", "old", "doomed", ""}, m.target.values("t"), "the copy is not compacted yet")

		report := m.cutOver()
		require.Equal(t, importer.Partition{End: 8, Verified: 8, SourceEnd: 8}, report.Topics[0].Partitions[0])
		m.target.awaitValues("t", "kept", "new")
		require.Equal(t, m.source.Read("t"), m.target.Read("t"))
	})
}

func TestATombstoneThatWasNeverCopiedIsNoticed(t *testing.T) {
	onLoneBrokers(t, func(t *testing.T, m move) {
		m.source.createCompacted()
		m.source.put("deleted", []byte("doomed"))
		m.source.put("kept", []byte("kept"))
		m.copy()
		m.source.put("deleted", nil)
		m.source.put("last", []byte("last"))
		m.source.awaitValues("t", "kept", "last")

		_, err := m.try(importer.Options{CutOver: true})
		require.ErrorIs(t, err, importer.ErrMismatch)
		require.ErrorContains(t, err, "only one has the record at offset 0")
		_, err = m.try(importer.Options{CutOver: true})
		require.ErrorIs(t, err, importer.ErrMismatch, "a second try is no way round it")
	})
}

func TestAnAbortedRecordDoesNotExplainAMissedTombstone(t *testing.T) {
	onLoneBrokers(t, func(t *testing.T, m move) {
		m.source.createCompacted()
		m.source.put("deleted", []byte("doomed"))
		m.copy()
		m.source.put("deleted", nil)
		m.source.put("last", []byte("last"))
		m.source.awaitValues("t", "last")
		m.source.begin("t", "deleted")(kgo.TryAbort)

		_, err := m.try(importer.Options{})
		require.ErrorContains(t, err, "only one has the record at offset 0")
	})
}

func TestACommittedRecordExplainsTheOneThatItReplaces(t *testing.T) {
	onLoneBrokers(t, func(t *testing.T, m move) {
		m.source.createCompacted()
		m.source.put("key", []byte("old"))
		m.source.begin("t", "key")(kgo.TryCommit)
		m.source.begin("t", "key")(kgo.TryAbort)
		m.copy()
		m.source.put("gone", nil)
		m.source.begin("t", "key")(kgo.TryCommit)
		m.source.awaitValues("t", "key")

		require.Greater(t, m.cutOver().VerifiedBytes, int64(len(slices.Concat(m.target.log("t", 0).Batches[1:]...))), "all is compared again")
		m.target.awaitValues("t", "key")
	})
}

func TestNothingIsDeletedEarlierThanInTheSource(t *testing.T) {
	source := brokertest.Config{Settings: map[string]string{"log.retention.hours": "1000", "log.flush.interval.messages": "1000"}}
	target := brokertest.Config{Settings: map[string]string{"log.retention.ms": "1000"}}
	inBubble(t, source, target, func(t *testing.T, m move) {
		m.source.CreateTopic(broker.Topic{Name: "t", Settings: map[string]string{
			"segment.jitter.ms": "5", "leader.replication.throttled.replicas": "0:1",
		}})
		m.source.CreateTopic(broker.Topic{Name: "brief", Settings: map[string]string{"retention.ms": "2000"}})
		m.source.write("t", 0, 2)
		m.source.write("brief", 0, 2)
		require.Equal(t, []string{"topic t has segment.jitter.ms=5, which has no effect here"}, m.copy().Notes)
		require.Equal(t, map[string]string{"retention.ms": "3600000000", "segment.jitter.ms": "5"}, m.target.topic("t").Settings)

		m.source.awaitValues("brief")
		time.Sleep(time.Second) // two more rounds of retention
		require.Len(t, m.target.values("brief"), 2)
		m.cutOver()
		m.requireSameLogs("brief")
		m.target.write("brief", 0, 1)
		m.target.awaitValues("brief")
		m.requireSameLogs("t")
	})
}
