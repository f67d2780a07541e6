package assignors

import (
	"cmp"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/brokerkit/brokerkit/assignor"
	"github.com/brokerkit/brokerkit/assignor/assignortest"
	"github.com/brokerkit/brokerkit/assignor/kgobalancer"
)

// A tally counts how Sticky fared against a peer, and fails if it ever lost.
type tally struct{ moreEven, nearer, fewerMoves, level int }

func (c *tally) compare(t *testing.T, g assignor.Group, theirs assignor.Plan) {
	t.Helper()
	plan, err := assignor.Sticky().Assign(g)
	require.NoError(t, err)
	ours, peer := assignortest.Options{}.Measure(g, plan), assignortest.Options{}.Measure(g, theirs)
	require.Equal(t, ours.Partitions, peer.Partitions, "the plans cover different partitions of %+v", g)

	order := cmp.Or(cmp.Compare(ours.Unevenness, peer.Unevenness), cmp.Compare(ours.Remote, peer.Remote), cmp.Compare(ours.Moved, peer.Moved))
	require.LessOrEqual(t, order, 0, "ours %+v, theirs %+v, on %+v", ours, peer, g)
	switch {
	case ours.Unevenness < peer.Unevenness:
		c.moreEven++
	case ours.Remote < peer.Remote:
		c.nearer++
	case ours.Moved < peer.Moved:
		c.fewerMoves++
	default:
		c.level++
	}
}

func (c *tally) String() string {
	return fmt.Sprintf("more even in %d groups, nearer the racks in %d, fewer moves in %d, level in %d", c.moreEven, c.nearer, c.fewerMoves, c.level)
}

func TestStickyIsNeverWorseThanKafkas(t *testing.T) {
	var questions []question
	for seed := range 1000 {
		for _, racks := range []int{0, 3} {
			questions = append(questions, question{"StickyAssignor", assignor.Sticky(), tamed(randomGroup(seed, racks))})
		}
	}
	var c tally
	for i, theirs := range askJava(t, questions) {
		c.compare(t, questions[i].group, theirs)
	}
	t.Log(&c)
}

// tamed removes what Kafka's assignor gives no valid plan for. It throws on some
// groups in which two members claim one partition, and can give partitions to a
// member that subscribes to nothing.
func tamed(g assignor.Group) assignor.Group {
	for i := range g.Members {
		if m := &g.Members[i]; len(m.Topics) == 0 {
			m.Topics = []string{"t0"}
		}
	}
	var owned assignor.Plan
	for tp, id := range g.Owners() {
		owned.Add(id, tp.Topic, tp.Partition)
	}
	return assignortest.Apply(g, owned)
}

func TestStickyIsNeverWorseThanFranzGos(t *testing.T) {
	franz := kgobalancer.Assignor(kgo.StickyBalancer())
	var c tally
	for seed := range 1000 {
		g := randomGroup(seed, 0)
		theirs, err := franz.Assign(g)
		require.NoError(t, err)
		c.compare(t, g, theirs)
	}
	t.Log(&c)
}
