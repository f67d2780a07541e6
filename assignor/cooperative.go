package assignor

import (
	"context"
	"slices"
)

// Cooperative returns a strategy named "cooperative-" plus the name of a, under
// which members keep consuming during a rebalance (KIP-429).
//
// A partition that the strategy would move goes to nobody at first. Its owner sees that it is gone,
// stops consuming it and joins again, and that second rebalance gives it to its new owner. So the
// strategy must give the same plan again once members own what it gave them.
//
// The result forwards [Joiner] and [Observer] to a. A strategy that is already
// cooperative is returned as it is.
func Cooperative(a Assignor) Assignor {
	if a == Sticky() {
		return CooperativeSticky()
	}
	if IsCooperative(a) {
		return a
	}
	return &cooperative{a}
}

type cooperative struct{ inner Assignor }

func (c *cooperative) Name() string { return "cooperative-" + c.inner.Name() }

func (*cooperative) Cooperative() bool { return true }

func (c *cooperative) JoinData(ctx context.Context, self Member) []byte {
	if j, ok := c.inner.(Joiner); ok {
		return j.JoinData(ctx, self)
	}
	return nil
}

func (c *cooperative) Assigned(ctx context.Context, share Share) {
	if o, ok := c.inner.(Observer); ok {
		o.Assigned(ctx, share)
	}
}

func (c *cooperative) Assign(g Group) (Plan, error) {
	l, err := newLayout(g)
	if err != nil {
		return Plan{}, err
	}
	claims := l.resolveClaims(ownedClaim)
	target, err := c.inner.Assign(g)
	if err != nil {
		return Plan{}, err
	}

	// The target may share memory with the group, so it is copied, not edited.
	plan := Plan{Members: make(map[string]Share, len(l.members))}
	for m, member := range l.members {
		share := target.Members[member.ID]
		now := make(map[string][]int32, len(share.Partitions))
		for name, partitions := range share.Partitions {
			var claimed []int32
			if t, ok := l.byName[name]; ok {
				claimed = l.topics[t].of(claims)
			}
			partitions = slices.DeleteFunc(slices.Clone(partitions), func(p int32) bool {
				return p >= 0 && int(p) < len(claimed) && mustWait(claimed[p], int32(m))
			})
			if len(partitions) > 0 {
				now[name] = partitions
			}
		}
		share.Partitions = now
		plan.Members[member.ID] = share
	}
	return plan, nil
}

// mustWait reports whether a member other than next may still be consuming a
// partition with the given resolved claim.
func mustWait(claim, next int32) bool { return claim != nobody && claim != next }
