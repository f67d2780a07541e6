package assignor

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/brokerkit/brokerkit"
)

// NoGeneration is the generation of a member that reports none.
const NoGeneration int32 = -1

// A Group is all that a strategy knows. The order of its slices means nothing.
type Group struct {
	// Topics may include topics that nobody wants, and may lack some that
	// members want: those do not exist yet. Neither kind is assigned.
	Topics  []Topic
	Members []Member
}

// A Topic has partitions numbered from zero.
type Topic struct {
	Name       string
	Partitions int32

	// Racks[p] lists the racks that hold a replica of partition p. It may be
	// nil or short, where racks are unknown.
	Racks [][]string
}

// A Member is one consumer, as it described itself when it joined.
type Member struct {
	ID         string
	InstanceID string   // set for a static member, and outlives its ID (KIP-345)
	Rack       string   // empty if unknown
	Topics     []string // its subscription

	// Owned lists, by topic, the partitions it was given in Generation. A member
	// that missed a rebalance claims partitions that have since gone to others;
	// [Group.Owners] resolves such claims.
	Owned      map[string][]int32
	Generation int32

	UserData []byte // from the strategy's [Joiner]
}

// Subscribes reports whether m wants the topic.
func (m Member) Subscribes(topic string) bool { return slices.Contains(m.Topics, topic) }

// Validate returns an error wrapping [ErrInvalidGroup] if a member id or a topic
// is listed twice, or a topic's size is impossible. What members say of
// themselves never makes a group invalid, so one bad member cannot stop the rest.
func (g Group) Validate() error {
	invalid := func(format string, args ...any) error {
		return fmt.Errorf("%w: %s", ErrInvalidGroup, fmt.Sprintf(format, args...))
	}
	seen := make(map[string]struct{}, max(len(g.Topics), len(g.Members)))
	var total int64
	for i, t := range g.Topics {
		seen[t.Name] = struct{}{}
		total += int64(t.Partitions)
		switch {
		case len(seen) == i:
			return invalid("topic %q is listed twice", t.Name)
		case t.Partitions < 0:
			return invalid("topic %q has %d partitions", t.Name, t.Partitions)
		case len(t.Racks) > int(t.Partitions):
			return invalid("topic %q has %d partitions but racks for %d", t.Name, t.Partitions, len(t.Racks))
		case total > math.MaxInt32:
			return invalid("more than %d partitions", math.MaxInt32)
		}
	}
	clear(seen)
	for i := range g.Members {
		id := g.Members[i].ID
		seen[id] = struct{}{}
		if len(seen) == i {
			return invalid("member %q is listed twice", id)
		}
	}
	return nil
}

// Sorted returns a copy of g in the order that Kafka's strategies use: topics by
// name; static members by instance id, then the others by id. Subscriptions and
// owned partitions are sorted without duplicates, and so are racks. The copy
// shares no memory with g.
func (g Group) Sorted() Group {
	out := Group{Topics: slices.Clone(g.Topics), Members: slices.Clone(g.Members)}
	for i := range out.Topics {
		t := &out.Topics[i]
		t.Racks = slices.Clone(t.Racks)
		for p, racks := range t.Racks {
			t.Racks[p] = sortedSet(racks)
		}
	}
	for i := range out.Members {
		m := &out.Members[i]
		m.Topics = sortedSet(m.Topics)
		m.UserData = slices.Clone(m.UserData)
		m.Owned = maps.Clone(m.Owned)
		for topic, partitions := range m.Owned {
			m.Owned[topic] = sortedSet(partitions)
		}
	}
	slices.SortFunc(out.Topics, func(a, b Topic) int { return strings.Compare(a.Name, b.Name) })
	slices.SortFunc(out.Members, func(a, b Member) int { return compareMembers(&a, &b) })
	return out
}

// Owners returns the id of the member that has each partition now. Of several
// claims the highest generation wins, and a tie voids them all (KIP-341). A
// partition is left out if it no longer exists or its owner no longer subscribes
// to it. An invalid group has no owners.
func (g Group) Owners() map[brokerkit.TopicPartition]string {
	owners := make(map[brokerkit.TopicPartition]string)
	l, err := newLayout(g)
	if err != nil {
		return owners
	}
	claims := l.resolveClaims(ownedClaim)
	for _, t := range l.topics {
		for p, m := range t.of(claims) {
			if _, subscribes := slices.BinarySearch(l.subscriberSets[t.subscriberSet], m); subscribes {
				owners[brokerkit.TopicPartition{Topic: t.Name, Partition: int32(p)}] = l.members[m].ID
			}
		}
	}
	return owners
}

func sortedSet[E cmp.Ordered](s []E) []E {
	s = slices.Clone(s)
	slices.Sort(s)
	return slices.Compact(s)
}

func compareMembers(a, b *Member) int {
	switch {
	case a.InstanceID == b.InstanceID:
		return compareUTF16(a.ID, b.ID)
	case a.InstanceID == "":
		return 1
	case b.InstanceID == "":
		return -1
	}
	return compareUTF16(a.InstanceID, b.InstanceID)
}

// compareUTF16 orders strings as Java does. That differs from the order of their
// bytes in one way: U+E000 to U+FFFF, which begin with 0xEE or 0xEF, come last.
func compareUTF16(a, b string) int {
	rank := func(c byte) int {
		if c == 0xEE || c == 0xEF {
			return int(c) + 0x100
		}
		return int(c)
	}
	for i := range min(len(a), len(b)) {
		if a[i] != b[i] {
			return rank(a[i]) - rank(b[i])
		}
	}
	return len(a) - len(b)
}
