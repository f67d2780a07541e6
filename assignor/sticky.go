package assignor

import (
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kbin"
)

// The sticky algorithm. The goal is the plan that is best by the three ranked criteria of [Sticky]:
// balance, rack locality, then fewest moves. A greedy search can miss it, since better balance may
// need a chain of moves through several members. So it is solved as a minimum-cost flow:
//  1. Number the members and partitions (layout.go), and resolve the members' claims into at most
//     one current owner for each partition (claims.go).
//  2. Pool the partitions that have the same subscribers and the same racks (pool.go). Those of one
//     pool are interchangeable, so the problem grows with the pools, not the partitions. Most
//     groups have one pool, however large they are.
//  3. Decide how many partitions of each pool each member gets. network.go states this as a flow,
//     with balance as a constraint and the other two criteria as costs. flow.go solves it.
//  4. Pick which partitions make up each count (picker.go). A member keeps as many of its own as
//     its count allows, and the rest are spread over the members that need more.
//
// Every step visits members and topics in sorted order, so the input's order does not affect the
// plan.

// Sticky returns the strategy "sticky". Its plan is optimal in this order:
//
//  1. Shares are as even as the subscriptions allow: the largest is as small as
//     it can be, then the second largest, and so on.
//  2. The fewest partitions are read across racks. That is when the member and
//     the partition both have racks, and no replica is in the member's.
//  3. The fewest partitions leave their owners, as [Group.Owners] has them.
//
// Among such plans it favours those that spread each topic over its subscribers.
//
// Sticky reads and writes the user data of Kafka's StickyAssignor, in which
// other clients report what they owned.
func Sticky() Assignor { return sticky{} }

// CooperativeSticky returns the strategy "cooperative-sticky": [Sticky], with
// the two-step handover of [Cooperative]. The second step moves nothing more.
func CooperativeSticky() Assignor { return cooperativeSticky{} }

type sticky struct{}

func (sticky) Name() string { return "sticky" }

func (sticky) JoinData(_ context.Context, self Member) []byte {
	return kbin.AppendInt32(appendPartitions(nil, sortedLists(self.Owned)), self.Generation)
}

func (sticky) Assign(g Group) (Plan, error) {
	l, err := newLayout(g)
	if err != nil {
		return Plan{}, err
	}
	owners := l.resolveClaims(eagerClaim)
	assignSticky(l, owners)
	return l.plan(owners), nil
}

type cooperativeSticky struct{}

func (cooperativeSticky) Name() string { return "cooperative-sticky" }

func (cooperativeSticky) Cooperative() bool { return true }

func (cooperativeSticky) JoinData(_ context.Context, self Member) []byte {
	return kbin.AppendInt32(nil, self.Generation)
}

func (cooperativeSticky) Assign(g Group) (Plan, error) {
	l, err := newLayout(g)
	if err != nil {
		return Plan{}, err
	}
	claims := l.resolveClaims(cooperativeClaim)
	owners := slices.Clone(claims)
	assignSticky(l, owners)
	for p, claim := range claims {
		if mustWait(claim, owners[p]) {
			owners[p] = nobody
		}
	}
	return l.plan(owners), nil
}

// assignSticky turns the resolved claims in owners, in place, into the sticky assignment.
func assignSticky(l *layout, owners []int32) {
	pools := poolPartitions(l)
	n := newNetwork(l, pools, owners)
	n.solve()
	pk := picker{owners: owners, retentions: make([]retention, len(l.members))}
	for i := range pools {
		pk.pick(pools[i].spans, n.edgesOf(n.poolNode(i)))
	}
}
