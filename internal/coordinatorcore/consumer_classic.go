package coordinatorcore

import (
	"errors"
	"fmt"

	"github.com/brokerkit/brokerkit/internal/consumercore"
	"github.com/brokerkit/brokerkit/internal/shard"
	"github.com/brokerkit/brokerkit/internal/slicex"
)

// These serve the classic members of a consumer group. Package consumercore explains how.

// joinClassicMember replies once all that the member's generation rests on is committed.
func (s *Shard) joinClassicMember(g *group, req JoinRequest, reply func(JoinResult, error)) {
	c := g.consumer
	isNew := req.MemberID == ""
	joining := consumercore.ClassicMember{
		ID: req.MemberID, InstanceID: req.InstanceID, ClientID: req.ClientID, ClientHost: req.ClientHost,
		SessionTimeout:   req.SessionTimeout,
		RebalanceTimeout: min(positiveOr(req.RebalanceTimeout, req.SessionTimeout), s.opts.MaxRebalanceTimeout),
		Protocols:        classicProtocols(distinctCopy(req.Protocols)),
	}
	switch {
	case req.ProtocolType != consumerType || !c.AcceptsProtocols(joining.Protocols):
		reply(JoinResult{}, ErrInconsistentProtocol)
		return
	case isNew && req.InstanceID == "" && req.RequireMemberID:
		reply(s.requireMemberID(g, req))
		return
	case isNew:
		joining.ID = s.newMemberID(req)
	case req.InstanceID == "":
		isNew = s.removePendingMember(g, req.MemberID)
	}

	generation, changes, err := c.JoinClassic(s.consumerEnv(), joining, isNew)
	if err == nil {
		err = s.checkConsumerGrowth(g, g.id, c.Group, changes)
	}
	if err != nil {
		s.Submit(&write{Entity: g, Done: shard.RefuseWith(reply, err)})
		return
	}
	who := Membership{Group: g.id, MemberID: joining.ID, InstanceID: req.InstanceID, Generation: generation}
	result := JoinResult{Membership: who, ProtocolType: consumerType, Protocol: joining.Protocols[0].Name}
	s.renewConsumerSession(g, who.MemberID)
	s.Submit(&write{Entity: g, Changes: consumerChanges(changes), Done: func(err error) {
		if err == nil && g.consumer == c && c.Has(who.MemberID) {
			s.renewConsumerSession(g, who.MemberID) // with the timeout that it has just stored
			s.StopTimer(&c.timers[who.MemberID].nextRequest)
			s.awaitNextRequest(g, who.MemberID)
		}
		shard.ReplyWith(reply, result)(err)
	}})
}

// requireMemberID gives out an id with which to join a consumer group, if the limits allow.
func (s *Shard) requireMemberID(g *group, req JoinRequest) (JoinResult, error) {
	if limit := s.maxConsumerGroupSize(); len(g.pendingMembers)-sparePendingMembers >= limit {
		return JoinResult{}, fmt.Errorf("%w: the limit is %d members", ErrGroupFull, limit)
	}
	if err := s.checkJoinLimits(req); err != nil {
		return JoinResult{}, err
	}
	return s.addPendingMember(g, req), ErrMemberIDRequired
}

func classicProtocols(protocols []Protocol) []consumercore.ClassicProtocol {
	return slicex.Map(protocols, func(p Protocol) consumercore.ClassicProtocol { return consumercore.ClassicProtocol(p) })
}

// syncClassicMember ignores any plan, since no member has been told that it leads.
func (s *Shard) syncClassicMember(g *group, req SyncRequest, reply func(SyncResult, error)) {
	c := g.consumer
	protocol, assignment, err := c.SyncClassic(s.opts.Consumer.Topics(), req.MemberID, req.InstanceID, req.Generation, req.Protocol)
	isMember := err == nil || errors.Is(err, ErrRebalancing)
	switch {
	case isMember && req.ProtocolType != "" && req.ProtocolType != consumerType:
		reply(SyncResult{}, ErrInconsistentProtocol)
	case err != nil:
		if isMember {
			s.awaitNextRequest(g, req.MemberID)
		}
		s.Submit(&write{Entity: g, Done: shard.RefuseWith(reply, err)})
	default:
		s.renewConsumerSession(g, req.MemberID)
		s.StopTimer(&c.timers[req.MemberID].nextRequest)
		result := SyncResult{ProtocolType: consumerType, Protocol: protocol, Assignment: assignment}
		s.Submit(&write{Entity: g, Done: shard.ReplyWith(reply, result)})
	}
}

// heartbeatClassicMember also notices changes of the topics, as the group may have no other members.
func (s *Shard) heartbeatClassicMember(g *group, who Membership) error {
	env := s.consumerEnv()
	err := g.consumer.HeartbeatClassic(env.Topics, who.MemberID, who.InstanceID, who.Generation)
	switch {
	case errors.Is(err, ErrRebalancing):
		s.awaitNextRequest(g, who.MemberID)
	case err != nil:
		return err
	}
	s.renewConsumerSession(g, who.MemberID)
	if changes := g.consumer.NoticeTopics(env); len(changes) > 0 {
		s.Submit(&write{Entity: g, Changes: consumerChanges(changes), Done: func(error) {}})
	}
	return err
}

// awaitNextRequest gives a classic member its rebalance timeout to join or to sync, unless that time
// is already running. Otherwise one that only heartbeats would keep partitions unconsumed for ever.
func (s *Shard) awaitNextRequest(g *group, id string) {
	c := g.consumer
	timer := &c.timers[id].nextRequest
	_, timeout, isClassic := c.ClassicTimeouts(id)
	if !isClassic || timer.Running() {
		return
	}
	timer.Fire = func() {
		if _, _, isClassic := c.ClassicTimeouts(id); isClassic {
			s.removeConsumer(g, id, timer, fmt.Sprintf("did not join or sync within %v", timeout))
		}
	}
	s.SetTimer(timer, min(positiveOr(timeout, s.timings(g).SessionTimeout), s.opts.MaxRebalanceTimeout))
}
