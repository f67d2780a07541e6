package metrics_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker"
	"github.com/brokerkit/brokerkit/broker/auth"
	"github.com/brokerkit/brokerkit/broker/brokertest"
	"github.com/brokerkit/brokerkit/broker/metrics"
)

func get(b *broker.Broker, path string) (status int, body string) {
	w := httptest.NewRecorder()
	metrics.Handler(b).ServeHTTP(w, httptest.NewRequest(http.MethodGet, path, nil))
	return w.Code, w.Body.String()
}

func requireMetrics(t *testing.T, b *broker.Broker, lines ...string) {
	t.Helper()
	status, body := get(b, "/metrics")
	require.Equal(t, http.StatusOK, status, body)
	for _, line := range lines {
		require.Contains(t, body, "\nbrokerkit_"+line+"\n")
	}
}

func TestMetricsFollowACluster(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := brokertest.Start(t, brokertest.Config{Brokers: 3, InMemory: true, Settings: map[string]string{"offsets.topic.num.partitions": "1"}})
		c.MoveController(1)
		c.MoveLeader("__consumer_offsets", 0, 1)
		c.CreateTopic(broker.Topic{Name: "t", Assignment: [][]brokerkit.BrokerID{{1, 2, 3}}})
		c.CreateTopic(broker.Topic{Name: "alone", Assignment: [][]brokerkit.BrokerID{{3}}})
		c.Seed("t", make([]broker.Record, 5)...)
		c.Read("t")
		synctest.Wait() // bytes are counted once sent, which can be after they have arrived
		b := c.Broker(1)
		size := b.Stats().Replicas[1].Size // after that of __consumer_offsets
		requireMetrics(t, b,
			"produced_records_total 5", "fetched_records_total 5", fmt.Sprint("produced_bytes_total ", size), fmt.Sprint("fetched_bytes_total ", size),
			fmt.Sprint("copied_bytes_total ", 3*size), "sendfile_bytes_total 0", fmt.Sprint(`topic_bytes{topic="t"} `, size),
			`request_seconds_count{api="Produce"} 1`, "sync_seconds_count 1", "controller 1", "brokers 3", "under_replicated_partitions 0")
		requireMetrics(t, c.Broker(2), "controller 0", "leader_partitions 0", "replicas 2")

		c.Crash(3)
		c.WaitISR("t", 0, 1, 2)
		c.WaitISR("__consumer_offsets", 0, 1, 2)
		requireMetrics(t, b, "under_replicated_partitions 2", "offline_partitions 1", "isr_shrinks_total 2", "brokers 2")
		c.Restart(3)
		c.WaitISR("t", 0)
		c.WaitISR("__consumer_offsets", 0)
		requireMetrics(t, b, "under_replicated_partitions 0", "offline_partitions 0", "isr_expansions_total 2")

		for _, group := range []string{"g", "evil\n\x1b[2J\xff"} {
			require.NoError(t, kadm.NewClient(c.Client()).CommitAllOffsets(t.Context(), group, kadm.OffsetsList{{Topic: "t", At: 2}}.Offsets()))
		}
		c.MoveLeader("__consumer_offsets", 0, 2)
		requireMetrics(t, c.Broker(2), "group_lag_known 1", `group_lag{group="g",partition="0",topic="t"} 3`,
			`group_lag{group="\"evil\\n\\x1b[2J\\xff\"",partition="0",topic="t"} 3`)
		problems, err := testutil.CollectAndLint(metrics.NewCollector(c.Broker(2)))
		require.NoError(t, err)
		require.Empty(t, problems)
	})
}

func TestMetricsShowTheOldestOpenTransaction(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := brokertest.Start(t, brokertest.Config{InMemory: true})
		c.CreateTopic(broker.Topic{Name: "t"})
		producer := c.Client(kgo.TransactionalID("x"), kgo.TransactionTimeout(time.Minute))
		require.NoError(t, producer.BeginTransaction())
		require.NoError(t, producer.ProduceSync(t.Context(), &kgo.Record{Topic: "t"}).FirstErr())
		time.Sleep(30 * time.Second)
		requireMetrics(t, c.Broker(1), "transactional_ids 1", "open_transactions 1", "oldest_transaction_seconds 30", "oldest_partition_transaction_seconds 30")
		time.Sleep(time.Minute)
		requireMetrics(t, c.Broker(1), "open_transactions 0", "oldest_transaction_seconds 0", "oldest_partition_transaction_seconds 0",
			"transactions_committed_total 0", "transactions_aborted_total 1", "transactions_timed_out_total 1")
	})
}

func TestHealthAndReadiness(t *testing.T) {
	b, err := broker.Start(t.Context(), broker.Config{Dir: t.TempDir()})
	require.NoError(t, err)
	for _, want := range []int{http.StatusOK, http.StatusServiceUnavailable} {
		for _, path := range []string{"/healthz", "/readyz"} {
			status, _ := get(b, path)
			require.Equal(t, want, status, path)
		}
		require.NoError(t, b.Close())
	}
	requireMetrics(t, b, "ready 0")
}

func ExampleNewCollector() {
	c, err := brokertest.Launch(brokertest.Config{})
	if err != nil {
		panic(err)
	}
	defer c.Close()

	registry := prometheus.NewRegistry()
	registry.MustRegister(metrics.NewCollector(c.Broker(1)))
	fmt.Println(testutil.GatherAndCount(registry, "brokerkit_under_replicated_partitions"))
	// Output: 1 <nil>
}

func TestABrokerThatRestrictsItsClientsNamesNothingToStrangers(t *testing.T) {
	b, err := broker.Start(t.Context(), broker.Config{Dir: t.TempDir(), Authorizer: auth.ACLs{}})
	require.NoError(t, err)
	defer b.Close()
	_, err = b.Produce(t.Context(), "private-topic", broker.Record{}, broker.Record{}, broker.Record{})
	require.NoError(t, err)
	client, err := b.Client()
	require.NoError(t, err)
	defer client.Close()
	for group, offset := range map[string]int64{"private-a": 1, "private-b": 2} {
		var offsets kadm.Offsets
		offsets.AddOffset("private-topic", 0, offset, -1)
		require.NoError(t, kadm.NewClient(client).CommitAllOffsets(t.Context(), group, offsets))
	}

	_, body := get(b, "/metrics")
	require.NotContains(t, body, "private")
	require.Contains(t, body, `brokerkit_group_lag{group="",partition="",topic=""} 2`)
	require.Contains(t, body, `brokerkit_topic_bytes{topic=""} `)
	named := httptest.NewRecorder()
	metrics.HandlerWithNames(b).ServeHTTP(named, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	require.Contains(t, named.Body.String(), `brokerkit_group_lag{group="private-b",partition="0",topic="private-topic"} 1`)
}
