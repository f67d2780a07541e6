package server

import (
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker/internal/membudget"
	"github.com/brokerkit/brokerkit/broker/internal/schema"
	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/coordinator"
)

// ShareGroupDescribe, version 1.
//
// It returns the state and the members of share groups. Any other type of group is not found.
//
//   - KIP-932: the request.
var shareGroupDescribeAPI = api{
	key:        kmsg.ShareGroupDescribe.Int16(),
	minVersion: 1,
	maxVersion: 1,
	layout:     schema.ParseLayout("( s ) 1"),
	items:      schema.Strings("GroupIDs", "Groups", "GroupID"),
	itemNeeds:  onGroup(brokerkit.OpDescribe),
	serve:      handle((*Server).shareGroupDescribe),
}

func (s *Server) shareGroupDescribe(ctx context.Context, from caller, req *kmsg.ShareGroupDescribeRequest, resp *kmsg.ShareGroupDescribeResponse) {
	if len(req.GroupIDs) > 1 {
		ctx = s.Groups.ShareConfirmation(ctx)
	}
	for _, id := range req.GroupIDs {
		g, err := s.describeShareGroup(ctx, from, id)
		switch {
		case from.memory.Err() != nil:
			return
		case err != nil:
			g = kmsg.NewShareGroupDescribeResponseGroup()
			g.GroupID = id
			g.ErrorCode, g.ErrorMessage = s.groupErrorCode(err), errorMessage(err)
		case req.IncludeAuthorizedOperations:
			g.AuthorizedOperations = s.allowedOperations(ctx, from, groupResource(id))
		}
		resp.Groups = append(resp.Groups, g)
	}
}

// describeShareGroup fails if the group has partitions of a topic that the client may not describe.
func (s *Server) describeShareGroup(ctx context.Context, from caller, id string) (kmsg.ShareGroupDescribeResponseGroup, error) {
	g := kmsg.NewShareGroupDescribeResponseGroup()
	if err := s.checkShareGroup(id); err != nil {
		return g, err
	}
	d, err := membudget.SpendOnResult(from.memory, func() (coordinator.ShareDescription, error) {
		return s.Groups.DescribeShareGroup(ctx, id)
	}, shareDescriptionCost)
	if errors.Is(err, coordinator.ErrGroupNotFound) {
		err = refuse(kerr.GroupIDNotFound, "Group %s not found among the share groups.", id)
	}
	if err != nil {
		return g, err
	}

	g.GroupID, g.GroupState, g.Assignor = id, d.State.String(), d.Assignor
	g.GroupEpoch, g.AssignmentEpoch = d.Epoch, d.TargetEpoch
	cluster := s.Node.Metadata()
	allowed := map[string]bool{}
	for _, m := range d.Members {
		described := describedShareMember(cluster, m)
		for _, t := range described.Assignment.TopicPartitions {
			if allowed[t.Topic] {
				continue
			}
			if err := s.require(ctx, from, brokerkit.OpDescribe, topicResource(t.Topic)); err != nil {
				return g, err
			}
			allowed[t.Topic] = true
		}
		g.Members = append(g.Members, described)
	}
	return g, nil
}

// checkShareGroup refuses an administrator's request about a share group that cannot exist.
func (s *Server) checkShareGroup(id string) error {
	if err := s.Shares.CheckFormat(); err != nil {
		return err
	}
	if id == "" {
		return fmt.Errorf("%w: it is empty", coordinator.ErrInvalidGroupID)
	}
	return nil
}

// describedShareMember leaves out topics that have been deleted.
func describedShareMember(cluster *controller.Metadata, m coordinator.ShareMember) kmsg.ShareGroupDescribeResponseGroupMember {
	described := kmsg.ShareGroupDescribeResponseGroupMember{
		MemberID: m.MemberID, RackID: nullIfEmpty(m.Rack), MemberEpoch: m.Epoch,
		ClientID: m.ClientID, ClientHost: m.ClientHost, SubscribedTopicNames: m.Topics,
	}
	for id, numbers := range partitionsByTopic(m.Assigned) {
		if t, ok := cluster.TopicByID(id); ok {
			described.Assignment.TopicPartitions = append(described.Assignment.TopicPartitions,
				kmsg.ShareGroupDescribeResponseGroupMemberAssignmentTopicPartition{TopicID: id, Topic: t.Name, Partitions: numbers})
		}
	}
	return described
}

func shareDescriptionCost(d coordinator.ShareDescription) (cost int64) {
	const nameCost = 32
	for _, m := range d.Members {
		text := len(m.MemberID) + len(m.ClientID) + len(m.ClientHost) + len(m.Rack)
		for _, name := range m.Topics {
			text += len(name)
		}
		cost += 2*entryCost + textCost(text) + int64(len(m.Topics))*nameCost
		cost += assignmentCost(m.Assigned) + assignmentCost(m.Target)
	}
	return cost
}
