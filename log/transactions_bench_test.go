package log_test

import (
	"fmt"
	"io"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/log"
	"github.com/brokerkit/brokerkit/log/record"
	"github.com/brokerkit/brokerkit/zerocopy"
)

// BenchmarkReadingTransactions reads a log of one-batch transactions, a tenth of them aborted, a
// mebibyte at a time.
func BenchmarkReadingTransactions(b *testing.B) {
	l := open(b, b.TempDir(), log.Options{SyncRecords: log.SyncNever, SegmentBytes: 16 << 20})
	for i := range 50_000 {
		batch, err := record.AppendBatch(nil, record.BatchOptions{Producer: &record.Producer{ID: 1, Transactional: true}}, log.Record{Value: make([]byte, 1000)})
		require.NoError(b, err)
		for _, batch := range [][]byte{batch, record.AppendMarker(nil, record.Marker{ProducerID: 1, Commit: i%10 > 0}, epoch)} {
			_, err = l.AppendTransactional(batch, 0, log.TransactionOptions{Verification: log.Unguarded, Unsequenced: true})
			require.NoError(b, err)
		}
	}
	require.NoError(b, l.Sync())
	for _, committed := range []bool{false, true} {
		b.Run(fmt.Sprint("committed=", committed), func(b *testing.B) {
			b.SetBytes(l.Size())
			for end := l.EndOffset(); b.Loop(); {
				for from := int64(0); from < end; {
					var region zerocopy.Region
					var err error
					if committed {
						region, from, _, err = l.ReadCommitted(from, end, 1<<20, true)
					} else {
						region, from, err = l.Read(from, end, 1<<20, true)
					}
					require.NoError(b, err)
					_, err = region.WriteTo(io.Discard)
					require.NoError(b, err)
					region.Close()
				}
			}
		})
	}
}
