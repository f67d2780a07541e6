package conformance

import (
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// askCreate records the answer to req with, of each topic's settings, only
// retention.ms and cleanup.policy. The whole list is compared with DescribeConfigs.
func askCreate(s *session, label string, req *kmsg.CreateTopicsRequest) {
	s.t.Helper()
	resp := call(s, req)
	for i := range resp.Topics {
		resp.Topics[i].Configs = slices.DeleteFunc(resp.Topics[i].Configs, func(c kmsg.CreateTopicsResponseTopicConfig) bool {
			return c.Name != "retention.ms" && c.Name != "cleanup.policy"
		})
	}
	s.record(label, resp)
}

// placed returns a topic whose partitions, from the first given, have these replicas.
func placed(name string, first int32, replicas ...[]int32) kmsg.CreateTopicsRequestTopic {
	t := newTopic(name, -1, -1)
	for i, r := range replicas {
		t.ReplicaAssignment = append(t.ReplicaAssignment, kmsg.CreateTopicsRequestTopicReplicaAssignment{Partition: first + int32(i), Replicas: r})
	}
	return t
}

func validating(req *kmsg.CreateTopicsRequest) *kmsg.CreateTopicsRequest {
	req.ValidateOnly = true
	return req
}

// noteTopics records the partitions that each topic has.
func (s *session) noteTopics(label string, names ...string) {
	s.t.Helper()
	s.settle()
	s.note(label, call(s.stage(), metadata(names...)).Topics)
}

func TestCreateTopicsCreates(t *testing.T) {
	compare(t, kmsg.CreateTopics, func(s *session) {
		plain, defaults, manual, checked := s.name("plain"), s.name("defaults"), s.name("manual"), s.name("checked")
		askCreate(s, "with a setting", createTopics(newTopic(plain, 2, 1, "retention.ms=1000000000")))
		askCreate(s, "with the broker's counts", createTopics(newTopic(defaults, -1, -1)))
		askCreate(s, "with replicas given", createTopics(placed(manual, 0, []int32{1}, []int32{1})))
		askCreate(s, "only validated", validating(createTopics(newTopic(checked, 3, 1, "cleanup.policy=compact"))))
		s.noteTopics("the topics", plain, defaults, manual, checked)

		askCreate(s, "again", createTopics(newTopic(plain, 2, 1)))
		askCreate(s, "again, only validated", validating(createTopics(newTopic(plain, 2, 1))))
		askCreate(s, "the longest name", createTopics(newTopic(s.name(strings.Repeat("x", 249-len(s.prefix))), 1, 1)))
		askCreate(s, "one good and one bad", createTopics(newTopic(s.name("good"), 1, 1), newTopic(s.name("bad"), 0, 1)))
		askCreate(s, "no topics", createTopics())
	})
}

func TestCreateTopicsRefuses(t *testing.T) {
	compare(t, kmsg.CreateTopics, func(s *session) {
		name := s.name("refused")
		s.topic("a.b", 1)
		try := func(label string, topics ...kmsg.CreateTopicsRequestTopic) {
			askCreate(s, label, createTopics(topics...))
			askCreate(s, label+", only validated", validating(createTopics(topics...)))
		}
		for _, invalid := range []string{"", ".", "..", "../outside", "a b", strings.Repeat("x", 250)} {
			try("the name "+invalid[:min(len(invalid), 12)], newTopic(invalid, 1, 1))
		}
		try("a name that collides", newTopic(s.name("a_b"), 1, 1))
		try("a name twice", newTopic(name, 1, 1), newTopic(name, 2, 1))
		try("no partitions", newTopic(name, 0, 1))
		try("-2 partitions", newTopic(name, -2, 1))
		try("no replicas", newTopic(name, 1, 0))
		try("-2 replicas", newTopic(name, 1, -2))
		try("no partitions and no replicas", newTopic(name, 0, 0))
		try("more replicas than brokers", newTopic(name, 1, 2))
		try("too many partitions", newTopic(name, 1<<31-1, 1))

		try("an unknown broker", placed(name, 0, []int32{2}))
		try("a broker twice", placed(name, 0, []int32{1, 1}))
		try("a partition without replicas", placed(name, 0, []int32{}))
		try("partitions from 1", placed(name, 1, []int32{1}))
		twice := placed(name, 0, []int32{1})
		twice.ReplicaAssignment = append(twice.ReplicaAssignment, twice.ReplicaAssignment...)
		try("a partition twice", twice)
		counted := placed(name, 0, []int32{1})
		counted.NumPartitions = 1
		try("replicas and a count of partitions", counted)
		counted.NumPartitions, counted.ReplicationFactor = -1, 1
		try("replicas and a count of replicas", counted)

		for _, setting := range []string{"no.such.setting=1", "retention.ms=soon", "retention.ms=-2", "retention.ms", "cleanup.policy=shred", "log.retention.ms=1"} {
			try("the setting "+setting, newTopic(name, 1, 1, setting))
		}
		try("a bad setting and no partitions", newTopic(name, 0, 1, "retention.ms=soon"))
		s.noteTopics("nothing was created", name)
	})
}

func TestDeleteTopicsByName(t *testing.T) {
	compare(t, kmsg.DeleteTopics, func(s *session) {
		orders, events := s.topic("orders", 2), s.topic("events", 1)
		s.write(orders, 0, batchOf("a"))
		ask(s, "a name twice", deleteTopics(events.name, events.name))
		ask(s, "one present, one missing and two invalid", deleteTopics(orders.name, s.missingTopic().name, "../outside", ""))
		s.noteTopics("the topics", orders.name, events.name)
		ask(s, "again", deleteTopics(orders.name))
		ask(s, "no topics", deleteTopics())
		ask(s, "produce to it", produce(orders, 0, batchOf("b").encode()))

		reborn := s.topic("orders", 1)
		s.alias(orders.id, "the deleted orders")
		s.noteLog("its namesake starts empty", reborn)
		ask(s, "produce by the old id", produce(orders, 0, batchOf("b").encode()))
		ask(s, "fetch by the old id", fetch(from(orders, position(0, 0))))
	})
}

func TestDeleteTopicsByID(t *testing.T) {
	compareFrom(t, kmsg.DeleteTopics, 6, func(s *session) {
		orders, events := s.topic("orders", 1), s.topic("events", 1)
		type item = kmsg.DeleteTopicsRequestTopic
		try := func(label string, topics ...item) {
			ask(s, label, &kmsg.DeleteTopicsRequest{Topics: topics, TimeoutMillis: patienceMillis})
		}
		try("neither name nor id", item{})
		try("both name and id", item{Topic: &events.name, TopicID: events.id})
		try("an id twice", item{TopicID: events.id}, item{TopicID: events.id})
		try("once by name and once by id", item{Topic: &events.name}, item{TopicID: events.id})
		try("one present and one missing", item{TopicID: orders.id}, item{TopicID: s.missingTopic().id})
		s.noteTopics("the topics", orders.name, events.name)
	})
}

// grown returns a topic that is to have count partitions, the new ones with these replicas.
func grown(name string, count int32, replicas ...[]int32) kmsg.CreatePartitionsRequestTopic {
	t := kmsg.CreatePartitionsRequestTopic{Topic: name, Count: count}
	for _, r := range replicas {
		t.Assignment = append(t.Assignment, kmsg.CreatePartitionsRequestTopicAssignment{Replicas: r})
	}
	return t
}

func createPartitions(topics ...kmsg.CreatePartitionsRequestTopic) *kmsg.CreatePartitionsRequest {
	return &kmsg.CreatePartitionsRequest{Topics: topics, TimeoutMillis: patienceMillis}
}

func TestCreatePartitions(t *testing.T) {
	compare(t, kmsg.CreatePartitions, func(s *session) {
		orders := s.topic("orders", 2)
		try := func(label string, topics ...kmsg.CreatePartitionsRequestTopic) {
			ask(s, label+", only validated", &kmsg.CreatePartitionsRequest{Topics: topics, TimeoutMillis: patienceMillis, ValidateOnly: true})
			ask(s, label, createPartitions(topics...))
		}
		try("as many", grown(orders.name, 2))
		try("fewer", grown(orders.name, 1))
		try("a negative count", grown(orders.name, -1))
		try("a missing topic", grown(s.missingTopic().name, 3))
		try("an invalid name", grown("../outside", 3))
		try("a topic twice", grown(orders.name, 3), grown(orders.name, 4))
		try("too few lists of replicas", grown(orders.name, 4, []int32{1}))
		try("an unknown broker", grown(orders.name, 3, []int32{2}))
		try("a broker twice", grown(orders.name, 3, []int32{1, 1}))
		try("no replicas", grown(orders.name, 3, []int32{}))
		empty := grown(orders.name, 3)
		empty.Assignment = []kmsg.CreatePartitionsRequestTopicAssignment{}
		try("an empty list rather than null", empty)
		try("no topics")
		try("one more", grown(orders.name, 3))
		try("one more, with its replicas", grown(orders.name, 4, []int32{1}))
		s.noteTopics("the topic", orders.name)
		ask(s, "produce to the last", produce(orders, 3, batchOf("a").encode()))
	})
}
