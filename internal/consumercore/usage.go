package consumercore

// These estimate the memory of each thing apart from its strings: its structs, its timers and its
// entries in maps.
const (
	memberBytes   = 768
	patternBytes  = 192
	nameBytes     = 64
	protocolBytes = 112
	// A classic member's protocols count for at least this. They change with what it owns, and
	// one of ordinary size can therefore join again when the limits are reached.
	minClassicBytes = 1280
	// This covers a partition in a target, in an assignment and among the owners. So once a
	// target has been admitted, reaching it adds nothing.
	partitionBytes = 112
)

// Bytes returns an estimate of the memory of the group's members and patterns, which errs high.
func (g *Group) Bytes() int64 { return g.bytes }

// Growth returns what the changes of one event would add to [Group.Len] and [Group.Bytes].
func (g *Group) Growth(changes []Change) (members int, bytes int64) {
	changed := make(map[string]*member)
	for i := range changes {
		c := &changes[i]
		if c.kind == patternKey {
			bytes += EstimateNamesBytes(c.topics) - EstimateNamesBytes(g.topicsMatching(c.name))
		}
		if c.subscription != nil && c.subscription.pattern != "" && g.patterns[c.subscription.pattern] == nil {
			bytes += estimatePatternBytes(c.subscription.pattern)
		}
		id, ok := c.Member()
		if !ok {
			continue
		}
		if changed[id] == nil {
			changed[id] = newMember(id)
			if m := g.members[id]; m != nil {
				*changed[id] = *m
				members--
				bytes -= m.estimateBytes()
			}
		}
		changed[id].apply(c)
	}
	for _, m := range changed {
		if m.hasRecords() {
			members++
			bytes += m.estimateBytes()
		}
	}
	return members, bytes
}

func (m *member) estimateBytes() int64 {
	if !m.hasRecords() {
		return 0
	}
	sub, a := m.subscription, m.assignment
	text := len(m.id) + len(sub.instanceID) + len(sub.rack) + len(sub.clientID) + len(sub.clientHost) +
		len(sub.pattern) + len(sub.assignor)
	partitions := max(len(m.target), len(a.assigned)+len(a.revoking))
	return memberBytes + int64(text) + sub.topicsBytes + sub.classic.estimateBytes() + int64(partitions)*partitionBytes
}

// estimateBytes is zero for nil.
func (c *classicMetadata) estimateBytes() int64 {
	if c == nil {
		return 0
	}
	var n int64
	for _, p := range c.protocols {
		n += protocolBytes + int64(len(p.Name)+len(p.Metadata))
	}
	return max(n, minClassicBytes)
}

func estimatePatternBytes(text string) int64 { return patternBytes + int64(len(text)) }

// EstimateNamesBytes returns the memory of a list of topics, with their entries in a map.
func EstimateNamesBytes(names []string) (n int64) {
	for _, name := range names {
		n += nameBytes + int64(len(name))
	}
	return n
}
