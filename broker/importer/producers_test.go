package importer_test

import (
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit/broker"
	"github.com/brokerkit/brokerkit/broker/brokertest"
	"github.com/brokerkit/brokerkit/log/record"
)

// sendAs produces one record as the given producer.
func (s side) sendAs(from record.Producer, at time.Time, value string) (int64, error) {
	batch, err := record.AppendBatch(nil, record.BatchOptions{Producer: &from, DefaultTime: at}, record.Record{Value: []byte(value)})
	require.NoError(s.t, err)
	req := kmsg.NewPtrProduceRequest()
	req.Topics = []kmsg.ProduceRequestTopic{{Topic: "t", TopicID: s.topicID(), Partitions: []kmsg.ProduceRequestTopicPartition{{Records: batch}}}}
	resp, err := req.RequestWith(s.t.Context(), s.client.Broker(int(s.WaitLeader("t", 0))))
	require.NoError(s.t, err)
	answer := resp.Topics[0].Partitions[0]
	return answer.BaseOffset, kerr.ErrorForCode(answer.ErrorCode)
}

func TestAnImportedProducerIDIsNotIssuedAndItsProducerMayGoOn(t *testing.T) {
	onLoneBrokers(t, func(t *testing.T, m move) {
		nextID := func() int64 {
			id, err := m.target.Broker(1).Controller().NextProducerID(t.Context())
			require.NoError(t, err)
			return id
		}
		ahead := nextID() + time.Hour.Nanoseconds()
		wrote := time.Now()
		m.source.CreateTopic(broker.Topic{Name: "t"})
		_, err := m.source.sendAs(record.Producer{ID: ahead}, wrote, "theirs")
		require.NoError(t, err)
		m.cutOver()
		m.target.Crash(1)
		m.target.Restart(1)
		require.Greater(t, nextID(), ahead)

		offset, err := m.target.sendAs(record.Producer{ID: ahead}, wrote, "theirs")
		require.NoError(t, err)
		require.Zero(t, offset, "a producer that has switched over may retry")
		_, err = m.target.sendAs(record.Producer{ID: ahead, Sequence: 1}, time.Now(), "next")
		require.NoError(t, err)
		require.Equal(t, []string{"theirs", "next"}, m.target.values("t"))
	})
}

func TestABlockOfProducerIDsIsDroppedIfImportedOnesLieAhead(t *testing.T) {
	onLoneBrokers(t, func(t *testing.T, m move) {
		node := m.target.Broker(1).Controller()
		issued, err := node.NextProducerID(t.Context())
		require.NoError(t, err)
		m.source.CreateTopic(broker.Topic{Name: "t"})
		_, err = m.source.sendAs(record.Producer{ID: issued + 500}, time.Now(), "theirs")
		require.NoError(t, err)
		m.cutOver()
		next, err := node.NextProducerID(t.Context())
		require.NoError(t, err)
		require.Greater(t, next, issued+500)
	})
}

// Until format 2, a cluster may have given out ids from 0, as Kafka does.
func TestOurProducerIsNotTakenForAnImportedOneWithItsID(t *testing.T) {
	inBubble(t, brokertest.Config{}, brokertest.Config{Brokers: 3}, func(t *testing.T, m move) {
		at := time.Now() // of every record, so that only their values differ
		m.source.CreateTopic(broker.Topic{Name: "t"})
		var want []string
		write := func(to side, from record.Producer, value string) int64 {
			offset, err := to.sendAs(from, at, value)
			assert.NoError(t, err, value)
			want = append(want, value)
			return offset
		}
		for sequence := range int32(3) {
			write(m.source, record.Producer{ID: 0, Sequence: sequence}, "theirs")
		}
		write(m.source, record.Producer{ID: 1, Sequence: 70}, "theirs")
		write(m.source, record.Producer{ID: 2, Epoch: 5}, "theirs")
		m.source.begin("t", "aborted")(kgo.TryAbort)
		aborted := m.source.log("t", 0).Batches[len(want)].ProducerID()
		m.cutOver()

		ours := map[int64]string{0: "in seq", 1: "behind it", 2: "in an earlier epoch", aborted: "after their abort"}
		ids := slices.Sorted(maps.Keys(ours))
		firsts := map[int64]int64{}
		for _, id := range ids {
			firsts[id] = write(m.target, record.Producer{ID: id}, ours[id])
		}
		// The next leader has seen the batches of both.
		m.target.Stop(m.target.WaitLeader("t", 0))
		for _, id := range ids {
			offset, err := m.target.sendAs(record.Producer{ID: id}, at, ours[id])
			assert.NoError(t, err)
			assert.Equal(t, firsts[id], offset, "a retry")
			write(m.target, record.Producer{ID: id, Sequence: 1}, fmt.Sprint("the second, ", ours[id]))
			_, err = m.target.sendAs(record.Producer{ID: id, Sequence: 3}, at, "after a gap")
			assert.ErrorIs(t, err, kerr.OutOfOrderSequenceNumber)
		}
		require.Equal(t, want, m.target.values("t"))
	})
}

func TestOurProducerIsNotTakenForAnImportedOneWhoseBatchIsDeleted(t *testing.T) {
	onLoneBrokers(t, func(t *testing.T, m move) {
		at := time.Now()
		m.source.CreateTopic(broker.Topic{Name: "t"})
		_, err := m.source.sendAs(record.Producer{ID: 0}, at, "theirs")
		require.NoError(t, err)
		m.cutOver()
		m.target.put("k", []byte("deleted"))
		require.NoError(t, m.target.deleteBefore(0, -1))
		for range 2 {
			_, err = m.target.sendAs(record.Producer{ID: 0}, at, "ours")
			require.NoError(t, err)
		}
		require.Equal(t, []string{"ours"}, m.target.values("t"))
	})
}

func TestAProducerThatHasSwitchedOverKeepsItsSequence(t *testing.T) {
	onLoneBrokers(t, func(t *testing.T, m move) {
		at := time.Now()
		send := func(to side, sequence int32) error {
			_, err := to.sendAs(record.Producer{ID: 7, Sequence: sequence}, at, fmt.Sprint(sequence))
			return err
		}
		m.source.CreateTopic(broker.Topic{Name: "t"})
		require.NoError(t, send(m.source, 0))
		require.NoError(t, send(m.source, 1))
		m.cutOver()
		assert.ErrorIs(t, send(m.target, 3), kerr.OutOfOrderSequenceNumber, "it has overtaken a batch that failed")
		for range 2 { // the answers are lost once
			assert.NoError(t, send(m.target, 1))
			assert.NoError(t, send(m.target, 2))
		}
		require.Equal(t, []string{"0", "1", "2"}, m.target.values("t"))
	})
}

func TestOurDeletedBatchIsNotTakenForAnImportedOne(t *testing.T) {
	onLoneBrokers(t, func(t *testing.T, m move) {
		at := time.Now()
		m.source.CreateTopic(broker.Topic{Name: "t"})
		_, err := m.source.sendAs(record.Producer{ID: 7}, at, "theirs")
		require.NoError(t, err)
		m.cutOver()
		first, err := m.target.sendAs(record.Producer{ID: 3}, at, "ours")
		require.NoError(t, err)
		m.target.put("k", []byte("deleted"))
		m.target.put("k", []byte("kept"))
		require.NoError(t, m.target.deleteBefore(0, first+2))
		m.target.Stop(1)
		m.target.Restart(1)
		again, err := m.target.sendAs(record.Producer{ID: 3}, at, "ours")
		require.NoError(t, err)
		require.Equal(t, first, again, "a retry")
	})
}
