package broker_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker"
	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/log"
	"github.com/brokerkit/brokerkit/log/record"
)

// From format 2, crashed.zip is a cluster's directories as they were while it ran. So some of its records
// are in the write-ahead log, and it has everything that needs format 2.

var (
	goldenUser = brokerkit.SCRAMCredential{
		User: "alice", Mechanism: "SCRAM-SHA-256", Iterations: 4096,
		Salt: []byte("salt"), StoredKey: []byte("a stored key of thirty-two bytes"), ServerKey: []byte("a server key of thirty-two bytes"),
	}
	goldenSubnet = brokerkit.ACL{Principal: "User:alice", Host: "192.0.2.0/24", Operation: brokerkit.OpDescribe, Resource: theCluster}
	goldenClient = brokerkit.QuotaEntity{User: "alice", ClientID: "reports/daily"}
	goldenQuotas = brokerkit.Quotas{brokerkit.ProducerByteRate: 1_000_000, brokerkit.RequestPercentage: 12.5}
	goldenQueue  = broker.Queue{Group: "mailers", Topic: "jobs", MaxAttempts: 3, Backoff: time.Second, DeadLetter: "jobs.dead", Concurrency: 1}
	goldenImport = brokerkit.ImportState{Source: "elsewhere", Run: 1, Owner: "owner", LeaderEpoch: 9, MaxProducerID: 50_000}
)

// goldenRetired is the id of a broker that has been retired.
const goldenRetired = 4

// fillCrashed fills the site, and copies it while it runs.
func (s *goldenSite) fillCrashed(to string) {
	s.start()
	s.fillRetirement()
	s.fillAccess()
	s.fillImport()
	s.fillTable()
	s.fillQueue()
	s.fillTransactions()
	s.settle()
	synctest.Wait()
	require.NoError(s.t, os.CopyFS(to, os.DirFS(s.dir)))
	s.stop()
	for i := range s.n { // only the first batch was synced in the segment, so a power cut may lose the rest
		segment := filepath.Join(to, fmt.Sprint(i+1), "payments-0", fmt.Sprintf("%020d.log", 0))
		data, err := os.ReadFile(segment)
		require.NoError(s.t, err)
		require.NoError(s.t, os.Truncate(segment, int64(record.Batch(data).Size())))
	}
}

func (s *goldenSite) requireDone(errs []error, err error) {
	s.t.Helper()
	require.NoError(s.t, errors.Join(append(errs, err)...))
}

func (s *goldenSite) fillRetirement() {
	const addr = "b4.invalid:9092"
	b := start(s.t, broker.Config{ID: goldenRetired, Advertise: addr, Store: s.stores[0], Listener: s.listen(addr), Dial: s.dial})
	require.NoError(s.t, b.Ready(s.patient()))
	require.NoError(s.t, s.node().RetireBroker(s.patient(), goldenRetired, controller.RetireOptions{}))
	require.NoError(s.t, b.Shutdown(s.patient()))
}

func (s *goldenSite) fillAccess() {
	ctx := s.patient()
	s.requireDone(s.node().SetSCRAMCredentials(ctx, []brokerkit.SCRAMCredential{goldenUser}))
	s.requireDone(s.node().AddACLs(ctx, []brokerkit.ACL{goldenSubnet}))
	s.requireDone(s.node().AlterQuotas(ctx, []controller.QuotaChange{{Entity: goldenClient, Set: goldenQuotas}}, controller.AdminOptions{}))
}

func (s *goldenSite) fillImport() {
	topic, err := s.node().EnsureTopic(s.patient(), controller.TopicSpec{Name: "imported"})
	require.NoError(s.t, err)
	s.requireDone(s.node().AlterImports(s.patient(), []brokerkit.ImportChange{{TopicID: topic.ID, State: goldenImport}}))
}

func (s *goldenSite) fillTable() {
	ctx := s.patient()
	users, err := s.brokers[0].Table(ctx, "users")
	require.NoError(s.t, err)
	first, err := users.PutIf(ctx, []byte("alice"), []byte("1"), -1)
	require.NoError(s.t, err)
	_, err = users.PutIf(ctx, []byte("alice"), []byte("2"), first)
	require.NoError(s.t, err)
	_, err = users.Put(ctx, []byte("bob"), []byte("1"))
	require.NoError(s.t, err)
	_, err = users.Delete(ctx, []byte("bob"))
	require.NoError(s.t, err)
}

// work runs the queue until handle, which is given each job's value and attempt, calls stop.
func (s *goldenSite) work(handle func(job string, attempt int, stop func()) error) {
	ctx, stop := context.WithCancel(s.patient())
	defer stop()
	err := s.brokers[0].Work(ctx, goldenQueue, func(_ context.Context, m broker.Message) error {
		return handle(string(m.Value), m.Attempt, stop)
	})
	require.ErrorIs(s.t, context.Cause(ctx), context.Canceled, "Work returned %v", err)
}

// fillQueue leaves one job done, one dead, and one that has failed once.
func (s *goldenSite) fillQueue() {
	produce(s.t, s.brokers[0], "jobs", valued("done", "dead")...)
	s.work(func(job string, attempt int, stop func()) error {
		if job == "done" {
			return nil
		}
		if attempt == goldenQueue.MaxAttempts {
			time.AfterFunc(time.Second, stop)
		}
		return errors.New("no such address")
	})
	produce(s.t, s.brokers[0], "jobs", valued("unfinished")...)
	s.work(func(_ string, _ int, stop func()) error {
		time.AfterFunc(goldenQueue.Backoff/2, stop)
		return errors.New("not yet")
	})
}

// fillTransactions leaves one committed, one aborted and one open, and a member of a consumer group.
func (s *goldenSite) fillTransactions() {
	ctx := s.patient()
	require.NoError(s.t, s.brokers[0].CreateTopic(ctx, broker.Topic{Name: "payments"}))
	producer, err := s.brokers[0].Client(kgo.TransactionalID("payer"), kgo.DefaultProduceTopic("payments"))
	require.NoError(s.t, err)
	s.t.Cleanup(producer.Close)
	for _, value := range []string{"committed", "aborted", "open"} {
		require.NoError(s.t, producer.BeginTransaction())
		require.NoError(s.t, producer.ProduceSync(ctx, kgo.StringRecord(value)).FirstErr())
		if value != "open" {
			require.NoError(s.t, producer.EndTransaction(ctx, value == "committed"))
		}
	}
	produce(s.t, s.brokers[0], "payments", valued("plain")...)

	member, err := s.brokers[0].Client(kgo.ConsumerGroup("ledger"), kgo.ConsumeTopics("payments"), kgo.ServerSideBalancer(), kgo.DisableAutoCommit())
	require.NoError(s.t, err)
	s.t.Cleanup(member.Close)
	polled := member.PollRecords(ctx, 1)
	require.NoError(s.t, polled.Err())
	require.NoError(s.t, member.CommitRecords(ctx, polled.Records()...))
}

func (s *goldenSite) checkCrashed() {
	t := s.t
	_, err := log.Open(filepath.Join(s.dirOf(0), "payments-0"), log.Options{ReadOnly: true})
	require.ErrorIs(t, err, log.ErrNeedsRecovery, "some records are only in the write-ahead log")
	s.start()
	s.checkConsumerGroup()

	m := s.node().Metadata()
	require.Equal(t, []brokerkit.BrokerID{goldenRetired}, m.Retired)
	require.Equal(t, []brokerkit.SCRAMCredential{goldenUser}, m.SCRAMCredentials())
	require.Equal(t, []brokerkit.ACL{goldenSubnet}, m.ACLs())
	require.Equal(t, goldenQuotas, m.Quotas(goldenClient))
	require.Equal(t, "jobs.dead", m.GroupSettings("mailers")["errors.deadletterqueue.topic.name"])
	_, err = s.brokers[0].Produce(s.patient(), "imported", valued("too soon")...)
	require.ErrorIs(t, err, broker.ErrNotWritten)

	s.checkTable()
	s.checkQueue()
	s.await("the open transaction to time out", func() bool { return len(s.values("payments")) > 1 })
	require.Equal(t, []string{"committed", "plain"}, s.values("payments"))
}

func (s *goldenSite) values(topic string) (values []string) {
	for r, err := range s.brokers[0].Records(s.patient(), topic, 0, broker.Earliest) {
		require.NoError(s.t, err)
		values = append(values, string(r.Value))
	}
	return values
}

func (s *goldenSite) checkConsumerGroup() {
	offset, err := s.brokers[0].CommittedOffset(s.patient(), "ledger", "payments", 0)
	require.NoError(s.t, err)
	require.EqualValues(s.t, 1, offset)
	group, err := s.coordinator("ledger").DescribeConsumerGroup(s.patient(), "ledger")
	require.NoError(s.t, err)
	require.Len(s.t, group.Members, 1)
}

func (s *goldenSite) checkTable() {
	users, err := s.brokers[0].Table(s.patient(), "users")
	require.NoError(s.t, err)
	alice, err := users.Get(s.patient(), []byte("alice"))
	require.NoError(s.t, err)
	require.Equal(s.t, "2", string(alice.Value))
	_, err = users.Get(s.patient(), []byte("bob"))
	require.ErrorIs(s.t, err, broker.ErrNotFound)
	_, err = users.PutIf(s.patient(), []byte("alice"), []byte("3"), alice.Offset)
	require.NoError(s.t, err)
}

func (s *goldenSite) checkQueue() {
	require.Equal(s.t, []string{"dead"}, s.values("jobs.dead"))
	var first string
	var firstAttempt int
	s.work(func(job string, attempt int, stop func()) error {
		first, firstAttempt = job, attempt
		stop()
		return nil
	})
	require.Equal(s.t, "unfinished", first)
	require.Equal(s.t, 2, firstAttempt)
}

// goldenKeyed is enough records for a key index to be saved. Each of its keys has two.
const goldenKeyed = 1000

func goldenKey(offset int) []byte { return fmt.Append(nil, "key", offset%(goldenKeyed/2)) }

func fillGoldenKeys(t *testing.T, dir string) {
	l, err := log.Open(dir, log.Options{IndexKeys: true})
	require.NoError(t, err)
	for offset := range goldenKeyed {
		_, err := l.Append(log.Record{Key: goldenKey(offset), Value: make([]byte, 1200)})
		require.NoError(t, err)
	}
	_, err = l.Last(goldenKey(0))
	require.NoError(t, err)
	require.NoError(t, l.Close())
}

func checkGoldenKeys(t *testing.T, dir string) {
	runs, err := filepath.Glob(filepath.Join(dir, "key-index.*"))
	require.NoError(t, err)
	require.NotEmpty(t, runs)
	l, err := log.Open(dir, log.Options{IndexKeys: true})
	require.NoError(t, err)
	defer l.Close()
	for offset := goldenKeyed / 2; offset < goldenKeyed; offset++ {
		last, err := l.Last(goldenKey(offset))
		require.NoError(t, err)
		require.EqualValues(t, offset, last.Offset)
	}
	_, err = l.Last([]byte("absent"))
	require.ErrorIs(t, err, log.ErrNotFound)
}
