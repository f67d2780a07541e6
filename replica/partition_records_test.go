package replica

import (
	"context"
	"iter"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/log/record"
)

// reading gathers values in the background. Its fields are read once the bubble is idle.
type reading struct {
	values chan string
	ended  chan error
}

func startReading(records iter.Seq2[record.Record, error]) reading {
	r := reading{make(chan string, 16), make(chan error, 1)}
	go func() {
		var last error
		for rec, err := range records {
			if last = err; err == nil {
				r.values <- string(rec.Value)
			}
		}
		r.ended <- last
	}()
	return r
}

func (r reading) news() (text string) {
	for len(r.values) > 0 {
		text += <-r.values
	}
	return text
}

func TestFollowYieldsOnlyWhatIsCommittedAndEndsWithTheEpoch(t *testing.T) {
	inCluster(t, func(t *testing.T, c *testCluster) {
		c.commit(1, "a", "b", "c")
		r := startReading(c.on(1).Follow(t.Context(), 1))
		c.pass(time.Second)
		require.Equal(t, "bc", r.news())

		resume := c.stall(3)
		c.append(1, AcksAll, "d")
		c.pass(time.Second)
		require.Empty(t, r.news())
		snapshot := startReading(c.on(1).Records(t.Context(), 0))
		require.NoError(t, <-snapshot.ended)
		require.Equal(t, "abc", snapshot.news())
		resume()
		c.pass(time.Second)
		require.Equal(t, "d", r.news())

		c.elect(2, 1, 3)
		require.ErrorIs(t, <-r.ended, ErrNotLeader)
		require.ErrorIs(t, <-startReading(c.on(1).Records(t.Context(), 0)).ended, ErrNotLeader)
		require.ErrorIs(t, <-startReading(c.on(2).Follow(t.Context(), 5)).ended, ErrOffsetOutOfRange)

		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		require.ErrorIs(t, <-startReading(c.on(2).Follow(ctx, 4)).ended, context.DeadlineExceeded)
	})
}

func TestRecordsOnANewLeaderWaitsToLearnWhatIsCommitted(t *testing.T) {
	inCluster(t, func(t *testing.T, c *testCluster) {
		resume := c.stall(3)
		c.append(1, AcksAll, "a")
		c.pass(time.Second)
		c.elect(2, 1, 3)
		r := startReading(c.on(2).Records(t.Context(), 0))
		c.pass(time.Second)
		require.Empty(t, r.ended)
		resume()
		require.NoError(t, <-r.ended)
		require.Equal(t, "a", r.news())
	})
}
