package sim

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/brokerkit/brokerkit/assignor"
	"github.com/brokerkit/brokerkit/internal/consumercore"
	"github.com/brokerkit/brokerkit/internal/coordinatorcore"
)

// maxGroupPartitions is how far the topic of consumer groups may grow.
const maxGroupPartitions = 8

// hasConsumerGroups picks one seed in three, and none that has transactions.
func hasConsumerGroups(seed uint64) bool { return seed%3 == 1 }

// consumerGroups is what a run has if its members may use the consumer protocol (KIP-848). Each
// process picks that or the classic one when it starts, so the groups convert both ways.
type consumerGroups struct {
	w *world
	// partitions is the size of the topic that the groups divide, and topics says the same.
	partitions int32
	topics     *consumercore.Topics
	oracle     *ownershipOracle
}

func newConsumerGroups(w *world) *consumerGroups {
	g := &consumerGroups{w: w, oracle: newOwnershipOracle(w)}
	g.resize(groupPartitions)
	return g
}

func (g *consumerGroups) resize(partitions int32) {
	g.partitions = partitions
	g.topics = consumercore.NewTopics([]consumercore.Topic{{Topic: assignor.Topic{Name: topic, Partitions: partitions}, ID: topicID}})
}

func (g *consumerGroups) growTopic() {
	if g.partitions < maxGroupPartitions {
		g.resize(g.partitions + 1)
		g.w.note("topic grew", "to %d partitions", g.partitions)
	}
}

func (g *consumerGroups) options() *coordinatorcore.ConsumerOptions {
	strategy, err := consumercore.NewStrategy(assignor.New("faulty", g.assign), nil)
	if err != nil {
		g.w.failf("making the strategy: %w", err)
	}
	return &coordinatorcore.ConsumerOptions{
		Topics:         func() *consumercore.Topics { return g.topics },
		Strategies:     []consumercore.Strategy{strategy},
		SessionTimeout: memberSession, HeartbeatInterval: maxWorkPause, AssignmentInterval: 100 * time.Millisecond,
	}
}

// assign is the coordinator's strategy. Its plans are random, so that partitions move often.
func (g *consumerGroups) assign(group assignor.Group) (assignor.Plan, error) {
	var plan assignor.Plan
	for _, t := range group.Topics {
		for partition := range t.Partitions {
			plan.Add(pick(g.w, group.Members...).ID, t.Name, partition)
		}
	}
	if g.w.faultsOff || !g.w.chance(0.1) {
		return plan, nil
	}
	if g.w.chance(0.5) {
		return plan, errors.New("a fault in the assignor")
	}
	plan.Add(pick(g.w, group.Members...).ID, topic, 0) // for the second time
	return plan, nil
}

// runJob runs a job beside its coordinator, which handles other events meanwhile.
func (c *coordinator) runJob(job *coordinatorcore.Job) {
	w := c.w
	duration := w.upTo(5 * time.Millisecond)
	if !w.faultsOff && w.chance(0.1) {
		duration = w.upTo(2 * memberSession)
		w.note("assignor slow", "group %s, for %v", job.Group, duration)
	}
	c.r.p.after(duration, func() {
		if c.r.coordinator != c {
			return
		}
		job.Run(context.Background())
		c.step(func() {
			if err := c.groups.FinishJob(job); err != nil {
				w.note("assignor failed", "group %s: %v", job.Group, err)
			}
		})
	})
}

// checkGroup returns an error until a group is stable and of the kind that its members call for,
// and they consume every partition once.
func (g *consumerGroups) checkGroup(c *coordinator, group string) error {
	var consumed partitionSet
	members, allClassic := 0, true
	for _, s := range g.w.memberSlots {
		if s.group != group {
			continue
		}
		if len(s.running) != 1 {
			return fmt.Errorf("a seat has %d members", len(s.running))
		}
		m := s.running[0].consumer
		if m.consuming&consumed != 0 || !m.isEntitled() {
			return fmt.Errorf("%s is not at work in it, or shares %v with another", m.MemberID, m.consuming)
		}
		consumed |= m.consuming
		members++
		allClassic = allClassic && m.kind != serverAssigned
	}
	list := c.groups.List()
	i := slices.IndexFunc(list, func(s coordinatorcore.Summary) bool { return s.Group == group })
	switch {
	case i < 0 || list[i].State != coordinatorcore.Stable || list[i].IsConsumer == allClassic:
		return fmt.Errorf("the coordinator lists %+v", list)
	case len(consumed.numbers()) != int(g.partitions):
		return fmt.Errorf("its %d members consume %v, of %d partitions", members, consumed, g.partitions)
	}
	return nil
}

// A partitionSet has a bit for each partition of the groups' topic.
type partitionSet uint8

func setOf(numbers ...int32) (set partitionSet) {
	for _, n := range numbers {
		set |= 1 << n
	}
	return set
}

func (s partitionSet) numbers() []int32 {
	var numbers []int32
	for n := range int32(maxGroupPartitions) {
		if s&setOf(n) != 0 {
			numbers = append(numbers, n)
		}
	}
	return numbers
}

func (s partitionSet) String() string { return fmt.Sprint(s.numbers()) }
