package sim

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/internal/sharepartitioncore"
	"github.com/brokerkit/brokerkit/internal/sharestatecore"
)

// hasShareGroup gives one seed in six a share group. It takes the place of the other groups, and its
// coordinator takes their journal.
func hasShareGroup(seed uint64) bool { return seed%6 == 2 }

// shareGroup is a run's share group. Its membership is not simulated: every member consumes every
// partition.
type shareGroup struct {
	w             *world
	options       sharepartitioncore.Options
	pruneInterval time.Duration
	oracles       []*shareOracle // by partition
	members       int
	stopped       bool
}

// allowShareGroup changes the scenario for a run that has one.
func (w *world) allowShareGroup() {
	// A journal that loses records promises nothing.
	w.lazy = false
	// A delivery takes several messages and syncs in a row.
	w.faultGap *= 2
	w.loss /= 2
	w.slowSyncs /= 4
}

func newShareGroup(w *world) *shareGroup {
	g := &shareGroup{w: w, pruneInterval: pick(w, 300*time.Millisecond, 2*time.Second)}
	g.options = sharepartitioncore.Options{
		LockDuration: pick(w, 300*time.Millisecond, time.Second), DeliveryLimit: pick[int16](w, 2, 3, 5),
		MaxInFlight: pick[int64](w, 4, 100), Renew: true, DeadLetters: w.chance(0.5),
	}
	for _, o := range w.oracles[:w.journal.partition] {
		g.oracles = append(g.oracles, newShareOracle(g, o))
	}
	return g
}

func (g *shareGroup) start() {
	w := g.w
	w.tracef("the share group has %+v", g.options)
	for _, o := range g.oracles {
		admin := newClient(w, pick(w, w.machines...).id)
		g.initialize(&admin, o)
		for range pick(w, 2, 2, 3) {
			g.startMember(o)
		}
	}
	w.faults = append(w.faults, g.deposeUnawares)
}

// deposeUnawares replaces a partition's leader, which does not hear of it and may still reach its
// members and the share coordinator. Independent faults seldom do all that.
func (g *shareGroup) deposeUnawares() {
	w := g.w
	leader := pick(w, g.oracles...).log.leader()
	if leader == nil || leader.p.controller == brokerkit.NoBroker {
		return
	}
	id, until := leader.p.id, w.clock+w.upTo(3*time.Second)
	w.note("share leader deposed", "broker %d until %v", id, until)
	w.network[storeID][id] = until
	w.network[leader.p.controller][id] = until
	w.store.close(w.store.sessions[id])
}

// initialize stands in for the group's coordinator. It repeats its request now and then, which must
// change nothing, and sometimes resets the partition to the start of its log.
func (g *shareGroup) initialize(admin *client, o *shareOracle) {
	w := g.w
	if g.stopped {
		return
	}
	req := sharestatecore.InitializeRequest{Key: o.key, StateEpoch: o.wantedEpoch, StartOffset: sharestatecore.NoOffset}
	again := func() { g.initialize(admin, o) }
	askCoordinator(admin, w.journal, 2*commitTimeout, initializeShareState(req), func(_ shareStateResult, err error) {
		if err != nil {
			w.failf("%s cannot be initialized: %w", o.key, err)
		}
		o.confirmedEpoch = req.StateEpoch
		admin.then(w.upTo(faultPhase/3), func() {
			if !w.faultsOff && w.chance(0.1) {
				w.note("share partition reset", "%s", o.log)
				o.wantedEpoch++
			}
			again()
		})
	}, again)
}

// A shareMember consumes one partition.
type shareMember struct {
	client
	group *shareGroup
	name  string
	from  *shareOracle
}

func (g *shareGroup) startMember(from *shareOracle) {
	g.members++
	m := &shareMember{client: newClient(g.w, pick(g.w, g.w.machines...).id), group: g, name: fmt.Sprint("worker-", g.members), from: from}
	m.fetch(nil)
}

// fetch sends acknowledgements once, as clients do, and asks for more records.
func (m *shareMember) fetch(acks []sharepartitioncore.Ack) {
	w := m.w
	if m.group.stopped {
		return
	}
	req := shareRequest{
		Request: sharepartitioncore.Request{Member: m.name, MaxRecords: pick[int64](w, 1, 3, 20), Strict: w.chance(0.3)},
		acks:    acks, leaving: !w.faultsOff && w.chance(0.02),
	}
	serve := func(p *process, reply func([]sharepartitioncore.Acquired, error)) {
		p.serveShareFetch(m.from.log, req, reply)
	}
	askLeader(&m.client, m.from.log, shareWriteWait+requestTimeout, serve, func(acquired []sharepartitioncore.Acquired, _ error) {
		acquired = append(renewed(acks), acquired...)
		pause := w.upTo(20 * time.Millisecond)
		switch {
		case len(acquired) == 0:
			pause = w.upTo(2 * longPoll)
			if w.chance(0.3) { // it refreshes its metadata
				m.leaders[m.from.log.partition] = brokerkit.NoBroker
			}
		case !w.faultsOff && w.chance(0.1):
			pause = w.upTo(2 * m.group.options.LockDuration)
		}
		m.then(pause, func() { m.fetch(m.decide(acquired)) })
	}, func() { m.fetch(nil) })
}

// renewed returns the offsets that a member still has to decide on.
func renewed(acks []sharepartitioncore.Ack) (held []sharepartitioncore.Acquired) {
	for _, a := range acks {
		if a.Types[0] == sharepartitioncore.Renew {
			held = append(held, sharepartitioncore.Acquired{First: a.First, Last: a.Last})
		}
	}
	return held
}

// decide returns an acknowledgement for most of the offsets. Once the faults are over it accepts them all.
func (m *shareMember) decide(held []sharepartitioncore.Acquired) (acks []sharepartitioncore.Ack) {
	const accept, release, reject, renew = sharepartitioncore.Accept, sharepartitioncore.Release, sharepartitioncore.Reject, sharepartitioncore.Renew
	w := m.w
	slices.SortFunc(held, func(a, b sharepartitioncore.Acquired) int { return cmp.Compare(a.First, b.First) })
	next := int64(0)
	for _, a := range held {
		for offset := max(a.First, next); offset <= a.Last; offset++ {
			next = offset + 1
			switch {
			case w.faultsOff:
				acks = append(acks, sharepartitioncore.Ack{First: offset, Last: offset, Types: []int8{accept}})
			case w.chance(0.95):
				decision := pick(w, accept, accept, accept, accept, accept, release, release, reject, renew)
				acks = append(acks, sharepartitioncore.Ack{First: offset, Last: offset, Types: []int8{decision}})
			}
		}
	}
	return acks
}

// caughtUp returns an error until the stored state of a partition has reached the end of its log.
func (g *shareGroup) caughtUp(o *partitionOracle) error {
	w := g.w
	if o.isJournal() {
		return w.inSync(o)
	}
	if err := w.replicasMatch(o); err != nil {
		return err
	}
	c := w.journal.leader().loadedCoordinator()
	if c == nil || !c.leads() {
		return errors.New("it has no share coordinator")
	}
	oracle := g.oracles[o.partition]
	state, _ := c.shares.Peek(oracle.key)
	s, end := o.leader().share, o.leader().log.EndOffset()
	atEnd := s != nil && s.active() && s.core != nil && s.stateEpoch == oracle.wantedEpoch && s.core.StartOffset() == end
	// A leader that has nothing more to write does not replace what the journal has lost.
	stored := state.StartOffset == end || len(w.journal.histories) > 1
	if !atEnd || !stored {
		return fmt.Errorf("its share group has %+v, and its log ends at %d", state, end)
	}
	return nil
}

// finish ends the run once the members have consumed everything, and the cluster is at rest.
func (g *shareGroup) finish(deadline time.Duration) {
	w := g.w
	w.await(deadline, g.caughtUp, func() {
		for _, o := range g.oracles {
			o.judge()
		}
		g.stopped = true
		w.await(deadline, w.replicasMatch, func() { w.finished = true })
	})
}
