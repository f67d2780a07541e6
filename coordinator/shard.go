package coordinator

import (
	"maps"
	"slices"
	"time"
)

// A shard is the groups of one partition, and the rules that they follow.
//
// Its driver handles one event at a time: it sets now, calls one method, and
// then passes what nextWrite returns to the journal until nothing is left.
// Every reply is a function, called exactly once, during that event or a later
// one. A reply must not call the shard.
type shard struct {
	opts    Options
	newUUID func() string
	now     time.Time

	groups map[string]*group
	timers timers
	sweep  timer // removes what has expired
	writes writes
	// notes tells of rebalances. The driver logs and clears it.
	notes []note
}

// A note says why a group changed state.
type note struct {
	Summary
	members int
	reason  string
}

// newShard returns a shard that is ready for replay and then start.
func newShard(opts Options, newUUID func() string) *shard {
	s := &shard{opts: opts, newUUID: newUUID, groups: make(map[string]*group)}
	s.sweep.fire = s.removeExpired
	s.writes.timeout.fire = s.timeOutWaiters
	return s
}

// start ends the replay. Each member gets a whole session in which to find us.
func (s *shard) start() {
	for _, g := range s.sortedGroups() {
		s.restore(g)
	}
	s.after(&s.sweep, s.opts.RetentionCheckInterval)
}

// abandon fails every request that is waiting. The shard is then of no more use.
func (s *shard) abandon(err error) {
	for _, g := range s.sortedGroups() {
		for _, m := range g.sortedMembers() {
			g.answerJoin(m, JoinResult{}, err)
			m.answerSync(SyncResult{}, err)
		}
	}
	for _, w := range s.writes.waiters {
		w.done(err)
	}
}

// nextDeadline returns when tick next has something to do.
func (s *shard) nextDeadline() (time.Time, bool) {
	if t := s.timers.earliest(); t != nil {
		return t.at, true
	}
	return time.Time{}, false
}

// tick fires one timer that is due, and reports whether there was one.
func (s *shard) tick() bool {
	t := s.timers.earliest()
	if t == nil || t.at.After(s.now) {
		return false
	}
	s.timers.stop(t)
	t.fire()
	return true
}

func (s *shard) after(t *timer, d time.Duration) { s.timers.set(t, s.now.Add(d)) }

// ensureGroup returns the group, which it creates empty if need be.
func (s *shard) ensureGroup(id string) *group {
	g := s.groups[id]
	if g == nil {
		g = newGroup(id)
		g.phase.fire = func() { s.phaseTimedOut(g) }
		s.groups[id] = g
	}
	return g
}

func (s *shard) sortedGroups() []*group {
	groups := make([]*group, 0, len(s.groups))
	for _, id := range slices.Sorted(maps.Keys(s.groups)) {
		groups = append(groups, s.groups[id])
	}
	return groups
}

// enter moves g to another state.
func (s *shard) enter(g *group, state State, reason string) {
	g.state, g.since = state, s.now
	s.notes = append(s.notes, note{g.summary(), len(g.members), reason})
}

func (s *shard) list() []Summary {
	summaries := make([]Summary, 0, len(s.groups))
	for _, g := range s.sortedGroups() {
		summaries = append(summaries, g.summary())
	}
	return summaries
}

func (s *shard) describe(id string) (Description, error) {
	g := s.groups[id]
	if g == nil {
		return Description{}, ErrGroupNotFound
	}
	d := Description{Summary: g.summary()}
	if g.state == Stable {
		d.Protocol, d.Leader = g.protocol, g.leader.id
	}
	for _, m := range g.sortedMembers() {
		about := m.identity()
		if g.state == Stable {
			about.Metadata = slices.Clone(m.metadata(g.protocol))
		}
		if g.state != CompletingRebalance || !g.planned { // else the journal has yet to commit it
			about.Assignment = slices.Clone(m.assignment)
		}
		d.Members = append(d.Members, about)
	}
	return d, nil
}
