package conformance

import (
	"fmt"
	"math"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Three of Kafka's brokers are slow to start, so one play has every scene that needs them.
func TestThreeBrokers(t *testing.T) {
	compareClusters(t, (*cluster).playAll)
}

func (c *cluster) playAll() {
	c.createOnThree()
	c.askOthersThanTheLeader()
	c.readFromAFollower()
	c.moveALeader()
	c.moveReplicas()

	orders := c.place("orders", []int32{3, 1, 2})
	strict := c.place("strict", []int32{1, 2, 3}, "min.insync.replicas=3")
	lone := c.place("lone", []int32{3})
	stalled := c.place("stalled", []int32{1, 2})
	c.stop(3)
	c.describeWithABrokerDown(orders, strict, lone)
	c.writeToTooFewReplicas(strict)
	c.askForAnOfflinePartition(lone)
	c.createWithABrokerDown(orders)
	c.moveToABrokerThatIsDown(stalled)
	c.unregisterABroker()
}

func (c *cluster) createOnThree() {
	c.scene = "three are up: "
	s, name := c.session, c.name("refused")
	askCreate(s, "the default count", validating(createTopics(newTopic(name, 1, -1))))
	askCreate(s, "four replicas", createTopics(newTopic(name, 1, 4)))
	askCreate(s, "partitions of two sizes", createTopics(placed(name, 0, []int32{1, 2}, []int32{3})))

	few := c.place("few", []int32{1, 2}, "min.insync.replicas=3")
	ask(s, "fewer replicas than must be in sync", produce(few, 0, batchOf("c").encode()))
	ask(s, "a partition of another size", createPartitions(grown(few.name, 2, []int32{1, 2, 3})))
	ask(s, "a partition of the same size", createPartitions(grown(few.name, 2, []int32{3, 1})))
	c.noteState("the topic", few)
}

// askForPartition sends a broker each request that is meant for a partition's leader, but Fetch.
func (c *cluster) askForPartition(s *session, t topic) {
	c.atEachVersion(kmsg.Produce, firstServedProduce, func(int16) { ask(s, "write", produce(t, 0, batchOf("x").encode())) })
	c.atEachVersion(kmsg.ListOffsets, 0, func(int16) { ask(s, "the end", latestInEpoch(t, -1)) })
	ask(s, "the end of an epoch", endOfEpoch(t, -1, 0))
	ask(s, "delete records", deleteRecords(t, 0, 1))
}

func (c *cluster) askOthersThanTheLeader() {
	pair := c.place("pair", []int32{1, 2})
	for i, role := range []string{"a follower: ", "no replica: "} {
		c.scene = role
		s := c.live[int32(2+i)]
		c.askForPartition(s, pair)
		ask(s, "a later epoch: fetch", fetchInEpoch(pair, 1))
		ask(s, "a later epoch: the end", latestInEpoch(pair, 1))
		ask(s, "a later epoch: the end of an epoch", endOfEpoch(pair, 1, 0))
		ask(s, "producers", &kmsg.DescribeProducersRequest{Topics: []kmsg.DescribeProducersRequestTopic{{Topic: pair.name, Partitions: []int32{0}}}})
		dirs := ask(s, "its directory", &kmsg.DescribeLogDirsRequest{Topics: []kmsg.DescribeLogDirsRequestTopic{{Topic: pair.name, Partitions: []int32{0}}}})
		ask(s, "move to its directory", moveToDir(dirs.Dirs[0].Dir, pair.name, 0))
		ask(s, "move to another directory", moveToDir("/elsewhere", pair.name, 0))
	}
	c.atEachVersion(kmsg.Fetch, 0, func(int16) { ask(c.live[3], "read", fetchInEpoch(pair, 0)) })
}

func (c *cluster) readFromAFollower() {
	const row, firstWithRack = "Reading from a follower", 11
	c.scene = "racks: "
	near := c.place("near", []int32{1, 2})
	leader, follower := c.live[1], c.live[2]
	c.await("the follower serves the records", func() bool {
		return call(follower, fetchInRack(near, 0, 2)).Topics[0].Partitions[0].HighWatermark == 2
	})
	c.atEachVersion(kmsg.Fetch, 0, func(version int16) {
		debugging := fetchInEpoch(near, -1)
		debugging.ReplicaID = debuggingTool
		if version >= 15 {
			debugging.ReplicaState.ID = debuggingTool
		}
		ask(follower, "a debugging tool", debugging)
		if version < firstWithRack {
			ask(follower, "a consumer", fetchInEpoch(near, 0))
			return
		}
		c.codesDiffer(row, call(follower, fetchInEpoch(near, 0)).Topics[0].Partitions[0].ErrorCode, nil, kerr.NotLeaderForPartition)
		for rack := int32(1); rack <= 3; rack++ {
			ask(leader, fmt.Sprint("the leader, from rack ", rack), fetchInRack(near, 0, rack))
		}
		ask(leader, "the leader, past the end", fetchInRack(near, 3, 2))
		ask(follower, "the follower", fetchInRack(near, 0, 2))
		ask(follower, "the follower, at the end", fetchInRack(near, 2, 2))
		c.codesDiffer(row, call(follower, fetchInRack(near, 3, 2)).Topics[0].Partitions[0].ErrorCode, kerr.OffsetOutOfRange, kerr.NotLeaderForPartition)
	})
	c.atEachVersion(kmsg.ListOffsets, 0, func(int16) { listOffsetsToDebug(follower, "a follower", near) })
	listOffsetsToDebug(c.live[3], "no replica", near)
}

// debuggingTool is the replica id that may read any replica.
const debuggingTool = -2

func listOffsetsToDebug(s *session, role string, t topic) {
	askAsTool := func(label string, req *kmsg.ListOffsetsRequest) {
		req.ReplicaID = debuggingTool
		req.IsolationLevel = 1 // which does not apply to such a tool
		ask(s, fmt.Sprint("a debugging tool asks ", role, " for ", label), req)
	}
	const latestTiered = -5
	for _, time := range []int64{earliest, latest, maxTimestamp, latestTiered, 0, math.MaxInt64} {
		askAsTool(fmt.Sprint("time ", time), listOffsets(t, offsetAt(0, time)))
	}
	askAsTool("a later epoch", latestInEpoch(t, 9))
}

func (c *cluster) moveALeader() {
	c.scene = "a moved leader: "
	led := c.place("led", []int32{1, 2})
	former, leader := c.live[1], c.live[2]
	ask(former, "reorder", reassign(led, 0, []int32{2, 1}))
	c.noteState("reordered", led)
	ask(c.live[3], "an unclean election", elect(uncleanElection, led))
	ask(c.live[3], "a preferred election", elect(preferredElection, led))
	c.noteState("elected", led)
	ask(former, "elect again", elect(preferredElection, led))
	ask(leader, "write", produce(led, 0, batchOf("c").encode()))

	c.askForPartition(former, led)
	for id := int32(1); id <= 2; id++ {
		for _, epoch := range []int32{0, 2} {
			s, label := c.live[id], fmt.Sprintf("broker %d in epoch %d: ", id, epoch)
			c.atEachVersion(kmsg.Fetch, 9, func(int16) { ask(s, label+"fetch", fetchInEpoch(led, epoch)) })
			ask(s, label+"the end", latestInEpoch(led, epoch))
			ask(s, label+"the end of an epoch", endOfEpoch(led, epoch, 0))
		}
	}
	ask(leader, "both epochs' records", fetchInEpoch(led, 1))
	for epoch := range int32(3) {
		ask(leader, fmt.Sprint("the end of epoch ", epoch), endOfEpoch(led, 1, epoch))
	}
	for _, time := range []int64{earliest, latest, maxTimestamp, 0} {
		ask(leader, fmt.Sprint("the epoch at time ", time), listOffsets(led, offsetAt(0, time)))
	}
	diverged := position(0, 3)
	diverged.LastFetchedEpoch = 0
	ask(leader, "a consumer whose history diverged", fetch(from(led, diverged)))
}

func (c *cluster) moveReplicas() {
	c.scene = "moved replicas: "
	moved := c.place("moved", []int32{1, 2})
	ask(c.session, "to more, with the count fixed", edited(reassign(moved, 0, []int32{1, 2, 3}), fixedCount))
	for _, replicas := range [][]int32{{1, 2, 3}, {1, 3}, {2, 3}} {
		ask(c.session, fmt.Sprint("to ", replicas), reassign(moved, 0, replicas))
		c.awaitReplicas(moved, replicas...)
		c.noteState(fmt.Sprint("on ", replicas), moved)
	}
	ask(c.session, "cancel too late", reassign(moved, 0, nil))
	ask(c.session, "read from the former leader", fetchInEpoch(moved, -1))
	ask(c.session, "write to the former leader", produce(moved, 0, batchOf("c").encode()))
}

func (c *cluster) describeWithABrokerDown(orders, strict, lone topic) {
	c.scene = "3 is down: "
	c.atEachVersion(kmsg.Metadata, 0, func(int16) {
		resp := call(c.session, metadata(orders.name, strict.name, lone.name))
		resp.ControllerID = 0 // Kafka names any broker
		for _, t := range resp.Topics {
			if *t.Topic == lone.name {
				t.Partitions[0].ISR = nil // asserted below
			}
		}
		c.record("the topics", resp)
	})
	c.noteState("its leader is down", orders)
	c.noteState("too few are in sync", strict)
	const row = "The ISR of an offline partition"
	offline := call(c.session, describePartitions(lone.name)).Topics[0].Partitions[0]
	c.differs(row, fmt.Sprint(offline.ISR, offline.EligibleLeaderReplicas, offline.LastKnownELR), "[] [3] [3]", "[3] [] []")
	c.atEachVersion(kmsg.DescribeCluster, 0, func(int16) { c.noteBrokers("the brokers") })
	ask(c.session, "write to the successor", produce(orders, 0, batchOf("c").encode()))
	ask(c.session, "elect the preferred leader", elect(preferredElection, orders))
	ask(c.session, "read beside it", fetchInRack(orders, 0, 3))
}

// noteBrokers records those that are registered, even if they are down.
func (c *cluster) noteBrokers(label string) {
	c.note(label, call(c.live[2], &kmsg.DescribeClusterRequest{EndpointType: 1, IncludeFencedBrokers: true}).Brokers)
}

func (c *cluster) writeToTooFewReplicas(strict topic) {
	c.scene = "too few in sync: "
	s := c.session
	c.atEachVersion(kmsg.Produce, firstServedProduce, func(int16) { ask(s, "write to all", produce(strict, 0, batchOf("x").encode())) })
	ask(s, "write to the leader", edited(produce(strict, 0, batchOf("c").encode()), func(r *kmsg.ProduceRequest) { r.Acks = 1 }))
	c.settle()
	ask(s, "read", fetchInEpoch(strict, -1))
	ask(s, "read past what is committed", fetch(from(strict, position(0, 3))))
	ask(s, "the end", latestInEpoch(strict, -1))
	listOffsetsToDebug(s, "the leader", strict)
	ask(s, "delete what is not committed", deleteRecords(strict, 0, 3))

	c.configure(strict, "min.insync.replicas", "2")
	c.noteState("two are enough", strict)
	ask(s, "write to both", produce(strict, 0, batchOf("d").encode()))
	ask(s, "read it all", fetchInEpoch(strict, -1))
}

func (c *cluster) askForAnOfflinePartition(lone topic) {
	c.scene = "offline: "
	c.askForPartition(c.session, lone)
	c.atEachVersion(kmsg.Fetch, 0, func(int16) { ask(c.session, "read", fetchInEpoch(lone, -1)) })
	ask(c.session, "a preferred election", elect(preferredElection, lone))
	ask(c.session, "an unclean election", elect(uncleanElection, lone))
	ask(c.session, "move it", reassign(lone, 0, []int32{1}))
	c.settle()
	ask(c.live[2], "the moves", listMoves(lone))
	c.codesDiffer(undoingAMove, call(c.session, reassign(lone, 0, nil)).Topics[0].Partitions[0].ErrorCode, kerr.InvalidReplicaAssignment, nil)
}

func (c *cluster) createWithABrokerDown(orders topic) {
	c.scene = "creating while 3 is down: "
	s := c.session
	askCreate(s, "three replicas", createTopics(newTopic(c.name("wide"), 1, 3)))
	askCreate(s, "only on 3", createTopics(placed(c.name("absent"), 0, []int32{3})))
	askCreate(s, "first on 3", createTopics(placed(c.name("late"), 0, []int32{3, 1})))
	late := topic{name: c.name("late")}
	ask(s, "a partition first on 3", createPartitions(grown(late.name, 2, []int32{3, 2})))
	c.noteState("the topic", late)
	ask(s, "a partition of three replicas", createPartitions(grown(orders.name, 2)))
}

const undoingAMove = "Undoing a reassignment"

func listMoves(t topic) *kmsg.ListPartitionReassignmentsRequest {
	return &kmsg.ListPartitionReassignmentsRequest{
		TimeoutMillis: patienceMillis, Topics: []kmsg.ListPartitionReassignmentsRequestTopic{{Topic: t.name, Partitions: []int32{0}}},
	}
}

// noteMoves records a topic's state, and any move of its first partition.
func (c *cluster) noteMoves(label string, t topic) {
	c.noteState(label, t)
	ask(c.live[2], label+": the moves", listMoves(t))
}

func (c *cluster) moveToABrokerThatIsDown(stalled topic) {
	c.scene = "a stalled move: "
	s := c.session
	ask(s, "start", reassign(stalled, 0, []int32{3, 2}))
	c.noteMoves("started", stalled)
	ask(s, "write", produce(stalled, 0, batchOf("c").encode()))
	ask(s, "the same, with the count fixed", edited(reassign(stalled, 0, []int32{3, 2}), fixedCount))
	ask(s, "to more, with the count fixed", edited(reassign(stalled, 0, []int32{3, 2, 1}), fixedCount))
	ask(s, "to an unknown broker", reassign(stalled, 0, []int32{4, 2}))
	ask(s, "elect the preferred leader", elect(preferredElection, stalled))
	ask(s, "cancel", reassign(stalled, 0, nil))
	c.settle()
	ask(s, "the moves after that", listMoves(stalled))
	c.differs(undoingAMove, call(s, metadata(stalled.name)).Topics[0].Partitions[0].Replicas, []int32{2, 1}, []int32{1, 2})

	ask(s, "start again", reassign(stalled, 0, []int32{1, 3}))
	ask(s, "redirect", reassign(stalled, 0, []int32{2, 3}))
	c.noteMoves("redirected", stalled)
	ask(s, "move back", reassign(stalled, 0, []int32{1, 2}))
	c.settle()
	c.differs(undoingAMove, len(call(s, listMoves(stalled)).Topics), 1, 0)
}

func (c *cluster) unregisterABroker() {
	const row = "Unregistering a broker"
	c.scene = "unregistering: "
	s := c.session
	unregister := func(id int32) int16 { return call(s, &kmsg.UnregisterBrokerRequest{BrokerID: id}).ErrorCode }
	c.codesDiffer(row, unregister(3), nil, kerr.InvalidRequest)
	for _, t := range call(s, &kmsg.MetadataRequest{}).Topics {
		if *t.Topic != c.marker.name {
			c.requireOK(call(s, deleteTopics(*t.Topic)).Topics[0].ErrorCode)
		}
	}
	c.codesDiffer(row, unregister(3), kerr.BrokerIDNotRegistered, nil)
	c.settle()
	c.noteBrokers("the brokers")
	ask(s, "again", &kmsg.UnregisterBrokerRequest{BrokerID: 3})
	askCreate(s, "three replicas", createTopics(newTopic(c.name("wide"), 1, 3)))
	askCreate(s, "a replica on it", createTopics(placed(c.name("wide"), 0, []int32{1, 3})))
	c.codesDiffer(row, unregister(2), nil, kerr.InvalidRequest)
}
