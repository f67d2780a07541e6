package server

import (
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker/internal/schema"
	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/internal/guard"
)

// RemoveRaftVoter, version 0.
//
// It takes away the vote of one of the voters that DescribeQuorum lists.
//
//   - KIP-853: the request.
var removeRaftVoterAPI = api{
	key:          kmsg.RemoveRaftVoter.Int16(),
	minVersion:   0,
	maxVersion:   0,
	layout:       schema.ParseLayout("s 20"),
	requestNeeds: onCluster(brokerkit.OpAlter),
	serve:        handle((*Server).removeRaftVoter),
}

func (s *Server) removeRaftVoter(ctx context.Context, from caller, req *kmsg.RemoveRaftVoterRequest, resp *kmsg.RemoveRaftVoterResponse) {
	err := s.checkIsVoter(ctx, from, req)
	if err == nil {
		err = s.removeVote(ctx, brokerkit.BrokerID(req.VoterID))
	}
	resp.ErrorCode, resp.ErrorMessage = s.errorCodeAndMessage(err)
}

// checkIsVoter refuses a request unless it names a voter of this cluster, on its present disk.
func (s *Server) checkIsVoter(ctx context.Context, from caller, req *kmsg.RemoveRaftVoterRequest) error {
	if own := s.Node.Metadata().ClusterID; req.ClusterID != nil && *req.ClusterID != own {
		return refuse(kerr.InconsistentClusterID, "this is cluster %s, and not %.64q", own, *req.ClusterID)
	}
	if req.VoterID < 0 || req.VoterDirectoryID == [16]byte{} {
		return refuse(kerr.InvalidRequest, "give a voter's id and its directory id")
	}
	voters, err := s.listVoters(ctx, from)
	if err != nil {
		return refuse(kerr.RequestTimedOut, "%v", err)
	}
	isNamed := func(v controller.VoterStatus) bool {
		return int32(v.ID) == req.VoterID && directoryID(v) == req.VoterDirectoryID
	}
	if !slices.ContainsFunc(voters, isNamed) {
		return refuse(kerr.VoterNotFound, "there is no voter %d with that directory id", req.VoterID)
	}
	return nil
}

func (s *Server) removeVote(ctx context.Context, id brokerkit.BrokerID) (err error) {
	defer guard.Recover(&err, "VotingStore.RetireVoter")
	store, hasVoters := s.Store.(controller.VotingStore)
	if !hasVoters {
		return refuse(kerr.InvalidRequest, "this cluster's store has no voters: broker %d is listed as one only while it is the controller", id)
	}
	ctx, cancel := context.WithTimeout(ctx, defaultAdminTimeout)
	defer cancel()
	switch err := store.RetireVoter(ctx, id); {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return refuse(kerr.RequestTimedOut, "%v", err)
	default:
		return refuse(kerr.InvalidRequest, "%v", err)
	}
}
