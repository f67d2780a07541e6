package clients

import (
	"testing"

	"github.com/IBM/sarama"
	kafkago "github.com/segmentio/kafka-go"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
)

func writeFranz(t *testing.T, addr string, codec int, values []string) {
	compression := []kgo.CompressionCodec{
		kgo.NoCompression(), kgo.GzipCompression(), kgo.SnappyCompression(), kgo.Lz4Compression(), kgo.ZstdCompression(),
	}[codec]
	cl := newFranz(t, addr, kgo.ProducerBatchCompression(compression), kgo.RecordPartitioner(kgo.ManualPartitioner()))
	defer cl.Close()
	var records []*kgo.Record
	for _, v := range values {
		records = append(records, &kgo.Record{
			Topic: topic, Partition: partition, Key: []byte(key), Value: []byte(v),
			Headers: []kgo.RecordHeader{{Key: header, Value: []byte("franz-go")}},
		})
	}
	require.NoError(t, cl.ProduceSync(patient(t), records...).FirstErr())
}

func readFranz(t *testing.T, addr string, n int) (lines []string) {
	cl := newFranz(t, addr, kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{topic: {partition: kgo.NewOffset().AtStart()}}))
	for ctx := patient(t); len(lines) < n; {
		fetches := cl.PollFetches(ctx)
		require.NoError(t, fetches.Err())
		for _, r := range fetches.Records() {
			lines = append(lines, line(r.Offset, r.Headers[0].Key, string(r.Headers[0].Value), string(r.Key), string(r.Value)))
		}
	}
	return lines
}

func writeSarama(t *testing.T, addr string, codec int, values []string) {
	config := sarama.NewConfig()
	config.Producer.Compression = sarama.CompressionCodec(codec)
	config.Producer.Partitioner = sarama.NewManualPartitioner
	config.Producer.Return.Successes = true // which a SyncProducer needs
	producer, err := sarama.NewSyncProducer([]string{addr}, config)
	require.NoError(t, err)
	defer producer.Close()
	var messages []*sarama.ProducerMessage
	for _, v := range values {
		messages = append(messages, &sarama.ProducerMessage{
			Topic: topic, Partition: partition, Key: sarama.StringEncoder(key), Value: sarama.StringEncoder(v),
			Headers: []sarama.RecordHeader{{Key: []byte(header), Value: []byte("sarama")}},
		})
	}
	require.NoError(t, producer.SendMessages(messages))
}

func readSarama(t *testing.T, addr string, n int) (lines []string) {
	consumer, err := sarama.NewConsumer([]string{addr}, sarama.NewConfig())
	require.NoError(t, err)
	defer consumer.Close()
	in, err := consumer.ConsumePartition(topic, partition, sarama.OffsetOldest)
	require.NoError(t, err)
	defer in.Close()
	for ctx := patient(t); len(lines) < n; {
		select {
		case m := <-in.Messages():
			require.NotNil(t, m, "sarama gave up")
			lines = append(lines, line(m.Offset, string(m.Headers[0].Key), string(m.Headers[0].Value), string(m.Key), string(m.Value)))
		case <-ctx.Done():
			t.Fatalf("sarama read only %d records", len(lines))
		}
	}
	return lines
}

func writeKafkaGo(t *testing.T, addr string, codec int, values []string) {
	w := &kafkago.Writer{
		Addr: kafkago.TCP(addr), Topic: topic, Compression: kafkago.Compression(codec),
		Balancer: kafkago.BalancerFunc(func(kafkago.Message, ...int) int { return partition }),
	}
	var messages []kafkago.Message
	for _, v := range values {
		messages = append(messages, kafkago.Message{
			Key: []byte(key), Value: []byte(v), Headers: []kafkago.Header{{Key: header, Value: []byte("kafka-go")}},
		})
	}
	require.NoError(t, w.WriteMessages(patient(t), messages...))
	require.NoError(t, w.Close())
}

func readKafkaGo(t *testing.T, addr string, n int) (lines []string) {
	r := kafkago.NewReader(kafkago.ReaderConfig{Brokers: []string{addr}, Topic: topic, Partition: partition})
	// Close waits out the reader's last fetch, which takes ten seconds.
	t.Cleanup(func() { go r.Close() })
	for ctx := patient(t); len(lines) < n; {
		m, err := r.ReadMessage(ctx)
		require.NoError(t, err)
		lines = append(lines, line(m.Offset, m.Headers[0].Key, string(m.Headers[0].Value), string(m.Key), string(m.Value)))
	}
	return lines
}
