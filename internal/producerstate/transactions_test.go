package producerstate

import (
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/log/record"
)

func batchAt(t *testing.T, offset int64, from record.Producer) record.Batch {
	t.Helper()
	data, err := record.AppendBatch(nil, record.BatchOptions{Producer: &from}, record.Record{Time: time.UnixMilli(0)})
	require.NoError(t, err)
	record.Batch(data).SetBaseOffset(offset)
	return data
}

func TestNoLimitForgetsAnOpenTransaction(t *testing.T) {
	later := 100 * RetryWindow.Milliseconds()
	for name, forget := range map[string]func(Table){
		"expiry":   func(table Table) { table.Expire(later) },
		"eviction": func(table Table) { table.EvictAllBut(1, later) },
	} {
		table := Table{}
		table.Update(batchAt(t, 0, record.Producer{ID: 1, Transactional: true}), 0)
		table.Update(batchAt(t, 1, record.Producer{ID: 2}), 0)
		table.Update(batchAt(t, 2, record.Producer{ID: 3}), later)
		forget(table)
		require.Equal(t, []int64{1, 3}, slices.Sorted(maps.Keys(table)), name)
	}
}

func TestDroppingStepsNeverLetsTheLastStableOffsetPassAnOpenTransaction(t *testing.T) {
	const end = 2 * (maxSteps + 1)
	var x Transactions
	marker := record.Batch(record.AppendMarker(nil, record.Marker{ProducerID: 1, Commit: true}, time.UnixMilli(0)))
	for offset := int64(0); offset < end; offset += 2 {
		x.Update(batchAt(t, offset, record.Producer{ID: 1, Transactional: true}), 0)
		marker.SetBaseOffset(offset + 1)
		x.Update(marker, 0)
	}
	x.Update(batchAt(t, end, record.Producer{ID: 2, Transactional: true}), 0)

	require.LessOrEqual(t, len(x.steps), maxSteps)
	require.False(t, x.IsExact(1))
	require.True(t, x.IsExact(end-1))
	require.EqualValues(t, end-2, x.LastStable(end-1), "the last marker is not below the watermark")
	require.EqualValues(t, end, x.LastStable(end+1))
}
