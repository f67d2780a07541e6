package conformance

import (
	"strings"
	"sync"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestTxnOffsetCommitInEachGroupState(t *testing.T) {
	compare(t, kmsg.TxnOffsetCommit, eachState(func(s *session, fresh func(string) *group) {
		g := fresh("commits")
		p := s.startProducer(s.protocolOf(kmsg.TxnOffsetCommit), s.scene)
		p.enrolGroup(g.name)
		for i, m := range append(impostors(g), g.leader, g.follower, s.newMember(g.name, "a consumer that has not joined")) {
			ask(s, m.role, p.commitOffsets(m, g.orders, staged(1, int64(i))))
		}
		s.noteGroup("while it is open", g.name)
		p.end(commits)
		s.noteGroup("afterwards", g.name)
	}))
}

func TestTxnOffsetCommitInEachTransactionState(t *testing.T) {
	compareAlone(t, kmsg.TxnOffsetCommit, func(s *session) {
		orders := s.topic("orders", 1)
		s.eachTxnState(s.protocolOf(kmsg.TxnOffsetCommit), orders, func(fresh func(string) *producer) {
			for _, who := range identities {
				p := fresh(who.label)
				m := s.newMember(s.groupName(s.scene), "standalone")
				ask(s, "commit", p.as(who).commitOffsets(m, orders, staged(0, 1)))
				s.noteTxn("afterwards", p)
				s.note("the offset", call(s.stage(), fetchStableOffsets(m.group, partitionsOf(orders, 0))).Groups[0])
			}
		})
	})
}

func TestTxnOffsetCommitByAFencedInstance(t *testing.T) {
	compare(t, kmsg.TxnOffsetCommit, func(s *session) {
		orders, m := s.topic("orders", 2), s.newMember(s.groupName("group"), "standalone")
		p := s.startProducer(s.protocolOf(kmsg.TxnOffsetCommit), "payments")
		p.stageOffset(m, orders, 0, 1)
		old := *p
		p.init(longMillis)
		ask(s, "after its abort", old.commitOffsets(m, orders, staged(0, 2)))
		p.stageOffset(m, orders, 1, 3)
		ask(s, "into its successor's transaction", old.commitOffsets(m, orders, staged(0, 4)))
		p.end(commits)
		s.noteGroup("in the end", m.group)
	})
}

// emptyTransactionalID is held by the play that uses it. Kafka verifies one request of an id at a time, and
// fails the one before.
var emptyTransactionalID sync.Mutex

func TestTxnOffsetCommitAnswersEachPartitionAlone(t *testing.T) {
	compare(t, kmsg.TxnOffsetCommit, func(s *session) {
		orders, m := s.topic("orders", 3), s.newMember(s.groupName("group"), "standalone")
		p := s.startProducer(s.protocolOf(kmsg.TxnOffsetCommit), "payments")
		p.stageOffset(m, orders, 2, 1)
		noted := func(partition int32, metadata *string) kmsg.TxnOffsetCommitRequestTopicPartition {
			return kmsg.TxnOffsetCommitRequestTopicPartition{Partition: partition, Offset: 7, LeaderEpoch: -1, Metadata: metadata}
		}
		ask(s, "a missing topic", p.commitOffsets(m, s.missingTopic(), staged(0, 1)))
		ask(s, "no partitions", p.commitOffsets(m, orders))
		ask(s, "no topics", edited(p.commitOffsets(m, orders), func(r *kmsg.TxnOffsetCommitRequest) { r.Topics = nil }))
		ask(s, "present and missing partitions", p.commitOffsets(m, orders, staged(3, 1), staged(0, 1), staged(-1, 1)))
		ask(s, "a partition twice", p.commitOffsets(m, orders, staged(0, 3), staged(0, 2)))
		ask(s, "too long a note, and none", p.commitOffsets(m, orders, noted(0, new(strings.Repeat("x", 4097))), noted(1, nil)))
		nameless := s.newMember("", "standalone")
		p.enrolGroup(nameless.group)
		ask(s, "the empty group id", p.commitOffsets(nameless, orders, staged(0, 9)))
		p.end(commits)
		s.noteGroup("afterwards", m.group)
		emptyTransactionalID.Lock()
		defer emptyTransactionalID.Unlock()
		ask(s, "the empty transactional id", edited(p.commitOffsets(m, orders, staged(0, 1)), func(r *kmsg.TxnOffsetCommitRequest) { r.TransactionalID = "" }))
	})
}

func TestOffsetFetchWhileOffsetsAreStaged(t *testing.T) {
	compare(t, kmsg.OffsetFetch, func(s *session) {
		orders := s.topic("orders", 3)
		for _, protocol := range txnProtocols {
			for _, o := range outcomes {
				s.scene = string(protocol) + ", " + string(o) + ": "
				p, m := s.startProducer(protocol, s.scene), s.newMember(s.groupName(s.scene), "standalone")
				look := func(label string) {
					ask(s, label+", any", fetchOffsets(m.group, partitionsOf(orders, 0, 1, 2)))
					ask(s, label+", stable", fetchStableOffsets(m.group, partitionsOf(orders, 0, 1, 2)))
					if s.version >= 2 {
						ask(s, label+", every stable offset", fetchStableOffsets(m.group))
					}
				}
				s.requireOK(call(s.stage(), commit(m, orders, committed(0, 5), committed(2, 5))).Topics[0].Partitions[0].ErrorCode)
				p.stageOffset(m, orders, 0, 6)
				p.stageOffset(m, orders, 1, 6)
				look("open")
				p.end(o)
				s.awaitStable(m.group, orders)
				look("ended")
			}
		}
	})
}

// awaitStable waits until the group coordinator has acted on a marker.
func (s *session) awaitStable(group string, t topic) {
	s.t.Helper()
	s.await(group+" has stable offsets", func() bool {
		return call(s.stage(), fetchStableOffsets(group, partitionsOf(t, 0))).Groups[0].Topics[0].Partitions[0].ErrorCode == 0
	})
}

// Of two offsets, the one written later holds, whichever took effect later.
func TestStagedOffsetsMeetOtherChanges(t *testing.T) {
	compareFrom(t, kmsg.TxnOffsetCommit, 4, func(s *session) {
		orders := s.topic("orders", 1)
		during := func(label string, meanwhile func(m *member)) {
			s.scene = label + ": "
			p, m := s.startProducer(s.protocolOf(kmsg.TxnOffsetCommit), label), s.newMember(s.groupName(label), "standalone")
			p.stageOffset(m, orders, 0, 1)
			meanwhile(m)
			s.noteGroup("while it is open", m.group)
			p.end(commits)
			s.noteGroup("afterwards", m.group)
		}
		during("nothing", func(*member) {})
		during("a plain commit", func(m *member) { ask(s, "commit", commit(m, orders, committed(0, 2))) })
		during("another transaction", func(m *member) {
			other := s.startProducer(kip890, "other")
			other.stageOffset(m, orders, 0, 2)
			other.end(commits)
		})
		during("the offset's deletion", func(m *member) { ask(s, "delete", deleteOffsets(m.group, partitionsOf(orders, 0))) })
		during("the group's deletion", func(m *member) { ask(s, "delete", &kmsg.DeleteGroupsRequest{Groups: []string{m.group}}) })
	})
}
