package broker_test

import (
	"errors"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker"
	"github.com/brokerkit/brokerkit/broker/auth"
	"github.com/brokerkit/brokerkit/broker/brokertest"
	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/controller/local"
	"github.com/brokerkit/brokerkit/wiring"
)

// writeInTransaction begins a transaction, and writes a value to topic t in it.
func writeInTransaction(t *testing.T, producer *kgo.Client, value string) {
	t.Helper()
	require.NoError(t, producer.BeginTransaction())
	require.NoError(t, producer.ProduceSync(t.Context(), &kgo.Record{Topic: "t", Value: []byte(value)}).FirstErr())
}

func takeTransactionalID(t *testing.T, b *broker.Broker, id string) error {
	producer, err := b.Client(kgo.TransactionalID(id))
	require.NoError(t, err)
	defer producer.Close()
	_, _, err = producer.ProducerID(t.Context())
	return err
}

func TestTheFeatureFlagChoosesTheProtocolAndNeitherBacksOff(t *testing.T) {
	for version, epochs := range map[string]int16{"1": 0, "2": 3} {
		t.Run(version, func(t *testing.T) {
			settings := map[string]string{"transaction.version": version, "transaction.state.log.num.partitions": "1"}
			inCluster(t, brokertest.Config{Settings: settings}, func(t *testing.T, c *brokertest.Cluster) {
				producer := c.Client(kgo.TransactionalID("x"), kgo.ProducerLinger(0))
				_, _, err := producer.ProducerID(t.Context())
				require.NoError(t, err)
				c.MoveLeader(wiring.TransactionsTopic, 0, 2) // away from t's leader
				var settled time.Time
				for i, value := range []string{"first", "aborted", "last"} {
					writeInTransaction(t, producer, value)
					require.NoError(t, producer.EndTransaction(t.Context(), kgo.TransactionEndTry(value != "aborted")))
					if i == 0 {
						settled = time.Now() // the client has found its coordinator again
					}
				}
				require.Less(t, time.Since(settled), 20*time.Millisecond, "the fake clock shows a backoff")
				_, epoch, err := producer.ProducerID(t.Context())
				require.NoError(t, err)
				require.Equal(t, epochs, epoch)
				time.Sleep(time.Second)
				require.Equal(t, []string{"first", "last"}, valuesOf(read(t, c.Broker(1))))
			})
		})
	}
}

func TestAnAbandonedTransactionIsAbortedByTheNextCoordinator(t *testing.T) {
	inCluster(t, brokertest.Config{Settings: map[string]string{"transaction.state.log.num.partitions": "1"}}, func(t *testing.T, c *brokertest.Cluster) {
		writeInTransaction(t, c.Client(kgo.TransactionalID("x"), kgo.TransactionTimeout(time.Minute)), "abandoned")
		c.Seed("t", valued("plain")...)
		c.MoveLeader(wiring.TransactionsTopic, 0, 3)
		c.Crash(3)
		next := c.Broker(c.WaitLeader(wiring.TransactionsTopic, 0))
		time.Sleep(time.Second)
		require.NotZero(t, next.Stats().Transactions.OldestOpen)
		require.Empty(t, read(t, c.Broker(1)))

		time.Sleep(time.Minute)
		require.EqualValues(t, 1, next.Stats().Transactions.TimedOut)
		require.Equal(t, []string{"plain"}, valuesOf(read(t, c.Broker(1))))
	})
}

func TestALimitOnTransactionsIsRefusedForGood(t *testing.T) {
	t.Parallel()
	b := start(t, broker.Config{Settings: map[string]string{"transactional.id.max.count": "1", "transaction.state.log.num.partitions": "1"}})
	require.NoError(t, takeTransactionalID(t, b, "first"))
	require.ErrorIs(t, takeTransactionalID(t, b, "second"), kerr.PolicyViolation)
}

func TestAPatternForTransactionalIDsIsBoundedAndMatchesWholeIDs(t *testing.T) {
	t.Parallel()
	b := start(t, broker.Config{Listen: "127.0.0.1:0", Settings: map[string]string{"transaction.state.log.num.partitions": "1"}})
	require.NoError(t, takeTransactionalID(t, b, "ab"))
	const invalid = -1
	for pattern, want := range map[string]int{"": 1, "a": 0, "a|ab": 1, "a|b": 0, "a)|(b": invalid, "(.{0,30}x){30}(y{999}){1}z{999}": invalid} {
		resp, err := ask(t, b, "", &kmsg.ListTransactionsRequest{Version: 2, DurationFilterMillis: -1, TransactionalIDPattern: &pattern})
		require.NoError(t, err)
		listed := resp.(*kmsg.ListTransactionsResponse)
		require.Equal(t, want == invalid, listed.ErrorCode == kerr.InvalidRegularExpression.Code, pattern)
		require.Len(t, listed.TransactionStates, max(want, 0), pattern)
	}
}

func TestTheRightsThatDependOnWhatIsAsked(t *testing.T) {
	t.Parallel()
	b := start(t, broker.Config{
		Listen: "127.0.0.1:0", Security: broker.Security{Authenticator: anyPassword}, Authorizer: auth.ACLs{},
		Settings: map[string]string{"transaction.state.log.num.partitions": "1"},
	})
	grant(t, b, "writer", may(brokerkit.OpWrite, theTopic))
	grant(t, b, "owner", may(brokerkit.OpWrite, theTxnID))
	grant(t, b, "broker", may(brokerkit.OpClusterAction, theCluster))
	for _, c := range []struct {
		allowed string
		req     kmsg.Request
	}{
		{"owner", &kmsg.FindCoordinatorRequest{Version: 3, CoordinatorType: 1, CoordinatorKey: "x"}},
		{"owner", &kmsg.InitProducerIDRequest{Version: 5, TransactionalID: new("x"), TransactionTimeoutMillis: 1000, ProducerID: -1, ProducerEpoch: -1}},
		{"broker", &kmsg.FindCoordinatorRequest{Version: 6, CoordinatorType: 2, CoordinatorKeys: []string{"g"}}},
		{"broker", sampleRequest(kmsg.AddPartitionsToTxn, 4, brokerkit.TopicID{})},
		{"broker", sampleRequest(kmsg.AddPartitionsToTxn, 5, brokerkit.TopicID{})},
	} {
		for _, user := range []string{"writer", "owner", "broker"} {
			resp, err := ask(t, b, user, c.req)
			require.NoError(t, err)
			require.Equal(t, user != c.allowed, refused(resp), "%s: %+v", user, resp)
		}
	}
}

func TestAddPartitionsToTxnAnswersInTheShapeOfItsRequest(t *testing.T) {
	t.Parallel()
	b := start(t, broker.Config{Dir: t.TempDir(), Listen: "127.0.0.1:0"})
	resp, err := ask(t, b, "", &kmsg.AddPartitionsToTxnRequest{Version: 3, TransactionalID: "x", Topics: []kmsg.AddPartitionsToTxnRequestTopic{
		{Topic: "missing", Partitions: []int32{1, 0, 1}}, {Topic: "empty"}, {Topic: wiring.TransactionsTopic, Partitions: []int32{0}},
	}})
	require.NoError(t, err)
	type partitions = []kmsg.AddPartitionsToTxnResponseTopicPartition
	unknown, denied := kerr.UnknownTopicOrPartition.Code, kerr.TopicAuthorizationFailed.Code
	require.Equal(t, []kmsg.AddPartitionsToTxnResponseTopic{
		{Topic: "missing", Partitions: partitions{{Partition: 1, ErrorCode: unknown}, {ErrorCode: unknown}, {Partition: 1, ErrorCode: unknown}}},
		{Topic: "empty"},
		{Topic: wiring.TransactionsTopic, Partitions: partitions{{ErrorCode: denied}}},
	}, resp.(*kmsg.AddPartitionsToTxnResponse).Topics)
}

func TestTransactionsWaitForFormatTwo(t *testing.T) {
	t.Parallel()
	cfg := broker.Config{Dir: t.TempDir(), Listen: "127.0.0.1:0", Settings: map[string]string{"transaction.state.log.num.partitions": "1"}}
	require.NoError(t, start(t, cfg).Close())
	store, err := local.Open(filepath.Join(cfg.Dir, "metadata.db"))
	require.NoError(t, err)
	_, err = store.Commit(t.Context(), controller.Txn{Then: []controller.Write{{Key: "/state/format", Value: []byte("1")}}})
	require.NoError(t, errors.Join(err, store.Close()))

	b := start(t, cfg)
	features := func() []kmsg.ApiVersionsResponseFinalizedFeature {
		resp, err := ask(t, b, "", sampleRequest(kmsg.ApiVersions, 3, brokerkit.TopicID{}))
		require.NoError(t, err)
		return resp.(*kmsg.ApiVersionsResponse).FinalizedFeatures
	}
	for _, f := range features() {
		require.NotContains(t, []string{"transaction.version", "group.version", "share.version"}, f.Name)
	}
	resp, err := ask(t, b, "", &kmsg.FindCoordinatorRequest{Version: 3, CoordinatorType: 1, CoordinatorKey: "x"})
	require.NoError(t, err)
	require.Contains(t, *resp.(*kmsg.FindCoordinatorResponse).ErrorMessage, "brokerkit store format raise STORE 2")
	require.ErrorIs(t, takeTransactionalID(t, b, "x"), kerr.UnsupportedVersion)
	_, created := b.Controller().Metadata().Topic(wiring.TransactionsTopic)
	require.False(t, created)

	require.NoError(t, b.Controller().RaiseFormat(t.Context(), 2))
	require.Eventually(t, func() bool { return b.Controller().Metadata().Format == 2 }, time.Minute, time.Millisecond)
	require.Contains(t, features(), kmsg.ApiVersionsResponseFinalizedFeature{Name: "transaction.version", MinVersionLevel: 2, MaxVersionLevel: 2})
	require.NoError(t, takeTransactionalID(t, b, "x"))
}
