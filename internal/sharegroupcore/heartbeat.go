package sharegroupcore

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/brokerkit/brokerkit/internal/consumercore"
)

// maxMemberIDLength is Kafka's limit, in characters: that of a UUID.
const maxMemberIDLength = 36

// A Heartbeat is the one request by which a member joins, stays and leaves. The group keeps none of
// its memory.
type Heartbeat struct {
	// MemberID is the client's own choice.
	MemberID string
	// Epoch is the one in the member's last reply, [consumercore.JoinEpoch] or [consumercore.LeaveEpoch].
	Epoch                int32
	ClientID, ClientHost string
	// For Rack and Topics the zero value means unchanged. A join needs at least one topic.
	Rack   string
	Topics []string
}

// A Reply answers a [Heartbeat].
type Reply struct {
	Epoch int32
	// Assigned is all that the member may consume, sorted. It is nil if the member knows it already.
	Assigned []Partition
}

// Check refuses a request that is wrong whatever the state of its group.
func (h *Heartbeat) Check() error {
	if problem := h.findProblem(); problem != "" {
		return fmt.Errorf("%w: %s", consumercore.ErrInvalidRequest, problem)
	}
	return nil
}

func (h *Heartbeat) findProblem() string {
	switch {
	case strings.TrimSpace(h.MemberID) == "":
		return "the member id is empty"
	case utf8.RuneCountInString(h.MemberID) > maxMemberIDLength:
		return fmt.Sprintf("the member id has more than %d characters", maxMemberIDLength)
	case h.Epoch < consumercore.LeaveEpoch:
		return fmt.Sprintf("the member epoch is %d", h.Epoch)
	case h.Epoch == consumercore.JoinEpoch && len(h.Topics) == 0:
		return "a join needs topics"
	case len(h.Topics) > consumercore.MaxTopics:
		return fmt.Sprintf("it lists %d topics, and the limit is %d", len(h.Topics), consumercore.MaxTopics)
	}
	longest := max(len(h.ClientID), len(h.ClientHost), len(h.Rack))
	for _, name := range h.Topics {
		longest = max(longest, len(name))
	}
	if longest > consumercore.MaxNameBytes {
		return fmt.Sprintf("a name has %d bytes, and the limit is %d", longest, consumercore.MaxNameBytes)
	}
	return ""
}

// Heartbeat decides on a request that [Heartbeat.Check] has accepted. The reply may be sent once
// the changes are committed. A refusal has no changes.
func (g *Group) Heartbeat(env Env, req *Heartbeat) (Reply, []Change, error) {
	m, err := g.findForHeartbeat(req)
	if err != nil {
		return Reply{}, nil, err
	}
	if req.Epoch == consumercore.LeaveEpoch {
		return Reply{Epoch: req.Epoch}, g.Remove(env, req.MemberID), nil
	}

	var changes []Change
	sub := m.subscription.updatedBy(req)
	if sub != m.subscription {
		changes = append(changes, Change{kind: subscriptionKey, member: req.MemberID, subscription: sub})
	}
	topicsChanged := sub != m.subscription && !slices.Equal(sub.topics, m.subscription.topics)
	if topicsChanged {
		more, err := g.subscribe(env, sub.topics)
		if err != nil {
			return Reply{}, nil, err
		}
		changes = append(changes, more...)
	}

	last, next := m.assignment, m.assignment
	if topicsChanged || last.epoch != g.targetEpoch {
		next = g.nextAssignment(m, sub)
	}
	partitionsChanged := next != last && !slices.Equal(next.partitions, last.partitions)
	if partitionsChanged || next.epoch != last.epoch {
		changes = append(changes, Change{kind: assignmentKey, member: req.MemberID, assignment: next})
	}

	reply := Reply{Epoch: next.epoch}
	// A client repeats its topics after any error, when it may have missed a reply.
	mayHaveMissedReply := req.Topics != nil || req.Epoch != last.epoch
	if mayHaveMissedReply || partitionsChanged {
		reply.Assigned = append([]Partition{}, next.partitions...)
	}
	return reply, changes, nil
}

// findForHeartbeat returns the member whose state a request continues, which for a join may be new.
func (g *Group) findForHeartbeat(req *Heartbeat) (*member, error) {
	m := g.members[req.MemberID]
	switch {
	case m == nil && req.Epoch == consumercore.JoinEpoch:
		return newMember(), nil
	case m == nil:
		return nil, consumercore.ErrUnknownMember
	case req.Epoch <= consumercore.JoinEpoch:
		return m, nil
	}
	// The previous epoch will do, since the reply that raised it may have been lost.
	if a := m.assignment; req.Epoch != a.epoch && req.Epoch != a.previousEpoch {
		return nil, fmt.Errorf("%w: it is %d, not %d, so join again", consumercore.ErrFencedEpoch, a.epoch, req.Epoch)
	}
	return m, nil
}

// updatedBy returns the subscription after a request, which is s itself if nothing changes.
func (s *subscription) updatedBy(req *Heartbeat) *subscription {
	next := subscription{rack: cmp.Or(req.Rack, s.rack), clientID: req.ClientID, clientHost: req.ClientHost, topics: s.topics}
	if req.Topics != nil {
		next.topics = consumercore.SortedSet(req.Topics)
	}
	keepsTopics := req.Topics == nil || slices.Equal(next.topics, s.topics)
	if keepsTopics && next.rack == s.rack && next.clientID == s.clientID && next.clientHost == s.clientHost {
		return s
	}
	return new(next)
}

// nextAssignment returns the member's target, less the topics to which it no longer subscribes.
func (g *Group) nextAssignment(m *member, sub *subscription) *assignment {
	next := &assignment{epoch: g.targetEpoch, previousEpoch: m.assignment.previousEpoch}
	if next.epoch != m.assignment.epoch {
		next.previousEpoch = m.assignment.epoch
	}
	for run := range consumercore.ByTopic(m.target) {
		if t := g.state.find(run[0].Topic); t != nil && !t.deleting && sub.includes(t.name) {
			next.partitions = append(next.partitions, run...)
		}
	}
	return next
}

// Remove returns the changes that take one of its members out of the group.
func (g *Group) Remove(env Env, memberID string) []Change {
	changes := []Change{tombstone(assignmentKey, memberID), tombstone(targetKey, memberID), tombstone(subscriptionKey, memberID)}
	return append(changes, g.newEpoch(env, g.state, len(g.members)-1)...)
}
