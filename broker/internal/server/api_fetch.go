package server

import (
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker/internal/fetchsession"
	"github.com/brokerkit/brokerkit/broker/internal/schema"
	"github.com/brokerkit/brokerkit/internal/syncx"
	"github.com/brokerkit/brokerkit/log"
	"github.com/brokerkit/brokerkit/replica"
	"github.com/brokerkit/brokerkit/zerocopy"
)

// Fetch, versions 4 to 18.
//
// It reads batches for a consumer, and waits for some if there are too few. Followers have a
// protocol of their own. The response refers to regions of the log's files, so it has its own
// encoder, [fetchResponse].
//
//   - KIP-74: a limit on the whole response.
//   - KIP-98: a consumer of committed records reads up to the last stable offset, and is told which
//     transactions to skip.
//   - KIP-227: sessions, from version 7. Package fetchsession explains them.
//   - KIP-320: the leader epoch is checked, from version 9.
//   - KIP-392: reading from a follower, from version 11. See api_fetch_rack.go.
//   - KIP-595: the diverging epoch, from version 12.
//   - KIP-516: topic ids, from version 13.
//   - KIP-951: the new leader in an error, from version 16.
var fetchAPI = api{
	key:                kmsg.Fetch.Int16(),
	minVersion:         4,
	maxVersion:         18,
	layout:             schema.ParseLayout("4@-14 13 8@7- [ s@-12 16@13- [ 16 8@5- 4@9- 4@12- ] ] [@7- s@-12 16@13- ( 4 ) ] s@11-"),
	items:              schema.Partitions(),
	access:             checkedByHandler,
	cancelOnDisconnect: true,
	waitsBriefly:       fetchWaitsBriefly,
	serve:              (*Server).fetch,
}

// readCommitted is the isolation level of a consumer that skips aborted transactions.
const readCommitted = 1

// maxInlineWait is the longest that a fetch may wait with nobody watching for its client to hang
// up. It covers the default wait of the usual clients.
const maxInlineWait = 10 * time.Second

func fetchWaitsBriefly(c *call) bool {
	return millis(c.request.(*kmsg.FetchRequest).MaxWaitMillis) <= maxInlineWait
}

// maxFetchPause bounds the pause that replaces a long poll when memory is scarce, or the consumer is
// over its quota.
const maxFetchPause = 500 * time.Millisecond

// A fetch is one consumer's Fetch request in progress.
type fetch struct {
	*kmsg.FetchRequest
	server *Server
	from   caller
	// These run parallel to the cursors. A partition is nil if it is not served here.
	partitions []*replica.Partition
	results    []fetchResult
	// maxBytes limits the results together. overQuota is set if they may have no records at all.
	maxBytes  int
	overQuota bool
	// bytes and offsets count what the results hold.
	bytes, offsets int64
	// tentative holds the results that refuse an offset for being past the log's end.
	tentative []tentativeError
	// inRack holds the brokers that the consumer would rather read from.
	inRack []brokerkit.BrokerID
	// sentBack is set if the response sends the consumer back to a leader.
	sentBack bool
}

func (s *Server) fetch(ctx context.Context, c *call, out *output) error {
	req := c.request.(*kmsg.FetchRequest)
	if !c.memory.Spend(sessionPartitionCost * int64(s.fetchSessions.Size(req))) {
		return c.memory.Err()
	}
	flexible := req.IsFlexible()
	size, pause := s.buildFetchResponse(ctx, c.caller, req, out)
	// The consumer may be slow to read, so keep only the memory of the encoded response.
	c.request = nil
	defer out.resetAndShrink(size)
	held := out.cost(size)
	c.memory.ShrinkTo(held)
	if err := c.memory.Grow(held-c.memory.Size(), true); err != nil {
		return err
	}
	if pause > 0 {
		syncx.Sleep(ctx, pause)
	}
	return out.sendBody(c.correlationID, flexible)
}

// buildFetchResponse waits for records, and encodes the response in out.body.
//
// Watching many partitions takes memory, and idle consumers could hold all there is. So when memory
// is scarce it does not wait. It encodes what there is now, and returns how long to pause before
// sending that, so that the consumer does not spin.
func (s *Server) buildFetchResponse(ctx context.Context, from caller, req *kmsg.FetchRequest, out *output) (size bodySize, pause time.Duration) {
	from.memory.Account().BeginWork()
	defer from.memory.Account().EndWork()
	resp := fetchResponse{version: req.Version, readCommitted: req.IsolationLevel == readCommitted}
	from.usage.startWork()
	cursors, ticket, refusal := s.fetchSessions.Begin(req)
	if refusal != nil {
		resp.errorCode = refusal.Code
	}

	f := s.newFetch(ctx, from, req, cursors)
	defer f.release()
	var quotaWait time.Duration
	f.maxBytes, quotaWait = from.usage.fetchAllowance(min(int(req.MaxBytes), s.limits.FetchMaxBytes))
	f.overQuota = quotaWait > 0
	pause = min(quotaWait, maxFetchPause)
	if !f.read() && req.MaxWaitMillis > 0 && len(cursors) > 0 {
		if from.memory.IsScarce() {
			pause = min(millis(req.MaxWaitMillis), maxFetchPause)
		} else {
			f.poll(ctx)
		}
	}
	confirmOrRetract(ctx, f.tentative)
	s.counters.fetchedBytes.Add(f.bytes)
	s.counters.fetchedRecords.Add(f.offsets)
	from.usage.chargeFetch(f.bytes)
	from.usage.startWork()
	defer from.usage.stopWork()
	resp.sessionID = ticket.ID
	f.addResults(&resp, ticket.Incremental)
	if f.sentBack && f.bytes == 0 {
		pause = max(pause, sendBackPause)
	}
	for i := range f.results {
		r := &f.results[i]
		r.SetAnswer(r.bounds, r.records.Len() > 0)
	}
	s.fetchSessions.End(ticket, cursors)

	for _, r := range resp.partitions {
		size.addRegion(r.records.Len())
	}
	resp.throttleMillis = max(from.usage.throttleMillis()-int32(pause.Milliseconds()), 0)
	from.usage.startWork()
	out.buf = resp.encode(&out.body, out.buf)
	size.encoded = out.body.Len() - f.bytes
	return size, pause
}

func (s *Server) newFetch(ctx context.Context, from caller, req *kmsg.FetchRequest, cursors []fetchsession.Cursor) *fetch {
	f := &fetch{FetchRequest: req, server: s, from: from, partitions: make([]*replica.Partition, len(cursors)), results: make([]fetchResult, len(cursors))}
	f.inRack = f.brokersInRack()
	for i := range cursors {
		var err error
		f.results[i].Cursor = &cursors[i]
		if f.partitions[i], err = f.resolve(ctx, &cursors[i]); err != nil {
			f.results[i].fail(f.errorCode(err))
		}
	}
	return f
}

// errorCode returns Kafka's code for a partition's error. A client older than version 6 knows no
// storage error, and would give up where it should look for another leader.
func (f *fetch) errorCode(err error) int16 {
	code := f.server.errorCode(err)
	if code == kerr.KafkaStorageError.Code && f.Version < 6 {
		return kerr.NotLeaderForPartition.Code
	}
	return code
}

func (f *fetch) ref(c *fetchsession.Cursor) partitionRef {
	return partitionRef{c.Topic, c.TopicID, f.Version >= 13, c.Partition}
}

// resolve returns the partition that a cursor reads, if the client may read it here.
func (f *fetch) resolve(ctx context.Context, c *fetchsession.Cursor) (*replica.Partition, error) {
	partition, tp, err := f.server.partitionFor(ctx, f.from, brokerkit.OpRead, f.ref(c))
	switch {
	case tp.Topic == "" && c.LastKnownName != "":
		// The topic id is unknown now, but the session remembers the name that it had.
		if _, again := f.server.Node.Metadata().Topic(c.LastKnownName); again {
			return nil, refuse(kerr.InconsistentTopicID, "topic %q was deleted and created again", c.LastKnownName)
		}
		return nil, replica.ErrUnknownPartition
	case err != nil:
		return nil, err
	case f.ReplicaID >= 0 || f.ReplicaState.ID >= 0:
		// The request claims to be from a replica, but our followers have their own protocol.
		return nil, replica.ErrNotLeader
	}
	c.LastKnownName = tp.Topic
	return partition, nil
}

// read fills in the results, in the cursors' order, and reports whether they are
// worth sending at once. The first partition that has records returns a whole
// batch whatever the limits, so that a consumer always makes progress (KIP-74).
func (f *fetch) read() (enough bool) {
	f.from.usage.startWork()
	defer f.from.usage.stopWork()
	f.release()
	f.bytes = 0
	f.offsets = 0
	f.tentative = nil
	limit := f.maxBytes
	if f.overQuota {
		limit = 0
	}
	total := 0
	for i, partition := range f.partitions {
		r := &f.results[i]
		if partition == nil {
			enough = true
			continue
		}
		got, err := f.readPartition(partition, r, replica.ReadRequest{
			Offset: r.Offset, MaxBytes: max(0, min(int(r.MaxBytes), limit-total)), AtLeastOne: total == 0 && !f.overQuota,
			LeaderEpoch: r.LeaderEpoch, LastFetchedEpoch: r.LastFetchedEpoch, Committed: f.IsolationLevel == readCommitted,
		})
		if errors.Is(err, replica.ErrRepairing) {
			err = nil // the partition signals when it has the records
		}
		if err != nil {
			r.fail(f.errorCode(err))
			if damage, ok := errors.AsType[*log.CorruptError](err); ok {
				r.damage = damage
			}
			if r.errorCode == kerr.OffsetOutOfRange.Code && r.Offset >= got.StartOffset {
				f.tentative = append(f.tentative, tentativeError{partition, func() { r.fail(kerr.NotLeaderForPartition.Code) }})
			}
			enough = true
			continue
		}
		r.records = got.Region
		r.aborted = got.Aborted()
		r.bounds = fetchsession.Bounds{LogStart: got.StartOffset, LastStable: got.LastStable, HighWatermark: got.HighWatermark}
		total += int(got.Region.Len())
		f.bytes = int64(total)
		f.offsets += got.Next - r.Offset
		if d := got.Diverging; d != nil {
			r.diverging = &kmsg.FetchResponseTopicPartitionDivergingEpoch{Epoch: d.Epoch, EndOffset: d.EndOffset}
			enough = true
		}
		enough = enough || r.follower != nil
		// More lies beyond a limit or the segment's end, and waiting will not fetch it.
		enough = enough || got.Region.Len() > 0 && got.Next < f.readableEnd(r.bounds)
	}
	return enough || f.overQuota || total >= min(int(f.MinBytes), f.server.limits.FetchMaxBytes)
}

// readableEnd returns the offset up to which the consumer may read.
func (f *fetch) readableEnd(b fetchsession.Bounds) int64 {
	if f.IsolationLevel == readCommitted {
		return b.LastStable
	}
	return b.HighWatermark
}

// poll reads again at each change until there is enough, or the wait is over. The wait is the
// consumer's choice, so it does not count as work for the memory budget.
func (f *fetch) poll(ctx context.Context) {
	f.from.memory.Account().EndWork()
	defer f.from.memory.Account().BeginWork()
	changed := make(chan struct{}, 1)
	for _, partition := range f.partitions {
		defer partition.Notify(changed)()
	}
	timeout := time.NewTimer(millis(f.MaxWaitMillis))
	defer timeout.Stop()
	for !f.read() {
		select {
		case <-changed:
		case <-timeout.C:
			f.read() // a session may have to hear of a new start offset
			return
		case <-f.from.memory.Account().Yield(): // others need the memory
			return
		case <-ctx.Done():
			return
		}
	}
}

// addResults lists the results in resp. Within a session, that is only what the
// consumer does not already know. As in Kafka, unknown partitions come last.
func (f *fetch) addResults(resp *fetchResponse, incremental bool) {
	to := leaderHints{from: f.from}
	var unknown []*fetchResult
	resp.partitions = make([]*fetchResult, 0, len(f.results))
	for i := range f.results {
		r := &f.results[i]
		if incremental && !r.hasUpdate() {
			continue
		}
		if r.isUnknown() {
			unknown = append(unknown, r)
			continue
		}
		if f.Version >= 16 && (r.errorCode == kerr.NotLeaderForPartition.Code || r.errorCode == kerr.FencedLeaderEpoch.Code) {
			if id, epoch := to.leaderOf(f.server.Node.Metadata(), f.ref(r.Cursor)); epoch >= 0 {
				r.leader = &kmsg.FetchResponseTopicPartitionCurrentLeader{LeaderID: id, LeaderEpoch: epoch}
			}
		}
		f.sendBackToLeader(r)
		resp.partitions = append(resp.partitions, r)
	}
	resp.partitions = append(resp.partitions, unknown...)
	resp.leaders = to.brokers
}

// release closes the regions that no response has taken over.
func (f *fetch) release() {
	for i := range f.results {
		f.results[i].release()
	}
}

func (r *fetchResult) release() {
	r.records.Close()
	r.records = zerocopy.Region{}
	r.aborted = nil
}

func (r *fetchResult) fail(code int16) {
	r.errorCode = code
	r.bounds = fetchsession.UnknownBounds()
}

func (r *fetchResult) isUnknown() bool {
	return r.errorCode == kerr.UnknownTopicOrPartition.Code || r.errorCode == kerr.UnknownTopicID.Code
}

// hasUpdate reports whether an incremental response must include the result.
func (r *fetchResult) hasUpdate() bool {
	return r.errorCode != 0 || r.diverging != nil || r.follower != nil || r.HasUpdate(r.bounds, r.records.Len() > 0)
}
