package broker_test

import (
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit/broker"
	"github.com/brokerkit/brokerkit/broker/brokertest"
)

// A heldCommit keeps one OffsetCommit from being served, as a slow network would.
type heldCommit struct {
	offset   int64
	held     atomic.Bool
	released chan struct{}
}

// holdCommit holds the first commit of an offset until it is released, or the test ends.
func holdCommit(t *testing.T, offset int64) (*heldCommit, brokertest.Config) {
	h := &heldCommit{offset: offset, released: make(chan struct{})}
	return h, intercepting(func(req broker.Request) broker.Verdict {
		commit, ok := req.Body.(*kmsg.OffsetCommitRequest)
		if ok && commit.Topics[0].Partitions[0].Offset == h.offset && !h.held.Swap(true) {
			select {
			case <-h.released:
			case <-t.Context().Done():
			}
		}
		return broker.Verdict{}
	})
}

func (h *heldCommit) release() {
	close(h.released)
	synctest.Wait()
}

func TestALateAutomaticCommitDoesNotUndoANewerOne(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		late, cfg := holdCommit(t, 1)
		cfg.InMemory = true
		c := brokertest.Start(t, cfg)
		b := c.Broker(1)
		c.CreateTopic(broker.Topic{Name: "t"})
		produce(t, b, "t", valued("a")...)
		r := startConsumer(t, b, groupOf("t"), nil)
		awaitCondition(t, "the first commit", late.held.Load)
		produce(t, b, "t", valued("b", "c")...)
		c.WaitCommitted("g", "t", 0, 3)

		late.release()
		r.stop()
		requireCommitted(t, b, 3)
	})
}

func TestConsumeTakesItsGroupsOffsetBackToWhereTheLogWasCut(t *testing.T) {
	for name, holds := range map[string]bool{"at once": false, "by a commit that is late": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			synctest.Test(t, func(t *testing.T) {
				late, cfg := holdCommit(t, 1)
				late.held.Store(!holds)
				cfg.InMemory, cfg.Brokers = true, 4
				c := brokertest.Start(t, cfg)
				b := c.Broker(3)
				unclean := map[string]string{"unclean.leader.election.enable": "true", "min.insync.replicas": "1"}
				c.CreateTopic(broker.Topic{Name: "t", Assignment: []ids{{1, 2}}, Settings: unclean})
				produce(t, b, "t", valued("kept")...)
				c.Stop(2)
				produce(t, b, "t", valued("lost", "lost", "lost", "lost")...)
				r := startConsumer(t, b, groupOf("t"), nil)
				c.WaitCommitted("g", "t", 0, 5)
				c.Stop(1)
				c.Restart(2)
				awaitCommitted := func(want int64) {
					awaitCondition(t, "the group's offset", func() bool {
						offset, err := b.CommittedOffset(t.Context(), "g", "t", 0)
						return err == nil && offset == want
					})
				}
				awaitCommitted(1)
				require.True(t, late.held.Load())
				produce(t, b, "t", valued("new")...)
				awaitCommitted(2)

				late.release()
				r.stop()
				requireCommitted(t, b, 2)
			})
		})
	}
}
