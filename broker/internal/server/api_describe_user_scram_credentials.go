package server

import (
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker/internal/schema"
)

// DescribeUserScramCredentials, version 0.
//
// It lists the mechanisms and iteration counts of the stored users.
//
//   - KIP-554: the request.
var describeUserSCRAMCredentialsAPI = api{
	key:          kmsg.DescribeUserSCRAMCredentials.Int16(),
	minVersion:   0,
	maxVersion:   0,
	layout:       schema.ParseLayout("[ s ]"),
	requestNeeds: onCluster(brokerkit.OpDescribe),
	neverWaits:   true,
	serve:        handle((*Server).describeSCRAM),
}

func (s *Server) describeSCRAM(_ context.Context, from caller, req *kmsg.DescribeUserSCRAMCredentialsRequest, resp *kmsg.DescribeUserSCRAMCredentialsResponse) {
	md := s.Node.Metadata()
	var users []string
	for _, u := range req.Users {
		users = append(users, u.Name)
	}
	if len(users) == 0 {
		for _, c := range md.SCRAMCredentials() {
			if !from.memory.Spend(entryCost + textCost(len(c.User))) {
				return
			}
			users = append(users, c.User)
		}
		users = slices.Compact(users)
	}
	users, repeated := distinct(users)
	for _, user := range users {
		result := kmsg.DescribeUserSCRAMCredentialsResponseResult{User: user}
		for number := int8(1); scramMechanisms[number] != "" && !repeated[user]; number++ {
			if c, ok := md.SCRAMCredential(user, scramMechanisms[number]); ok {
				info := kmsg.DescribeUserSCRAMCredentialsResponseResultCredentialInfo{Mechanism: number, Iterations: int32(c.Iterations)}
				result.CredentialInfos = append(result.CredentialInfos, info)
			}
		}
		if repeated[user] {
			result.ErrorCode, result.ErrorMessage = s.errorCodeAndMessage(errDuplicateUser)
		} else if len(result.CredentialInfos) == 0 {
			result.ErrorCode, result.ErrorMessage = s.errorCodeAndMessage(refuse(kerr.ResourceNotFound, "the store has no credential for %q", user))
		}
		resp.Results = append(resp.Results, result)
	}
}
