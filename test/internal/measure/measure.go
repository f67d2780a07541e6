// Package measure compares brokerkit with its peers inside a Go benchmark.
//
// Each iteration of the benchmark is a round in which every contender runs once, so that
// a noisy moment favours none. With -record, [Main] writes the results into the manual.
//
//	func TestMain(m *testing.M) { measure.Main(m) }
//
//	measure.Compare(b, "Durable appends, 100 B",
//		measure.Contenders{measure.Ours: ours, "raft-wal": theirs, measure.Bare: syscalls},
//		measure.Metric{Unit: "appends/s", Target: 20})
package measure

import (
	"maps"
	"slices"
	"strings"
	"testing"
)

// Names of contenders that are not peers.
const (
	Ours = "brokerkit"
	// Bare does the same work with nothing but system calls.
	Bare = "bare"
)

// bareShare is how much of Bare's result is enough, whatever the target.
const bareShare = 0.85

// A Sample holds one run's results, by the unit of each metric.
type Sample map[string]float64

// A Contender does the work once, checks that it was done, and returns what it measured.
// It may leave a metric out.
type Contender func(b *testing.B) Sample

// Contenders are keyed by name. One is [Ours].
type Contenders map[string]Contender

// A Metric is one quantity that contenders report.
type Metric struct {
	// Unit is the key in a Sample and the label in the table, such as "MB/s" or "p99 µs".
	Unit string
	// Cost is set if less is better.
	Cost bool
	// Target is how many times better than the peer we mean to be: 2 for twice the rate,
	// or half the cost. Zero sets none.
	Target float64
	// Limit is the most that a cost may be, in its unit, whatever the peer's. It replaces Target.
	Limit float64
	// Against names the peer. Empty selects the best of all but Bare.
	Against string
}

// Compare runs the contenders, and adds a row to the report for each metric.
func Compare(b *testing.B, work string, contenders Contenders, metrics ...Metric) {
	b.Helper()
	samples := map[string][]Sample{}
	order := slices.Sorted(maps.Keys(contenders))
	for b.Loop() {
		for _, name := range order {
			samples[name] = append(samples[name], contenders[name](b))
		}
		order = append(order[1:], order[0]) // nobody always follows the same contender
	}
	for _, m := range metrics {
		r, ok := newResult(work, m, samples)
		if !ok {
			b.Fatalf("%s: %q needs a figure from brokerkit and from a peer", work, m.Unit)
		}
		b.ReportMetric(r.ratio(), "x-"+strings.ReplaceAll(r.peer+" "+m.Unit, " ", "-"))
		results = append(results, r)
	}
	b.ReportMetric(0, "ns/op")
}

// Alone runs one contender, and prints the median of all that it measured. It adds no row.
func Alone(b *testing.B, contender Contender) {
	values := map[string][]float64{}
	for b.Loop() {
		for unit, v := range contender(b) {
			values[unit] = append(values[unit], v)
		}
	}
	for unit := range values {
		b.ReportMetric(summarize(values[unit]).median, strings.ReplaceAll(unit, " ", "-"))
	}
	b.ReportMetric(0, "ns/op")
}

// results holds what this process has measured. Benchmarks run one at a time.
var results []result

// A result is one metric of one comparison.
type result struct {
	Metric
	work    string
	peer    string
	figures map[string]figure
}

func newResult(work string, m Metric, samples map[string][]Sample) (result, bool) {
	r := result{Metric: m, work: work, peer: m.Against, figures: map[string]figure{}}
	for _, name := range slices.Sorted(maps.Keys(samples)) {
		var values []float64
		for _, s := range samples[name] {
			if v, ok := s[m.Unit]; ok {
				values = append(values, v)
			}
		}
		if len(values) == 0 {
			continue
		}
		r.figures[name] = summarize(values)
		if m.Against == "" && name != Ours && name != Bare && (r.peer == "" || r.lead(name, r.peer) > 1) {
			r.peer = name
		}
	}
	return r, r.has(Ours) && r.has(r.peer)
}

func (r result) has(name string) bool {
	_, ok := r.figures[name]
	return ok
}

// lead returns how many times better one contender's median is than another's.
func (r result) lead(name, over string) float64 {
	if r.Cost {
		name, over = over, name
	}
	return r.figures[name].median / r.figures[over].median
}

func (r result) ratio() float64 { return r.lead(Ours, r.peer) }

// A figure sums up one contender's rounds.
type figure struct {
	median float64
	// spread is half the distance between the quartiles, as a share of the median.
	spread float64
	rounds int
}

func summarize(values []float64) figure {
	slices.Sort(values)
	n := len(values)
	f := figure{median: (values[(n-1)/2] + values[n/2]) / 2, rounds: n}
	if f.median != 0 {
		f.spread = (values[n-1-n/4] - values[n/4]) / 2 / f.median
	}
	return f
}
