package traffic

import (
	"errors"
	"fmt"
	"net"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit/log/record"
	"github.com/brokerkit/brokerkit/test/internal/proc"
	"github.com/brokerkit/brokerkit/test/internal/wire"
)

// A txnProducer sends the requests of Kafka's current clients (KIP-890): one Produce to each
// leader, all at once, and then EndTxn. It never lingers, and retries within a millisecond where
// a client would back off for 20 or 100, so that the brokers alone set its pace.
type txnProducer struct {
	name        string
	id          int64
	epoch       int16
	topic       string
	coordinator *wire.Conn
	leaders     []txnLeader
}

type txnLeader struct {
	conn       *wire.Conn
	partitions []int32
}

func (c *brokers) newTxnProducer(b *testing.B, name string, t topic) *txnProducer {
	dial := func(addr string) *wire.Conn {
		conn, err := wire.Dial(addr)
		require.NoError(b, err)
		return conn
	}
	p := &txnProducer{name: name, topic: t.name}
	led := map[string][]int32{}
	for partition, addr := range t.leaders {
		led[addr] = append(led[addr], int32(partition))
	}
	for addr, partitions := range led {
		p.leaders = append(p.leaders, txnLeader{dial(addr), partitions})
	}

	require.NoError(b, retry(func() error {
		resp, err := p.leaders[0].conn.Do(&kmsg.FindCoordinatorRequest{Version: 3, CoordinatorType: 1, CoordinatorKey: name})
		if err != nil {
			return err
		}
		found := resp.(*kmsg.FindCoordinatorResponse)
		if found.ErrorCode == 0 {
			p.coordinator = dial(net.JoinHostPort(found.Host, strconv.Itoa(int(found.Port))))
		}
		return kerr.ErrorForCode(found.ErrorCode)
	}))
	require.NoError(b, retry(p.init))
	return p
}

// retry repeats a request that fails with an error that clients retry.
func retry(request func() error) error {
	for deadline := time.Now().Add(proc.Patience); ; time.Sleep(time.Millisecond) {
		err := request()
		if !kerr.IsRetriable(err) && !errors.Is(err, kerr.ConcurrentTransactions) || time.Now().After(deadline) {
			return err
		}
	}
}

func (p *txnProducer) init() error {
	resp, err := p.coordinator.Do(&kmsg.InitProducerIDRequest{
		Version: 5, TransactionalID: &p.name, TransactionTimeoutMillis: 60_000, ProducerID: -1, ProducerEpoch: -1,
	})
	if err != nil {
		return err
	}
	started := resp.(*kmsg.InitProducerIDResponse)
	p.id, p.epoch = started.ProducerID, started.ProducerEpoch
	return kerr.ErrorForCode(started.ErrorCode)
}

func (p *txnProducer) close() {
	p.coordinator.Close()
	for _, leader := range p.leaders {
		leader.conn.Close()
	}
}

// transact writes recs to each partition in one transaction.
func (p *txnProducer) transact(recs []record.Record, commit bool) error {
	from := &record.Producer{ID: p.id, Epoch: p.epoch, Transactional: true}
	batch, err := record.AppendBatch(nil, record.BatchOptions{Producer: from, DefaultTime: time.Now()}, recs...)
	if err != nil {
		return err
	}
	// A partition that has the batch already takes it for a duplicate.
	if err := retry(func() error { return p.produce(batch) }); err != nil {
		return fmt.Errorf("produce: %w", err)
	}
	return retry(func() error { return p.end(commit) })
}

func (p *txnProducer) produce(batch record.Batch) (refusal error) {
	const version = 12
	sent := make([]int32, len(p.leaders))
	for i, leader := range p.leaders {
		topic := kmsg.ProduceRequestTopic{Topic: p.topic}
		for _, partition := range leader.partitions {
			topic.Partitions = append(topic.Partitions, kmsg.ProduceRequestTopicPartition{Partition: partition, Records: batch})
		}
		id, err := leader.conn.Send(&kmsg.ProduceRequest{
			Version: version, TransactionID: &p.name, Acks: -1, TimeoutMillis: 30_000, Topics: []kmsg.ProduceRequestTopic{topic},
		})
		if err != nil {
			return err
		}
		sent[i] = id
	}
	for i, leader := range p.leaders {
		resp := kmsg.ProduceResponse{Version: version}
		if _, err := leader.conn.Receive(sent[i], &resp); err != nil {
			return err
		}
		for _, partition := range resp.Topics[0].Partitions {
			if partition.ErrorCode != 0 {
				refusal = kerr.ErrorForCode(partition.ErrorCode)
			}
		}
	}
	return refusal
}

func (p *txnProducer) end(commit bool) error {
	resp, err := p.coordinator.Do(&kmsg.EndTxnRequest{Version: 5, TransactionalID: p.name, ProducerID: p.id, ProducerEpoch: p.epoch, Commit: commit})
	if err != nil {
		return err
	}
	ended := resp.(*kmsg.EndTxnResponse)
	if ended.ErrorCode == 0 {
		p.id, p.epoch = ended.ProducerID, ended.ProducerEpoch
	}
	return kerr.ErrorForCode(ended.ErrorCode)
}
