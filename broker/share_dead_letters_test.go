package broker_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker"
	"github.com/brokerkit/brokerkit/broker/auth"
	"github.com/brokerkit/brokerkit/broker/brokertest"
	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/wiring"
)

var withDeadLetters = map[string]string{
	"errors.deadletterqueue.topic.name": "dlq.t", "errors.deadletterqueue.copy.record.enable": "true", "share.delivery.count.limit": "2",
}

// deadLetters returns each as its value and then its headers' values.
func (q *queue) deadLetters() (letters []string) {
	time.Sleep(10 * time.Second)
	for _, r := range q.Read("dlq.t")[0] {
		text := string(r.Value)
		for _, h := range r.Headers {
			text += fmt.Sprintf("|%s", h.Value)
		}
		letters = append(letters, text)
	}
	return letters
}

func TestDeadLettersOutlastTheirTopicsOutageAndTheirLeader(t *testing.T) {
	withQueue(t, brokertest.Config{}, func(t *testing.T, q *queue) {
		q.CreateTopic(broker.Topic{Name: "dlq.t", Assignment: []ids{{3, 2}}, Settings: map[string]string{
			"errors.deadletterqueue.group.enable": "true",
		}})
		q.set(withDeadLetters)
		q.Seed("t", valued("rejected", "released", "also rejected", "accepted")...)
		w := q.worker(1)
		require.Equal(t, "0-3×1", w.fetch(10))
		q.Stop(2)
		q.WaitISR("dlq.t", 0, 3)
		w.ack(0, 3, wiring.AckReject, wiring.AckRelease, wiring.AckReject, wiring.AckAccept)
		require.Equal(t, "1-1×2", w.fetch(10))
		w.ack(1, 1, wiring.AckRelease)
		require.Empty(t, q.deadLetters())
		assert.Zero(t, q.startOffset())

		q.Crash(1)
		q.Restart(2)
		q.WaitISR("dlq.t", 0)
		q.WaitISR("t", 0, 2, 3)
		leader := q.WaitLeader("t", 0)
		assert.Empty(t, q.worker(leader).fetch(10))
		assert.Equal(t, []string{
			"rejected|t|0|0|g|1|Offset rejected by client.",
			"released|t|0|1|g|2|Offset delivery count exceeded the threshold.",
			"also rejected|t|0|2|g|1|Offset rejected by client.",
		}, q.deadLetters())
		assert.EqualValues(t, 4, q.startOffset())
		assert.EqualValues(t, 3, q.stats(leader).DeadLetters)
	})
}

func TestDeadLettersWaitUntilTheirTopicCanTakeThem(t *testing.T) {
	withQueue(t, brokertest.Config{}, func(t *testing.T, q *queue) {
		q.set(withDeadLetters)
		large := strings.Repeat("x", 5000)
		q.Seed("t", broker.Record{Key: []byte("a"), Value: []byte("first")}, broker.Record{Value: []byte("keyless")}, broker.Record{Key: []byte("b"), Value: []byte(large)})
		w := q.worker(1)
		require.Equal(t, "0-2×1", w.fetch(10))
		w.ack(0, 2, wiring.AckReject)
		time.Sleep(5 * time.Second)
		assert.Zero(t, q.startOffset(), "it is missing")
		q.CreateTopic(broker.Topic{Name: "dlq.t", Settings: map[string]string{"cleanup.policy": "compact", "max.message.bytes": "100"}})
		assert.Empty(t, q.deadLetters(), "it is not marked as one")
		setTopicSetting(t, q.Broker(1), "dlq.t", "errors.deadletterqueue.group.enable", "true")
		assert.Empty(t, q.deadLetters(), "they are too large")

		setTopicSetting(t, q.Broker(1), "dlq.t", "max.message.bytes", "600")
		want := []string{"first|t|0|0|g|1|Offset rejected by client.", large + "|t|0|2|g|1|Offset rejected by client."}
		assert.Equal(t, want, q.deadLetters(), "one fits once it is compressed, and the one with no key holds up no other")
		assert.EqualValues(t, 1, q.startOffset())
		setTopicSetting(t, q.Broker(1), "dlq.t", "cleanup.policy", "delete")
		assert.Equal(t, append(want, "keyless|t|0|1|g|1|Offset rejected by client."), q.deadLetters())
		assert.EqualValues(t, 3, q.startOffset())
		assert.Zero(t, q.stats(1).DeadLettersDropped)
	})
}

func TestWaitingDeadLettersAreDroppedWhenTheGroupNoLongerWantsThem(t *testing.T) {
	withQueue(t, brokertest.Config{}, func(t *testing.T, q *queue) {
		q.set(withDeadLetters)
		q.seed(1)
		w := q.worker(1)
		require.Equal(t, "0-0×1", w.fetch(10))
		w.ack(0, 0, wiring.AckReject)
		q.set(map[string]string{"errors.deadletterqueue.topic.name": ""})
		time.Sleep(5 * time.Second)
		assert.EqualValues(t, 1, q.stats(1).DeadLettersDropped)
		assert.EqualValues(t, 1, q.startOffset())
	})
}

func setTopicSetting(t *testing.T, b *broker.Broker, topic, name, value string) {
	t.Helper()
	change := controller.SettingsChange{Topic: topic, Edits: []controller.Edit{{Name: name, Value: value}}}
	results, err := b.Controller().AlterSettings(t.Context(), []controller.SettingsChange{change}, controller.AdminOptions{})
	require.NoError(t, err)
	require.NoError(t, results[0])
}

func TestADeadLetterTopicIsCreatedIfThatIsAllowed(t *testing.T) {
	withQueue(t, brokertest.Config{Settings: map[string]string{"errors.deadletterqueue.auto.create.topics.enable": "true"}}, func(t *testing.T, q *queue) {
		q.set(map[string]string{"errors.deadletterqueue.topic.name": "dlq.t"})
		q.seed(1)
		w := q.worker(1)
		require.Equal(t, "0-0×1", w.fetch(10))
		w.ack(0, 0, wiring.AckReject)
		assert.Equal(t, []string{"|t|0|0|g|1|Offset rejected by client."}, q.deadLetters())
	})
}

func TestScatteredDeadLettersEachHaveTheirOwnRecord(t *testing.T) {
	withQueue(t, brokertest.Config{}, func(t *testing.T, q *queue) {
		q.CreateTopic(broker.Topic{Name: "dlq.t", Settings: map[string]string{"errors.deadletterqueue.group.enable": "true"}})
		q.set(withDeadLetters)
		const n = 6000
		q.seed(n)
		types := slices.Repeat([]int8{wiring.AckAccept}, n)
		var want []string
		for offset := range n {
			if offset%2 == 0 && offset < 4000 || offset%700 == 0 {
				types[offset] = wiring.AckReject
				want = append(want, fmt.Sprintf("%d|t|0|%[1]d|g|1|Offset rejected by client.", offset))
			}
		}
		w := q.worker(1)
		require.Equal(t, "0-5999×1", w.fetch(n))
		w.ack(0, n-1, types...)
		assert.Equal(t, want, q.deadLetters())
	})
}

func TestNamingADeadLetterTopicNeedsTheRightToWriteToIt(t *testing.T) {
	t.Parallel()
	authorizer := auth.AuthorizerFunc(func(_ context.Context, action auth.Action) bool {
		return action.Resource == theGroup || action.Resource.Name == "dlq.new" ||
			action.Operation == brokerkit.OpWrite && action.Resource.Name != "dlq.theirs"
	})
	b := start(t, broker.Config{
		Listen: "127.0.0.1:0", Authorizer: authorizer, Settings: map[string]string{"errors.deadletterqueue.auto.create.topics.enable": "true"},
	})
	for _, name := range []string{"dlq.mine", "dlq.theirs"} {
		require.NoError(t, b.CreateTopic(t.Context(), broker.Topic{Name: name}))
	}
	client, err := kgo.NewClient(kgo.SeedBrokers(b.Addr()))
	require.NoError(t, err)
	defer client.Close()
	const setting, group = "errors.deadletterqueue.topic.name", kmsg.ConfigResourceTypeGroupConfig
	padded := " dlq.theirs "
	for name, want := range map[string]error{
		"dlq.mine": nil, "dlq.new": nil, "": nil,
		"dlq.theirs": kerr.TopicAuthorizationFailed, padded: kerr.TopicAuthorizationFailed, "dlq.missing": kerr.TopicAuthorizationFailed,
	} {
		edited, err := (&kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{{
			ResourceType: group, ResourceName: "g", Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: setting, Value: &name}},
		}}}).RequestWith(t.Context(), client)
		require.NoError(t, err)
		assert.Equal(t, want, kerr.ErrorForCode(edited.Resources[0].ErrorCode), name)
		replaced, err := (&kmsg.AlterConfigsRequest{Resources: []kmsg.AlterConfigsRequestResource{{
			ResourceType: group, ResourceName: "g", Configs: []kmsg.AlterConfigsRequestResourceConfig{{Name: setting, Value: &name}},
		}}}).RequestWith(t.Context(), client)
		require.NoError(t, err)
		assert.Equal(t, want, kerr.ErrorForCode(replaced.Resources[0].ErrorCode), name)
	}
}

func TestCopyingRecordsToDeadLettersNeedsTheRightToReadThem(t *testing.T) {
	t.Parallel()
	var mayReadAll atomic.Bool
	authorizer := auth.AuthorizerFunc(func(_ context.Context, action auth.Action) bool {
		return action.Resource == theGroup || action.Operation == brokerkit.OpWrite || action.Operation == brokerkit.OpRead && mayReadAll.Load()
	})
	b := start(t, broker.Config{Listen: "127.0.0.1:0", Authorizer: authorizer})
	client, err := kgo.NewClient(kgo.SeedBrokers(b.Addr()))
	require.NoError(t, err)
	defer client.Close()
	set := func(name, value string) error {
		resp, err := (&kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{{
			ResourceType: kmsg.ConfigResourceTypeGroupConfig, ResourceName: "g", Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: name, Value: &value}},
		}}}).RequestWith(t.Context(), client)
		require.NoError(t, err)
		return kerr.ErrorForCode(resp.Resources[0].ErrorCode)
	}
	const name, copies = "errors.deadletterqueue.topic.name", "errors.deadletterqueue.copy.record.enable"
	require.NoError(t, set(name, "dlq.a"))
	require.ErrorIs(t, set(name, "jobs.dead"), kerr.InvalidConfig)
	require.ErrorIs(t, set("queue.enable", "true"), kerr.ClusterAuthorizationFailed)
	require.ErrorIs(t, set(copies, " TRUE"), kerr.TopicAuthorizationFailed)
	mayReadAll.Store(true)
	require.NoError(t, set(copies, "true"))
	mayReadAll.Store(false)
	require.ErrorIs(t, set(name, "dlq.b"), kerr.TopicAuthorizationFailed)
	require.NoError(t, set("share.delivery.count.limit", "3"))
	require.NoError(t, set(copies, "false"))
	require.NoError(t, b.SetGroupSettings(t.Context(), "g", map[string]string{"queue.enable": "true"}))
	require.ErrorIs(t, set(name, "jobs.dead"), kerr.ClusterAuthorizationFailed)
}
