package security

import (
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit/log/record"
	"github.com/brokerkit/brokerkit/test/internal/proc"
	"github.com/brokerkit/brokerkit/test/internal/wire"
)

// Each of these names a transactional id, a topic and a group, for what ann may do with them.
const (
	closedToAnn = "closed"
	describable = "describable"
	readable    = "readable"
	writable    = "writable"
)

const (
	idDenied      = "TRANSACTIONAL_ID_AUTHORIZATION_FAILED"
	topicDenied   = "TOPIC_AUTHORIZATION_FAILED"
	groupDenied   = "GROUP_AUTHORIZATION_FAILED"
	clusterDenied = "CLUSTER_AUTHORIZATION_FAILED"
)

func (c *comparison) compareTransactionRules(t *testing.T) {
	c.run(t, "transactions", map[string]string{
		"find a coordinator":               idDenied + " ok ok",
		"start":                            idDenied + " " + idDenied + " ok",
		"add partitions, by id":            idDenied + " " + idDenied + " ok",
		"add partitions, by topic":         topicDenied + " " + topicDenied + " OPERATION_NOT_ATTEMPTED",
		"add partitions as a broker":       clusterDenied + " ok " + clusterDenied,
		"produce, by id":                   idDenied + " " + idDenied + " ok",
		"produce, by topic":                topicDenied + " " + topicDenied,
		"add offsets, by id":               idDenied + " " + idDenied + " ok",
		"add offsets, by group":            groupDenied + " " + groupDenied + " ok",
		"commit offsets, by id":            idDenied + " " + idDenied + " ok",
		"commit offsets, by group":         groupDenied + " " + groupDenied + " ok",
		"commit offsets, by topic":         topicDenied + " " + topicDenied + " ok",
		"describe producers":               topicDenied + " " + topicDenied + " ok",
		"describe transactions":            idDenied + " ok ok",
		"topics described":                 "writable",
		"ids listed":                       "describable writable",
		"end":                              idDenied + " " + idDenied + " ok",
		"write markers as ann, bo and eve": clusterDenied + " ok ok",
	}, func(s site) map[string]string {
		r := newRuleScene(s)
		got := map[string]string{}
		r.observeWrites(got)
		r.observeOffsets(got)
		r.observeAdministration(got)
		return got
	})
}

// A ruleScene is a site where ann has rights by name, bo has ClusterAction, and eve may alter the cluster.
type ruleScene struct {
	site
	ann, bo, eve, root *wire.Conn
	producers          map[string]*kmsg.InitProducerIDResponse
}

var ruleIDs = []string{closedToAnn, describable, writable}

func newRuleScene(s site) *ruleScene {
	r := &ruleScene{site: s, root: s.dial("PLAINTEXT"), producers: map[string]*kmsg.InitProducerIDResponse{}}
	r.ann, r.bo, r.eve = s.login("ann", "a"), s.login("bo", "two words"), s.login("eve", os.Getenv("HOME"))
	admin := kadm.NewClient(s.client("PLAINTEXT", kgo.MetadataMinAge(50*time.Millisecond)))
	names := []string{closedToAnn, describable, readable, writable}
	_, err := admin.CreateTopics(s.t.Context(), 1, 1, nil, names...)
	require.NoError(s.t, err)
	for _, rule := range []*kadm.ACLBuilder{
		kadm.NewACLs().Allow("User:bo").Clusters().Operations(kadm.OpClusterAction),
		kadm.NewACLs().Allow("User:eve").Clusters().Operations(kadm.OpAlter),
		kadm.NewACLs().Allow("User:ann").TransactionalIDs(describable).Topics(describable).Groups(describable).Operations(kadm.OpDescribe),
		kadm.NewACLs().Allow("User:ann").Topics(readable).Groups(readable).Operations(kadm.OpRead),
		kadm.NewACLs().Allow("User:ann").Topics(writable).Operations(kadm.OpWrite),
		kadm.NewACLs().Allow("User:ann").TransactionalIDs(writable).Operations(kadm.OpWrite),
	} {
		results, err := admin.CreateACLs(s.t.Context(), rule.ResourcePatternType(kadm.ACLPatternLiteral))
		require.NoError(s.t, err)
		require.NoError(s.t, results[0].Err)
	}
	// These create the coordinators' topics, and what follows waits for the last rule.
	for kind := range int8(2) {
		require.Equal(s.t, "ok", r.findCoordinator(r.root, kind, writable))
	}
	require.Eventually(s.t, func() bool { return r.start(r.ann, writable) == "ok" }, proc.Patience, 20*time.Millisecond)
	for _, id := range ruleIDs {
		require.Equal(s.t, "ok", r.start(r.root, id))
	}
	return r
}

func (s site) login(user, secret string) *wire.Conn {
	conn := s.dial("SETTING")
	require.Equal(s.t, "ok", outcome(conn.Do(handshake("PLAIN"))))
	require.Equal(s.t, "ok", outcome(conn.Do(password(user, secret))))
	return conn
}

// final repeats a request until the first error code that it gets is not one to retry, and names that.
func final[R kmsg.Response](s site, conn *wire.Conn, req kmsg.Request, code func(R) int16) string {
	var err *kerr.Error
	require.Eventually(s.t, func() bool {
		resp, failure := conn.Do(req)
		require.NoError(s.t, failure)
		err = kerr.TypedErrorForCode(code(resp.(R)))
		return err == nil || !err.Retriable
	}, proc.Patience, time.Millisecond)
	if err == nil {
		return "ok"
	}
	return err.Message
}

// each joins what try says of each name.
func each[T any](try func(T) string, names ...T) string {
	var said []string
	for _, name := range names {
		said = append(said, try(name))
	}
	return strings.Join(said, " ")
}

// findCoordinator looks for a group's if kind is 0, and a transaction's if it is 1.
func (r *ruleScene) findCoordinator(conn *wire.Conn, kind int8, key string) string {
	req := &kmsg.FindCoordinatorRequest{Version: 6, CoordinatorType: kind, CoordinatorKeys: []string{key}}
	return final(r.site, conn, req, func(resp *kmsg.FindCoordinatorResponse) int16 { return resp.Coordinators[0].ErrorCode })
}

func (r *ruleScene) start(conn *wire.Conn, id string) string {
	req := &kmsg.InitProducerIDRequest{Version: 5, TransactionalID: &id, TransactionTimeoutMillis: 300_000, ProducerID: -1, ProducerEpoch: -1}
	return final(r.site, conn, req, func(resp *kmsg.InitProducerIDResponse) int16 {
		if resp.ErrorCode == 0 {
			r.producers[id] = resp
		}
		return resp.ErrorCode
	})
}

func (r *ruleScene) observeWrites(got map[string]string) {
	got["find a coordinator"] = each(func(id string) string { return r.findCoordinator(r.ann, 1, id) }, ruleIDs...)
	got["start"] = each(func(id string) string { return r.start(r.ann, id) }, ruleIDs...)
	got["add partitions, by id"] = each(func(id string) string { return r.addPartitions(id, writable, writable) }, ruleIDs...)
	got["add partitions, by topic"] = each(func(topic string) string {
		return r.addPartitions(writable, topic, closedToAnn, readable, writable)
	}, closedToAnn, readable, writable)
	got["add partitions as a broker"] = each(r.addPartitionsAsBroker, r.ann, r.bo, r.eve)
	got["produce, by id"] = each(func(id string) string { return r.produce(id, writable) }, ruleIDs...)
	got["produce, by topic"] = each(func(topic string) string { return r.produce(writable, topic) }, closedToAnn, readable)
}

// addPartitions adds a partition of each topic, and reports on one.
func (r *ruleScene) addPartitions(id, reported string, topics ...string) string {
	req := &kmsg.AddPartitionsToTxnRequest{Version: 3, TransactionalID: id, ProducerID: r.producers[id].ProducerID, ProducerEpoch: r.producers[id].ProducerEpoch}
	for _, topic := range topics {
		req.Topics = append(req.Topics, kmsg.AddPartitionsToTxnRequestTopic{Topic: topic, Partitions: []int32{0}})
	}
	return final(r.site, r.ann, req, func(resp *kmsg.AddPartitionsToTxnResponse) int16 {
		i := slices.IndexFunc(resp.Topics, func(t kmsg.AddPartitionsToTxnResponseTopic) bool { return t.Topic == reported })
		return resp.Topics[i].Partitions[0].ErrorCode
	})
}

// addPartitionsAsBroker adds a topic that is closed to ann to her transaction.
func (r *ruleScene) addPartitionsAsBroker(conn *wire.Conn) string {
	req := &kmsg.AddPartitionsToTxnRequest{Version: 5, Transactions: []kmsg.AddPartitionsToTxnRequestTransaction{{
		TransactionalID: writable, ProducerID: r.producers[writable].ProducerID, ProducerEpoch: r.producers[writable].ProducerEpoch,
		Topics: []kmsg.AddPartitionsToTxnRequestTransactionTopic{{Topic: closedToAnn, Partitions: []int32{0}}},
	}}}
	return final(r.site, conn, req, func(resp *kmsg.AddPartitionsToTxnResponse) int16 {
		if resp.ErrorCode != 0 {
			return resp.ErrorCode
		}
		return resp.Transactions[0].Topics[0].Partitions[0].ErrorCode
	})
}

func (r *ruleScene) produce(id, topic string) string {
	from := &record.Producer{ID: r.producers[id].ProducerID, Epoch: r.producers[id].ProducerEpoch, Transactional: true}
	batch, err := record.AppendBatch(nil, record.BatchOptions{Producer: from, DefaultTime: time.Now()}, record.Record{Value: []byte("v")})
	require.NoError(r.t, err)
	req := &kmsg.ProduceRequest{Version: 12, TransactionID: &id, Acks: -1, TimeoutMillis: 30_000, Topics: []kmsg.ProduceRequestTopic{{
		Topic: topic, Partitions: []kmsg.ProduceRequestTopicPartition{{Records: batch}},
	}}}
	return final(r.site, r.ann, req, func(resp *kmsg.ProduceResponse) int16 { return resp.Topics[0].Partitions[0].ErrorCode })
}

func (r *ruleScene) observeOffsets(got map[string]string) {
	add := func(id, group string) string {
		req := &kmsg.AddOffsetsToTxnRequest{Version: 4, TransactionalID: id, ProducerID: r.producers[id].ProducerID, ProducerEpoch: r.producers[id].ProducerEpoch, Group: group}
		return final(r.site, r.ann, req, func(resp *kmsg.AddOffsetsToTxnResponse) int16 { return resp.ErrorCode })
	}
	commit := func(id, group, topic string) string {
		req := &kmsg.TxnOffsetCommitRequest{
			Version: 5, TransactionalID: id, ProducerID: r.producers[id].ProducerID, ProducerEpoch: r.producers[id].ProducerEpoch, Group: group, Generation: -1,
			Topics: []kmsg.TxnOffsetCommitRequestTopic{{Topic: topic, Partitions: []kmsg.TxnOffsetCommitRequestTopicPartition{{Offset: 1}}}},
		}
		return final(r.site, r.ann, req, func(resp *kmsg.TxnOffsetCommitResponse) int16 { return resp.Topics[0].Partitions[0].ErrorCode })
	}
	got["add offsets, by id"] = each(func(id string) string { return add(id, readable) }, ruleIDs...)
	got["add offsets, by group"] = each(func(group string) string { return add(writable, group) }, closedToAnn, describable, readable)
	got["commit offsets, by id"] = each(func(id string) string { return commit(id, readable, readable) }, ruleIDs...)
	got["commit offsets, by group"] = each(func(group string) string { return commit(writable, group, readable) }, closedToAnn, describable, readable)
	got["commit offsets, by topic"] = each(func(topic string) string { return commit(writable, readable, topic) }, closedToAnn, writable, readable)
}

func (r *ruleScene) observeAdministration(got map[string]string) {
	got["describe producers"] = each(func(topic string) string {
		req := &kmsg.DescribeProducersRequest{Topics: []kmsg.DescribeProducersRequestTopic{{Topic: topic, Partitions: []int32{0}}}}
		return final(r.site, r.ann, req, func(resp *kmsg.DescribeProducersResponse) int16 { return resp.Topics[0].Partitions[0].ErrorCode })
	}, closedToAnn, writable, readable)
	got["describe transactions"] = each(func(id string) string {
		return final(r.site, r.ann, &kmsg.DescribeTransactionsRequest{TransactionalIDs: []string{id}}, func(resp *kmsg.DescribeTransactionsResponse) int16 {
			got["topics described"] = each(func(t kmsg.DescribeTransactionsResponseTransactionStateTopic) string { return t.Topic }, resp.TransactionStates[0].Topics...)
			return resp.TransactionStates[0].ErrorCode
		})
	}, ruleIDs...)
	final(r.site, r.ann, new(kmsg.ListTransactionsRequest), func(resp *kmsg.ListTransactionsResponse) int16 {
		ids := strings.Fields(each(func(t kmsg.ListTransactionsResponseTransactionState) string { return t.TransactionalID }, resp.TransactionStates...))
		slices.Sort(ids)
		got["ids listed"] = strings.Join(ids, " ")
		return resp.ErrorCode
	})
	got["end"] = each(func(id string) string {
		req := &kmsg.EndTxnRequest{Version: 5, TransactionalID: id, ProducerID: r.producers[id].ProducerID, ProducerEpoch: r.producers[id].ProducerEpoch}
		return final(r.site, r.ann, req, func(resp *kmsg.EndTxnResponse) int16 { return resp.ErrorCode })
	}, ruleIDs...)
	got["write markers as ann, bo and eve"] = each(func(conn *wire.Conn) string {
		req := &kmsg.WriteTxnMarkersRequest{Version: 1, Markers: []kmsg.WriteTxnMarkersRequestMarker{{
			ProducerID: r.producers[closedToAnn].ProducerID, Topics: []kmsg.WriteTxnMarkersRequestMarkerTopic{{Topic: writable, Partitions: []int32{0}}},
		}}}
		return final(r.site, conn, req, func(resp *kmsg.WriteTxnMarkersResponse) int16 {
			return resp.Markers[0].Topics[0].Partitions[0].ErrorCode
		})
	}, r.ann, r.bo, r.eve)
}
