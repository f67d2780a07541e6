package sim

import (
	"errors"
	"slices"
	"time"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/internal/coordinatorcore"
	"github.com/brokerkit/brokerkit/internal/shard"
)

const (
	// shares is how many partitions a group divides.
	shares = 4

	memberSession    = 1500 * time.Millisecond
	rebalanceTimeout = 1200 * time.Millisecond
	commitTimeout    = 500 * time.Millisecond
	// workEvery is the longest pause between a member's heartbeats and commits.
	workEvery = 400 * time.Millisecond
)

// member is one run of a consumer. It has one request out at a time.
type member struct {
	coordinatorcore.Membership
	w    *world
	seat *seat
	// coordinator is the broker that it asks, until that fails it.
	coordinator brokerkit.BrokerID
	// round counts its steps. What was meant for an earlier one is dropped.
	round        int
	stalledUntil time.Duration
	dead         bool

	protocols []coordinatorcore.Protocol
	// owned is its share, and nil during a rebalance.
	owned []byte
	// ownedIn is the journal's era in which it was given that.
	ownedIn *era
}

// then takes a next step after a pause, or after a stall.
func (m *member) then(pause time.Duration, step func()) {
	round := m.round
	m.w.after(pause, func() {
		switch {
		case m.dead || m.round != round:
		case m.stalledUntil > m.w.clock:
			m.then(m.stalledUntil-m.w.clock, step)
		default:
			step()
		}
	})
}

// find asks some broker for the coordinator, and may get an old answer.
func (m *member) find() brokerkit.BrokerID {
	w := m.w
	if m.coordinator == brokerkit.NoBroker {
		m.coordinator = w.journal.state.Leader
		if p := pick(w, w.machines...).process; p != nil && p.replicas[w.journal.partition] != nil {
			m.coordinator = p.replicas[w.journal.partition].core.State().Leader
		}
	}
	return m.coordinator
}

// ask sends a request, and goes on with answered, or with retry if it must find the
// coordinator again.
func ask[T any](m *member, timeout time.Duration, req request[T], answered func(T, error), retry func()) {
	m.round++
	w, round, home, to := m.w, m.round, m.seat.home, m.find()
	giveUp := func() {
		m.coordinator = brokerkit.NoBroker
		retry()
	}
	if to == brokerkit.NoBroker || w.machine(to).process == nil {
		m.then(w.upTo(patience), giveUp)
		return
	}
	m.then(timeout, giveUp)
	reply := func(result T, err error) {
		w.carry(to, home, func() {
			if m.dead || m.round != round {
				return
			}
			m.round++
			if errors.Is(err, errNotCoordinator) || errors.Is(err, errLoading) || errors.Is(err, shard.ErrUnavailable) {
				m.then(w.upTo(patience), giveUp)
			} else {
				m.then(0, func() { answered(result, err) })
			}
		})
	}
	w.deliver(home, to, func(p *process) { serve(p, req, reply) })
}

// proceeds does what an error calls for, and reports whether there was none.
func (m *member) proceeds(err error) bool {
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
		RequireMemberID: m.seat.modern, CanSkipAssignment: m.seat.modern,
	}
	ask(m, rebalanceTimeout+patience, func(c *coordinator, reply func(coordinatorcore.JoinResult, error)) {
		c.shard.Join(req, func(result coordinatorcore.JoinResult, err error) {
			if err == nil {
				c.witness.joined(result.Membership)
			}
			reply(result, err)
		})
	}, func(result coordinatorcore.JoinResult, err error) {
		if errors.Is(err, coordinatorcore.ErrMemberIDRequired) {
			m.MemberID = result.MemberID
		}
		if m.proceeds(err) {
			m.Membership = result.Membership
			m.sync(result.Members)
		}
	}, m.join)
}

// sync sends a different plan each time, so that mixing two is noticed.
func (m *member) sync(led []coordinatorcore.Member) {
	req := coordinatorcore.SyncRequest{Membership: m.Membership}
	if len(led) > 0 {
		req.Plan = map[string][]byte{}
		for share := range byte(shares) {
			id := pick(m.w, led...).ID
			req.Plan[id] = append(req.Plan[id], share)
		}
	}
	type share struct {
		assignment []byte
		era        *era
	}
	ask(m, commitTimeout+patience, func(c *coordinator, reply func(share, error)) {
		c.shard.Sync(req, func(result coordinatorcore.SyncResult, err error) {
			if err == nil {
				c.witness.assigned(req.Membership, result.Assignment)
			}
			reply(share{result.Assignment, c.witness.era()}, err)
		})
	}, func(given share, err error) {
		if m.proceeds(err) {
			m.owned, m.ownedIn = append([]byte{}, given.assignment...), given.era
			m.fetch()
		}
	}, pick(m.w, m.join, func() { m.sync(led) }))
}

func (m *member) work() {
	switch w := m.w; {
	case len(m.owned) == 0 || w.resting || w.chance(0.4):
		m.heartbeat()
	case w.chance(0.2):
		m.fetch()
	default:
		m.commit()
	}
}

func (m *member) carryOn(err error) {
	if m.proceeds(err) {
		m.then(m.w.upTo(workEvery), m.work)
	}
}

func (m *member) heartbeat() {
	who := m.Membership
	ask(m, patience, func(c *coordinator, reply func(struct{}, error)) {
		reply(struct{}{}, c.shard.Heartbeat(who))
	}, func(_ struct{}, err error) { m.carryOn(err) }, m.work)
}

// commit leaves the offset to be chosen on arrival, so that a copy or a latecomer is a
// commit of its own, and offsets rise along the journal.
func (m *member) commit() {
	who, share := m.Membership, int32(pick(m.w, m.owned...))
	ask(m, commitTimeout+patience, func(c *coordinator, reply func([]error, error)) {
		o := coordinatorcore.Offset{TopicPartition: brokerkit.TopicPartition{Topic: topic, Partition: share}, Offset: c.witness.asked(who, share)}
		c.shard.Commit(who, []coordinatorcore.Offset{o}, func(errs []error, err error) {
			err = errors.Join(err, errors.Join(errs...))
			c.witness.answered(o.Offset, err)
			reply(errs, err)
		})
	}, func(_ []error, err error) { m.carryOn(err) }, m.work)
}

func (m *member) fetch() {
	ask(m, commitTimeout+patience, func(c *coordinator, reply func(stale, err error)) {
		check := c.witness.fetching(m.Group)
		c.shard.FetchOffsets(m.Group, nil, func(found []coordinatorcore.Offset, err error) {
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
		m.carryOn(err)
	}, m.work)
}

// leave does not wait for its answer.
func (m *member) leave() {
	who := m.Membership
	ask(m, patience, func(c *coordinator, reply func([]error, error)) {
		c.shard.Leave(who.Group, []coordinatorcore.Leaver{{MemberID: who.MemberID, InstanceID: who.InstanceID}}, func(errs []error, err error) {
			if err == nil && errs[0] == nil {
				c.witness.left(who)
			}
			reply(errs, err)
		})
	}, nil, nil)
	m.die()
}

// die ends the member. Another takes its seat after a while, unless one has already or
// the seat is gone.
func (m *member) die() {
	m.dead = true
	s := m.seat
	s.running = slices.DeleteFunc(s.running, func(other *member) bool { return other == m })
	m.w.after(m.w.spell(), func() {
		if len(s.running) == 0 && slices.Contains(m.w.seats, s) {
			s.fill()
		}
	})
}
