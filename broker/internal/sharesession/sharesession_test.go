package sharesession

import (
	"context"
	"math"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

type holder struct{ closed int }

func (h *holder) Close() { h.closed++ }

func newCache(maxSessions int) *Cache[*holder] {
	return NewCache(maxSessions, func(string, string) *holder { return &holder{} })
}

func numbered(numbers ...int32) (partitions []Partition) {
	for _, n := range numbers {
		partitions = append(partitions, Partition{Partition: n})
	}
	return partitions
}

func TestASessionEndsOnlyWithTheConnectionThatLastOpenedIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCache(1)
		first, endFirst := context.WithCancel(t.Context())
		second, endSecond := context.WithCancel(t.Context())
		h, _, err := c.Open(first, Key{}, numbered(1))
		require.NoError(t, err)
		_, _, err = c.Open(first, Key{Member: "other"}, nil)
		require.ErrorIs(t, err, ErrLimit)
		again, _, err := c.Open(second, Key{}, numbered(2, 3))
		require.NoError(t, err)
		assert.Same(t, h, again)

		endFirst()
		synctest.Wait()
		assert.Zero(t, h.closed)
		endSecond()
		synctest.Wait()
		assert.Equal(t, 1, h.closed)
		assert.Empty(t, c.sessions)
		assert.Zero(t, c.partitions)
	})
}

func TestARefusedRequestLeavesItsSessionAsItWas(t *testing.T) {
	c := newCache(1)
	_, _, err := c.Open(t.Context(), Key{}, numbered(3, 1, 3))
	require.NoError(t, err)
	_, _, err = c.Continue(Key{}, 2, nil, numbered(1))
	require.ErrorIs(t, err, ErrEpoch)
	c.partitions += MaxPartitions - 2
	_, _, err = c.Continue(Key{}, 1, numbered(2), nil)
	require.ErrorIs(t, err, ErrLimit)

	_, listed, err := c.Continue(Key{}, 1, numbered(2, 4), numbered(4, 3))
	require.NoError(t, err)
	assert.Equal(t, numbered(1, 2), listed)
}

func TestTheEpochWrapsToOne(t *testing.T) {
	c := newCache(1)
	_, _, err := c.Open(t.Context(), Key{}, nil)
	require.NoError(t, err)
	c.sessions[Key{}].epoch = math.MaxInt32
	for _, epoch := range []int32{math.MaxInt32, 1} {
		_, _, err = c.Continue(Key{}, epoch, nil, nil)
		require.NoError(t, err)
	}
}
