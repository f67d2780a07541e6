package broker_test

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker"
	"github.com/brokerkit/brokerkit/broker/brokertest"
	"github.com/brokerkit/brokerkit/controller"
)

var (
	greedy   = brokerkit.QuotaEntity{ClientID: "greedy"}
	everyone = brokerkit.QuotaEntity{User: brokerkit.QuotaDefault}
)

// withTwoTopics runs a test on synctest's clock, with topics "t" and "other". Idle timers are slowed,
// since some of these tests last for minutes.
func withTwoTopics(t *testing.T, cfg brokertest.Config, test func(*testing.T, *brokertest.Cluster)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		cfg.InMemory = true
		if cfg.Settings == nil {
			cfg.Settings = map[string]string{}
		}
		cfg.Settings["broker.session.timeout.ms"] = "60000"
		c := brokertest.Start(t, cfg)
		c.CreateTopic(broker.Topic{Name: "t"})
		c.CreateTopic(broker.Topic{Name: "other"})
		test(t, c)
	})
}

func setQuota(t *testing.T, b *broker.Broker, e brokerkit.QuotaEntity, kind brokerkit.QuotaKind, value float64) {
	t.Helper()
	require.NoError(t, b.SetQuotas(t.Context(), e, brokerkit.Quotas{kind: value}))
	synctest.Wait()
}

func requireNoThrottles(t *testing.T, b *broker.Broker) {
	t.Helper()
	for quota, delays := range b.Stats().Throttles {
		require.Zero(t, delays.Count, quota)
	}
}

// averageRate runs each load again and again for a time, and returns how much a second they did
// together. Meanwhile another client's round trips must take no time at all on synctest's clock.
func averageRate(t *testing.T, c *brokertest.Cluster, length time.Duration, loads ...func(context.Context) int) float64 {
	t.Helper()
	other := c.Client(kgo.ClientID("polite"), kgo.DefaultProduceTopic("other"), kgo.ConsumeTopics("other"), kgo.ProducerLinger(0))
	roundTrip := func() time.Duration {
		began := time.Now()
		require.NoError(t, other.ProduceSync(t.Context(), kgo.StringRecord("polite")).FirstErr())
		require.Len(t, other.PollFetches(t.Context()).Records(), 1)
		return time.Since(began)
	}
	roundTrip()
	alone := roundTrip()

	ctx, cancel := context.WithTimeout(t.Context(), length)
	defer cancel()
	var total atomic.Int64
	var running sync.WaitGroup
	for i, load := range loads {
		running.Go(func() {
			own := 0
			for n := load(ctx); ctx.Err() == nil; n = load(ctx) {
				own += n
			}
			total.Add(int64(own))
			if own == 0 {
				t.Errorf("load %d was starved", i)
			}
		})
	}
	for range 7 {
		time.Sleep(length / 8)
		require.LessOrEqual(t, roundTrip(), alone, "the other client's latency")
	}
	running.Wait()
	synctest.Wait() // a refresh of metadata that met a client's Close would wait on a mutex, and halt the clock
	rate := float64(total.Load()) / length.Seconds()
	t.Logf("%.1f a second", rate)
	return rate
}

// byteRates are quotas in bytes a second, with the size of a batch and the number of clients that
// share the quota. Each runs for long enough that the first burst and the last batch count for little.
var byteRates = []struct {
	name                 string
	quota, batch, shared int
	length               time.Duration
}{
	{"small batches", 20_000, 5_000, 1, 20 * time.Second},
	{"three clients", 20_000, 5_000, 3, 30 * time.Second},
	{"a batch that takes 25 seconds", 2_000, 50_000, 1, 10 * time.Minute},
	{"a tiny quota", 100, 3_000, 1, 10 * time.Minute},
}

func TestAThrottledProducerAveragesItsQuota(t *testing.T) {
	for _, r := range byteRates {
		t.Run(r.name, func(t *testing.T) {
			withTwoTopics(t, brokertest.Config{}, func(t *testing.T, c *brokertest.Cluster) {
				setQuota(t, c.Broker(1), greedy, brokerkit.ProducerByteRate, float64(r.quota))
				var loads []func(context.Context) int
				for range r.shared {
					client := c.Client(kgo.ClientID("greedy"), kgo.DefaultProduceTopic("t"), kgo.ProducerBatchCompression(kgo.NoCompression()),
						kgo.ProducerBatchMaxBytes(int32(r.batch+200)), kgo.MaxBufferedRecords(8), kgo.ProducerLinger(0))
					var acknowledged atomic.Int64
					loads = append(loads, func(ctx context.Context) int {
						client.Produce(ctx, &kgo.Record{Value: make([]byte, r.batch)}, func(_ *kgo.Record, err error) {
							if err == nil {
								acknowledged.Add(int64(r.batch))
							} else if ctx.Err() == nil {
								t.Error(err)
							}
						})
						return int(acknowledged.Swap(0))
					})
				}
				require.InEpsilon(t, r.quota, averageRate(t, c, r.length, loads...), 0.1)
				require.Positive(t, c.Broker(1).Stats().Throttles["producer_byte_rate"].Count)
			})
		})
	}
}

func TestAThrottledConsumerAveragesItsQuota(t *testing.T) {
	for _, r := range byteRates {
		for _, kind := range []string{"plain", "share"} {
			t.Run(r.name+"/"+kind, func(t *testing.T) {
				withTwoTopics(t, brokertest.Config{}, func(t *testing.T, c *brokertest.Cluster) {
					c.SetGroupSettings("g", map[string]string{"share.auto.offset.reset": "earliest"})
					for range 3 * r.quota * int(r.length.Seconds()) / r.batch / 2 {
						c.Seed("t", broker.Record{Value: make([]byte, r.batch)})
					}
					setQuota(t, c.Broker(1), greedy, brokerkit.ConsumerByteRate, float64(r.quota))
					opts := []kgo.Opt{kgo.ClientID("greedy"), kgo.ConsumeTopics("t")}
					if kind == "share" {
						opts = append(opts, kgo.ShareGroup("g"))
					}
					var loads []func(context.Context) int
					for range r.shared {
						client := c.Client(opts...)
						loads = append(loads, func(ctx context.Context) int {
							fetches := client.PollFetches(ctx)
							if err := fetches.Err(); err != nil && ctx.Err() == nil {
								t.Error(err)
							}
							return fetches.NumRecords() * r.batch
						})
					}
					require.InEpsilon(t, r.quota, averageRate(t, c, r.length, loads...), 0.1)
				})
			})
		}
	}
}

func TestAThrottledClientAveragesItsRequestTime(t *testing.T) {
	const work = 10 * time.Millisecond
	slow := func(_ context.Context, r broker.Request) broker.Verdict {
		if r.Body.Key() == kmsg.ListGroups.Int16() {
			time.Sleep(work)
		}
		return broker.Verdict{}
	}
	cfg := brokertest.Config{Configure: func(cfg *broker.Config) { cfg.Intercept = slow }}
	withTwoTopics(t, cfg, func(t *testing.T, c *brokertest.Cluster) {
		setQuota(t, c.Broker(1), greedy, brokerkit.RequestPercentage, 5)
		client := c.Client(kgo.ClientID("greedy"), kgo.ConsumeTopics("t")) // its long polls are not work
		perSecond := averageRate(t, c, 30*time.Second, func(ctx context.Context) int {
			_, _ = client.Broker(1).Request(ctx, kmsg.NewPtrListGroupsRequest())
			return 1
		})
		require.InEpsilon(t, 0.05, perSecond*work.Seconds(), 0.1)
		require.Positive(t, c.Broker(1).Stats().Throttles["request_percentage"].Count)
	})
}

func TestIgnoringThrottleTimesGainsNothing(t *testing.T) {
	const quota, size, requests = 10_000, 5_000, 40
	const expected = (requests - 1) * size / quota // seconds, less the burst
	send := map[string]func(*testing.T, *brokertest.Cluster, *kmsg.ProduceRequest){
		"pipelined": func(t *testing.T, c *brokertest.Cluster, req *kmsg.ProduceRequest) {
			conn, began := dialLeader(t, c), time.Now()
			conn.send(slices.Repeat(frame(req, 0), requests))
			for i := range requests {
				resp := kmsg.ProduceResponse{Version: req.Version}
				conn.receive(&resp)
				require.Zero(t, resp.Topics[0].Partitions[0].ErrorCode)
				require.Equal(t, i > 0, resp.ThrottleMillis > 0, "response %d", i)
				require.LessOrEqual(t, time.Since(began), time.Duration(i)*time.Second, "a response does not wait for the next request")
			}
		},
		"a connection for each": func(t *testing.T, c *brokertest.Cluster, req *kmsg.ProduceRequest) {
			for range requests {
				require.Equal(t, []int16{0}, dialLeader(t, c).results(req))
			}
		},
		"acks=0": func(t *testing.T, c *brokertest.Cluster, req *kmsg.ProduceRequest) {
			req.Acks = 0
			conn := dialLeader(t, c)
			conn.send(slices.Repeat(frame(req, 0), requests))
			conn.do(&kmsg.MetadataRequest{Version: 12})
		},
	}
	for name, run := range send {
		t.Run(name, func(t *testing.T) {
			withTwoTopics(t, brokertest.Config{}, func(t *testing.T, c *brokertest.Cluster) {
				setQuota(t, c.Broker(1), everyone, brokerkit.ProducerByteRate, quota)
				began := time.Now()
				run(t, c, produceRequest(t, "t", string(make([]byte, size))))
				require.InEpsilon(t, expected, time.Since(began).Seconds(), 0.1)
				require.Len(t, read(t, c.Broker(1)), requests)
			})
		})
	}
}

func TestAProduceThatCannotBeServedInTimeIsRefusedAndARaisedQuotaEndsTheWait(t *testing.T) {
	withTwoTopics(t, brokertest.Config{}, func(t *testing.T, c *brokertest.Cluster) {
		b := c.Broker(1)
		setQuota(t, b, everyone, brokerkit.ProducerByteRate, 1)
		req := produceRequest(t, "t", bigValue)
		req.TimeoutMillis = 10_000
		conn, began := dialLeader(t, c), time.Now()
		require.Equal(t, []int16{0}, conn.results(req))
		require.Equal(t, []int16{kerr.RequestTimedOut.Code}, conn.results(req))
		require.Equal(t, 10*time.Second, time.Since(began))
		conn.requireClosedUnanswered()
		require.Len(t, read(t, b), 1)

		conn = dialLeader(t, c)
		conn.send(frame(req, 0))
		synctest.Wait()
		setQuota(t, b, everyone, brokerkit.ProducerByteRate, 0)
		time.Sleep(2 * time.Second)
		require.Len(t, read(t, b), 2)
		require.Empty(t, b.Quotas())
	})
}

func TestThrottledProducersHoldNoneOfTheMemoryBudget(t *testing.T) {
	logs := new(logBuffer)
	cfg := brokertest.Config{
		Settings:  map[string]string{"queued.max.request.bytes": "1048576"},
		Configure: func(cfg *broker.Config) { cfg.Logger = logs.logger() },
	}
	withTwoTopics(t, cfg, func(t *testing.T, c *brokertest.Cluster) {
		setQuota(t, c.Broker(1), greedy, brokerkit.ProducerByteRate, 50_000)
		request := kmsg.NewRequestFormatter(kmsg.FormatterClientID("greedy")).AppendRequest(nil, produceRequest(t, "t", bigValue[:70_000]), 0)
		for range 10 {
			dialLeader(t, c).send(slices.Repeat(request, 3))
		}
		time.Sleep(15 * time.Second) // each has had its first served
		began := time.Now()
		require.Equal(t, []int16{0}, dialLeader(t, c).results(produceRequest(t, "other", bigValue)))
		require.Zero(t, time.Since(began))
		require.NotContains(t, logs.String(), "has stalled")
		require.Contains(t, logs.String(), "greedy")
	})
}

func TestTopicChangesAreThrottledByTheirPartitions(t *testing.T) {
	withTwoTopics(t, brokertest.Config{}, func(t *testing.T, c *brokertest.Cluster) {
		setQuota(t, c.Broker(1), everyone, brokerkit.ControllerMutationRate, 1)
		conn := dialLeader(t, c)
		create := func(version int16, name string, partitions int32, replicas int16) (code int16, throttle time.Duration) {
			topic := kmsg.CreateTopicsRequestTopic{Topic: name, NumPartitions: partitions, ReplicationFactor: replicas}
			req := &kmsg.CreateTopicsRequest{Version: version, Topics: []kmsg.CreateTopicsRequestTopic{topic}}
			resp := &kmsg.CreateTopicsResponse{Version: version}
			if req.IsFlexible() {
				resp = conn.do(req).(*kmsg.CreateTopicsResponse)
			} else {
				conn.send(frame(req, 0))
				conn.receive(resp)
			}
			return resp.Topics[0].ErrorCode, time.Duration(resp.ThrottleMillis) * time.Millisecond
		}
		over := kerr.ThrottlingQuotaExceeded.Code

		code, _ := create(7, "refunded", 100, 2)
		require.Equal(t, kerr.InvalidReplicationFactor.Code, code)
		code, throttle := create(7, "a", 15, 1)
		require.Zero(t, code, "the burst is 11, and may be overdrawn")
		require.Zero(t, throttle)
		code, throttle = create(7, "b", 1, 1)
		require.Equal(t, over, code)
		require.Equal(t, 4*time.Second, throttle)
		grown := conn.do(&kmsg.CreatePartitionsRequest{Version: 3, Topics: []kmsg.CreatePartitionsRequestTopic{{Topic: "a", Count: 16}}})
		require.Equal(t, over, grown.(*kmsg.CreatePartitionsResponse).Topics[0].ErrorCode)
		deleted := conn.do(&kmsg.DeleteTopicsRequest{Version: 6, Topics: []kmsg.DeleteTopicsRequestTopic{{Topic: new("a")}}})
		require.Equal(t, over, deleted.(*kmsg.DeleteTopicsResponse).Topics[0].ErrorCode)
		listed := conn.do(&kmsg.MetadataRequest{Version: 12, AllowAutoTopicCreation: true, Topics: []kmsg.MetadataRequestTopic{{Topic: new("b")}}})
		require.Equal(t, kerr.UnknownTopicOrPartition.Code, listed.(*kmsg.MetadataResponse).Topics[0].ErrorCode)

		began := time.Now()
		code, _ = create(4, "b", 20, 1)
		require.Zero(t, code, "a version that lacks the error waits")
		require.Equal(t, 4*time.Second, time.Since(began))
		code, _ = create(4, "c", 1, 1)
		require.Equal(t, kerr.RequestTimedOut.Code, code, "but not for long")
	})
}

func TestBrokersAndTheProgramAreNotThrottled(t *testing.T) {
	inCluster(t, brokertest.Config{}, func(t *testing.T, c *brokertest.Cluster) {
		least := brokerkit.Quotas{brokerkit.ProducerByteRate: 1, brokerkit.ConsumerByteRate: 1, brokerkit.RequestPercentage: 0.001}
		require.NoError(t, c.Broker(2).SetQuotas(t.Context(), everyone, least))
		synctest.Wait()
		own, err := c.Broker(1).Client(kgo.ConsumeTopics("t"))
		require.NoError(t, err)
		defer own.Close()
		for range 3 {
			require.NoError(t, produceSoon(t, c.Broker(1), "t", bigValue))
			require.Len(t, own.PollFetches(t.Context()).Records(), 1)
		}
		for id := range brokerkit.BrokerID(3) {
			requireNoThrottles(t, c.Broker(id+1))
		}

		c.Stop(1)
		c.Restart(1)
		require.Equal(t, map[brokerkit.QuotaEntity]brokerkit.Quotas{everyone: least}, c.Broker(1).Quotas())
	})
}

func TestInvalidQuotasAreRefusedWithTheirCause(t *testing.T) {
	withTwoTopics(t, brokertest.Config{}, func(t *testing.T, c *brokertest.Cluster) {
		for want, quotas := range map[string]brokerkit.Quotas{
			"must be a whole number":   {brokerkit.ProducerByteRate: 1.5},
			"must be a number above 0": {brokerkit.ProducerByteRate: 1, brokerkit.RequestPercentage: -1},
			"can have no quota":        {brokerkit.ConnectionCreationRate: 1},
		} {
			err := c.Broker(1).SetQuotas(t.Context(), greedy, quotas)
			require.ErrorIs(t, err, controller.ErrInvalidRequest)
			require.ErrorContains(t, err, want)
		}
		require.Empty(t, c.Broker(1).Quotas())
	})
}
