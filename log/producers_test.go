package log

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/log/record"
	"github.com/brokerkit/brokerkit/log/vfs"
)

func TestTheProducersOfAPoolAreBounded(t *testing.T) {
	p, err := OpenPool("/data", PoolOptions{FS: vfs.NewMem()})
	require.NoError(t, err)
	defer p.Close()
	p.producers.limit = 400
	logs := make([]*Log, 10)
	for i := range logs {
		logs[i], err = p.Open(fmt.Sprint(i), Options{SyncRecords: SyncNever})
		require.NoError(t, err)
	}
	repeats := func(l *Log, id int64) bool {
		b, err := record.AppendBatch(nil, record.BatchOptions{Producer: &record.Producer{ID: id}}, Record{})
		require.NoError(t, err)
		appended, err := l.AppendAsLeader(b, 0)
		require.NoError(t, err)
		return appended.Duplicate
	}
	quiet, total := logs[0], 1
	require.False(t, repeats(quiet, 0))
	for _, l := range logs[1:] {
		for id := range int64(300) {
			require.False(t, repeats(l, id))
		}
		require.True(t, repeats(l, 290))
		total += len(l.producers)
	}
	require.EqualValues(t, total, p.producers.remembered.Load())
	require.LessOrEqual(t, total, 800)
	require.True(t, repeats(quiet, 0), "a log within its share forgets nothing")
	require.NoError(t, p.Close())
	require.Zero(t, p.producers.remembered.Load())
}
