package broker_test

import (
	"context"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit/broker"
	"github.com/brokerkit/brokerkit/broker/brokertest"
)

func TestAttemptsAndBackoffsSurviveACrash(t *testing.T) {
	onOneBroker(t, brokertest.Config{}, func(t *testing.T, c *brokertest.Cluster, b *broker.Broker) {
		produce(t, b, "jobs", valued("fails", "crashes", "waits")...)
		q := broker.Queue{Group: "g", Topic: "jobs", MaxAttempts: 2, Backoff: time.Minute, Concurrency: 1}
		first := startWorker(t, b, q, func(ctx context.Context, m broker.Message) error {
			if m.Offset == 0 {
				return errJobFailed
			}
			return untilCancelled(ctx, m)
		})
		failedAt := first.await(2)[0].at
		c.Crash(1)
		require.ErrorIs(t, first.result(), broker.ErrClosed)
		c.Restart(1)
		attempts := startWorker(t, c.Broker(1), q, succeed).await(3)
		assert.Equal(t, []string{"waits", "crashes", "fails"}, jobValues(attempts))
		assert.Equal(t, []int{1, 2, 2}, attemptNumbers(attempts))
		assert.InDelta(t, 62, attempts[2].at.Sub(failedAt).Seconds(), 2, "on the fake clock")
	})
}

func TestAStopMakesNoDeadLetterAndCostsNoAttemptOfAJobThatDidNotStart(t *testing.T) {
	onOneBroker(t, brokertest.Config{}, func(t *testing.T, c *brokertest.Cluster, b *broker.Broker) {
		produce(t, b, "jobs", numberedRecords(10)...)
		q := broker.Queue{Group: "g", Topic: "jobs", MaxAttempts: 1, Concurrency: 2}
		for range 2 {
			w := startWorker(t, c.Broker(1), q, untilCancelled)
			w.await(2)
			c.Stop(1)
			require.ErrorIs(t, w.result(), broker.ErrClosed)
			c.Restart(1)
		}
		attempts := startWorker(t, c.Broker(1), q, succeed).await(10)
		assert.Equal(t, slices.Repeat([]int{1}, 10), attemptNumbers(attempts))
		assert.Empty(t, c.Read("jobs.dead")[0])
	})
}

func TestJobsThatArriveAsTheirWorkerStopsAreGivenBack(t *testing.T) {
	stop := func() {}
	cfg := intercepting(func(req broker.Request) broker.Verdict {
		if fetch, ok := req.Body.(*kmsg.ShareFetchRequest); ok && fetch.MaxRecords == 3 {
			stop()
		}
		return broker.Verdict{}
	})
	onOneBroker(t, cfg, func(t *testing.T, c *brokertest.Cluster, b *broker.Broker) {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		done := make(chan error)
		go func() {
			done <- b.Work(ctx, broker.Queue{Group: "g", Topic: "jobs", Concurrency: 3}, func(context.Context, broker.Message) error {
				t.Error("a job ran after the stop")
				return nil
			})
		}()
		time.Sleep(time.Second)
		synctest.Wait()
		stop = cancel
		produce(t, b, "jobs", numberedRecords(3)...)
		require.ErrorIs(t, <-done, context.Canceled)
		require.EqualValues(t, 3, b.Stats().Deliveries.Delivered)
		c.Crash(1)
		c.Restart(1)
		assert.Equal(t, []int{1, 1, 1}, attemptNumbers(startWorker(t, c.Broker(1), queueOn("jobs"), succeed).await(3)))
	})
}

func TestAJobsContextEndsWhenItsLockIsLost(t *testing.T) {
	for name, fault := range map[string]func(*brokertest.Cluster){
		"the leader moves":      func(c *brokertest.Cluster) { c.MoveLeader("t", 0, 3) },
		"the leader crashes":    func(c *brokertest.Cluster) { c.Crash(1) },
		"the leader is cut off": func(c *brokertest.Cluster) { c.Cut(1, 2) },
	} {
		t.Run(name, func(t *testing.T) {
			inCluster(t, brokertest.Config{}, func(t *testing.T, c *brokertest.Cluster) {
				c.Seed("t", valued("a")...)
				causes := make(chan error, 1)
				w := startWorker(t, c.Broker(2), queueOn("t"), func(ctx context.Context, m broker.Message) error {
					if m.Attempt == 1 {
						causes <- untilCancelled(ctx, m)
					}
					return nil
				})
				w.await(1)
				fault(c)
				began := time.Now()
				require.ErrorIs(t, <-causes, broker.ErrLockLost)
				assert.LessOrEqual(t, time.Since(began), 30*time.Second, "on the fake clock, the lock has run out")
				c.Heal()
				assert.Equal(t, []int{1, 2}, attemptNumbers(w.await(2)))
			})
		})
	}
}

func TestWorkersOnEveryBrokerFinishEveryJobThroughFailovers(t *testing.T) {
	inCluster(t, brokertest.Config{}, func(t *testing.T, c *brokertest.Cluster) {
		c.CreateTopic(broker.Topic{Name: "jobs", Partitions: 3})
		want := fill(t, c.Broker(1), "jobs", 3, 40)
		var mu sync.Mutex
		finished := map[string]bool{}
		work := func(b *broker.Broker) *runningWorker {
			return startWorker(t, b, broker.Queue{Group: "g", Topic: "jobs", Concurrency: 2}, func(ctx context.Context, m broker.Message) error {
				time.Sleep(time.Second)
				if m.Attempt == 1 && m.Offset%10 == 0 {
					return errJobFailed
				}
				mu.Lock()
				defer mu.Unlock()
				finished[string(m.Value)] = true
				return ctx.Err()
			})
		}
		workers := []*runningWorker{work(c.Broker(1)), work(c.Broker(2)), work(c.Broker(3))}
		for _, w := range workers {
			w.await(4)
		}
		c.Crash(1)
		c.Restart(1)
		work(c.Broker(1)).await(2)
		c.WaitISR("jobs", 1)
		c.Stop(2)
		mu.Lock()
		require.Less(t, len(finished), len(want), "the faults came too late")
		mu.Unlock()
		awaitCondition(t, "every job", func() bool {
			mu.Lock()
			defer mu.Unlock()
			return len(finished) == len(want)
		})
		assert.True(t, workers[2].running())
	})
}

func TestANewQueueSkipsNoJobAtALeaderThatHasYetToHearOfIt(t *testing.T) {
	cfg := brokertest.Config{Settings: map[string]string{"offsets.topic.num.partitions": "1", "share.coordinator.state.topic.num.partitions": "1"}}
	inCluster(t, cfg, func(t *testing.T, c *brokertest.Cluster) {
		c.MoveController(3)
		c.Seed("t", valued("early")...)
		startWorker(t, c.Broker(2), broker.Queue{Group: "other", Topic: "t"}, succeed).await(1)
		c.MoveLeader("__consumer_offsets", 0, 2)
		c.MoveLeader("__share_group_state", 0, 2)

		c.Cut(1, 3)
		w := startWorker(t, c.Broker(2), queueOn("t"), succeed)
		c.WaitGroup("g", 1)
		time.Sleep(500 * time.Millisecond)
		require.Empty(t, c.Broker(1).Controller().Metadata().GroupSettings("g"))
		c.Heal()
		c.Seed("t", valued("late")...)
		awaitCondition(t, "the late job", func() bool { return slices.Contains(jobValues(w.seen()), "late") })
		time.Sleep(time.Second)
		assert.ElementsMatch(t, []string{"early", "late"}, jobValues(w.seen()))
	})
}
