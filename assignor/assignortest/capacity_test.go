package assignortest_test

import (
	"encoding/binary"
	"encoding/json"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/assignor"
	"github.com/brokerkit/brokerkit/assignor/assignortest"
)

// byCapacity gives each partition to the subscriber that it leaves least loaded.
func byCapacity(capacity func(assignor.Member) float64) assignor.Assignor {
	return assignor.New("by-capacity", func(g assignor.Group) (plan assignor.Plan, _ error) {
		loadWithOneMore := func(m assignor.Member) float64 { return float64(plan.Members[m.ID].Len()+1) / capacity(m) }
		for _, t := range g.Topics {
			for p := range t.Partitions {
				best := -1
				for i, m := range g.Members {
					if m.Subscribes(t.Name) && (best < 0 || loadWithOneMore(m) < loadWithOneMore(g.Members[best])) {
						best = i
					}
				}
				if best >= 0 {
					plan.Add(g.Members[best].ID, t.Name, p)
				}
			}
		}
		return plan, nil
	})
}

func firstByte(m assignor.Member) float64 {
	if len(m.UserData) == 0 {
		return 1
	}
	return max(float64(m.UserData[0]), 1)
}

func decimal(m assignor.Member) float64 {
	n, _ := strconv.Atoi(string(m.UserData))
	return float64(max(n, 1))
}

func bigEndian(m assignor.Member) float64 {
	if len(m.UserData) == 0 {
		return 1
	}
	return float64(binary.BigEndian.Uint32(m.UserData))
}

func jsonCores(m assignor.Member) float64 {
	var data struct {
		Cores float64 `json:"cores"`
	}
	if json.Unmarshal(m.UserData, &data) != nil {
		return 1
	}
	return max(data.Cores, 1)
}

func balancedBy(capacity func(assignor.Member) float64) assignortest.Options {
	return assignortest.Options{Balanced: true, EqualSubscriptions: true, Capacity: capacity, Random: 5}
}

func TestCapacityIsTestedWhenUserDataIsForgotten(t *testing.T) {
	for name, c := range map[string]struct {
		capacity func(assignor.Member) float64
		sent     []byte // by every member
	}{
		"a byte":                {firstByte, []byte{4}},
		"a byte, not sent":      {firstByte, nil},
		"a decimal":             {decimal, []byte("16")},
		"a decimal, not sent":   {decimal, nil},
		"four bytes":            {bigEndian, []byte{0, 0, 3, 232}},
		"four bytes, not sent":  {bigEndian, nil},
		"a field of a document": {jsonCores, []byte(`{"zone":"a","cores":8}`)},
	} {
		t.Run(name, func(t *testing.T) {
			opts := balancedBy(c.capacity)
			correct := alwaysSending(byCapacity(c.capacity), c.sent...)
			require.NotContains(t, assignortest.Test(t, correct, opts).String(), "untested")
			require.NotContains(t, assignortest.Test(t, assignor.Cooperative(correct), opts).String(), "untested")

			inverse := byCapacity(func(m assignor.Member) float64 { return 1 / c.capacity(m) })
			for _, faulty := range []assignor.Assignor{assignor.RoundRobin(), inverse} {
				faulty = alwaysSending(faulty, c.sent...)
				f := failureOf(t, faulty, opts)
				require.Equal(t, assignortest.Balance, f.Property)
				require.ErrorContains(t, f, "the plan does not follow the capacities")
				require.ErrorContains(t, f, "set Options.UserData")

				again := opts
				again.Groups = []assignor.Group{f.Group}
				require.Equal(t, "Options.Groups[0]", failureOf(t, faulty, again).Origin)
			}
		})
	}
}

func TestStickyIgnoresCapacityWhateverItsOwnDataReadsAs(t *testing.T) {
	for _, capacity := range []func(assignor.Member) float64{firstByte, decimal, bigEndian} {
		f := failureOf(t, assignor.Sticky(), assignortest.Options{Balanced: true, Capacity: capacity, Random: 5})
		require.Equal(t, assignortest.Balance, f.Property, "%v", f)
	}
}

func TestCapacityReadsWhatAJoinerSent(t *testing.T) {
	byID := func(self assignor.Member) []byte { return []byte{1 + self.ID[len(self.ID)-1]%4} }
	assignortest.Test(t, sending{byCapacity(firstByte), byID}, balancedBy(firstByte))

	f := failureOf(t, sending{assignor.RoundRobin(), byID}, balancedBy(firstByte))
	require.Equal(t, assignortest.Balance, f.Property)
	require.NotContains(t, f.Origin, "made-up")
}

func TestAReportSaysWhenNoDataChangesACapacity(t *testing.T) {
	report := assignortest.Test(t, assignor.RoundRobin(), balancedBy(func(assignor.Member) float64 { return 2 }))
	require.Contains(t, report.String(), "capacity went untested")
	require.Contains(t, assignortest.Compare(report), "roundrobin: capacity went untested")
}
