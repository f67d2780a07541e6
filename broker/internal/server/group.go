package server

import (
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/coordinator"
	"github.com/brokerkit/brokerkit/replica"
)

// groupAPIs lists the requests that the group coordinator answers. Those of
// KIP-848 are not among them, which is how a client learns that we lack it.
func groupAPIs() []api {
	return []api{
		serving(0, 6, (*Server).findCoordinator),
		serving(0, 9, (*Server).joinGroup).whileConnected().needing(onGroup(brokerkit.OpRead)),
		serving(0, 5, (*Server).syncGroup).whileConnected().needing(onGroup(brokerkit.OpRead)),
		serving(0, 4, (*Server).heartbeat).needing(onGroup(brokerkit.OpRead)),
		serving(0, 5, (*Server).leaveGroup).needing(onGroup(brokerkit.OpRead)),
		serving(2, 10, (*Server).offsetCommit).needing(onGroup(brokerkit.OpRead)).eachNeeding(onTopic(brokerkit.OpRead)),
		serving(1, 10, (*Server).offsetFetch),
		serving(0, 0, (*Server).offsetDelete).needing(onGroup(brokerkit.OpDelete)).eachNeeding(onTopic(brokerkit.OpRead)),
		serving(0, 6, (*Server).describeGroups).eachNeeding(onGroup(brokerkit.OpDescribe)),
		serving(0, 5, (*Server).listGroups),
		serving(0, 3, (*Server).deleteGroups).eachNeeding(onGroup(brokerkit.OpDelete)),
	}
}

// groupErrorCodes is in order: a journal's error comes wrapped in the coordinator's.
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

// textOf returns a nullable string's text, or nothing.
func textOf(s *string) string {
	if s == nil {
		return ""
	}
	return *s
}

// nullIfEmpty is the reverse of textOf.
func nullIfEmpty(s string) *string {
	if s == "" {
		return nil
	}
	return &s
}
