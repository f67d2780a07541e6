package assignor

import (
	"math/bits"
	"slices"
	"sort"
	"strings"
)

// A layout is a group with numbers in place of names, on which all the strategies work. A member's
// number is its place in the order of [Group.Sorted]. Partitions are numbered consecutively across
// the topics, so a whole assignment is one slice from partition number to member number.
type layout struct {
	members        []*Member
	topics         []topic          // by name; only those with partitions and subscribers
	byName         map[string]int32 // index into topics
	subscriberSets [][]int32        // the distinct sets of subscribers, each in rising order
	partitions     int32            // how many in all
}

type topic struct {
	*Topic
	first         int32 // the number of its partition 0
	subscriberSet int32 // index into layout.subscriberSets
}

// of returns the topic's part of a slice indexed by partition number.
func (t topic) of(all []int32) []int32 { return all[t.first : t.first+t.Partitions] }

// nobody is the owner, in place of a member's number, of a partition that has none.
const nobody int32 = -1

func newLayout(g Group) (*layout, error) {
	if err := g.Validate(); err != nil {
		return nil, err
	}
	l := &layout{members: make([]*Member, len(g.Members)), topics: make([]topic, 0, len(g.Topics))}
	for i := range g.Members {
		l.members[i] = &g.Members[i]
	}
	slices.SortFunc(l.members, compareMembers)

	for i := range g.Topics {
		if g.Topics[i].Partitions > 0 {
			l.topics = append(l.topics, topic{Topic: &g.Topics[i]})
		}
	}
	slices.SortFunc(l.topics, func(a, b topic) int { return strings.Compare(a.Name, b.Name) })
	l.numberTopics()
	l.findSubscriberSets()

	all := len(l.topics)
	l.topics = slices.DeleteFunc(l.topics, func(t topic) bool { return len(l.subscriberSets[t.subscriberSet]) == 0 })
	if len(l.topics) < all {
		l.numberTopics()
	}
	return l, nil
}

func (l *layout) numberTopics() {
	l.byName = make(map[string]int32, len(l.topics))
	l.partitions = 0
	for i := range l.topics {
		t := &l.topics[i]
		l.byName[t.Name] = int32(i)
		t.first = l.partitions
		l.partitions += t.Partitions
	}
}

// findSubscriberSets finds each topic's subscribers. Topics with the same subscribers share one
// set.
func (l *layout) findSubscriberSets() {
	// Neighbours with equal subscriptions form a run, whose topics are looked up
	// once. Most groups are a single run.
	var runs []int32 // where each begins, and then where the last ends
	for m, member := range l.members {
		if m == 0 || !slices.Equal(member.Topics, l.members[m-1].Topics) {
			runs = append(runs, int32(m))
		}
	}
	width := (len(runs) + 7) / 8
	wanted := make([]byte, len(l.topics)*width) // for each topic, a bit for each run
	for run, m := range runs {
		for _, name := range l.members[m].Topics {
			if t, ok := l.byName[name]; ok {
				wanted[int(t)*width+run/8] |= 1 << (run % 8)
			}
		}
	}
	runs = append(runs, int32(len(l.members)))

	known := make(map[string]int32)
	var members []int32
	for t := range l.topics {
		set := wanted[t*width:][:width]
		index, ok := known[string(set)]
		if !ok {
			members = members[:0]
			for i, b := range set {
				for ; b != 0; b &= b - 1 {
					run := i*8 + bits.TrailingZeros8(b)
					for m := runs[run]; m < runs[run+1]; m++ {
						members = append(members, m)
					}
				}
			}
			index = int32(len(l.subscriberSets))
			known[string(set)] = index
			l.subscriberSets = append(l.subscriberSets, slices.Clone(members))
		}
		l.topics[t].subscriberSet = index
	}
}

// unassigned returns an assignment that gives every partition to nobody.
func (l *layout) unassigned() []int32 {
	return slices.Repeat([]int32{nobody}, int(l.partitions))
}

// plan turns an assignment back into names. It sorts the partitions by member, with a counting
// sort, into one array. Each of the plan's lists is a slice of that array with no spare capacity,
// so appending to one cannot overwrite the next.
func (l *layout) plan(owners []int32) Plan {
	type tally struct{ end, topics, lastTopic int32 }
	tallies := make([]tally, len(l.members))
	for i, t := range l.topics {
		for _, m := range t.of(owners) {
			if m == nobody {
				continue
			}
			c := &tallies[m]
			c.end++
			if c.lastTopic != int32(i)+1 {
				c.lastTopic = int32(i) + 1
				c.topics++
			}
		}
	}
	var total int32
	for m := range tallies {
		count := tallies[m].end
		tallies[m].end = total // the start of its part, which the next loop advances to the end
		total += count
	}
	byMember := make([]int32, total)
	for p, m := range owners {
		if m != nobody {
			byMember[tallies[m].end] = int32(p)
			tallies[m].end++
		}
	}

	plan := Plan{Members: make(map[string]Share, len(l.members))}
	var start int32
	for m, c := range tallies {
		plan.Members[l.members[m].ID] = l.share(byMember[start:c.end], int(c.topics))
		start = c.end
	}
	return plan
}

// share converts ascending partition numbers of the layout, in place, into partitions of topics.
func (l *layout) share(numbers []int32, topics int) Share {
	partitions := make(map[string][]int32, topics)
	for rest := l.topics; len(numbers) > 0; rest = rest[1:] {
		if len(rest) > 1 && rest[1].first <= numbers[0] {
			rest = rest[sort.Search(len(rest), func(i int) bool { return rest[i].first > numbers[0] })-1:]
		}
		t := rest[0]
		n := 0
		for ; n < len(numbers) && numbers[n]-t.first < t.Partitions; n++ {
			numbers[n] -= t.first
		}
		partitions[t.Name] = numbers[:n:n]
		numbers = numbers[n:]
	}
	return Share{Partitions: partitions}
}
