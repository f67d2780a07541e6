package record_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/log/record"
)

func TestAMarkerIsAControlBatchInKafkasLayout(t *testing.T) {
	for commit, key := range map[bool][]byte{false: {0, 0, 0, 0}, true: {0, 0, 0, 1}} {
		want := record.Marker{ProducerID: 7, ProducerEpoch: 3, Commit: commit, CoordinatorEpoch: 258}
		b := record.Batch(record.AppendMarker([]byte("x"), want, time.UnixMilli(5000))[1:])
		require.NoError(t, b.CheckCRC())
		require.Equal(t, []byte{0, 0x30}, []byte(b[21:23]), "attributes")
		require.Equal(t, []int64{-1, 1, 5000}, []int64{int64(b.BaseSequence()), int64(b.Count()), b.MaxTimestamp()})
		require.NoError(t, b.Scan(0, func(r record.Record) bool {
			require.Equal(t, [][]byte{key, {0, 0, 0, 0, 1, 2}}, [][]byte{r.Key, r.Value})
			return true
		}))
		got, ok := b.Marker()
		require.True(t, ok)
		require.Equal(t, want, got)

		_, err := record.Validate(b, record.Rules{})
		require.ErrorIs(t, err, record.ErrInvalid, "no client may send one")

		emptied, err := b.Filter(nil, record.FilterOptions{KeepEmpty: true}, func(record.Record) bool { return false })
		require.NoError(t, err)
		_, ok = record.Batch(emptied).Marker()
		require.False(t, ok)
	}
}

func TestATransactionalBatchNeedsAProducerAndIsNoMarker(t *testing.T) {
	for id, want := range map[int64]error{7: nil, -1: record.ErrInvalid} {
		opts := record.BatchOptions{Producer: &record.Producer{ID: id, Transactional: true}}
		data, err := record.AppendBatch(nil, opts, record.Record{Key: []byte{0, 0, 0, 1}, Value: make([]byte, 6)})
		require.NoError(t, err)
		require.True(t, record.Batch(data).Transactional())
		_, ok := record.Batch(data).Marker()
		require.False(t, ok)
		_, err = record.Validate(data, record.Rules{})
		require.ErrorIs(t, err, want)
	}
}
