package wiring

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/coordinator/share"
)

func TestTheLimitOnSharePartitionsRefusesOnlyNewOnes(t *testing.T) {
	all := newSharePartitions(&Shares{})
	add := func(partition int32) (*sharePartition, error) {
		return all.add(&sharePartition{key: share.Key{Group: "g", Partition: partition}})
	}
	first, err := add(0)
	for partition := int32(1); partition < maxSharePartitions && err == nil; partition++ {
		_, err = add(partition)
	}
	require.NoError(t, err)
	_, err = add(maxSharePartitions)
	require.ErrorIs(t, err, share.ErrLimit)
	again, err := add(0)
	require.NoError(t, err)
	require.Same(t, first, again)

	all.remove(first)
	_, err = add(maxSharePartitions)
	require.NoError(t, err)
}
