package record_test

import (
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/log/record"
)

func TestATimeIsKeptOrRefused(t *testing.T) {
	for _, ms := range []int64{0, -2, 1767225600000000, math.MaxInt64, math.MinInt64} {
		batch, err := record.AppendBatch(nil, record.BatchOptions{}, record.Record{Time: time.UnixMilli(5)}, record.Record{Time: time.UnixMilli(ms)})
		require.NoError(t, err)
		var got []int64
		for rec, err := range record.Batch(batch).Records(0) {
			require.NoError(t, err)
			got = append(got, rec.Time.UnixMilli())
		}
		require.Equal(t, []int64{5, ms}, got)
	}
	for _, lost := range []time.Time{
		time.Unix(1767225600000000000, 0), // nanoseconds taken for seconds
		time.Unix(-1767225600000000000, 0),
		time.UnixMilli(math.MaxInt64).Add(time.Millisecond),
		time.UnixMilli(-1),
		time.Unix(0, -1),
	} {
		_, err := record.AppendBatch(nil, record.BatchOptions{}, record.Record{}, record.Record{Time: lost})
		require.ErrorIs(t, err, record.ErrTimestamp)
		require.ErrorContains(t, err, "record 1")
		_, err = record.AppendBatch(nil, record.BatchOptions{DefaultTime: lost}, record.Record{})
		require.ErrorIs(t, err, record.ErrTimestamp)
	}
}
