package server

import (
	"context"
	"errors"
	"regexp"
	"regexp/syntax"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker/internal/membudget"
	"github.com/brokerkit/brokerkit/broker/internal/schema"
	"github.com/brokerkit/brokerkit/coordinator/txn"
)

// ListTransactions, versions 0 to 2.
//
// It lists the transactional ids that this broker coordinates and the client may see.
//
//   - KIP-664: the request, with filters by state and by producer id.
//   - KIP-994: a filter by age, from version 1.
//   - KIP-1152: a filter by a regular expression for the id, from version 2.
var listTransactionsAPI = api{
	key:        kmsg.ListTransactions.Int16(),
	minVersion: 0,
	maxVersion: 2,
	layout:     schema.ParseLayout("( s ) ( 8 ) 8@1- s@2-"),
	access:     checkedByHandler,
	serve:      handle((*Server).listTransactions),
}

// transactionStates has the names that Kafka knows. No id is ever listed in the last two.
var transactionStates = []string{
	"Empty", "Ongoing", "PrepareCommit", "PrepareAbort", "CompleteCommit", "CompleteAbort", "Dead", "PrepareEpochFence",
}

func (s *Server) listTransactions(ctx context.Context, from caller, req *kmsg.ListTransactionsRequest, resp *kmsg.ListTransactionsResponse) {
	filter, err := transactionFilterOf(req)
	if err != nil {
		resp.ErrorCode = kerr.InvalidRegularExpression.Code
		return
	}
	all, err := membudget.SpendOnResult(from.memory, func() ([]txn.Description, error) { return s.Transactions.List(ctx) }, transactionsCost)
	if from.memory.Err() != nil {
		return
	}
	resp.ErrorCode = s.txnErrorCode(err)
	unknown := slices.DeleteFunc(req.StateFilters, func(name string) bool { return slices.Contains(transactionStates, name) })
	slices.Sort(unknown)
	resp.UnknownStateFilters = slices.Compact(unknown)
	for _, d := range all {
		// Permission comes first, so that a client can run its pattern only over ids that it may see.
		if s.allows(ctx, from, brokerkit.OpDescribe, transactionalIDResource(d.ID)) && filter.passes(d) && ctx.Err() == nil {
			resp.TransactionStates = append(resp.TransactionStates, kmsg.ListTransactionsResponseTransactionState{
				TransactionalID: d.ID, ProducerID: d.Producer.ID, TransactionState: d.State.String(),
			})
		}
	}
}

func transactionsCost(all []txn.Description) (cost int64) {
	for _, d := range all {
		cost += transactionCost(d)
	}
	return cost
}

// A transactionFilter passes the ids that meet all its conditions. One that is empty is no condition.
type transactionFilter struct {
	states      map[string]bool
	producerIDs map[int64]bool
	// olderThanMs is negative for no condition.
	olderThanMs, nowMs int64
	pattern            *regexp.Regexp
}

func transactionFilterOf(req *kmsg.ListTransactionsRequest) (f transactionFilter, err error) {
	f = transactionFilter{states: map[string]bool{}, producerIDs: map[int64]bool{}, olderThanMs: req.DurationFilterMillis, nowMs: time.Now().UnixMilli()}
	for _, name := range req.StateFilters {
		f.states[name] = true
	}
	for _, id := range req.ProducerIDFilters {
		f.producerIDs[id] = true
	}
	if pattern := textOf(req.TransactionalIDPattern); pattern != "" {
		f.pattern, err = compileIDPattern(pattern)
	}
	return f, err
}

func (f transactionFilter) passes(d txn.Description) bool {
	switch {
	case len(f.states) > 0 && !f.states[d.State.String()]:
	case len(f.producerIDs) > 0 && !f.producerIDs[d.Producer.ID]:
	case f.olderThanMs >= 0 && f.nowMs-unixMillis(d.Started) <= f.olderThanMs:
	case f.pattern != nil && !f.pattern.MatchString(d.ID):
	default:
		return true
	}
	return false
}

// A match costs the length of the id times the size of the compiled pattern, so that has a bound.
const maxPatternBytes, maxPatternInstructions = 1024, 2048

var errPatternTooLarge = errors.New("the pattern is too large")

// compileIDPattern returns an expression that matches the ids which pattern matches as a whole.
func compileIDPattern(pattern string) (*regexp.Regexp, error) {
	if len(pattern) > maxPatternBytes {
		return nil, errPatternTooLarge
	}
	parsed, err := syntax.Parse(pattern, syntax.Perl)
	if err != nil {
		return nil, err
	}
	if expandedSize(parsed) > maxPatternInstructions {
		return nil, errPatternTooLarge
	}
	return regexp.Compile(`\A(?:` + parsed.String() + `)\z`)
}

// expandedSize is about how many instructions an expression compiles to, with its repeats written out.
func expandedSize(re *syntax.Regexp) int {
	size := 1
	if re.Op == syntax.OpLiteral {
		size = len(re.Rune)
	}
	for _, sub := range re.Sub {
		size += expandedSize(sub)
	}
	return size * max(re.Min, re.Max, 1)
}
