package bench

import (
	"maps"
	"slices"
	"testing"
	"time"
)

// A contender does some work and returns how many units of it.
type contender func(b *testing.B) (units float64, elapsed time.Duration)

// race runs the contenders in turn, once for each iteration, so that a noisy moment
// does not favour one. It reports and returns each one's median rate.
func race(b *testing.B, unit string, contenders map[string]contender) map[string]float64 {
	rates := map[string][]float64{}
	for b.Loop() {
		for _, name := range slices.Sorted(maps.Keys(contenders)) {
			units, elapsed := contenders[name](b)
			rates[name] = append(rates[name], units/elapsed.Seconds())
		}
	}
	medians := map[string]float64{}
	for name, all := range rates {
		slices.Sort(all)
		medians[name] = all[len(all)/2]
		b.ReportMetric(medians[name], name+"-"+unit)
	}
	b.ReportMetric(0, "ns/op")
	return medians
}
