package assignortest_test

import (
	"context"
	_ "embed"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/assignor"
	"github.com/brokerkit/brokerkit/assignor/assignortest"
)

//go:embed pasted_test.go
var pastedSource string

func TestAFailurePrintsATableAndGoThatRebuildsItsGroup(t *testing.T) {
	f := &assignortest.Failure{Group: pasted}
	f.Plan.Add("a", "t0", 2, 1)
	_, literal, _ := strings.Cut(pastedSource, "var pasted = ")
	_, printed, _ := strings.Cut(f.Error(), "Options.Groups:\n\n")
	require.Equal(t, literal, printed+"\n")
	require.Contains(t, f.Error(), `
TOPIC  PARTITIONS  RACKS
t0     3           [[east west] [] [west]]
t1     1           -

MEMBER  INSTANCE  RACK  SUBSCRIBES  GENERATION  OWNED          GOT
a       pod-0     east  t0 t1       3           t0[0 2] t1[0]  t0[1 2]
b       -         -     -           -1          nothing        nothing
`)
}

func TestALargeGroupShrinksToItsCause(t *testing.T) {
	needle := func(g assignor.Group, _ assignor.Plan) error {
		for _, m := range g.Members {
			if m.ID == "m17" && m.Subscribes("t3") {
				return fmt.Errorf("%s wants t3", m.ID)
			}
		}
		return nil
	}
	g := assignortest.RandomGroup(rand.New(rand.NewPCG(3, 3)), assignortest.Shape{Members: 200, Topics: 20, Partitions: 30, Racks: 3, EqualSubscriptions: true})
	require.Greater(t, len(g.Members), 50)
	f := failureOf(t, assignor.Range(), assignortest.Options{Check: needle, Groups: []assignor.Group{g}})
	require.Equal(t, "Options.Groups[0]", f.Origin)
	require.Equal(t, []assignor.Topic{{Name: "t3", Partitions: 1}}, f.Group.Topics)
	require.Equal(t, []assignor.Member{{ID: "m17", Topics: []string{"t3"}}}, f.Group.Members)
}

// fatalRecorder notes a call of Fatal.
type fatalRecorder struct {
	testing.TB
	message string
}

func (r *fatalRecorder) Fatal(args ...any) { r.message = fmt.Sprint(args...) }

func TestTestFailsItsTest(t *testing.T) {
	r := &fatalRecorder{TB: t}
	assignortest.Test(r, raw(toFirst), assignortest.Options{})
	require.Contains(t, r.message, "broken breaks order independence")
}

func subscriber(id string) assignor.Member { return assignor.Member{ID: id, Topics: []string{"t"}} }

func scripted(steps ...assignortest.Step) assignortest.Options {
	start := assignor.Group{Topics: []assignor.Topic{{Name: "t", Partitions: 4}}, Members: []assignor.Member{subscriber("a")}}
	return assignortest.Options{Random: -1, Scripts: []assignortest.Script{{Start: start, Steps: steps}}}
}

func TestAScriptIsPlayedAndMeasuredStepByStep(t *testing.T) {
	opts := scripted(
		assignortest.Join(subscriber("b")), assignortest.AddPartitions("t", 1), assignortest.Step{},
		assignortest.Subscribe("a", "other"), assignortest.Leave("b"), assignortest.AddPartitions("other", 2))
	var seen []string
	opts.Check = func(_ assignor.Group, plan assignor.Plan) error {
		seen = append(seen, fmt.Sprint(plan.Members["a"].Partitions, plan.Members["b"].Partitions["t"]))
		return nil
	}
	report := assignortest.Test(t, assignor.Range(), opts)
	require.Equal(t, []string{
		"map[t:[0 1 2 3]] []", "map[t:[0 1]] [2 3]", "map[t:[0 1 2]] [3 4]", "map[t:[0 1 2]] [3 4]",
		"map[] [0 1 2 3 4]", "map[] []", "map[other:[0 1]] []",
	}, seen)
	require.Equal(t, "range: 7 rebalances; imbalance 0.29 on average, 1.00 at worst; of 25 partitions, 3 moved and 0 were remote", report.String())
}

func TestAFailureNamesItsStep(t *testing.T) {
	f := failureOf(t, raw(toFirst), scripted(assignortest.AddPartitions("t", 1), assignortest.Join(subscriber("b"))))
	require.Equal(t, "Options.Scripts[0], step 2 (b joins)", f.Origin)
}

func TestBadOptionsAreNotBlamedOnTheStrategy(t *testing.T) {
	for want, opts := range map[string]assignortest.Options{
		`the group has no member "z"`: scripted(assignortest.Leave("z")),
		`member "a" is listed twice`:  scripted(assignortest.Join(subscriber("a"))),
		"cannot lose partitions":      scripted(assignortest.AddPartitions("t", -1)),
		"the weight of t0-0 is 0":     {Weight: func(brokerkit.TopicPartition) float64 { return 0 }},
		`the capacity of "a" is -1`:   {Capacity: func(assignor.Member) float64 { return -1 }},
		"nothing to run":              {Random: -1},
	} {
		_, err := assignortest.Run(assignor.Range(), opts)
		require.ErrorContains(t, err, want)
		require.NotErrorAs(t, err, new(*assignortest.Failure))
	}
}

func TestReportsRepeatAndCompareStrategies(t *testing.T) {
	opts := assignortest.Options{Random: 20, Seed: 1}
	sticky, ranged := assignortest.Test(t, assignor.Sticky(), opts), assignortest.Test(t, assignor.Range(), opts)
	require.Equal(t, ranged.Partitions, sticky.Partitions)
	require.Less(t, sticky.Moved, ranged.Moved)
	require.Less(t, sticky.MeanImbalance, ranged.MeanImbalance)

	require.Equal(t, ranged, assignortest.Test(t, assignor.Range(), opts))
	opts.Seed++
	require.NotEqual(t, ranged, assignortest.Test(t, assignor.Range(), opts))
}

func TestMeasureWeighsLoadsAndCountsRemotePartitions(t *testing.T) {
	g := assignor.Group{Topics: pasted.Topics, Members: []assignor.Member{pasted.Members[0], {ID: "c", Topics: []string{"t1"}}, {ID: "idle"}}}
	var plan assignor.Plan
	plan.Add("a", "t0", 0, 1, 2)
	plan.Add("c", "t1", 0)
	opts := assignortest.Options{
		Weight:   func(tp brokerkit.TopicPartition) float64 { return float64(2 + 2*tp.Partition) },
		Capacity: func(m assignor.Member) float64 { return float64(len(m.Topics)) },
	}
	require.Equal(t, assignortest.Score{Partitions: 4, Moved: 1, Remote: 1, Imbalance: 6 - 2, Unevenness: 6*6 + 2*2}, opts.Measure(g, plan))
}

// listener is a Joiner that notes what its members said.
type listener struct {
	assignor.Assignor
	heard map[string]bool
}

func (listener) JoinData(_ context.Context, self assignor.Member) []byte {
	return fmt.Appendf(nil, "I have %d", len(self.Owned["t"]))
}

func (l listener) Assign(g assignor.Group) (assignor.Plan, error) {
	for _, m := range g.Members {
		l.heard[string(m.UserData)] = true
	}
	return l.Assignor.Assign(g)
}

func TestUserDataComesFromTheOptionsOrElseTheStrategy(t *testing.T) {
	l, opts := listener{assignor.Range(), map[string]bool{}}, scripted(assignortest.Join(subscriber("b")), assignortest.Step{})
	assignortest.Test(t, l, opts)
	require.Equal(t, map[string]bool{"": true, "I have 0": true, "I have 4": true, "I have 2": true}, l.heard)

	clear(l.heard)
	opts.UserData = func(rng *rand.Rand, _ assignor.Member) []byte { return fmt.Append(nil, rng.Uint64()) }
	assignortest.Test(t, l, opts)
	delete(l.heard, "") // the check of missing data
	require.Len(t, l.heard, 2, "once for each member")
	require.NotContains(t, l.heard, "I have 0")
}
