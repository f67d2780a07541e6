package endurance

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit/log/record"
	"github.com/brokerkit/brokerkit/test/internal/proc"
	"github.com/brokerkit/brokerkit/test/internal/wire"
)

// topic is the one whose first partition a client uses.
const topic = "t"

// A client is one connection, which makes each request as it is told to.
type client struct{ *wire.Conn }

func dial(b *testing.B, addr string) client {
	conn, err := wire.Dial(addr)
	require.NoError(b, err)
	return client{conn}
}

func ask[R kmsg.Response](c client, req kmsg.Request) (resp R, err error) {
	answer, err := c.Do(req)
	if err != nil {
		return resp, err
	}
	return answer.(R), nil
}

// batchOf returns a batch of random records of 1 KiB.
func batchOf(b *testing.B, count int) []byte {
	random, records := rand.NewChaCha8([32]byte{}), make([]record.Record, count)
	for i := range records {
		records[i].Value = make([]byte, 1024)
		_, _ = random.Read(records[i].Value)
	}
	batch, err := record.AppendBatch(nil, record.BatchOptions{DefaultTime: time.Now()}, records...)
	require.NoError(b, err)
	return batch
}

func (c client) produce(batch []byte) (offset int64, err error) {
	resp, err := ask[*kmsg.ProduceResponse](c, &kmsg.ProduceRequest{Version: 7, Acks: -1, TimeoutMillis: 60_000, Topics: []kmsg.ProduceRequestTopic{
		{Topic: topic, Partitions: []kmsg.ProduceRequestTopicPartition{{Records: batch}}},
	}})
	if err != nil {
		return 0, err
	}
	result := resp.Topics[0].Partitions[0]
	return result.BaseOffset, kerr.ErrorForCode(result.ErrorCode)
}

// A poll is a Fetch that has been sent.
type poll struct {
	client
	offset int64
}

const fetchVersion = 11

// poll asks for a new session each time, as a consumer does until it is given one.
func (c client) poll(offset int64, maxBytes int32) (poll, error) {
	asked := kmsg.NewFetchRequestTopicPartition()
	asked.FetchOffset, asked.PartitionMaxBytes = offset, maxBytes
	req := kmsg.NewPtrFetchRequest()
	req.Version, req.MinBytes, req.MaxWaitMillis, req.SessionEpoch = fetchVersion, 1, 60_000, 0
	req.Topics = []kmsg.FetchRequestTopic{{Topic: topic, Partitions: []kmsg.FetchRequestTopicPartition{asked}}}
	_, err := c.Send(req)
	return poll{c, offset}, err
}

// frames keeps large fetches from making garbage, whose collection would delay other clients.
var frames = sync.Pool{New: func() any { return new([]byte) }}

// receive decodes the response, which then refers to frame.
func (p poll) receive(resp *kmsg.FetchResponse, frame *[]byte) error {
	var head [8]byte // the size and the correlation id
	_ = p.SetReadDeadline(time.Now().Add(proc.Patience))
	if _, err := io.ReadFull(p, head[:]); err != nil {
		return err
	}
	size := int(binary.BigEndian.Uint32(head[:])) - 4
	*frame = slices.Grow((*frame)[:0], size)[:size]
	if _, err := io.ReadFull(p, *frame); err != nil {
		return err
	}
	return resp.ReadFrom(*frame)
}

// await returns the offset after the records that came. There must be some, with no gap.
func (p poll) await() (next int64, err error) {
	resp, frame := kmsg.FetchResponse{Version: fetchVersion}, frames.Get().(*[]byte)
	defer frames.Put(frame)
	if err := p.receive(&resp, frame); err != nil {
		return 0, err
	}
	result := resp.Topics[0].Partitions[0]
	if len(result.RecordBatches) == 0 {
		return 0, fmt.Errorf("no records at offset %d: error code %d", p.offset, result.ErrorCode)
	}
	next = p.offset
	for batch, err := range record.Split(result.RecordBatches) {
		if err != nil {
			return 0, err
		}
		if batch.BaseOffset() != next {
			return 0, fmt.Errorf("got offset %d, want %d", batch.BaseOffset(), next)
		}
		next = batch.LastOffset() + 1
	}
	return next, nil
}

func (c client) fetch(offset int64, maxBytes int32) (next int64, err error) {
	p, err := c.poll(offset, maxBytes)
	if err != nil {
		return 0, err
	}
	return p.await()
}

type member struct {
	group, id  string
	generation int32
}

// found makes a stable group of one member.
func (c client) found(group string) (member, error) {
	found, err := ask[*kmsg.FindCoordinatorResponse](c, &kmsg.FindCoordinatorRequest{Version: 2, CoordinatorKey: group})
	if err != nil || found.ErrorCode != 0 {
		return member{}, cmp.Or(err, kerr.ErrorForCode(found.ErrorCode))
	}
	subscription := (&kmsg.ConsumerMemberMetadata{Topics: []string{topic}}).AppendTo(nil)
	joined, err := ask[*kmsg.JoinGroupResponse](c, &kmsg.JoinGroupRequest{
		Version: 3, Group: group, SessionTimeoutMillis: 600_000, RebalanceTimeoutMillis: 600_000,
		ProtocolType: "consumer", Protocols: []kmsg.JoinGroupRequestProtocol{{Name: "range", Metadata: subscription}},
	})
	if err != nil || joined.ErrorCode != 0 {
		return member{}, cmp.Or(err, kerr.ErrorForCode(joined.ErrorCode))
	}
	share := (&kmsg.ConsumerMemberAssignment{Topics: []kmsg.ConsumerMemberAssignmentTopic{{Topic: topic, Partitions: []int32{0}}}}).AppendTo(nil)
	synced, err := ask[*kmsg.SyncGroupResponse](c, &kmsg.SyncGroupRequest{
		Version: 3, Group: group, MemberID: joined.MemberID, Generation: joined.Generation,
		GroupAssignment: []kmsg.SyncGroupRequestGroupAssignment{{MemberID: joined.MemberID, MemberAssignment: share}},
	})
	if err != nil {
		return member{}, err
	}
	return member{group, joined.MemberID, joined.Generation}, kerr.ErrorForCode(synced.ErrorCode)
}

func (c client) commit(m member, offset int64) error {
	resp, err := ask[*kmsg.OffsetCommitResponse](c, &kmsg.OffsetCommitRequest{
		Version: 5, Group: m.group, MemberID: m.id, Generation: m.generation,
		Topics: []kmsg.OffsetCommitRequestTopic{{Topic: topic, Partitions: []kmsg.OffsetCommitRequestTopicPartition{{Offset: offset}}}},
	})
	if err != nil {
		return err
	}
	return kerr.ErrorForCode(resp.Topics[0].Partitions[0].ErrorCode)
}
