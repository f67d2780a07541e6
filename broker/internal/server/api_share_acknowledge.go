package server

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit/broker/internal/schema"
	"github.com/brokerkit/brokerkit/broker/internal/sharesession"
	"github.com/brokerkit/brokerkit/internal/slicex"
	"github.com/brokerkit/brokerkit/wiring"
)

// ShareAcknowledge, versions 1 and 2.
//
// It acknowledges a share group's records without fetching more, and is answered once that is stored.
//
//   - KIP-932: the request.
//   - KIP-1222: renewals, from version 2.
var shareAcknowledgeAPI = api{
	key:        kmsg.ShareAcknowledge.Int16(),
	minVersion: 1,
	maxVersion: 2,
	layout:     schema.ParseLayout("s s 4 1@2- [ 16 [ 4 [ 16 b ] ] ]"), // a type takes a byte, decoded too
	items:      schema.Partitions(),
	access:     checkedByHandler,
	serve:      handle((*Server).shareAcknowledge),
}

func (s *Server) shareAcknowledge(ctx context.Context, from caller, req *kmsg.ShareAcknowledgeRequest, resp *kmsg.ShareAcknowledgeResponse) {
	key, err := s.shareMember(ctx, from, req.GroupID, req.MemberID)
	var session *wiring.ShareSession
	switch {
	case err != nil:
	case req.ShareSessionEpoch == sharesession.OpeningEpoch:
		err = refuse(kerr.InvalidShareSessionEpoch, "only a ShareFetch can open a share session")
	case req.ShareSessionEpoch == sharesession.ClosingEpoch:
		var end func()
		if session, end, err = s.shareSessions.Finish(key); err == nil {
			defer end()
		}
	default:
		session, _, err = s.shareSessions.Continue(key, req.ShareSessionEpoch, nil, nil)
	}
	if err != nil {
		refusal := s.deliveryError(err)
		resp.ErrorCode, resp.ErrorMessage = refusal.code, refusal.message
		return
	}
	parts := mergeShareParts(acknowledgedParts(req), nil)
	s.deliver(ctx, from, session, wiring.ShareRequest{}, parts, req.IsRenewAck)

	resp.AcquisitionLockTimeoutMillis = int32(session.LockDuration().Milliseconds())
	hints := leaderHints{from: from}
	for i, p := range parts {
		if i == 0 || p.TopicID != parts[i-1].TopicID {
			resp.Topics = append(resp.Topics, kmsg.ShareAcknowledgeResponseTopic{TopicID: p.TopicID})
		}
		refusal := s.deliveryError(p.AckErr)
		answer := kmsg.ShareAcknowledgeResponseTopicPartition{Partition: p.Partition.Partition, ErrorCode: refusal.code, ErrorMessage: refusal.message}
		answer.CurrentLeader.LeaderID, answer.CurrentLeader.LeaderEpoch = s.shareLeader(&hints, p.Partition, refusal.code)
		topic := &resp.Topics[len(resp.Topics)-1]
		topic.Partitions = append(topic.Partitions, answer)
	}
	resp.NodeEndpoints = slicex.Map(hints.brokers, func(b kmsg.MetadataResponseBroker) kmsg.ShareAcknowledgeResponseNodeEndpoint {
		return kmsg.ShareAcknowledgeResponseNodeEndpoint{NodeID: b.NodeID, Host: b.Host, Port: b.Port, Rack: b.Rack}
	})
}

func acknowledgedParts(req *kmsg.ShareAcknowledgeRequest) (parts []sharePart) {
	for _, t := range req.Topics {
		for _, p := range t.Partitions {
			part := sharePart{Partition: sharesession.Partition{TopicID: t.TopicID, Partition: p.Partition}, named: true}
			for _, b := range p.AcknowledgementBatches {
				part.acks = append(part.acks, wiring.ShareAck{First: b.FirstOffset, Last: b.LastOffset, Types: b.AcknowledgeTypes})
			}
			parts = append(parts, part)
		}
	}
	return parts
}
