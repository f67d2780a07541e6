package server

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker/internal/schema"
)

// AlterConfigs, versions 0 to 2.
//
// It replaces all the overrides of a topic, a group or a broker.
//
//   - KIP-133: the request.
//   - KIP-226: the settings of brokers.
var alterConfigsAPI = api{
	key:        kmsg.AlterConfigs.Int16(),
	minVersion: 0,
	maxVersion: 2,
	layout:     schema.ParseLayout("[ 1 s [ s s ] ] 1"),
	items:      schema.Structs("Resources"),
	itemNeeds:  onSettings(brokerkit.OpAlterConfigs),
	serve:      handle((*Server).alterConfigs),
}

// alterConfigs serves the request as an incremental one that drops every override, and then sets.
func (s *Server) alterConfigs(ctx context.Context, from caller, req *kmsg.AlterConfigsRequest, resp *kmsg.AlterConfigsResponse) {
	resources := make([]kmsg.IncrementalAlterConfigsRequestResource, len(req.Resources))
	for i, r := range req.Resources {
		resources[i].ResourceType, resources[i].ResourceName = r.ResourceType, r.ResourceName
		for _, c := range r.Configs {
			resources[i].Configs = append(resources[i].Configs, kmsg.IncrementalAlterConfigsRequestResourceConfig{Name: c.Name, Value: c.Value})
		}
	}
	for _, result := range s.alterSettings(ctx, from, resources, true, req.ValidateOnly) {
		resp.Resources = append(resp.Resources, kmsg.AlterConfigsResponseResource(result))
	}
}
