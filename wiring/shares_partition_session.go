package wiring

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/internal/sharepartitioncore"
	"github.com/brokerkit/brokerkit/zerocopy"
)

// After either of these errors, none of a partition's acknowledgements has been applied.
var (
	// ErrInvalidAck means that the acknowledgements are malformed, or are for offsets that have yet
	// to be delivered.
	ErrInvalidAck = sharepartitioncore.ErrInvalid
	// ErrRecordNotHeld means that the member has no lock on a record. The lock may have run out, or
	// ended with the partition's last leader.
	ErrRecordNotHeld = sharepartitioncore.ErrNotHeld
)

// The types of acknowledgement. The values are Kafka's.
const (
	// AckGap says that an acquired offset has no record, as after compaction.
	AckGap int8 = iota
	// AckAccept finishes with a record.
	AckAccept
	// AckRelease has it delivered again, unless it has reached the delivery limit.
	AckRelease
	// AckReject gives it up, to the group's dead-letter topic if there is one.
	AckReject
	// AckRenew starts its lock again.
	AckRenew
)

// A ShareAck acknowledges consecutive offsets, both ends included.
type ShareAck struct {
	First, Last int64
	// Types has one type for them all, or one for each.
	Types []int8
	// Cause says why the records failed, in at most 2,048 bytes. If they are given up, their dead letters have it.
	Cause string
	// Refund makes a release take the delivery back: it is not counted, and no backoff follows.
	Refund bool
	// Late answers for last attempts that the member was given in another session, or by an earlier leader.
	// A queue that has a dead-letter topic keeps such locks until they run out. It applies to those of an
	// earlier leader and those of FormerMember, which may be empty. Other offsets are ignored.
	Late         bool
	FormerMember string
	// Unreceived, with Late, is for whatever an answer that was lost may have carried. It applies only to the
	// locks of FormerMember, and not to a record that has had eight refunds.
	Unreceived bool
}

// A ShareRequest acknowledges records and acquires more. Either part may be empty.
type ShareRequest struct {
	// Partitions lists each once. They take turns to be first, so keep their order between requests.
	Partitions []SharePartitionRequest

	// Nothing is acquired unless both of these are positive. MaxRecords is exceeded to complete a
	// batch, unless Strict is set. MaxBytes is exceeded only by the first batch.
	MaxRecords, MaxBytes int
	Strict               bool
	// MaxWait is how long to wait for records, and for MinBytes of them.
	MaxWait  time.Duration
	MinBytes int
	// StopWaiting, which may be nil, cuts that wait short.
	StopWaiting <-chan struct{}
	// WaitOnly acquires nothing. The fetch returns once another would find records, or after MaxWait.
	WaitOnly bool
}

// A SharePartitionRequest is one partition's part of a [ShareRequest].
type SharePartitionRequest struct {
	TopicID   brokerkit.TopicID
	Partition int32
	// Acks must ascend without overlap. Offsets that the group has moved past are ignored.
	Acks []ShareAck
	// Acquire is set to fetch from the partition.
	Acquire bool
	// Cached is the header of a batch that the member has kept from an earlier result, or nil. A batch
	// with exactly that header is left out of this result, though its records may be acquired.
	Cached []byte
}

// ShareAcquired is consecutive offsets, both ends included, that a member now holds.
type ShareAcquired struct {
	First, Last int64
	// Deliveries counts from 1.
	Deliveries int16
}

// A ShareResult answers a [SharePartitionRequest].
type ShareResult struct {
	// AckErr is nil once the acknowledgements are stored. After any error but [ErrInvalidAck] and
	// [ErrRecordNotHeld], they may or may not take effect.
	AckErr error
	// Err is why nothing could be acquired. It matches [replica.ErrNotLeader] if the partition is
	// another broker's, and [share.ErrUninitialized] if the group has not been assigned it.
	Err error
	// Acquired ascends. Only the records at these offsets are the member's.
	Acquired []ShareAcquired
	// Batches holds the whole batches that have them, in order. The caller must close each region, but
	// none until it has used them all.
	Batches []zerocopy.Region
}

// A ShareSession is one member of a share group, at the partitions that this broker leads. It is safe
// for concurrent use.
type ShareSession struct {
	all           *sharePartitions
	group, member string
	number        uint64
	// turn says which partition of a request is the first to be fetched from.
	turn   atomic.Uint64
	closed atomic.Bool
}

// OpenSession returns a session for a member, which should have no other on this broker. It does not
// ask the group's coordinator whether there is such a member.
func (s *Shares) OpenSession(group, member string) *ShareSession {
	session := &ShareSession{all: s.partitions, group: group, member: member, number: s.partitions.lastSession.Add(1)}
	session.turn.Store(session.number)
	s.partitions.counters.sessions.Add(1)
	return session
}

// LockDuration returns how long the member has to acknowledge a record.
func (s *ShareSession) LockDuration() time.Duration { return s.all.groupSettings(s.group).LockDuration }

// Fetch applies a request's acknowledgements, and then acquires records. It returns a result for each
// partition, once all that is stored or three seconds after it stopped waiting for records.
func (s *ShareSession) Fetch(ctx context.Context, req ShareRequest) []ShareResult {
	f := newShareFetch(s, req)
	f.acknowledge()
	f.acquire(ctx)
	return f.complete(ctx)
}

// Close releases the records that the member holds, except a queue's last attempts: see [ShareAck].
// The session acquires no more.
func (s *ShareSession) Close() {
	if s.closed.Swap(true) {
		return
	}
	s.all.counters.sessions.Add(-1)
	opts := shareOptions(s.all.groupSettings(s.group))
	for _, p := range s.all.ofGroup(s.group) {
		p.update(func(core *sharepartitioncore.Partition) {
			core.SetOptions(opts)
			core.ReleaseMember(s.member)
		})
	}
}
