package broker_test

import (
	"context"
	"math"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker"
	"github.com/brokerkit/brokerkit/broker/brokertest"
)

var oneAttempt = broker.Queue{Group: "g", Topic: "t", MaxAttempts: 1}

// smallGroupTopics makes a cluster cheap to start.
func smallGroupTopics() brokertest.Config {
	return brokertest.Config{Settings: map[string]string{"offsets.topic.num.partitions": "1", "share.coordinator.state.topic.num.partitions": "1"}}
}

// awaitAttemptsStored lets the leader store a last attempt, which it does after it has sent the job.
func awaitAttemptsStored() { time.Sleep(time.Second) }

func TestALostLockCostsNoLastAttempt(t *testing.T) {
	for name, faults := range map[string][]func(*brokertest.Cluster){
		"elections": {
			func(c *brokertest.Cluster) { c.MoveLeader("t", 0, 3) },
			func(c *brokertest.Cluster) { c.MoveLeader("t", 0, 2) },
			func(c *brokertest.Cluster) { c.MoveLeader("t", 0, 1) },
		},
		"the leader shuts down": {func(c *brokertest.Cluster) { c.Stop(1) }},
		"the leader crashes":    {func(c *brokertest.Cluster) { c.Crash(1) }},
		"the leader is cut off": {func(c *brokertest.Cluster) { c.Isolate(1) }},
		"the connection breaks": {func(c *brokertest.Cluster) {
			c.Cut(1, 2)
			time.Sleep(15 * time.Second) // longer than a request may take, and shorter than a lock
			c.Mend(1, 2)
		}},
	} {
		t.Run(name, func(t *testing.T) {
			inCluster(t, smallGroupTopics(), func(t *testing.T, c *brokertest.Cluster) {
				const jobs = 3
				c.Seed("t", numberedRecords(jobs)...)
				finish := make(chan struct{})
				w := startWorker(t, c.Broker(2), oneAttempt, func(ctx context.Context, _ broker.Message) error {
					select {
					case <-finish:
						return nil
					case <-ctx.Done():
						return context.Cause(ctx)
					}
				})
				w.await(jobs)
				for i, fault := range faults {
					awaitAttemptsStored()
					fault(c)
					w.await(jobs * (i + 2))
				}
				close(finish)
				c.WaitCommitted("g", "t", 0, jobs)
				assert.Equal(t, slices.Repeat([]int{1}, len(w.seen())), attemptNumbers(w.seen()))
				c.Heal()
				assert.Empty(t, c.Read("t.dead")[0])
			})
		})
	}
}

func TestARollingRestartMakesNoDeadLetterOfAJobThatIgnoresItsContext(t *testing.T) {
	inCluster(t, smallGroupTopics(), func(t *testing.T, c *brokertest.Cluster) {
		c.Seed("t", valued("a")...)
		finish := make(chan struct{})
		defer close(finish)
		for _, id := range (ids{1, 2, 3}) {
			startWorker(t, c.Broker(id), oneAttempt, func(context.Context, broker.Message) error {
				<-finish
				return nil
			}).await(1)
			awaitAttemptsStored()
			c.Restart(id)
			c.WaitISR("t", 0, 1, 2, 3)
			c.WaitISR("__share_group_state", 0, 1, 2, 3)
		}
		assert.Equal(t, 1, startWorker(t, c.Broker(1), oneAttempt, succeed).await(1)[0].Attempt)
		assert.Empty(t, c.Read("t.dead")[0])
	})
}

func TestTheOutcomeOfALastAttemptReachesTheNextLeader(t *testing.T) {
	var losing atomic.Bool
	var lost atomic.Int64
	cfg := intercepting(func(req broker.Request) broker.Verdict {
		fetch, fetches := req.Body.(*kmsg.ShareFetchRequest)
		if !fetches || !losing.Load() {
			return broker.Verdict{}
		}
		if fetch.ShareSessionEpoch > 0 && fetch.MaxWaitMillis == 0 {
			lost.Add(1)
		}
		return broker.Verdict{Disconnect: true}
	})
	cfg.Settings = smallGroupTopics().Settings
	inCluster(t, cfg, func(t *testing.T, c *brokertest.Cluster) {
		c.Seed("t", valued("succeeds", "fails")...)
		queue := oneAttempt
		queue.Concurrency = 1
		finish := make(chan struct{})
		w := startWorker(t, c.Broker(2), queue, func(_ context.Context, m broker.Message) error {
			<-finish
			return []error{nil, errJobFailed}[m.Offset]
		})
		for i, leader := range (ids{3, 1}) {
			w.await(i + 1)
			awaitAttemptsStored()
			losing.Store(true)
			finish <- struct{}{}
			awaitCondition(t, "an outcome to be lost", func() bool { return lost.Load() > int64(i) })
			c.MoveLeader("t", 0, leader)
			losing.Store(false)
			c.WaitCommitted("g", "t", 0, int64(i+1))
		}
		letters := c.Read("t.dead")[0]
		require.Equal(t, []string{"fails"}, valuesOf(letters))
		assert.Equal(t, errJobFailed.Error(), headerMap(letters[0])["__dlq.errors.message"])
		assert.Len(t, w.seen(), 2)
	})
}

func TestAJobThatKillsItsWorkerBecomesADeadLetter(t *testing.T) {
	for name, victim := range map[string]brokerkit.BrokerID{"with its leader": 1, "away from its leader": 2} {
		t.Run(name, func(t *testing.T) {
			inCluster(t, smallGroupTopics(), func(t *testing.T, c *brokertest.Cluster) {
				c.Seed("t", valued("kills")...)
				startWorker(t, c.Broker(victim), oneAttempt, untilCancelled).await(1)
				awaitAttemptsStored()
				c.Crash(victim)
				w := startWorker(t, c.Broker(3), oneAttempt, succeed)
				assert.Equal(t, "kills", string(awaitLetters(t, c.Broker(3), "t.dead", 1)[0].Value))
				assert.Empty(t, w.seen())
			})
		})
	}
}

// losingDeliveries loses the answers to the first n requests that ask for jobs.
func losingDeliveries(n int64) (_ brokertest.Config, lost *atomic.Int64) {
	lost = new(atomic.Int64)
	cfg := intercepting(func(req broker.Request) broker.Verdict {
		fetch, fetches := req.Body.(*kmsg.ShareFetchRequest)
		if !fetches || fetch.MaxRecords == 0 || fetch.MaxWaitMillis > 0 || lost.Load() >= n {
			return broker.Verdict{}
		}
		lost.Add(1)
		return broker.Verdict{LoseResponse: true}
	})
	cfg.Settings = smallGroupTopics().Settings
	return cfg, lost
}

func TestAnAnswerThatIsLostCostsNoLastAttempt(t *testing.T) {
	cfg, lost := losingDeliveries(2)
	onOneBroker(t, cfg, func(t *testing.T, c *brokertest.Cluster, b *broker.Broker) {
		produce(t, b, "t", valued("a", "b", "c")...)
		w := startWorker(t, b, oneAttempt, succeed)
		c.WaitCommitted("g", "t", 0, 3)
		assert.EqualValues(t, 2, lost.Load())
		assert.Equal(t, []int{1, 1, 1}, attemptNumbers(w.seen()))
		assert.Empty(t, c.Read("t.dead")[0])
	})
}

func TestAJobThatNeverReachesItsWorkerBecomesADeadLetter(t *testing.T) {
	cfg, _ := losingDeliveries(math.MaxInt64)
	onOneBroker(t, cfg, func(t *testing.T, c *brokertest.Cluster, b *broker.Broker) {
		produce(t, b, "t", valued("a")...)
		w := startWorker(t, b, oneAttempt, succeed)
		time.Sleep(time.Minute) // longer than the refunds and a lock take
		assert.Equal(t, []string{"a"}, valuesOf(c.Read("t.dead")[0]))
		assert.Empty(t, w.seen())
	})
}

func TestALastAttemptThatEndsDuringAFailingRequestIsNotMadeAgain(t *testing.T) {
	inCluster(t, smallGroupTopics(), func(t *testing.T, c *brokertest.Cluster) {
		c.Seed("t", valued("a", "b")...)
		finish := make(chan struct{}, 2)
		w := startWorker(t, c.Broker(2), oneAttempt, func(context.Context, broker.Message) error {
			<-finish
			return nil
		})
		w.await(2)
		awaitAttemptsStored()
		c.Cut(1, 2)
		finish <- struct{}{}
		time.Sleep(time.Second) // its acknowledgement is now waiting for an answer
		close(finish)
		time.Sleep(15 * time.Second) // longer than a request may take, and shorter than a lock
		c.Mend(1, 2)
		c.WaitCommitted("g", "t", 0, 2)
		assert.Equal(t, []string{"a", "b"}, slices.Sorted(slices.Values(jobValues(w.seen()))))
		assert.Empty(t, c.Read("t.dead")[0])
	})
}
