package assignor

// A Plan is the outcome of a rebalance. The zero value is an empty plan, ready
// for [Plan.Add].
type Plan struct {
	// Members holds the shares by member id. The strategies of this package list
	// every member, even one that gets nothing.
	Members map[string]Share
}

// A Share is one member's part of a [Plan].
type Share struct {
	// Partitions is keyed by topic. The strategies of this package list
	// partitions in rising order, and no topic without any.
	Partitions map[string][]int32

	UserData []byte // for the strategy's [Observer] on that member
}

// Len returns the number of partitions in the share.
func (s Share) Len() int {
	n := 0
	for _, partitions := range s.Partitions {
		n += len(partitions)
	}
	return n
}

// Add appends partitions of a topic to a member's share.
func (p *Plan) Add(member, topic string, partitions ...int32) {
	if s := p.share(member); len(partitions) > 0 {
		s.Partitions[topic] = append(s.Partitions[topic], partitions...)
	}
}

// SetUserData sets the data that a member receives with its share.
func (p *Plan) SetUserData(member string, data []byte) {
	s := p.share(member)
	s.UserData = data
	p.Members[member] = s
}

// share returns a member's share, which it creates if need be.
func (p *Plan) share(member string) Share {
	s := p.Members[member]
	if s.Partitions == nil {
		if p.Members == nil {
			p.Members = make(map[string]Share)
		}
		s.Partitions = make(map[string][]int32)
		p.Members[member] = s
	}
	return s
}
