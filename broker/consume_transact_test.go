package broker_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit/broker"
	"github.com/brokerkit/brokerkit/broker/brokertest"
	"github.com/brokerkit/brokerkit/coordinator"
)

// copyInTransaction returns a handler that copies each message to the topic "out".
func copyInTransaction(b *broker.Broker) broker.Handler {
	return func(ctx context.Context, m broker.Message) error {
		return b.Transact(ctx, func(tx *broker.Tx) error { return errors.Join(tx.Produce("out", m.Record), tx.CommitMessage(m)) })
	}
}

func intercepting(intercept func(broker.Request) broker.Verdict) brokertest.Config {
	return brokertest.Config{Configure: func(cfg *broker.Config) {
		cfg.Intercept = func(_ context.Context, req broker.Request) broker.Verdict { return intercept(req) }
	}}
}

func TestATransactionDecidesWhetherItsMessageIsHandled(t *testing.T) {
	onOneBroker(t, brokertest.Config{}, func(t *testing.T, c *brokertest.Cluster, b *broker.Broker) {
		want := fill(t, b, "t", 1, 3)
		copyOut := copyInTransaction(b)
		var kept broker.Message
		r := startConsumer(t, b, groupOf("t"), func(ctx context.Context, m broker.Message) error {
			switch {
			case m.Offset == 0 && m.Attempt == 1: // an abort that the handler hides
				kept = m
				assert.Error(t, b.Transact(ctx, func(tx *broker.Tx) error { return errors.Join(tx.CommitMessage(m), errors.New("no")) }))
				return nil
			case m.Offset == 1: // a failure after the commit
				assert.NoError(t, copyOut(ctx, m))
				assert.ErrorContains(t, copyOut(ctx, m), "another transaction has committed it")
				panic("too late")
			}
			return copyOut(ctx, m)
		})
		c.WaitCommitted("g", "t", 0, 3)
		require.Equal(t, []string{"0.0", "0.0#2", "0.1", "0.2"}, r.values())
		require.ErrorContains(t, copyOut(t.Context(), kept), "its handler has returned")
		require.ErrorContains(t, copyOut(t.Context(), broker.Message{}), "did not come from Consume")
		r.stop()
		require.Equal(t, want, valuesOf(c.Read("out")[0]))
	})
}

func TestConsumeLearnsTheOutcomeThatTransactCouldNot(t *testing.T) {
	for name, tc := range map[string]struct {
		fault broker.Verdict
		want  []string
	}{
		"committed": {broker.Verdict{LoseResponse: true}, []string{"0.0", "0.1"}},
		"aborted":   {broker.Verdict{Disconnect: true}, []string{"0.0", "0.0#2", "0.1"}},
	} {
		t.Run(name, func(t *testing.T) {
			var healed atomic.Bool
			cfg := intercepting(func(req broker.Request) broker.Verdict {
				if _, ok := req.Body.(*kmsg.EndTxnRequest); ok && !healed.Load() {
					return tc.fault
				}
				return broker.Verdict{}
			})
			onOneBroker(t, cfg, func(t *testing.T, c *brokertest.Cluster, b *broker.Broker) {
				want := fill(t, b, "t", 1, 2)
				r := startConsumer(t, b, groupOf("t"), func(ctx context.Context, m broker.Message) error {
					ctx, cancel := context.WithTimeout(ctx, time.Second)
					defer cancel()
					err := copyInTransaction(b)(ctx, m)
					if !healed.Swap(true) {
						assert.ErrorIs(t, err, broker.ErrOutcomeUnknown)
					}
					return err
				})
				c.WaitCommitted("g", "t", 0, 2)
				r.stop()
				require.Equal(t, tc.want, r.values())
				require.Equal(t, want, valuesOf(c.Read("out")[0]))
			})
		})
	}
}

func TestAReplacedMemberCannotCommitItsMessage(t *testing.T) {
	onOneBroker(t, brokertest.Config{}, func(t *testing.T, c *brokertest.Cluster, b *broker.Broker) {
		want := fill(t, b, "t", 1, 1)
		resume, outcome := make(chan struct{}), make(chan error, 1)
		old := startConsumer(t, b, groupOf("t"), func(ctx context.Context, m broker.Message) error {
			<-resume
			outcome <- copyInTransaction(b)(context.WithoutCancel(ctx), m)
			return broker.ErrStop
		})
		old.await("0.0")
		// Its heartbeats are held up, so it is the coordinator that must refuse it.
		held := c.Inject(brokertest.Fault{APIs: []kmsg.Key{kmsg.Heartbeat}, Delay: time.Minute, Times: 1})
		awaitCondition(t, "a heartbeat", func() bool { return held.Hits() == 1 })
		_, err := b.Groups().Leave(t.Context(), "g", coordinator.Leaver{MemberID: c.WaitGroup("g", 1).Members[0].ID})
		require.NoError(t, err)
		startConsumer(t, b, groupOf("t"), copyInTransaction(b))
		c.WaitCommitted("g", "t", 0, 1)
		close(resume)
		err = <-outcome
		require.ErrorIs(t, err, kerr.UnknownMemberID)
		require.ErrorIs(t, err, broker.ErrNotWritten)
		require.Equal(t, want, valuesOf(c.Read("out")[0]))
	})
}

func TestALateAutomaticCommitDoesNotUndoATransaction(t *testing.T) {
	// The first is answered, and the second is served only after the consumer has given it up.
	for _, delay := range []time.Duration{2 * time.Second, 30 * time.Second} {
		t.Run(delay.String(), func(t *testing.T) {
			var delayed atomic.Bool
			late := make(chan *kmsg.OffsetCommitRequest, 1)
			cfg := intercepting(func(req broker.Request) broker.Verdict {
				if commit, ok := req.Body.(*kmsg.OffsetCommitRequest); ok && !delayed.Swap(true) {
					late <- commit
					time.Sleep(delay)
				}
				return broker.Verdict{}
			})
			onOneBroker(t, cfg, func(t *testing.T, c *brokertest.Cluster, b *broker.Broker) {
				fill(t, b, "t", 1, 2)
				startConsumer(t, b, groupOf("t"), func(ctx context.Context, m broker.Message) error {
					if m.Offset == 0 {
						return nil
					}
					time.Sleep(time.Second)
					return copyInTransaction(b)(ctx, m)
				})
				c.WaitCommitted("g", "t", 0, 2)
				if delay > 10*time.Second {
					require.NotEqual(t, (<-late).MemberID, c.WaitGroup("g", 1).Members[0].ID)
				}
				time.Sleep(delay)
				require.True(t, delayed.Load())
				requireCommitted(t, b, 2)
				require.Equal(t, []string{"0.1"}, valuesOf(c.Read("out")[0]))
			})
		})
	}
}

// Each broker runs a member, so every fault takes a member, a leader and, in one run, the coordinator.
func TestConsumeIsExactlyOnceThroughFailovers(t *testing.T) {
	for _, victim := range (ids{1, 2, 3}) {
		t.Run(fmt.Sprint(victim), func(t *testing.T) {
			inCluster(t, brokertest.Config{}, func(t *testing.T, c *brokertest.Cluster) {
				const partitions, each = 3, 20
				c.CreateTopic(broker.Topic{Name: "in", Partitions: partitions})
				c.CreateTopic(broker.Topic{Name: "out"})
				want := fill(t, c.Broker(1), "in", partitions, each)
				members := map[int]*runningConsumer{}
				for _, id := range (ids{1, 2, 3}) {
					b := c.Broker(id)
					members[int(id)] = startConsumer(t, b, groupOf("in"), func(ctx context.Context, m broker.Message) error {
						time.Sleep(300 * time.Millisecond)
						return copyInTransaction(b)(ctx, m)
					})
				}
				awaitCondition(t, "the victim to be at work", func() bool { return c.WaitGroup("g", 3).Generation > 0 && len(members[int(victim)].values()) > 2 })
				if victim == 2 {
					c.Crash(victim)
				} else {
					c.Isolate(victim)
				}
				c.WaitGroup("g", 2)
				c.Heal()
				for partition := range int32(partitions) {
					c.WaitCommitted("g", "in", partition, each)
				}
				for _, m := range members {
					m.cancel()
					require.Error(t, m.result())
				}
				time.Sleep(15 * time.Second) // until the victim's last transaction has timed out
				got := valuesOf(c.Read("out")[0])
				slices.SortStableFunc(got, func(a, b string) int { return int(a[0]) - int(b[0]) })
				require.Equal(t, want, got)
			})
		})
	}
}
