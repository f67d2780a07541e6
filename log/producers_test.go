package log

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/log/record"
	"github.com/brokerkit/brokerkit/log/vfs"
)

// repeats sends a producer's first batch, which is dated long ago.
func repeats(t *testing.T, l *Log, id int64) bool {
	t.Helper()
	b, err := record.AppendBatch(nil, record.BatchOptions{Producer: &record.Producer{ID: id}}, Record{Time: time.UnixMilli(1)})
	require.NoError(t, err)
	appended, err := l.AppendAsLeader(b, 0)
	require.NoError(t, err)
	return appended.Duplicate
}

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
	quiet, total := logs[0], 1
	require.False(t, repeats(t, quiet, 0))
	for _, l := range logs[1:] {
		for id := range int64(300) {
			require.False(t, repeats(t, l, id))
		}
		require.True(t, repeats(t, l, 290))
		total += len(l.producers)
	}
	require.EqualValues(t, total, p.producers.remembered.Load())
	require.LessOrEqual(t, total, 800)
	require.True(t, repeats(t, quiet, 0), "a log within its share forgets nothing")
	require.NoError(t, p.Close())
	require.Zero(t, p.producers.remembered.Load())
}

func TestAFullPoolForgetsSilentProducersBeforeAnyThatMayRetry(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, err := OpenPool("/data", PoolOptions{FS: vfs.NewMem()})
		require.NoError(t, err)
		defer p.Close()
		logs := make([]*Log, 10)
		for i := range logs {
			logs[i], err = p.Open(fmt.Sprint(i), Options{SyncRecords: SyncNever})
			require.NoError(t, err)
		}
		p.producers.limit = 400
		for _, l := range logs[1:] {
			for id := range int64(44) {
				require.False(t, repeats(t, l, id))
			}
		}
		time.Sleep(time.Hour)

		busy := logs[0]
		for _, want := range []bool{false, true} {
			for id := range int64(100) {
				require.Equal(t, want, repeats(t, busy, id), "producer %d", id)
			}
		}

		// Once a log is read again, only its records' times say when its producers wrote.
		for id := range int64(300) {
			require.False(t, repeats(t, busy, 100+id))
		}
		require.NoError(t, busy.TruncateEnd(busy.EndOffset()-1))
		time.Sleep(retryWindow / 2)
		require.True(t, repeats(t, busy, 398))
	})
}
