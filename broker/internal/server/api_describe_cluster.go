package server

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit/broker/internal/schema"
	"github.com/brokerkit/brokerkit/controller"
)

// DescribeCluster, versions 0 to 2.
//
// It returns the cluster's id, its controller and its brokers.
//
//   - KIP-700: the request.
//   - KIP-919: endpoint types, from version 1. Only brokers have endpoints here.
//   - KIP-1073: brokers that are down, from version 2.
var describeClusterAPI = api{
	key:        kmsg.DescribeCluster.Int16(),
	minVersion: 0,
	maxVersion: 2,
	layout:     schema.ParseLayout("1 1@1- 1@2-"),
	access:     openToAll,
	neverWaits: true,
	serve:      handle((*Server).describeCluster),
}

// The endpoint types of DescribeCluster.
const (
	brokerEndpoints     = 1
	controllerEndpoints = 2
)

func (s *Server) describeCluster(ctx context.Context, from caller, req *kmsg.DescribeClusterRequest, resp *kmsg.DescribeClusterResponse) {
	switch req.EndpointType {
	case brokerEndpoints:
	case controllerEndpoints:
		resp.ErrorCode, resp.ErrorMessage = s.errorCodeAndMessage(refuse(kerr.MismatchedEndpointType, "controllers have no endpoints of their own; ask for brokers"))
		return
	default:
		resp.ErrorCode, resp.ErrorMessage = s.errorCodeAndMessage(refuse(kerr.UnsupportedEndpointType, "endpoint type %d is unknown", req.EndpointType))
		return
	}
	md := s.Node.Metadata()
	resp.ClusterID = md.ClusterID
	resp.ControllerID = int32(md.Controller)
	list := func(brokers []controller.Broker, fenced bool) {
		for _, b := range brokers {
			if e, ok := from.endpoint(b); ok {
				resp.Brokers = append(resp.Brokers, kmsg.DescribeClusterResponseBroker{NodeID: e.NodeID, Host: e.Host, Port: e.Port, Rack: e.Rack, IsFenced: fenced})
			}
		}
	}
	list(md.Brokers, false)
	if req.IncludeFencedBrokers {
		list(md.Down, true)
	}
	if req.IncludeClusterAuthorizedOperations {
		resp.ClusterAuthorizedOperations = s.allowedOperations(ctx, from, clusterResource)
	}
}
