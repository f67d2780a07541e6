package broker_test

import (
	"encoding/binary"
	"fmt"
	"io"
	"maps"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker"
	"github.com/brokerkit/brokerkit/broker/brokertest"
	"github.com/brokerkit/brokerkit/coordinator/share"
	"github.com/brokerkit/brokerkit/wiring"
)

// A queue is the share group "g" on the topic "t". Its state is on broker 3, and nobody need join it.
type queue struct {
	*brokertest.Cluster
	t       *testing.T
	topicID brokerkit.TopicID
	members int
}

func withQueue(t *testing.T, cfg brokertest.Config, test func(*testing.T, *queue)) {
	all := map[string]string{"offsets.topic.num.partitions": "1", "transaction.state.log.num.partitions": "1"}
	maps.Copy(all, cfg.Settings)
	cfg.Settings = all
	inCluster(t, cfg, func(t *testing.T, c *brokertest.Cluster) {
		c.CreateTopic(broker.Topic{Name: wiring.ShareStateTopic, Assignment: []ids{{3, 2, 1}}})
		q := &queue{Cluster: c, t: t}
		q.use("t")
		test(t, q)
	})
}

// use points the queue at a topic, and starts the group at offset 0 of each partition.
func (q *queue) use(topic string) {
	described, _ := q.Broker(1).Controller().Metadata().Topic(topic)
	q.topicID = described.ID
	for partition := range described.Partitions {
		q.reset(int32(partition), 1, 0)
	}
}

// reset does to a share partition what an alter of the group's offsets does.
func (q *queue) reset(partition, stateEpoch int32, start int64) {
	synctest.Wait()
	resp := q.dial(3).do(&kmsg.InitializeShareGroupStateRequest{GroupID: "g", Topics: []kmsg.InitializeShareGroupStateRequestTopic{{
		TopicID:    q.topicID,
		Partitions: []kmsg.InitializeShareGroupStateRequestTopicPartition{{Partition: partition, StateEpoch: stateEpoch, StartOffset: start}},
	}}})
	require.Zero(q.t, resp.(*kmsg.InitializeShareGroupStateResponse).Topics[0].Partitions[0].ErrorCode)
}

// startOffset returns the one that is stored for partition 0, once all writes have settled.
func (q *queue) startOffset() int64 {
	synctest.Wait()
	resp := q.dial(3).do(&kmsg.ReadShareGroupStateSummaryRequest{GroupID: "g", Topics: []kmsg.ReadShareGroupStateSummaryRequestTopic{{
		TopicID: q.topicID, Partitions: []kmsg.ReadShareGroupStateSummaryRequestTopicPartition{{LeaderEpoch: share.NoEpoch}},
	}}})
	answer := resp.(*kmsg.ReadShareGroupStateSummaryResponse).Topics[0].Partitions[0]
	require.Zero(q.t, answer.ErrorCode)
	return answer.StartOffset
}

func (q *queue) set(settings map[string]string) {
	q.SetGroupSettings("g", settings)
	synctest.Wait()
}

// seed appends one batch of n records to "t".
func (q *queue) seed(n int) { q.Seed("t", numberedRecords(n)...) }

func numberedRecords(n int) (records []broker.Record) {
	for i := range n {
		records = append(records, broker.Record{Value: []byte(strconv.Itoa(i))})
	}
	return records
}

func (q *queue) stats(id brokerkit.BrokerID) wiring.DeliveryStats {
	synctest.Wait()
	return q.Broker(id).Stats().Deliveries
}

func (q *queue) dial(id brokerkit.BrokerID) rawConn { return dialRaw(q.t, q.Dial, q.Addrs()[id-1]) }

// do sends a request of a flexible version, and returns its response.
func (c rawConn) do(req kmsg.Request) kmsg.Response {
	c.t.Helper()
	c.send(frame(req, 0))
	var head [9]byte // the size, the correlation id and no tags
	_, err := io.ReadFull(c, head[:])
	require.NoError(c.t, err)
	body := make([]byte, binary.BigEndian.Uint32(head[:])-5)
	_, err = io.ReadFull(c, body)
	require.NoError(c.t, err)
	resp := req.ResponseKind()
	require.NoError(c.t, resp.ReadFrom(body))
	return resp
}

// A worker is a member's share session on one broker.
type worker struct {
	rawConn
	q     *queue
	id    string
	epoch int32
}

func (q *queue) worker(on brokerkit.BrokerID) *worker {
	q.members++
	return &worker{rawConn: q.dial(on), q: q, id: "member" + strconv.Itoa(q.members)}
}

func (w *worker) request(maxRecords int32, partitions ...int32) *kmsg.ShareFetchRequest {
	topic := kmsg.ShareFetchRequestTopic{TopicID: w.q.topicID}
	for _, p := range partitions {
		topic.Partitions = append(topic.Partitions, kmsg.ShareFetchRequestTopicPartition{Partition: p})
	}
	w.epoch++
	return &kmsg.ShareFetchRequest{
		Version: 2, GroupID: new("g"), MemberID: &w.id, ShareSessionEpoch: w.epoch - 1,
		MaxWaitMillis: 500, MinBytes: 1, MaxBytes: 1 << 20, MaxRecords: maxRecords, Topics: []kmsg.ShareFetchRequestTopic{topic},
	}
}

func (w *worker) answers(req *kmsg.ShareFetchRequest) []kmsg.ShareFetchResponseTopicPartition {
	w.t.Helper()
	resp := w.do(req).(*kmsg.ShareFetchResponse)
	require.NoError(w.t, kerr.ErrorForCode(resp.ErrorCode))
	return resp.Topics[0].Partitions
}

// fetch returns what the member is given of partition 0, as "first-last×deliveries", or else its error.
func (w *worker) fetch(maxRecords int32) string {
	w.t.Helper()
	return describeAcquired(w.answers(w.request(maxRecords, 0))[0])
}

func describeAcquired(p kmsg.ShareFetchResponseTopicPartition) string {
	if p.ErrorCode != 0 {
		return kerr.TypedErrorForCode(p.ErrorCode).Message
	}
	var text []string
	for _, r := range p.AcquiredRecords {
		text = append(text, fmt.Sprintf("%d-%d×%d", r.FirstOffset, r.LastOffset, r.DeliveryCount))
	}
	return strings.Join(text, " ")
}

// try acknowledges offsets of partition 0.
func (w *worker) try(first, last int64, types ...int8) error {
	w.t.Helper()
	w.epoch++
	resp := w.do(&kmsg.ShareAcknowledgeRequest{
		Version: 2, GroupID: new("g"), MemberID: &w.id, ShareSessionEpoch: w.epoch - 1, IsRenewAck: true,
		Topics: []kmsg.ShareAcknowledgeRequestTopic{{TopicID: w.q.topicID, Partitions: []kmsg.ShareAcknowledgeRequestTopicPartition{{
			AcknowledgementBatches: []kmsg.ShareAcknowledgeRequestTopicPartitionAcknowledgementBatch{{FirstOffset: first, LastOffset: last, AcknowledgeTypes: types}},
		}}}},
	}).(*kmsg.ShareAcknowledgeResponse)
	require.NoError(w.t, kerr.ErrorForCode(resp.ErrorCode))
	return kerr.ErrorForCode(resp.Topics[0].Partitions[0].ErrorCode)
}

func (w *worker) ack(first, last int64, types ...int8) {
	w.t.Helper()
	require.NoError(w.t, w.try(first, last, types...))
}
