package importer_test

import (
	"bytes"
	"context"
	"fmt"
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
)

func TestEveryReplicaKeepsTheSourcesOffsetsAndEpochs(t *testing.T) {
	inBubble(t, brokertest.Config{Brokers: 2}, brokertest.Config{Brokers: 3}, func(t *testing.T, m move) {
		m.source.CreateTopic(broker.Topic{Name: "t", Partitions: 4, Settings: map[string]string{"message.timestamp.type": "LogAppendTime"}})
		for _, leader := range []brokerkit.BrokerID{1, 2, 1} {
			m.source.MoveLeader("t", 0, leader)
			m.source.write("t", 0, 2)
		}
		m.source.begin("t", "aborted")(kgo.TryAbort)
		m.source.begin("t", "committed")(kgo.TryCommit)
		m.source.write("t", 1, 5)
		m.source.write("t", 2, 5)
		require.NoError(t, m.source.deleteBefore(1, 3))
		require.NoError(t, m.source.deleteBefore(2, 5))
		changes := m.source.Inject(brokertest.Fault{APIs: []kmsg.Key{
			kmsg.Produce, kmsg.OffsetCommit, kmsg.JoinGroup, kmsg.CreateTopics, kmsg.InitProducerID, kmsg.AlterPartitionAssignments, kmsg.IncrementalAlterConfigs,
		}})

		report := m.copy()
		require.Equal(t, []importer.Topic{{Name: "t", Partitions: []importer.Partition{
			{End: 10, Verified: 10, SourceEnd: 10}, {Start: 3, End: 5, Verified: 5, SourceEnd: 5}, {Start: 5, End: 5, Verified: 5, SourceEnd: 5}, {},
		}}}, report.Topics)
		require.Equal(t, report.CopiedBytes, report.VerifiedBytes)
		m.requireSameLogs("t")

		for id := range brokerkit.BrokerID(3) {
			m.target.Crash(id + 1)
			m.target.Restart(id + 1)
			for partition := range int32(4) {
				m.target.MoveLeader("t", partition, id+1)
			}
			m.requireSameLogs("t")
			require.ErrorIs(t, m.target.tryWrite(&kgo.Record{Topic: "t"}), kerr.PolicyViolation)
		}
		require.Equal(t, m.source.values("t"), m.target.values("t"))

		require.Zero(t, m.cutOver().CopiedBytes)
		require.Zero(t, changes.Hits())
		for partition, end := range []int64{10, 5, 5, 0} {
			next := &kgo.Record{Topic: "t", Partition: int32(partition)}
			require.NoError(t, m.target.tryWrite(next))
			require.Equal(t, end, next.Offset)
		}
		batches := m.target.log("t", 0).Batches
		require.Positive(t, batches[9].LeaderEpoch())
		require.Greater(t, batches[10].LeaderEpoch(), batches[9].LeaderEpoch())
		require.Equal(t, []importer.Topic{{Name: "t", CutOver: true, Partitions: []importer.Partition{}}}, m.cutOver().Topics)
	})
}

func TestAFollowerOutlastsFaultsAndEndsAtTheCutOver(t *testing.T) {
	inBubble(t, brokertest.Config{Brokers: 2}, brokertest.Config{Brokers: 3}, func(t *testing.T, m move) {
		m.source.CreateTopic(broker.Topic{Name: "t", Partitions: 1})
		m.source.write("t", 0, 3)
		lost := m.target.Inject(brokertest.Fault{APIs: []kmsg.Key{kmsg.AlterPartitionAssignments}, LoseResponse: true, Times: 2})
		f := m.follow()
		f.awaitPass(t)
		require.Equal(t, 2, lost.Hits())

		lost = m.target.Inject(brokertest.Fault{APIs: []kmsg.Key{kmsg.Produce}, LoseResponse: true, Times: 2})
		for _, leader := range []brokerkit.BrokerID{1, 2, 1, 2} {
			m.source.MoveLeader("t", 0, leader)
			m.source.write("t", 0, 2)
		}
		_, err := m.source.admin.UpdatePartitions(t.Context(), 2, "t")
		require.NoError(t, err)
		m.source.Seed("later", broker.Record{Value: []byte("x")})
		f.awaitPass(t)
		require.Equal(t, 2, lost.Hits())

		m.target.Crash(m.target.WaitLeader("t", 0))
		m.source.write("t", 0, 2)
		grown := m.source.Client(kgo.RecordPartitioner(kgo.ManualPartitioner()))
		require.NoError(t, grown.ProduceSync(t.Context(), &kgo.Record{Topic: "t", Partition: 1}).FirstErr())
		f.awaitPass(t)
		m.requireSameLogs("t")
		m.requireSameLogs("later")

		m.cutOver()
		require.NoError(t, <-f.done)
		m.target.write("t", 1, 1)
	})
}

func TestAnInterruptedImportResumes(t *testing.T) {
	onLoneBrokers(t, func(t *testing.T, m move) {
		m.source.CreateTopic(broker.Topic{Name: "t", Partitions: 1, Settings: map[string]string{"max.message.bytes": "8000000"}})
		large := m.source.Client(kgo.ProducerBatchMaxBytes(8e6), kgo.ProducerBatchCompression(kgo.NoCompression()))
		require.NoError(t, large.ProduceSync(t.Context(), &kgo.Record{Topic: "t", Value: make([]byte, 5<<20)}).FirstErr())
		m.source.write("t", 0, 2)

		slow := m.source.Inject(brokertest.Fault{APIs: []kmsg.Key{kmsg.Fetch}, Delay: 1500 * time.Millisecond})
		ctx, interrupt := context.WithCancel(t.Context())
		first, err := importer.Run(ctx, m.source.client, m.target.client, importer.Options{Progress: func(p importer.Progress) {
			if p.Stage == importer.Copying && p.Remaining == 2 {
				interrupt()
			}
		}})
		require.ErrorIs(t, err, context.Canceled)
		require.EqualValues(t, 1, first.Topics[0].Partitions[0].End)
		slow.Remove()

		second := m.copy()
		require.Less(t, second.CopiedBytes, int64(1000))
		require.Equal(t, first.CopiedBytes+second.CopiedBytes, second.VerifiedBytes)
		require.True(t, bytes.Equal(m.source.log("t", 0).Batches[0], m.target.log("t", 0).Batches[0]))
		require.Less(t, m.cutOver().VerifiedBytes, int64(1000), "the cut-over compares only what is new")
	})
}

func TestTheLaterOfTwoImportsWins(t *testing.T) {
	onLoneBrokers(t, func(t *testing.T, m move) {
		m.source.write("t", 0, 3)
		m.source.Inject(brokertest.Fault{APIs: []kmsg.Key{kmsg.Fetch}, Delay: 5 * time.Second, Times: 1})
		var later importer.Report
		_, err := importer.Run(t.Context(), m.source.Client(), m.target.Client(), importer.Options{Progress: func(importer.Progress) {
			if later.Topics == nil {
				later = m.cutOver()
				m.target.write("t", 0, 1)
			}
		}})
		require.ErrorIs(t, err, importer.ErrTakenOver)
		require.True(t, later.Topics[0].CutOver)
		require.Equal(t, []string{"0", "1", "2", "0"}, m.target.values("t"))
	})
}

func TestOnlyWhatIsBelowTheLastStableOffsetIsCopied(t *testing.T) {
	onLoneBrokers(t, func(t *testing.T, m move) {
		m.source.write("t", 0, 1)
		endFirst := m.source.begin("t", "first")
		endSecond := m.source.begin("t", "second")
		endFirst(kgo.TryCommit)
		m.source.commit("g", "t", 4)

		require.Equal(t, importer.Partition{End: 2, Verified: 2, SourceEnd: 4}, m.copy().Topics[0].Partitions[0])
		require.EqualValues(t, 1, m.target.log("t", 0).LastStable, "the first's marker lies beyond")
		require.EqualValues(t, 2, m.target.committed("g").At)
		_, err := m.try(importer.Options{CutOver: true})
		require.ErrorIs(t, err, importer.ErrInUse)
		require.ErrorContains(t, err, "t-0 has an open transaction in the source, at offset 2")

		endSecond(kgo.TryAbort)
		m.cutOver()
		m.requireSameLogs("t")
		require.Equal(t, []string{"0", "first"}, m.target.values("t"))
		require.EqualValues(t, 4, m.target.committed("g").At)
	})
}

func TestRetentionInTheSourceMayTakeAMarkerBeforeItIsCopied(t *testing.T) {
	onLoneBrokers(t, func(t *testing.T, m move) {
		endFirst := m.source.begin("t", "first")
		endSecond := m.source.begin("t", "second")
		endFirst(kgo.TryCommit)
		m.copy()
		require.Equal(t, logView{End: 1, Batches: m.source.log("t", 0).Batches[:1]}, m.target.log("t", 0))

		endSecond(kgo.TryCommit)
		m.source.write("t", 0, 2)
		require.NoError(t, m.source.deleteBefore(0, 5))
		m.cutOver()
		m.requireSameLogs("t")
		require.Equal(t, []string{"1"}, m.target.values("t"))
	})
}

func TestASourceThatHasLostRecordsIsNoticed(t *testing.T) {
	for name, replacements := range map[string]int{"shorter": 1, "as long": 2, "longer": 3} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, brokertest.Config{Brokers: 2}, brokertest.Config{}, func(t *testing.T, m move) {
				m.source.CreateTopic(broker.Topic{Name: "t", Assignment: [][]brokerkit.BrokerID{{1, 2}}, Settings: map[string]string{
					"min.insync.replicas": "1", "unclean.leader.election.enable": "true",
				}})
				m.source.write("t", 0, 2)
				m.source.Stop(2)
				m.source.write("t", 0, 2)
				m.run(importer.Options{Topics: []string{"t"}})
				m.source.Stop(1)
				m.source.Restart(2)
				for range replacements {
					m.source.Seed("t", broker.Record{Value: []byte("other")})
				}
				_, err := m.try(importer.Options{CutOver: true})
				require.ErrorIs(t, err, importer.ErrMismatch)
				require.ErrorIs(t, m.target.tryWrite(&kgo.Record{Topic: "t"}), kerr.PolicyViolation)
			})
		})
	}
}

func TestAResumedFollowerNoticesReplacedRecords(t *testing.T) {
	inBubble(t, brokertest.Config{Brokers: 2}, brokertest.Config{}, func(t *testing.T, m move) {
		m.source.CreateTopic(broker.Topic{Name: "t", Assignment: [][]brokerkit.BrokerID{{1, 2}}, Settings: map[string]string{
			"min.insync.replicas": "1", "unclean.leader.election.enable": "true",
		}})
		m.source.write("t", 0, 2)
		m.source.Stop(2)
		m.source.write("t", 0, 2)
		m.copy()

		ctx, stop := context.WithCancel(t.Context())
		defer stop()
		replaced := false
		_, err := importer.Run(ctx, m.source.client, m.target.client, importer.Options{Follow: true, Progress: func(p importer.Progress) {
			switch {
			case p.Stage != importer.CaughtUp:
			case replaced:
				stop()
			default:
				replaced = true
				m.source.Stop(1)
				m.source.Restart(2)
				for range 4 {
					m.source.Seed("t", broker.Record{Value: []byte("other")})
				}
			}
		}})
		require.ErrorIs(t, err, importer.ErrMismatch)
		_, err = m.try(importer.Options{CutOver: true})
		require.ErrorIs(t, err, importer.ErrMismatch)
	})
}

func TestARepeatedCutOverFindsRecordsThatCameAfterIt(t *testing.T) {
	onLoneBrokers(t, func(t *testing.T, m move) {
		m.source.write("t", 0, 2)
		m.cutOver()
		m.target.write("t", 0, 5)
		m.cutOver()

		m.source.write("t", 0, 3)
		m.source.write("other", 0, 1)
		_, err := m.try(importer.Options{CutOver: true})
		require.ErrorIs(t, err, importer.ErrInUse)
		require.ErrorContains(t, err, "t-0 has taken offsets 2 to 4 in the source since its cut-over")
		m.target.write("other", 0, 1)
		m.run(importer.Options{CutOver: true, Topics: []string{"other"}})
	})
}

func TestACopyWhoseSourceIsGoneIsNamed(t *testing.T) {
	onLoneBrokers(t, func(t *testing.T, m move) {
		m.source.write("t", 0, 1)
		m.copy()
		_, err := m.source.admin.DeleteTopic(t.Context(), "t")
		require.NoError(t, err)
		require.Equal(t, []string{"topic t is gone from the source: delete its copy, or release it"}, m.cutOver().Notes)
	})
}

func TestATopicWithOtherDataIsRefused(t *testing.T) {
	onLoneBrokers(t, func(t *testing.T, m move) {
		for _, name := range []string{"taken", "wider", "empty", "recreated", "raced"} {
			m.source.CreateTopic(broker.Topic{Name: name, Partitions: 2})
			m.source.write(name, 0, 2)
		}
		only := func(name string) error {
			_, err := m.try(importer.Options{Topics: []string{name}})
			return err
		}
		m.target.write("taken", 0, 1)
		m.target.CreateTopic(broker.Topic{Name: "wider", Partitions: 3})
		m.target.CreateTopic(broker.Topic{Name: "empty", Partitions: 1})
		_, err := m.try(importer.Options{})
		require.ErrorIs(t, err, importer.ErrOtherData)
		require.Nil(t, m.target.topic("recreated"), "nothing has changed")
		require.ErrorContains(t, only("taken"), "taken-0 has had records of its own")
		require.ErrorContains(t, only("wider"), "has 3 partitions there, and 2 in the source")
		require.NoError(t, only("empty"))
		m.requireSameLogs("empty")

		require.NoError(t, only("recreated"))
		_, err = m.source.admin.DeleteTopic(t.Context(), "recreated")
		require.NoError(t, err)
		m.source.CreateTopic(broker.Topic{Name: "recreated", Partitions: 2})
		require.ErrorIs(t, only("recreated"), importer.ErrOtherData)

		m.source.Inject(brokertest.Fault{APIs: []kmsg.Key{kmsg.DescribeConfigs}, Delay: 2 * time.Second, Times: 1})
		time.AfterFunc(time.Second, func() { m.target.Seed("raced", broker.Record{}) })
		require.ErrorIs(t, only("raced"), importer.ErrOtherData)
		m.target.write("raced", 0, 1)
		require.Len(t, m.target.values("raced"), 2)

		require.ErrorIs(t, only("missing"), kerr.UnknownTopicOrPartition)
		require.Nil(t, m.source.topic("missing"))
		_, err = importer.Run(t.Context(), m.source.client, m.source.client, importer.Options{})
		require.ErrorContains(t, err, "the same cluster")
	})
}

func TestNobodyElseWritesBeforeTheCutOver(t *testing.T) {
	onLoneBrokers(t, func(t *testing.T, m move) {
		m.source.write("t", 0, 2)
		m.copy()
		_, err := m.target.Broker(1).Produce(t.Context(), "t", broker.Record{})
		require.ErrorContains(t, err, "--cut-over")
		require.ErrorIs(t, m.target.deleteBefore(0, 1), kerr.PolicyViolation)

		producer := m.target.Client(kgo.TransactionalID("early"))
		require.NoError(t, producer.BeginTransaction())
		require.ErrorIs(t, producer.ProduceSync(t.Context(), &kgo.Record{Topic: "t"}).FirstErr(), kerr.PolicyViolation)
		require.NoError(t, producer.EndTransaction(t.Context(), kgo.TryAbort))
		m.target.begin("other", "early")(kgo.TryCommit) // so the refused transaction has ended
		m.requireSameLogs("t")

		require.ErrorContains(t, importer.Release(t.Context(), m.target.client, "other"), "is not being imported")
		require.NoError(t, importer.Release(t.Context(), m.target.client, "t"))
		m.target.write("t", 0, 1)
	})
}

func TestTheCutOverWaitsForProducersToStop(t *testing.T) {
	onLoneBrokers(t, func(t *testing.T, m move) {
		m.source.write("t", 0, 1)
		f := m.follow()
		f.awaitPass(t)
		time.AfterFunc(500*time.Millisecond, func() { m.source.Seed("t", broker.Record{}) })
		_, err := m.try(importer.Options{CutOver: true})
		require.ErrorContains(t, err, "t-0 has taken new records in the source")
		f.awaitPass(t)
		m.requireSameLogs("t")
		f.stop()
		require.ErrorIs(t, <-f.done, context.Canceled)
	})
}

func TestManyPartitionsShareRequests(t *testing.T) {
	onLoneBrokers(t, func(t *testing.T, m move) {
		const topics, partitions = 5, 40
		var records []*kgo.Record
		for i := range topics {
			m.source.CreateTopic(broker.Topic{Name: fmt.Sprint("t", i), Partitions: partitions})
			for partition := range int32(partitions) {
				records = append(records, &kgo.Record{Topic: fmt.Sprint("t", i), Partition: partition})
			}
		}
		require.NoError(t, m.source.client.ProduceSync(t.Context(), records...).FirstErr())
		requests := m.source.Inject(brokertest.Fault{})
		report := m.copy()
		require.Less(t, requests.Hits(), 40)
		require.Equal(t, importer.Partition{End: 1, Verified: 1, SourceEnd: 1}, report.Topics[topics-1].Partitions[partitions-1])
		m.requireSameLogs("t2")
	})
}

func TestASourceThatStaysDownEndsTheImport(t *testing.T) {
	onLoneBrokers(t, func(t *testing.T, m move) {
		m.source.write("t", 0, 1)
		m.source.Inject(brokertest.Fault{APIs: []kmsg.Key{kmsg.Fetch}, Error: kerr.KafkaStorageError})
		_, err := m.try(importer.Options{Timeout: 2 * time.Second})
		require.ErrorIs(t, err, importer.ErrStalled)
		require.ErrorIs(t, err, importer.ErrSource)
		require.ErrorIs(t, err, kerr.KafkaStorageError)
	})
}
