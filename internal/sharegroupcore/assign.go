package sharegroupcore

import (
	"cmp"
	"encoding/binary"
	"slices"

	"github.com/brokerkit/brokerkit"
)

// The simple assignor
//
// Topics that have the same subscribers form a pool, and each pool is assigned on its own. Every
// partition of a pool gets the same number of members: the fewest that leaves none of them idle.
// The members' shares of a pool then differ by at most one partition. Within those bounds, members
// keep what they have.

// AssignorName is Kafka's name for the only strategy of share groups.
const AssignorName = "simple"

// A pool is partitions, and the members that subscribe to them all.
type pool struct {
	partitions []Partition // sorted
	members    []int       // indexes into the group's sorted members
	// previous holds what each of those had in its last target, as indexes into partitions.
	previous [][]int
}

// NeedsAssignment reports whether the targets are older than the group epoch.
func (g *Group) NeedsAssignment() bool { return g.targetEpoch < g.epoch }

// IsBehind reports whether a member has yet to be told of the latest targets.
func (g *Group) IsBehind(memberID string) bool {
	m := g.members[memberID]
	return m != nil && m.assignment.epoch != g.targetEpoch
}

// Assign returns the changes that store the targets of the group epoch, and whether any member's
// partitions differ. Every prefix of the changes leaves a valid group.
func (g *Group) Assign(env Env) (changes []Change, moved bool) {
	ids := g.MemberIDs()
	targets := make([][]Partition, len(ids))
	for _, p := range g.pools(env, ids) {
		for i, share := range p.assign(targets) {
			for _, index := range share {
				targets[p.members[i]] = append(targets[p.members[i]], p.partitions[index])
			}
		}
	}
	for i, id := range ids {
		slices.SortFunc(targets[i], Partition.Compare)
		if !slices.Equal(targets[i], g.members[id].target) {
			changes = append(changes, Change{kind: targetKey, member: id, target: append([]Partition{}, targets[i]...)})
		}
	}
	return append(changes, targetEpochChange(env, g.epoch)), len(changes) > 0
}

// pools divides the initialized partitions of the subscribed topics that exist.
func (g *Group) pools(env Env, ids []string) []*pool {
	subscribers := make(map[string][]int)
	for i, id := range ids {
		for _, name := range g.members[id].subscription.topics {
			subscribers[name] = append(subscribers[name], i)
		}
	}
	var pools []*pool
	bySubscribers := make(map[string]*pool)
	byTopic := make(map[brokerkit.TopicID]*pool)
	for _, t := range g.state {
		members := subscribers[t.name]
		if len(members) == 0 || len(t.initialized) == 0 || env.Topics.Partitions(t.id) == 0 {
			continue
		}
		var key []byte
		for _, i := range members {
			key = binary.AppendUvarint(key, uint64(i))
		}
		p := bySubscribers[string(key)]
		if p == nil {
			p = &pool{members: members, previous: make([][]int, len(members))}
			bySubscribers[string(key)] = p
			pools = append(pools, p)
		}
		byTopic[t.id] = p
		for _, number := range t.initialized {
			p.partitions = append(p.partitions, Partition{Topic: t.id, Number: number})
		}
	}
	for i, id := range ids {
		for _, partition := range g.members[id].target {
			if p := byTopic[partition.Topic]; p != nil {
				p.notePrevious(i, partition)
			}
		}
	}
	return pools
}

func (p *pool) notePrevious(member int, partition Partition) {
	i, subscribes := slices.BinarySearch(p.members, member)
	index, exists := slices.BinarySearchFunc(p.partitions, partition, Partition.Compare)
	if subscribes && exists {
		p.previous[i] = append(p.previous[i], index)
	}
}

// assign returns each member's share of the pool. Where shares must differ, the larger go to the
// members that have least in the targets so far.
func (p *pool) assign(targets [][]Partition) (shares [][]int) {
	members, partitions := len(p.members), len(p.partitions)
	sharing := (members + partitions - 1) / partitions
	// Each member gets least, and extras of them get one more.
	least, extras := sharing*partitions/members, sharing*partitions%members
	vacancies := slices.Repeat([]int{sharing}, partitions)
	shares = make([][]int, members)
	give := func(member, partition int) {
		shares[member] = append(shares[member], partition)
		vacancies[partition]--
	}
	// keep gives a member what it had, until its share has the given size.
	keep := func(member, size int) {
		for len(shares[member]) < size && len(p.previous[member]) > 0 {
			partition := p.previous[member][0]
			p.previous[member] = p.previous[member][1:]
			if vacancies[partition] > 0 {
				give(member, partition)
			}
		}
	}

	for member := range members {
		keep(member, least)
	}
	for member := 0; member < members && extras > 0; member++ {
		keep(member, least+1)
		if len(shares[member]) > least {
			extras--
		}
	}

	// If partitions are shared then least is one, so this gives no member a partition twice.
	vacant := 0
	var withRoom []int
	for member := range members {
		for len(shares[member]) < least {
			for vacancies[vacant] == 0 {
				vacant++
			}
			give(member, vacant)
		}
		if len(shares[member]) == least {
			withRoom = append(withRoom, member)
		}
	}

	// While a partition has a vacancy, more members have room than have that partition.
	slices.SortStableFunc(withRoom, func(a, b int) int { return cmp.Compare(len(targets[p.members[a]]), len(targets[p.members[b]])) })
	for partition := vacant; partition < partitions; partition++ {
		for vacancies[partition] > 0 {
			i := slices.IndexFunc(withRoom, func(member int) bool { return shares[member][0] != partition })
			give(withRoom[i], partition)
			withRoom = slices.Delete(withRoom, i, i+1)
		}
	}
	return shares
}
