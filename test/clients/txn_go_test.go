package clients

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
)

type franzClient struct{}

// A franzProducer consumes the input too, since franz-go commits only offsets that it has read.
type franzProducer struct {
	session *kgo.GroupTransactSession
	ctx     context.Context
	topic   string
}

func (franzClient) start(t *testing.T, at txnSite) txnProducer {
	session, err := kgo.NewGroupTransactSession(kgo.SeedBrokers(at.addr), kgo.TransactionalID(at.name), kgo.ConsumerGroup(at.name),
		kgo.RecordPartitioner(kgo.ManualPartitioner()))
	require.NoError(t, err)
	t.Cleanup(session.Close)
	p := &franzProducer{session, patient(t), at.name}
	_, _, err = session.Client().ProducerID(p.ctx)
	require.NoError(t, err)
	return p
}

func (franzClient) readCommitted(t *testing.T, at txnSite, partition int32) []string {
	return readValues(t, at, partition, kgo.ReadCommitted())
}

func (p *franzProducer) begin() error { return p.session.Begin() }

func (p *franzProducer) send(value string) error {
	var recs []*kgo.Record
	for partition := range int32(partitions) {
		recs = append(recs, &kgo.Record{Topic: p.topic, Partition: partition, Value: []byte(value)})
	}
	return p.session.ProduceSync(p.ctx, recs...).FirstErr()
}

// sendOffset joins the group only now, so that a successor fences the producer and not the member.
func (p *franzProducer) sendOffset(offset int64) error {
	p.session.Client().AddConsumeTopics(input)
	for {
		fetches := p.session.PollRecords(p.ctx, 1)
		if err := fetches.Err(); err != nil {
			return err
		}
		if slices.ContainsFunc(fetches.Records(), func(r *kgo.Record) bool { return r.Offset == offset-1 }) {
			return nil
		}
	}
}

func (p *franzProducer) commit() error {
	committed, err := p.session.End(p.ctx, kgo.TryCommit)
	if err != nil {
		p.session.Close() // which leaves the group to a successor
		return err
	}
	if !committed {
		return errors.New("franz-go aborted instead")
	}
	return nil
}

func (p *franzProducer) abort() error {
	_, err := p.session.End(p.ctx, kgo.TryAbort)
	return err
}

type saramaClient struct{}

type saramaProducer struct {
	sarama.SyncProducer
	name string
}

func (saramaClient) start(t *testing.T, at txnSite) txnProducer {
	config := sarama.NewConfig()
	config.Producer.Partitioner = sarama.NewManualPartitioner
	// sarama refuses a transactional id without the rest.
	config.Producer.Transaction.ID = at.name
	config.Producer.Idempotent = true
	config.Producer.RequiredAcks = sarama.WaitForAll
	config.Producer.Return.Successes = true
	config.Net.MaxOpenRequests = 1
	producer, err := sarama.NewSyncProducer([]string{at.addr}, config)
	require.NoError(t, err)
	t.Cleanup(func() { _ = producer.Close() })
	return saramaProducer{producer, at.name}
}

func (saramaClient) readCommitted(t *testing.T, at txnSite, partition int32) (values []string) {
	config := sarama.NewConfig()
	config.Consumer.IsolationLevel = sarama.ReadCommitted
	consumer, err := sarama.NewConsumer([]string{at.addr}, config)
	require.NoError(t, err)
	defer consumer.Close()
	in, err := consumer.ConsumePartition(at.name, partition, sarama.OffsetOldest)
	require.NoError(t, err)
	defer in.Close()
	for ctx := patient(t); !slices.Contains(values, lastValue); {
		select {
		case m := <-in.Messages():
			require.NotNil(t, m, "sarama gave up")
			values = append(values, string(m.Value))
		case <-ctx.Done():
			t.Fatalf("sarama read only %q", values)
		}
	}
	return values
}

func (p saramaProducer) begin() error  { return p.BeginTxn() }
func (p saramaProducer) commit() error { return p.CommitTxn() }
func (p saramaProducer) abort() error  { return p.AbortTxn() }

func (p saramaProducer) send(value string) error {
	for partition := range int32(partitions) {
		if _, _, err := p.SendMessage(&sarama.ProducerMessage{Topic: p.name, Partition: partition, Value: sarama.StringEncoder(value)}); err != nil {
			return fmt.Errorf("partition %d: %w", partition, err)
		}
	}
	return nil
}

func (p saramaProducer) sendOffset(offset int64) error {
	return p.AddOffsetsToTxn(map[string][]*sarama.PartitionOffsetMetadata{input: {{Offset: offset}}}, p.name)
}
