package server

import (
	"cmp"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker/internal/fetchsession"
	"github.com/brokerkit/brokerkit/internal/fetchtag"
	"github.com/brokerkit/brokerkit/log"
	"github.com/brokerkit/brokerkit/zerocopy"
)

// fetchResponse is the one response that we encode ourselves, because file
// regions are spliced into it.
type fetchResponse struct {
	version        int16
	throttleMillis int32
	errorCode      int16
	sessionID      int32
	readCommitted  bool
	partitions     []*fetchResult // adjacent partitions of one topic share that topic's entry
	// leaders are the brokers that partitions redirect the consumer to.
	leaders []kmsg.MetadataResponseBroker
}

// A fetchResult is the answer for one partition.
type fetchResult struct {
	*fetchsession.Cursor
	errorCode int16
	bounds    fetchsession.Bounds
	records   zerocopy.Region
	aborted   []log.AbortedTransaction
	// diverging is where the consumer's last epoch really ended, if it read past that.
	diverging *kmsg.FetchResponseTopicPartitionDivergingEpoch
	leader    *kmsg.FetchResponseTopicPartitionCurrentLeader
	// follower, unless nil, is the replica that the consumer should read from.
	follower *brokerkit.BrokerID
	// damage is the cause of errorCode, if the log is corrupt at the offset.
	damage *log.CorruptError
}

// The tagged fields that we write.
const (
	divergingEpochTag = 0
	currentLeaderTag  = 1
	nodeEndpointsTag  = 0
)

func (r *fetchResponse) isFlexible() bool { return r.version >= 12 }

// encode adds the response to m, which takes over its regions. It works in
// scratch, and returns that for reuse.
func (r *fetchResponse) encode(m *zerocopy.Message, scratch []byte) []byte {
	e := fetchEncoder{fetchResponse: r, flexible: r.isFlexible(), message: m, buf: scratch[:0]}
	e.body()
	m.AddBytes(e.buf)
	return e.buf[:0]
}

type fetchEncoder struct {
	*fetchResponse
	flexible bool
	message  *zerocopy.Message
	buf      []byte // what follows the last region
}

func (e *fetchEncoder) body() {
	e.int32(e.throttleMillis)
	if e.version >= 7 {
		e.buf = kbin.AppendInt16(e.buf, e.errorCode)
		e.int32(e.sessionID)
	}
	topics := 0
	for rest := e.partitions; len(rest) > 0; rest = rest[sameTopic(rest):] {
		topics++
	}
	e.length(topics)
	for rest := e.partitions; len(rest) > 0; {
		n := sameTopic(rest)
		e.topic(rest[:n])
		rest = rest[n:]
	}
	switch {
	case e.version >= 16 && len(e.leaders) > 0:
		e.buf = append(e.buf, 1)
		e.tag(nodeEndpointsTag, appendEndpoints(nil, e.leaders))
	case e.flexible:
		e.buf = append(e.buf, noTags)
	}
}

// sameTopic counts the partitions at the front that share a topic.
func sameTopic(partitions []*fetchResult) int {
	for i, p := range partitions {
		if p.Topic != partitions[0].Topic || p.TopicID != partitions[0].TopicID {
			return i
		}
	}
	return len(partitions)
}

func (e *fetchEncoder) topic(partitions []*fetchResult) {
	switch key := partitions[0].Key; {
	case e.version >= 13:
		e.buf = kbin.AppendUuid(e.buf, key.TopicID)
	case e.flexible:
		e.buf = kbin.AppendCompactString(e.buf, key.Topic)
	default:
		e.buf = kbin.AppendString(e.buf, key.Topic)
	}
	e.length(len(partitions))
	for _, p := range partitions {
		e.partition(p)
	}
	if e.flexible {
		e.buf = append(e.buf, noTags)
	}
}

func (e *fetchEncoder) partition(p *fetchResult) {
	e.int32(p.Partition)
	e.buf = kbin.AppendInt16(e.buf, p.errorCode)
	e.int64(p.bounds.HighWatermark)
	e.int64(p.bounds.LastStable)
	if e.version >= 5 {
		e.int64(p.bounds.LogStart)
	}
	if e.readCommitted && p.errorCode == 0 || p.isUnknown() {
		e.abortedTransactions(p.aborted)
	} else {
		e.length(-1)
	}
	if e.version >= 11 {
		e.int32(int32(*cmp.Or(p.follower, new(brokerkit.NoBroker))))
	}
	e.length(int(p.records.Len())) // never null, which librdkafka cannot parse
	if p.records.Len() > 0 {
		e.message.AddBytes(e.buf)
		e.message.AddRegion(p.records)
		e.buf = e.buf[:0]
		p.records = zerocopy.Region{}
	}
	if !e.flexible {
		return
	}

	count := len(e.buf)
	e.buf = append(e.buf, noTags)
	if d := p.diverging; d != nil {
		e.buf[count]++
		e.tag(divergingEpochTag, append(kbin.AppendInt64(kbin.AppendInt32(nil, d.Epoch), d.EndOffset), noTags))
	}
	if l := p.leader; l != nil {
		e.buf[count]++
		e.tag(currentLeaderTag, append(kbin.AppendInt32(kbin.AppendInt32(nil, l.LeaderID), l.LeaderEpoch), noTags))
	}
	if d := p.damage; d != nil && d.Offsets.From < d.Offsets.To {
		e.buf[count]++
		e.tag(fetchtag.Damaged, fetchtag.Encode(d.Offsets.From, d.Offsets.To))
	}
}

func (e *fetchEncoder) abortedTransactions(aborted []log.AbortedTransaction) {
	e.length(len(aborted))
	for _, a := range aborted {
		e.int64(a.ProducerID)
		e.int64(a.First)
		if e.flexible {
			e.buf = append(e.buf, noTags)
		}
	}
}

func appendEndpoints(dst []byte, brokers []kmsg.MetadataResponseBroker) []byte {
	dst = kbin.AppendCompactArrayLen(dst, len(brokers))
	for _, b := range brokers {
		dst = kbin.AppendInt32(dst, b.NodeID)
		dst = kbin.AppendCompactString(dst, b.Host)
		dst = kbin.AppendInt32(dst, b.Port)
		dst = append(kbin.AppendCompactNullableString(dst, b.Rack), noTags)
	}
	return dst
}

func (e *fetchEncoder) int32(v int32) { e.buf = kbin.AppendInt32(e.buf, v) }
func (e *fetchEncoder) int64(v int64) { e.buf = kbin.AppendInt64(e.buf, v) }

// length writes the length of an array or of bytes; -1 is null.
func (e *fetchEncoder) length(n int) {
	if e.flexible {
		e.buf = kbin.AppendUvarint(e.buf, uint32(n+1))
	} else {
		e.int32(int32(n))
	}
}

func (e *fetchEncoder) tag(key uint32, value []byte) {
	e.buf = kbin.AppendUvarint(kbin.AppendUvarint(e.buf, key), uint32(len(value)))
	e.buf = append(e.buf, value...)
}
