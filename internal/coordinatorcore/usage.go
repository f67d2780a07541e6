package coordinatorcore

import "maps"

// Usage is what groups hold in memory.
type Usage struct {
	// Members includes the ids that have been given out and not yet used.
	Groups, Members, Offsets int64
	// Bytes is an estimate, which errs high.
	Bytes int64
}

// Plus returns the sum of u and v.
func (u Usage) Plus(v Usage) Usage {
	return Usage{u.Groups + v.Groups, u.Members + v.Members, u.Offsets + v.Offsets, u.Bytes + v.Bytes}
}

// Minus returns u without v.
func (u Usage) Minus(v Usage) Usage {
	return Usage{u.Groups - v.Groups, u.Members - v.Members, u.Offsets - v.Offsets, u.Bytes - v.Bytes}
}

// Held returns what the shard's groups hold.
func (s *Shard) Held() Usage { return s.held }

// What each thing takes besides its strings: its struct, its timer and its slots in maps.
const (
	groupBytes        = 1536
	memberBytes       = 640
	storedMemberBytes = 160
	invitationBytes   = 224
	protocolBytes     = 112
	topicBytes        = 64
	offsetBytes       = 176
)

// A member and an offset's metadata count for at least this much. So the usual ones can
// change freely however full the coordinator is, since they add nothing.
const (
	leastMemberBytes   = 2048
	leastMetadataBytes = 64
)

func groupUsage(id string) Usage { return Usage{Groups: 1, Bytes: groupBytes + int64(len(id))} }

func invitation(id string) Usage { return Usage{Members: 1, Bytes: invitationBytes + int64(len(id))} }

func offsetUsage(topic, metadata string) Usage {
	return Usage{Offsets: 1, Bytes: offsetBytes + int64(len(topic)+max(len(metadata), leastMetadataBytes))}
}

func memberCost(who Member, protocols []Protocol) int64 {
	n := memberBytes + who.size()
	for _, p := range protocols {
		n += protocolBytes + int64(len(p.Name)+len(p.Metadata))
	}
	return max(n, leastMemberBytes)
}

func (m *member) costWith(assignment []byte) int64 {
	who := m.identity()
	who.Assignment = assignment
	return memberCost(who, m.protocols)
}

func (m Member) size() int64 {
	return int64(len(m.ID) + len(m.InstanceID) + len(m.ClientID) + len(m.ClientHost) + len(m.Metadata) + len(m.Assignment))
}

// cost counts again what the snapshot shares with members, because it can outlive them.
func (sn *snapshot) cost() int64 {
	if sn == nil {
		return 0
	}
	n := int64(len(sn.protocolType) + len(sn.protocol) + len(sn.leader))
	for _, m := range sn.members {
		n += storedMemberBytes + m.size()
	}
	return n
}

func topicsCost(topics map[string]bool) (n int64) {
	for name := range topics {
		n += topicBytes + int64(len(name))
	}
	return n
}

func (g *group) reprice() {
	price := groupUsage(g.id).Bytes + int64(len(g.protocolType)+len(g.protocol)) + g.topicBytes + g.storedBytes
	g.held.Bytes += price - g.price
	g.price = price
}

func (g *group) repriceMember(m *member) {
	price := m.costWith(m.assignment)
	g.held.Bytes += price - m.price
	m.price = price
}

// deleted notes that entries have left the group's maps. A map never shrinks, so they
// are made anew once more have left than remain.
func (g *group) deleted(n int) {
	g.deletions += n
	if g.deletions > minRepackDeletions+len(g.members)+len(g.invited)+len(g.support) {
		g.deletions = 0
		g.members = repack(g.members)
		g.static = repack(g.static)
		g.invited = repack(g.invited)
		g.support = repack(g.support)
	}
}

// minRepackDeletions keeps small maps from being copied after every few deletions.
const minRepackDeletions = 8

// repack copies a map to free the room of its deleted entries, since a Go map never shrinks.
func repack[K comparable, V any](m map[K]V) map[K]V { return maps.Collect(maps.All(m)) }
