package coordinatorcore

import (
	"maps"
	"slices"
	"time"

	"github.com/brokerkit/brokerkit/internal/shard"
	"github.com/brokerkit/brokerkit/log/record"
)

// A Shard is the groups of one partition, and the rules that they follow.
//
// Its driver handles one event at a time: it calls Begin and one other method, and then passes what
// NextWrite returns to the journal until nothing is left. Every reply is a function, called exactly
// once, during that event or a later one. A reply must not call the shard.
type Shard struct {
	*shard.Runtime[*group, change]
	opts    Options
	newUUID func() string

	groups         map[string]*group
	retentionTimer shard.Timer // deletes expired offsets and groups
	transitions    []Transition
	jobs           []*Job
	started        bool // whether the replay has ended

	shareJobs []*ShareJob
	// deletedShareEpoch is the highest state epoch of any share group that the shard has seen deleted.
	deletedShareEpoch int32

	transactions map[int64]*openTransaction // by producer id
	markers      *recentMarkers

	// aliasedKeys is filled by the replay and used up by Start. It is indexed by canonical key.
	aliasedKeys map[string]*aliasedKey

	// usage is what this shard holds. otherUsage is what the shards that share its limits hold.
	usage, otherUsage Usage
}

// A Transition reports that a group changed state, and why.
type Transition struct {
	Summary
	Members int
	Reason  string
}

// New returns a shard that is ready for replay and then Start.
func New(opts Options, newUUID func() string) *Shard {
	s := &Shard{
		opts:         opts.withDefaults(),
		newUUID:      newUUID,
		groups:       make(map[string]*group),
		transactions: make(map[int64]*openTransaction),
		markers:      new(recentMarkers),
		aliasedKeys:  make(map[string]*aliasedKey),
	}
	s.retentionTimer.Fire = s.removeExpired
	s.Runtime = shard.New(shard.Config[*group, change]{
		Encode:        func(g *group, c change) record.Record { return c.encode(g.id) },
		Apply:         s.apply,
		ApplyMarker:   s.applyMarker,
		CommitTimeout: s.opts.CommitTimeout,
	})
	return s
}

// Begin opens an event. It gives the time, and what the shards that share this one's
// limits hold.
func (s *Shard) Begin(now time.Time, otherUsage Usage) {
	s.Runtime.Begin(now)
	s.otherUsage = otherUsage
}

// TakeTransitions returns the changes of state since it was last called.
func (s *Shard) TakeTransitions() []Transition {
	transitions := s.transitions
	s.transitions = nil
	return transitions
}

// Start ends the replay. Each restored member gets a full session timeout in which to find its new
// coordinator.
func (s *Shard) Start() {
	s.started = true
	s.rewriteAliases()
	for _, g := range s.sortedGroups() {
		s.restoreGroup(g)
	}
	s.SetTimer(&s.retentionTimer, s.opts.RetentionCheckInterval)
}

// Abandon fails every request that is waiting. The shard must not be used afterwards.
func (s *Shard) Abandon(err error) {
	for _, g := range s.sortedGroups() {
		for _, m := range g.sortedMembers() {
			g.answerJoin(m, JoinResult{}, err)
			m.answerSync(SyncResult{}, err)
		}
		g.share.abandon(err)
	}
	s.Runtime.Abandon(err)
}

// ensureGroup returns the group, after creating an empty one if it does not exist.
func (s *Shard) ensureGroup(id string) *group {
	g := s.groups[id]
	if g == nil {
		g = newGroup(id, &s.usage)
		g.phaseTimer.Fire = func() { s.phaseTimedOut(g) }
		s.groups[id] = g
	}
	return g
}

// removeGroup removes from memory a group that has neither members nor offsets.
func (s *Shard) removeGroup(g *group) {
	s.removePendingMembers(g)
	delete(s.groups, g.id)
	s.usage.Groups--
	s.usage.Bytes -= g.countedBytes
}

func (s *Shard) sortedGroups() []*group {
	groups := make([]*group, 0, len(s.groups))
	for _, id := range slices.Sorted(maps.Keys(s.groups)) {
		groups = append(groups, s.groups[id])
	}
	return groups
}

// transitionTo moves g to another state.
func (s *Shard) transitionTo(g *group, state State, reason string) {
	g.state = state
	g.stateSince = s.Now()
	s.transitions = append(s.transitions, Transition{g.summary(), len(g.members), reason})
}

// List returns the groups, sorted by id.
func (s *Shard) List() []Summary {
	summaries := make([]Summary, 0, len(s.groups))
	for _, g := range s.sortedGroups() {
		summaries = append(summaries, g.summary())
	}
	return summaries
}

// Describe returns a classic group's state and members.
func (s *Shard) Describe(id string) (Description, error) {
	g := s.groups[id]
	if g == nil || g.consumer != nil || g.share != nil {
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
		planUncommitted := g.state == CompletingRebalance && g.hasPlan
		if !planUncommitted {
			about.Assignment = slices.Clone(m.assignment)
		}
		d.Members = append(d.Members, about)
	}
	return d, nil
}
