package sim

import (
	"errors"
	"slices"
	"time"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/internal/coordinatorcore"
)

const (
	// groupPartitions is how many partitions a group divides.
	groupPartitions = 4

	memberSession    = 1500 * time.Millisecond
	rebalanceTimeout = 1200 * time.Millisecond
	commitTimeout    = 500 * time.Millisecond
	// maxWorkPause is the longest pause between a member's heartbeats and commits.
	maxWorkPause = 400 * time.Millisecond
)

// member is one run of a consumer.
type member struct {
	coordinatorcore.Membership
	client
	slot *memberSlot
	// consumer, unless nil, sends its requests and has its state in place of the fields below.
	consumer *consumer

	protocols []coordinatorcore.Protocol
	// owned is its assignment, one byte for each partition, and nil during a rebalance.
	owned []byte
	// ownedIn is the journal's history in which it was given that.
	ownedIn *history
}

// ask sends a request to the group coordinator.
func ask[T any](m *member, timeout time.Duration, req request[T], answered func(T, error), retry func()) {
	askCoordinator(&m.client, m.w.journal, timeout, req, answered, retry)
}

// handleError does what a client would after an error, and reports whether err was nil.
func (m *member) handleError(err error) bool {
	switch {
	case err == nil:
		return true
	case errors.Is(err, coordinatorcore.ErrFencedInstance):
		m.w.note("member fenced", "%s", m.MemberID)
		m.die()
		return false
	case errors.Is(err, coordinatorcore.ErrUnknownMember), errors.Is(err, coordinatorcore.ErrGroupNotFound):
		m.w.note("member unknown", "%s", m.MemberID)
		m.MemberID = ""
	case errors.Is(err, coordinatorcore.ErrIllegalGeneration):
		m.w.note("illegal generation", "%s in %d", m.MemberID, m.Generation)
	case errors.Is(err, coordinatorcore.ErrRebalancing), errors.Is(err, coordinatorcore.ErrMemberIDRequired):
	default:
		m.w.failf("member %s was told: %w", m.MemberID, err)
	}
	m.join()
	return false
}

func (m *member) join() {
	m.owned = nil
	req := coordinatorcore.JoinRequest{
		Group: m.Group, MemberID: m.MemberID, InstanceID: m.InstanceID, ClientID: "c",
		SessionTimeout: memberSession, RebalanceTimeout: rebalanceTimeout,
		ProtocolType: "workers", Protocols: m.protocols,
		RequireMemberID: m.slot.modern, CanSkipAssignment: m.slot.modern,
	}
	ask(m, rebalanceTimeout+requestTimeout, func(c *coordinator, reply func(coordinatorcore.JoinResult, error)) {
		c.groups.Join(req, func(result coordinatorcore.JoinResult, err error) {
			if err == nil {
				c.oracle.joined(result.Membership)
			}
			reply(result, err)
		})
	}, func(result coordinatorcore.JoinResult, err error) {
		if errors.Is(err, coordinatorcore.ErrMemberIDRequired) {
			m.MemberID = result.MemberID
		}
		if m.handleError(err) {
			m.Membership = result.Membership
			m.sync(result.Members)
		}
	}, m.join)
}

// sync sends a different plan each time, so that mixing two is noticed.
func (m *member) sync(members []coordinatorcore.Member) {
	req := coordinatorcore.SyncRequest{Membership: m.Membership}
	if len(members) > 0 {
		req.Plan = map[string][]byte{}
		for partition := range byte(groupPartitions) {
			id := pick(m.w, members...).ID
			req.Plan[id] = append(req.Plan[id], partition)
		}
	}
	type synced struct {
		assignment []byte
		history    *history
	}
	ask(m, commitTimeout+requestTimeout, func(c *coordinator, reply func(synced, error)) {
		c.groups.Sync(req, func(result coordinatorcore.SyncResult, err error) {
			if err == nil {
				c.oracle.assigned(req.Membership, result.Assignment)
			}
			reply(synced{result.Assignment, c.oracle.history()}, err)
		})
	}, func(given synced, err error) {
		if m.handleError(err) {
			m.owned = append([]byte{}, given.assignment...)
			m.ownedIn = given.history
			m.fetchOffsets()
		}
	}, pick(m.w, m.join, func() { m.sync(members) }))
}

func (m *member) work() {
	switch w := m.w; {
	case len(m.owned) == 0 || w.commitsPaused || w.chance(0.4):
		m.heartbeat()
	case w.chance(0.2):
		m.fetchOffsets()
	default:
		m.commit()
	}
}

func (m *member) continueWork(err error) {
	if m.handleError(err) {
		m.then(m.w.upTo(maxWorkPause), m.work)
	}
}

func (m *member) heartbeat() {
	who := m.Membership
	ask(m, requestTimeout, func(c *coordinator, reply func(struct{}, error)) {
		reply(struct{}{}, c.groups.Heartbeat(who))
	}, func(_ struct{}, err error) { m.continueWork(err) }, m.work)
}

func (m *member) commit() {
	who := m.Membership
	whyRefused := func(o *coordinatorOracle) refusal { return refusal{why: o.whyFenced(who)} }
	m.sendCommit(int32(pick(m.w, m.owned...)), whyRefused, m.continueWork, m.work)
}

// sendCommit lets the oracle choose the offset when the request arrives. A duplicate or delayed
// request is then a commit of its own, and offsets rise along the journal.
func (m *member) sendCommit(partition int32, whyRefused func(*coordinatorOracle) refusal, answered func(error), retry func()) {
	who := m.Membership
	ask(m, commitTimeout+requestTimeout, func(c *coordinator, reply func([]error, error)) {
		offset := c.oracle.commitReceived(who, partition, whyRefused(c.oracle))
		o := coordinatorcore.Offset{TopicPartition: brokerkit.TopicPartition{Topic: topic, Partition: partition}, Offset: offset}
		c.groups.Commit(who, []coordinatorcore.Offset{o}, func(errs []error, err error) {
			err = errors.Join(err, errors.Join(errs...))
			c.oracle.commitAnswered(o.Offset, err)
			reply(errs, err)
		})
	}, func(_ []error, err error) { answered(err) }, retry)
}

func (m *member) fetchOffsets() { m.askForOffsets(m.continueWork, m.work) }

func (m *member) askForOffsets(answered func(error), retry func()) {
	ask(m, commitTimeout+requestTimeout, func(c *coordinator, reply func(stale, err error)) {
		check := c.oracle.fetchReceived(m.Group)
		c.groups.FetchOffsets(m.Group, nil, func(found []coordinatorcore.Offset, err error) {
			var stale error
			if err == nil {
				stale = check(found)
			}
			reply(stale, err)
		})
	}, func(stale, err error) {
		if stale != nil {
			m.w.failf("a member was told that %w", stale)
		}
		answered(err)
	}, retry)
}

// leave does not wait for its answer.
func (m *member) leave() {
	if m.consumer != nil {
		m.consumer.leave()
		return
	}
	who := m.Membership
	ask(m, requestTimeout, func(c *coordinator, reply func([]error, error)) {
		c.groups.Leave(who.Group, []coordinatorcore.Leaver{{MemberID: who.MemberID, InstanceID: who.InstanceID}}, func(errs []error, err error) {
			if err == nil && errs[0] == nil {
				c.oracle.left(who)
			}
			reply(errs, err)
		})
	}, nil, nil)
	m.die()
}

// die ends the member. Another takes its slot after a while, unless one has already or
// the slot is gone.
func (m *member) die() {
	m.dead = true
	s := m.slot
	s.running = slices.DeleteFunc(s.running, func(other *member) bool { return other == m })
	m.w.after(m.w.faultDuration(), func() {
		if len(s.running) == 0 && slices.Contains(m.w.memberSlots, s) {
			s.startMember()
		}
	})
}
