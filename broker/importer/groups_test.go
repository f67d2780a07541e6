package importer_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/brokerkit/brokerkit/broker"
	"github.com/brokerkit/brokerkit/broker/importer"
)

// take polls until it has n records, and returns their offsets.
func take(t *testing.T, consumer *kgo.Client, n int) (offsets []int64) {
	for len(offsets) < n {
		fetches := consumer.PollRecords(t.Context(), n-len(offsets))
		require.NoError(t, fetches.Err())
		fetches.EachRecord(func(r *kgo.Record) { offsets = append(offsets, r.Offset) })
	}
	return offsets
}

func (s side) join(group string) *kgo.Client {
	return s.Client(kgo.ConsumerGroup(group), kgo.ConsumeTopics("t"), kgo.DisableAutoCommit())
}

func TestAGroupMovesOverBeforeTheCutOverAndKeepsItsProgress(t *testing.T) {
	onLoneBrokers(t, func(t *testing.T, m move) {
		m.source.write("t", 0, 6)
		before := m.source.join("g")
		require.Equal(t, []int64{0, 1}, take(t, before, 2))
		require.NoError(t, before.CommitUncommittedOffsets(t.Context()))
		f := m.follow()
		f.awaitPass(t)
		_, err := m.try(importer.Options{CutOver: true})
		require.ErrorContains(t, err, `group "g" has members in the source`)
		before.Close()

		after := m.target.join("g")
		require.Equal(t, []int64{2, 3}, take(t, after, 2))
		require.NoError(t, after.CommitUncommittedOffsets(t.Context()))
		f.awaitPass(t)
		after.Close()
		f.awaitPass(t)
		require.Contains(t, m.cutOver().Notes, `group "g" is further on in topic t in the target than in the source, and stays there`)
		require.EqualValues(t, 4, m.target.committed("g").At)
		require.NoError(t, <-f.done)
	})
}

func TestOffsetsFollowTheSourcesBothWays(t *testing.T) {
	onLoneBrokers(t, func(t *testing.T, m move) {
		m.source.write("t", 0, 6)
		m.source.commit("skipped", "t", 1)
		member := m.source.join("skipped")
		take(t, member, 1)
		m.source.commit("g", "t", 3)
		require.Equal(t, []string{"g"}, m.run(importer.Options{SkipGroups: []string{"skipped"}}).Groups)
		require.Zero(t, m.target.committed("skipped"))

		f := m.follow()
		for _, offset := range []int64{3, 1, 5} {
			m.source.commit("g", "t", offset)
			f.awaitPass(t)
			require.Equal(t, kadm.Offset{Topic: "t", At: offset, Metadata: "by g"}, m.target.committed("g"))
		}
		time.AfterFunc(500*time.Millisecond, func() { m.source.commit("g", "t", 6) })
		_, err := m.try(importer.Options{CutOver: true, SkipGroups: []string{"skipped"}})
		require.ErrorContains(t, err, `group "g" has committed new offsets in the source`, "though it has no members")
		f.stop()
		require.ErrorIs(t, <-f.done, context.Canceled)
		m.run(importer.Options{CutOver: true, SkipGroups: []string{"skipped"}})
	})
}

func TestAGroupThatIsRewoundBetweenRunsSkipsNothing(t *testing.T) {
	onLoneBrokers(t, func(t *testing.T, m move) {
		m.source.write("t", 0, 6)
		consume := func(s side, group string, n int) {
			member := s.join(group)
			take(t, member, n)
			require.NoError(t, member.CommitUncommittedOffsets(t.Context()))
			member.Close()
		}
		consume(m.source, "rewound", 4)
		consume(m.source, "moved", 4)
		m.source.commit("memberless", "t", 4)
		m.copy()

		m.source.commit("rewound", "t", 1)
		consume(m.target, "moved", 1)
		m.target.commit("memberless", "t", 5)
		m.target.Crash(1)
		m.target.Restart(1)
		m.cutOver()
		for group, offset := range map[string]int64{"rewound": 1, "moved": 5, "memberless": 5} {
			require.Equal(t, offset, m.target.committed(group).At, group)
		}
	})
}

func TestAShareGroupKeepsItsStartAndItsSettings(t *testing.T) {
	onLoneBrokers(t, func(t *testing.T, m move) {
		m.source.write("t", 0, 2)
		settings := map[string]string{"share.auto.offset.reset": "earliest"}
		m.source.SetGroupSettings("workers", settings)
		before := m.source.Client(kgo.ShareGroup("workers"), kgo.ConsumeTopics("t"))
		require.Equal(t, []int64{0, 1}, take(t, before, 2))
		before.MarkAcks(kgo.AckAccept)
		require.NoError(t, before.FlushAcks(t.Context()))
		before.Close()
		m.source.write("t", 0, 1)

		require.Equal(t, []string{"workers"}, m.cutOver().Groups)
		require.Equal(t, settings, m.target.Broker(1).Controller().Metadata().GroupSettings("workers"))
		require.Equal(t, []int64{2}, take(t, m.target.Client(kgo.ShareGroup("workers"), kgo.ConsumeTopics("t")), 1))
	})
}

func TestADeadLetterWaitsForItsTopicsCutOver(t *testing.T) {
	onLoneBrokers(t, func(t *testing.T, m move) {
		m.source.CreateTopic(broker.Topic{Name: "dlq.t", Settings: map[string]string{"errors.deadletterqueue.group.enable": "true"}})
		m.source.write("dlq.t", 0, 2)
		m.source.write("t", 0, 1)
		m.copy()
		m.target.SetGroupSettings("workers", map[string]string{
			"share.auto.offset.reset": "earliest", "errors.deadletterqueue.topic.name": "dlq.t", "errors.deadletterqueue.copy.record.enable": "true",
		})
		worker := m.target.Client(kgo.ShareGroup("workers"), kgo.ConsumeTopics("t"))
		take(t, worker, 1)
		worker.MarkAcks(kgo.AckReject)
		require.NoError(t, worker.FlushAcks(t.Context()))
		time.Sleep(2 * time.Second)
		m.requireSameLogs("dlq.t")

		m.source.write("dlq.t", 0, 3)
		m.cutOver()
		m.target.awaitValues("dlq.t", "0", "1", "0", "1", "2", "0")
	})
}
