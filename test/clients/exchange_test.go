package clients

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit/test/internal/proc"
	"github.com/brokerkit/brokerkit/test/internal/serve"
	"github.com/brokerkit/brokerkit/test/internal/wire"
)

const (
	topic      = "exchange"
	partitions = 3
	// partition is where every record goes. Java's console producer cannot name one,
	// so key is chosen to hash to it.
	partition = 2
	key       = "k"
	header    = "from"

	recordsPerWrite = 200
)

// codecs is in the order of their numbers in a batch's attributes.
var codecs = []string{"none", "gzip", "snappy", "lz4", "zstd"}

// A client writes and reads the one partition.
type client struct {
	name string
	// write sends one record for each value, with the client's name in a header.
	write func(t *testing.T, addr string, codec int, values []string)
	// read returns the first n records, each as line renders it.
	read func(t *testing.T, addr string, n int) []string
}

var clients = []client{
	{"kcat", writeKcat, readKcat},
	{"franz-go", writeFranz, readFranz},
	{"sarama", writeSarama, readSarama},
	{"kafka-go", writeKafkaGo, readKafkaGo},
	{"java", writeJava, readJava},
}

func line(offset int64, headerKey, headerValue, key, value string) string {
	return fmt.Sprintf("%d\t%s:%s\t%s\t%s", offset, headerKey, headerValue, key, value)
}

func TestEachClientReadsWhatAllWroteInEveryCodec(t *testing.T) {
	t.Parallel()
	b := serve.Start(t, serve.Config{})
	admin := kadm.NewClient(newFranz(t, b.Addr))
	_, err := admin.CreateTopic(patient(t), partitions, 1, nil, topic)
	require.NoError(t, err)

	var want []string
	for _, c := range clients {
		for codec, codecName := range codecs {
			first, values := int64(len(want)), make([]string, recordsPerWrite)
			for i := range values {
				// A client sends uncompressed what compression would not shrink.
				values[i] = fmt.Sprintf("%s %s %d %s", c.name, codecName, i, strings.Repeat("é-", 100+i))
				want = append(want, line(int64(len(want)), header, c.name, key, values[i]))
			}
			c.write(t, b.Addr, codec, values)
			for _, stored := range storedCodecs(t, b.Addr, first, int64(len(want))) {
				require.Equal(t, codecName, codecs[stored], "what %s stored", c.name)
			}
		}
	}

	b.Kill()
	b.Restart()
	for _, c := range clients {
		t.Run(c.name, func(t *testing.T) {
			got := c.read(t, b.Addr, len(want))
			require.Len(t, got, len(want))
			for i := range want {
				require.Equal(t, want[i], got[i])
			}
		})
	}
}

// storedCodecs returns the codec of each batch between two offsets. It waits for
// them, since kafka-go does not.
func storedCodecs(t *testing.T, addr string, from, to int64) (stored []int16) {
	t.Helper()
	conn, err := wire.Dial(addr)
	require.NoError(t, err)
	defer conn.Close()
	for from < to {
		at := kmsg.NewFetchRequestTopicPartition()
		at.Partition, at.FetchOffset, at.PartitionMaxBytes = partition, from, 1 // one batch
		req := kmsg.NewPtrFetchRequest()
		req.Version, req.ReplicaID, req.MinBytes, req.MaxWaitMillis = 12, -1, 1, 30_000
		req.Topics = []kmsg.FetchRequestTopic{{Topic: topic, Partitions: []kmsg.FetchRequestTopicPartition{at}}}
		resp, err := conn.Do(req)
		require.NoError(t, err)

		var batch kmsg.RecordBatch
		require.NoError(t, batch.ReadFrom(resp.(*kmsg.FetchResponse).Topics[0].Partitions[0].RecordBatches), "no batch at offset %d", from)
		stored, from = append(stored, batch.Attributes&7), batch.FirstOffset+int64(batch.NumRecords)
	}
	require.Equal(t, to, from, "the end of the log")
	return stored
}

func newFranz(t *testing.T, addr string, opts ...kgo.Opt) *kgo.Client {
	t.Helper()
	cl, err := kgo.NewClient(append(opts, kgo.SeedBrokers(addr))...)
	require.NoError(t, err)
	t.Cleanup(cl.Close)
	return cl
}

// patient returns a context that ends only if the test has hung.
func patient(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), proc.Patience)
	t.Cleanup(cancel)
	return ctx
}
