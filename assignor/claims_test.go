package assignor_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/assignor"
)

func TestOwnersSettlesClaims(t *testing.T) {
	unsubscribed := owner("a", 2, 0)
	unsubscribed.Topics = nil
	for name, c := range map[string]struct {
		members []assignor.Member
		want    string
	}{
		"the highest generation wins":      {[]assignor.Member{owner("a", 1, 0), owner("b", 3, 0), owner("c", 2, 0)}, "b"},
		"a tie voids both":                 {[]assignor.Member{owner("a", 2, 0), owner("b", 2, 0)}, ""},
		"and does not revive an older one": {[]assignor.Member{owner("a", 2, 0), owner("b", 2, 0), owner("c", 1, 0)}, ""},
		"nor give way to a third":          {[]assignor.Member{owner("a", 2, 0), owner("b", 2, 0), owner("c", 2, 0)}, ""},
		"an old tie does not matter":       {[]assignor.Member{owner("a", 1, 0), owner("b", 1, 0), owner("c", 2, 0)}, "c"},
		"no generation loses to zero":      {[]assignor.Member{owner("a", assignor.NoGeneration, 0), owner("b", 0, 0)}, "b"},
		"but stands alone":                 {[]assignor.Member{owner("a", assignor.NoGeneration, 0), owner("b", 5)}, "a"},
		"a repeated claim is no tie":       {[]assignor.Member{owner("a", 1, 0, 0)}, "a"},
		"partitions that do not exist":     {[]assignor.Member{owner("a", 1, -1, 1)}, ""},
		"the winner no longer subscribes":  {[]assignor.Member{unsubscribed, owner("b", 1, 0)}, ""},
	} {
		want := map[brokerkit.TopicPartition]string{}
		if c.want != "" {
			want[brokerkit.TopicPartition{Topic: "t0"}] = c.want
		}
		// Instance ids decide the order in which the claims are read.
		for first := range c.members {
			members := slices.Clone(c.members)
			members[first].InstanceID = "first"
			require.Equal(t, want, assignor.Group{Topics: topics(1), Members: members}.Owners(), name)
		}
	}
}

func TestStickyPrefersTheNewerClaim(t *testing.T) {
	g := assignor.Group{Topics: topics(4), Members: []assignor.Member{owner("back", 1, 0, 1), owner("stayed", 2, 0, 1)}}
	for _, a := range []assignor.Assignor{assignor.Sticky(), assignor.CooperativeSticky()} {
		require.Equal(t, shares{"back": {"t0": {2, 3}}, "stayed": {"t0": {0, 1}}}, sharesOf(assign(t, a, g)), a.Name())
	}
}

func TestATiedPartitionIsNeverAssignedTwice(t *testing.T) {
	g := assignor.Group{Topics: topics(3), Members: []assignor.Member{owner("a", 2, 0, 1), owner("b", 2, 1, 2), owner("c", 2)}}
	require.Equal(t, shares{"a": {"t0": {0}}, "b": {"t0": {2}}, "c": {"t0": {1}}}, sharesOf(assign(t, assignor.Sticky(), g)))
	// Both claimants may be consuming it, so it waits for both.
	require.Equal(t, shares{"a": {"t0": {0}}, "b": {"t0": {2}}, "c": {}}, sharesOf(assign(t, assignor.CooperativeSticky(), g)))
}

func TestCooperativeStickyFindsAGenerationInUserData(t *testing.T) {
	for client, data := range map[string]string{
		"Java":       "\x00\x00\x00\x07",
		"librdkafka": "\x00\x00\x00\x01\x00\x02t0\x00\x00\x00\x01\x00\x00\x00\x00" + "\x00\x00\x00\x07",
	} {
		g := assignor.Group{Topics: topics(2), Members: []assignor.Member{owner("a", 6, 0), owner("old", assignor.NoGeneration, 0)}}
		g.Members[1].UserData = []byte(data)
		require.Equal(t, shares{"a": {"t0": {1}}, "old": {"t0": {0}}}, sharesOf(assign(t, assignor.CooperativeSticky(), g)), client)
	}
}
