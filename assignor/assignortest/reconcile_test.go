package assignortest_test

import (
	"context"
	"errors"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/assignor"
	"github.com/brokerkit/brokerkit/assignor/assignortest"
)

func consumerOfT(id string) assignor.Member { return assignor.Member{ID: id, Topics: []string{"t"}} }

// reconciling returns options for one script, in which a and b start with six partitions.
func reconciling(steps ...assignortest.Step) assignortest.Options {
	start := assignor.Group{Topics: []assignor.Topic{{Name: "t", Partitions: 6}}, Members: []assignor.Member{consumerOfT("a"), consumerOfT("b")}}
	return assignortest.Options{Reconcile: true, Random: -1, Scripts: []assignortest.Script{{Start: start, Steps: steps}}}
}

// The step comes at 61.9 s. The next heartbeats are b's 0.6 s later and a's 3.1 s later, and then
// that of a member that joined in the step, 5 s later.
func TestReconciliationTimesFollowTheHeartbeats(t *testing.T) {
	const ms = time.Millisecond
	for _, c := range []struct {
		step assignortest.Step
		want assignortest.Reconciliation
	}{
		{assignortest.Step{}, assignortest.Reconciliation{}},
		{assignortest.Join(consumerOfT("c")), assignortest.Reconciliation{Moved: 2, Unowned: (4400 + 1900) * ms, MaxUnowned: 4400 * ms, MaxSettling: 5000 * ms}},
		{assignortest.Leave("b"), assignortest.Reconciliation{Unowned: 3 * 3100 * ms, MaxUnowned: 3100 * ms, MaxSettling: 3100 * ms}},
		{assignortest.AddPartitions("t", 2), assignortest.Reconciliation{Unowned: (600 + 3100) * ms, MaxUnowned: 3100 * ms, MaxSettling: 3100 * ms}},
		{assignortest.Subscribe("a"), assignortest.Reconciliation{Unowned: 3 * 600 * ms, MaxUnowned: 600 * ms, MaxSettling: 5000 * ms}},
	} {
		c.want.Steps = 1
		require.Equal(t, c.want, assignortest.Test(t, assignor.Sticky(), reconciling(c.step)).Reconciliation, c.step.String())
	}
}

func TestAStickyStrategyLeavesPartitionsUnownedForLess(t *testing.T) {
	opts := assignortest.Options{Reconcile: true, Random: 20}
	sticky := assignortest.Test(t, assignor.Sticky(), opts)
	require.Equal(t, sticky, assignortest.Test(t, assignor.Sticky(), opts), "a run repeats")

	roundRobin := assignortest.Test(t, assignor.RoundRobin(), opts)
	require.Less(t, sticky.Reconciliation.Moved, roundRobin.Reconciliation.Moved)
	require.Less(t, sticky.Reconciliation.Unowned, roundRobin.Reconciliation.Unowned)
	require.LessOrEqual(t, roundRobin.Reconciliation.MaxSettling, 10*time.Second, "one interval to revoke, and one to take over")
}

// Each script has one step. The second round may choose among equal plans, so longer ones diverge.
func TestACooperativeStrategyMovesNoMoreThanItsEagerForm(t *testing.T) {
	opts := assignortest.Options{Reconcile: true, Random: -1}
	rng := rand.New(rand.NewPCG(1, 1))
	for range 40 {
		opts.Scripts = append(opts.Scripts, assignortest.RandomScript(rng, assignortest.Shape{}, 1))
	}
	eager := assignortest.Test(t, assignor.Sticky(), opts).Reconciliation
	require.Positive(t, eager.Moved)
	require.Equal(t, eager.Moved, assignortest.Test(t, assignor.CooperativeSticky(), opts).Reconciliation.Moved)
}

func TestReportsShowReconciliationOnlyIfItRan(t *testing.T) {
	opts := reconciling(assignortest.Join(consumerOfT("c")))
	report := assignortest.Test(t, assignor.Sticky(), opts)
	require.Contains(t, report.String(), "under KIP-848, 2 moved, partitions were unowned for 6.3 s in all and 4.4 s at worst, and a step settled within 5.0 s")
	require.Contains(t, assignortest.Compare(report), `
KIP-848 moved     2
unowned in all    6.3 s
longest unowned   4.4 s
longest settling  5.0 s
`)
	opts.Reconcile = false
	report = assignortest.Test(t, assignor.Sticky(), opts)
	require.NotContains(t, report.String()+assignortest.Compare(report), "KIP-848")
}

func TestTheCoordinatorRefusesAStrategyThatWithholdsWithoutSayingSo(t *testing.T) {
	undeclared := assignor.New("undeclared", assignor.CooperativeSticky().Assign)
	opts := reconciling(assignortest.Join(consumerOfT("c")))
	opts.Cooperative = true
	f := failureOf(t, undeclared, opts)
	require.Equal(t, assignortest.Validity, f.Property)
	require.Contains(t, f.Detail, "2 of 6 partitions go to no member")
	require.Equal(t, "Options.Scripts[0], step 1 (c joins), under the consumer protocol", f.Origin)
}

// echoesOwned sends how many topics it owns, and fails if that is out of date.
type echoesOwned struct{ assignor.Assignor }

func (echoesOwned) JoinData(_ context.Context, self assignor.Member) []byte {
	return []byte{byte(len(self.Owned))}
}

func (e echoesOwned) Assign(g assignor.Group) (assignor.Plan, error) {
	for _, m := range g.Members {
		if len(m.UserData) != 1 || int(m.UserData[0]) != len(m.Owned) {
			return assignor.Plan{}, errors.New("the data is out of date")
		}
	}
	return e.Assignor.Assign(g)
}

func TestUserDataCannotFollowWhatAMemberOwns(t *testing.T) {
	f := failureOf(t, echoesOwned{assignor.Range()}, reconciling(assignortest.Leave("b")))
	require.Equal(t, assignortest.Completion, f.Property)
	require.Contains(t, f.Detail, "out of date")
	require.Contains(t, f.Origin, "step 1 (b leaves), under the consumer protocol")
}

func TestTheCoordinatorsCallsHaveTheOptionsUserData(t *testing.T) {
	needsData := assignor.New("needs-data", func(g assignor.Group) (assignor.Plan, error) {
		for _, m := range g.Members {
			if string(m.UserData) != m.ID {
				return assignor.Plan{}, errors.New("no data")
			}
		}
		return assignor.Range().Assign(g)
	})
	opts := reconciling(assignortest.Join(consumerOfT("c")), assignortest.Leave("a"), assignortest.Leave("b"), assignortest.Leave("c"))
	opts.UserData = func(_ *rand.Rand, m assignor.Member) []byte { return []byte(m.ID) }
	require.Equal(t, 4, assignortest.Test(t, needsData, opts).Reconciliation.Steps)
}

func TestAScriptThatTheProtocolForbidsIsNotTheStrategysFault(t *testing.T) {
	static := func(id string) assignortest.Step { return assignortest.Join(assignor.Member{ID: id, InstanceID: "i"}) }
	_, err := assignortest.Run(assignor.Range(), reconciling(static("c"), static("d")))
	require.ErrorContains(t, err, `step 2 (d joins), under the consumer protocol: member "d": coordinator: another member still has this instance id`)
	_, blamed := errors.AsType[*assignortest.Failure](err)
	require.False(t, blamed)
}
