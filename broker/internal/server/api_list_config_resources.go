package server

import (
	"context"
	"slices"
	"strconv"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker/internal/schema"
	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/internal/slicex"
)

// ListConfigResources, versions 0 to 1.
//
// It lists the topics, the live brokers and their loggers, and the groups that have settings of their own.
//
//   - KIP-1000: the request, for subscriptions to client metrics, of which there are never any.
//   - KIP-1142: the other kinds of resource, from version 1.
var listConfigResourcesAPI = api{
	key:          kmsg.ListConfigResources.Int16(),
	minVersion:   0,
	maxVersion:   1,
	layout:       schema.ParseLayout("(@1- 1 )"),
	requestNeeds: onCluster(brokerkit.OpDescribeConfigs),
	neverWaits:   true,
	serve:        handle((*Server).listConfigResources),
}

// configResourceTypes has the kinds that Kafka knows.
var configResourceTypes = []int8{
	int8(kmsg.ConfigResourceTypeGroupConfig),
	int8(kmsg.ConfigResourceTypeClientMetrics),
	int8(kmsg.ConfigResourceTypeBrokerLogger),
	int8(kmsg.ConfigResourceTypeBroker),
	int8(kmsg.ConfigResourceTypeTopic),
}

func (s *Server) listConfigResources(_ context.Context, from caller, req *kmsg.ListConfigResourcesRequest, resp *kmsg.ListConfigResourcesResponse) {
	if req.Version == 0 {
		return
	}
	if slices.ContainsFunc(req.ResourceTypes, func(kind int8) bool { return !slices.Contains(configResourceTypes, kind) }) {
		resp.ErrorCode = kerr.UnsupportedVersion.Code
		return
	}
	md := s.Node.Metadata()
	for _, kind := range configResourceTypes {
		if len(req.ResourceTypes) > 0 && !slices.Contains(req.ResourceTypes, kind) {
			continue
		}
		for _, name := range configResourceNames(md, kmsg.ConfigResourceType(kind)) {
			if !from.memory.Spend(settingCost + textCost(len(name))) {
				return
			}
			resp.ConfigResources = append(resp.ConfigResources, kmsg.ListConfigResourcesResponseConfigResource{Name: name, Type: kind})
		}
	}
}

func configResourceNames(md *controller.Metadata, kind kmsg.ConfigResourceType) []string {
	switch kind {
	case kmsg.ConfigResourceTypeGroupConfig:
		return md.GroupsWithSettings()
	case kmsg.ConfigResourceTypeBroker, kmsg.ConfigResourceTypeBrokerLogger:
		return slicex.Map(md.Brokers, func(b controller.Broker) string { return strconv.Itoa(int(b.ID)) })
	case kmsg.ConfigResourceTypeTopic:
		return slicex.Map(md.Topics(), func(t *controller.Topic) string { return t.Name })
	default:
		return nil
	}
}
