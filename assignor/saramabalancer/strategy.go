// Package saramabalancer lets a sarama consumer group use any strategy of package assignor.
//
// The client can lead or follow Java, librdkafka, franz-go and other members that offer a strategy
// of the same name.
package saramabalancer

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/IBM/sarama"

	"github.com/brokerkit/brokerkit/assignor"
	"github.com/brokerkit/brokerkit/assignor/internal/adapter"
)

// New returns a as a strategy to list in Config.Consumer.Group.Rebalance.GroupStrategies. Give each
// client its own, since it remembers the client's last share for an [assignor.Joiner]. Sharing one
// is safe, but costs [assignor.Sticky] its stickiness.
//
// A member's user data comes from the Joiner, or else from Config.Consumer.Group.Member.UserData.
// sarama overwrites the latter with any data that comes with a share, so a strategy that calls
// [assignor.Plan.SetUserData] must use a Joiner. sarama gives a strategy no context, so a Joiner or
// an [assignor.Observer] gets one that never ends, and must not block.
//
// sarama tells a strategy neither instance ids nor the racks of partitions, and its members report
// [assignor.Member.Owned] only under a cooperative strategy.
//
// An error or a panic in Assign fails the rebalance, and sarama reports it. sarama takes no error
// from the other calls, so a panic in JoinData or Assigned goes to onError, and the member carries
// on as if the strategy lacked that method. A nil onError discards these errors.
func New(a assignor.Assignor, onError func(error)) sarama.BalanceStrategy {
	return &strategy{
		assignor:   a,
		name:       a.Name(),
		onError:    onError,
		generation: assignor.NoGeneration,
		shareData:  make(map[string][]byte),
	}
}

type strategy struct {
	assignor assignor.Assignor
	name     string
	onError  func(error)

	mu           sync.Mutex
	owned        map[string][]int32 // this member's last share
	generation   int32              // of owned
	receivedData bool               // user data came with that share
	shareData    map[string][]byte  // by member id, from Plan until AssignmentData takes it
}

var (
	_ sarama.SubscriptionUserDataBalanceStrategy = (*strategy)(nil)
	_ sarama.OnAssignmentBalanceStrategy         = (*strategy)(nil)
	_ sarama.RebalanceProtocolBalanceStrategy    = (*strategy)(nil)
)

func (s *strategy) Name() string { return s.name }

func (s *strategy) SupportedProtocols() []sarama.RebalanceProtocol {
	if assignor.IsCooperative(s.assignor) {
		return []sarama.RebalanceProtocol{sarama.RebalanceProtocolCooperative}
	}
	return []sarama.RebalanceProtocol{sarama.RebalanceProtocolEager}
}

// errNoJoinData makes sarama send the user data of its configuration, as any error does.
var errNoJoinData = errors.New("the strategy having none of its own")

func (s *strategy) SubscriptionUserData(topics []string) ([]byte, error) {
	s.mu.Lock()
	self := assignor.Member{Topics: topics, Owned: adapter.ClonePartitions(s.owned), Generation: s.generation}
	receivedData := s.receivedData
	s.mu.Unlock()

	data, err := adapter.JoinData(s.assignor, self)
	s.report(err)
	// After a share with user data, sarama would send that back in place of the configured data.
	if data == nil && !receivedData {
		return nil, errNoJoinData
	}
	return data, nil
}

func (s *strategy) OnAssignment(assignment *sarama.ConsumerGroupMemberAssignment, generation int32) {
	s.mu.Lock()
	s.owned = adapter.ClonePartitions(assignment.Topics)
	s.generation = generation
	s.receivedData = assignment.UserData != nil
	s.mu.Unlock()

	share := assignor.Share{Partitions: adapter.ClonePartitions(assignment.Topics), UserData: slices.Clone(assignment.UserData)}
	s.report(adapter.Assigned(s.assignor, share))
}

func (s *strategy) Plan(members map[string]sarama.ConsumerGroupMemberMetadata, topics map[string][]int32) (sarama.BalanceStrategyPlan, error) {
	plan, err := adapter.Assign(s.assignor, groupOf(members, topics))
	if err != nil {
		return nil, s.wrapError(err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	out := make(sarama.BalanceStrategyPlan, len(plan.Members))
	for id, share := range plan.Members {
		out[id] = share.Partitions
		s.shareData[id] = share.UserData
	}
	return out, nil
}

// AssignmentData is called once for each member of a plan, straight after Plan.
func (s *strategy) AssignmentData(memberID string, _ map[string][]int32, _ int32) ([]byte, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	data := s.shareData[memberID]
	delete(s.shareData, memberID)
	return data, nil
}

func (s *strategy) report(err error) {
	if err != nil && s.onError != nil {
		s.onError(s.wrapError(err))
	}
}

func (s *strategy) wrapError(err error) error {
	return fmt.Errorf("saramabalancer: strategy %q: %w", s.name, err)
}

func groupOf(members map[string]sarama.ConsumerGroupMemberMetadata, topics map[string][]int32) assignor.Group {
	var g assignor.Group
	for _, name := range slices.Sorted(maps.Keys(topics)) {
		g.Topics = append(g.Topics, assignor.Topic{Name: name, Partitions: int32(len(topics[name]))})
	}
	for _, id := range slices.Sorted(maps.Keys(members)) {
		g.Members = append(g.Members, memberOf(id, members[id]))
	}
	return g
}

func memberOf(id string, metadata sarama.ConsumerGroupMemberMetadata) assignor.Member {
	m := assignor.Member{ID: id, Topics: metadata.Topics, UserData: metadata.UserData, Generation: assignor.NoGeneration}
	if metadata.Version >= 2 {
		m.Generation = metadata.GenerationID
	}
	if metadata.RackID != nil {
		m.Rack = *metadata.RackID
	}
	for _, owned := range metadata.OwnedPartitions {
		if m.Owned == nil {
			m.Owned = make(map[string][]int32)
		}
		m.Owned[owned.Topic] = append(m.Owned[owned.Topic], owned.Partitions...)
	}
	return m
}
