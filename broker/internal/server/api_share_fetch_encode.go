package server

import (
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/brokerkit/brokerkit/zerocopy"
)

// shareFetchResponse is the same at both versions.
type shareFetchResponse struct {
	throttleMillis int32
	err            error
	lockDuration   time.Duration
	parts          []sharePart // in order
}

// bytes returns the size of its batches.
func (r *shareFetchResponse) bytes() (n int64) {
	for i := range r.parts {
		for _, region := range r.parts[i].Batches {
			n += region.Len()
		}
	}
	return n
}

type shareFetchEncoder struct {
	server  *Server
	hints   leaderHints
	message *zerocopy.Message
	buf     []byte // what follows the last region
	size    bodySize
}

// encodeShareFetch puts a response in out.body, which takes over its regions.
func (s *Server) encodeShareFetch(from caller, resp shareFetchResponse, out *output) bodySize {
	e := shareFetchEncoder{server: s, hints: leaderHints{from: from}, message: &out.body, buf: out.buf[:0]}
	e.buf = kbin.AppendInt32(e.buf, resp.throttleMillis)
	e.error(s.deliveryError(resp.err))
	e.buf = kbin.AppendInt32(e.buf, int32(resp.lockDuration.Milliseconds()))
	var topics [][]sharePart
	first := 0
	for i, p := range resp.parts {
		if i+1 == len(resp.parts) || resp.parts[i+1].TopicID != p.TopicID {
			topics = append(topics, resp.parts[first:i+1])
			first = i + 1
		}
	}
	e.buf = kbin.AppendCompactArrayLen(e.buf, len(topics))
	for _, parts := range topics {
		e.buf = kbin.AppendUuid(e.buf, parts[0].TopicID)
		e.buf = kbin.AppendCompactArrayLen(e.buf, len(parts))
		for i := range parts {
			e.partition(&parts[i])
		}
		e.buf = append(e.buf, noTags)
	}
	e.buf = append(appendEndpoints(e.buf, e.hints.brokers), noTags)
	e.message.AddBytes(e.buf)
	out.buf = e.buf[:0]
	e.size.encoded = e.message.Len() - e.size.short - e.size.long
	return e.size
}

func (e *shareFetchEncoder) error(err shareError) {
	e.buf = kbin.AppendCompactNullableString(kbin.AppendInt16(e.buf, err.code), err.message)
}

func (e *shareFetchEncoder) partition(p *sharePart) {
	fetchErr, ackErr := e.server.deliveryError(p.Err), e.server.deliveryError(p.AckErr)
	if fetchErr.code == kerr.RequestTimedOut.Code { // the broker is stopping; Java's client takes this code to be fatal
		fetchErr.code = kerr.NotLeaderForPartition.Code
	}
	e.buf = kbin.AppendInt32(e.buf, p.Partition.Partition)
	e.error(fetchErr)
	e.error(ackErr)
	leader, epoch := e.server.shareLeader(&e.hints, p.Partition, fetchErr.code, ackErr.code)
	e.buf = append(kbin.AppendInt32(kbin.AppendInt32(e.buf, leader), epoch), noTags)

	var bytes, records int64
	for _, region := range p.Batches {
		bytes += region.Len()
		e.size.addRegion(region.Len())
	}
	e.buf = kbin.AppendCompactArrayLen(e.buf, int(bytes))
	for _, region := range p.Batches {
		e.message.AddBytes(e.buf)
		e.message.AddRegion(region)
		e.buf = e.buf[:0]
	}
	e.buf = kbin.AppendCompactArrayLen(e.buf, len(p.Acquired))
	for _, a := range p.Acquired {
		e.buf = kbin.AppendInt64(kbin.AppendInt64(e.buf, a.First), a.Last)
		e.buf = append(kbin.AppendInt16(e.buf, a.Deliveries), noTags)
		records += a.Last - a.First + 1
	}
	e.buf = append(e.buf, noTags)
	e.server.counters.fetchedBytes.Add(bytes)
	e.server.counters.fetchedRecords.Add(records)
}
