package txncore

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/log/record"
)

var sample = entry{
	state: PrepareCommit, producer: Producer{7, LastEpoch + 1}, protocol: V2, timeout: time.Minute,
	partitions: partitions{a, {Topic: "a", Partition: 1}, b}, startedMs: 10, updatedMs: 20,
	previousID: 6, nextID: 8, previousEpoch: LastEpoch,
}

// kmsg's codec is generated from Kafka's schema, and so checks ours.
func TestRecordsAreKafkas(t *testing.T) {
	rec := encode(&transaction{id: "x"}, sample)
	var key kmsg.TxnMetadataKey
	require.NoError(t, key.ReadFrom(rec.Key))
	require.Equal(t, kmsg.TxnMetadataKey{TransactionalID: "x"}, key)
	var value kmsg.TxnMetadataValue
	require.NoError(t, value.ReadFrom(rec.Value))
	require.Equal(t, kmsg.TransactionStatePrepareCommit, value.State)
	require.Equal(t, rec.Value, value.AppendTo(nil))

	decoded, err := decodeValue(rec.Value)
	require.NoError(t, err)
	require.Equal(t, sample, decoded)

	value.Version = 0
	decoded, err = decodeValue(value.AppendTo(nil))
	require.NoError(t, err)
	want := sample
	want.protocol, want.previousID, want.nextID, want.previousEpoch = Classic, none, none, none
	require.Equal(t, want, decoded)
}

func TestReplaySkipsOtherKeysAndRefusesWhatItCannotRead(t *testing.T) {
	s := New(Options{}, nil)
	rec := encode(&transaction{id: "x"}, sample)
	require.NoError(t, s.Replay(record.Record{Key: []byte{0, 1}, Value: []byte{9}}))
	require.ErrorIs(t, s.Replay(record.Record{Key: rec.Key, Value: []byte{0, 2}}), brokerkit.ErrFormat)
	for n := range rec.Value {
		require.Error(t, s.Replay(record.Record{Key: rec.Key, Value: rec.Value[:n]}))
	}
	require.Error(t, s.Replay(record.Record{Key: rec.Key[:3], Value: rec.Value}))
	require.Zero(t, s.Usage())
}

func FuzzDecodeValue(f *testing.F) {
	f.Add(encode(&transaction{}, sample).Value)
	f.Fuzz(func(t *testing.T, value []byte) {
		e, err := decodeValue(value)
		if err != nil || e.state == Dead {
			return
		}
		again, err := decodeValue(encode(&transaction{}, e).Value)
		require.NoError(t, err)
		require.Equal(t, e, again)
	})
}
