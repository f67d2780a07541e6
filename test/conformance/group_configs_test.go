package conformance

import (
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func (s *session) groupResource(name string) resource {
	return resource{kmsg.ConfigResourceTypeGroupConfig, s.name(name)}
}

func TestDescribeConfigsListsEveryGroupSetting(t *testing.T) {
	compare(t, kmsg.DescribeConfigs, func(s *session) {
		workers := s.groupResource("workers")
		s.requireOK(call(s.stage(), alterIncrementally(workers,
			set("share.delivery.count.limit", " 07"), set("share.auto.offset.reset", "by_duration:PT1H"))).Resources[0].ErrorCode)
		s.settle()
		configs := call(s, withSynonyms(describeConfigs(workers))).Resources[0].Configs
		ofStreams := func(c kmsg.DescribeConfigsResponseResourceConfig) bool { return strings.HasPrefix(c.Name, "streams.") }
		s.differs("Group settings", slices.ContainsFunc(configs, ofStreams), true, false)
		configs = slices.DeleteFunc(configs, ofStreams)
		ofQueues := func(c kmsg.DescribeConfigsResponseResourceConfig) bool { return strings.HasPrefix(c.Name, "queue.") }
		s.differs("Queues", slices.ContainsFunc(configs, ofQueues), false, true)
		configs = slices.DeleteFunc(configs, ofQueues)
		slices.SortFunc(configs, func(a, b kmsg.DescribeConfigsResponseResourceConfig) int { return strings.Compare(a.Name, b.Name) })
		for _, c := range configs {
			s.note(c.Name, c)
		}
		ask(s, "a group with none of its own", describeConfigs(s.groupResource("plain"), "share.isolation.level", "no.such.setting"))
		ask(s, "an empty name", describeConfigs(resource{kmsg.ConfigResourceTypeGroupConfig, ""}))
	})
}

func TestBrokersHaveKafkasDefaultsForGroups(t *testing.T) {
	compareFrom(t, kmsg.DescribeConfigs, 4, func(s *session) {
		names := []string{
			"group.consumer.assignors", "group.consumer.migration.policy", "group.share.max.size", "group.share.max.share.sessions",
			"errors.deadletterqueue.topic.name.prefix", "errors.deadletterqueue.auto.create.topics.enable",
		}
		for _, bound := range []string{"", "min.", "max."} {
			for _, name := range []string{"session.timeout.ms", "heartbeat.interval.ms", "assignment.interval.ms"} {
				names = append(names, "group.consumer."+bound+name, "group.share."+bound+name)
			}
			for _, name := range []string{"record.lock.duration.ms", "delivery.count.limit", "partition.max.record.locks"} {
				names = append(names, "group.share."+bound+name)
			}
		}
		for _, name := range names {
			for _, c := range call(s, describeConfigs(brokerResource("1"), name)).Resources[0].Configs {
				s.note(name, *c.Value+" "+c.ConfigType.String())
			}
		}
	})
}

func TestIncrementalAlterConfigsEditsAGroupsSettings(t *testing.T) {
	compare(t, kmsg.IncrementalAlterConfigs, func(s *session) {
		workers := s.groupResource("work/ers é")
		good := set("share.isolation.level", "read_committed")
		try := func(label string, changes ...change) { ask(s, label, alterIncrementally(workers, changes...)) }
		try("set", set("consumer.session.timeout.ms", "50000"), set("errors.deadletterqueue.topic.name", "dlq.jobs"))
		s.noteOverrides("set", workers)
		try("delete", unset("consumer.session.timeout.ms"), unset("share.isolation.level"))
		try("an unknown setting", good, set("no.such.setting", "1"))
		try("a broker's name", set("group.share.session.timeout.ms", "50000"))
		try("not a number", set("share.session.timeout.ms", "soon"))
		try("below the broker's bound", set("share.partition.max.record.locks", "99"))
		try("above the broker's bound", set("share.delivery.count.limit", "11"))
		try("an unknown start", set("share.auto.offset.reset", "none"))
		try("a negative duration", set("share.auto.offset.reset", "by_duration:-PT1H"))
		try("a duration in another form", set("share.auto.offset.reset", "by_duration:1h"))
		try("an isolation level in capitals", set("share.isolation.level", "READ_COMMITTED"))
		try("an internal dead-letter topic", set("errors.deadletterqueue.topic.name", "__dead"))
		try("a null value", change{Name: "share.isolation.level"})
		try("a setting twice", good, unset("share.isolation.level"))
		try("append to a number", appendTo("share.delivery.count.limit", "5"))
		twice := alterIncrementally(workers, good)
		twice.Resources = append(twice.Resources, twice.Resources...)
		ask(s, "a resource twice", twice)
		ask(s, "an empty name", alterIncrementally(resource{kmsg.ConfigResourceTypeGroupConfig, ""}, good))

		validate := func(c change) int16 {
			return call(s, edited(alterIncrementally(workers, c), func(r *kmsg.IncrementalAlterConfigsRequest) { r.ValidateOnly = true })).Resources[0].ErrorCode
		}
		s.note("only validated", errorName(validate(good)))
		for _, withoutEffect := range []change{
			set("streams.num.standby.replicas", "1"), set("share.assignor.offload.enable", "false"),
			set("errors.deadletterqueue.topic.name", "unprefixed"), set("errors.deadletterqueue.topic.name", "dlq./"),
		} {
			s.codesDiffer("Group settings", validate(withoutEffect), nil, kerr.InvalidConfig)
		}
		s.noteOverrides("nothing else changed", workers)
	})
}

func TestAlterConfigsReplacesAGroupsSettings(t *testing.T) {
	compare(t, kmsg.AlterConfigs, func(s *session) {
		workers := s.groupResource("workers")
		ask(s, "set", alter(workers, "share.auto.offset.reset=earliest"))
		ask(s, "replace", alter(workers, "share.delivery.count.limit=3"))
		ask(s, "an invalid value", alter(workers, "share.delivery.count.limit=1"))
		s.noteOverrides("replaced", workers)
		ask(s, "clear", alter(workers))
		s.noteOverrides("cleared", workers)
	})
}

func TestListConfigResources(t *testing.T) {
	compare(t, kmsg.ListConfigResources, func(s *session) {
		orders, workers, cleared := s.topic("orders", 1), s.groupResource("workers"), s.groupResource("cleared")
		for _, req := range []*kmsg.AlterConfigsRequest{
			alter(workers, "share.auto.offset.reset=earliest"), alter(cleared, "share.auto.offset.reset=earliest"), alter(cleared),
		} {
			s.requireOK(call(s.stage(), req).Resources[0].ErrorCode)
		}
		s.settle()
		list := func(label string, kinds ...kmsg.ConfigResourceType) {
			req := kmsg.NewPtrListConfigResourcesRequest()
			for _, kind := range kinds {
				req.ResourceTypes = append(req.ResourceTypes, int8(kind))
			}
			resp := call(s, req)
			resp.ConfigResources = slices.DeleteFunc(resp.ConfigResources, func(r kmsg.ListConfigResourcesResponseConfigResource) bool {
				return r.Type == int8(kmsg.ConfigResourceTypeBrokerLogger) || !slices.Contains([]string{"1", orders.name, workers.name, cleared.name}, r.Name)
			})
			slices.SortFunc(resp.ConfigResources, func(a, b kmsg.ListConfigResourcesResponseConfigResource) int { return strings.Compare(a.Name, b.Name) })
			s.record(label, resp)
		}
		list("all")
		list("groups", kmsg.ConfigResourceTypeGroupConfig)
		list("topics and brokers", kmsg.ConfigResourceTypeTopic, kmsg.ConfigResourceTypeBroker)
		list("client metrics", kmsg.ConfigResourceTypeClientMetrics)
		list("an unknown kind", kmsg.ConfigResourceTypeTopic, 99)
	})
}
