package files

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/brokerkit/brokerkit/log"
	"github.com/brokerkit/brokerkit/test/internal/kafka"
	"github.com/brokerkit/brokerkit/test/internal/proc"
	"github.com/brokerkit/brokerkit/test/internal/serve"
)

// A writer is a transactional producer of one topic with one partition.
type writer struct {
	t      *testing.T
	client *kgo.Client
	topic  string
	open   bool
}

func newWriter(t *testing.T, addr, id, topic string) *writer {
	return &writer{t: t, topic: topic, client: newClient(t, addr,
		kgo.TransactionalID(id), kgo.TransactionTimeout(10*time.Minute), kgo.DefaultProduceTopic(topic), kgo.AllowAutoTopicCreation())}
}

// write opens a transaction if none is open, and returns the record's offset.
func (w *writer) write(value string) int64 {
	w.t.Helper()
	if !w.open {
		require.NoError(w.t, w.client.BeginTransaction())
		w.open = true
	}
	rec, err := w.client.ProduceSync(w.t.Context(), kgo.StringRecord(value)).First()
	require.NoError(w.t, err)
	return rec.Offset
}

// end returns once the marker is written.
func (w *writer) end(how kgo.TransactionEndTry) {
	w.t.Helper()
	require.NoError(w.t, w.client.EndTransaction(w.t.Context(), how))
	w.open = false
	id, _, err := w.client.ProducerID(w.t.Context())
	require.NoError(w.t, err)
	require.Eventually(w.t, func() bool {
		done, _ := kadm.NewClient(w.client).ListTransactions(w.t.Context(), []int64{id}, []string{"CompleteCommit", "CompleteAbort"})
		return len(done) == 1
	}, proc.Patience, 5*time.Millisecond)
}

// interleave has two producers write the offsets below, and leaves a transaction of the first open.
//
//	0 A   1 B   2 A commits   3 A   4 B   5 B aborts   6 B   7 A   8 A aborts   9 B commits   10 A   11 B   12 B commits
func interleave(t *testing.T, addr, topic string) (a, b *writer) {
	a, b = newWriter(t, addr, "A", topic), newWriter(t, addr, "B", topic)
	a.write("committed")
	b.write("aborted")
	a.end(kgo.TryCommit)
	a.write("aborted")
	b.write("aborted")
	b.end(kgo.TryAbort)
	b.write("committed")
	a.write("aborted")
	a.end(kgo.TryAbort)
	b.end(kgo.TryCommit)
	a.write("open")
	require.EqualValues(t, 11, b.write("behind an open one"))
	b.end(kgo.TryCommit)
	return a, b
}

// matches returns what a pattern's groups match, joined by spaces, at each place.
func matches(text, pattern string) (found []string) {
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		found = append(found, strings.Join(match[1:], " "))
	}
	return found
}

func TestKafkaReadsOurTransactions(t *testing.T) {
	broker := serve.Start(t, serve.Config{Settings: map[string]string{"transaction.state.log.num.partitions": "1"}})
	a, b := interleave(t, broker.Addr, "orders")
	idA, _, err := a.client.ProducerID(t.Context())
	require.NoError(t, err)
	idB, _, err := b.client.ProducerID(t.Context())
	require.NoError(t, err)
	broker.Stop()

	out, complaints := dump(t, glob(t, broker.PartitionDir("orders", 0), "*.log", "*.txnindex", "*.snapshot"), "--print-data-log")
	require.Empty(t, complaints)
	require.NotContains(t, out, "isvalid: false")
	require.Equal(t, []string{"2 COMMIT 0", "5 ABORT 0", "8 ABORT 0", "9 COMMIT 0", "12 COMMIT 0"},
		matches(out, `\| offset: (\d+) .* endTxnMarker: (\w+) coordinatorEpoch: (\d+)`))
	require.Equal(t, []string{fmt.Sprint(idB, " 1 5 3"), fmt.Sprint(idA, " 3 8 6")},
		matches(out, `version: 0 producerId: (\d+) firstOffset: (\d+) lastOffset: (\d+) lastStableOffset: (\d+)`))
	require.Regexp(t, fmt.Sprintf(`producerId: %d producerEpoch: 2 coordinatorEpoch: 0 currentTxnFirstOffset: OptionalLong\[10\]`, idA), out)
	require.Regexp(t, fmt.Sprintf(`producerId: %d producerEpoch: 3 coordinatorEpoch: 0 currentTxnFirstOffset: OptionalLong.empty`, idB), out)

	out, complaints = dump(t, glob(t, broker.PartitionDir("__transaction_state", 0), "*.log"), "--transaction-log-decoder")
	require.Empty(t, complaints)
	// A Complete record is written only if the id's next record is slow to come, so those are passed over.
	states := func(id string, producer int64) []string {
		return matches(out, fmt.Sprintf(`"transactionalId":%q.*"producerId":%d,"producerEpoch":(\d+),"transactionTimeoutMs":600000,`+
			`"transactionStatus":"(Empty|Ongoing|Prepare\w+)","transactionPartitions":(?:null|\[\{"topic":"(\w+)","partitionIds":\[0\]\}\])`, id, producer))
	}
	require.Equal(t, []string{"0 Empty ", "0 Ongoing orders", "1 PrepareCommit orders", "1 Ongoing orders", "2 PrepareAbort orders", "2 Ongoing orders"}, states("A", idA))
	require.Equal(t, []string{
		"0 Empty ", "0 Ongoing orders", "1 PrepareAbort orders", "1 Ongoing orders", "2 PrepareCommit orders", "2 Ongoing orders", "3 PrepareCommit orders",
	}, states("B", idB))
}

// fillInterleaved gives Kafka a topic with aborted records and an open transaction, whose start
// it has moved into the first aborted transaction.
func fillInterleaved(t *testing.T, k *kafka.Broker) {
	a, _ := interleave(t, k.Addr, "interleaved")
	var start kadm.Offsets
	start.AddOffset("interleaved", 0, 3, -1)
	deleted, err := kadm.NewClient(a.client).DeleteRecords(t.Context(), start)
	require.NoError(t, err)
	require.NoError(t, deleted.Error())
	require.Eventually(t, func() bool {
		text, _ := os.ReadFile(filepath.Join(k.LogDir, "log-start-offset-checkpoint"))
		return strings.Contains(string(text), "\ninterleaved 0 3\n")
	}, proc.Patience, 50*time.Millisecond)
}

// requireOnlyCommitted opens the files of fillInterleaved's topic.
func requireOnlyCommitted(t *testing.T, dir string, opts log.Options) {
	t.Helper()
	l, err := log.Open(dir, opts)
	require.NoError(t, err)
	require.EqualValues(t, 3, l.StartOffset())
	require.EqualValues(t, 13, l.EndOffset())
	recs := readAll(t, l)
	require.Len(t, recs, 1)
	require.EqualValues(t, 6, recs[0].Offset)
	require.NoError(t, l.Close())
}

// requireSameTxnIndex removes the indexes of aborted transactions that Kafka wrote, and requires
// package log to write the same bytes.
func requireSameTxnIndex(t *testing.T, dir string) {
	t.Helper()
	kafkas := map[string][]byte{}
	for _, name := range glob(t, dir, "*.txnindex") {
		data, err := os.ReadFile(name)
		require.NoError(t, err)
		kafkas[name] = data
		require.NoError(t, os.Remove(name))
	}
	l, err := log.Open(dir, log.Options{})
	require.NoError(t, err)
	readAll(t, l)
	require.NoError(t, l.Close())
	for name, data := range kafkas {
		rebuilt, err := os.ReadFile(name)
		require.NoError(t, err)
		require.Equal(t, data, rebuilt, "%s, as we rebuilt it", name)
	}
}
