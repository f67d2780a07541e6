package replica

import (
	"context"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func confirm(p *Partition) error {
	ctx, cancel := context.WithTimeout(context.Background(), maxLag/2)
	defer cancel()
	return p.ConfirmLeader(ctx, AnyEpoch)
}

func TestFollowersConfirmALeaderAtOnceAndWithoutADisk(t *testing.T) {
	inCluster(t, func(t *testing.T, c *testCluster) {
		c.commit(1, "a")
		diskCalls := func() (n int) {
			for _, b := range c.brokers {
				n += b.disk.Calls()
			}
			return n
		}
		before, began := diskCalls(), time.Now()
		for range 10 {
			require.NoError(t, confirm(c.on(1)))
		}
		require.Equal(t, began, time.Now(), "no timer had to fire")
		require.Equal(t, before, diskCalls())
		require.ErrorIs(t, confirm(c.on(2)), ErrNotLeader)
		require.ErrorIs(t, c.on(1).ConfirmLeader(t.Context(), 1), ErrUnknownEpoch)
	})
}

// holdReplies keeps the followers from receiving the leader's replies, and counts them.
func (c *testCluster) holdReplies() (replies *atomic.Int32, release func()) {
	replies = new(atomic.Int32)
	released := make(chan struct{})
	c.locked(func() {
		c.tamper = func(reply []byte) []byte {
			replies.Add(1)
			<-released
			return reply
		}
	})
	return replies, func() { close(released) }
}

func TestConcurrentConfirmationsSharePolls(t *testing.T) {
	inCluster(t, func(t *testing.T, c *testCluster) {
		replies, release := c.holdReplies()
		var confirming sync.WaitGroup
		for range 1000 {
			confirming.Go(func() { assert.NoError(t, confirm(c.on(1))) })
		}
		synctest.Wait()
		release()
		confirming.Wait()
		require.LessOrEqual(t, replies.Load(), int32(2*2), "two for each follower")
	})
}

func TestALeaderThatWasReplacedIsNotConfirmed(t *testing.T) {
	inCluster(t, func(t *testing.T, c *testCluster) {
		// Broker 3 still follows it, and with it makes a majority.
		c.locked(func() { c.deaf = ids{1, 3} })
		c.elect(2, 3)
		require.True(t, c.on(1).Status().Leading)
		require.ErrorIs(t, confirm(c.on(1)), context.DeadlineExceeded)

		told := make(chan error)
		go func() { told <- c.on(1).Journal(0).Confirm(t.Context()) }()
		synctest.Wait()
		c.heal()
		require.ErrorIs(t, <-told, ErrNotLeader)
	})
}

// delayedPolls is a transport whose requests can be held on their way to the leader.
type delayedPolls struct {
	*testBroker
	hold *atomic.Pointer[chan struct{}]
	held *atomic.Int32
}

func (d delayedPolls) RoundTrip(ctx context.Context, addr string, req []byte) ([]byte, error) {
	if hold := d.hold.Load(); hold != nil && addr == "1" && requestKind(req[1]) == kindFetch {
		d.held.Add(1)
		<-*hold
	}
	return d.testBroker.RoundTrip(ctx, addr, req)
}

// A leader that wakes from a pause finds polls that were sent before it was replaced.
func TestAPollThatWasSentEarlierConfirmsNothing(t *testing.T) {
	inCluster(t, func(t *testing.T, c *testCluster) {
		hold, held := new(atomic.Pointer[chan struct{}]), new(atomic.Int32)
		require.NoError(t, c.stop(3))
		c.elect(1, 2)
		require.NoError(t, c.stop(2))
		follower := c.brokers[2]
		cfg := follower.config()
		cfg.Transport = delayedPolls{follower, hold, held}
		m, err := Open(cfg)
		require.NoError(t, err)
		c.change(func() { follower.m, follower.epoch = m, follower.epoch+1 })
		require.NoError(t, confirm(c.on(1)))

		arrive := make(chan struct{})
		hold.Store(&arrive)
		c.pass(time.Second)
		require.EqualValues(t, 1, held.Load())
		c.locked(func() { c.deaf = ids{1} })
		c.elect(2)

		outcome := make(chan error)
		go func() { outcome <- confirm(c.on(1)) }()
		synctest.Wait()
		close(arrive)
		require.ErrorIs(t, <-outcome, context.DeadlineExceeded)
	})
}

func TestALeaderThatCannotCommitNeedsEveryReplicaToConfirm(t *testing.T) {
	inCluster(t, func(t *testing.T, c *testCluster) {
		c.isolate(3)
		c.elect(1, 2)
		require.NoError(t, confirm(c.on(1)), "broker 3 cannot be elected")
		c.set("min.insync.replicas", "3")
		require.ErrorIs(t, confirm(c.on(1)), context.DeadlineExceeded)
	})
}

func TestAFollowerThatHasNoRoomForRecordsStillConfirms(t *testing.T) {
	inCluster(t, func(t *testing.T, c *testCluster) {
		c.brokers[3].disk.SetCapacity(1)
		c.append(1, AcksLeader, strings.Repeat("v", 512<<10))
		c.pass(time.Second)
		require.Zero(t, c.on(3).Status().End)
		// With this setting it must confirm, whether or not the ISR has dropped it.
		c.set("min.insync.replicas", "3")
		for range 5 {
			require.NoError(t, confirm(c.on(1)))
			c.pass(maxLag / 3)
		}
	})
}
