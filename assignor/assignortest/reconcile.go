package assignortest

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/assignor"
	"github.com/brokerkit/brokerkit/internal/consumercore"
)

const (
	heartbeatInterval = 5 * time.Second
	// stepInterval is the time between a script's steps. It is no multiple of heartbeatInterval,
	// so that steps fall at different points between heartbeats.
	stepInterval = time.Minute + 1900*time.Millisecond
)

// A Reconciliation sums up what a run's steps cost under the consumer protocol of KIP-848.
//
// Its times are simulated, so they repeat exactly. Members send a heartbeat every five seconds, each
// at its own moment, and another at once when they change or their partitions do. Assigning,
// revoking and the network take no time. A group's first assignment is not counted.
type Reconciliation struct {
	Steps int
	// Moved counts the partitions taken from a member that could have kept them.
	Moved int
	// Unowned is how long subscribed partitions had no owner, summed over the partitions.
	// MaxUnowned is the longest wait of one.
	Unowned, MaxUnowned time.Duration
	// MaxSettling is the longest time from a step until every member had its share.
	MaxSettling time.Duration
}

// A reconciler plays the members of one script against the coordinator's own rules.
type reconciler struct {
	strategy *checkedStrategy
	report   *Reconciliation
	group    *consumercore.Group
	env      consumercore.Env
	topicIDs map[string]brokerkit.TopicID
	members  map[string]*consumer

	steps int           // how many times the group has been followed, the start included
	now   time.Duration // since the start
	// unownedSince has the subscribed partitions that no member consumes.
	unownedSince map[consumercore.Partition]time.Duration
	wanted       map[consumercore.Partition]bool
}

// A consumer is a member's side of the protocol. It consumes its request's Owned.
type consumer struct {
	request       consumercore.Heartbeat
	userData      []byte
	nextHeartbeat time.Duration
}

func (c *checker) newReconciler(report *Reconciliation) (*reconciler, error) {
	r := &reconciler{
		strategy: &checkedStrategy{checker: c},
		report:   report,
		group:    consumercore.NewGroup(),
		topicIDs: make(map[string]brokerkit.TopicID),
		members:  make(map[string]*consumer),
	}
	strategy, err := consumercore.NewStrategy(r.strategy, func(_ context.Context, who consumercore.Identity) ([]byte, error) {
		return r.members[who.MemberID].userData, nil
	})
	r.env.Strategies = []consumercore.Strategy{strategy}
	return r, err
}

// followStep is follow with errors that say where they arose.
func (r *reconciler) followStep(where string, g assignor.Group) error {
	err := r.follow(g)
	where += ", under the consumer protocol"
	if failure, ok := errors.AsType[*Failure](err); ok {
		failure.Origin = where
		return failure
	}
	if err != nil {
		return fmt.Errorf("assignortest: %s: %w", where, err)
	}
	return nil
}

// follow makes the coordinator's group into g, apart from what g's members claim to own, and
// runs until it is stable. The error is a [*Failure] if the strategy is at fault.
func (r *reconciler) follow(g assignor.Group) error {
	began := time.Duration(r.steps) * stepInterval
	r.now = began
	r.setTopics(g)
	before := Apply(g, r.consumed())
	if err := r.setMembers(g); err != nil {
		return err
	}
	if err := r.assign(); err != nil {
		return err
	}
	for r.group.State() == consumercore.Reconciling {
		if r.now-began >= stepInterval {
			return errors.New("the group does not become stable")
		}
		next := r.nextDue()
		r.now = next.nextHeartbeat
		if err := r.heartbeat(next); err != nil {
			return err
		}
	}

	if r.steps > 0 {
		r.report.Steps++
		r.report.Moved += Options{}.Measure(before, r.consumed()).Moved
		r.report.MaxSettling = max(r.report.MaxSettling, r.now-began)
	}
	r.steps++
	return nil
}

// setTopics gives the coordinator g's topics, and finds the partitions that now lack an owner.
func (r *reconciler) setTopics(g assignor.Group) {
	var topics []consumercore.Topic
	for _, t := range g.Topics {
		id, known := r.topicIDs[t.Name]
		if !known {
			binary.BigEndian.PutUint32(id[:], uint32(len(r.topicIDs)+1))
			r.topicIDs[t.Name] = id
		}
		topics = append(topics, consumercore.Topic{Topic: t, ID: id})
	}
	r.env.Topics = consumercore.NewTopics(topics)
	r.apply(r.group.NoticeTopics(r.env))

	r.wanted = make(map[consumercore.Partition]bool)
	r.unownedSince = make(map[consumercore.Partition]time.Duration)
	for tp := range subscribed(g) {
		p := consumercore.Partition{Topic: r.topicIDs[tp.Topic], Number: tp.Partition}
		r.wanted[p] = true
		r.unownedSince[p] = r.now
	}
	for _, m := range r.members {
		for _, p := range m.request.Owned {
			delete(r.unownedSince, p)
		}
	}
}

// setMembers sends the heartbeats of the members that leave, join or change their subscription.
func (r *reconciler) setMembers(g assignor.Group) error {
	staying := make(map[string]bool)
	for _, m := range g.Members {
		staying[m.ID] = true
	}
	for _, id := range sortedKeys(r.members) {
		if !staying[id] {
			r.consume(r.members[id], nil)
			r.apply(r.group.Remove(r.env, id))
			delete(r.members, id)
		}
	}

	members := g.Sorted().Members
	for i, m := range members {
		c := r.members[m.ID]
		if c != nil && slices.Equal(c.request.Topics, m.Topics) {
			for c.nextHeartbeat < r.now {
				c.nextHeartbeat += heartbeatInterval // those since the last step changed nothing
			}
			continue
		}
		if c == nil {
			c = r.newConsumer(m)
			r.members[m.ID] = c
		}
		c.request.Topics = append([]string{}, m.Topics...)
		if err := r.heartbeat(c); err != nil {
			return fmt.Errorf("member %q: %w", m.ID, err)
		}
		if r.steps == 0 {
			c.nextHeartbeat = heartbeatInterval * time.Duration(i) / time.Duration(len(members))
		}
	}
	return nil
}

// newConsumer settles a member's user data once, and without what it owns. The protocol carries
// no data, so a coordinator can only work it out from who the member is.
func (r *reconciler) newConsumer(m assignor.Member) *consumer {
	m.Owned, m.Generation = nil, assignor.NoGeneration
	joined := r.strategy.checker.join(assignor.Group{Members: []assignor.Member{m}})
	return &consumer{
		userData: joined.Members[0].UserData,
		request: consumercore.Heartbeat{
			MemberID: m.ID, InstanceID: m.InstanceID, Rack: m.Rack, RebalanceTimeout: time.Minute, Owned: []consumercore.Partition{},
		},
	}
}

func (r *reconciler) assign() error {
	if !r.group.NeedsAssignment() {
		return nil
	}
	job := r.group.NewAssignmentJob(r.env)
	job.Run(context.Background())
	changes, err := r.group.FinishAssignmentJob(r.env, job)
	if err != nil {
		return r.strategy.failure(err)
	}
	r.apply(changes)
	return nil
}

func (r *reconciler) nextDue() *consumer {
	var first *consumer
	for _, c := range r.members {
		if first == nil || cmp.Or(cmp.Compare(c.nextHeartbeat, first.nextHeartbeat), cmp.Compare(c.request.MemberID, first.request.MemberID)) < 0 {
			first = c
		}
	}
	return first
}

// heartbeat sends one, and then others for as long as there is a change to confirm.
func (r *reconciler) heartbeat(c *consumer) error {
	c.nextHeartbeat = r.now + heartbeatInterval
	for {
		reply, changes, err := r.group.Heartbeat(r.env, &c.request)
		if err != nil {
			return err
		}
		r.apply(changes)
		c.request.Epoch = reply.Epoch
		if slices.Equal(reply.Assigned, c.request.Owned) {
			return nil
		}
		r.consume(c, reply.Assigned)
	}
}

// consume replaces what a member consumes, and accounts for the time without an owner.
func (r *reconciler) consume(c *consumer, partitions []consumercore.Partition) {
	for _, p := range c.request.Owned {
		if r.wanted[p] {
			r.unownedSince[p] = r.now
		}
	}
	for _, p := range partitions {
		if since, unowned := r.unownedSince[p]; unowned && r.steps > 0 {
			r.report.Unowned += r.now - since
			r.report.MaxUnowned = max(r.report.MaxUnowned, r.now-since)
		}
		delete(r.unownedSince, p)
	}
	c.request.Owned = partitions
}

func (r *reconciler) apply(changes []consumercore.Change) {
	for i := range changes {
		r.group.Apply(&changes[i])
	}
}

// consumed returns what the members consume now.
func (r *reconciler) consumed() assignor.Plan {
	plan := assignor.Plan{Members: make(map[string]assignor.Share)}
	for id, c := range r.members {
		plan.Members[id] = assignor.Share{Partitions: r.env.Topics.ByName(c.request.Owned)}
	}
	return plan
}

// A checkedStrategy is the strategy under test as the coordinator calls it. It keeps the last call,
// to show if that turns out wrong.
type checkedStrategy struct {
	checker   *checker
	group     assignor.Group
	plan      assignor.Plan
	violation *violation
}

func (s *checkedStrategy) Name() string { return s.checker.assignor.Name() }

// Cooperative ignores [Options.Cooperative], which a coordinator would not know of.
func (s *checkedStrategy) Cooperative() bool { return assignor.IsCooperative(s.checker.assignor) }

func (s *checkedStrategy) Assign(g assignor.Group) (assignor.Plan, error) {
	s.group = clone(g)
	s.plan, s.violation = s.checker.assign(g)
	if s.violation != nil {
		return assignor.Plan{}, errors.New(s.violation.detail)
	}
	return s.plan, nil
}

// failure describes the coordinator's refusal of the last call's outcome.
func (s *checkedStrategy) failure(refusal error) *Failure {
	v := cmp.Or(s.violation, violationOf(Validity, s.plan, refusal))
	return &Failure{Strategy: s.Name(), Property: v.property, Detail: v.detail, Group: s.group, Plan: v.plan}
}
