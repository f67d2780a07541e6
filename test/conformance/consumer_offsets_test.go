package conformance

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// The first member keeps partition 1, and gives partition 2 up.

func TestOffsetCommitToAConsumerGroup(t *testing.T) {
	compare(t, kmsg.OffsetCommit, eachConsumerGroupState(func(s *session, g *consumerGroup) {
		for i, m := range g.committers() {
			ask(s, m.role+", a kept partition", commit(m, g.orders, committed(1, int64(i))))
			ask(s, m.role+", that and a moved one", commit(m, g.orders, committed(1, int64(i)), committed(2, int64(i))))
			ask(s, m.role+", another topic", commit(m, g.events, committed(0, int64(i))))
		}
		s.noteGroup("afterwards", g.name)
	}))
}

func TestTxnOffsetCommitToAConsumerGroup(t *testing.T) {
	compare(t, kmsg.TxnOffsetCommit, eachConsumerGroupState(func(s *session, g *consumerGroup) {
		p := s.startProducer(s.protocolOf(kmsg.TxnOffsetCommit), s.scene)
		p.enrolGroup(g.name)
		for i, m := range g.committers() {
			ask(s, m.role+", a kept partition", p.commitOffsets(m, g.orders, staged(1, int64(i))))
			ask(s, m.role+", a moved one", p.commitOffsets(m, g.orders, staged(2, int64(i))))
		}
		p.end(commits)
		s.noteGroup("afterwards", g.name)
	}))
}

func TestOffsetFetchFromAConsumerGroup(t *testing.T) {
	compareFrom(t, kmsg.OffsetFetch, 8, eachConsumerGroupState(func(s *session, g *consumerGroup) {
		as := func(label string, id *string, epoch int32) {
			for _, req := range []*kmsg.OffsetFetchRequest{fetchOffsets(g.name, partitionsOf(g.orders, 0, 1)), fetchOffsets(g.name)} {
				req.Groups[0].MemberID, req.Groups[0].MemberEpoch = id, epoch
				ask(s, label, req)
			}
		}
		as("an administrator", nil, -1)
		if s.version >= 9 {
			epochAlone := edited(fetchOffsets(g.name), func(r *kmsg.OffsetFetchRequest) { r.Groups[0].MemberEpoch = g.first.generation })
			s.codesDiffer(kafkaFails, call(s, epochAlone).Groups[0].ErrorCode, kerr.UnknownServerError, kerr.UnknownMemberID)
		}
		for _, m := range g.committers() {
			as(m.role, &m.id, m.generation)
		}
	}))
}

func TestOffsetDeleteFromAConsumerGroup(t *testing.T) {
	compare(t, kmsg.OffsetDelete, eachConsumerGroupState(func(s *session, g *consumerGroup) {
		ask(s, "a topic that is consumed, and one that is not", deleteOffsets(g.name, partitionsOf(g.orders, 0), partitionsOf(g.events, 0)))
		s.noteGroup("afterwards", g.name)
	}))
}
