package assignortest_test

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/assignor"
	"github.com/brokerkit/brokerkit/assignor/assignortest"
)

// sending makes a strategy a Joiner.
type sending struct {
	assignor.Assignor
	data func(self assignor.Member) []byte
}

func (s sending) JoinData(_ context.Context, self assignor.Member) []byte { return s.data(self) }

func alwaysSending(a assignor.Assignor, data ...byte) assignor.Assignor {
	return sending{a, func(assignor.Member) []byte { return data }}
}

func oneByte(rng *rand.Rand, _ assignor.Member) []byte { return []byte{byte(1 + rng.IntN(8))} }

func TestCatchesAStrategyThatCountsOnUserData(t *testing.T) {
	unchecked := misled(assignor.Range(), func(_ assignor.Group, m *assignor.Member) { _ = m.UserData[0] })
	const panicked = "sends no user data, Assign panicked: runtime error: index out of range [0]"
	requireCaught(t, assignortest.MissingData, map[string]bug{
		"reads its own data unchecked":      {strategy: alwaysSending(unchecked, 1), detail: panicked, members: 1},
		"reads the options' data unchecked": {strategy: unchecked, options: assignortest.Options{UserData: oneByte}, detail: panicked, members: 1},
		"reads it in a cooperative round":   {strategy: assignor.Cooperative(alwaysSending(unchecked, 1)), detail: panicked, members: 1},
		"checks only for nil": {
			strategy: misled(assignor.Range(), func(_ assignor.Group, m *assignor.Member) {
				if m.UserData != nil {
					_ = m.UserData[0]
				}
			}),
			detail: "empty but not nil, Assign panicked", members: 1,
		},
		"checks only whether any member has data": {
			strategy: alwaysSending(misled(assignor.Range(), func(g assignor.Group, m *assignor.Member) {
				if slices.ContainsFunc(g.Members, func(m assignor.Member) bool { return len(m.UserData) > 0 }) {
					_ = m.UserData[0]
				}
			}), 1),
			detail: panicked, members: 2,
		},
		"skips members without data": {
			strategy: alwaysSending(misled(assignor.Range(), func(_ assignor.Group, m *assignor.Member) {
				if len(m.UserData) == 0 {
					m.Topics = nil
				}
			}), 1),
			detail: "sends no user data, t0-0 went to nobody", members: 1, partitions: 1,
		},
	})
}

func TestAStrategyMayRefuseMembersWithoutUserData(t *testing.T) {
	refusals := 0
	strict := assignor.New("strict", func(g assignor.Group) (assignor.Plan, error) {
		if slices.ContainsFunc(g.Members, func(m assignor.Member) bool { return len(m.UserData) == 0 }) {
			refusals++
			return assignor.Plan{}, errors.New("a member sent no capacity")
		}
		return assignor.Range().Assign(g)
	})
	assignortest.Test(t, alwaysSending(strict, 1), assignortest.Options{Random: 5})
	require.Positive(t, refusals)
}

func TestTheOptionsFunctionsMayCountOnUserData(t *testing.T) {
	check := func(g assignor.Group, _ assignor.Plan) error {
		if slices.ContainsFunc(g.Members, func(m assignor.Member) bool { return len(m.UserData) == 0 }) {
			return errors.New("a member has no user data")
		}
		return nil
	}
	opts := assignortest.Options{Random: 5, Check: check, Capacity: func(m assignor.Member) float64 { return float64(m.UserData[0]) }}
	assignortest.Test(t, alwaysSending(assignor.Range(), 1), opts)
	opts.UserData = oneByte
	assignortest.Test(t, assignor.Range(), opts)
}
