package server

import (
	"context"
	"errors"
	"strconv"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker/internal/schema"
	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/internal/topicname"
)

// IncrementalAlterConfigs, versions 0 to 1.
//
// It changes single settings of topics, groups and brokers.
//
//   - KIP-339: the request.
//   - KIP-412: the level of the broker's logger.
//   - KIP-848: the settings of groups.
var incrementalAlterConfigsAPI = api{
	key:        kmsg.IncrementalAlterConfigs.Int16(),
	minVersion: 0,
	maxVersion: 1,
	layout:     schema.ParseLayout("[ 1 s [ s 1 s ] ] 1"),
	items:      schema.Structs("Resources"),
	itemNeeds:  onSettings(brokerkit.OpAlterConfigs),
	serve:      handle((*Server).incrementalAlterConfigs),
}

func (s *Server) incrementalAlterConfigs(ctx context.Context, from caller, req *kmsg.IncrementalAlterConfigsRequest, resp *kmsg.IncrementalAlterConfigsResponse) {
	resp.Resources = s.alterSettings(ctx, from, req.Resources, false, req.ValidateOnly)
}

func (s *Server) alterSettings(ctx context.Context, from caller, resources []kmsg.IncrementalAlterConfigsRequestResource, replace, validateOnly bool) []kmsg.IncrementalAlterConfigsResponseResource {
	ctx, cancel := context.WithTimeout(ctx, defaultAdminTimeout)
	defer cancel()
	var changes adminBatch[controller.SettingsChange]
	for _, r := range resources {
		if r.ResourceType == kmsg.ConfigResourceTypeBrokerLogger && !replace {
			changes.addOutcome(s.alterLogger(r, validateOnly))
			continue
		}
		change, err := s.settingsChange(r, replace)
		if err == nil && change.Group != "" {
			err = s.mayEditGroup(ctx, from, change)
		}
		changes.add(change, err)
	}
	results := make([]kmsg.IncrementalAlterConfigsResponseResource, len(resources))
	for i, err := range changes.outcomes(s.Node.AlterSettings(ctx, changes.items, controller.AdminOptions{ValidateOnly: validateOnly})) {
		results[i].ResourceType, results[i].ResourceName = resources[i].ResourceType, resources[i].ResourceName
		if resources[i].ResourceType == kmsg.ConfigResourceTypeBroker && errors.Is(err, controller.ErrInvalidSetting) {
			err = refuse(kerr.InvalidRequest, "%v", err) // Kafka keeps INVALID_CONFIG for topics and groups
		}
		results[i].ErrorCode, results[i].ErrorMessage = s.errorCodeAndMessage(err)
		for _, c := range resources[i].Configs {
			if err == nil && c.Op != kmsg.IncrementalAlterConfigOpDelete {
				s.warnIfNoEffect(resources[i].ResourceName, c.Name)
			}
		}
	}
	return results
}

func (s *Server) settingsChange(r kmsg.IncrementalAlterConfigsRequestResource, replace bool) (controller.SettingsChange, error) {
	change := controller.SettingsChange{Replace: replace}
	switch {
	case r.ResourceType == kmsg.ConfigResourceTypeTopic && r.ResourceName == "":
		return change, refuse(kerr.InvalidRequest, "no topic is named; the defaults for all topics are a broker's settings")
	case r.ResourceType == kmsg.ConfigResourceTypeTopic:
		if err := topicname.Check(r.ResourceName); err != nil {
			return change, refuse(kerr.InvalidTopicException, "%v", err)
		}
		change.Topic = r.ResourceName
	case r.ResourceType == kmsg.ConfigResourceTypeGroupConfig && r.ResourceName == "":
		return change, errNoGroupNamed
	case r.ResourceType == kmsg.ConfigResourceTypeGroupConfig:
		change.Group = r.ResourceName
	case r.ResourceType == kmsg.ConfigResourceTypeClientMetrics:
		return change, errNoClientMetrics
	case r.ResourceType != kmsg.ConfigResourceTypeBroker:
		return change, errNoSettings
	case r.ResourceName == "":
		change.ForBroker, change.Broker = true, controller.AllBrokers
	case r.ResourceName != strconv.Itoa(int(s.ID)):
		return change, s.errOtherBroker(r.ResourceName)
	default:
		change.ForBroker, change.Broker = true, s.ID
	}
	for _, c := range r.Configs {
		if c.Value == nil && c.Op != kmsg.IncrementalAlterConfigOpDelete {
			return change, refuse(kerr.InvalidRequest, "%s has a null value", c.Name)
		}
		change.Edits = append(change.Edits, controller.Edit{Op: controller.EditOp(c.Op), Name: c.Name, Value: textOf(c.Value)})
	}
	return change, nil
}
