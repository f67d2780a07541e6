package importer_test

import (
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker"
	"github.com/brokerkit/brokerkit/broker/brokertest"
	"github.com/brokerkit/brokerkit/broker/importer"
	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/internal/importwire"
	"github.com/brokerkit/brokerkit/log/record"
)

// The tests here speak to a lone broker's topic "t" as an import would.

func (s side) topicID() brokerkit.TopicID {
	t, _ := s.Broker(1).Controller().Metadata().Topic("t")
	return t.ID
}

func (s side) setImport(state brokerkit.ImportState) error {
	errs, err := s.Broker(1).Controller().AlterImports(s.t.Context(), []brokerkit.ImportChange{{TopicID: s.topicID(), State: state}})
	return errors.Join(append(errs, err)...)
}

// appendImported returns the log's end.
func (s side) appendImported(at importwire.Append, batches ...[]byte) (int64, error) {
	part := kmsg.ProduceRequestTopicPartition{Records: slices.Concat(batches...)}
	importwire.Put(&part.UnknownTags, at)
	req := kmsg.NewPtrProduceRequest()
	req.Topics = []kmsg.ProduceRequestTopic{{Topic: "t", TopicID: s.topicID(), Partitions: []kmsg.ProduceRequestTopicPartition{part}}}
	importwire.Mark(&req.UnknownTags)
	resp, err := req.RequestWith(s.t.Context(), s.client)
	require.NoError(s.t, err)
	answer := &resp.Topics[0].Partitions[0]
	log, _ := importwire.Get[importwire.Log](&answer.UnknownTags)
	return log.End, kerr.ErrorForCode(answer.ErrorCode)
}

func batchAt(t *testing.T, offset int64, epoch int32) record.Batch {
	batch, err := record.AppendBatch(nil, record.BatchOptions{DefaultTime: time.Now()}, record.Record{Value: []byte("v")})
	require.NoError(t, err)
	record.Batch(batch).SetBaseOffset(offset)
	record.Batch(batch).SetLeaderEpoch(epoch)
	return batch
}

func TestHighOffsetsAndWideGapsReachEveryReplica(t *testing.T) {
	inBubble(t, brokertest.Config{}, brokertest.Config{Brokers: 3}, func(t *testing.T, m move) {
		const start, middle, end = 1 << 40, 1 << 41, 1 << 42
		m.source.CreateTopic(broker.Topic{Name: "t"})
		require.NoError(t, m.source.setImport(brokerkit.ImportState{Run: 1, LeaderEpoch: 900}))
		_, err := m.source.appendImported(importwire.Append{Run: 1, To: end}, batchAt(t, start, 7), batchAt(t, middle, 800))
		require.NoError(t, err)
		require.NoError(t, importer.Release(t.Context(), m.source.client, "t"))
		require.NoError(t, m.source.deleteBefore(0, start))

		require.Equal(t, importer.Partition{Start: start, End: end, Verified: end, SourceEnd: end}, m.cutOver().Topics[0].Partitions[0])
		for id := range brokerkit.BrokerID(3) {
			m.target.Crash(id + 1)
			m.target.Restart(id + 1)
			m.target.MoveLeader("t", 0, id+1)
			m.requireSameLogs("t")
		}
		next := &kgo.Record{Topic: "t"}
		require.NoError(t, m.target.tryWrite(next))
		require.EqualValues(t, end, next.Offset)
		require.Greater(t, m.target.log("t", 0).Batches[3].LeaderEpoch(), int32(900))
	})
}

func TestALeaderTakesOnlyTheNextSoundBatchesOfThePresentRun(t *testing.T) {
	onLoneBrokers(t, func(t *testing.T, m move) {
		s := m.target
		s.CreateTopic(broker.Topic{Name: "t"})
		refusal := func(at importwire.Append, batches ...[]byte) error {
			_, err := s.appendImported(at, batches...)
			return err
		}
		require.ErrorIs(t, refusal(importwire.Append{Run: 1}, batchAt(t, 0, 0)), kerr.UnknownLeaderEpoch, "the topic is not claimed")
		state := brokerkit.ImportState{Source: "s", Run: 1, Owner: "a", LeaderEpoch: 5}
		require.NoError(t, s.setImport(state))
		for range 2 {
			end, err := s.appendImported(importwire.Append{Run: 1}, batchAt(t, 3, 2))
			require.NoError(t, err)
			require.EqualValues(t, 4, end)
		}

		next := importwire.Append{Run: 1, From: 4}
		damaged := batchAt(t, 4, 2)
		damaged[len(damaged)-1]++
		require.ErrorIs(t, refusal(next, damaged), kerr.CorruptMessage)
		require.ErrorIs(t, refusal(next, batchAt(t, 4, 2)[:30]), kerr.CorruptMessage)
		require.ErrorIs(t, refusal(next, batchAt(t, 3, 2)), kerr.InvalidRecord)
		require.ErrorIs(t, refusal(next, batchAt(t, 4, 1)), kerr.InvalidRecord)
		require.ErrorIs(t, refusal(next, batchAt(t, 4, 3), batchAt(t, 5, 2)), kerr.InvalidRecord)
		require.ErrorIs(t, refusal(next, batchAt(t, 4, 5)), kerr.UnknownLeaderEpoch)
		require.ErrorIs(t, refusal(importwire.Append{Run: 1, From: 4, To: 1<<63 - 1}), kerr.InvalidRecord)

		require.ErrorIs(t, s.setImport(brokerkit.ImportState{Source: "s", Run: 1, Owner: "b"}), controller.ErrImportFenced)
		require.ErrorIs(t, s.setImport(brokerkit.ImportState{Source: "other", Run: 2}), controller.ErrTopicExists)
		require.ErrorIs(t, s.setImport(brokerkit.ImportState{Source: "s", Run: 2, LeaderEpoch: 1<<31 - 1}), controller.ErrLimit)
		require.NoError(t, s.setImport(brokerkit.ImportState{Source: "s", Run: 2}))
		require.ErrorIs(t, refusal(next, batchAt(t, 4, 2)), kerr.ProducerFenced)
		require.NoError(t, s.setImport(brokerkit.ImportState{Source: "s", Run: 2, Done: true}))
		require.ErrorIs(t, s.setImport(brokerkit.ImportState{Source: "s", Run: 3}), controller.ErrImportFenced, "a cut-over is final")
		require.EqualValues(t, 4, s.log("t", 0).End)
	})
}
