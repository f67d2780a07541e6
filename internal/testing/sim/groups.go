package sim

import (
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/internal/coordinatorcore"
)

// memberSlot is one deployment of a consumer. When its member dies, another is started, as by a
// supervisor.
type memberSlot struct {
	w *world
	// instance is empty unless its members are static.
	group, instance string
	// home is the broker whose network links its members use. Its crashes do not affect them.
	home brokerkit.BrokerID
	// modern members ask for a member id first (KIP-394), and can skip assignment as leaders
	// (KIP-814).
	modern bool
	// running has more than one member only until a static one is fenced.
	running []*member
}

func (w *world) startGroups() {
	for i, group := range w.groups {
		s := &memberSlot{w: w, group: string(group), home: pick(w, w.machines...).id, modern: w.chance(0.7)}
		if w.chance(0.4) {
			s.instance = "i" + strconv.Itoa(i)
		}
		w.memberSlots = append(w.memberSlots, s)
		s.startMember()
	}
	w.after(w.upTo(w.churnGap), w.churn)
}

func (s *memberSlot) startMember() {
	m := &member{client: newClient(s.w, s.home), slot: s, protocols: []coordinatorcore.Protocol{{Name: "p"}, {Name: "q"}}}
	m.Group, m.InstanceID = s.group, s.instance
	if s.w.chance(0.5) {
		slices.Reverse(m.protocols)
	}
	s.running = append(s.running, m)
	if s.w.consumers != nil {
		m.startConsumer()
		return
	}
	m.join()
}

// churn disturbs one member after another, as long as the faults last.
func (w *world) churn() {
	if w.faultsOff {
		return
	}
	w.after(w.upTo(w.churnGap), w.churn)
	s := pick(w, w.memberSlots...)
	if len(s.running) == 0 {
		return
	}
	switch m, n := s.running[0], w.rng.IntN(5); {
	case n == 0:
		w.note("member died", "%s", m.MemberID)
		m.die()
	case n == 1:
		w.note("member left", "%s", m.MemberID)
		m.leave()
	case n == 2:
		m.stalledUntil = w.clock + w.upTo(2*memberSession)
		w.note("member stalled", "%s until %v", m.MemberID, m.stalledUntil)
	case n == 3 && s.instance != "":
		w.note("member doubled", "%s", m.MemberID)
		s.startMember()
	case w.consumers != nil:
		w.consumers.growTopic()
	default:
		w.note("member changed", "%s", m.MemberID)
		m.protocols = []coordinatorcore.Protocol{{Name: "p", Metadata: []byte(w.newUUID())}, {Name: "q"}}
		m.join()
	}
}

// shrinkGroup sometimes removes a slot and kills its member. Nobody joins in its place, so only the
// expiry of its session can start the rebalance.
func (w *world) shrinkGroup() {
	if s := w.memberSlots[0]; w.chance(0.2) {
		w.note("seat removed", "from group %s", s.group)
		w.memberSlots = w.memberSlots[1:]
		for len(s.running) > 0 {
			s.running[0].die()
		}
	}
}

// groupsStable returns an error until every group is stable with just the members that run,
// has assigned every partition, and has had an offset above old acknowledged.
func (w *world) groupsStable(old int64) error {
	c := w.journal.leader().loadedCoordinator()
	if c == nil {
		return errors.New("it has no coordinator")
	}
	for _, group := range slices.Compact([]rune(w.groups)) {
		err := w.checkGroup(c, string(group))
		if err == nil && w.groupOracle.lastAcknowledged[string(group)] <= old {
			err = errors.New("it commits nothing")
		}
		if err != nil {
			return fmt.Errorf("group %c: %w", group, err)
		}
	}
	return nil
}

func (w *world) checkGroup(c *coordinator, group string) error {
	if w.consumers != nil {
		return w.consumers.checkGroup(c, group)
	}
	d, err := c.groups.Describe(group)
	if err == nil {
		err = w.checkClassicGroup(d)
	}
	if err != nil {
		return fmt.Errorf("it is %+v: %w", d, err)
	}
	return nil
}

func (w *world) checkClassicGroup(d coordinatorcore.Description) error {
	members, owned := 0, 0
	for _, s := range w.memberSlots {
		if s.group != d.Group {
			continue
		}
		if len(s.running) != 1 {
			return fmt.Errorf("a seat has %d members", len(s.running))
		}
		m := s.running[0]
		i := slices.IndexFunc(d.Members, func(in coordinatorcore.Member) bool { return in.ID == m.MemberID })
		if i < 0 || m.Generation != d.Generation || m.owned == nil {
			return fmt.Errorf("%+v is not at work in it", m.Membership)
		}
		// A journal that lost a plan uses its generation again, and a static member that
		// missed the rebalance cannot tell.
		planned := d.Members[i].Assignment
		if !slices.Equal(m.owned, planned) && m.ownedIn == w.journal.historyOf(w.journal.state.LeaderEpoch) {
			return fmt.Errorf("%s works on %v, and the plan gives it %v", m.MemberID, m.owned, planned)
		}
		members++
		owned += len(planned)
	}
	if d.State != coordinatorcore.Stable || members != len(d.Members) || owned != groupPartitions {
		return fmt.Errorf("%d members run, and own %d shares of %d", members, owned, groupPartitions)
	}
	return nil
}
