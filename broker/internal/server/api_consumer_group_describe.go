package server

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker/internal/membudget"
	"github.com/brokerkit/brokerkit/broker/internal/schema"
	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/coordinator"
)

// ConsumerGroupDescribe, versions 0 and 1.
//
// It returns the state and the members of consumer groups. Any other type of group is not found.
//
//   - KIP-848: the request.
//   - KIP-1099: which protocol each member uses, from version 1.
var consumerGroupDescribeAPI = api{
	key:        kmsg.ConsumerGroupDescribe.Int16(),
	minVersion: 0,
	maxVersion: 1,
	layout:     schema.ParseLayout("( s ) 1"),
	items:      schema.Strings("Groups", "Groups", "Group"),
	itemNeeds:  onGroup(brokerkit.OpDescribe),
	serve:      handle((*Server).consumerGroupDescribe),
}

// The types of member in a response.
const (
	classicMemberType  = 0
	consumerMemberType = 1
)

func (s *Server) consumerGroupDescribe(ctx context.Context, from caller, req *kmsg.ConsumerGroupDescribeRequest, resp *kmsg.ConsumerGroupDescribeResponse) {
	if len(req.Groups) > 1 {
		ctx = s.Groups.ShareConfirmation(ctx)
	}
	for _, id := range req.Groups {
		d, err := s.visibleConsumerGroup(ctx, from, id)
		if from.memory.Err() != nil {
			return
		}
		g := kmsg.NewConsumerGroupDescribeResponseGroup()
		g.Group = id
		if err != nil {
			g.ErrorCode, g.ErrorMessage = s.groupErrorCode(err), errorMessage(err)
			resp.Groups = append(resp.Groups, g)
			continue
		}
		g.State, g.AssignorName = d.State.String(), d.Assignor
		g.Epoch, g.AssignmentEpoch = d.Epoch, d.TargetEpoch
		for _, m := range d.Members {
			g.Members = append(g.Members, describedConsumer(d.cluster, m))
		}
		if req.IncludeAuthorizedOperations {
			g.AuthorizedOperations = s.allowedOperations(ctx, from, groupResource(id))
		}
		resp.Groups = append(resp.Groups, g)
	}
}

// A visibleGroup is a group, and the metadata by which its topics' names were authorized.
type visibleGroup struct {
	coordinator.ConsumerDescription
	cluster *controller.Metadata
}

// visibleConsumerGroup describes a group, unless it has partitions of a topic that the client may not describe.
func (s *Server) visibleConsumerGroup(ctx context.Context, from caller, id string) (visibleGroup, error) {
	if id == "" {
		return visibleGroup{}, fmt.Errorf("%w: it is empty", coordinator.ErrInvalidGroupID)
	}
	d, err := membudget.SpendOnResult(from.memory, func() (coordinator.ConsumerDescription, error) {
		return s.Groups.DescribeConsumerGroup(ctx, id)
	}, consumerDescriptionCost)
	if errors.Is(err, coordinator.ErrGroupNotFound) {
		err = refuse(kerr.GroupIDNotFound, "Group %s not found among the consumer groups.", id)
	}
	cluster := s.Node.Metadata()
	if err != nil || s.unrestricted(from) {
		return visibleGroup{d, cluster}, err
	}
	checked := map[brokerkit.TopicID]bool{}
	for _, m := range d.Members {
		for _, partitions := range [][]coordinator.TopicIDPartition{m.Assigned, m.Revoking, m.Target} {
			for topicID := range partitionsByTopic(partitions) {
				t, exists := cluster.TopicByID(topicID)
				if !exists || checked[topicID] {
					continue
				}
				checked[topicID] = true
				if err := s.require(ctx, from, brokerkit.OpDescribe, topicResource(t.Name)); err != nil {
					return visibleGroup{}, err
				}
			}
		}
	}
	return visibleGroup{d, cluster}, nil
}

func describedConsumer(cluster *controller.Metadata, m coordinator.ConsumerMember) kmsg.ConsumerGroupDescribeResponseGroupMember {
	described := kmsg.ConsumerGroupDescribeResponseGroupMember{
		MemberID: m.MemberID, InstanceID: nullIfEmpty(m.InstanceID), RackID: nullIfEmpty(m.Rack), MemberEpoch: m.Epoch,
		ClientID: m.ClientID, ClientHost: m.ClientHost, SubscribedTopics: m.Topics, SubscribedTopicRegex: &m.Pattern,
		Assignment: describedAssignment(cluster, ownedBy(m)), TargetAssignment: describedAssignment(cluster, m.Target),
		MemberType: consumerMemberType,
	}
	if m.Classic {
		described.MemberType = classicMemberType
	}
	return described
}

// ownedBy returns, sorted, what a member may consume and what it has yet to give up.
func ownedBy(m coordinator.ConsumerMember) []coordinator.TopicIDPartition {
	if len(m.Revoking) == 0 {
		return m.Assigned
	}
	owned := slices.Concat(m.Assigned, m.Revoking)
	slices.SortFunc(owned, func(a, b coordinator.TopicIDPartition) int {
		return cmp.Or(bytes.Compare(a.TopicID[:], b.TopicID[:]), cmp.Compare(a.Partition, b.Partition))
	})
	return owned
}

// describedAssignment leaves out topics that have been deleted.
func describedAssignment(cluster *controller.Metadata, sorted []coordinator.TopicIDPartition) (a kmsg.Assignment) {
	for id, numbers := range partitionsByTopic(sorted) {
		if t, ok := cluster.TopicByID(id); ok {
			a.TopicPartitions = append(a.TopicPartitions, kmsg.AssignmentTopicPartition{TopicID: id, Topic: t.Name, Partitions: numbers})
		}
	}
	return a
}

func consumerDescriptionCost(d coordinator.ConsumerDescription) (cost int64) {
	const nameCost = 32
	for _, m := range d.Members {
		text := len(m.MemberID) + len(m.InstanceID) + len(m.ClientID) + len(m.ClientHost) + len(m.Rack) + len(m.Pattern)
		for _, name := range m.Topics {
			text += len(name)
		}
		cost += 2*entryCost + textCost(text) + int64(len(m.Topics))*nameCost
		cost += assignmentCost(m.Assigned) + assignmentCost(m.Revoking) + assignmentCost(m.Target)
	}
	return cost
}
