package broker_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/brokerkit/brokerkit/broker"
	"github.com/brokerkit/brokerkit/broker/brokertest"
	"github.com/brokerkit/brokerkit/controller"
)

func TestWorkRefusesAQueueByWhatIsWrongWithIt(t *testing.T) {
	onOneBroker(t, brokertest.Config{}, func(t *testing.T, c *brokertest.Cluster, b *broker.Broker) {
		c.CreateTopic(broker.Topic{Name: "compacted", Settings: map[string]string{"cleanup.policy": "compact"}})
		c.CreateTopic(broker.Topic{Name: "closed", Settings: map[string]string{"errors.deadletterqueue.group.enable": "false"}})
		c.SetGroupSettings("dirty", map[string]string{"share.isolation.level": "read_uncommitted"})
		c.SetGroupSettings("hasty", map[string]string{"share.renew.acknowledge.enable": "false"})
		c.SetGroupSettings("named", map[string]string{"errors.deadletterqueue.topic.name": "dlq.theirs"})
		produce(t, b, "t", valued("a")...)
		startWorker(t, b, broker.Queue{Group: "g", Topic: "t", MaxAttempts: 3, Backoff: time.Second, DeadLetter: "dead"}, succeed).await(1)
		before := b.GroupSettings("g")
		for want, q := range map[string]broker.Queue{
			"Queue.Group is empty":    {Topic: "t"},
			"Queue.Topic: ":           {Group: "g"},
			"the broker's own topics": {Group: "g", Topic: "__consumer_offsets"},
			"Queue.DeadLetter: ":      {Group: "new", Topic: "t", DeadLetter: "a/b"},
			"are both":                {Group: "new", Topic: "t", DeadLetter: "t"},
			"Queue.MaxAttempts is -1": {Group: "new", Topic: "t", MaxAttempts: -1},
			"Queue.Backoff is 25h":    {Group: "new", Topic: "t", Backoff: 25 * time.Hour},
			"Queue.MaxBackoff is 1s":  {Group: "new", Topic: "t", Backoff: time.Minute, MaxBackoff: time.Second},
			"Queue.Concurrency is -1": {Group: "new", Topic: "t", Concurrency: -1},
			"cleanup.policy=compact":  {Group: "new", Topic: "t", DeadLetter: "compacted"},
			"group.enable=false":      {Group: "new", Topic: "t", DeadLetter: "closed"},
			"share.isolation.level":   {Group: "dirty", Topic: "t"},
			"share.renew.acknowledge": {Group: "hasty", Topic: "t"},
			"name it in Queue.Dead":   {Group: "named", Topic: "t"},

			`Queue.MaxAttempts needs share.delivery.count.limit=4, but the group has "3"`: {Group: "g", Topic: "t", MaxAttempts: 4},
			"Queue.Backoff needs queue.backoff.ms=2000":                                   {Group: "g", Topic: "t", Backoff: 2 * time.Second},
			"Queue.DeadLetter needs errors.deadletterqueue.topic.name=other":              {Group: "g", Topic: "t", DeadLetter: "other"},
		} {
			err := b.Work(t.Context(), q, succeed)
			require.ErrorIs(t, err, controller.ErrInvalidSetting, want)
			require.ErrorContains(t, err, want)
		}
		require.ErrorContains(t, b.Work(t.Context(), queueOn("t"), nil), "the handler is nil")
		assert.Equal(t, before, b.GroupSettings("g"))
		assert.Empty(t, b.GroupSettings("new"))
		_, created := b.Controller().Metadata().Topic("other")
		assert.False(t, created)

		agreeing := startWorker(t, b, queueOn("t"), succeed)
		time.Sleep(time.Second)
		assert.True(t, agreeing.running(), "zero means what the group has")
		_, err := b.Controller().DeleteTopics(t.Context(), []controller.TopicRef{{Name: "t"}})
		require.NoError(t, err)
		require.ErrorIs(t, agreeing.result(), controller.ErrUnknownTopic)
	})
}

func TestWorkRefusesAConsumerGroup(t *testing.T) {
	onOneBroker(t, brokertest.Config{}, func(t *testing.T, c *brokertest.Cluster, b *broker.Broker) {
		startConsumer(t, b, broker.Consumer{Group: "g", Topics: []string{"t"}}, nil)
		c.WaitGroup("g", 1)
		require.ErrorIs(t, b.Work(t.Context(), queueOn("t"), succeed), kerr.GroupIDNotFound)
	})
}

func TestOfWorkersThatRaceToMakeAQueueOneDecidesItsSettings(t *testing.T) {
	inCluster(t, brokertest.Config{}, func(t *testing.T, c *brokertest.Cluster) {
		var workers []*runningWorker
		for _, id := range (ids{1, 2, 3}) {
			q := broker.Queue{Group: "g", Topic: "jobs", MaxAttempts: int(id), Backoff: time.Duration(id) * time.Millisecond}
			workers = append(workers, startWorker(t, c.Broker(id), q, succeed))
		}
		time.Sleep(2 * time.Second)
		stored := c.Broker(1).GroupSettings("g")
		assert.Equal(t, stored["queue.backoff.ms"], stored["share.delivery.count.limit"])
		for i, w := range workers {
			if stored["share.delivery.count.limit"] == []string{"1", "2", "3"}[i] {
				assert.True(t, w.running())
			} else {
				require.ErrorContains(t, w.stop(), "Queue.MaxAttempts needs")
			}
		}
	})
}

func TestARunningQueueFollowsItsSettingsAndMakesItsDeadLetterTopicAgain(t *testing.T) {
	onOneBroker(t, brokertest.Config{}, func(t *testing.T, c *brokertest.Cluster, b *broker.Broker) {
		produce(t, b, "jobs", valued("first")...)
		w := startWorker(t, b, broker.Queue{Group: "g", Topic: "jobs", MaxAttempts: 1}, failAlways)
		w.await(1)
		awaitLetters(t, b, "jobs.dead", 1)
		_, err := b.Controller().DeleteTopics(t.Context(), []controller.TopicRef{{Name: "jobs.dead"}})
		require.NoError(t, err)
		c.SetGroupSettings("g", map[string]string{"share.delivery.count.limit": "2"})
		produce(t, b, "jobs", valued("second")...)
		assert.Equal(t, []int{1, 1, 2}, attemptNumbers(w.await(3)))
		assert.Equal(t, []string{"second"}, valuesOf(awaitLetters(t, b, "jobs.dead", 1)))
	})
}
