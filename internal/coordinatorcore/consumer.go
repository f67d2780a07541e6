package coordinatorcore

import (
	"cmp"
	"fmt"
	"time"

	"github.com/brokerkit/brokerkit/internal/consumercore"
	"github.com/brokerkit/brokerkit/internal/shard"
)

// Consumer groups (KIP-848)
//
// Package consumercore has their rules. The files consumer*.go put such a group into a shard,
// where it shares ids, offsets, limits and the journal with classic groups.
//
// A group is a consumer group for as long as the journal has any record of that kind. Its classic
// fields are then those of an empty group. A group without members changes its kind when a member
// of the other kind joins. It keeps its offsets, and its epoch becomes its generation or the reverse:
// a member can return under its old id, and a late commit must not match its new epoch. For a group
// with members, see consumer_convert.go.

// ConsumerOptions configures consumer groups. A zero duration selects Kafka's default.
type ConsumerOptions struct {
	// Topics returns the cluster's topics as they are now, and never nil. It must not block.
	Topics func() *consumercore.Topics
	// Strategies lists those that members may choose, the default first. If it is empty they are
	// [consumercore.DefaultStrategies].
	Strategies []consumercore.Strategy

	SessionTimeout, HeartbeatInterval time.Duration
	// AssignmentInterval is the least time from the end of one assignment to the start of the next.
	AssignmentInterval time.Duration
	// GroupTimings, unless nil, returns what one group has in place of those three. It must not block.
	GroupTimings func(group string) ConsumerTimings
	// MaxGroupSize, unless zero, replaces [Options.MaxGroupSize].
	MaxGroupSize int
	// NoUpgrade keeps a classic group with members from becoming a consumer group, and NoDowngrade the reverse.
	NoUpgrade, NoDowngrade bool
}

// ConsumerTimings is one group's part of [ConsumerOptions]. Zero selects what all groups have.
type ConsumerTimings struct {
	SessionTimeout, HeartbeatInterval, AssignmentInterval time.Duration
}

func (s *Shard) timings(g *group) ConsumerTimings {
	opts := s.opts.Consumer
	var own ConsumerTimings
	if opts.GroupTimings != nil {
		own = opts.GroupTimings(g.id)
	}
	return ConsumerTimings{
		SessionTimeout:     positiveOr(own.SessionTimeout, opts.SessionTimeout),
		HeartbeatInterval:  positiveOr(own.HeartbeatInterval, opts.HeartbeatInterval),
		AssignmentInterval: positiveOr(own.AssignmentInterval, opts.AssignmentInterval),
	}
}

// WithDefaults returns o with its defaults filled in.
func (o ConsumerOptions) WithDefaults() ConsumerOptions {
	if len(o.Strategies) == 0 {
		o.Strategies = consumercore.DefaultStrategies()
	}
	o.SessionTimeout = positiveOr(o.SessionTimeout, 45*time.Second)
	o.HeartbeatInterval = positiveOr(o.HeartbeatInterval, 5*time.Second)
	o.AssignmentInterval = positiveOr(o.AssignmentInterval, time.Second)
	return o
}

// A consumerGroup is a [consumercore.Group] and what the shard keeps for it in memory only.
type consumerGroup struct {
	*consumercore.Group
	timers map[string]*memberTimers // by member id; filled once the replay has ended
	// deletions counts the entries deleted from timers since it was last repacked.
	deletions int
	assigner
	downgradeTimer shard.Timer
	// downgradeFailed is set once a failed downgrade has been reported.
	downgradeFailed bool
}

type memberTimers struct {
	session shard.Timer
	// rebalance runs while the member has partitions to give up.
	rebalance shard.Timer
	// nextRequest runs while a classic member owes a join or a sync.
	nextRequest shard.Timer
}

// ConsumerHeartbeatRequest is a heartbeat and its group.
type ConsumerHeartbeatRequest struct {
	Group string
	// The member id may be empty in a join, and the shard then makes one.
	consumercore.Heartbeat
	// MayDescribe, unless nil, says whether the caller's pattern may match a topic. A [Job] calls it.
	MayDescribe func(topic string) bool
}

// ConsumerHeartbeatResult answers a heartbeat.
type ConsumerHeartbeatResult struct {
	consumercore.Reply
	// Interval is when to send the next. It is zero for a member that has left.
	Interval time.Duration
}

func (s *Shard) consumerEnv() consumercore.Env {
	return consumercore.Env{Now: s.Now(), Topics: s.opts.Consumer.Topics(), Strategies: s.opts.Consumer.Strategies}
}

// ConsumerHeartbeat replies once all that the reply rests on is committed.
func (s *Shard) ConsumerHeartbeat(req ConsumerHeartbeatRequest, reply func(ConsumerHeartbeatResult, error)) {
	if req.MemberID == "" && req.Epoch == consumercore.JoinEpoch {
		req.MemberID = s.newUUID()
	}
	if err := s.checkConsumerHeartbeat(&req); err != nil {
		reply(ConsumerHeartbeatResult{}, err)
		return
	}
	g := s.groups[req.Group]
	decided, changes, err := s.decideHeartbeat(g, &req)
	if err != nil {
		s.Submit(&write{Entity: g, Done: shard.RefuseWith(reply, err)})
		return
	}
	g = s.ensureGroup(req.Group)
	result := ConsumerHeartbeatResult{Reply: decided}
	stays := req.Epoch >= consumercore.JoinEpoch
	if stays {
		s.renewConsumerSession(g, req.MemberID)
		result.Interval = min(s.heartbeatInterval(g, decided.AwaitsTarget), releaseInterval(decided.AwaitingRelease))
	}
	memberID, mayDescribe := req.MemberID, req.MayDescribe
	s.Submit(&write{Entity: g, Changes: g.withoutClassicRecord(changes), Done: func(err error) {
		if err != nil {
			s.removeIfUnused(g)
			reply(ConsumerHeartbeatResult{}, err)
			return
		}
		if stays {
			s.startPatternJob(g, memberID, mayDescribe)
		}
		reply(result, nil)
	}})
}

func (s *Shard) checkConsumerHeartbeat(req *ConsumerHeartbeatRequest) error {
	if s.opts.Consumer == nil {
		return fmt.Errorf("%w: this coordinator serves only classic groups", ErrInvalidRequest)
	}
	if err := checkGroupID(req.Group); err != nil {
		return err
	}
	return req.Check(s.opts.Consumer.Strategies)
}

// decideHeartbeat changes nothing. The group may be nil.
func (s *Shard) decideHeartbeat(g *group, req *ConsumerHeartbeatRequest) (consumercore.Reply, []consumercore.Change, error) {
	var core *consumercore.Group
	var epochs []consumercore.Change
	switch {
	case g != nil && g.share != nil:
		return consumercore.Reply{}, nil, errShareGroup
	case g != nil && g.consumer != nil:
		core = g.consumer.Group
	case g != nil && g.state != Empty:
		return s.decideUpgrade(g, req)
	case req.Epoch != consumercore.JoinEpoch:
		return consumercore.Reply{}, nil, ErrGroupNotFound
	case g != nil && g.generation > 0:
		core = consumercore.NewGroupAt(g.generation)
		epochs = core.Snapshot()
	default:
		core = consumercore.NewGroup()
	}
	reply, changes, err := core.Heartbeat(s.consumerEnv(), &req.Heartbeat)
	if len(changes) == 0 {
		return reply, nil, err
	}
	return reply, append(epochs, changes...), s.checkConsumerGrowth(g, req.Group, core, changes)
}

func (s *Shard) maxConsumerGroupSize() int {
	return positiveOr(s.opts.Consumer.MaxGroupSize, s.opts.MaxGroupSize)
}

// checkConsumerGrowth checks what a member's request would add to core, which is that of g unless g is nil or classic.
func (s *Shard) checkConsumerGrowth(g *group, id string, core *consumercore.Group, changes []consumercore.Change) error {
	members, bytes := core.Growth(changes)
	more := Usage{Members: int64(members), Bytes: bytes}
	switch maxSize := s.maxConsumerGroupSize(); {
	case members > 0 && core.Len() >= maxSize:
		return fmt.Errorf("%w: the limit is %d members", ErrGroupFull, maxSize)
	case g == nil:
		return s.checkLimits(forNewGroup, more.Plus(groupUsage(id)).Plus(Usage{Bytes: consumerGroupBytes}))
	case members > 0:
		return s.checkLimits(forGroup, more)
	default:
		return s.checkLimits(forMember, more)
	}
}

func consumerChanges(changes []consumercore.Change) []change {
	wrapped := make([]change, len(changes))
	for i := range changes {
		wrapped[i] = change{kind: changeConsumer, consumer: &changes[i]}
	}
	return wrapped
}

// withoutClassicRecord returns changes that also delete what the group has as a classic one.
func (g *group) withoutClassicRecord(changes []consumercore.Change) []change {
	if g.stored == nil && g.state == Empty || len(changes) == 0 {
		return consumerChanges(changes)
	}
	return append([]change{{kind: deleteClassicRecord}}, consumerChanges(changes)...)
}

// joinConsumerGroup handles a classic join to a consumer group.
func (s *Shard) joinConsumerGroup(g *group, req JoinRequest, reply func(JoinResult, error)) {
	switch {
	case g.consumer.Len() > 0:
		s.joinClassicMember(g, req, reply)
	case req.MemberID != "":
		reply(JoinResult{}, ErrUnknownMember)
	default:
		req.Protocols = distinctCopy(req.Protocols)
		s.Submit(&write{Entity: g, Changes: s.downgradeEmpty(g.consumer), Done: func(err error) {
			if err != nil {
				reply(JoinResult{}, err)
				return
			}
			s.Join(req, reply)
		}})
	}
}

// DescribeConsumerGroup replies with a consumer group's state and members.
func (s *Shard) DescribeConsumerGroup(id string, reply func(ConsumerDescription, error)) {
	g := s.groups[id]
	if g == nil || g.consumer == nil {
		s.Submit(&write{Entity: g, Done: shard.RefuseWith(reply, ErrGroupNotFound)})
		return
	}
	d := ConsumerDescription{Description: g.consumer.Describe(s.opts.Consumer.Strategies)}
	if d.State == consumercore.Assigning {
		d.AssignmentError = g.consumer.lastFailure
	}
	s.Submit(&write{Entity: g, Done: shard.ReplyWith(reply, d)})
}

// ConsumerDescription is what [Shard.DescribeConsumerGroup] tells of a group.
type ConsumerDescription struct {
	consumercore.Description
	// AssignmentError is why the group still has its old targets, if an assignment has failed.
	AssignmentError error
}

// StateOf returns a consumer group's state as one of all groups' states.
func StateOf(state consumercore.State) State {
	return [...]State{
		consumercore.Empty: Empty, consumercore.Assigning: Assigning, consumercore.Reconciling: Reconciling, consumercore.Stable: Stable,
	}[state]
}

func (c *consumerGroup) summary(id string) Summary {
	return Summary{Group: id, IsConsumer: true, State: StateOf(c.State()), ProtocolType: consumerType, Generation: c.Epoch()}
}

// checkConsumerCommitter says whether the caller may commit offsets for a consumer group. Its
// generation is its member epoch.
func (s *Shard) checkConsumerCommitter(c *consumerGroup, who Membership, offsets []Offset, transactional bool) error {
	if who.Generation < 0 && c.Len() == 0 || transactional && who.isAnonymous() {
		return nil
	}
	return c.CheckCommit(who.MemberID, who.Generation, func() []consumercore.Partition {
		topics := s.opts.Consumer.Topics()
		partitions := make([]consumercore.Partition, len(offsets))
		for i, o := range offsets {
			partitions[i] = consumercore.Partition{Topic: cmp.Or(o.TopicID, topics.ID(o.Topic)), Number: o.Partition}
		}
		return partitions
	})
}
