package sim

import (
	"errors"
	"time"

	"github.com/brokerkit/brokerkit/internal/consumercore"
	"github.com/brokerkit/brokerkit/internal/coordinatorcore"
)

type consumerKind string

const (
	serverAssigned consumerKind = "consumer protocol"
	eager          consumerKind = "eager"
	cooperative    consumerKind = "cooperative"
)

// errOtherHistory is the simulator's own answer to a member whose journal has lost committed
// records. Nothing is promised across such a loss, so the member gives up all and joins again.
var errOtherHistory = errors.New("the journal has begun another history")

// consumer is a member in a run with [consumerGroups]. Its generation is its member epoch.
// This file has what all kinds do, and the consumer protocol. consumer_classic.go has the rest.
type consumer struct {
	*member
	kind consumerKind
	// assigned is what it was last told to have. consuming also has what it has yet to give up.
	assigned, consuming partitionSet
	// reported is what its last heartbeat said it consumed. sendsAll is set after a failure.
	reported partitionSet
	sendsAll bool
	// leadsIn is the last generation in which a classic member was told that it leads, or zero.
	leadsIn int32
	// plannedPartitions is the topic's size when it last made a plan.
	plannedPartitions int32

	// sent and served number its requests, commits and fetches apart.
	sent, served int
	entitlement
}

func (m *member) startConsumer() {
	c := &consumer{member: m, kind: pick(m.w, serverAssigned, serverAssigned, eager, cooperative, cooperative)}
	m.consumer = c
	if c.kind == serverAssigned {
		c.MemberID = "m" + m.w.newUUID()
	}
	c.join()
}

// askInOrder is [ask] for the requests that say what a member owns. Neither protocol can tell when
// one of those is out of date, and both count on the connection to keep their order. So a request
// that is repeated or overtaken is dropped.
func askInOrder[T any](m *consumer, timeout time.Duration, req request[T], answered func(T, answer, error), retry func()) {
	type stamped struct {
		result T
		answer
	}
	m.sent++
	number, sentAt, history := m.sent, m.w.clock, m.history
	inOrder := func(c *coordinator, reply func(stamped, error)) {
		if history != nil && history != c.oracle.history() {
			reply(stamped{answer: answer{history: c.oracle.history()}}, errOtherHistory)
			return
		}
		req(c, func(result T, err error) {
			reply(stamped{result, m.w.consumers.oracle.newAnswer(c.oracle, sentAt)}, err)
		})
	}
	askLeader(&m.client, m.w.journal, timeout, func(p *process, reply func(stamped, error)) {
		if number > m.served {
			m.served = number
			serve(p, m.w.journal, inOrder, reply)
		}
	}, func(s stamped, err error) {
		m.history = s.history
		answered(s.result, s.answer, err)
	}, retry)
}

// handleError does what a client would after an error, and reports whether err was nil.
func (m *consumer) handleError(err error) bool {
	switch {
	case err == nil:
		return true
	case errors.Is(err, coordinatorcore.ErrFencedInstance), errors.Is(err, consumercore.ErrUnreleasedInstance):
		m.w.note("consumer fenced", "%s: %v", m.MemberID, err)
		m.die()
		return false
	case errors.Is(err, coordinatorcore.ErrGroupNotFound) && m.Generation != consumercore.JoinEpoch:
		m.w.note("consumer's group gone", "%s", m.MemberID)
		m.die()
		return false
	case errors.Is(err, coordinatorcore.ErrUnknownMember):
		m.w.note("consumer unknown", "%s", m.MemberID)
		m.giveUpAll()
		if m.kind != serverAssigned {
			m.MemberID = ""
		}
	case errors.Is(err, coordinatorcore.ErrIllegalGeneration), errors.Is(err, consumercore.ErrFencedEpoch), errors.Is(err, errOtherHistory):
		m.w.note("consumer's epoch refused", "%s: %v", m.MemberID, err)
		m.plannedPartitions = 0
		m.giveUpAll()
	case errors.Is(err, coordinatorcore.ErrRebalancing), errors.Is(err, coordinatorcore.ErrMemberIDRequired):
	default:
		m.w.failf("member %s was told: %w", m.MemberID, err)
	}
	m.join()
	return false
}

func (m *consumer) giveUpAll() { m.assigned, m.consuming = 0, 0 }

func (m *consumer) join() {
	if m.kind != serverAssigned {
		m.joinClassic()
		return
	}
	m.Generation = consumercore.JoinEpoch
	m.retryHeartbeat()
}

func (m *consumer) retryHeartbeat() {
	m.sendsAll = true
	m.heartbeat()
}

func (m *consumer) heartbeatRequest() coordinatorcore.ConsumerHeartbeatRequest {
	req := consumercore.Heartbeat{MemberID: m.MemberID, Epoch: m.Generation, InstanceID: m.InstanceID}
	if m.sendsAll {
		req.RebalanceTimeout, req.Topics = rebalanceTimeout, []string{topic}
	}
	if m.sendsAll || m.reported != m.consuming {
		req.Owned = []consumercore.Partition{}
		for _, n := range m.consuming.numbers() {
			req.Owned = append(req.Owned, consumercore.Partition{Topic: topicID, Number: n})
		}
	}
	return coordinatorcore.ConsumerHeartbeatRequest{Group: m.Group, Heartbeat: req}
}

func (m *consumer) heartbeat() {
	if m.kind != serverAssigned {
		m.heartbeatClassic()
		return
	}
	req := m.heartbeatRequest()
	m.reported, m.sendsAll = m.consuming, false
	askInOrder(m, commitTimeout+requestTimeout, func(c *coordinator, reply func(coordinatorcore.ConsumerHeartbeatResult, error)) {
		if req.Epoch == consumercore.JoinEpoch {
			m.w.consumers.oracle.joinArrived(m)
		}
		c.groups.ConsumerHeartbeat(req, reply)
	}, func(result coordinatorcore.ConsumerHeartbeatResult, a answer, err error) {
		if !m.handleError(err) {
			return
		}
		m.Generation = result.Epoch
		if result.Assigned != nil {
			m.assigned = 0
			for _, p := range result.Assigned {
				m.assigned |= setOf(p.Number)
			}
		}
		m.accept(a)
	}, m.retryHeartbeat)
}

// accept goes on after an answer that has given or confirmed the member's assignment.
func (m *consumer) accept(a answer) {
	if m.consuming != m.assigned {
		m.w.tracef("%s (%s) consumes %v and is assigned %v in epoch %d", m.MemberID, m.kind, m.consuming, m.assigned, m.Generation)
	}
	m.consuming |= m.assigned
	m.w.consumers.oracle.accepted(m, a)
	m.then(m.w.upTo(maxWorkPause), m.work)
}

// work is one turn between two heartbeats.
func (m *consumer) work() {
	w := m.w
	revoking := m.consuming != m.assigned
	switch {
	case revoking && !w.faultsOff && w.chance(0.3):
		w.note("slow revocation", "%s", m.MemberID)
		m.then(w.upTo(maxWorkPause), m.commitOrFetch)
	case revoking && m.kind == cooperative:
		m.consuming = m.assigned
		m.join()
	case revoking:
		m.consuming = m.assigned
		m.heartbeat()
	case m.hasOutdatedPlan():
		m.join()
	default:
		m.commitOrFetch()
	}
}

// commitOrFetch leaves it to the next heartbeat to deal with a refusal.
func (m *consumer) commitOrFetch() {
	partitions := m.consuming
	if m.kind != serverAssigned {
		partitions = m.assigned // a join may have been accepted without the rest, and then raised its generation
	}
	next := func(error) { m.heartbeat() }
	switch w := m.w; {
	case partitions == 0 || w.commitsPaused || w.chance(0.3):
		m.heartbeat()
	case w.chance(0.2):
		m.askForOffsets(next, m.heartbeat)
	case !w.faultsOff && w.chance(0.5):
		m.commitLate(pick(w, partitions.numbers()...))
		m.heartbeat()
	default:
		partition := pick(w, partitions.numbers()...)
		m.sendCommit(partition, w.consumers.oracle.commitSent(m, partition), next, m.heartbeat)
	}
}

// commitLate sends a commit over a slow connection of its own, so that heartbeats overtake it.
func (m *consumer) commitLate(partition int32) {
	w := m.w
	sender := &member{Membership: m.Membership, client: newClient(w, m.home)}
	whyRefused := w.consumers.oracle.commitSent(m, partition)
	w.after(w.upTo(2*memberSession), func() { sender.sendCommit(partition, whyRefused, func(error) {}, func() {}) })
}

// leave does not wait for its answer. A classic static member just stops.
func (m *consumer) leave() {
	req := m.heartbeatRequest()
	req.Epoch = consumercore.LeaveEpoch
	if m.InstanceID != "" {
		req.Epoch = consumercore.StaticLeaveEpoch
	}
	switch {
	case m.kind == serverAssigned:
		askInOrder(m, requestTimeout, func(c *coordinator, reply func(coordinatorcore.ConsumerHeartbeatResult, error)) {
			c.groups.ConsumerHeartbeat(req, reply)
		}, nil, nil)
	case m.InstanceID == "":
		askInOrder(m, requestTimeout, func(c *coordinator, reply func([]error, error)) {
			c.groups.Leave(req.Group, []coordinatorcore.Leaver{{MemberID: req.MemberID}}, reply)
		}, nil, nil)
	}
	m.die()
}
