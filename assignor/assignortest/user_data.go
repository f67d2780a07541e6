package assignortest

import (
	"context"
	"reflect"
	"slices"

	"github.com/brokerkit/brokerkit/assignor"
)

// join returns g with the user data that its members would send.
func (c *checker) join(g assignor.Group) assignor.Group {
	joiner, ok := c.assignor.(assignor.Joiner)
	if !ok || c.UserData != nil {
		return g
	}
	g = clone(g)
	for i, m := range g.Members {
		if m.UserData == nil {
			g.Members[i].UserData = joiner.JoinData(context.Background(), cloneMember(m))
		}
	}
	return g
}

// withUserData returns g with data(i) as the user data of member i. It shares the rest with g.
func withUserData(g assignor.Group, data func(i int) []byte) assignor.Group {
	g.Members = slices.Clone(g.Members)
	for i := range g.Members {
		g.Members[i].UserData = data(i)
	}
	return g
}

// checkMissingData checks that the strategy gives a valid plan, or refuses with an error, when
// members send no user data. It calls no function of the options, since those may count on the
// data that the options supply.
func (c *checker) checkMissingData(joined assignor.Group) *violation {
	if len(joined.Members) == 0 {
		return nil
	}
	oneWithout := withUserData(joined, func(i int) []byte { return joined.Members[i].UserData })
	oneWithout.Members[0].UserData = nil
	for _, variant := range []struct {
		when  string
		group assignor.Group
	}{
		{joined.Members[0].ID + " sends no user data", oneWithout},
		{"no member sends user data", withUserData(joined, func(int) []byte { return nil })},
		{"members send user data that is empty but not nil", withUserData(joined, func(int) []byte { return []byte{} })},
	} {
		if reflect.DeepEqual(variant.group.Members, joined.Members) {
			continue
		}
		plan, f := c.assign(variant.group)
		if f == nil {
			f = violationOf(Validity, plan, checkValid(variant.group, plan, c.Cooperative))
		}
		if f == nil || f.refused {
			continue
		}
		f.detail = "when " + variant.when + ", " + f.detail
		if f.property != Termination { // the shrinker must know not to run it again
			f.property = MissingData
		}
		return f
	}
	return nil
}
