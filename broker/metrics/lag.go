package metrics

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/brokerkit/brokerkit/broker"
)

const (
	// lagTimeout bounds the part of a scrape that asks other brokers.
	lagTimeout = 3 * time.Second
	// Clients choose how many groups there are, and their names, so both need a bound.
	maxLagSeries  = 10_000
	maxLabelBytes = 255
)

func (c collector) collectLag(out chan<- prometheus.Metric) {
	ctx, cancel := context.WithTimeout(context.Background(), lagTimeout)
	defer cancel()
	lags, err := c.broker.Lag(ctx)
	out <- prometheus.MustNewConstMetric(lagKnown, prometheus.GaugeValue, float64(boolToInt(err == nil)))
	if c.hideNames && len(lags) > 0 {
		greatest := slices.MaxFunc(lags, func(a, b broker.Lag) int { return cmp.Compare(lagOf(a), lagOf(b)) })
		out <- prometheus.MustNewConstMetric(groupLag, prometheus.GaugeValue, lagOf(greatest), "", "", "")
		lags = nil
	}
	omitted := max(len(lags)-maxLagSeries, 0)
	if omitted > 0 {
		slices.SortStableFunc(lags, func(a, b broker.Lag) int { return cmp.Compare(lagOf(b), lagOf(a)) })
		lags = lags[:maxLagSeries]
	}
	out <- prometheus.MustNewConstMetric(lagOmitted, prometheus.GaugeValue, float64(omitted))
	for _, l := range lags {
		out <- prometheus.MustNewConstMetric(groupLag, prometheus.GaugeValue, lagOf(l), label(l.Group), l.Topic, strconv.Itoa(int(l.Partition)))
	}
}

func lagOf(l broker.Lag) float64 { return float64(l.Behind) }

// label makes a group's name safe as a label's value. It quotes a name that is not printable text, and
// shortens a long one to its start and a digest. A name that begins with a quote is quoted too, so that no
// two names get the same label.
func label(name string) string {
	switch {
	case len(name) > maxLabelBytes:
		digest := sha256.Sum256([]byte(name))
		return fmt.Sprintf("%.48q…%x", name, digest[:16])
	case !utf8.ValidString(name) || strings.HasPrefix(name, `"`) || strings.ContainsFunc(name, func(r rune) bool { return !unicode.IsPrint(r) }):
		return strconv.Quote(name)
	}
	return name
}
