package measure

import (
	"encoding/xml"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func rounds(values ...float64) (samples []Sample) {
	for _, v := range values {
		samples = append(samples, Sample{"u": v})
	}
	return samples
}

func TestARowComparesMediansWithTheBestPeer(t *testing.T) {
	samples := map[string][]Sample{Ours: rounds(1, 9000, 10000, 11000, 99999), "slow": rounds(2500), "fast": rounds(5000)}
	for _, c := range []struct {
		metric Metric
		bare   float64
		want   string
	}{
		{Metric{Target: 2}, 20000, "fast 5,000 ±0% | 2x | 2x | 50% of 20,000 | yes"},
		{Metric{Target: 3}, 11900, "fast 5,000 ±0% | 2x | 3x | 84% of 11,900 | **no**"},
		{Metric{Target: 3}, 11700, "fast 5,000 ±0% | 2x | 3x | 85% of 11,700 | by bare"},
		{Metric{Target: 3, Against: "slow"}, 20000, "slow 2,500 ±0% | 4x | 3x | 50% of 20,000 | yes"},
		{Metric{Target: 1, Cost: true}, 1000, "slow 2,500 ±0% | 0.25x | 1x | 10% of 1,000 | **no**"},
		{Metric{Limit: 10000, Cost: true}, 1000, "slow 2,500 ±0% | 0.25x | at most 10,000 | 10% of 1,000 | yes"},
		{Metric{Limit: 9900, Cost: true}, 10000, "slow 2,500 ±0% | 0.25x | at most 9,900 | 100% of 10,000 | **no**"},
	} {
		c.metric.Unit, samples[Bare] = "u", rounds(c.bare)
		r, ok := newResult("w", c.metric, samples)
		require.True(t, ok)
		require.Equal(t, "| w | u | 10,000 ±10% | "+c.want+" |", r.row().String())
	}
}

func TestRecordingReplacesOnlyWhatWasMeasured(t *testing.T) {
	measured := func(work, ratio string) row { return row{work, "u", "1 ±0%", "a & b 1 ±0%", ratio, "2x", "", "yes"} }
	page := "intro\n<!-- one -->\n<!-- end -->\nbetween\n<!-- two -->\n<!-- end -->\n"
	for _, step := range []struct {
		section string
		rows    []row
	}{
		{"two", []row{measured("c", "1,200x")}},
		{"one", []row{measured("a", "3x"), measured("b", "4x")}},
		{"one", []row{measured("a", "5x")}},
	} {
		var err error
		page, err = merge(page, step.section, step.rows)
		require.NoError(t, err)
	}
	require.Equal(t, []row{measured("a", "5x").published(), measured("b", "4x").published(), measured("c", "1,200x").published()}, parseRows(page))
	require.Contains(t, page, "<!-- end -->\nbetween\n")
	_, err := merge(page, "three", nil)
	require.ErrorContains(t, err, "<!-- three -->")

	picture, err := chart(parseRows(page))
	require.NoError(t, err)
	require.NoError(t, xml.Unmarshal(picture, new(struct{})))
	require.Equal(t, 3, strings.Count(string(picture), "(a &amp; b)<"))
}

func TestRowsThatDifferOnlyInTheirPeerAreEachReplaced(t *testing.T) {
	against := func(peer, ratio string) row { return row{"w", "u", "1 ±0%", peer + " 1 ±0%", ratio, "2x", "", "yes"} }
	page, err := merge("<!-- one -->\n<!-- end -->\n", "one", []row{against("a", "3x"), against("b", "4x")})
	require.NoError(t, err)
	page, err = merge(page, "one", []row{against("a", "5x"), against("b", "6x")})
	require.NoError(t, err)
	require.Equal(t, []row{against("a", "5x").published(), against("b", "6x").published()}, parseRows(page))
	require.NotContains(t, page, "Target")
}
