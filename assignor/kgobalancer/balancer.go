// Package kgobalancer joins package assignor to the franz-go client, both ways.
//
// [New] lets a client use any assignor. It speaks Kafka's consumer protocol, so
// the client can lead or follow Java, librdkafka and other members that offer a
// strategy of the same name.
//
// [Assignor] goes the other way, so that a balancer written for franz-go can be
// tested with package assignortest.
package kgobalancer

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit/assignor"
	"github.com/brokerkit/brokerkit/internal/guard"
)

// New returns a as a balancer to pass to [kgo.Balancers]. Give each client its
// own: a client under an eager strategy forgets its partitions before it joins,
// so the balancer remembers them and reports them as [assignor.Member.Owned].
// Sharing one is safe, but costs an eager strategy its stickiness.
//
// Members' racks come from [kgo.Rack], and partitions' racks from the leader's
// metadata. franz-go gives a balancer no context, so an [assignor.Joiner] or
// [assignor.Observer] gets one that never ends, and must not block.
//
// A panic in a, on one of the client's goroutines, becomes an error of that rebalance.
// The client reports it and joins again.
func New(a assignor.Assignor) kgo.GroupBalancer {
	return &balancer{assignor: a, name: a.Name(), cooperative: assignor.IsCooperative(a)}
}

type balancer struct {
	assignor    assignor.Assignor
	name        string
	cooperative bool

	mu             sync.Mutex
	lastAssignment []byte // the latest assignment, under an eager strategy
	generation     int32  // of lastAssignment, if hasGeneration
	hasGeneration  bool
	// joinErr is a panic in JoinData. franz-go lets a balancer return no error from a join, so it
	// is kept and returned when the next assignment arrives.
	joinErr error
}

func (b *balancer) ProtocolName() string { return b.name }

func (b *balancer) IsCooperative() bool { return b.cooperative }

func (b *balancer) JoinGroupMetadata(topics []string, owned map[string][]int32, generation int32) []byte {
	self := assignor.Member{Topics: topics, Owned: owned, Generation: generation}
	if len(owned) == 0 {
		b.restoreOwned(&self)
	}
	if j, ok := b.assignor.(assignor.Joiner); ok {
		err := guard.Call("JoinData", func() error {
			self.UserData = j.JoinData(context.Background(), self)
			return nil
		})
		b.mu.Lock()
		b.joinErr = cmp.Or(b.joinErr, err)
		b.mu.Unlock()
	}
	// Only a name too long for the protocol fails, and these came from a broker.
	metadata, _ := assignor.EncodeSubscription(self)
	return metadata
}

// restoreOwned sets self's partitions and generation to those of its last assignment. franz-go does
// not say which generation an assignment belongs to, so it is taken from the first join after it. A
// later join may report a newer generation, in which this member got no assignment.
func (b *balancer) restoreOwned(self *assignor.Member) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.lastAssignment) == 0 {
		return
	}
	if !b.hasGeneration {
		b.generation = self.Generation
		b.hasGeneration = true
	}
	share, _ := assignor.DecodeAssignment(b.lastAssignment) // it decoded before it was kept
	self.Owned, self.Generation = share.Partitions, b.generation
}

func (b *balancer) ParseSyncAssignment(assignment []byte) (map[string][]int32, error) {
	share, err := assignor.DecodeAssignment(assignment)
	if err != nil {
		return nil, err
	}
	if err := b.saveAssignment(assignment); err != nil {
		return nil, b.wrapError(err)
	}
	// The client and the observer each keep what they are given.
	partitions := make(map[string][]int32, len(share.Partitions))
	for topic, list := range share.Partitions {
		partitions[topic] = slices.Clone(list)
	}
	if o, ok := b.assignor.(assignor.Observer); ok {
		if err := guard.Call("Assigned", func() error { o.Assigned(context.Background(), share); return nil }); err != nil {
			return nil, b.wrapError(err)
		}
	}
	return partitions, nil
}

// saveAssignment keeps an eager strategy's assignment. If JoinData had panicked, it returns that
// error instead.
func (b *balancer) saveAssignment(assignment []byte) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if err := b.joinErr; err != nil {
		b.joinErr = nil
		return err
	}
	if !b.cooperative {
		b.lastAssignment = slices.Clone(assignment)
		b.hasGeneration = false
	}
	return nil
}

func (b *balancer) wrapError(err error) error {
	return fmt.Errorf("kgobalancer: strategy %q: %w", b.name, err)
}

func (b *balancer) MemberBalancer(joined []kmsg.JoinGroupResponseMember) (kgo.GroupMemberBalancer, map[string]struct{}, error) {
	r := &rebalance{balancer: b, members: make([]assignor.Member, len(joined))}
	topics := make(map[string]struct{})
	for i, j := range joined {
		m, err := assignor.DecodeSubscription(j.ProtocolMetadata)
		if err != nil {
			return nil, nil, fmt.Errorf("kgobalancer: member %q: %w", j.MemberID, err)
		}
		m.ID = j.MemberID
		if j.InstanceID != nil {
			m.InstanceID = *j.InstanceID
		}
		if i > 0 && slices.Equal(m.Topics, r.members[i-1].Topics) {
			m.Topics = r.members[i-1].Topics // shared, so that the strategy reads less memory
		} else {
			for _, topic := range m.Topics {
				topics[topic] = struct{}{}
			}
		}
		r.members[i] = m
	}
	return r, topics, nil
}

// A rebalance is the leader's part in one generation.
type rebalance struct {
	balancer *balancer
	members  []assignor.Member
	info     kgo.BalanceInfo
}

func (r *rebalance) SetBalanceInfo(info kgo.BalanceInfo) { r.info = info }

// Balance is for callers other than the client, which uses BalanceOrError. It
// returns nil where that fails.
func (r *rebalance) Balance(partitions map[string]int32) kgo.IntoSyncAssignment {
	into, _ := r.BalanceOrError(partitions)
	return into
}

func (r *rebalance) BalanceOrError(partitions map[string]int32) (kgo.IntoSyncAssignment, error) {
	g := assignor.Group{Members: r.members, Topics: make([]assignor.Topic, 0, len(partitions))}
	for name, n := range partitions {
		g.Topics = append(g.Topics, assignor.Topic{Name: name, Partitions: n})
	}
	slices.SortFunc(g.Topics, func(a, b assignor.Topic) int { return strings.Compare(a.Name, b.Name) })
	r.findRacks(g.Topics)

	plan, err := r.assign(g)
	if err != nil {
		return nil, r.balancer.wrapError(err)
	}
	encoded, err := assignor.EncodePlan(plan)
	if err != nil {
		return nil, r.balancer.wrapError(err)
	}
	nothing, _ := assignor.EncodeAssignment(assignor.Share{}) // it has no name to be too long
	out := make(assignments, len(r.members))
	for i, m := range r.members {
		out[i].Default()
		out[i].MemberID = m.ID
		out[i].MemberAssignment = nothing
		if assignment, ok := encoded[m.ID]; ok {
			out[i].MemberAssignment = assignment
			delete(encoded, m.ID)
		}
	}
	if len(encoded) > 0 { // nobody would consume their partitions
		unknown := slices.Min(slices.Collect(maps.Keys(encoded)))
		return nil, fmt.Errorf("kgobalancer: strategy %q gave a share to %q, which is not a member", r.balancer.name, unknown)
	}
	return out, nil
}

func (r *rebalance) assign(g assignor.Group) (_ assignor.Plan, err error) {
	defer guard.Recover(&err, "Assign")
	return r.balancer.assignor.Assign(g)
}

// findRacks fills in the racks of each partition's replicas, if any member has a
// rack to match.
func (r *rebalance) findRacks(topics []assignor.Topic) {
	hasRack := func(m assignor.Member) bool { return m.Rack != "" }
	if r.info.Topics == nil || r.info.Brokers == nil || !slices.ContainsFunc(r.members, hasRack) {
		return
	}
	metadata, brokers := r.info.Topics(), r.info.Brokers()
	for i := range topics {
		t := &topics[i]
		t.Racks = make([][]string, max(t.Partitions, 0))
		for _, p := range metadata[t.Name].Partitions {
			if p.Partition < 0 || p.Partition >= t.Partitions {
				continue // the count and the metadata were fetched at different times
			}
			for _, replica := range p.Replicas {
				if rack := brokers[replica].Rack; rack != nil && *rack != "" {
					t.Racks[p.Partition] = append(t.Racks[p.Partition], *rack)
				}
			}
		}
	}
}

type assignments []kmsg.SyncGroupRequestGroupAssignment

func (a assignments) IntoSyncAssignment() []kmsg.SyncGroupRequestGroupAssignment { return a }
