package brokertest

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit/broker"
	"github.com/brokerkit/brokerkit/replica"
)

// awaitMarkers waits until the transactions that have ended by now have their markers in a topic. A
// client's commit returns before they are written, and until then a reader stops short of its records.
func (c *Cluster) awaitMarkers(topic string) {
	c.helper()()
	if !c.isHeldBack(topic) {
		return
	}
	for _, b := range c.running() {
		client, err := b.Client(kgo.ClientID(broker.ClientID), kgo.RequestRetries(0))
		if err != nil {
			c.fatalf("%v", err)
		}
		defer client.Close()
		w := markerWait{coordinator: client.SeedBrokers()[0], topic: topic}
		c.await("the markers of transactions in "+topic, w.check)
	}
}

// isHeldBack reports whether any replica of a topic has records past its last stable offset.
func (c *Cluster) isHeldBack(topic string) bool {
	for _, b := range c.running() {
		if slices.ContainsFunc(b.Stats().Replicas, func(r replica.Status) bool { return r.Topic == topic && r.LastStable < r.End }) {
			return true
		}
	}
	return false
}

// A markerWait is the wait for one coordinator's markers.
type markerWait struct {
	coordinator *kgo.Broker
	topic       string
	// ending has the transactions that had markers to write at each check so far. It is nil before the first.
	ending map[transactionKey]bool
}

// A transactionKey tells a transaction from the later ones of its id.
type transactionKey struct {
	id        string
	epoch     int16
	startedMs int64
}

var endingStates = []string{"PrepareCommit", "PrepareAbort"}

func (w *markerWait) check(ctx context.Context) error {
	states, err := w.describeEnding(ctx)
	if err != nil {
		return err
	}
	ending := map[transactionKey]bool{}
	for _, s := range states {
		key := transactionKey{s.TransactionalID, s.ProducerEpoch, s.StartTimestamp}
		inTopic := slices.ContainsFunc(s.Topics, func(t kmsg.DescribeTransactionsResponseTransactionStateTopic) bool { return t.Topic == w.topic })
		if inTopic && slices.Contains(endingStates, s.State) && (w.ending == nil || w.ending[key]) {
			ending[key] = true
			err = fmt.Errorf("transaction %q is in state %s", s.TransactionalID, s.State)
		}
	}
	w.ending = ending
	return err
}

// describeEnding returns nothing from a coordinator that is cut off, since the topic's leaders may not be.
func (w *markerWait) describeEnding(ctx context.Context) ([]kmsg.DescribeTransactionsResponseTransactionState, error) {
	list := kmsg.NewPtrListTransactionsRequest()
	list.StateFilters = endingStates
	listed, err := list.RequestWith(ctx, w.coordinator)
	if err != nil {
		return nil, err
	}
	if err := kerr.ErrorForCode(listed.ErrorCode); errors.Is(err, kerr.CoordinatorLoadInProgress) {
		return nil, err
	}
	describe := kmsg.NewPtrDescribeTransactionsRequest()
	for _, t := range listed.TransactionStates {
		describe.TransactionalIDs = append(describe.TransactionalIDs, t.TransactionalID)
	}
	described, err := describe.RequestWith(ctx, w.coordinator)
	if err != nil {
		return nil, err
	}
	return described.TransactionStates, nil
}
