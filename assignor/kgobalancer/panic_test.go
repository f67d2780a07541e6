package kgobalancer_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/brokerkit/brokerkit/assignor"
	"github.com/brokerkit/brokerkit/assignor/kgobalancer"
	"github.com/brokerkit/brokerkit/broker"
)

// fragile panics the first time that one of its methods is called.
type fragile struct {
	assignor.Assignor
	method string
	broke  atomic.Bool
}

func (f *fragile) enter(method string) {
	if method == f.method && f.broke.CompareAndSwap(false, true) {
		panic("boom")
	}
}

func (f *fragile) Assign(g assignor.Group) (assignor.Plan, error) {
	f.enter("Assign")
	return f.Assignor.Assign(g)
}

func (f *fragile) JoinData(context.Context, assignor.Member) []byte {
	f.enter("JoinData")
	return nil
}

func (f *fragile) Assigned(context.Context, assignor.Share) { f.enter("Assigned") }

func TestAClientReportsAStrategysPanicAndThenConsumes(t *testing.T) {
	for _, method := range []string{"Assign", "JoinData", "Assigned"} {
		synctest.Test(t, func(t *testing.T) {
			b, err := broker.Start(t.Context(), broker.Config{Dir: t.TempDir(), Settings: map[string]string{"offsets.topic.num.partitions": "1"}})
			require.NoError(t, err)
			defer b.Close()
			cl, err := b.Client(
				kgo.AllowAutoTopicCreation(), kgo.ConsumerGroup("g"), kgo.ConsumeTopics("t"),
				kgo.Balancers(kgobalancer.New(&fragile{Assignor: assignor.Range(), method: method})),
			)
			require.NoError(t, err)
			defer cl.Close()
			require.NoError(t, cl.ProduceSync(t.Context(), &kgo.Record{Topic: "t"}).FirstErr())

			var reported error
			for consumed := 0; consumed == 0; {
				fetches := cl.PollFetches(t.Context())
				consumed, reported = fetches.NumRecords(), errors.Join(reported, fetches.Err())
			}
			require.ErrorContains(t, reported, `kgobalancer: strategy "range": panic in `+method+": boom")
		})
	}
}
