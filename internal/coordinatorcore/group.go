package coordinatorcore

import (
	"bytes"
	"cmp"
	"slices"
	"time"

	"github.com/brokerkit/brokerkit/internal/consumercore"
	"github.com/brokerkit/brokerkit/internal/shard"
)

// A group is the state of one group. Its methods keep its indexes in step; the
// shard's methods decide when to call them.
type group struct {
	shard.LastAppend
	id         string
	state      State
	stateSince time.Time // when it entered its state; zero if unknown

	generation   int32
	protocolType string
	protocol     string  // empty while the group has no members
	leader       *member // nil exactly when there are no members
	// topics is what this generation subscribes to. It is nil if that is unknown.
	topics map[string]bool

	members        map[string]*member      // by member id
	staticMembers  map[string]*member      // by instance id
	pendingMembers map[string]*shard.Timer // the expiry of each id given out and not yet used (KIP-394)
	protocolCounts map[string]int          // how many members offer each protocol
	joinsHeld      int                     // how many members have joined, and await the answer
	membersAdded   uint64                  // how many members there have ever been

	// phaseTimer bounds the join phase, and then the sync phase.
	phaseTimer shard.Timer
	// initialDelay is nil except during that delay.
	initialDelay *initialDelay
	// hasPlan is set once the leader has sent this generation's plan.
	hasPlan bool
	// mayGetStalePlan is set in a replayed group until it has refused one plan. See [Shard.Sync].
	mayGetStalePlan bool

	// consumer is nil unless this is a consumer group. The fields above then say that it is empty.
	consumer *consumerGroup
	// share is likewise nil unless this is a share group.
	share *shareGroup

	// offsets and stored are the group's durable state as of the journal's end, which may
	// not be committed yet.
	offsets offsetStore
	stored  *snapshot // nil if the journal has none

	// shardUsage is the shard's total. countedBytes is what the group itself has added to it, without
	// its members and offsets. topicsBytes and storedBytes are parts of countedBytes.
	shardUsage                             *Usage
	countedBytes, topicsBytes, storedBytes int64
	// deletions counts the entries deleted from its maps since they were last repacked.
	deletions int
}

// initialDelay is the wait for more members before an empty group's first rebalance.
type initialDelay struct {
	until        time.Time // the wait is not extended past this
	membersAdded uint64    // the group's count when the wait was last extended
}

type member struct {
	id, instanceID       string
	clientID, clientHost string
	joinOrder            uint64 // lower for those that joined earlier

	sessionTimeout, rebalanceTimeout time.Duration
	protocols                        []Protocol // names are distinct
	assignment                       []byte
	countedBytes                     int64 // what it has added to the shard's usage

	sessionTimer shard.Timer
	// isNew is set until its first join is answered. It cannot heartbeat until then.
	isNew bool
	// owesSync is set from the answer to its join until its sync arrives.
	owesSync  bool
	joinReply func(JoinResult, error) // set while a join waits
	syncReply func(SyncResult, error) // set while a sync waits
}

func newGroup(id string, shardUsage *Usage) *group {
	g := &group{
		id:             id,
		shardUsage:     shardUsage,
		members:        make(map[string]*member),
		staticMembers:  make(map[string]*member),
		pendingMembers: make(map[string]*shard.Timer),
		protocolCounts: make(map[string]int),
		offsets:        newOffsetStore(shardUsage),
	}
	shardUsage.Groups++
	g.recountBytes()
	return g
}

func (g *group) hasMembers() bool {
	return g.state != Empty || g.consumer != nil && g.consumer.Len() > 0 || g.share != nil && g.share.Len() > 0
}

// emptySince returns when a group without members lost its last one. It is zero if that is unknown.
func (g *group) emptySince() time.Time {
	if g.consumer != nil {
		return g.consumer.EmptySince()
	}
	return g.stateSince
}

func (g *group) summary() Summary {
	if g.consumer != nil {
		return g.consumer.summary(g.id)
	}
	if g.share != nil {
		return g.share.summary(g.id)
	}
	return Summary{Group: g.id, State: g.state, ProtocolType: g.protocolType, Generation: g.generation}
}

func byJoinOrder(a, b *member) int { return cmp.Compare(a.joinOrder, b.joinOrder) }

func (g *group) sortedMembers() []*member {
	members := make([]*member, 0, len(g.members))
	for _, m := range g.members {
		members = append(members, m)
	}
	slices.SortFunc(members, byJoinOrder)
	return members
}

func (g *group) add(m *member) {
	g.membersAdded++
	g.shardUsage.Members++
	m.joinOrder = g.membersAdded
	g.members[m.id] = m
	if m.instanceID != "" {
		g.staticMembers[m.instanceID] = m
	}
	if g.leader == nil {
		g.leader = m
	}
}

// remove takes m out of the group. If m was the leader, the member that joined earliest takes over.
func (g *group) remove(m *member) {
	g.setProtocols(m, nil)
	delete(g.members, m.id)
	delete(g.staticMembers, m.instanceID)
	g.shardUsage.Members--
	g.shardUsage.Bytes -= m.countedBytes
	g.countDeletions(1)
	if g.leader != m {
		return
	}
	g.leader = nil
	for _, other := range g.members {
		if g.leader == nil || other.joinOrder < g.leader.joinOrder {
			g.leader = other
		}
	}
}

func (g *group) changeMemberID(m *member, id string) {
	delete(g.members, m.id)
	m.id = id
	g.members[id] = m
}

// update copies from req what a member may change by joining again.
func (g *group) update(m *member, req JoinRequest) {
	m.sessionTimeout, m.rebalanceTimeout = req.SessionTimeout, req.RebalanceTimeout
	g.setProtocols(m, req.Protocols)
	g.recountMemberBytes(m)
}

func (g *group) assign(m *member, assignment []byte) {
	m.assignment = assignment
	g.recountMemberBytes(m)
}

func (g *group) setStored(sn *snapshot) {
	g.stored = sn
	g.storedBytes = sn.estimateBytes()
	g.recountBytes()
}

func (g *group) setProtocols(m *member, protocols []Protocol) {
	for _, p := range m.protocols {
		g.protocolCounts[p.Name]--
		if g.protocolCounts[p.Name] == 0 {
			delete(g.protocolCounts, p.Name)
		}
	}
	for _, p := range protocols {
		g.protocolCounts[p.Name]++
	}
	g.countDeletions(len(m.protocols))
	m.protocols = protocols
}

// find returns the member that a request comes from.
func (g *group) find(memberID, instanceID string) (*member, error) {
	return consumercore.FindMember(g.members, g.staticMembers, memberID, instanceID)
}

// findInGeneration is find for a request that must come from this generation.
// A nil group has no members.
func (g *group) findInGeneration(who Membership) (*member, error) {
	if g == nil {
		return nil, ErrUnknownMember
	}
	m, err := g.find(who.MemberID, who.InstanceID)
	if err == nil && who.Generation != g.generation {
		return nil, ErrIllegalGeneration
	}
	return m, err
}

// acceptsProtocols reports whether req offers a protocol that every member supports.
func (g *group) acceptsProtocols(req JoinRequest) bool {
	if g.state == Empty {
		return req.ProtocolType != "" && len(req.Protocols) > 0
	}
	return req.ProtocolType == g.protocolType && slices.ContainsFunc(req.Protocols, g.isCommon)
}

// isCommon reports whether every member supports p.
func (g *group) isCommon(p Protocol) bool { return g.protocolCounts[p.Name] == len(g.members) }

// selectProtocol picks the common protocol that most members prefer. The leader's
// preference breaks a tie.
func (g *group) selectProtocol() string {
	votes := make(map[string]int)
	for _, m := range g.members {
		if i := slices.IndexFunc(m.protocols, g.isCommon); i >= 0 {
			votes[m.protocols[i].Name]++
		}
	}
	winner, most := "", 0
	for _, p := range g.leader.protocols {
		if votes[p.Name] > most {
			winner, most = p.Name, votes[p.Name]
		}
	}
	return winner
}

// rebalanceTimeout returns the longest that any member has asked for.
func (g *group) rebalanceTimeout() time.Duration {
	var longest time.Duration
	for _, m := range g.members {
		longest = max(longest, m.rebalanceTimeout)
	}
	return longest
}

// holdJoinReply holds back the reply to m's join until the join phase ends. If an earlier join of m is
// still waiting, it fails, so that its caller does not wait for ever.
func (g *group) holdJoinReply(m *member, reply func(JoinResult, error)) {
	g.answerJoin(m, JoinResult{}, ErrRebalancing)
	m.joinReply = reply
	g.joinsHeld++
}

func (g *group) answerJoin(m *member, result JoinResult, err error) {
	if reply := m.joinReply; reply != nil {
		m.joinReply = nil
		g.joinsHeld--
		reply(result, err)
	}
}

func (m *member) answerSync(result SyncResult, err error) {
	if reply := m.syncReply; reply != nil {
		m.syncReply = nil
		reply(result, err)
	}
}

// joinResult describes the current generation to m.
func (g *group) joinResult(m *member) JoinResult {
	result := JoinResult{
		Membership:   Membership{Group: g.id, MemberID: m.id, InstanceID: m.instanceID, Generation: g.generation},
		ProtocolType: g.protocolType,
		Protocol:     g.protocol,
		Leader:       g.leader.id,
	}
	if m == g.leader {
		for _, other := range g.sortedMembers() {
			about := other.identity()
			about.Metadata = slices.Clone(other.metadata(g.protocol))
			result.Members = append(result.Members, about)
		}
	}
	return result
}

func (g *group) syncResult(m *member) SyncResult {
	return SyncResult{ProtocolType: g.protocolType, Protocol: g.protocol, Assignment: slices.Clone(m.assignment)}
}

func (m *member) identity() Member {
	return Member{ID: m.id, InstanceID: m.instanceID, ClientID: m.clientID, ClientHost: m.clientHost}
}

func (m *member) metadata(protocol string) []byte {
	for _, p := range m.protocols {
		if p.Name == protocol {
			return p.Metadata
		}
	}
	return nil
}

// hasSameProtocols reports whether protocols is exactly what m last joined with.
func (m *member) hasSameProtocols(protocols []Protocol) bool {
	return slices.EqualFunc(m.protocols, protocols, func(a, b Protocol) bool {
		return a.Name == b.Name && bytes.Equal(a.Metadata, b.Metadata)
	})
}
