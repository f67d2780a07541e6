package coordinator

import core "github.com/brokerkit/brokerkit/internal/coordinatorcore"

// The core's types are not aliased, so that this package's documentation shows the fields.

func (r JoinRequest) core() core.JoinRequest {
	return core.JoinRequest{
		Group: r.Group, MemberID: r.MemberID, InstanceID: r.InstanceID, ClientID: r.ClientID, ClientHost: r.ClientHost,
		SessionTimeout: r.SessionTimeout, RebalanceTimeout: r.RebalanceTimeout,
		ProtocolType:    r.ProtocolType,
		Protocols:       mapOrNil(r.Protocols, func(p Protocol) core.Protocol { return core.Protocol(p) }),
		RequireMemberID: r.RequireMemberID, CanSkipAssignment: r.CanSkipAssignment, Reason: r.Reason,
	}
}

func (r SyncRequest) core() core.SyncRequest {
	return core.SyncRequest{Membership: core.Membership(r.Membership), ProtocolType: r.ProtocolType, Protocol: r.Protocol, Plan: r.Plan}
}

func joinResultOf(r core.JoinResult) JoinResult {
	return JoinResult{
		Membership: Membership(r.Membership), ProtocolType: r.ProtocolType, Protocol: r.Protocol,
		Leader: r.Leader, Members: mapOrNil(r.Members, memberOf), SkipAssignment: r.SkipAssignment,
	}
}

func memberOf(m core.Member) Member { return Member(m) }

func summaryOf(s core.Summary) Summary {
	summary := Summary{Group: s.Group, State: State(s.State), ProtocolType: s.ProtocolType, Generation: s.Generation}
	if s.IsConsumer {
		summary.Type = ConsumerGroup
	}
	if s.IsShare {
		summary.Type = ShareGroup
	}
	return summary
}

func descriptionOf(d core.Description) Description {
	return Description{Summary: summaryOf(d.Summary), Protocol: d.Protocol, Leader: d.Leader, Members: mapOrNil(d.Members, memberOf)}
}

// mapOrNil converts each element. Unlike slicex.Map it returns nil for nil, which callers can see.
func mapOrNil[From, To any](list []From, convert func(From) To) []To {
	if list == nil {
		return nil
	}
	converted := make([]To, len(list))
	for i, v := range list {
		converted[i] = convert(v)
	}
	return converted
}
