package clients

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/brokerkit/brokerkit/test/internal/proc"
	"github.com/brokerkit/brokerkit/test/internal/serve"
)

// lastValue ends what a reader waits for.
const lastValue = "last"

// input is a topic of one partition, with a record for each offset that is committed.
const (
	input        = "input"
	inputRecords = 5
)

// A txnSite is where one client works. name serves as its topic, group and transactional id.
type txnSite struct{ addr, name string }

// A txnProducer is one instance of a transactional producer. Starting it fences the one before.
type txnProducer interface {
	begin() error
	// send writes a value to each partition, and waits until they are acknowledged.
	send(value string) error
	// sendOffset commits an offset of the input in the transaction.
	sendOffset(offset int64) error
	commit() error
	abort() error
}

// A txnClient is a client library.
type txnClient interface {
	start(t *testing.T, at txnSite) txnProducer
	// readCommitted returns one partition's values, through lastValue.
	readCommitted(t *testing.T, at txnSite, partition int32) []string
}

// Java and franz-go choose their protocol by the broker's transaction.version. The others
// know only the older one.
func TestTransactionsCommitAbortAndFence(t *testing.T) {
	t.Parallel()
	brokers := map[string]*serve.Broker{
		"default":               serve.Start(t, serve.Config{}),
		"transaction.version=1": serve.Start(t, serve.Config{Settings: map[string]string{"transaction.version": "1"}}),
	}
	libraries := map[string]txnClient{
		"franz-go": franzClient{}, "sarama": saramaClient{}, "librdkafka": startLibrdkafka(t), "java": startJava(t),
	}
	for settings, b := range brokers {
		filler := newFranz(t, b.Addr, kgo.DefaultProduceTopic(input), kgo.AllowAutoTopicCreation())
		for range inputRecords {
			require.NoError(t, filler.ProduceSync(patient(t), kgo.StringRecord("v")).FirstErr())
		}
		for name, library := range libraries {
			t.Run(settings+"/"+name, func(t *testing.T) {
				at, admin := txnSite{b.Addr, name}, kadm.NewClient(filler)
				_, err := admin.CreateTopic(patient(t), partitions, 1, nil, at.name)
				require.NoError(t, err)

				runTransactions(t, library, at, admin)
				for p := range int32(partitions) {
					require.Equal(t, []string{"first", "second", lastValue}, library.readCommitted(t, at, p))
					require.Equal(t, []string{"first", "aborted", "second", "fenced", lastValue}, readValues(t, at, p, kgo.ReadUncommitted()))
				}
				raisesEpochs := settings == "default" && (name == "java" || name == "franz-go")
				require.Equal(t, raisesEpochs, lastMarkerRaisedTheEpoch(t, at), "whether it spoke KIP-890")
			})
		}
	}
}

func runTransactions(t *testing.T, library txnClient, at txnSite, admin *kadm.Client) {
	open := func(p txnProducer, value string, offset int64) {
		t.Helper()
		require.NoError(t, p.begin())
		require.NoError(t, p.send(value))
		require.NoError(t, p.sendOffset(offset))
	}
	requireOffset := func(want int64) {
		t.Helper()
		require.EventuallyWithT(t, func(c *assert.CollectT) {
			offsets, err := admin.FetchOffsets(kadm.RequireStable(t.Context()), at.name)
			require.NoError(c, err)
			got, _ := offsets.Lookup(input, 0)
			require.Equal(c, want, got.At)
		}, proc.Patience, 10*time.Millisecond)
	}

	old := library.start(t, at)
	open(old, "first", 1)
	require.NoError(t, old.commit())
	requireOffset(1)
	open(old, "aborted", 2)
	require.NoError(t, old.abort())
	requireOffset(1)
	open(old, "second", 3)
	require.NoError(t, old.commit())

	open(old, "fenced", 4)
	successor := library.start(t, at)
	err := old.commit()
	require.Error(t, err)
	require.Regexp(t, `(?i)fenced|newer producer|old epoch`, err.Error())
	requireOffset(3)
	open(successor, lastValue, 5)
	require.NoError(t, successor.commit())
	requireOffset(5)
}

// readRecords returns one partition's records, until done has accepted them.
func readRecords(t *testing.T, at txnSite, partition int32, done func([]*kgo.Record) bool, opts ...kgo.Opt) (recs []*kgo.Record) {
	t.Helper()
	cl := newFranz(t, at.addr, append(opts, kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{at.name: {partition: kgo.NewOffset().AtStart()}}))...)
	defer cl.Close()
	for ctx := patient(t); !done(recs); {
		fetches := cl.PollFetches(ctx)
		require.NoError(t, fetches.Err())
		recs = append(recs, fetches.Records()...)
	}
	return recs
}

func isLast(r *kgo.Record) bool { return string(r.Value) == lastValue }

func readValues(t *testing.T, at txnSite, partition int32, isolation kgo.IsolationLevel) (values []string) {
	t.Helper()
	hasLast := func(recs []*kgo.Record) bool { return slices.ContainsFunc(recs, isLast) }
	for _, r := range readRecords(t, at, partition, hasLast, kgo.FetchIsolationLevel(isolation)) {
		values = append(values, string(r.Value))
	}
	return values
}

func lastMarkerRaisedTheEpoch(t *testing.T, at txnSite) bool {
	t.Helper()
	hasMarker := func(recs []*kgo.Record) bool { return len(recs) > 1 && isLast(recs[len(recs)-2]) }
	recs := readRecords(t, at, 0, hasMarker, kgo.KeepControlRecords())
	return recs[len(recs)-1].ProducerEpoch > recs[len(recs)-2].ProducerEpoch
}
