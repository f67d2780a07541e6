package assignor

import "slices"

// RoundRobin returns the strategy "roundrobin". It deals the partitions of all
// topics, in order, around the members in the order of [Group.Sorted], passing
// over those that do not subscribe. With equal subscriptions, shares differ by
// at most one partition. The plan is that of Kafka's RoundRobinAssignor.
func RoundRobin() Assignor { return roundRobin{} }

type roundRobin struct{}

func (roundRobin) Name() string { return "roundrobin" }

func (roundRobin) Assign(g Group) (Plan, error) {
	l, err := newLayout(g)
	if err != nil {
		return Plan{}, err
	}
	owners := make([]int32, l.partitions)
	last := nobody // the rotation carries on from one topic to the next
	for _, t := range l.topics {
		members := l.subscriberSets[t.subscriberSet]
		i, _ := slices.BinarySearch(members, last+1)
		for p := range t.Partitions {
			if i == len(members) {
				i = 0
			}
			last = members[i]
			owners[t.first+p] = last
			i++
		}
	}
	return l.plan(owners), nil
}
