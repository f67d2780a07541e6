package broker_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/brokerkit/brokerkit/broker/brokertest"
	"github.com/brokerkit/brokerkit/coordinator"
	"github.com/brokerkit/brokerkit/wiring"
)

// An offsetsProducer commits the offset of group g in t, request by request. A copy of it sends
// what a delayed request would.
type offsetsProducer struct {
	t       *testing.T
	cluster *brokertest.Cluster
	client  *kgo.Client
	classic bool // it speaks the protocol from before KIP-890
	name    string
	id      int64
	epoch   int16
}

// inBothProtocols runs a test with a producer of each protocol, and one partition of offsets.
func inBothProtocols(t *testing.T, settings map[string]string, test func(*testing.T, *brokertest.Cluster, offsetsProducer)) {
	t.Parallel()
	all := map[string]string{"offsets.topic.num.partitions": "1"}
	for name, value := range settings {
		all[name] = value
	}
	for _, classic := range []bool{false, true} {
		t.Run(fmt.Sprint("classic=", classic), func(t *testing.T) {
			inCluster(t, brokertest.Config{Settings: all}, func(t *testing.T, c *brokertest.Cluster) {
				versions := kversion.Stable()
				versions.SetMaxKeyVersion(kmsg.TxnOffsetCommit.Int16(), 6)
				if classic {
					versions.SetMaxKeyVersion(kmsg.TxnOffsetCommit.Int16(), 4)
					versions.SetMaxKeyVersion(kmsg.EndTxn.Int16(), 4)
				}
				_, err := c.Broker(1).Groups().EnsureTopic(t.Context())
				require.NoError(t, err)
				p := offsetsProducer{t: t, cluster: c, client: c.Client(kgo.MaxVersions(versions)), classic: classic}
				test(t, c, p.start("app"))
			})
		})
	}
}

// start returns a new instance of a transactional id.
func (p offsetsProducer) start(name string) offsetsProducer {
	req := kmsg.NewPtrInitProducerIDRequest()
	req.TransactionalID = &name
	req.TransactionTimeoutMillis = 60_000
	resp, err := req.RequestWith(p.t.Context(), p.client)
	require.NoError(p.t, err)
	require.NoError(p.t, kerr.ErrorForCode(resp.ErrorCode))
	p.name, p.id, p.epoch = name, resp.ProducerID, resp.ProducerEpoch
	return p
}

func (p offsetsProducer) stage(offset int64) {
	if p.classic {
		add := kmsg.AddOffsetsToTxnRequest{TransactionalID: p.name, ProducerID: p.id, ProducerEpoch: p.epoch, Group: "g"}
		resp, err := add.RequestWith(p.t.Context(), p.client)
		require.NoError(p.t, err)
		require.NoError(p.t, kerr.ErrorForCode(resp.ErrorCode))
	}
	require.NoError(p.t, p.sendOffset(offset))
}

func (p offsetsProducer) sendOffset(offset int64) error {
	topics, err := kadm.NewClient(p.client).ListTopics(p.t.Context(), "t")
	require.NoError(p.t, err)
	req := kmsg.TxnOffsetCommitRequest{TransactionalID: p.name, ProducerID: p.id, ProducerEpoch: p.epoch, Group: "g", Generation: -1}
	req.Topics = []kmsg.TxnOffsetCommitRequestTopic{{Topic: "t", TopicID: topics["t"].ID, Partitions: []kmsg.TxnOffsetCommitRequestTopicPartition{{Offset: offset}}}}
	resp, err := req.RequestWith(p.t.Context(), p.client)
	require.NoError(p.t, err)
	return kerr.ErrorForCode(resp.Topics[0].Partitions[0].ErrorCode)
}

// end also gives the markers time to arrive.
func (p *offsetsProducer) end(commit bool) error {
	req := kmsg.EndTxnRequest{TransactionalID: p.name, ProducerID: p.id, ProducerEpoch: p.epoch, Commit: commit}
	resp, err := req.RequestWith(p.t.Context(), p.client)
	require.NoError(p.t, err)
	if resp.ErrorCode == 0 && !p.classic {
		p.id, p.epoch = resp.ProducerID, resp.ProducerEpoch
	}
	time.Sleep(time.Second)
	return kerr.ErrorForCode(resp.ErrorCode)
}

// requireOffset checks what OffsetFetch answers, without and with require_stable.
func (p offsetsProducer) requireOffset(want int64, stable bool) {
	p.t.Helper()
	for _, requireStable := range []bool{false, true} {
		req := kmsg.OffsetFetchRequest{Group: "g", RequireStable: requireStable, Topics: []kmsg.OffsetFetchRequestTopic{{Topic: "t", Partitions: []int32{0}}}}
		resp, err := req.RequestWith(p.t.Context(), p.client)
		require.NoError(p.t, err)
		got := resp.Topics[0].Partitions[0]
		if requireStable && !stable {
			require.Equal(p.t, kerr.UnstableOffsetCommit.Code, got.ErrorCode)
			require.EqualValues(p.t, -1, got.Offset)
		} else {
			require.Zero(p.t, got.ErrorCode)
			require.Equal(p.t, want, got.Offset)
		}
	}
}

// failOverGroups crashes the group's coordinator, and brings it back as a follower.
func failOverGroups(c *brokertest.Cluster) {
	leader := c.WaitLeader(wiring.OffsetsTopic, 0)
	c.Crash(leader)
	c.WaitLeader(wiring.OffsetsTopic, 0)
	c.Restart(leader)
	c.WaitISR(wiring.OffsetsTopic, 0)
}

func TestPendingOffsetsSurviveAFailoverAndFollowTheirMarker(t *testing.T) {
	inBothProtocols(t, nil, func(t *testing.T, c *brokertest.Cluster, p offsetsProducer) {
		p.stage(5)
		failOverGroups(c)
		p.requireOffset(-1, false)
		require.NoError(t, p.end(true))
		p.requireOffset(5, true)

		p.stage(9)
		p.requireOffset(5, false)
		require.NoError(t, p.end(false))
		failOverGroups(c)
		p.requireOffset(5, true)
	})
}

func TestOffsetsThatArriveAfterTheirTransactionAreRefused(t *testing.T) {
	inBothProtocols(t, nil, func(t *testing.T, _ *brokertest.Cluster, p offsetsProducer) {
		p.stage(5)
		delayed := p
		require.NoError(t, p.end(false))
		if p.classic {
			require.ErrorIs(t, delayed.sendOffset(6), kerr.TransactionAbortable)
		} else {
			require.ErrorIs(t, delayed.sendOffset(6), kerr.InvalidProducerEpoch)
		}
		p.requireOffset(-1, true)

		p.stage(7)
		p.start("app")
		require.ErrorIs(t, p.sendOffset(8), kerr.InvalidProducerEpoch)
		p.requireOffset(-1, true)
	})
}

func TestALateEndOrMarkerDoesNotSettleTheNextTransactionsOffsets(t *testing.T) {
	inBothProtocols(t, nil, func(t *testing.T, _ *brokertest.Cluster, p offsetsProducer) {
		p.stage(5)
		delayed := p
		require.NoError(t, p.end(true))
		if p.classic {
			p = p.start("app") // nothing else tells its transactions apart
		}
		p.stage(9)
		require.ErrorIs(t, delayed.end(true), kerr.ProducerFenced)

		marker := kmsg.WriteTxnMarkersRequestMarker{ProducerID: delayed.id, ProducerEpoch: delayed.epoch, Committed: true, CoordinatorEpoch: 1 << 20}
		if !p.classic {
			marker.ProducerEpoch++
			marker.TransactionVersion = 2
		}
		marker.Topics = []kmsg.WriteTxnMarkersRequestMarkerTopic{{Topic: wiring.OffsetsTopic, Partitions: []int32{0}}}
		resp, err := (&kmsg.WriteTxnMarkersRequest{Markers: []kmsg.WriteTxnMarkersRequestMarker{marker}}).RequestWith(t.Context(), p.client)
		require.NoError(t, err)
		require.Equal(t, kerr.InvalidProducerEpoch.Code, resp.Markers[0].Topics[0].Partitions[0].ErrorCode)
		p.requireOffset(5, false)
	})
}

func TestTheTimeoutSettlesTheOffsetsOfAnAbandonedTransaction(t *testing.T) {
	inBothProtocols(t, nil, func(_ *testing.T, _ *brokertest.Cluster, p offsetsProducer) {
		p.stage(5)
		time.Sleep(50 * time.Second)
		p.requireOffset(-1, false)
		time.Sleep(30 * time.Second)
		p.requireOffset(-1, true)
	})
}

func TestOffsetsAreTheSameAfterTheirTopicIsCompacted(t *testing.T) {
	settings := map[string]string{"log.cleaner.min.cleanable.ratio": "0", "log.roll.ms": "1000", "log.cleaner.delete.retention.ms": "1000"}
	inBothProtocols(t, settings, func(t *testing.T, c *brokertest.Cluster, p offsetsProducer) {
		stored := func() (offsets int) {
			for _, r := range c.Read(wiring.OffsetsTopic)[0] {
				if key := new(kmsg.OffsetCommitKey); key.ReadFrom(r.Key) == nil && key.Group == "g" {
					offsets++
				}
			}
			return offsets
		}
		other := p.start("other")
		// Each commit of another group lets the segment before it be cleaned.
		compact := func() {
			for range 4 {
				time.Sleep(time.Minute)
				leader := c.Broker(c.WaitLeader(wiring.OffsetsTopic, 0))
				_, err := leader.Groups().Commit(t.Context(), coordinator.Standalone("h"), coordinator.Offset{})
				require.NoError(t, err)
			}
		}
		for offset := range int64(10) {
			p.stage(offset)
			require.NoError(t, p.end(true))
		}
		p.stage(20)
		other.stage(21)
		require.NoError(t, other.end(true))
		require.NoError(t, p.end(true))
		p.stage(30)
		require.NoError(t, p.end(false))
		p.requireOffset(21, true)

		require.Equal(t, 12, stored())
		compact()
		failOverGroups(c)
		require.Equal(t, 1, stored())
		p.requireOffset(21, true)
	})
}
