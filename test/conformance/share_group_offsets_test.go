package conformance

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestDescribeShareGroupOffsetsInEachState(t *testing.T) {
	compare(t, kmsg.DescribeShareGroupOffsets, func(s *session) {
		unused := s.topic("unused", 1)
		eachShareGroupState(func(s *session, g *workerGroup) {
			ask(s, "all", describeStarts(g.name))
			ask(s, "none", describeStarts(g.name, []kmsg.DescribeShareGroupOffsetsRequestGroupTopic{}...))
			// A partition past a topic's last is left out, since Kafka tries for half a minute to read it.
			ask(s, "some", describeStarts(g.name, startsOf(g.jobs, 0, 1), startsOf(unused, 0), startsOf(s.missingTopic(), 0)))
			two := describeStarts(g.name, startsOf(g.jobs, 0))
			two.Groups = append(two.Groups, describeStarts(s.groupName("other"), startsOf(g.jobs, 0)).Groups...)
			ask(s, "with another group", two)
		})(s)
		ask(s, "no groups", &kmsg.DescribeShareGroupOffsetsRequest{})
		ask(s, "all of an unknown group", describeStarts(s.groupName("other")))
		classic := s.groupIn(stable, "classic", unused, unused).name
		ask(s, "all of a classic group", describeStarts(classic))
		ask(s, "some of a classic group", describeStarts(classic, startsOf(unused, 0)))
	})
}

func TestDescribeShareGroupOffsetsBeforeTheFirstFetch(t *testing.T) {
	const row = "Where a share group starts"
	compareFrom(t, kmsg.DescribeShareGroupOffsets, 1, func(s *session) {
		start := func(w *worker, t topic, partition int32) int64 {
			return call(s, describeStarts(w.group, startsOf(t, partition))).Groups[0].Topics[0].Partitions[0].StartOffset
		}
		jobs := s.topic("jobs", 1)
		s.write(jobs, 0, batchOf("a", "b"))
		w := s.newWorker(s.groupName("g"), "a", jobs, topic{name: s.name("later")}).awaitPartitions(1)
		s.differs(row, start(w, jobs, 0), -1, 2)

		later := s.topic("later", 1)
		s.differs(row, start(w.awaitPartitions(2), later, 0), -1, 0)

		grow := &kmsg.CreatePartitionsRequest{TimeoutMillis: longMillis, Topics: []kmsg.CreatePartitionsRequestTopic{{Topic: jobs.name, Count: 2}}}
		s.requireOK(call(s.stage(), grow).Topics[0].ErrorCode)
		s.note("an added partition", start(w.awaitPartitions(3), jobs, 1))

		pair := s.topic("pair", 2)
		s.write(pair, 1, batchOf("a", "b"))
		w = s.newWorker(s.groupName("altered"), "a", pair)
		s.mustAlterStarts(w.group, pair, 0)
		s.differs(row, start(w.awaitPartitions(2), pair, 1), 0, 2)
	})
}

func TestAlterShareGroupOffsetsInEachState(t *testing.T) {
	compare(t, kmsg.AlterShareGroupOffsets, func(s *session) {
		more := s.topic("more", 2)
		s.write(more, 0, batchOf("a", "b"))
		eachShareGroupState(func(s *session, g *workerGroup) {
			ask(s, "alter", alterStarts(g.name, starting(g.jobs, 2, 0, 5), starting(more, 1), starting(s.missingTopic(), 1)))
			s.noteStarts("afterwards", g.name, g.jobs)
			ask(s, "backwards", alterStarts(g.name, starting(g.jobs, 0)))
			ask(s, "no topics", alterStarts(g.name))
			ask(s, "no partitions", alterStarts(g.name, starting(g.jobs)))
			s.noteStarts("in the end", g.name, g.jobs)
		})(s)
		ask(s, "the empty id", alterStarts("", starting(more, 1)))
		ask(s, "a classic group", alterStarts(s.groupIn(empty, "classic", more, more).name, starting(more, 1)))

		fresh := s.groupName("fresh")
		ask(s, "nothing valid for a new group", alterStarts(fresh, starting(s.missingTopic(), 1)))
		s.noteWorkers("it is not created", fresh)
		ask(s, "a new group", alterStarts(fresh, starting(more, 1, -1)))
		s.noteWorkers("it is created", fresh)
		s.noteStarts("it is created", fresh, more)

		s.codesDiffer("A share group's offset below -1", call(s, alterStarts(fresh, starting(more, -2))).Topics[0].Partitions[0].ErrorCode, nil, kerr.InvalidRequest)
		ask(s, "past the end", alterStarts(fresh, starting(more, 5)))
		p := call(s.stage(), describeStarts(fresh, startsOf(more, 0))).Groups[0].Topics[0].Partitions[0]
		s.note("its start", p.StartOffset)
		s.differs("A share group's lag", p.Lag, -3, 0)
	})
}

func TestDeleteShareGroupOffsetsInEachState(t *testing.T) {
	compare(t, kmsg.DeleteShareGroupOffsets, func(s *session) {
		unused := s.topic("unused", 1)
		eachShareGroupState(func(s *session, g *workerGroup) {
			ask(s, "no topics", deleteStarts(g.name))
			ask(s, "delete", deleteStarts(g.name, g.jobs, unused, s.missingTopic()))
			s.noteStarts("afterwards", g.name, g.jobs)
			s.noteWorkers("afterwards", g.name)
			ask(s, "again", deleteStarts(g.name, g.jobs))
		})(s)
		ask(s, "the empty id", deleteStarts("", unused))
		ask(s, "an unknown group", deleteStarts(s.groupName("other"), unused))
		ask(s, "a classic group", deleteStarts(s.groupIn(empty, "classic", unused, unused).name, unused))
	})
}
