package server

import (
	"context"
	"maps"
	"slices"
	"strconv"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker/internal/schema"
	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/internal/settings"
	"github.com/brokerkit/brokerkit/internal/topicname"
)

// DescribeConfigs, versions 1 to 4.
//
// It returns the settings of topics, of groups and of this broker.
//
//   - KIP-133: the request.
//   - KIP-226: synonyms, and each value's source.
//   - KIP-412: the level of the broker's logger.
//   - KIP-569: types and documentation, from version 3.
//   - KIP-848: the settings of groups.
var describeConfigsAPI = api{
	key:        kmsg.DescribeConfigs.Int16(),
	minVersion: 1,
	maxVersion: 4,
	layout:     schema.ParseLayout("[ 1 s ( s ) ] 1 1@3-"),
	items:      schema.Structs("Resources"),
	itemNeeds:  onSettings(brokerkit.OpDescribeConfigs),
	neverWaits: true,
	serve:      handle((*Server).describeConfigs),
}

type configEntry = kmsg.DescribeConfigsResponseResourceConfig

// layerSources gives Kafka's name for the layers of a broker's settings. The numbers are indexes in [Server.brokerLayers].
var layerSources = map[int]kmsg.ConfigSource{
	0:                     kmsg.ConfigSourceDynamicBrokerConfig,
	1:                     kmsg.ConfigSourceDynamicDefaultBrokerConfig,
	2:                     kmsg.ConfigSourceStaticBrokerConfig,
	settings.DefaultLayer: kmsg.ConfigSourceDefaultConfig,
}

func sourceOf(s *settings.Setting, layer int) kmsg.ConfigSource {
	switch {
	case layer != settings.OverrideLayer:
		return layerSources[layer]
	case s.GroupName != "":
		return kmsg.ConfigSourceGroupConfig
	}
	return kmsg.ConfigSourceDynamicTopicConfig
}

func (s *Server) describeConfigs(ctx context.Context, from caller, req *kmsg.DescribeConfigsRequest, resp *kmsg.DescribeConfigsResponse) {
	md := s.Node.Metadata()
	for _, r := range req.Resources {
		result := kmsg.DescribeConfigsResponseResource{ResourceType: r.ResourceType, ResourceName: r.ResourceName}
		configs, err := s.configsOf(ctx, md, r.ResourceType, r.ResourceName)
		result.ErrorCode, result.ErrorMessage = s.errorCodeAndMessage(err)
		for _, c := range configs {
			if len(r.ConfigNames) > 0 && !slices.Contains(r.ConfigNames, c.Name) {
				continue
			}
			if !req.IncludeSynonyms {
				c.ConfigSynonyms = nil
			}
			if !req.IncludeDocumentation {
				c.Documentation = nil
			}
			result.Configs = append(result.Configs, c)
		}
		if !from.memory.Spend(configsCost(result.Configs)) {
			return
		}
		resp.Resources = append(resp.Resources, result)
	}
}

func configsCost(configs []configEntry) (cost int64) {
	for _, c := range configs {
		cost += settingCost + textCost(len(c.Name)+len(*c.Value)+len(textOf(c.Documentation)))
		for _, synonym := range c.ConfigSynonyms {
			cost += settingCost/2 + textCost(len(synonym.Name)+len(*synonym.Value))
		}
	}
	return cost
}

func (s *Server) configsOf(ctx context.Context, md *controller.Metadata, kind kmsg.ConfigResourceType, name string) ([]configEntry, error) {
	switch {
	case kind == kmsg.ConfigResourceTypeTopic:
		if err := topicname.Check(name); err != nil {
			return nil, refuse(kerr.InvalidTopicException, "%v", err)
		}
		t, ok := md.Topic(name)
		if !ok {
			return nil, refuse(kerr.UnknownTopicOrPartition, "topic %q does not exist", name)
		}
		return topicConfigs(t.Settings, s.brokerLayers(md)), nil
	case kind == kmsg.ConfigResourceTypeGroupConfig && name == "":
		return nil, errNoGroupNamed
	case kind == kmsg.ConfigResourceTypeGroupConfig:
		return groupConfigs(md.GroupSettings(name), s.brokerLayers(md)), nil
	case kind == kmsg.ConfigResourceTypeBrokerLogger:
		return s.loggerConfigs(ctx, name)
	case kind == kmsg.ConfigResourceTypeClientMetrics:
		return nil, errNoClientMetrics
	case kind != kmsg.ConfigResourceTypeBroker:
		return nil, errNoSettings
	case name == "":
		shared := brokerConfigs([]map[string]string{nil, md.BrokerSettings(controller.AllBrokers)})
		shared = slices.DeleteFunc(shared, func(c configEntry) bool { return c.Source == kmsg.ConfigSourceDefaultConfig })
		for i := range shared {
			shared[i].ConfigSynonyms = shared[i].ConfigSynonyms[:1] // the default is a broker's, not the cluster's
		}
		return shared, nil
	case name != strconv.Itoa(int(s.ID)):
		return nil, s.errOtherBroker(name)
	default:
		return append(brokerConfigs(s.brokerLayers(md)), s.identityConfigs(md)...), nil
	}
}

func topicConfigs(overrides map[string]string, layers []map[string]string) (configs []configEntry) {
	for _, s := range settings.All() {
		if _, set := overrides[s.TopicName]; s.TopicName != "" && (set || !s.ListedOnlyIfSet) {
			configs = append(configs, describeSetting(s, s.TopicName, s.Origins(overrides, layers...)))
		}
	}
	return configs
}

func groupConfigs(overrides map[string]string, layers []map[string]string) (configs []configEntry) {
	for _, s := range settings.All() {
		if s.GroupName != "" {
			configs = append(configs, describeSetting(s, s.GroupName, s.Origins(overrides, layers...)))
		}
	}
	return configs
}

func brokerConfigs(layers []map[string]string) (configs []configEntry) {
	for _, s := range settings.All() {
		if s.BrokerName != "" {
			c := describeSetting(s, s.BrokerName, s.Origins(nil, layers...))
			c.ReadOnly = !s.Dynamic
			configs = append(configs, c)
		}
	}
	return configs
}

func describeSetting(s *settings.Setting, name string, origins []settings.Origin) configEntry {
	c := configEntry{Name: name, Value: &origins[0].Value, Source: sourceOf(s, origins[0].Layer), ConfigType: kmsg.ConfigType(s.Type), Documentation: &s.Doc}
	for _, o := range origins {
		if o.Name != "" {
			c.ConfigSynonyms = append(c.ConfigSynonyms, kmsg.DescribeConfigsResponseResourceConfigConfigSynonym{Name: o.Name, Value: &o.Text, Source: sourceOf(s, o.Layer)})
		}
	}
	return c
}

// identityConfigs describes what Kafka holds as settings and we take as fields of
// a broker's configuration. Tools look for them.
func (s *Server) identityConfigs(md *controller.Metadata) (configs []configEntry) {
	id := strconv.Itoa(int(s.ID))
	values := map[string]string{"broker.id": id, "node.id": id, "log.dirs": s.Dir}
	if self, ok := md.Broker(s.ID); ok {
		values["advertised.listeners"] = s.AdvertisedListeners
		if self.Rack != "" {
			values["broker.rack"] = self.Rack
		}
	}
	for _, name := range slices.Sorted(maps.Keys(values)) {
		configs = append(configs, configEntry{
			Name: name, Value: new(values[name]), ReadOnly: true,
			Source: kmsg.ConfigSourceStaticBrokerConfig, ConfigType: kmsg.ConfigTypeString,
		})
	}
	return configs
}
