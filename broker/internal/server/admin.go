package server

import (
	"cmp"
	"context"
	"log/slog"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/internal/settings"
)

// This file has what the administrative APIs share.

// defaultAdminTimeout bounds an administrative request that sets no timeout, or
// one that is not positive, as some clients do by default.
const defaultAdminTimeout = 30 * time.Second

func adminContext(ctx context.Context, timeoutMillis int32) (context.Context, context.CancelFunc) {
	if timeoutMillis <= 0 {
		return context.WithTimeout(ctx, defaultAdminTimeout)
	}
	return context.WithTimeout(ctx, millis(timeoutMillis))
}

// An adminBatch collects the entries of a request for one call to the controller. Entries that the
// handler refuses itself are left out of the call, and keep their place among the results.
type adminBatch[Item any] struct {
	items   []Item
	indexes []int   // of each item in errs
	errs    []error // one for everything added
}

func (b *adminBatch[Item]) add(item Item, refusal error) {
	if refusal == nil {
		b.items = append(b.items, item)
		b.indexes = append(b.indexes, len(b.errs))
	}
	b.errs = append(b.errs, refusal)
}

// addOutcome keeps the place of an entry that the handler has dealt with itself.
func (b *adminBatch[Item]) addOutcome(err error) { b.errs = append(b.errs, err) }

// outcomes returns an error or nil for everything added, given the controller's answer.
func (b *adminBatch[Item]) outcomes(results []error, err error) []error {
	for i, index := range b.indexes {
		b.errs[index] = err
		if err == nil {
			b.errs[index] = results[i]
		}
	}
	return b.errs
}

// topicOutcomes is outcomes for the calls that describe topics.
func (b *adminBatch[Item]) topicOutcomes(results []controller.TopicResult, err error) []controller.TopicResult {
	all := make([]controller.TopicResult, len(b.errs))
	for index, refusal := range b.errs {
		all[index].Err = cmp.Or(refusal, err)
	}
	for i, r := range results {
		all[b.indexes[i]] = r
	}
	return all
}

// brokerLayers returns this broker's settings, most specific first.
func (s *Server) brokerLayers(md *controller.Metadata) []map[string]string {
	return []map[string]string{md.BrokerSettings(s.ID), md.BrokerSettings(controller.AllBrokers), s.Settings}
}

var errNoSettings = refuse(kerr.InvalidRequest, "only topics, groups, brokers and their loggers have settings")

var errNoClientMetrics = refuse(kerr.InvalidRequest, "this broker collects no metrics from clients, so a subscription would have no effect")

var errNoGroupNamed = refuse(kerr.InvalidRequest, "no group is named; the defaults for all groups are a broker's settings")

func (s *Server) errOtherBroker(name string) error {
	return refuse(kerr.InvalidRequest, "this is broker %d, and the settings of broker %q are that broker's to serve", s.ID, name)
}

// warnIfNoEffect logs that a client has given a setting which is only accepted. A response that
// succeeds has no place for that.
func (s *Server) warnIfNoEffect(resource, setting string) {
	if settings.HasNoEffect(setting) {
		s.burstLogger.Log(slog.LevelWarn, "a client has given a setting that has no effect here", "", "resource", resource, "setting", setting)
	}
}
