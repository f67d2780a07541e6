package coordinatorcore

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/internal/consumercore"
	"github.com/brokerkit/brokerkit/internal/shard"
	"github.com/brokerkit/brokerkit/log/record"
)

func (r *consumerRig) joinClassic() (JoinResult, error) {
	req := JoinRequest{Group: "g", SessionTimeout: 10 * time.Second, ProtocolType: consumerType, Protocols: []Protocol{{"range", subscription("t")}}}
	return call(r, func(s *Shard, reply func(JoinResult, error)) { s.Join(req, reply) })
}

func (r *consumerRig) deleteGroup() error {
	_, err := call(r, func(s *Shard, reply func(struct{}, error)) { s.DeleteGroup("g", reply) })
	return err
}

func TestAGroupWithoutMembersChangesItsKindAndKeepsItsOffsets(t *testing.T) {
	r := newConsumerRig(t, Options{})
	require.NoError(t, r.commit("", NoGeneration, consumercore.Partition{Topic: r.topics.ID("t")}))
	_, err := r.joinClassic()
	require.NoError(t, err)
	a := newClient("a", "t")
	r.wait(time.Minute)
	require.NotNil(t, r.shard.groups["g"].stored)

	r.refusal = errDiskFull
	require.ErrorIs(t, r.try(a), shard.ErrUnavailable)
	require.False(t, r.shard.List()[0].IsConsumer)
	r.refusal = nil
	next := len(r.journal)
	r.converge(a)
	require.Nil(t, r.journal[next].Records[0].Value, "one batch deletes the classic record")
	require.NotNil(t, r.journal[next].Records[1].Value, "and adds the member")
	require.Nil(t, r.shard.groups["g"].stored)
	_, err = r.shard.Describe("g")
	require.ErrorIs(t, err, ErrGroupNotFound)

	r.leave(a, consumercore.LeaveEpoch)
	_, err = r.joinClassic()
	require.NoError(t, err)
	require.False(t, r.shard.List()[0].IsConsumer)
	require.NoError(t, r.checkReplay())
	require.Len(t, r.committedOffsets(), 1)
}

func TestADeletedConsumerGroupLeavesNoRecord(t *testing.T) {
	r := newConsumerRig(t, Options{})
	a := newClient("a", "t")
	a.Pattern = new("u.*")
	r.converge(a)
	require.NoError(t, r.commit("a", a.Epoch, a.Owned...))
	require.ErrorIs(t, r.deleteGroup(), ErrGroupNotEmpty)
	errs, err := call(r, func(s *Shard, reply func([]error, error)) {
		s.DeleteOffsets("g", []brokerkit.TopicPartition{{Topic: "t"}, {Topic: "u"}, {Topic: "v"}}, reply)
	})
	require.NoError(t, err)
	require.Equal(t, []error{ErrSubscribed, ErrSubscribed, nil}, errs)

	r.leave(a, consumercore.LeaveEpoch)
	require.NoError(t, r.deleteGroup())
	require.Empty(t, compacted(r.journal))
	require.Zero(t, r.shard.Usage())
}

func TestRetentionCountsFromWhenAConsumerGroupBecameEmpty(t *testing.T) {
	r := newConsumerRig(t, Options{Retention: 20 * time.Second, RetentionCheckInterval: time.Second})
	a := newClient("a", "t", "u")
	r.converge(a)
	require.NoError(t, r.commit("a", a.Epoch, a.Owned...))
	a.Topics = []string{"t"}
	r.converge(a)
	r.wait(30 * time.Second)
	require.Len(t, r.committedOffsets(), 4, "those of u have expired")

	r.leave(a, consumercore.LeaveEpoch)
	require.NoError(t, r.failOver(0))
	r.wait(19 * time.Second)
	require.Len(t, r.committedOffsets(), 4)
	r.wait(time.Second)
	require.Empty(t, r.shard.groups)
	require.Empty(t, compacted(r.journal))
}

func TestATombstoneForNothingDoesNothing(t *testing.T) {
	r := newConsumerRig(t, Options{})
	var tombstones []record.Record
	for _, key := range []string{"0003 000167", "0004 000167", "0006 000167", "0005 000167 000161", "0007 000167 000161", "0008 000167 000161", "0010 000167 000161"} {
		tombstones = append(tombstones, record.Record{Key: hexRecord(t, key, "").Key})
	}
	r.journal = []shard.Batch{{Records: tombstones}}
	require.NoError(t, r.failOver(1))
	require.Empty(t, r.shard.groups)
}

func TestAShardWithoutConsumerGroupsRefusesTheirHeartbeats(t *testing.T) {
	r := &consumerRig{rig: newRig(Options{}), t: t}
	require.ErrorContains(t, r.try(newClient("a", "t")), "only classic groups")
}
