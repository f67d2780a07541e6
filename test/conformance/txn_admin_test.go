package conformance

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// oneInEachState returns producers that are named for their states.
func (s *session) oneInEachState(orders topic) map[txnState]*producer {
	all := map[txnState]*producer{}
	for _, state := range txnStates {
		all[state] = s.producerIn(state, kip890, string(state), orders)
	}
	return all
}

func TestDescribeTransactions(t *testing.T) {
	compare(t, kmsg.DescribeTransactions, func(s *session) {
		orders := s.topic("orders", 2)
		all := s.oneInEachState(orders)
		open := all[txnOngoing]
		open.write(s.topic("events", 1), "a")
		open.stageOffset(s.newMember(s.groupName("group"), "standalone"), orders, 0, 1)
		for _, state := range txnStates {
			ask(s, string(state), describeTransactions(all[state].name))
		}
		ask(s, "several", describeTransactions(open.name, all[txnUnknown].name, open.name))
		ask(s, "the empty id", describeTransactions(""))
		ask(s, "none", describeTransactions())
	})
}

func TestListTransactions(t *testing.T) {
	compare(t, kmsg.ListTransactions, func(s *session) {
		all := s.oneInEachState(s.topic("orders", 1))
		try := func(label string, edit func(*kmsg.ListTransactionsRequest)) {
			resp := call(s, edited(kmsg.NewPtrListTransactionsRequest(), edit))
			resp.TransactionStates = onlyOwn(s, resp.TransactionStates, func(t kmsg.ListTransactionsResponseTransactionState) string { return t.TransactionalID })
			if len(resp.TransactionStates) == 0 {
				resp.TransactionStates = nil
			}
			s.record(label, resp)
		}
		states := func(label string, names ...string) {
			try(label, func(r *kmsg.ListTransactionsRequest) { r.StateFilters = names })
		}
		states("all")
		states("two states", "Ongoing", "CompleteAbort")
		states("states that nothing is in", "PrepareCommit", "PrepareAbort", "PrepareEpochFence", "Dead")
		states("an unknown state", "ongoing")
		states("a known state and an unknown one", "Empty", "Open")
		try("producer ids", func(r *kmsg.ListTransactionsRequest) {
			r.ProducerIDFilters = []int64{all[txnEmpty].id, all[txnOngoing].id, -1}
		})
		try("a producer id in another state", func(r *kmsg.ListTransactionsRequest) {
			r.ProducerIDFilters, r.StateFilters = []int64{all[txnEmpty].id}, []string{"Ongoing"}
		})
		try("older than an hour", func(r *kmsg.ListTransactionsRequest) { r.DurationFilterMillis = 3_600_000 })
		for _, pattern := range []string{"", ".*Complete.*", "Complete", ".*-(Empty|Ongoing)", "("} {
			try("the pattern "+pattern, func(r *kmsg.ListTransactionsRequest) { r.TransactionalIDPattern = &pattern })
		}
	})
}

func TestTheTransactionLogIsInternal(t *testing.T) {
	const name = "__transaction_state"
	compareFrom(t, kmsg.Metadata, 12, func(s *session) {
		s.transactionalID("payments") // which creates the topic
		described := call(s, metadata(name)).Topics[0]
		s.note("its metadata", described)
		s.note("its settings", call(s, describeConfigs(topicResource(name),
			"cleanup.policy", "segment.bytes", "unclean.leader.election.enable", "compression.type")).Resources[0])
		grown := call(s, &kmsg.CreatePartitionsRequest{
			ValidateOnly: true, TimeoutMillis: patienceMillis, Topics: []kmsg.CreatePartitionsRequestTopic{{Topic: name, Count: 4}},
		})
		s.codesDiffer("Adding partitions to `__transaction_state`", grown.Topics[0].ErrorCode, nil, kerr.InvalidRequest)
		ask(s, "a write", produce(topic{name, described.TopicID}, 0, batchOf("a").encode()))
	})
}
