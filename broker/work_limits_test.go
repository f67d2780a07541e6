package broker_test

import (
	"bytes"
	"context"
	"flag"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit/broker"
	"github.com/brokerkit/brokerkit/broker/brokertest"
	"github.com/brokerkit/brokerkit/internal/sharepartitioncore"
)

func TestAJobThatCannotBeDecodedIsLoggedAndEndsAsADeadLetter(t *testing.T) {
	var logged logBuffer
	damage := func(resp kmsg.Response) {
		for _, topic := range resp.(*kmsg.ShareFetchResponse).Topics {
			for i, p := range topic.Partitions {
				topic.Partitions[i].Records = bytes.ReplaceAll(p.Records, []byte("intact"), []byte("broken"))
			}
		}
	}
	cfg := brokertest.Config{Configure: func(cfg *broker.Config) {
		cfg.Logger = logged.logger()
		cfg.Intercept = func(_ context.Context, req broker.Request) broker.Verdict {
			if _, fetches := req.Body.(*kmsg.ShareFetchRequest); fetches {
				return broker.Verdict{Amend: damage}
			}
			return broker.Verdict{}
		}
	}}
	onOneBroker(t, cfg, func(t *testing.T, _ *brokertest.Cluster, b *broker.Broker) {
		produce(t, b, "jobs", valued("intact")...)
		produce(t, b, "jobs", valued("other")...)
		w := startWorker(t, b, broker.Queue{Group: "g", Topic: "jobs", MaxAttempts: 2}, succeed)
		w.await(1)
		letter := awaitLetters(t, b, "jobs.dead", 1)[0]
		assert.Equal(t, "intact", string(letter.Value))
		assert.Contains(t, headerMap(letter)["__dlq.errors.message"], "the job's batch cannot be read")
		assert.Equal(t, []string{"other"}, jobValues(w.seen()))
		assert.Regexp(t, `WARN msg="a job has failed".* offset=0 attempt=2 err="the job's batch cannot be read: .*corrupt`, logged.String())
	})
}

func TestAQueueGoesOnWhenItsStateHasFilledTheCoordinator(t *testing.T) {
	var logged logBuffer
	cfg := smallGroupTopics()
	cfg.Settings["share.coordinator.max.total.bytes"] = "4000"
	cfg.Configure = func(cfg *broker.Config) { cfg.Logger = logged.logger() }
	onOneBroker(t, cfg, func(t *testing.T, _ *brokertest.Cluster, b *broker.Broker) {
		const jobs = 400
		produce(t, b, "other", valued("first")...)
		other := startWorker(t, b, broker.Queue{Group: "other", Topic: "other"}, succeed)
		other.await(1)

		produce(t, b, "t", numberedRecords(jobs)...)
		var mended atomic.Bool
		var done atomic.Int64
		startWorker(t, b, broker.Queue{Group: "g", Topic: "t", Backoff: 5 * time.Second}, func(_ context.Context, m broker.Message) error {
			if m.Offset%2 == 0 && !mended.Load() {
				return errJobFailed
			}
			done.Add(1)
			return nil
		})
		time.Sleep(10 * time.Second)
		require.Contains(t, logged.String(), "the state of share partitions may take 4000 bytes")
		require.Less(t, done.Load(), int64(jobs/2), "the limit holds new jobs back")

		produce(t, b, "other", valued("second")...)
		other.await(2)
		mended.Store(true)
		awaitCondition(t, "every job", func() bool { return done.Load() >= jobs })
	})
}

var fillQueue = flag.Bool("fill-queue", false, "fill a queue's partition to its limit with jobs that back off")

func TestJobsThatBackOffAmongOthersStallNoneAndOutlastTheirLeader(t *testing.T) {
	jobs := int64(36_000)
	if *fillQueue {
		jobs = 2*sharepartitioncore.MaxRuns + 10_000
	}
	var logged logBuffer
	cfg := smallGroupTopics()
	cfg.Configure = func(cfg *broker.Config) {
		cfg.Logger = slog.New(slog.NewTextHandler(&logged, &slog.HandlerOptions{Level: slog.LevelWarn}))
	}
	inCluster(t, cfg, func(t *testing.T, c *brokertest.Cluster) {
		b := c.Broker(2)
		for records := range slices.Chunk(numberedRecords(int(jobs)), 10_000) {
			produce(t, b, "t", records...)
		}
		var done, repeated atomic.Int64
		q := broker.Queue{Group: "g", Topic: "t", Backoff: 30 * time.Second, Concurrency: 2000}
		work := func(ctx context.Context) error {
			return b.Work(ctx, q, func(_ context.Context, m broker.Message) error {
				switch {
				case m.Attempt == 1 && m.Offset%2 == 0:
					return errJobFailed
				case m.Attempt != 2-int(m.Offset%2):
					repeated.Add(1)
				}
				done.Add(1)
				return nil
			})
		}
		ctx, stop := context.WithCancel(t.Context())
		var working sync.WaitGroup
		defer working.Wait()
		defer stop()
		working.Go(func() { assert.ErrorIs(t, work(ctx), context.Canceled) })
		time.Sleep(10 * time.Second)
		require.InDelta(t, min(jobs/2, sharepartitioncore.MaxRuns), done.Load(), 1)
		assert.Equal(t, *fillQueue, strings.Contains(logged.String(), "new jobs wait, since too many"))

		for _, id := range (ids{1, 2}) { // the second move, at least, makes a coordinator replay the state
			c.MoveLeader("__share_group_state", 0, id)
		}
		c.MoveLeader("t", 0, 3)
		awaitCondition(t, "every job", func() bool { return done.Load() >= jobs })
		assert.Zero(t, repeated.Load())
	})
}
