package conformance

import (
	"fmt"
	"slices"
	"strconv"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit/test/internal/rival"
)

// A cluster is one play against three brokers. Its own session talks to broker 1, which is the
// only voter and is never stopped. min.insync.replicas is 2.
type cluster struct {
	*session
	processes *rival.Cluster
	// live holds a session for each broker that runs.
	live map[int32]*session
	// marker is a topic whose setting changes to show how far a broker has got.
	marker  topic
	settled int
}

// compareClusters plays a script once against three brokers of each product.
func compareClusters(t *testing.T, play func(*cluster)) {
	t.Parallel()
	theirs := startCluster(t, reference, rival.Kafka, map[string]string{
		"log.cleaner.dedupe.buffer.size": "4194304",
		"broker.heartbeat.interval.ms":   "500",
		// A starved JVM must not be fenced.
		"broker.session.timeout.ms":              "60000",
		"initial.broker.registration.timeout.ms": "180000",
	})
	play(theirs)
	theirs.processes.Close()
	if *kafkaOnly {
		logSteps(t, theirs.steps)
		return
	}
	ours := startCluster(t, subject, rival.Brokerkit, map[string]string{})
	defer func() { requireSame(t, theirs.steps, ours.steps) }()
	play(ours)
}

func startCluster(t *testing.T, to *target, product rival.Product, settings map[string]string) *cluster {
	settings["auto.leader.rebalance.enable"] = "false"
	settings["replica.selector.class"] = "org.apache.kafka.common.replica.RackAwareReplicaSelector"
	settings["replica.fetch.wait.max.ms"] = "100"
	processes := product(t, rival.Config{Brokers: 3, Voters: 1, Racks: true, Light: true, Settings: settings})
	c := &cluster{session: newClusterSession(t, to, processes.Addrs(), kmsg.ApiVersions, 0, "three-"), processes: processes}
	c.live = map[int32]*session{1: c.session, 2: {play: c.play, broker: 1}, 3: {play: c.play, broker: 2}}
	c.marker = topic{name: c.name("marker")}
	c.requireOK(call(c.session, createTopics(placed(c.marker.name, 0, []int32{1}))).Topics[0].ErrorCode)
	return c
}

// settle waits until every live broker has acted on all that the controller has acknowledged.
func (c *cluster) settle() {
	c.t.Helper()
	for range 2 { // as in [session.settle]
		c.settled++
		value := strconv.Itoa(c.settled)
		c.configure(c.marker, "retention.ms", value)
		for _, s := range c.live {
			c.await("the controller's changes arrive", func() bool {
				configs := call(s, describeConfigs(topicResource(c.marker.name), "retention.ms")).Resources[0].Configs
				return len(configs) == 1 && *configs[0].Value == value
			})
		}
	}
}

func (c *cluster) configure(t topic, setting, value string) {
	c.t.Helper()
	c.requireOK(call(c.session, alterIncrementally(topicResource(t.name), set(setting, value))).Resources[0].ErrorCode)
}

// place creates a topic of one partition on some brokers, with two committed records.
func (c *cluster) place(short string, replicas []int32, settings ...string) topic {
	c.t.Helper()
	spec := placed(c.name(short), 0, replicas)
	spec.Configs = newTopic("", 0, 0, settings...).Configs
	created := call(c.session, createTopics(spec)).Topics[0]
	c.requireOK(created.ErrorCode)
	t := topic{created.Topic, created.TopicID}
	c.alias(t.id, short)
	c.settle()
	c.requireOK(call(c.live[replicas[0]], produce(t, 0, batchOf("a", "b").encode())).Topics[0].Partitions[0].ErrorCode)
	return t
}

// stop shuts a broker down cleanly, and waits until the others know.
func (c *cluster) stop(id int32) {
	c.t.Helper()
	c.processes.Stop(int(id))
	delete(c.live, id)
	c.await("the broker is gone", func() bool { return len(call(c.session, metadata()).Brokers) == len(c.live) })
	c.settle()
}

// atEachVersion calls play with requests of api pinned to each version from first on.
func (c *cluster) atEachVersion(api kmsg.Key, first int16, play func(version int16)) {
	outer := c.scene
	for version := max(first, advertised[api].min); version <= advertised[api].max; version++ {
		c.pin(api, version)
		c.scene = fmt.Sprintf("%s%s v%d: ", outer, api.Name(), version)
		play(version)
	}
	c.scene = outer
}

func describePartitions(names ...string) *kmsg.DescribeTopicPartitionsRequest {
	req := kmsg.NewPtrDescribeTopicPartitionsRequest()
	for _, name := range names {
		req.Topics = append(req.Topics, kmsg.DescribeTopicPartitionsRequestTopic{Topic: name})
	}
	return req
}

// noteState records the leader, epoch, replicas, ISR and ELR of a topic's partitions.
func (c *cluster) noteState(label string, t topic) {
	c.t.Helper()
	c.settle()
	c.note(label, call(c.session, describePartitions(t.name)).Topics[0].Partitions)
}

// awaitReplicas waits until a move of a topic's first partition has ended.
func (c *cluster) awaitReplicas(t topic, replicas ...int32) {
	c.t.Helper()
	c.await("the replicas have moved", func() bool {
		p := call(c.session, metadata(t.name)).Topics[0].Partitions[0]
		return slices.Equal(p.Replicas, replicas) && len(p.ISR) == len(replicas)
	})
}

func elect(kind int8, t topic) *kmsg.ElectLeadersRequest {
	return &kmsg.ElectLeadersRequest{
		ElectionType: kind, TimeoutMillis: patienceMillis,
		Topics: []kmsg.ElectLeadersRequestTopic{{Topic: t.name, Partitions: []int32{0}}},
	}
}

// fetchInEpoch reads a topic's first partition from its start.
func fetchInEpoch(t topic, epoch int32) *kmsg.FetchRequest {
	p := position(0, 0)
	p.CurrentLeaderEpoch = epoch
	return fetch(from(t, p))
}

// fetchInRack reads a topic's first partition for a consumer beside a broker.
func fetchInRack(t topic, offset int64, broker int32) *kmsg.FetchRequest {
	req := fetch(from(t, position(0, offset)))
	req.Rack = fmt.Sprint("rack-", broker)
	return req
}

func latestInEpoch(t topic, epoch int32) *kmsg.ListOffsetsRequest {
	query := offsetAt(0, latest)
	query.CurrentLeaderEpoch = epoch
	return listOffsets(t, query)
}

func endOfEpoch(t topic, current, epoch int32) *kmsg.OffsetForLeaderEpochRequest {
	return &kmsg.OffsetForLeaderEpochRequest{ReplicaID: -1, Topics: []kmsg.OffsetForLeaderEpochRequestTopic{{
		Topic:      t.name,
		Partitions: []kmsg.OffsetForLeaderEpochRequestTopicPartition{{CurrentLeaderEpoch: current, LeaderEpoch: epoch}},
	}}}
}
