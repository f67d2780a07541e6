package broker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"math"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/internal/settings"
	"github.com/brokerkit/brokerkit/log/record"
)

// A producer writes batches for [Broker.Produce].
//
// A client's own producer would merge the records of different callers, so that one's
// bad record fails the others, and cannot tell which failures came before a write.
// Here each batch in flight has a lane to itself, and concurrent callers share the
// leader's sync instead.
type producer struct {
	*leaders
	autoCreate   bool
	requestBytes int // the largest batch that fits in a request

	topicsMu sync.Mutex
	topics   map[brokerkit.TopicID]*producedTopic
}

type producedTopic struct {
	keylessCalls uint64
	idle         map[int32][]lane
}

// A lane is a producer id and its next sequence number in one partition. A leader
// that sees the same pair again answers with the first copy's offset.
type lane struct {
	id       int64
	sequence int32
}

func newProducer(b *Broker) *producer {
	const requestOverhead = 1024
	limits := settings.ForBroker(b.cfg.Settings)
	return &producer{
		leaders: newLeaders(b), autoCreate: limits.AutoCreateTopics, requestBytes: limits.MaxRequestBytes - requestOverhead,
		topics: map[brokerkit.TopicID]*producedTopic{},
	}
}

// write appends one batch and returns its first offset. After an error, inDoubt
// says whether it may have been written all the same.
func (p *producer) write(ctx context.Context, to target, records []Record, now time.Time) (first int64, inDoubt bool, err error) {
	var l lane
	var batch []byte
	room := batchBuffers.Get().(*[]byte)
	reusable := true // until a request is abandoned, which the client may still be reading
	err = p.retry(ctx, func() (again bool, err error) {
		if batch == nil {
			if l, err = p.takeLane(ctx, to); err != nil {
				return false, cmp.Or(context.Cause(ctx), err)
			}
			if !reusable {
				room = new([]byte)
			}
			opts := record.BatchOptions{DefaultTime: now, Producer: &record.Producer{ID: l.id, Sequence: l.sequence}}
			if *room, err = record.AppendBatch((*room)[:0], opts, records...); err != nil {
				return false, err
			}
			batch = *room
		}
		resp, sent, err := p.request(ctx, to, produceRequest(to, batch))
		if err != nil {
			inDoubt = inDoubt || sent
			reusable = false
			return true, err
		}
		result := resp.(*kmsg.ProduceResponse).Topics[0].Partitions[0]
		first = result.BaseOffset
		err = leaderError(result.ErrorCode, result.ErrorMessage)
		inDoubt = inDoubt || mayFollowWrite[result.ErrorCode]
		if errors.Is(err, kerr.OutOfOrderSequenceNumber) && !inDoubt {
			batch = nil // an unclean election has lost the lane's earlier batches
			return true, err
		}
		// kerr calls a corrupt batch retriable, but ours would be the same bytes again.
		return kerr.IsRetriable(err) && !errors.Is(err, kerr.CorruptMessage), err
	})
	if err == nil {
		l.sequence = (l.sequence + int32(len(records))) & math.MaxInt32
		inDoubt = false
	}
	if batch != nil && !inDoubt {
		p.returnLane(to, l)
	}
	if reusable {
		batchBuffers.Put(room)
	}
	return first, inDoubt, err
}

var batchBuffers = sync.Pool{New: func() any { return new([]byte) }}

// mayFollowWrite holds the codes that a leader can give after it has appended a batch.
var mayFollowWrite = map[int16]bool{
	kerr.NotLeaderForPartition.Code:        true,
	kerr.NotEnoughReplicasAfterAppend.Code: true,
	kerr.RequestTimedOut.Code:              true,
	kerr.KafkaStorageError.Code:            true,
	kerr.UnknownServerError.Code:           true,
}

func produceRequest(to target, batch []byte) *kmsg.ProduceRequest {
	req := kmsg.NewPtrProduceRequest() // the client sets acks=all and the timeout
	req.Topics = []kmsg.ProduceRequestTopic{{
		Topic: to.Topic, TopicID: to.id,
		Partitions: []kmsg.ProduceRequestTopicPartition{{Partition: to.Partition, Records: batch}},
	}}
	return req
}

func leaderError(code int16, message *string) error {
	err := kerr.ErrorForCode(code)
	if err != nil && message != nil {
		return fmt.Errorf("%s: %w", *message, err)
	}
	return err
}

func (p *producer) takeLane(ctx context.Context, to target) (lane, error) {
	p.topicsMu.Lock()
	t := p.topicLocked(to.id)
	if idle := t.idle[to.Partition]; len(idle) > 0 {
		defer p.topicsMu.Unlock()
		t.idle[to.Partition] = idle[:len(idle)-1]
		return idle[len(idle)-1], nil
	}
	p.topicsMu.Unlock()
	id, err := p.broker.node.NextProducerID(ctx)
	return lane{id: id}, err
}

func (p *producer) returnLane(to target, l lane) {
	p.topicsMu.Lock()
	defer p.topicsMu.Unlock()
	if t := p.topics[to.id]; t != nil {
		t.idle[to.Partition] = append(t.idle[to.Partition], l)
	}
}

// nextPartition rotates over the topic's partitions, passing over those that have no leader.
func (p *producer) nextPartition(topic *controller.Topic) (partition int32) {
	p.topicsMu.Lock()
	defer p.topicsMu.Unlock()
	t := p.topicLocked(topic.ID)
	for range topic.Partitions {
		partition = int32(t.keylessCalls % uint64(len(topic.Partitions)))
		t.keylessCalls++
		if topic.Partitions[partition].Leader != brokerkit.NoBroker {
			break
		}
	}
	return partition
}

func (p *producer) topicLocked(id brokerkit.TopicID) *producedTopic {
	if p.topics[id] == nil {
		p.topics[id] = &producedTopic{idle: map[int32][]lane{}}
	}
	return p.topics[id]
}

// forget drops the lanes of each topic as it is deleted.
func (p *producer) forget(deleted iter.Seq[*controller.Topic]) {
	for t := range deleted {
		p.topicsMu.Lock()
		delete(p.topics, t.ID)
		p.topicsMu.Unlock()
	}
}
