package broker_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	saslplain "github.com/twmb/franz-go/pkg/sasl/plain"

	"github.com/brokerkit/brokerkit/broker"
	"github.com/brokerkit/brokerkit/broker/auth"
	"github.com/brokerkit/brokerkit/broker/brokertest"
	"github.com/brokerkit/brokerkit/log/record"
)

func TestAFailingJobBacksOffAndThenBecomesADeadLetter(t *testing.T) {
	onOneBroker(t, brokertest.Config{}, func(t *testing.T, _ *brokertest.Cluster, b *broker.Broker) {
		headers := []record.Header{{Key: "trace", Value: []byte("7")}, {Key: "__dlq.errors.message", Value: []byte("an earlier failure")}}
		produce(t, b, "jobs", broker.Record{Key: []byte("k"), Value: []byte("v"), Headers: headers})
		w := startWorker(t, b, broker.Queue{Group: "mailers", Topic: "jobs", MaxAttempts: 5, Backoff: time.Second, DeadLetter: "jobs.dead"}, failAlways)
		attempts := w.await(5)
		letter := awaitLetters(t, b, "jobs.dead", 1)[0]
		assert.Equal(t, "k v", fmt.Sprintf("%s %s", letter.Key, letter.Value))
		assert.Equal(t, map[string]string{
			"trace": "7", "__dlq.errors.message": "no such mailbox", "__dlq.errors.delivery.count": "5", "__dlq.errors.group": "mailers",
			"__dlq.errors.topic": "jobs", "__dlq.errors.partition": "0", "__dlq.errors.offset": "0",
		}, headerMap(letter))
		assert.Equal(t, headers, attempts[4].Headers)
		for i, want := range []time.Duration{time.Second, 2 * time.Second, 4 * time.Second, 8 * time.Second} {
			waited := attempts[i+1].at.Sub(attempts[i].at)
			assert.GreaterOrEqual(t, waited, want)
			assert.Less(t, waited, want+want/8, "on the fake clock")
		}
		time.Sleep(20 * time.Second)
		assert.Equal(t, []int{1, 2, 3, 4, 5}, attemptNumbers(w.seen()))
		assert.Equal(t, context.Canceled, w.stop())
	})
}

func TestAQueueWithNoLimitGivesUpNoJob(t *testing.T) {
	onOneBroker(t, brokertest.Config{}, func(t *testing.T, _ *brokertest.Cluster, b *broker.Broker) {
		produce(t, b, "t", valued("a")...)
		assert.Equal(t, 30, startWorker(t, b, queueOn("t"), failAlways).await(30)[29].Attempt)
	})
}

func TestMaxAttemptsNeedNotBeWithinKafkasBounds(t *testing.T) {
	onOneBroker(t, brokertest.Config{}, func(t *testing.T, _ *brokertest.Cluster, b *broker.Broker) {
		for _, n := range []int{1, 20} {
			topic := fmt.Sprint("limit", n)
			produce(t, b, topic, valued("a")...)
			w := startWorker(t, b, broker.Queue{Group: topic, Topic: topic, MaxAttempts: n, Backoff: time.Millisecond}, failAlways)
			w.await(n)
			awaitLetters(t, b, topic+".dead", 1)
			assert.Len(t, w.seen(), n)
		}
	})
}

func TestADeadLetterHasTheLargestJobAndABoundedCause(t *testing.T) {
	onOneBroker(t, brokertest.Config{}, func(t *testing.T, c *brokertest.Cluster, b *broker.Broker) {
		const limit = 100_000
		c.CreateTopic(broker.Topic{Name: "jobs", Settings: map[string]string{"max.message.bytes": fmt.Sprint(limit)}})
		c.CreateTopic(broker.Topic{Name: "jobs.dead", Settings: map[string]string{"max.message.bytes": fmt.Sprint(limit)}})
		largest := make([]byte, limit-record.HeaderSize-40)
		_, _ = rand.NewChaCha8([32]byte{}).Read(largest)
		produce(t, b, "jobs", broker.Record{Value: largest})
		produce(t, b, "jobs", valued("panic", "exit")...)
		startWorker(t, b, broker.Queue{Group: "g", Topic: "jobs", MaxAttempts: 1, Concurrency: 1}, func(_ context.Context, m broker.Message) error {
			switch string(m.Value) {
			case "panic":
				panic("out of stamps")
			case "exit":
				runtime.Goexit()
			}
			return errors.New("%s\n\xff" + strings.Repeat("é", 100_000))
		}).await(3)
		letters := awaitLetters(t, b, "jobs.dead", 3)
		assert.Equal(t, largest, letters[0].Value)
		cause := headerMap(letters[0])["__dlq.errors.message"]
		assert.True(t, utf8.ValidString(cause))
		assert.True(t, strings.HasPrefix(cause, "%s\n\uFFFDéé"), cause)
		assert.LessOrEqual(t, len(cause), 2048)
		assert.Contains(t, headerMap(letters[1])["__dlq.errors.message"], "panic in the handler: out of stamps")
		assert.Contains(t, headerMap(letters[2])["__dlq.errors.message"], "Goexit")
	})
}

func TestJobsThatKeepFailingStallNoOther(t *testing.T) {
	for _, backoff := range []time.Duration{time.Hour, time.Millisecond} {
		t.Run(backoff.String(), func(t *testing.T) {
			onOneBroker(t, brokertest.Config{}, func(t *testing.T, c *brokertest.Cluster, b *broker.Broker) {
				const failing = 120
				c.SetGroupSettings("g", map[string]string{"share.partition.max.record.locks": "100"})
				produce(t, b, "jobs", numberedRecords(failing+1)...)
				w := startWorker(t, b, broker.Queue{Group: "g", Topic: "jobs", Backoff: backoff, Concurrency: 1}, func(_ context.Context, m broker.Message) error {
					if m.Offset == failing {
						return broker.ErrStop
					}
					time.Sleep(2 * time.Millisecond)
					return errJobFailed
				})
				awaitCondition(t, "the last job", func() bool { return !w.running() || len(w.seen()) > 2*failing+1 })
				require.ErrorIs(t, w.stop(), broker.ErrStop)
			})
		})
	}
}

func TestASlowJobKeepsItsLockAndHoldsUpNoOther(t *testing.T) {
	onOneBroker(t, brokertest.Config{}, func(t *testing.T, _ *brokertest.Cluster, b *broker.Broker) {
		produce(t, b, "jobs", numberedRecords(20)...)
		var slowErr atomic.Value
		slow := startWorker(t, b, broker.Queue{Group: "g", Topic: "jobs", Concurrency: 2}, func(ctx context.Context, _ broker.Message) error {
			time.Sleep(70 * time.Second)
			slowErr.Store(fmt.Sprint(ctx.Err()))
			return nil
		})
		slow.await(2)
		quick := startWorker(t, b, queueOn("jobs"), succeed)
		time.Sleep(80 * time.Second)
		assert.Equal(t, "<nil>", slowErr.Load())
		assert.Len(t, slow.seen(), 2)
		assert.Len(t, quick.seen(), 18)
		assert.EqualValues(t, 20, b.Stats().Deliveries.Accepted)
	})
}

func TestAQueueReadsWhatIsCommittedFromTheStartAndFollowsNewPartitions(t *testing.T) {
	onOneBroker(t, brokertest.Config{Settings: map[string]string{"transaction.state.log.num.partitions": "1"}}, func(t *testing.T, c *brokertest.Cluster, b *broker.Broker) {
		want := fill(t, b, "t", 2, 100)
		client := c.Client(kgo.TransactionalID("tx"))
		for _, end := range []kgo.TransactionEndTry{kgo.TryAbort, kgo.TryCommit} {
			require.NoError(t, client.BeginTransaction())
			require.NoError(t, client.ProduceSync(t.Context(), &kgo.Record{Topic: "t", Value: fmt.Append(nil, end)}).FirstErr())
			require.NoError(t, client.EndTransaction(t.Context(), end))
		}
		w := startWorker(t, b, queueOn("t"), succeed)
		w.await(len(want) + 1)
		_, err := kadm.NewClient(client).CreatePartitions(t.Context(), 1, "t")
		require.NoError(t, err)
		_, err = b.ProduceTo(t.Context(), "t", 2, valued("late")...)
		require.NoError(t, err)
		assert.ElementsMatch(t, append(want, "true", "late"), jobValues(w.await(len(want)+2)))
	})
}

func TestKafkasShareConsumersAreInTheSameQueue(t *testing.T) {
	onOneBroker(t, brokertest.Config{}, func(t *testing.T, c *brokertest.Cluster, b *broker.Broker) {
		produce(t, b, "jobs", valued("done", "retried")...)
		w := startWorker(t, b, broker.Queue{Group: "g", Topic: "jobs", Backoff: 5 * time.Second}, func(_ context.Context, m broker.Message) error {
			if m.Offset == 0 {
				return nil
			}
			return errJobFailed
		})
		w.await(2)
		group, err := b.Groups().DescribeShareGroup(t.Context(), "g")
		require.NoError(t, err)
		assert.Len(t, group.Members, 1)
		require.ErrorIs(t, w.stop(), context.Canceled)
		group, err = b.Groups().DescribeShareGroup(t.Context(), "g")
		require.NoError(t, err)
		assert.Empty(t, group.Members)
		assert.Zero(t, b.Stats().Deliveries.Expired)

		records := c.Client(kgo.ShareGroup("g"), kgo.ConsumeTopics("jobs")).PollFetches(t.Context()).Records()
		require.Len(t, records, 1)
		assert.Equal(t, "retried", string(records[0].Value))
		assert.EqualValues(t, 2, records[0].DeliveryCount())
	})
}

func TestALargeBatchIsSentToAWorkerOnceAndCompactedOffsetsAreSkipped(t *testing.T) {
	var sent atomic.Int64
	cfg := intercepting(func(req broker.Request) broker.Verdict {
		if _, fetches := req.Body.(*kmsg.ShareFetchRequest); !fetches {
			return broker.Verdict{}
		}
		return broker.Verdict{Amend: func(resp kmsg.Response) {
			for _, topic := range resp.(*kmsg.ShareFetchResponse).Topics {
				if len(topic.Partitions[0].Records) > 0 {
					sent.Add(1)
				}
			}
		}}
	})
	onOneBroker(t, cfg, func(t *testing.T, c *brokertest.Cluster, b *broker.Broker) {
		c.CreateTopic(broker.Topic{Name: "jobs", Settings: map[string]string{"cleanup.policy": "compact"}})
		jobs := numberedRecords(100)
		for i := range jobs {
			jobs[i].Key = jobs[i].Value
			if i%2 == 1 {
				jobs[i].Key = []byte("replaced")
			}
		}
		produce(t, b, "jobs", jobs...)
		c.Compact("jobs")
		want := valuesOf(c.Read("jobs")[0])
		require.Len(t, want, 51)
		w := startWorker(t, b, broker.Queue{Group: "g", Topic: "jobs", Concurrency: 4}, succeed)
		assert.ElementsMatch(t, want, jobValues(w.await(len(want))))
		synctest.Wait()
		assert.EqualValues(t, 1, sent.Load())
		assert.Zero(t, b.Stats().Deliveries.InFlight)
	})
}

func TestAQueueWorksAcrossSecuredBrokers(t *testing.T) {
	cfg := brokertest.Config{Configure: func(cfg *broker.Config) {
		cfg.Security.Authenticator = anyPassword
		cfg.Authorizer = auth.ACLs{}
		cfg.Identity = broker.Identity{SASL: saslplain.Auth{User: "broker", Pass: "any"}.AsMechanism(), Principals: []string{"User:broker"}}
	}}
	inCluster(t, cfg, func(t *testing.T, c *brokertest.Cluster) {
		c.CreateTopic(broker.Topic{Name: "jobs", Assignment: []ids{{1}}, Settings: map[string]string{"max.message.bytes": "3000000"}})
		c.CreateTopic(broker.Topic{Name: "jobs.dead", Assignment: []ids{{3}}})
		b := c.Broker(2)
		large := make([]byte, 2_500_000)
		_, _ = rand.NewChaCha8([32]byte{}).Read(large)
		produce(t, b, "jobs", broker.Record{Value: large})
		startWorker(t, b, broker.Queue{Group: "g", Topic: "jobs", MaxAttempts: 1}, failAlways).await(1)
		letter := awaitLetters(t, b, "jobs.dead", 1)[0]
		assert.True(t, bytes.Equal(large, letter.Value))
		assert.Equal(t, errJobFailed.Error(), headerMap(letter)["__dlq.errors.message"])
	})
}
