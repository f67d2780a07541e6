package controllercore

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit"
)

func TestAdoptionCancelsTheRemovalsOfItsTopic(t *testing.T) {
	r := restoredRig(t, 3, "default.replication.factor=3")
	moved := brokerkit.LogID{TopicPartition: t0, TopicID: r.topics["t"].ID}
	r.delete("t")
	require.Len(t, r.removalsOf(1), 1)

	r.listLogs(3, moved)
	require.NoError(t, r.AdoptTopics(r.now, []TopicRef{{Name: "t"}})[0].Err)
	r.flush()
	require.ElementsMatch(t, ids{1, 2, 3}, r.state(t0).Replicas)
	require.Empty(t, r.removalsOf(1), "a replica is told to delete its log")
	require.Empty(t, r.removalsOf(2), "a replica is told to delete its log")
	require.NotContains(t, r.store, pendingDeletionKey(moved.TopicID, 1))
}

func TestAdoptionDoesNotClaimAPartitionWhoseStateCannotBeRead(t *testing.T) {
	r := newRig(t, 2)
	id := r.create("t", ids{1, 2})
	r.store[partitionKey("t", 0)] = []byte("garbled")
	r.failOver(1)
	r.listLogs(1, brokerkit.LogID{TopicPartition: t0, TopicID: id})
	require.ErrorContains(t, r.AdoptTopics(r.now, []TopicRef{{Name: "t"}})[0].Err, partitionKey("t", 0))
	require.Len(t, r.RestoreStatus().Unassigned, 1)
}

func TestAdoptionCountsOnlyNewPartitionsAgainstTheLimit(t *testing.T) {
	r := newRig(t, 3)
	id := r.create("t", ids{1, 2})
	r.partitionCount = MaxPartitionsPerCluster
	adopt := func(partition int32) error {
		found := brokerkit.LogID{TopicPartition: tp("t", partition), TopicID: id}
		require.NoError(t, r.ReportUnassigned(r.now, r.caller(3), []brokerkit.LogID{found}))
		return r.AdoptTopics(r.now, []TopicRef{{Name: "t"}})[0].Err
	}
	require.NoError(t, adopt(0))
	require.ErrorIs(t, adopt(1), ErrLimit)
}

// Outside a restore, a broker with no unassigned logs sends no list.
func TestLogsThatWentWithARestartAreNoLongerListed(t *testing.T) {
	r := newRig(t, 3)
	r.listLogs(3, logOf("u", 0, 7))
	r.loseDisk(3)
	r.start(3)
	require.Empty(t, r.RestoreStatus().Unassigned)

	r = restoredRig(t, 3)
	r.listLogs(3, logOf("u", 0, 7))
	r.start(3)
	require.ErrorIs(t, r.checkNameUnused("u"), ErrUnassignedLogs, "the name is free until the broker lists its logs again")
}

func TestAdoptedPartitionsHaveReplicasThoughNoEarlierOneCanBeRead(t *testing.T) {
	r := newRig(t, 2)
	id := r.create("t", ids{1, 2})
	r.store[partitionKey("t", 0)] = []byte("garbled")
	r.failOver(1)
	r.listLogs(1, brokerkit.LogID{TopicPartition: tp("t", 2), TopicID: id})
	require.NoError(t, r.AdoptTopics(r.now, []TopicRef{{Name: "t"}})[0].Err)
	r.flush()
	require.NotEmpty(t, r.state(tp("t", 1)).Replicas)
}
