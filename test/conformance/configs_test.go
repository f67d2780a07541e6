package conformance

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const throttleRate = "leader.replication.throttled.rate"

func alter(r resource, settings ...string) *kmsg.AlterConfigsRequest {
	item := kmsg.AlterConfigsRequestResource{ResourceType: r.kind, ResourceName: r.name}
	for _, setting := range settings {
		name, value := splitSetting(setting)
		item.Configs = append(item.Configs, kmsg.AlterConfigsRequestResourceConfig{Name: name, Value: value})
	}
	return &kmsg.AlterConfigsRequest{Resources: []kmsg.AlterConfigsRequestResource{item}}
}

func unset(name string) change { return change{Name: name, Op: kmsg.IncrementalAlterConfigOpDelete} }

func appendTo(name, value string) change {
	return change{Name: name, Op: kmsg.IncrementalAlterConfigOpAppend, Value: &value}
}

func subtract(name, value string) change {
	return change{Name: name, Op: kmsg.IncrementalAlterConfigOpSubtract, Value: &value}
}

func withSynonyms(req *kmsg.DescribeConfigsRequest) *kmsg.DescribeConfigsRequest {
	req.IncludeSynonyms = true
	return req
}

// noteOverrides records the settings that were set while the broker ran.
func (s *session) noteOverrides(label string, r resource) {
	s.t.Helper()
	s.settle()
	var overrides []string
	for _, c := range call(s.stage(), describeConfigs(r)).Resources[0].Configs {
		own := c.Source == kmsg.ConfigSourceDynamicTopicConfig || c.Source == kmsg.ConfigSourceGroupConfig
		if own || r.kind == kmsg.ConfigResourceTypeBroker && c.Name == throttleRate && c.Source != kmsg.ConfigSourceDefaultConfig {
			overrides = append(overrides, c.Name+"="+*c.Value+" from "+c.Source.String())
		}
	}
	slices.Sort(overrides)
	s.note(label, overrides)
}

func TestDescribeConfigsListsEveryTopicSetting(t *testing.T) {
	compare(t, kmsg.DescribeConfigs, func(s *session) {
		orders := s.topic("orders", 1, "retention.ms=1000000000", "cleanup.policy=compact, delete")
		configs := call(s, withSynonyms(describeConfigs(topicResource(orders.name)))).Resources[0].Configs
		slices.SortFunc(configs, func(a, b kmsg.DescribeConfigsResponseResourceConfig) int { return strings.Compare(a.Name, b.Name) })
		for _, c := range configs {
			switch c.Name {
			case "flush.messages":
				s.differs("Durability", *c.Value, "9223372036854775807", "1")
				c.Value, c.ConfigSynonyms[0].Value = nil, nil
			case "min.insync.replicas":
				s.differs("Source of `min.insync.replicas`", c.Source, kmsg.ConfigSourceDynamicDefaultBrokerConfig, kmsg.ConfigSourceDefaultConfig)
				c.Source, c.ConfigSynonyms = 0, c.ConfigSynonyms[len(c.ConfigSynonyms)-1:]
			}
			s.note(c.Name, c)
		}
	})
}

func TestDescribeConfigsSelects(t *testing.T) {
	compare(t, kmsg.DescribeConfigs, func(s *session) {
		orders := topicResource(s.topic("orders", 1, "retention.ms=1000000000").name)
		ask(s, "two settings and an unknown one", describeConfigs(orders, "retention.ms", "segment.bytes", "no.such.setting"))
		ask(s, "with documentation", edited(describeConfigs(orders, "retention.ms"), func(r *kmsg.DescribeConfigsRequest) { r.IncludeDocumentation = true }))
		s.note("an empty list selects all", len(call(s, describeConfigs(orders, []string{}...)).Resources[0].Configs) > 0)
		ask(s, "a missing topic", describeConfigs(topicResource(s.missingTopic().name)))
		ask(s, "an invalid name", describeConfigs(topicResource("../outside")))
		ask(s, "no resources", &kmsg.DescribeConfigsRequest{})
		twice := describeConfigs(orders, "retention.ms")
		twice.Resources = append(twice.Resources, twice.Resources...)
		ask(s, "a resource twice", twice)

		ask(s, "this broker", withSynonyms(describeConfigs(brokerResource("1"),
			"message.max.bytes", "auto.create.topics.enable", "offsets.topic.num.partitions", "num.partitions")))
		ask(s, "another broker", describeConfigs(brokerResource("2")))
		ask(s, "a broker that is not a number", describeConfigs(brokerResource("one")))
		ask(s, "an unknown kind of resource", describeConfigs(resource{99, "x"}))
	})
}

func TestDescribeConfigsLeavesOutWhatWeLack(t *testing.T) {
	compare(t, kmsg.DescribeConfigs, func(s *session) {
		s.differs("Broker settings", len(call(s, describeConfigs(brokerResource("1"), "num.io.threads")).Resources[0].Configs), 1, 0)
		metrics := call(s, describeConfigs(resource{kmsg.ConfigResourceTypeClientMetrics, "any"}))
		s.codesDiffer("Client metrics", metrics.Resources[0].ErrorCode, nil, kerr.InvalidRequest)
		s.note("the loggers", errorName(call(s, describeConfigs(resource{kmsg.ConfigResourceTypeBrokerLogger, "1"})).Resources[0].ErrorCode))
		ask(s, "another broker's loggers", describeConfigs(resource{kmsg.ConfigResourceTypeBrokerLogger, "2"}))
		tiered := call(s, validating(createTopics(newTopic(s.name("tiered"), 1, 1, "remote.storage.enable=true"))))
		s.note("tiered storage, which is off", errorName(tiered.Topics[0].ErrorCode))
	})
}

func TestAlterConfigsReplacesATopicsSettings(t *testing.T) {
	compare(t, kmsg.AlterConfigs, func(s *session) {
		created := s.topic("orders", 1, "retention.ms=1000000000")
		orders := topicResource(created.name)
		ask(s, "replace", alter(orders, "max.message.bytes=10", "segment.ms=1000000000"))
		s.noteOverrides("replaced", orders)
		ask(s, "the limit is in force", produce(created, 0, batchOf("a").encode()))

		ask(s, "only validated", edited(alter(orders, "retention.ms=5"), func(r *kmsg.AlterConfigsRequest) { r.ValidateOnly = true }))
		ask(s, "an unknown setting", alter(orders, "retention.ms=5", "no.such.setting=1"))
		ask(s, "an invalid value", alter(orders, "retention.ms=soon"))
		ask(s, "a null value", alter(orders, "retention.ms"))
		ask(s, "a setting twice", alter(orders, "retention.ms=5", "retention.ms=6"))
		ask(s, "an unknown kind of resource", alter(resource{99, "x"}, "retention.ms=5"))
		ask(s, "a missing topic", alter(topicResource(s.missingTopic().name), "retention.ms=5"))
		ask(s, "an invalid name", alter(topicResource("../outside"), "retention.ms=5"))
		ask(s, "an empty name", alter(topicResource(""), "retention.ms=5"))
		ask(s, "no resources", &kmsg.AlterConfigsRequest{})
		s.noteOverrides("unchanged", orders)

		ask(s, "clear", alter(orders))
		s.noteOverrides("cleared", orders)
	})
}

func TestIncrementalAlterConfigsEditsATopicsSettings(t *testing.T) {
	compare(t, kmsg.IncrementalAlterConfigs, func(s *session) {
		orders := topicResource(s.topic("orders", 1, "retention.ms=1000000000").name)
		try := func(label string, changes ...change) {
			ask(s, label, alterIncrementally(orders, changes...))
			s.noteOverrides(label+": the result", orders)
		}
		try("set", set("segment.ms", "1000000000"))
		try("delete", unset("retention.ms"), unset("retention.bytes"))
		try("append to a default", appendTo("cleanup.policy", "compact"))
		try("append what is there", appendTo("cleanup.policy", "delete"))
		try("subtract", subtract("cleanup.policy", "delete"))
		try("subtract what is not there", subtract("cleanup.policy", "delete"))
		try("subtract the last", subtract("cleanup.policy", "compact"))
		try("append several", appendTo("leader.replication.throttled.replicas", "0:1,1:1"))
		try("delete an unknown setting", unset("no.such.setting"))
		try("no changes")
	})
}

func TestIncrementalAlterConfigsRefuses(t *testing.T) {
	compare(t, kmsg.IncrementalAlterConfigs, func(s *session) {
		orders := topicResource(s.topic("orders", 1).name)
		good := set("retention.ms", "1000000000")
		try := func(label string, changes ...change) { ask(s, label, alterIncrementally(orders, changes...)) }
		try("an unknown setting", good, set("no.such.setting", "1"))
		try("an invalid value", set("retention.ms", "soon"))
		try("too small a segment", set("segment.bytes", "1000"))
		try("lags that contradict", set("min.compaction.lag.ms", "10"), set("max.compaction.lag.ms", "5"))
		try("a null value", change{Name: "retention.ms"})
		try("a setting twice", good, unset("retention.ms"))
		try("append to a number", appendTo("retention.ms", "5"))
		try("subtract from a number", subtract("retention.ms", "5"))
		try("append an invalid item", appendTo("cleanup.policy", "shred"))
		unknownOperation := call(s, alterIncrementally(orders, change{Name: "retention.ms", Op: 9, Value: new("5")}))
		s.codesDiffer(kafkaFails, unknownOperation.Resources[0].ErrorCode, kerr.UnknownServerError, kerr.InvalidRequest)
		ask(s, "only validated", edited(alterIncrementally(orders, good), func(r *kmsg.IncrementalAlterConfigsRequest) { r.ValidateOnly = true }))
		twice := alterIncrementally(orders, good)
		twice.Resources = append(twice.Resources, twice.Resources...)
		ask(s, "a resource twice", twice)
		ask(s, "a missing topic", alterIncrementally(topicResource(s.missingTopic().name), good))
		ask(s, "an empty name", alterIncrementally(topicResource(""), good))
		ask(s, "an unknown kind of resource", alterIncrementally(resource{99, "x"}, good))
		s.noteOverrides("nothing changed", orders)
	})
}

func TestBrokerSettingsAreLayered(t *testing.T) {
	compareAlone(t, kmsg.IncrementalAlterConfigs, func(s *session) {
		const retention = "log.retention.bytes"
		cluster, broker := brokerResource(""), brokerResource("1")
		orders := topicResource(s.topic("orders", 1).name)
		try := func(label string, r resource, changes ...change) {
			ask(s, label, alterIncrementally(r, changes...))
			s.settle()
			ask(s, label+": the cluster", withSynonyms(describeConfigs(cluster, retention)))
			ask(s, label+": the broker", withSynonyms(describeConfigs(broker, retention)))
			ask(s, label+": a topic", withSynonyms(describeConfigs(orders, "retention.bytes")))
		}
		try("set for the cluster", cluster, set(retention, "2000000000"))
		try("set for the broker", broker, set(retention, "3000000000"))
		try("delete for the cluster", cluster, unset(retention))
		try("delete for the broker", broker, unset(retention))

		ask(s, "a setting read only at start-up", alterIncrementally(broker, set("auto.create.topics.enable", "false")))
		ask(s, "an invalid value", alterIncrementally(broker, set(retention, "plenty")))
		ask(s, "another broker", alterIncrementally(brokerResource("2"), set(retention, "3000000000")))
		ask(s, "a broker that is not a number", alterIncrementally(brokerResource("one"), set(retention, "3000000000")))
	})
}

func TestAlterConfigsReplacesABrokersSettings(t *testing.T) {
	compareAlone(t, kmsg.AlterConfigs, func(s *session) {
		broker := brokerResource("1")
		ask(s, "throttle", alter(broker, throttleRate+"=1000000"))
		s.noteOverrides("throttled", broker)
		ask(s, "a setting read only at start-up", alter(broker, "auto.create.topics.enable=false"))
		ask(s, "another broker", alter(brokerResource("2"), throttleRate+"=1000000"))
		require.Zero(s.t, ask(s, "clear", alter(broker)).Resources[0].ErrorCode)
		s.noteOverrides("cleared", broker)
	})
}
