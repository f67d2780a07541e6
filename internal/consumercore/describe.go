package consumercore

// State is how far a group is from its targets.
type State int8

// The states of a group.
const (
	Empty       State = iota // no members
	Assigning                // the targets are older than the group epoch
	Reconciling              // some member has yet to reach its target
	Stable
)

// State returns the group's state.
func (g *Group) State() State {
	switch {
	case len(g.members) == 0:
		return Empty
	case g.NeedsAssignment():
		return Assigning
	}
	for _, m := range g.members {
		if !g.isReconciled(m) {
			return Reconciling
		}
	}
	return Stable
}

// A Description is a copy of a group's state.
type Description struct {
	State              State
	Epoch, TargetEpoch int32
	Assignor           string
	Members            []Member // sorted by id
}

// A Member is one member in a [Description].
type Member struct {
	Identity
	Epoch   int32
	Topics  []string
	Pattern string
	// Assigned is what it may consume, and Revoking what it has yet to give up.
	Assigned, Revoking, Target []Partition
	// Classic says that it uses the classic protocol.
	Classic bool
}

// Describe returns the group's state and members.
func (g *Group) Describe(strategies []Strategy) Description {
	d := Description{State: g.State(), Epoch: g.epoch, TargetEpoch: g.targetEpoch, Assignor: g.Strategy(strategies).Name}
	for _, id := range g.MemberIDs() {
		m := g.members[id]
		d.Members = append(d.Members, Member{
			Identity: m.identity(),
			Epoch:    m.assignment.epoch,
			Topics:   append([]string{}, m.subscription.topics...),
			Pattern:  m.subscription.pattern,
			Assigned: withoutEpochs(m.assignment.assigned),
			Revoking: withoutEpochs(m.assignment.revoking),
			Target:   append([]Partition{}, m.target...),
			Classic:  m.subscription.classic != nil,
		})
	}
	return d
}
