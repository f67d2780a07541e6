package sim

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/brokerkit/brokerkit/internal/sharepartitioncore"
	"github.com/brokerkit/brokerkit/internal/sharestatecore"
)

// shareOracle checks one share partition, within each state epoch:
//
//   - A record whose acceptance or rejection was confirmed is not delivered to a later request.
//   - A leader gives no record to a member while another's lock runs, and takes no other's
//     acknowledgement. Nor does it deliver to a request that came after its successor's delivery, or
//     after a reset.
//   - No count is above the limit. No two deliveries of a record have the same count, except that a
//     successor may repeat the last attempt.
//   - In the end each record was accepted, rejected, delivered with the count at the limit, or deleted
//     by retention. With a dead-letter topic, all that were given up are in it.
//
// Nothing is promised once the journal has lost a committed record. If only the partition has, the last
// rule still holds for the records that are left, but see [shareOracle.contested]. The oracle shares
// no logic with the cores.
type shareOracle struct {
	w     *world
	group *shareGroup
	log   *partitionOracle
	key   sharestatecore.Key
	// wantedEpoch is the last state epoch that was asked for, and confirmedEpoch the last that was confirmed.
	wantedEpoch, confirmedEpoch int32
	// newestLeader is the highest leader epoch that has delivered.
	newestLeader int32
	records      map[shareRecordID]*shareRecord
	// unverifiedEnd is the highest end of a state that a leader has loaded whose log lacks the epoch
	// that wrote it.
	unverifiedEnd int64
}

type shareRecordID struct {
	stateEpoch int32
	offset     int64
	record     int32
}

// shareRecord is what has become of one record in one state epoch.
type shareRecord struct {
	// deliveries has the count of each delivery.
	deliveries []int16
	// lastAttempts has each share partition that has delivered it with the count at the limit.
	lastAttempts []*sharePartition
	// accepted and rejected are set when a leader takes that from the member that holds the record.
	accepted, rejected bool
	// confirmed is set once a member has been told that either is stored.
	confirmed  bool
	deadLetter bool
}

type shareLock struct {
	member string
	until  time.Duration
	record *shareRecord
}

// A reservation is what a request is to be given, and what the oracle knew when it arrived.
type reservation struct {
	member  string
	records []reservedRecord
	// outdated is set if the share partition had been replaced.
	outdated bool
}

type reservedRecord struct {
	*shareRecord
	offset       int64
	count        int16
	wasConfirmed bool
}

func newShareOracle(g *shareGroup, log *partitionOracle) *shareOracle {
	return &shareOracle{
		w: g.w, group: g, log: log, key: sharestatecore.Key{Group: "jobs", TopicID: topicID, Partition: log.partition},
		wantedEpoch: 1, records: map[shareRecordID]*shareRecord{},
	}
}

func (o *shareOracle) failf(format string, args ...any) {
	if len(o.w.journal.histories) == 1 {
		o.w.failf("the share group on %s: %w", o.log, fmt.Errorf(format, args...))
	}
}

// failUnlessLostf is failf for a rule that holds only while the partition has all that was committed.
func (o *shareOracle) failUnlessLostf(format string, args ...any) {
	if len(o.log.histories) == 1 {
		o.failf(format, args...)
	}
}

func (o *shareOracle) recordAt(stateEpoch int32, l *log, offset int64) *shareRecord {
	id := shareRecordID{stateEpoch, offset, l.at(offset).id}
	if o.records[id] == nil {
		o.records[id] = &shareRecord{}
	}
	return o.records[id]
}

func (o *shareOracle) reserved(s *sharePartition, member string, acquired []sharepartitioncore.Acquired) reservation {
	r := reservation{member: member, outdated: s.leaderEpoch < o.newestLeader || s.stateEpoch < o.confirmedEpoch}
	for _, a := range acquired {
		for offset := a.First; offset <= a.Last; offset++ {
			rec := o.recordAt(s.stateEpoch, s.r.log, offset)
			r.records = append(r.records, reservedRecord{rec, offset, a.Deliveries, rec.confirmed})
		}
	}
	return r
}

func (o *shareOracle) delivered(s *sharePartition, r reservation) {
	w := o.w
	limit := o.group.options.DeliveryLimit
	o.newestLeader = max(o.newestLeader, s.leaderEpoch)
	for _, rec := range r.records {
		w.note("record delivered", "%s, offset %d, count %d, to %s by broker %d", o.log, rec.offset, rec.count, r.member, s.r.p.id)
		switch lock := s.locks[rec.offset]; {
		case rec.wasConfirmed:
			o.failUnlessLostf("offset %d is delivered after its acknowledgement was confirmed", rec.offset)
		case lock.until > w.clock:
			o.failf("offset %d is delivered to %s while %s holds it", rec.offset, r.member, lock.member)
		case r.outdated:
			o.failUnlessLostf("offset %d is delivered in leader epoch %d and state epoch %d, which had been replaced", rec.offset, s.leaderEpoch, s.stateEpoch)
		case rec.count > limit, rec.count < limit && slices.Contains(rec.deliveries, rec.count), slices.Contains(rec.lastAttempts, s):
			o.failUnlessLostf("offset %d is delivered with count %d after %v, under a limit of %d", rec.offset, rec.count, rec.deliveries, limit)
		}
		rec.deliveries = append(rec.deliveries, rec.count)
		if rec.count == limit {
			rec.lastAttempts = append(rec.lastAttempts, s)
		}
		s.locks[rec.offset] = shareLock{r.member, w.clock + o.group.options.LockDuration, rec.shareRecord}
	}
}

// acknowledged takes acknowledgements that a leader has not refused, and returns the records that they finish.
func (o *shareOracle) acknowledged(s *sharePartition, req shareRequest) (finished []*shareRecord) {
	o.w.tracef("broker %d takes %+v on %s", s.r.p.id, req, o.log)
	for _, a := range req.acks {
		lock, locked := s.locks[a.First]
		if lock.member != req.Member && lock.until > o.w.clock {
			o.failf("%s acknowledges offset %d while %s holds it", req.Member, a.First, lock.member)
		}
		if !locked || lock.member != req.Member {
			continue // it is below the start offset
		}
		delete(s.locks, a.First)
		switch a.Types[0] {
		case sharepartitioncore.Renew:
			lock.until = o.w.clock + o.group.options.LockDuration
			s.locks[a.First] = lock
		case sharepartitioncore.Accept:
			lock.record.accepted = true
			finished = append(finished, lock.record)
		case sharepartitioncore.Reject:
			lock.record.rejected = true
			finished = append(finished, lock.record)
		}
	}
	return finished
}

func (o *shareOracle) confirmed(finished []*shareRecord) {
	for _, rec := range finished {
		o.w.stats["acknowledgement confirmed"]++
		rec.confirmed = true
	}
}

func (o *shareOracle) left(s *sharePartition, member string) {
	maps.DeleteFunc(s.locks, func(_ int64, lock shareLock) bool { return lock.member == member })
}

func (o *shareOracle) deadLettered(s *sharePartition, letters []sharepartitioncore.DeadLetters) {
	for _, d := range letters {
		for offset := max(d.First, s.r.log.start); offset <= d.Last; offset++ {
			o.w.note("dead letter", "%s, offset %d", o.log, offset)
			o.recordAt(s.stateEpoch, s.r.log, offset).deadLetter = true
		}
	}
}

func (o *shareOracle) loaded(l *log, stored sharestatecore.State) {
	if !slices.ContainsFunc(l.records, func(rec record) bool { return rec.epoch == stored.WrittenEpoch }) {
		o.unverifiedEnd = max(o.unverifiedEnd, sharepartitioncore.StoredEnd(stored))
	}
}

// contested reports whether a record is from before the last loss, another was committed at its offset,
// and a leader could not tell which of them the state was about. It finds where its log parts from the
// state's by one epoch, which shows nothing if the log lacks that.
func (o *shareOracle) contested(offset int64, rec record) bool {
	last := o.log.histories[len(o.log.histories)-1]
	return offset < o.unverifiedEnd && rec.epoch < last.firstEpoch && slices.ContainsFunc(o.log.histories, func(h *history) bool {
		return offset < int64(len(h.committed)) && h.committed[offset].id != 0 && h.committed[offset].record != rec
	})
}

// judge checks what became of each record, once the group has reached the end of the log.
func (o *shareOracle) judge() {
	if len(o.w.journal.histories) > 1 {
		o.w.stats["share group not judged"]++
		return
	}
	l, options := o.log.leader().log, o.group.options
	for offset := max(l.start, o.log.retentionOffset); offset < l.EndOffset(); offset++ {
		switch rec := o.recordAt(o.wantedEpoch, l, offset); {
		case !deliverable(l.at(offset)) || rec.accepted:
		case len(rec.deliveries) == 0 && o.contested(offset, l.at(offset)):
			o.w.note("record of a diverged log skipped", "%s, offset %d", o.log, offset)
		case !rec.rejected && len(rec.lastAttempts) == 0:
			o.failf("offset %d was dropped: %+v", offset, *rec)
		case options.DeadLetters && !rec.deadLetter:
			o.failf("offset %d was given up, and is no dead letter: %+v", offset, *rec)
		}
	}
}
