package server

import (
	"context"
	"errors"
	"fmt"
	"iter"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/coordinator"
	"github.com/brokerkit/brokerkit/internal/slicex"
	"github.com/brokerkit/brokerkit/replica"
)

// groupErrorCodes maps the coordinator's errors to Kafka's. The first match counts, and the order
// matters, since a journal's error comes wrapped in the coordinator's.
var groupErrorCodes = []struct {
	err  error
	code *kerr.Error
}{
	{coordinator.ErrNotCoordinator, kerr.NotCoordinator},
	{replica.ErrNotLeader, kerr.NotCoordinator},
	{replica.ErrFencedEpoch, kerr.NotCoordinator},
	{replica.ErrStorage, kerr.NotCoordinator},
	{context.Canceled, kerr.NotCoordinator},
	{coordinator.ErrUnavailable, kerr.CoordinatorNotAvailable},
	{coordinator.ErrLoading, kerr.CoordinatorLoadInProgress},
	{coordinator.ErrMemberIDRequired, kerr.MemberIDRequired},
	{coordinator.ErrRebalancing, kerr.RebalanceInProgress},
	{coordinator.ErrIllegalGeneration, kerr.IllegalGeneration},
	{coordinator.ErrUnknownMember, kerr.UnknownMemberID},
	{coordinator.ErrFencedInstance, kerr.FencedInstanceID},
	{coordinator.ErrFencedEpoch, kerr.FencedMemberEpoch},
	{coordinator.ErrStaleEpoch, kerr.StaleMemberEpoch},
	{coordinator.ErrUnreleasedInstance, kerr.UnreleasedInstanceID},
	{coordinator.ErrUnknownAssignor, kerr.UnsupportedAssignor},
	{coordinator.ErrInvalidPattern, kerr.InvalidRegularExpression},
	{coordinator.ErrClassicCommit, kerr.UnsupportedVersion},
	{coordinator.ErrInconsistentProtocol, kerr.InconsistentGroupProtocol},
	{coordinator.ErrInvalidGroupID, kerr.InvalidGroupID},
	{coordinator.ErrInvalidRequest, kerr.InvalidRequest},
	{coordinator.ErrInvalidSessionTimeout, kerr.InvalidSessionTimeout},
	{coordinator.ErrGroupFull, kerr.GroupMaxSizeReached},
	{coordinator.ErrMetadataTooLarge, kerr.OffsetMetadataTooLarge},
	{coordinator.ErrTooLarge, kerr.InvalidCommitOffsetSize},
	{coordinator.ErrLimit, kerr.InvalidCommitOffsetSize},
	{coordinator.ErrGroupNotFound, kerr.GroupIDNotFound},
	{coordinator.ErrGroupNotEmpty, kerr.NonEmptyGroup},
	{coordinator.ErrSubscribed, kerr.GroupSubscribedToTopic},
	{coordinator.ErrUnknownPartition, kerr.UnknownTopicOrPartition},
	{coordinator.ErrNoShareState, kerr.UnknownTopicOrPartition},
}

// groupErrorCode returns Kafka's code for an error of the coordinator.
func (s *Server) groupErrorCode(err error) int16 {
	if err == nil {
		return 0
	}
	for _, row := range groupErrorCodes {
		if errors.Is(err, row.err) {
			return row.code.Code
		}
	}
	return s.errorCode(err)
}

// GroupError returns an error that matches both a code and the coordinator's error for it, or nil for zero.
func GroupError(code int16) error {
	refusal := kerr.ErrorForCode(code)
	if code == kerr.InvalidCommitOffsetSize.Code {
		return fmt.Errorf("%w, or %w: %w", coordinator.ErrLimit, coordinator.ErrTooLarge, refusal)
	}
	for _, row := range groupErrorCodes {
		if row.code.Code == code {
			return fmt.Errorf("%w: %w", row.err, refusal)
		}
	}
	return refusal
}

// membershipErrorCode is groupErrorCode for the requests that store a group's members. Kafka has no
// code for a group that is too large to store, so the reason is logged.
func (s *Server) membershipErrorCode(group string, err error) int16 {
	if errors.Is(err, coordinator.ErrLimit) {
		return kerr.GroupMaxSizeReached.Code // the coordinator logs which limit it was
	}
	if errors.Is(err, coordinator.ErrTooLarge) {
		s.Logger.Error("a group's plan does not fit in a batch: raise max.message.bytes of __consumer_offsets", "group", group, "error", err)
		return kerr.UnknownServerError.Code
	}
	return s.groupErrorCode(err)
}

func membership(group, memberID string, instanceID *string, generation int32) coordinator.Membership {
	return coordinator.Membership{Group: group, MemberID: memberID, InstanceID: textOf(instanceID), Generation: generation}
}

func membersCost(members []coordinator.Member) (cost int64) {
	for _, m := range members {
		cost += entryCost + textCost(len(m.ID)+len(m.InstanceID)+len(m.ClientID)+len(m.Metadata)+len(m.Assignment))
	}
	return cost
}

// partitionsByTopic yields the numbers of each topic in a sorted list of partitions.
func partitionsByTopic(sorted []coordinator.TopicIDPartition) iter.Seq2[brokerkit.TopicID, []int32] {
	return func(yield func(brokerkit.TopicID, []int32) bool) {
		numbers := slicex.Map(sorted, func(p coordinator.TopicIDPartition) int32 { return p.Partition })
		start := 0
		for i, p := range sorted {
			if end := i + 1; end == len(sorted) || sorted[end].TopicID != p.TopicID {
				if !yield(p.TopicID, numbers[start:end]) {
					return
				}
				start = end
			}
		}
	}
}

// assignmentCost is the memory for a response to list sorted partitions, with their topics' names.
func assignmentCost(sorted []coordinator.TopicIDPartition) (cost int64) {
	const assignedPartitionCost = 64
	for i, p := range sorted {
		cost += assignedPartitionCost
		if i == 0 || p.TopicID != sorted[i-1].TopicID {
			cost += topicCost
		}
	}
	return cost
}

// offsetsByTopicID is the version from which OffsetCommit and OffsetFetch name topics by id.
const offsetsByTopicID = 10

// offsetTopic looks a topic up by name or by id, as the version has it. It also
// returns the code to give if there is none.
func offsetTopic(cluster *controller.Metadata, version int16, name string, id brokerkit.TopicID) (*controller.Topic, int16) {
	return topicByNameOrID(cluster, version >= offsetsByTopicID, name, id)
}

func topicByNameOrID(cluster *controller.Metadata, byID bool, name string, id brokerkit.TopicID) (*controller.Topic, int16) {
	if byID {
		topic, _ := cluster.TopicByID(id)
		return topic, kerr.UnknownTopicID.Code
	}
	topic, _ := cluster.Topic(name)
	return topic, kerr.UnknownTopicOrPartition.Code
}

func hasPartition(topic *controller.Topic, partition int32) bool {
	return topic != nil && partition >= 0 && int(partition) < len(topic.Partitions)
}
