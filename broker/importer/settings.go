package importer

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit/internal/settings"
)

// inherited lists the settings that decide which records a topic takes and keeps. Where the source
// has one by its brokers' default and the target's differs, the topic gets an override. The defaults
// for durability stay the target's.
var inherited = []string{
	"cleanup.policy", "compression.type", "delete.retention.ms", "max.compaction.lag.ms", "max.message.bytes",
	"message.timestamp.after.max.ms", "message.timestamp.before.max.ms", "message.timestamp.type",
	"min.cleanable.dirty.ratio", "min.compaction.lag.ms", "retention.bytes", "retention.ms", "segment.bytes", "segment.ms",
}

// topicSettings is what a topic's settings in the source mean for its import.
type topicSettings struct {
	// overrides and defaults hold those that the target is to have.
	overrides, defaults map[string]string
	compacted, tiered   bool
	tombstoneRetention  time.Duration
}

const maxDescribed = 200

type setting = kmsg.DescribeConfigsResponseResourceConfig

// describe gives found the settings of each topic or group.
func (c *cluster) describe(ctx context.Context, kind kmsg.ConfigResourceType, names []string, found func(name string, all []setting)) error {
	for some := range slices.Chunk(names, maxDescribed) {
		req := kmsg.NewPtrDescribeConfigsRequest()
		for _, name := range some {
			req.Resources = append(req.Resources, kmsg.DescribeConfigsRequestResource{ResourceType: kind, ResourceName: name})
		}
		resp, err := ask[*kmsg.DescribeConfigsResponse](ctx, c, req)
		if err != nil {
			return err
		}
		for _, resource := range resp.Resources {
			if err := c.refusal("reading the settings of "+resource.ResourceName, resource.ErrorCode, resource.ErrorMessage); err != nil {
				return err
			}
			if slices.Contains(some, resource.ResourceName) {
				found(resource.ResourceName, resource.Configs)
			}
		}
	}
	return nil
}

// set gives topics or groups overrides, which are by name.
func (c *cluster) set(ctx context.Context, kind kmsg.ConfigResourceType, overrides map[string]map[string]string) (failure error) {
	for some := range slices.Chunk(slices.Sorted(maps.Keys(overrides)), maxDescribed) {
		req := kmsg.NewPtrIncrementalAlterConfigsRequest()
		for _, name := range some {
			resource := kmsg.IncrementalAlterConfigsRequestResource{ResourceType: kind, ResourceName: name}
			for key, value := range overrides[name] {
				resource.Configs = append(resource.Configs, kmsg.IncrementalAlterConfigsRequestResourceConfig{Name: key, Value: &value})
			}
			req.Resources = append(req.Resources, resource)
		}
		resp, err := ask[*kmsg.IncrementalAlterConfigsResponse](ctx, c, req)
		if err != nil {
			return err
		}
		for _, resource := range resp.Resources {
			failure = worse(failure, c.refusal("changing the settings of "+resource.ResourceName, resource.ErrorCode, resource.ErrorMessage))
		}
	}
	return failure
}

func (r *run) readSettings(ctx context.Context) error {
	if _, err := r.survey(ctx); err != nil { // which drops a topic that has been deleted
		return err
	}
	return r.source.describe(ctx, kmsg.ConfigResourceTypeTopic, slices.Sorted(maps.Keys(r.topics)), func(name string, all []setting) {
		r.topics[name].settings = r.translate(name, all)
	})
}

func (r *run) translate(topic string, all []setting) topicSettings {
	s := topicSettings{overrides: map[string]string{}, defaults: map[string]string{}}
	for _, entry := range all {
		name, value := entry.Name, textOf(entry.Value)
		isOverride := entry.Source == kmsg.ConfigSourceDynamicTopicConfig
		s.tiered = s.tiered || name == "remote.storage.enable" && value == "true"
		if entry.Value == nil || !isOverride && !slices.Contains(inherited, name) {
			continue
		}
		switch err := settings.CheckTopic(map[string]string{name: value}); {
		case strings.HasSuffix(name, ".throttled.replicas"): // which name the source's brokers
		case err != nil:
			r.note("topic %s does not get %s=%s: %v", topic, name, value, err)
		case !isOverride:
			s.defaults[name] = value
		default:
			s.overrides[name] = value
			if settings.HasNoEffect(name) {
				r.note("topic %s has %s=%s, which has no effect here", topic, name, value)
			}
		}
	}
	inForce := maps.Clone(s.defaults)
	maps.Copy(inForce, s.overrides)
	resolved := settings.ForTopic(inForce)
	s.compacted, s.tombstoneRetention = resolved.Compact, resolved.TombstoneRetention
	return s
}

// copySettings changes those that differ in the target. Until the cut-over they delete nothing there.
func (r *run) copySettings(ctx context.Context) error {
	if _, err := r.survey(ctx); err != nil {
		return err
	}
	changes := map[string]map[string]string{}
	err := r.target.describe(ctx, kmsg.ConfigResourceTypeTopic, slices.Sorted(maps.Keys(r.topics)), func(name string, all []setting) {
		wanted := r.topics[name].settings
		differing := maps.Clone(wanted.defaults)
		maps.Copy(differing, wanted.overrides)
		for _, entry := range all {
			_, needsOverride := wanted.overrides[entry.Name]
			if differing[entry.Name] == textOf(entry.Value) && (!needsOverride || entry.Source == kmsg.ConfigSourceDynamicTopicConfig) {
				delete(differing, entry.Name)
			}
		}
		if len(differing) > 0 {
			changes[name] = differing
		}
	})
	if err != nil {
		return err
	}
	return r.target.set(ctx, kmsg.ConfigResourceTypeTopic, changes)
}

// copyGroupSettings copies the overrides of the groups that have offsets in the topics.
func (r *run) copyGroupSettings(ctx context.Context) error {
	overrides := map[string]map[string]string{}
	err := r.source.describe(ctx, kmsg.ConfigResourceTypeGroupConfig, slices.Sorted(maps.Keys(r.committed)), func(group string, all []setting) {
		for _, entry := range all {
			switch {
			case entry.Source != kmsg.ConfigSourceGroupConfig:
			case !settings.IsGroupSetting(entry.Name):
				r.note("group %q does not get %s=%s: there is no such setting here", group, entry.Name, textOf(entry.Value))
			case overrides[group] == nil:
				overrides[group] = map[string]string{entry.Name: textOf(entry.Value)}
			default:
				overrides[group][entry.Name] = textOf(entry.Value)
			}
		}
	})
	if err == nil {
		err = r.target.set(ctx, kmsg.ConfigResourceTypeGroupConfig, overrides)
	}
	switch {
	case errors.Is(err, ErrSource) && errors.Is(err, kerr.InvalidRequest): // before Kafka 4, groups have no settings
	case errors.Is(err, kerr.GroupAuthorizationFailed), errors.Is(err, kerr.InvalidConfig):
		r.note("groups' settings are not all copied: %v", err)
	default:
		return err
	}
	return nil
}
