package record_test

import (
	"math"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
	"pgregory.net/rapid"

	"github.com/brokerkit/brokerkit/log/record"
)

func TestKeysLandWhereFranzGoPutsThem(t *testing.T) {
	theirs := kgo.StickyKeyPartitioner(nil).ForTopic("t")
	rapid.Check(t, func(t *rapid.T) {
		key := append([]byte{}, rapid.SliceOf(rapid.Byte()).Draw(t, "key")...)
		n := rapid.Int32Range(1, math.MaxInt32).Draw(t, "partitions")
		require.EqualValues(t, theirs.Partition(&kgo.Record{Key: key}, int(n)), record.Partition(key, n))
	})
	require.EqualValues(t, -1, record.Partition([]byte("k"), 0))
}
