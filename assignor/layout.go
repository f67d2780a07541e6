package assignor

import (
	"math/bits"
	"slices"
	"sort"
	"strings"
)

// A layout is a group with numbers in place of names. A member's number is its
// place in Kafka's order. Partitions are numbered across the topics, so that a
// whole assignment is one slice from partition number to member number.
type layout struct {
	members    []*Member
	topics     []topic          // by name; only those with partitions and subscribers
	byName     map[string]int32 // index into topics
	audiences  [][]int32        // the distinct sets of subscribers, each in rising order
	partitions int32
}

type topic struct {
	*Topic
	first    int32 // the number of its partition 0
	audience int32 // index into layout.audiences
}

// of returns the topic's part of a slice indexed by partition number.
func (t topic) of(all []int32) []int32 { return all[t.first : t.first+t.Partitions] }

// nobody stands in place of a member's number.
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
	l.findAudiences()

	all := len(l.topics)
	l.topics = slices.DeleteFunc(l.topics, func(t topic) bool { return len(l.audiences[t.audience]) == 0 })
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

// findAudiences gives topics with the same subscribers the same audience.
func (l *layout) findAudiences() {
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
		audience, ok := known[string(set)]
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
			audience = int32(len(l.audiences))
			known[string(set)] = audience
			l.audiences = append(l.audiences, slices.Clone(members))
		}
		l.topics[t].audience = audience
	}
}

// unassigned returns an assignment that gives every partition to nobody.
func (l *layout) unassigned() []int32 {
	return slices.Repeat([]int32{nobody}, int(l.partitions))
}

// plan turns an assignment back into names. All of the plan's lists are cut from
// one array, each with no room to grow into the next.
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
		tallies[m].end, total = total, total+tallies[m].end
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

// share rewrites rising partition numbers, in place, as partitions of topics.
func (l *layout) share(numbers []int32, topics int) Share {
	partitions := make(map[string][]int32, topics)
	for rest := l.topics; len(numbers) > 0; rest = rest[1:] {
		if len(rest) > 1 && rest[1].first <= numbers[0] {
			rest = rest[sort.Search(len(rest), func(i int) bool { return rest[i].first > numbers[0] })-1:]
		}
		t, n := rest[0], 0
		for ; n < len(numbers) && numbers[n]-t.first < t.Partitions; n++ {
			numbers[n] -= t.first
		}
		partitions[t.Name], numbers = numbers[:n:n], numbers[n:]
	}
	return Share{Partitions: partitions}
}
