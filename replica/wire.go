package replica

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/internal/replicacore"
)

// Followers and leaders exchange these messages. Integers are big-endian.
//
//	request    version u8, kind u8, follower i32, broker epoch i64, sequence i64,
//	           previous i64, wait in ms i32, max bytes i32, max bytes a partition i32,
//	           count i32 × (topic id, partition i32)        leaving the session
//	           count i32 × partition
//	partition  topic id, partition i32, broker epoch i64, leader epoch i32, truncations i32,
//	           start i64, safe i64, end i64, last epoch i32
//	reply      version u8, status u8, count i32 × response, then each response's batches
//	response   topic id, partition i32, refusal u8, action u8, start i64, watermark i64,
//	           shared epoch i32, shared end i64, truncations i32, length of batches i32
//
// A reply's first two bytes mean the same in every version, so a newer follower
// can learn what an older leader speaks and fall back to it.
const (
	wireVersion = 1

	partitionIDSize       = 16 + 4
	partitionRequestSize  = partitionIDSize + 8 + 4 + 4 + 8 + 8 + 8 + 4
	partitionResponseSize = partitionIDSize + 1 + 1 + 8 + 8 + 4 + 8 + 4 + 4
)

type requestKind uint8

const (
	// kindFetch updates the follower's session, and waits until any partition in it has something
	// new.
	kindFetch requestKind = iota + 1
	// kindProgress tells of finished syncs while a fetch waits. If its sequence is
	// not zero, it also ends the fetch that has that one.
	kindProgress
)

type replyStatus uint8

const (
	statusOK replyStatus = iota
	statusBadVersion
	// statusUnknownBroker refuses a follower that the controller has not announced.
	statusUnknownBroker
	// statusNoSession refuses a fetch that does not follow the last one seen.
	statusNoSession
)

// refusals are the errors that a response can carry, by number.
var refusals = []error{
	nil, ErrStorage, ErrUnknownPartition, ErrNotLeader, ErrFencedEpoch, ErrUnknownEpoch,
	replicacore.ErrNotReplica, replicacore.ErrStaleBroker,
}

var (
	errMalformed     = errors.New("malformed replication message")
	errUnknownBroker = errors.New("the leader has not heard of this broker's registration")
	errNoSession     = errors.New("the leader has no session to continue")
)

// fetchID orders one follower's fetches, across its restarts too.
type fetchID struct{ brokerEpoch, sequence int64 }

func (s fetchID) after(t fetchID) bool {
	return cmp.Or(cmp.Compare(s.brokerEpoch, t.brokerEpoch), cmp.Compare(s.sequence, t.sequence)) > 0
}

// request is any message to [Manager.Handle]. A fetch uses every field.
type request struct {
	kind requestKind
	from brokerkit.BrokerID
	fetchID
	// previous is the sequence of the fetch that this one builds on. With zero, it
	// starts a session and lists every partition.
	previous                    int64
	wait                        time.Duration
	maxBytes, maxPartitionBytes int
	// forgotten holds the partitions that leave the session, and partitions those that join it or
	// have changed.
	forgotten  []partitionID
	partitions []partitionRequest
}

// partitionRequest is one partition's fetch state in a request.
type partitionRequest struct {
	id partitionID
	replicacore.FetchState
}

// partitionResponse is one partition's part of a reply.
type partitionResponse struct {
	id partitionID
	replicacore.Answer
	leaderErr error
	// batches is set only in a response that has been received.
	batches []byte
}

// encoder appends to a message.
type encoder []byte

func (e *encoder) u8(v uint8)  { *e = append(*e, v) }
func (e *encoder) i32(v int32) { *e = binary.BigEndian.AppendUint32(*e, uint32(v)) }
func (e *encoder) i64(v int64) { *e = binary.BigEndian.AppendUint64(*e, uint64(v)) }

func (e *encoder) id(id partitionID) {
	*e = append(*e, id.topic[:]...)
	e.i32(id.partition)
}

// decoder consumes a message. Past its end it returns zeros, and sets bad.
type decoder struct {
	rest []byte
	bad  bool
}

func (d *decoder) take(n int) []byte {
	if n > len(d.rest) {
		d.rest = nil
		d.bad = true
		return make([]byte, n)
	}
	taken := d.rest[:n]
	d.rest = d.rest[n:]
	return taken
}

func (d *decoder) u8() uint8       { return d.take(1)[0] }
func (d *decoder) i32() int32      { return int32(binary.BigEndian.Uint32(d.take(4))) }
func (d *decoder) i64() int64      { return int64(binary.BigEndian.Uint64(d.take(8))) }
func (d *decoder) id() partitionID { return partitionID{brokerkit.TopicID(d.take(16)), d.i32()} }

// count reads a number of items, each of which needs size bytes of what is left.
func (d *decoder) count(size int) int {
	n := int(d.i32())
	if n < 0 || n > len(d.rest)/size {
		d.bad = true
		return 0
	}
	return n
}

func (r *request) appendTo(dst []byte) []byte {
	e := encoder(slices.Grow(dst, 64+len(r.forgotten)*partitionIDSize+len(r.partitions)*partitionRequestSize))
	e.u8(r.kind.version())
	e.u8(uint8(r.kind))
	e.i32(int32(r.from))
	e.i64(r.brokerEpoch)
	e.i64(r.sequence)
	e.i64(r.previous)
	e.i32(int32((r.wait + time.Millisecond - 1) / time.Millisecond))
	e.i32(int32(r.maxBytes))
	e.i32(int32(r.maxPartitionBytes))
	e.i32(int32(len(r.forgotten)))
	for _, id := range r.forgotten {
		e.id(id)
	}
	e.i32(int32(len(r.partitions)))
	for _, p := range r.partitions {
		e.id(p.id)
		e.i64(p.BrokerEpoch)
		e.i32(p.LeaderEpoch)
		e.i32(p.Truncations)
		e.i64(p.Start)
		e.i64(p.Safe)
		e.i64(p.End)
		e.i32(p.LastEpoch)
	}
	return e
}

// decodeRequest reads what follows the version.
func decodeRequest(data []byte) (*request, error) {
	d := decoder{rest: data}
	r := &request{
		kind:              requestKind(d.u8()),
		from:              brokerkit.BrokerID(d.i32()),
		fetchID:           fetchID{d.i64(), d.i64()},
		previous:          d.i64(),
		wait:              time.Duration(d.i32()) * time.Millisecond,
		maxBytes:          int(d.i32()),
		maxPartitionBytes: int(d.i32()),
	}
	r.forgotten = make([]partitionID, d.count(partitionIDSize))
	for i := range r.forgotten {
		r.forgotten[i] = d.id()
	}
	r.partitions = make([]partitionRequest, d.count(partitionRequestSize))
	for i := range r.partitions {
		p := partitionRequest{d.id(), replicacore.FetchState{
			BrokerEpoch: d.i64(), LeaderEpoch: d.i32(), Truncations: d.i32(), Start: d.i64(), Safe: d.i64(), End: d.i64(), LastEpoch: d.i32(),
		}}
		d.bad = d.bad || p.Start < 0 || p.Start > p.End || p.BrokerEpoch > r.brokerEpoch
		r.partitions[i] = p
	}
	knownKind := r.kind == kindFetch || r.kind == kindProgress || r.kind == kindProducers || r.kind == kindCopy
	negative := r.wait < 0 || min(r.maxBytes, r.maxPartitionBytes) < 0
	if d.bad || len(d.rest) > 0 || !knownKind || negative {
		return nil, errMalformed
	}
	return r, nil
}

func encodeReplyHeader(status replyStatus, responses int) encoder {
	e := make(encoder, 0, 6+responses*partitionResponseSize)
	e.u8(wireVersion)
	e.u8(uint8(status))
	e.i32(int32(responses))
	return e
}

func (e *encoder) partitionResponse(a partitionResponse, batchBytes int64) {
	e.id(a.id)
	e.u8(uint8(slices.IndexFunc(refusals, func(known error) bool { return errors.Is(a.leaderErr, known) })))
	e.u8(uint8(a.Action))
	e.i64(a.Start)
	e.i64(a.HighWatermark)
	e.i32(a.Shared.Epoch)
	e.i64(a.Shared.EndOffset)
	e.i32(a.Truncations)
	e.i32(int32(batchBytes))
}

// decodeReply returns responses whose batches are views of data.
func decodeReply(data []byte) ([]partitionResponse, error) {
	d := decoder{rest: data}
	switch version, status := d.u8(), replyStatus(d.u8()); {
	case d.bad:
		return nil, errMalformed
	case version != wireVersion || status == statusBadVersion:
		return nil, fmt.Errorf("the leader speaks version %d of replication, and this broker version %d", version, wireVersion)
	case status == statusUnknownBroker:
		return nil, errUnknownBroker
	case status == statusNoSession:
		return nil, errNoSession
	case status != statusOK:
		return nil, errMalformed
	}
	responses := make([]partitionResponse, d.count(partitionResponseSize))
	batches := d.rest[len(responses)*partitionResponseSize:]
	for i := range responses {
		id := d.id()
		refusal := int(d.u8())
		a := replicacore.Answer{
			Action: replicacore.FetchAction(d.u8()), Start: d.i64(), HighWatermark: d.i64(),
			Shared: replicacore.EpochEnd{Epoch: d.i32(), EndOffset: d.i64()}, Truncations: d.i32(),
		}
		n := int(d.i32())
		negative := a.Action < 0 || a.Start < 0 || a.Shared.EndOffset < 0 || a.Truncations < 0 || n < 0
		if negative || refusal >= len(refusals) || a.Action > replicacore.Reset || n > len(batches) {
			return nil, errMalformed
		}
		responses[i] = partitionResponse{id, a, refusals[refusal], batches[:n]}
		batches = batches[n:]
	}
	if d.bad || len(batches) > 0 {
		return nil, errMalformed
	}
	return responses, nil
}
