package conformance

import (
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestOffsetCommitInEachState(t *testing.T) {
	compare(t, kmsg.OffsetCommit, eachState(func(s *session, fresh func(string) *group) {
		g := fresh("commits")
		for i, m := range append(impostors(g), g.leader, g.follower, s.newMember(g.name, "a consumer that has not joined")) {
			ask(s, m.role, commit(m, g.orders, committed(1, int64(i))))
			s.note(m.role+": the offset", call(s.stage(), fetchOffsets(g.name, partitionsOf(g.orders, 1))).Groups[0])
		}
		s.noteGroup("afterwards", g.name)
	}))
}

func TestOffsetCommitAnswersEachPartitionAlone(t *testing.T) {
	compare(t, kmsg.OffsetCommit, func(s *session) {
		orders := s.topic("orders", 3)
		m := s.newMember(s.groupName("group"), "standalone")
		try := func(label string, req *kmsg.OffsetCommitRequest) {
			ask(s, label, req)
			s.noteGroup(label, m.group)
		}
		noted := func(partition int32, metadata *string) kmsg.OffsetCommitRequestTopicPartition {
			return kmsg.OffsetCommitRequestTopicPartition{Partition: partition, Offset: 7, LeaderEpoch: 3, Metadata: metadata}
		}
		try("a missing topic", commit(m, s.missingTopic(), committed(0, 1)))
		try("no partitions", commit(m, orders))
		try("no topics", edited(commit(m, orders), func(r *kmsg.OffsetCommitRequest) { r.Topics = nil }))
		try("present and missing partitions", commit(m, orders, committed(3, 1), committed(0, 1), committed(-1, 1)))
		try("only too long a note", commit(m, orders, noted(0, new(strings.Repeat("x", 4097)))))
		try("a partition twice", commit(m, orders, committed(0, 3), committed(0, 2)))
		try("a negative offset", commit(m, orders, committed(0, -5)))
		try("notes at and over the limit", commit(m, orders,
			noted(0, new(strings.Repeat("é", 4096))), noted(1, new(strings.Repeat("😀", 2049))), noted(2, nil)))
		try("a retention time", edited(commit(m, orders, noted(1, new(""))), func(r *kmsg.OffsetCommitRequest) { r.RetentionTimeMillis = longMillis }))

		ask(s, "the empty group id", commit(s.newMember("", "standalone"), orders, committed(0, 9)))
		ask(s, "its offset", fetchOffsets("", partitionsOf(orders, 0)))
	})
}

func TestOffsetFetchInEachState(t *testing.T) {
	compare(t, kmsg.OffsetFetch, eachState(func(s *session, fresh func(string) *group) {
		g := fresh("fetches")
		ask(s, "committed, uncommitted and missing partitions", fetchOffsets(g.name, partitionsOf(g.orders, 0, 1, 2, -1), partitionsOf(g.events, 0)))
		ask(s, "a missing topic", fetchOffsets(g.name, partitionsOf(s.missingTopic(), 0)))
		ask(s, "a partition twice", fetchOffsets(g.name, partitionsOf(g.orders, 0, 0)))
		ask(s, "no partitions", fetchOffsets(g.name, partitionsOf(g.orders)))
		ask(s, "no topics", fetchOffsets(g.name, []kmsg.OffsetFetchRequestGroupTopic{}...))
		if s.version >= 2 {
			ask(s, "every offset", fetchOffsets(g.name))
		}
		ask(s, "only stable offsets, for a stranger", edited(fetchOffsets(g.name, partitionsOf(g.orders, 0)), func(r *kmsg.OffsetFetchRequest) {
			r.RequireStable, r.Groups[0].MemberID, r.Groups[0].MemberEpoch = true, new("unknown"), 7
		}))
		ask(s, "two groups", edited(fetchOffsets(g.name, partitionsOf(g.orders, 0)), func(r *kmsg.OffsetFetchRequest) {
			r.Groups = append(r.Groups, fetchOffsets(s.groupName("other"), partitionsOf(g.orders, 0)).Groups...)
		}))
	}))
}

func TestOffsetsGoWithTheirTopic(t *testing.T) {
	compareFrom(t, kmsg.OffsetFetch, 2, func(s *session) {
		g := s.newGroup(stable)
		byName := newSession(s.t, s.target, kmsg.OffsetFetch, 9, s.prefix)
		s.requireOK(call(s, deleteTopics(g.orders.name)).Topics[0].ErrorCode)
		s.await("its offsets are deleted", func() bool { return len(call(byName, fetchOffsets(g.name)).Groups[0].Topics) == 1 })
		ask(s, "its namesake has none", fetchOffsets(g.name, partitionsOf(s.topic("orders", 1), 0)))
		ask(s, "every offset", fetchOffsets(g.name))
	})
}

func TestOffsetDeleteInEachState(t *testing.T) {
	compare(t, kmsg.OffsetDelete, eachState(func(s *session, fresh func(string) *group) {
		g := fresh("deletions")
		ask(s, "no group id", deleteOffsets("", partitionsOf(g.events, 0)))
		ask(s, "no topics", deleteOffsets(g.name))
		ask(s, "no partitions", deleteOffsets(g.name, partitionsOf(g.events)))
		ask(s, "a missing topic", deleteOffsets(g.name, partitionsOf(s.missingTopic(), 0)))
		ask(s, "a topic that is consumed", deleteOffsets(g.name, partitionsOf(g.orders, 0, 1, 2)))
		s.noteGroup("after that", g.name)
		ask(s, "one that is not", deleteOffsets(g.name, partitionsOf(g.events, 0)))
		s.noteGroup("afterwards", g.name)
	}))
}

func TestOffsetDeleteSparesGroupsItCannotRead(t *testing.T) {
	compare(t, kmsg.OffsetDelete, func(s *session) {
		orders := s.topic("orders", 1)
		for _, kind := range []string{"connect", "consumer"} {
			m := s.newMember(s.groupName(kind), "worker").static()
			m.protocols = offering([]byte("?"), "range")
			m.joined(kind+": it joins", send(s, edited(m.join(), func(r *kmsg.JoinGroupRequest) { r.ProtocolType = kind })))
			ask(s, kind+": delete", deleteOffsets(m.group, partitionsOf(orders, 0)))
		}
	})
}
