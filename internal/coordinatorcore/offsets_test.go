package coordinatorcore

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit"
)

func TestAdvanceKeepsAHigherOffsetInTheSameTopic(t *testing.T) {
	r := newConsumerRig(t, Options{})
	advance := func(topic byte, offset int64, metadata string) Offset {
		o := Offset{TopicPartition: brokerkit.TopicPartition{Topic: "t"}, TopicID: brokerkit.TopicID{topic}, Offset: offset, Metadata: metadata}
		appends := len(r.journal)
		errs, err := call(r, func(s *Shard, reply func([]error, error)) {
			s.Advance(Membership{Group: "g", Generation: NoGeneration}, []Offset{o}, reply)
		})
		require.NoError(t, err)
		require.Equal(t, []error{nil}, errs)
		require.Len(t, r.journal, appends+1)
		require.NoError(t, r.failOver(0))
		return r.committedOffsets()[0]
	}
	require.Equal(t, "first", advance(1, 5, "first").Metadata)
	require.Equal(t, "first", advance(1, 4, "lower").Metadata)
	require.Equal(t, "first", advance(0, 4, "without an id").Metadata)
	require.Equal(t, "equal", advance(1, 5, "equal").Metadata)
	require.EqualValues(t, 6, advance(1, 6, "").Offset)
	require.EqualValues(t, 2, advance(2, 2, "another topic").Offset)
}
