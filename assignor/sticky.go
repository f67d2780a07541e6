package assignor

import (
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kbin"
)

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
	owners := l.settle(eagerClaim)
	rebalance(l, owners)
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
	claims := l.settle(cooperativeClaim)
	owners := slices.Clone(claims)
	rebalance(l, owners)
	for p, claim := range claims {
		if mustWait(claim, owners[p]) {
			owners[p] = nobody
		}
	}
	return l.plan(owners), nil
}

// rebalance turns settled claims, in place, into the sticky assignment.
//
// Partitions with the same subscribers and racks are interchangeable, so it
// pools them, lets a network decide how many of each pool each member holds, and
// only then picks which. Most groups have one pool however large they are.
func rebalance(l *layout, owners []int32) {
	pools := poolPartitions(l)
	n := newNetwork(l, pools, owners)
	n.solve()
	d := dealer{owners: owners, hands: make([]hand, len(l.members))}
	for i := range pools {
		d.deal(pools[i].spans, n.cellsOf(n.poolNode(i)))
	}
}
