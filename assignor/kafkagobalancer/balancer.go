// Package kafkagobalancer lets a kafka-go consumer group use any strategy of package assignor.
//
// Keep kafka-go members in a group of their own. With any balancer, kafka-go as the leader refuses
// the longer subscriptions of current clients, and its own lacks a field that some leaders require.
package kafkagobalancer

import (
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/segmentio/kafka-go"

	"github.com/brokerkit/brokerkit/assignor"
	"github.com/brokerkit/brokerkit/assignor/internal/adapter"
)

// New returns a as a balancer to list in the GroupBalancers of a [kafka.ReaderConfig] or a
// [kafka.ConsumerGroupConfig]. The topics are those that the client subscribes to, which kafka-go
// does not tell a balancer; an [assignor.Joiner] finds them in its member. It gets a context that
// never ends, and must not block.
//
// kafka-go tells a balancer nothing of its member's share. So an [assignor.Observer] is never
// called, and a Joiner's member owns nothing. The leader takes [assignor.Member.Owned] from its own
// last plan instead, which keeps a strategy sticky until the leader changes. Give each client its
// own balancer for that; sharing one is safe. Members have no rack or instance id.
//
// kafka-go gives up all partitions at each rebalance, so a cooperative strategy runs both of its
// rounds at once.
//
// A panic in JoinData fails the join, and kafka-go reports it. kafka-go takes no error from a plan,
// and would not rebalance again. So an error or a panic in Assign goes to onError, and the group
// consumes under the plan of [assignor.Range] until its next rebalance. A nil onError discards
// these errors.
func New(a assignor.Assignor, topics []string, onError func(error)) kafka.GroupBalancer {
	return &balancer{assignor: a, name: a.Name(), topics: slices.Clone(topics), onError: onError}
}

type balancer struct {
	assignor assignor.Assignor
	name     string
	topics   []string
	onError  func(error)

	mu   sync.Mutex
	last assignor.Plan // the latest that this member made as the leader; never modified
}

func (b *balancer) ProtocolName() string { return b.name }

func (b *balancer) UserData() ([]byte, error) {
	data, err := adapter.JoinData(b.assignor, assignor.Member{Topics: slices.Clone(b.topics), Generation: assignor.NoGeneration})
	if err != nil {
		return nil, fmt.Errorf("kafkagobalancer: strategy %q: %w", b.name, err)
	}
	return data, nil
}

func (b *balancer) AssignGroups(members []kafka.GroupMember, partitions []kafka.Partition) kafka.GroupMemberAssignments {
	b.mu.Lock()
	last := b.last
	b.mu.Unlock()

	topics := topicsOf(partitions)
	plan, err := adapter.Assign(b.assignor, groupOf(members, topics, last))
	if err == nil && assignor.IsCooperative(b.assignor) {
		plan, err = adapter.Assign(b.assignor, groupOf(members, topics, plan))
	}
	if err != nil {
		if b.onError != nil {
			b.onError(fmt.Errorf("kafkagobalancer: strategy %q failed, so range is used until the next rebalance: %w", b.name, err))
		}
		// Range refuses only a member listed twice, which no coordinator sends.
		plan, _ = assignor.Range().Assign(groupOf(members, topics, last))
	}

	b.mu.Lock()
	b.last = plan
	b.mu.Unlock()
	return assignmentsOf(members, plan)
}

func topicsOf(partitions []kafka.Partition) []assignor.Topic {
	racks := make(map[string][][]string)
	for _, p := range partitions {
		if p.ID < 0 {
			continue
		}
		for len(racks[p.Topic]) <= p.ID {
			racks[p.Topic] = append(racks[p.Topic], nil)
		}
		for _, replica := range p.Replicas {
			if replica.Rack != "" {
				racks[p.Topic][p.ID] = append(racks[p.Topic][p.ID], replica.Rack)
			}
		}
	}
	topics := make([]assignor.Topic, 0, len(racks))
	for name, byPartition := range racks {
		topics = append(topics, assignor.Topic{Name: name, Partitions: int32(len(byPartition)), Racks: byPartition})
	}
	slices.SortFunc(topics, func(a, b assignor.Topic) int { return strings.Compare(a.Name, b.Name) })
	return topics
}

// groupOf returns the group in which members own their shares of last. kafka-go tells a balancer
// no generations, and one plan needs none to settle its claims, so all owners are of generation 0.
func groupOf(members []kafka.GroupMember, topics []assignor.Topic, last assignor.Plan) assignor.Group {
	g := assignor.Group{Topics: topics}
	for _, member := range members {
		m := assignor.Member{ID: member.ID, Topics: member.Topics, UserData: member.UserData, Generation: assignor.NoGeneration}
		if share, ok := last.Members[m.ID]; ok {
			m.Owned = adapter.ClonePartitions(share.Partitions)
			m.Generation = 0
		}
		g.Members = append(g.Members, m)
	}
	return g
}

func assignmentsOf(members []kafka.GroupMember, plan assignor.Plan) kafka.GroupMemberAssignments {
	assignments := make(kafka.GroupMemberAssignments, len(members))
	for _, m := range members {
		share := make(map[string][]int)
		for topic, partitions := range plan.Members[m.ID].Partitions {
			for _, p := range partitions {
				share[topic] = append(share[topic], int(p))
			}
		}
		assignments[m.ID] = share
	}
	return assignments
}
