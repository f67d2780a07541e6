package assignortest

import (
	"fmt"
	"slices"

	"github.com/brokerkit/brokerkit/assignor"
)

type edgeCase struct {
	name               string
	equalSubscriptions bool
	Script
}

// edgeCases are situations that have broken the strategies of real clients.
func edgeCases() []edgeCase {
	topics := func(sizes ...int32) (topics []assignor.Topic) {
		for i, n := range sizes {
			topics = append(topics, assignor.Topic{Name: fmt.Sprintf("t%d", i), Partitions: n})
		}
		return topics
	}
	member := func(id string, topics ...string) assignor.Member { return assignor.Member{ID: id, Topics: topics} }
	owner := func(id string, generation int32, partitions ...int32) assignor.Member {
		return assignor.Member{ID: id, Topics: []string{"t0"}, Generation: generation, Owned: map[string][]int32{"t0": partitions}}
	}
	numbered := func(prefix string, n int, topics ...string) (members []assignor.Member) {
		for i := range n {
			members = append(members, member(fmt.Sprintf("%s%d", prefix, i), topics...))
		}
		return members
	}
	group := func(topics []assignor.Topic, members ...assignor.Member) assignor.Group {
		return assignor.Group{Topics: topics, Members: members}
	}
	script := func(g assignor.Group, steps ...Step) Script { return Script{g, steps} }

	return []edgeCase{
		{"a lone member", true, script(group(topics(3), member("a", "t0")))},
		{"more members than partitions", true, script(group(topics(2), numbered("m", 5, "t0")...), Leave("m0"))},
		{"a topic that nobody wants", true, script(group(topics(2, 3, 2), numbered("m", 2, "t0", "t2")...))},
		{"a topic that does not exist yet", true, script(group(nil, numbered("m", 2, "t0")...), AddPartitions("t0", 3))},
		{"a topic with no partitions", true, script(group(topics(0, 2), numbered("m", 2, "t0", "t1")...))},
		{"many topics of one partition", true, script(group(topics(1, 1, 1, 1), numbered("m", 3, "t0", "t1", "t2", "t3")...))},
		{"a newcomer to a member with everything", true, script(group(topics(4, 4), member("a", "t0", "t1")), Join(member("b", "t0", "t1")))},
		{"a member back from a missed rebalance", true, script(group(topics(4), owner("a", 1, 0, 1), owner("b", 2, 0, 1, 2), owner("c", 2, 3)))},
		{"two claims of one generation", true, script(group(topics(3), owner("a", 2, 0, 1), owner("b", 2, 1, 2)))},
		{"a claim without a generation", true, script(group(topics(2), owner("a", assignor.NoGeneration, 0, 1), owner("b", 1, 0)))},
		{"a claim to a partition that is gone", true, script(group(topics(2), owner("a", 1, 0, 7), owner("b", 1, 1)))},
		{"a group that grows and shrinks", true, script(group(topics(7), member("a", "t0")),
			Join(member("b", "t0")), Join(member("c", "t0")), AddPartitions("t0", 4), Step{}, Leave("a"), Leave("c"))},

		{"a member that wants nothing", false, script(group(topics(3), member("a"), member("b", "t0")))},
		{"members with no topic in common", false, script(group(topics(2, 3), member("a", "t0"), member("b", "t1")))},
		{"two crowds on two topics", false, script(group(topics(12, 12), slices.Concat(numbered("a", 10, "t0"), numbered("b", 15, "t1"))...))},
		{"a member that drops a topic it owns", false, script(group(topics(3, 3), numbered("m", 2, "t0", "t1")...), Subscribe("m0", "t1"))},
		{"balance that takes a chain of moves", false, script(
			group(topics(2, 2, 4), member("b", "t0", "t1"), member("c", "t1", "t2"), member("d", "t2")), Join(member("a", "t0")))},
	}
}
