// Package adapter calls a strategy for a client. The calls run on the client's goroutines, where a
// panic would end the program, so each returns a panic as an error.
package adapter

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/brokerkit/brokerkit/assignor"
	"github.com/brokerkit/brokerkit/internal/guard"
)

// Assign returns a's plan for g. It refuses a plan with a share for someone outside the group,
// since nobody would consume those partitions.
func Assign(a assignor.Assignor, g assignor.Group) (_ assignor.Plan, err error) {
	defer guard.Recover(&err, "Assign")
	plan, err := a.Assign(g)
	if err != nil {
		return assignor.Plan{}, err
	}
	strangers := maps.Clone(plan.Members)
	for _, m := range g.Members {
		delete(strangers, m.ID)
	}
	if len(strangers) > 0 {
		return assignor.Plan{}, fmt.Errorf("%q has a share but is not a member", slices.Min(slices.Collect(maps.Keys(strangers))))
	}
	return plan, nil
}

// JoinData returns the user data of self, or nil if a is not an [assignor.Joiner].
func JoinData(a assignor.Assignor, self assignor.Member) (_ []byte, err error) {
	defer guard.Recover(&err, "JoinData")
	if j, ok := a.(assignor.Joiner); ok {
		return j.JoinData(context.Background(), self), nil
	}
	return nil, nil
}

// Assigned tells a of its member's share, if it is an [assignor.Observer].
func Assigned(a assignor.Assignor, share assignor.Share) (err error) {
	defer guard.Recover(&err, "Assigned")
	if o, ok := a.(assignor.Observer); ok {
		o.Assigned(context.Background(), share)
	}
	return nil
}

// ClonePartitions returns a copy of partitions, listed by topic, that shares no memory with them.
func ClonePartitions(partitions map[string][]int32) map[string][]int32 {
	partitions = maps.Clone(partitions)
	for topic, list := range partitions {
		partitions[topic] = slices.Clone(list)
	}
	return partitions
}
