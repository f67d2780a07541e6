package importer_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker"
	"github.com/brokerkit/brokerkit/broker/brokertest"
	"github.com/brokerkit/brokerkit/broker/importer"
	"github.com/brokerkit/brokerkit/internal/importwire"
	"github.com/brokerkit/brokerkit/log/record"
)

// copyUnfinishedTransactions leaves topic "t" with two transactions whose markers were not copied.
func (m move) copyUnfinishedTransactions() {
	m.source.CreateTopic(broker.Topic{Name: "t", Partitions: 2})
	m.source.begin("t", "whole")(kgo.TryCommit)
	endFirst := m.source.begin("t", "first")
	endSecond := m.source.begin("t", "second")
	m.source.put("k", []byte("plain"))
	m.source.begin("t", "holds back the last stable offset")
	endFirst(kgo.TryCommit)
	endSecond(kgo.TryAbort)
	m.source.await("both markers are written", func() bool { return m.source.log("t", 0).End == 8 })
	m.copy()
	copied := m.target.log("t", 0)
	require.Less(m.t, copied.LastStable, copied.End)
}

func TestAReleaseAbortsTheTransactionsThatAreOpenInTheCopy(t *testing.T) {
	inBubble(t, brokertest.Config{}, brokertest.Config{Brokers: 3}, func(t *testing.T, m move) {
		m.copyUnfinishedTransactions()
		require.NoError(t, importer.Release(t.Context(), m.target.client, "t"))
		released := m.target.log("t", 0)
		require.Equal(t, released.End, released.LastStable)

		m.target.begin("t", "ours")(kgo.TryCommit)
		end := m.target.begin("t", "open during another release")
		require.NoError(t, importer.Release(t.Context(), m.target.client, "t"))
		end(kgo.TryCommit)
		m.target.Stop(m.target.WaitLeader("t", 0))
		m.target.await("the last marker is written", func() bool { return m.target.log("t", 0).LastStable == released.End+4 })
		require.Equal(t, []string{"whole", "plain", "ours", "open during another release"}, m.target.values("t"))
	})
}

func TestAReleaseWaitsForAPartitionThatHasNoLeader(t *testing.T) {
	inBubble(t, brokertest.Config{}, brokertest.Config{Brokers: 3}, func(t *testing.T, m move) {
		m.target.CreateTopic(broker.Topic{Name: "t", Partitions: 2, ReplicationFactor: 1})
		m.copyUnfinishedTransactions()
		leader := m.target.WaitLeader("t", 0)
		m.target.Stop(leader)
		done := make(chan error, 1)
		go func() { done <- importer.Release(t.Context(), m.target.client, "t") }()
		time.Sleep(5 * time.Second)
		require.Empty(t, done)
		m.target.Restart(leader)
		require.NoError(t, <-done)
		released := m.target.log("t", 0)
		require.Equal(t, released.End, released.LastStable)
	})
}

// An import saves the highest producer id only now and then.
func TestAReleaseFindsTheProducerIDsThatWereCopiedSinceTheLastSave(t *testing.T) {
	onLoneBrokers(t, func(t *testing.T, m move) {
		at := time.Now()
		m.target.CreateTopic(broker.Topic{Name: "t"})
		require.NoError(t, m.target.setImport(brokerkit.ImportState{Run: 1, LeaderEpoch: 1}))
		theirs, err := record.AppendBatch(nil, record.BatchOptions{Producer: &record.Producer{ID: 7}, DefaultTime: at}, record.Record{Value: []byte("theirs")})
		require.NoError(t, err)
		record.Batch(theirs).SetLeaderEpoch(0)
		_, err = m.target.appendImported(importwire.Append{Run: 1, To: 1}, theirs)
		require.NoError(t, err)

		require.NoError(t, importer.Release(t.Context(), m.target.client, "t"))
		_, err = m.target.sendAs(record.Producer{ID: 7}, at, "ours")
		require.NoError(t, err)
		require.Equal(t, []string{"theirs", "ours"}, m.target.values("t"))
	})
}
