package sim

import (
	"fmt"
	"time"
)

// ownershipOracle checks who consumes and commits in a run with [consumerGroups]. It goes by what
// the members were told and when, and never reads a coordinator's state or its records.
//
//   - No two members consume one partition while both are entitled to their partitions.
//   - No commit takes effect once another member has learned that the partition is its own.
//
// That every partition is consumed in the end is for [consumerGroups.checkGroup].
type ownershipOracle struct {
	w       *world
	answers int
	// latest has the newest grant of each partition that a member has received.
	latest map[groupPartition]grant
}

type groupPartition struct {
	history   *history
	group     string
	partition int32
}

// A grant is an answer that told a member that a partition is assigned to it.
type grant struct {
	to     *consumer
	answer int
	epoch  int32 // of the coordinator
}

// An answer is the oracle's note on a coordinator's reply.
type answer struct {
	// number is the order in which coordinators gave their answers.
	number  int
	epoch   int32 // of the coordinator
	history *history
	sentAt  time.Duration // of the request
}

// entitlement is what the oracle knows of one member.
type entitlement struct {
	// history is the journal's when the member was last answered.
	history *history
	// entitledUntil is the earliest time at which a coordinator may remove the member: the shorter
	// of its timeouts after it sent the last request whose answer asked nothing of it.
	entitledUntil time.Duration
	// replaced is set once another process may have taken its instance id.
	replaced bool
	// grants has the number of the last answer that assigned it each partition.
	grants [maxGroupPartitions]int
}

func newOwnershipOracle(w *world) *ownershipOracle {
	return &ownershipOracle{w: w, latest: map[groupPartition]grant{}}
}

func (o *ownershipOracle) newAnswer(by *coordinatorOracle, sentAt time.Duration) answer {
	o.answers++
	return answer{o.answers, by.epoch, by.history(), sentAt}
}

func (m *consumer) isEntitled() bool { return m.w.clock < m.entitledUntil }

// joinArrived notes whom a join may replace. Only a member of the consumer protocol waits for
// another such to leave.
func (o *ownershipOracle) joinArrived(m *consumer) {
	for _, other := range m.slot.running {
		if other != m.member && m.InstanceID != "" && (m.kind != serverAssigned || other.consumer.kind != serverAssigned) {
			other.consumer.replaced = true
		}
	}
}

// accepted checks a member that has just acted on an answer.
func (o *ownershipOracle) accepted(m *consumer, a answer) {
	if m.consuming == m.assigned {
		m.entitledUntil = a.sentAt + min(memberSession, rebalanceTimeout)
	}
	for _, partition := range m.assigned.numbers() {
		m.grants[partition] = a.number
		key := groupPartition{a.history, m.Group, partition}
		if last := o.latest[key]; a.number > last.answer {
			if last.to != nil && last.to != m && !last.to.dead && last.to.isEntitled() {
				o.w.stats["partition handed over"]++
			}
			o.latest[key] = grant{m, a.number, a.epoch}
		}
	}
	for _, s := range o.w.memberSlots {
		for _, other := range s.running {
			o.checkPair(m, other.consumer)
		}
	}
}

func (o *ownershipOracle) checkPair(a, b *consumer) {
	shared := a.consuming & b.consuming
	switch {
	case a == b || a.Group != b.Group || shared == 0 || a.history != b.history:
	case a.isEntitled() && b.isEntitled() && !a.replaced && !b.replaced:
		o.w.failf("both %s and %s consume %v in group %s", a.MemberID, b.MemberID, shared, a.Group)
	default:
		o.w.note("removed member still consuming", "%s or %s", a.MemberID, b.MemberID)
	}
}

// commitSent returns the test of whether a commit must be refused by the time it arrives.
func (o *ownershipOracle) commitSent(m *consumer, partition int32) func(*coordinatorOracle) refusal {
	key := groupPartition{m.history, m.Group, partition}
	granted := m.grants[partition]
	return func(c *coordinatorOracle) refusal {
		last := o.latest[key]
		if c.history() != key.history || last.to == m || last.answer < granted {
			return refusal{}
		}
		o.w.stats["commit from a former owner"]++
		return refusal{fmt.Sprintf("%s had been given partition %d", last.to.MemberID, partition), last.epoch}
	}
}
