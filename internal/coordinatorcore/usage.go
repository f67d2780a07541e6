package coordinatorcore

import "maps"

// Usage is what groups hold in memory.
type Usage struct {
	// Members includes pending member ids.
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

// Usage returns what the shard's groups hold.
func (s *Shard) Usage() Usage { return s.usage }

// These estimate the memory of each thing apart from its strings: its struct, its timer and
// its entries in maps.
const (
	groupBytes         = 1536
	memberBytes        = 640
	storedMemberBytes  = 160
	pendingMemberBytes = 224
	protocolBytes      = 112
	topicBytes         = 64
	offsetBytes        = 176
	// This covers the entries for the transaction too, as if each had a single offset.
	pendingOffsetBytes = 1024
)

// A member, and an offset's metadata, count for at least this many bytes. One of ordinary size
// can therefore change without adding to the usage, and is not refused when the limits are reached.
const (
	minMemberBytes   = 2048
	minMetadataBytes = 64
)

func groupUsage(id string) Usage { return Usage{Groups: 1, Bytes: groupBytes + int64(len(id))} }

func pendingMemberUsage(id string) Usage {
	return Usage{Members: 1, Bytes: pendingMemberBytes + int64(len(id))}
}

func offsetUsage(topic, metadata string) Usage {
	return Usage{Offsets: 1, Bytes: offsetBytes + int64(len(topic)+max(len(metadata), minMetadataBytes))}
}

func pendingOffsetUsage(topic, metadata string) Usage {
	return offsetUsage(topic, metadata).Plus(Usage{Bytes: pendingOffsetBytes - offsetBytes})
}

func estimateMemberBytes(who Member, protocols []Protocol) int64 {
	n := memberBytes + who.size()
	for _, p := range protocols {
		n += protocolBytes + int64(len(p.Name)+len(p.Metadata))
	}
	return max(n, minMemberBytes)
}

func (m *member) estimateBytesWith(assignment []byte) int64 {
	who := m.identity()
	who.Assignment = assignment
	return estimateMemberBytes(who, m.protocols)
}

func (m Member) size() int64 {
	return int64(len(m.ID) + len(m.InstanceID) + len(m.ClientID) + len(m.ClientHost) + len(m.Metadata) + len(m.Assignment))
}

// estimateBytes also counts the memory that the snapshot shares with members, because it can
// outlive them.
func (sn *snapshot) estimateBytes() int64 {
	if sn == nil {
		return 0
	}
	n := int64(len(sn.protocolType) + len(sn.protocol) + len(sn.leader))
	for _, m := range sn.members {
		n += storedMemberBytes + m.size()
	}
	return n
}

func estimateTopicsBytes(topics map[string]bool) (n int64) {
	for name := range topics {
		n += topicBytes + int64(len(name))
	}
	return n
}

// recountBytes updates the shard's usage after a change to the group's own fields.
func (g *group) recountBytes() {
	bytes := groupUsage(g.id).Bytes + int64(len(g.protocolType)+len(g.protocol)) + g.topicsBytes + g.storedBytes
	g.shardUsage.Bytes += bytes - g.countedBytes
	g.countedBytes = bytes
}

// recountMemberBytes updates the shard's usage after a change to m.
func (g *group) recountMemberBytes(m *member) {
	bytes := m.estimateBytesWith(m.assignment)
	g.shardUsage.Bytes += bytes - m.countedBytes
	m.countedBytes = bytes
}

// countDeletions records that n entries were deleted from the group's maps, and repacks them once
// more have been deleted than remain.
func (g *group) countDeletions(n int) {
	g.deletions += n
	if g.deletions > minRepackDeletions+len(g.members)+len(g.pendingMembers)+len(g.protocolCounts) {
		g.deletions = 0
		g.members = repack(g.members)
		g.staticMembers = repack(g.staticMembers)
		g.pendingMembers = repack(g.pendingMembers)
		g.protocolCounts = repack(g.protocolCounts)
	}
}

// minRepackDeletions keeps small maps from being copied after every few deletions.
const minRepackDeletions = 8

// repack copies a map to free the room of its deleted entries, since a Go map never shrinks.
func repack[K comparable, V any](m map[K]V) map[K]V { return maps.Collect(maps.All(m)) }
