package coordinator

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/assignor"
	"github.com/brokerkit/brokerkit/internal/consumercore"
	core "github.com/brokerkit/brokerkit/internal/coordinatorcore"
)

// A ConsumerProtocol is what a coordinator needs for the consumer groups of KIP-848, whose
// partitions it assigns itself: the cluster's topics, and the strategies. Give it to
// [Options.Consumer]. It is safe for concurrent use.
type ConsumerProtocol struct {
	opts         core.ConsumerOptions
	topicChanges func() (changed []Topic, deleted []string)

	mu     sync.Mutex
	topics *consumercore.Topics
}

// ConsumerOptions configures a [ConsumerProtocol]. Zero selects each default.
type ConsumerOptions struct {
	// Assignors are strategies that members may name, besides "uniform" and "range". Those two
	// are [assignor.Sticky] and [assignor.Range]. A group uses the one that most members name.
	Assignors []ServerAssignor
	// DefaultAssignor names the strategy of a group whose members name none. The default is "uniform".
	DefaultAssignor string
	// ExcludedAssignors names those that members may not choose after all.
	ExcludedAssignors []string

	// TopicChanges, unless nil, is asked before each use of the topics, so that no event sees stale
	// ones. It returns those that have been deleted since its last call, and those that are new or
	// may have changed. They must be as [ConsumerProtocol.SetTopics] would accept them, which is not
	// checked. Its calls do not overlap, and it must not block.
	TopicChanges func() (changed []Topic, deleted []string)

	// MaxGroupSize is the most members of one group. The default is [Options.MaxGroupSize].
	MaxGroupSize int
	// NoUpgrade keeps a classic group with members from becoming a consumer group when a member of
	// that protocol joins. NoDowngrade keeps a consumer group with only classic members as it is.
	NoUpgrade, NoDowngrade bool

	// SessionTimeout is how long a member may be silent, and HeartbeatInterval how often it is asked
	// to send a heartbeat. The defaults are 45 and 5 seconds.
	SessionTimeout, HeartbeatInterval time.Duration
	// AssignmentInterval is the least time between two assignments of one group, so that changes
	// that come together share one. The default is a second.
	AssignmentInterval time.Duration
	// GroupTimings, unless nil, returns what one group has in place of those three. It is called for
	// every heartbeat, and must not block.
	GroupTimings func(group string) ConsumerTimings
}

// ConsumerTimings is one group's part of [ConsumerOptions]. Zero selects what all groups have.
type ConsumerTimings struct {
	SessionTimeout, HeartbeatInterval, AssignmentInterval time.Duration
}

// A ServerAssignor is a strategy that the coordinator runs.
//
// Each call has a goroutine of its own, and calls for different groups overlap. If one is slow,
// fails, panics or gives an invalid plan, its group keeps the last good plan, and no other group is
// affected. A call that never returns keeps its goroutine.
type ServerAssignor struct {
	// Assignor sees each member's last share as [assignor.Member.Owned]. The protocol has no
	// room for [assignor.Share.UserData], which is dropped.
	Assignor assignor.Assignor
	// UserData supplies [assignor.Member.UserData], for which the protocol has no room either. It
	// is called for each member before each assignment, which fails if it does. An
	// [assignor.Joiner] must have it, apart from the two sticky strategies.
	UserData func(context.Context, ConsumerIdentity) ([]byte, error)
}

// ConsumerIdentity says who a member of a consumer group is.
type ConsumerIdentity struct {
	MemberID, InstanceID string
	ClientID, ClientHost string
	Rack                 string
}

// A Topic is what a strategy knows of a topic, and the topic's id.
type Topic struct {
	assignor.Topic
	ID brokerkit.TopicID
}

// NewConsumerProtocol checks the options and the cluster's present topics.
func NewConsumerProtocol(topics []Topic, opts ConsumerOptions) (*ConsumerProtocol, error) {
	strategies, err := opts.strategies()
	if err != nil {
		return nil, err
	}
	p := &ConsumerProtocol{topicChanges: opts.TopicChanges}
	p.opts = core.ConsumerOptions{
		Topics:             p.currentTopics,
		Strategies:         strategies,
		SessionTimeout:     opts.SessionTimeout,
		HeartbeatInterval:  opts.HeartbeatInterval,
		AssignmentInterval: opts.AssignmentInterval,
		MaxGroupSize:       opts.MaxGroupSize,
		NoUpgrade:          opts.NoUpgrade,
		NoDowngrade:        opts.NoDowngrade,
	}.WithDefaults()
	if opts.GroupTimings != nil {
		p.opts.GroupTimings = func(group string) core.ConsumerTimings { return core.ConsumerTimings(opts.GroupTimings(group)) }
	}
	if session, interval := p.opts.SessionTimeout, p.opts.HeartbeatInterval; session <= interval {
		return nil, fmt.Errorf("coordinator: the session timeout of %v must exceed the heartbeat interval of %v", session, interval)
	}
	if err := p.SetTopics(topics); err != nil {
		return nil, err
	}
	return p, nil
}

// strategies returns all the strategies, the default first.
func (o ConsumerOptions) strategies() ([]consumercore.Strategy, error) {
	all := consumercore.DefaultStrategies()
	indexOf := func(name string) int {
		return slices.IndexFunc(all, func(s consumercore.Strategy) bool { return s.Name == name })
	}
	for _, a := range o.Assignors {
		s, err := a.strategy()
		if err != nil {
			return nil, err
		}
		if indexOf(s.Name) >= 0 {
			return nil, fmt.Errorf("coordinator: two assignors are named %q", s.Name)
		}
		all = append(all, s)
	}
	if o.DefaultAssignor != "" {
		i := indexOf(o.DefaultAssignor)
		if i < 0 {
			return nil, fmt.Errorf("%w: the default is %q", ErrUnknownAssignor, o.DefaultAssignor)
		}
		all[0], all[i] = all[i], all[0]
	}
	if slices.Contains(o.ExcludedAssignors, all[0].Name) {
		return nil, fmt.Errorf("coordinator: the default assignor %q is excluded", all[0].Name)
	}
	return slices.DeleteFunc(all, func(s consumercore.Strategy) bool { return slices.Contains(o.ExcludedAssignors, s.Name) }), nil
}

func (a ServerAssignor) strategy() (consumercore.Strategy, error) {
	if a.Assignor == nil || a.Assignor.Name() == "" {
		return consumercore.Strategy{}, errors.New("coordinator: an assignor is nil or has no name")
	}
	if a.UserData == nil {
		return consumercore.NewStrategy(a.Assignor, nil)
	}
	return consumercore.NewStrategy(a.Assignor, func(ctx context.Context, who consumercore.Identity) ([]byte, error) {
		return a.UserData(ctx, ConsumerIdentity(who))
	})
}

// SetTopics replaces the cluster's topics with a copy of the given ones. Without
// [ConsumerOptions.TopicChanges], call it whenever a topic comes or goes, or its size or racks
// change. Each group notices at its next heartbeat. After an error the topics are as they were.
func (p *ConsumerProtocol) SetTopics(topics []Topic) error {
	var all assignor.Group
	ids := make(map[brokerkit.TopicID]bool, len(topics))
	for _, t := range topics {
		if t.ID == (brokerkit.TopicID{}) || ids[t.ID] {
			return fmt.Errorf("coordinator: topic %q has no id of its own", t.Name)
		}
		ids[t.ID] = true
		all.Topics = append(all.Topics, t.Topic)
	}
	if err := all.Validate(); err != nil {
		return fmt.Errorf("coordinator: checking the topics: %w", err)
	}
	indexed := consumercore.NewTopics(mapOrNil(topics, Topic.core))
	p.mu.Lock()
	defer p.mu.Unlock()
	p.topics = indexed
	return nil
}

func (p *ConsumerProtocol) currentTopics() *consumercore.Topics {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.topicChanges != nil {
		changed, deleted := p.topicChanges()
		p.topics = p.topics.With(mapOrNil(changed, Topic.core), deleted)
	}
	return p.topics
}

func (t Topic) core() consumercore.Topic { return consumercore.Topic(t) }
