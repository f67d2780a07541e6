package client

import (
	"cmp"
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// groupType is Kafka's name for the protocol that a group follows.
type groupType string

const (
	classicGroup  groupType = "classic"
	consumerGroup groupType = "consumer"
	shareGroup    groupType = "share"
)

// typeNamed reads a type from a listing. A broker that gives none has only classic groups.
func typeNamed(name string) groupType { return cmp.Or(groupType(name), classicGroup) }

// allGroupTypes returns the type of every group, and fails if a broker does not answer.
func (s *session) allGroupTypes(ctx context.Context) (map[string]groupType, error) {
	listed, err := s.admin.ListGroups(ctx)
	types := map[string]groupType{}
	for name, g := range listed {
		types[name] = typeNamed(g.GroupType)
	}
	return types, err
}

// groupTypes returns the type of each named group that exists. It needs only their coordinators.
//
// Each type has its own request to describe it, which reports a group of another type as missing.
// So a group that is not classic is looked for in its coordinator's list.
func (s *session) groupTypes(ctx context.Context, names ...string) (map[string]groupType, error) {
	described, err := s.admin.DescribeGroups(ctx, names...)
	if err != nil {
		return nil, err
	}
	types := map[string]groupType{}
	coordinators := map[int32]bool{}
	for name, g := range described {
		switch {
		case g.State == "Dead" && g.Err == nil || errors.Is(g.Err, kerr.GroupIDNotFound):
			coordinators[g.Coordinator.NodeID] = true
		case g.Err != nil:
			return nil, refusal("group "+name, g.Err, "")
		default:
			types[name] = classicGroup
		}
	}
	for id := range coordinators {
		listed, err := kmsg.NewPtrListGroupsRequest().RequestWith(ctx, s.client.Broker(int(id)))
		if err == nil {
			err = refusal("the coordinator's list of groups", kerr.ErrorForCode(listed.ErrorCode), "")
		}
		if err != nil {
			return nil, err
		}
		for _, g := range listed.Groups {
			if _, named := described[g.Group]; named {
				types[g.Group] = typeNamed(g.GroupType)
			}
		}
	}
	return types, nil
}
