package assignor_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/assignor"
)

func TestRoundRobin(t *testing.T) {
	for name, c := range map[string]struct {
		group assignor.Group
		want  shares
	}{
		"deals in turn": {uniformGroup(2, 1, 5), shares{"m0": {"t0": {0, 2, 4}}, "m1": {"t0": {1, 3}}}},
		"carries on from topic to topic": {
			uniformGroup(3, 4, 1),
			shares{"m0": {"t0": {0}, "t3": {0}}, "m1": {"t1": {0}}, "m2": {"t2": {0}}},
		},
		"passes over a topic that nobody wants": {
			assignor.Group{Topics: topics(1, 3, 1), Members: []assignor.Member{member("a", "t0", "t2"), member("b", "t0", "t2")}},
			shares{"a": {"t0": {0}}, "b": {"t2": {0}}},
		},
		"shares a topic that only some want": {
			assignor.Group{Topics: topics(4, 3), Members: []assignor.Member{member("a", "t1"), member("b", "t0", "t1"), member("c", "t0")}},
			shares{"a": {"t1": {0, 2}}, "b": {"t0": {0, 2}, "t1": {1}}, "c": {"t0": {1, 3}}},
		},
	} {
		require.Equal(t, c.want, sharesOf(assign(t, assignor.RoundRobin(), c.group)), name)
	}
}
