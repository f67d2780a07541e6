// Package assignor divides a consumer group's partitions among its members.
//
// In each rebalance every member sends the group's leader a subscription: the
// topics it wants and the partitions it has. The leader puts these together as a
// [Group], calls an [Assignor], and sends each member its [Share] of the
// resulting [Plan]. This package is that one call, as a pure function, and the
// bytes that travel to and from it. It talks to no broker.
//
// [Range], [RoundRobin], [Sticky] and [CooperativeSticky] carry the names of
// Kafka's strategies, so they share groups with other clients. They keep no
// state, ignore the order of their input, and are safe for concurrent use.
//
// To write a strategy, pass a function to [New], test it with package
// assignortest, and give it to a client with package kgobalancer, saramabalancer or
// kafkagobalancer.
package assignor

import (
	"context"
	"errors"
	"fmt"
)

var (
	// ErrInvalidGroup marks a group that [Group.Validate] refuses.
	ErrInvalidGroup = errors.New("assignor: invalid group")
	// ErrMalformed marks a subscription or an assignment that cannot be encoded
	// or decoded.
	ErrMalformed = errors.New("assignor: malformed")
	// ErrUnknownStrategy marks a name that [Lookup] does not know.
	ErrUnknownStrategy = errors.New("assignor: unknown strategy")
)

// An Assignor is an assignment strategy. It may also be a [Joiner], an
// [Observer] or a [Cooperator].
type Assignor interface {
	// Name is the protocol name that members offer when they join. A group uses
	// a name that all of its members offer.
	Name() string

	// Assign gives each partition of each subscribed topic to one member that
	// subscribes to it. It must not modify the group.
	Assign(Group) (Plan, error)
}

// A Joiner is an [Assignor] that sends data of its own with each join.
type Joiner interface {
	// JoinData runs on every member, before it joins. The leader finds the
	// result in that member's [Member.UserData]. Of self, only Topics, Owned and
	// Generation are sure to be set.
	JoinData(ctx context.Context, self Member) []byte
}

// An Observer is an [Assignor] that is told the outcome of each rebalance.
type Observer interface {
	// Assigned runs on every member, with that member's share. It may keep the
	// share.
	Assigned(ctx context.Context, share Share)
}

// A Cooperator is an [Assignor] that may let members keep consuming during a
// rebalance (KIP-429). [Cooperative] makes one of any strategy.
type Cooperator interface {
	// Cooperative reports whether Assign withholds a partition from its next
	// owner for as long as another member has it.
	Cooperative() bool
}

// IsCooperative reports whether a is a [Cooperator] that says it is cooperative.
func IsCooperative(a Assignor) bool {
	c, ok := a.(Cooperator)
	return ok && c.Cooperative()
}

// New returns the strategy of the given name that calls assign. The function
// sees only valid groups, in the order of [Group.Sorted], and each member that
// it leaves out of its plan gets an empty share.
func New(name string, assign func(Group) (Plan, error)) Assignor {
	return &funcAssignor{name, assign}
}

type funcAssignor struct {
	name   string
	assign func(Group) (Plan, error)
}

func (f *funcAssignor) Name() string { return f.name }

func (f *funcAssignor) Assign(g Group) (Plan, error) {
	if err := g.Validate(); err != nil {
		return Plan{}, err
	}
	plan, err := f.assign(g.Sorted())
	if err != nil {
		return Plan{}, err
	}
	for _, m := range g.Members {
		plan.share(m.ID)
	}
	return plan, nil
}

// Lookup returns the strategy that a value of partition.assignment.strategy
// names: a protocol name as librdkafka takes it, such as "roundrobin", or the
// name of one of Kafka's Java classes. The empty name selects [Range].
func Lookup(name string) (Assignor, error) {
	const java = "org.apache.kafka.clients.consumer."
	switch name {
	case "", "range", java + "RangeAssignor":
		return Range(), nil
	case "roundrobin", java + "RoundRobinAssignor":
		return RoundRobin(), nil
	case "sticky", java + "StickyAssignor":
		return Sticky(), nil
	case "cooperative-sticky", java + "CooperativeStickyAssignor":
		return CooperativeSticky(), nil
	}
	return nil, fmt.Errorf("%w %q: want range, roundrobin, sticky or cooperative-sticky", ErrUnknownStrategy, name)
}
