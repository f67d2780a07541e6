package conformance

import (
	"github.com/twmb/franz-go/pkg/kmsg"
)

type shareHeartbeat = kmsg.ShareGroupHeartbeatRequest

// A worker is a member of a share group. Its member id is its role.
type worker struct {
	*session
	group, id  string
	epoch      int32
	topics     []string
	partitions int // how many it was last told of
}

func (s *session) newWorker(group, role string, topics ...topic) *worker {
	w := &worker{session: s, group: group, id: role}
	s.alias(role, role)
	for _, t := range topics {
		w.topics = append(w.topics, t.name)
	}
	return w
}

// shortHeartbeat says that nothing has changed.
func (w *worker) shortHeartbeat() *shareHeartbeat {
	return &shareHeartbeat{GroupID: w.group, MemberID: w.id, MemberEpoch: w.epoch}
}

// fullHeartbeat is a join at epoch 0.
func (w *worker) fullHeartbeat() *shareHeartbeat {
	return edited(w.shortHeartbeat(), func(r *shareHeartbeat) { r.SubscribedTopicNames = w.topics })
}

func (w *worker) leaving() *shareHeartbeat {
	return edited(w.shortHeartbeat(), func(r *shareHeartbeat) { r.MemberEpoch = -1 })
}

func (w *worker) follow(resp *kmsg.ShareGroupHeartbeatResponse) *kmsg.ShareGroupHeartbeatResponse {
	if resp.ErrorCode == 0 {
		w.epoch = max(resp.MemberEpoch, 0)
	}
	if resp.Assignment != nil {
		w.partitions = 0
		for _, t := range resp.Assignment.TopicPartitions {
			w.partitions += len(t.Partitions)
		}
	}
	return resp
}

// beat sends a heartbeat, and follows and records its answer. It leaves out what depends on when each
// broker assigns: the interval, and the value of a member's epoch.
func (w *worker) beat(label string, req *shareHeartbeat) {
	w.t.Helper()
	resp := w.follow(call(w.session, req))
	resp.MemberEpoch = min(resp.MemberEpoch, 1)
	resp.HeartbeatIntervalMillis = min(resp.HeartbeatIntervalMillis, 1)
	w.record(label, resp)
}

func (w *worker) mustBeat(req *shareHeartbeat) {
	w.t.Helper()
	w.requireOK(w.follow(call(w.stage(), req)).ErrorCode)
}

// awaitPartitions sends heartbeats until the worker has the group's epoch, and so many partitions.
func (w *worker) awaitPartitions(partitions int) *worker {
	w.t.Helper()
	w.await(w.id+" has its partitions", func() bool {
		w.mustBeat(w.fullHeartbeat())
		return w.partitions == partitions && w.epoch == w.describeWorkers(w.group).GroupEpoch
	})
	return w
}

func (s *session) describeWorkers(group string) kmsg.ShareGroupDescribeResponseGroup {
	s.t.Helper()
	return call(s.stage(), &kmsg.ShareGroupDescribeRequest{GroupIDs: []string{group}}).Groups[0]
}

// relativeEpochs counts a group's epochs back from its group epoch.
func relativeEpochs(g *kmsg.ShareGroupDescribeResponseGroup) {
	for i := range g.Members {
		g.Members[i].MemberEpoch -= g.GroupEpoch
	}
	g.AssignmentEpoch -= g.GroupEpoch
	g.GroupEpoch = min(g.GroupEpoch, 1)
}

func (s *session) noteWorkers(label, group string) {
	s.t.Helper()
	s.note(label, edited(new(s.describeWorkers(group)), relativeEpochs))
}

// A workerGroup is a share group in a scene. It starts at offsets 1 and 0 in the partitions of jobs,
// which have three records and none.
type workerGroup struct {
	name  string
	jobs  topic
	first *worker
}

// eachShareGroupState returns a script that runs try on a new group with one member, and on one that
// this has left.
func eachShareGroupState(try func(*session, *workerGroup)) script {
	return func(s *session) {
		jobs := s.topic("jobs", 2)
		s.write(jobs, 0, batchOf("a", "b", "c"))
		for _, state := range []groupState{stable, empty} {
			s.scene = string(state) + ": "
			g := &workerGroup{name: s.groupName(string(state)), jobs: jobs}
			s.mustAlterStarts(g.name, jobs, 1, 0)
			g.first = s.newWorker(g.name, "first", jobs).awaitPartitions(2)
			if state == empty {
				g.first.mustBeat(g.first.leaving())
			}
			try(s, g)
		}
		s.scene = ""
	}
}

// starting gives the offsets to partitions 0, 1 and so on.
func starting(t topic, offsets ...int64) kmsg.AlterShareGroupOffsetsRequestTopic {
	starts := kmsg.AlterShareGroupOffsetsRequestTopic{Topic: t.name}
	for i, offset := range offsets {
		starts.Partitions = append(starts.Partitions, kmsg.AlterShareGroupOffsetsRequestTopicPartition{Partition: int32(i), StartOffset: offset})
	}
	return starts
}

func alterStarts(group string, topics ...kmsg.AlterShareGroupOffsetsRequestTopic) *kmsg.AlterShareGroupOffsetsRequest {
	return &kmsg.AlterShareGroupOffsetsRequest{GroupID: group, Topics: topics}
}

// mustAlterStarts tries again while Kafka is creating its state topic.
func (s *session) mustAlterStarts(group string, t topic, offsets ...int64) {
	s.t.Helper()
	s.await(group+" has its offsets", func() bool {
		resp := call(s.stage(), alterStarts(group, starting(t, offsets...)))
		return resp.ErrorCode == 0 && resp.Topics[0].Partitions[0].ErrorCode == 0
	})
}

func startsOf(t topic, partitions ...int32) kmsg.DescribeShareGroupOffsetsRequestGroupTopic {
	return kmsg.DescribeShareGroupOffsetsRequestGroupTopic{Topic: t.name, Partitions: partitions}
}

func describeStarts(group string, topics ...kmsg.DescribeShareGroupOffsetsRequestGroupTopic) *kmsg.DescribeShareGroupOffsetsRequest {
	return &kmsg.DescribeShareGroupOffsetsRequest{Groups: []kmsg.DescribeShareGroupOffsetsRequestGroup{{GroupID: group, Topics: topics}}}
}

func deleteStarts(group string, topics ...topic) *kmsg.DeleteShareGroupOffsetsRequest {
	req := &kmsg.DeleteShareGroupOffsetsRequest{GroupID: group}
	for _, t := range topics {
		req.Topics = append(req.Topics, kmsg.DeleteShareGroupOffsetsRequestTopic{Topic: t.name})
	}
	return req
}

// noteStarts records a group's offsets in the first two partitions of a topic, and all that it lists.
func (s *session) noteStarts(label, group string, t topic) {
	s.t.Helper()
	s.note(label, call(s.stage(), describeStarts(group, startsOf(t, 0, 1))))
	s.note(label+", all", call(s.stage(), describeStarts(group)))
}
