package broker_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker"
	"github.com/brokerkit/brokerkit/broker/auth"
	"github.com/brokerkit/brokerkit/broker/brokertest"
	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/controller/local"
	"github.com/brokerkit/brokerkit/coordinator"
	"github.com/brokerkit/brokerkit/internal/testing/testcert"
	"github.com/brokerkit/brokerkit/log/record"
)

// toBoth writes a value to the topics t and u in one transaction.
func toBoth(ctx context.Context, b *broker.Broker, value string) error {
	return b.Transact(ctx, func(tx *broker.Tx) error {
		return errors.Join(tx.Produce("t", valued(value)...), tx.Produce("u", valued(value)...))
	})
}

// overflow gives a transaction more than it buffers, so that it is open in t when overflow returns.
func overflow(tx *broker.Tx) error {
	return tx.Produce("t", slices.Repeat(valued(strings.Repeat("x", 900<<10)), 5)...)
}

// endOf returns the high watermark of t, which counts aborted records and markers too.
func endOf(t *testing.T, c *brokertest.Cluster) int64 {
	ends, err := kadm.NewClient(c.Client()).ListEndOffsets(t.Context(), "t")
	require.NoError(t, err)
	return ends["t"][0].Offset
}

// A commitFault gives a verdict to the commits of Transact, which brokertest's own faults spare.
type commitFault struct {
	verdict atomic.Pointer[func() broker.Verdict]
	hits    atomic.Int32
}

func (f *commitFault) set(verdict func() broker.Verdict) { f.verdict.Store(&verdict) }

func (f *commitFault) configure(cfg *broker.Config) {
	cfg.Intercept = func(_ context.Context, req broker.Request) broker.Verdict {
		verdict := f.verdict.Load()
		if _, ends := req.Body.(*kmsg.EndTxnRequest); !ends || req.ClientID != broker.ClientID || verdict == nil {
			return broker.Verdict{}
		}
		f.hits.Add(1)
		return (*verdict)()
	}
}

func TestTransactWorksOnEveryBrokerAndIsReadAtOnce(t *testing.T) {
	inCluster(t, brokertest.Config{}, func(t *testing.T, c *brokertest.Cluster) {
		var want []string
		for _, id := range (ids{1, 2, 3, 1}) {
			want = append(want, fmt.Sprint("through ", id))
			require.NoError(t, toBoth(t.Context(), c.Broker(id), want[len(want)-1]))
			require.Equal(t, want, valuesOf(read(t, c.Broker(id))))
			require.Equal(t, want, valuesOf(c.Read("u")[0]))
		}
		require.NoError(t, c.Broker(1).Transact(t.Context(), func(*broker.Tx) error { return nil }))
	})
}

func TestATransactionCopiesItsRecordsAndPlacesThemByKey(t *testing.T) {
	inCluster(t, brokertest.Config{}, func(t *testing.T, c *brokertest.Cluster) {
		c.CreateTopic(broker.Topic{Name: "keyed", Partitions: 6, Settings: map[string]string{"max.message.bytes": "300"}})
		want := make([][]string, 6)
		require.NoError(t, c.Broker(2).Transact(t.Context(), func(tx *broker.Tx) error {
			var reused []byte
			for i := range 200 {
				reused = fmt.Append(reused[:0], i)
				partition := record.Partition(reused, 6)
				want[partition] = append(want[partition], string(reused))
				if err := tx.Produce("keyed", broker.Record{Key: reused, Value: reused}); err != nil {
					return err
				}
			}
			return nil
		}))
		for partition, records := range c.Read("keyed") {
			require.Equal(t, want[partition], valuesOf(records))
		}
	})
}

func TestAnErrorOrAPanicAborts(t *testing.T) {
	inCluster(t, brokertest.Config{}, func(t *testing.T, c *brokertest.Cluster) {
		b, failure := c.Broker(2), errors.New("changed my mind")
		small := func(tx *broker.Tx) error { return tx.Produce("t", valued("aborted")...) }
		for _, write := range []func(*broker.Tx) error{small, overflow} {
			var leaked *broker.Tx
			transact := func(then func() error) error {
				return b.Transact(t.Context(), func(tx *broker.Tx) error {
					leaked = tx
					assert.NoError(t, write(tx))
					return then()
				})
			}
			require.Same(t, failure, transact(func() error { return failure }))
			require.PanicsWithValue(t, "boom", func() { _ = transact(func() error { panic("boom") }) })
			var exiting sync.WaitGroup
			exiting.Go(func() { _ = transact(func() error { runtime.Goexit(); return nil }) })
			exiting.Wait()
			require.ErrorContains(t, leaked.Produce("t", valued("late")...), "has ended")
		}
		require.EqualValues(t, 3*(5+1), endOf(t, c), "only the large ones are written, and each has its marker")
		produce(t, b, "t", valued("after")...)
		require.Equal(t, []string{"after"}, valuesOf(read(t, b)))

		require.NoError(t, b.Transact(t.Context(), func(tx *broker.Tx) error { return errors.Join(overflow(tx), overflow(tx), small(tx)) }))
		require.Len(t, read(t, b), 1+5+5+1)
	})
}

func TestAFailureThatIsIgnoredStillAborts(t *testing.T) {
	inCluster(t, brokertest.Config{}, func(t *testing.T, c *brokertest.Cluster) {
		c.CreateTopic(broker.Topic{Name: "compacted", Settings: map[string]string{"cleanup.policy": "compact"}})
		for want, fail := range map[error]func(*broker.Tx) error{
			kerr.MessageTooLarge:       func(tx *broker.Tx) error { return tx.Produce("t", valued(strings.Repeat("x", 2<<20))...) },
			kerr.InvalidTopicException: func(tx *broker.Tx) error { return tx.Produce("__consumer_offsets", valued("v")...) },
			kerr.InvalidRecord:         func(tx *broker.Tx) error { return tx.Produce("compacted", valued("no key")...) },
			kerr.InvalidGroupID:        func(tx *broker.Tx) error { return tx.CommitOffset(coordinator.Standalone(""), "t", 0, 1) },
			controller.ErrUnknownTopic: func(tx *broker.Tx) error { return tx.CommitOffset(coordinator.Standalone("g"), "t", 1, 1) },
		} {
			err := c.Broker(1).Transact(t.Context(), func(tx *broker.Tx) error {
				_ = tx.Produce("t", valued("aborted")...)
				_ = fail(tx)
				return nil
			})
			require.ErrorIs(t, err, want)
			require.ErrorIs(t, err, broker.ErrNotWritten)
		}
		require.NoError(t, toBoth(t.Context(), c.Broker(1), "after"))
		require.Equal(t, []string{"after"}, valuesOf(read(t, c.Broker(1))))
	})
}

func TestTheOutcomeIsUnknownOnlyIfNoAnswerEverComes(t *testing.T) {
	var fault commitFault
	inCluster(t, brokertest.Config{Configure: fault.configure}, func(t *testing.T, c *brokertest.Cluster) {
		b := c.Broker(1)
		fault.set(func() broker.Verdict { return broker.Verdict{LoseResponse: fault.hits.Load() <= 3} })
		require.NoError(t, toBoth(t.Context(), b, "answered in the end"))
		require.Greater(t, fault.hits.Load(), int32(3))

		for value, verdict := range map[string]broker.Verdict{"unanswered": {LoseResponse: true}, "unheard": {Disconnect: true}} {
			fault.set(func() broker.Verdict { return verdict })
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			err := toBoth(ctx, b, value)
			cancel()
			require.ErrorIs(t, err, broker.ErrOutcomeUnknown)
			require.ErrorIs(t, err, context.DeadlineExceeded)
			require.NotErrorIs(t, err, broker.ErrNotWritten)
			synctest.Wait()
		}
		fault.verdict.Store(nil)
		require.NoError(t, toBoth(t.Context(), b, "after"))
		for _, topic := range []string{"t", "u"} {
			require.Equal(t, []string{"answered in the end", "unanswered", "after"}, valuesOf(c.Read(topic)[0]))
		}
	})
}

func TestAContextThatEndsBeforeTheCommitAborts(t *testing.T) {
	inCluster(t, brokertest.Config{}, func(t *testing.T, c *brokertest.Cluster) {
		ctx, cancel := context.WithCancel(t.Context())
		err := c.Broker(1).Transact(ctx, func(tx *broker.Tx) error {
			defer cancel()
			return overflow(tx)
		})
		require.ErrorIs(t, err, context.Canceled)
		require.ErrorIs(t, err, broker.ErrNotWritten)
		time.Sleep(time.Second) // far less than the timeout
		produce(t, c.Broker(1), "t", valued("after")...)
		require.Equal(t, []string{"after"}, valuesOf(read(t, c.Broker(1))))

		stopped := c.Broker(1)
		c.Stop(1)
		require.ErrorIs(t, toBoth(t.Context(), stopped, "v"), broker.ErrClosed)
	})
}

func TestATransactionThatTheCoordinatorGaveUpIsWrittenAgain(t *testing.T) {
	var fault commitFault
	settings := map[string]string{"transactional.id.expiration.ms": "60000", "transaction.max.timeout.ms": "3000"}
	inCluster(t, brokertest.Config{Configure: fault.configure, Settings: settings}, func(t *testing.T, c *brokertest.Cluster) {
		fault.set(func() broker.Verdict {
			if fault.hits.Load() == 1 {
				time.Sleep(5 * time.Second)
			}
			return broker.Verdict{}
		})
		require.NoError(t, toBoth(t.Context(), c.Broker(1), "timed out once"))
		require.EqualValues(t, 4, endOf(t, c), "the record twice, and two markers")

		time.Sleep(2 * time.Minute)
		listed, err := kadm.NewClient(c.Client()).ListTransactions(t.Context(), nil, nil)
		require.NoError(t, err)
		require.Empty(t, listed)
		require.NoError(t, toBoth(t.Context(), c.Broker(1), "under an expired id"))
		require.Equal(t, []string{"timed out once", "under an expired id"}, valuesOf(read(t, c.Broker(1))))

		fault.set(func() broker.Verdict { time.Sleep(5 * time.Second); return broker.Verdict{} })
		err = toBoth(t.Context(), c.Broker(1), "always too slow")
		require.ErrorIs(t, err, broker.ErrNotWritten)
		require.ErrorContains(t, err, "aborted it 3 times, as it does when writing takes over 3s")
	})
}

func TestATransactionThatCannotBeWrittenStopsHoldingReadersBack(t *testing.T) {
	inCluster(t, brokertest.Config{}, func(t *testing.T, c *brokertest.Cluster) {
		c.CreateTopic(broker.Topic{Name: "u", Assignment: []ids{{1, 3}}})
		require.NoError(t, toBoth(t.Context(), c.Broker(2), "before"))
		c.Stop(3) // u is then below min.insync.replicas
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		b, outcome := c.Broker(2), make(chan error, 1)
		go func() { outcome <- toBoth(ctx, b, "delayed") }()
		time.Sleep(time.Second)
		produce(t, b, "t", valued("plain")...)
		require.Equal(t, []string{"before"}, valuesOf(read(t, b)))
		time.Sleep(15 * time.Second)
		require.Equal(t, []string{"before", "plain"}, valuesOf(read(t, b)))

		c.Restart(3)
		require.NoError(t, <-outcome)
		require.Equal(t, []string{"before", "plain", "delayed"}, valuesOf(read(t, b)))
		require.Equal(t, []string{"before", "delayed"}, valuesOf(c.Read("u")[0]))
	})
}

func TestConcurrentTransactionsReuseABoundedSetOfIDs(t *testing.T) {
	var fault commitFault
	inCluster(t, brokertest.Config{Configure: fault.configure}, func(t *testing.T, c *brokertest.Cluster) {
		fault.set(func() broker.Verdict { time.Sleep(time.Second); return broker.Verdict{} }) // so that they overlap
		var want []string
		burst := func(name string, through ...brokerkit.BrokerID) {
			var all sync.WaitGroup
			for _, id := range through {
				for i := range 40 {
					value, b := fmt.Sprint(name, id, "-", i), c.Broker(id)
					want = append(want, value)
					all.Go(func() { assert.NoError(t, toBoth(t.Context(), b, value)) })
				}
			}
			all.Wait()
		}
		burst("before", 1, 2)
		c.Restart(1)
		burst("after", 1)

		require.ElementsMatch(t, want, valuesOf(c.Read("t")[0]))
		require.ElementsMatch(t, want, valuesOf(c.Read("u")[0]))
		require.EqualValues(t, 2*len(want), endOf(t, c), "none was fenced and written again")
		listed, err := kadm.NewClient(c.Client()).ListTransactions(t.Context(), nil, nil)
		require.NoError(t, err)
		require.Len(t, listed, 2*32)
	})
}

func TestARestartAbortsWhatTheBrokerLeftOpen(t *testing.T) {
	inCluster(t, brokertest.Config{}, func(t *testing.T, c *brokertest.Cluster) {
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Minute) // which is then the transaction's timeout too
		defer cancel()
		err := c.Broker(3).Transact(ctx, func(tx *broker.Tx) error {
			defer c.Crash(3)
			return overflow(tx)
		})
		require.ErrorIs(t, err, broker.ErrNotWritten)
		produce(t, c.Broker(1), "t", valued("after")...)
		require.Empty(t, read(t, c.Broker(1)), "the transaction is still open")

		c.Restart(3)
		time.Sleep(5 * time.Second)
		require.Equal(t, []string{"after"}, valuesOf(read(t, c.Broker(1))))
	})
}

func TestShutdownLetsAnOpenTransactionEnd(t *testing.T) {
	var fault commitFault
	inCluster(t, brokertest.Config{Configure: fault.configure}, func(t *testing.T, c *brokertest.Cluster) {
		fault.set(func() broker.Verdict { time.Sleep(500 * time.Millisecond); return broker.Verdict{} })
		b, outcome := c.Broker(2), make(chan error, 1)
		go func() { outcome <- toBoth(t.Context(), b, "v") }()
		for fault.hits.Load() == 0 {
			time.Sleep(time.Millisecond)
		}
		c.Stop(2)
		require.NoError(t, <-outcome)
		require.Equal(t, []string{"v"}, valuesOf(c.Read("t")[0]))
	})
}

func TestTransactionsCarryOnThroughFailovers(t *testing.T) {
	var fault commitFault
	inCluster(t, brokertest.Config{Configure: fault.configure}, func(t *testing.T, c *brokertest.Cluster) {
		c.CreateTopic(broker.Topic{Name: "u", Assignment: []ids{{2, 3, 1}}})
		var calls sync.WaitGroup
		var mu sync.Mutex
		committed, unknown := map[string]bool{}, map[string]bool{}
		for round, victim := range (ids{1, 2, 3, 1}) {
			// The crash comes at one commit, while the other brokers' transactions are at any step.
			crash := make(chan struct{})
			var commits atomic.Int32
			fault.set(func() broker.Verdict {
				if commits.Add(1) == int32(3+round) {
					close(crash)
				}
				time.Sleep(time.Millisecond)
				return broker.Verdict{}
			})
			for _, id := range (ids{1, 2, 3}) {
				b := c.Broker(id)
				calls.Go(func() {
					for i := range 10 {
						value := fmt.Sprint(round, "-", id, "-", i)
						err := toBoth(t.Context(), b, value)
						assert.True(t, err == nil || id == victim, "%s: %v", value, err)
						mu.Lock()
						committed[value] = err == nil
						unknown[value] = errors.Is(err, broker.ErrOutcomeUnknown)
						mu.Unlock()
					}
				})
			}
			<-crash
			c.Crash(victim)
			calls.Wait()
			c.Restart(victim)
			time.Sleep(time.Minute)
		}

		got := valuesOf(c.Read("t")[0])
		require.ElementsMatch(t, got, valuesOf(c.Read("u")[0]))
		times := map[string]int{}
		for _, value := range got {
			times[value]++
		}
		failures := 0
		for value, ok := range committed {
			if !ok {
				failures++
			}
			require.True(t, ok && times[value] == 1 || !ok && times[value] == 0 || unknown[value] && times[value] == 1, "%s is there %d times", value, times[value])
		}
		require.Positive(t, failures, "no crash interrupted a transaction")
	})
}

func TestOffsetsAreCommittedWithTheirTransaction(t *testing.T) {
	inCluster(t, brokertest.Config{}, func(t *testing.T, c *brokertest.Cluster) {
		offsetAt := func(id brokerkit.BrokerID) int64 {
			offset, err := c.Broker(id).CommittedOffset(t.Context(), "g", "t", 0)
			assert.NoError(t, err)
			return offset
		}
		require.Equal(t, broker.Earliest, offsetAt(1))
		for _, outcome := range []error{nil, errors.New("abort")} {
			found := make(chan int64, 1)
			err := c.Broker(2).Transact(t.Context(), func(tx *broker.Tx) error {
				offset := int64(7)
				if outcome != nil {
					offset = 9
				}
				alone := coordinator.Standalone("g")
				require.NoError(t, errors.Join(tx.CommitOffset(alone, "t", 0, 1), tx.CommitOffset(alone, "t", 0, offset), overflow(tx)))
				go func() { found <- offsetAt(3) }()
				time.Sleep(time.Second)
				require.Empty(t, found, "a reader waits for the transaction")
				return outcome
			})
			require.Equal(t, outcome, err)
			require.EqualValues(t, 7, <-found)
		}
		_, err := c.Broker(1).CommittedOffset(t.Context(), "g", "missing", 0)
		require.ErrorIs(t, err, controller.ErrUnknownTopic)
	})
}

func TestAMemberThatHasLostItsPlaceCannotCommit(t *testing.T) {
	inCluster(t, brokertest.Config{}, func(t *testing.T, c *brokertest.Cluster) {
		consumer := c.Client(kgo.ConsumerGroup("g"), kgo.ConsumeTopics("t"), kgo.DisableAutoCommit())
		group := c.WaitGroup("g", 1)
		who := coordinator.Membership{Group: "g", MemberID: group.Members[0].ID, Generation: group.Generation}
		transact := func(value string, offset int64) error {
			return c.Broker(1).Transact(t.Context(), func(tx *broker.Tx) error {
				return errors.Join(tx.Produce("u", valued(value)...), tx.CommitOffset(who, "t", 0, offset))
			})
		}
		require.NoError(t, transact("as a member", 1))
		consumer.LeaveGroup()
		err := transact("as a stranger", 2)
		require.ErrorIs(t, err, kerr.UnknownMemberID)
		require.ErrorIs(t, err, broker.ErrNotWritten)

		require.Equal(t, []string{"as a member"}, valuesOf(c.Read("u")[0]))
		offset, err := c.Broker(2).CommittedOffset(t.Context(), "g", "t", 0)
		require.NoError(t, err)
		require.EqualValues(t, 1, offset)
	})
}

func TestTransactNamesTheCommandThatRaisesTheFormat(t *testing.T) {
	t.Parallel()
	store := local.New()
	t.Cleanup(func() { _ = store.Close() })
	_, err := store.Commit(t.Context(), controller.Txn{Then: []controller.Write{{Key: "/state/format", Value: []byte("1")}}})
	require.NoError(t, err)
	b := start(t, broker.Config{Store: store, Listen: "127.0.0.1:0", Settings: map[string]string{"default.replication.factor": "1"}})
	require.NoError(t, b.Ready(t.Context()))
	err = toBoth(t.Context(), b, "v")
	require.ErrorIs(t, err, controller.ErrNeedsFormat)
	require.ErrorIs(t, err, broker.ErrNotWritten)
	require.ErrorContains(t, err, "brokerkit store format raise")
}

func TestTransactNeedsNoRulesWithAllSecurityOn(t *testing.T) {
	t.Parallel()
	ca, store := testcert.New(t), local.New()
	t.Cleanup(func() { _ = store.Close() })
	users, err := auth.Users(map[string]string{"broker": "secret"})
	require.NoError(t, err)
	var brokers []*broker.Broker
	for id := range brokerkit.BrokerID(3) {
		brokers = append(brokers, start(t, broker.Config{
			ID: id, Store: store, Listen: "127.0.0.1:0", Authorizer: auth.ACLs{},
			Settings: map[string]string{"offsets.topic.num.partitions": "1", "transaction.state.log.num.partitions": "1"},
			Security: broker.Security{TLS: ca.Config("server"), Authenticator: users},
			Identity: broker.Identity{TLS: ca.Config(""), SASL: scram.Auth{User: "broker", Pass: "secret"}.AsSha512Mechanism(), Principals: []string{"User:broker"}},
		}))
		require.NoError(t, brokers[id].Ready(t.Context()))
	}
	for i, b := range brokers {
		require.NoError(t, b.Transact(t.Context(), func(tx *broker.Tx) error {
			return errors.Join(tx.Produce("t", valued("v")...), tx.CommitOffset(coordinator.Standalone("g"), "t", 0, int64(i)))
		}))
		offset, err := b.CommittedOffset(t.Context(), "g", "t", 0)
		require.NoError(t, err)
		require.EqualValues(t, i, offset)
		require.Len(t, read(t, b), i+1)
	}
}

func TestAWriteToAnInternalTopicNamesItsCoordinator(t *testing.T) {
	inCluster(t, brokertest.Config{}, func(t *testing.T, c *brokertest.Cluster) {
		for topic, writer := range map[string]string{"__consumer_offsets": "group", "__transaction_state": "transaction"} {
			err := c.Broker(1).Transact(t.Context(), func(tx *broker.Tx) error { return tx.Produce(topic, valued("v")...) })
			require.ErrorContains(t, err, "only the "+writer+" coordinator writes to it")
		}
	})
}
