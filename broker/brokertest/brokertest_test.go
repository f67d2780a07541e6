package brokertest_test

import (
	"context"
	"fmt"
	"net"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
	"go.uber.org/goleak"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker"
	"github.com/brokerkit/brokerkit/broker/brokertest"
)

var shared *brokertest.Cluster

func TestMain(m *testing.M) {
	var err error
	if shared, err = brokertest.Launch(brokertest.Config{Brokers: 2}); err != nil {
		panic(err)
	}
	goleak.VerifyTestMain(closing{m})
}

type closing struct{ *testing.M }

func (m closing) Run() int {
	defer shared.Close()
	return m.M.Run()
}

type ids = []brokerkit.BrokerID

// inBubble runs a test on three brokers, with a topic "t" that broker 1 leads.
func inBubble(t *testing.T, test func(*testing.T, *brokertest.Cluster)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		c := brokertest.Start(t, brokertest.Config{Brokers: 3, InMemory: true})
		c.CreateTopic(broker.Topic{Name: "t", Assignment: []ids{{1, 2, 3}}})
		test(t, c)
	})
}

func value(v string) broker.Record { return broker.Record{Value: []byte(v)} }

func values(records []broker.Record) (all []string) {
	for _, r := range records {
		all = append(all, string(r.Value))
	}
	return all
}

func produce(client *kgo.Client, v string) error {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	return client.ProduceSync(ctx, &kgo.Record{Topic: "t", Value: []byte(v)}).FirstErr()
}

func TestClientsReachClustersOverLoopbackThroughRestarts(t *testing.T) {
	for range 4 {
		t.Run("", func(t *testing.T) {
			t.Parallel()
			c := brokertest.Start(t, brokertest.Config{Brokers: 3})
			addrs := c.Addrs()
			client, err := kgo.NewClient(kgo.SeedBrokers(addrs...), kgo.AllowAutoTopicCreation(), kgo.MetadataMinAge(10*time.Millisecond))
			require.NoError(t, err)
			defer client.Close()
			require.NoError(t, produce(client, "a"))
			leader := c.WaitLeader("t", 0)
			c.Crash(leader)
			require.NoError(t, produce(client, "b"))
			c.Restart(leader)
			c.WaitISR("t", 0)
			require.Equal(t, addrs, c.Addrs())
			require.Equal(t, []string{"a", "b"}, values(c.Read("t")[0]))
		})
	}
}

func TestALaunchedClusterServesManyTests(t *testing.T) {
	c := shared.For(t)
	topic := fmt.Sprint("t", time.Now().UnixNano())
	require.EqualValues(t, 1, c.Seed(topic, value("a"), value("b"))[1].Offset)
	require.Equal(t, []string{"a", "b"}, values(c.Read(topic)[0]))
	require.PanicsWithValue(t, "brokertest: there is no broker 3: ids run from 1 to 2", func() { shared.Crash(3) })
}

func TestACrashLosesWhatWasUnsyncedAndAStopDoesNot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := brokertest.Start(t, brokertest.Config{InMemory: true, Settings: map[string]string{"log.flush.interval.messages": "1000"}})
		c.Seed("t", value("stopped"))
		c.Restart(1)
		c.Seed("t", value("crashed"))
		c.Crash(1)
		c.Restart(1)
		require.Equal(t, []string{"stopped"}, values(c.Read("t")[0]))
	})
}

func TestAWipedBrokerRefills(t *testing.T) {
	inBubble(t, func(t *testing.T, c *brokertest.Cluster) {
		c.Seed("t", value("a"))
		c.Wipe(1)
		require.Zero(t, c.Disk(1).Used())
		c.Restart(1)
		c.MoveLeader("t", 0, 1)
		require.Equal(t, []string{"a"}, values(c.Read("t")[0]))
	})
}

func TestAnIsolatedLeaderIsReplacedAndCanStillBeReachedUnlessAsked(t *testing.T) {
	inBubble(t, func(t *testing.T, c *brokertest.Cluster) {
		c.Isolate(1)
		require.EqualValues(t, 2, c.WaitLeader("t", 0))
		conn, err := c.Dial(t.Context(), "tcp", c.Addrs()[0])
		require.NoError(t, err)
		c.Isolate(1, brokertest.Clients)
		_, err = conn.Read(make([]byte, 1))
		require.Error(t, err)
		_, err = c.ProxyDialer().Dial("tcp", c.Addrs()[0])
		require.ErrorContains(t, err, "refused")
		c.Seed("t", value("a"))
		c.Heal()
		c.WaitISR("t", 0, 1, 2, 3)
	})
}

func TestOneCutLinkOrAHeldFollowerShrinksTheISR(t *testing.T) {
	inBubble(t, func(t *testing.T, c *brokertest.Cluster) {
		c.MoveController(2)
		c.Cut(1, 3)
		c.Seed("t", value("a"))
		c.WaitISR("t", 0, 1, 2)
		c.Mend(3, 1)
		c.WaitISR("t", 0)

		release := c.Hold(2)
		c.Seed("t", value("b"))
		c.WaitISR("t", 0, 1, 3)
		replicas := c.Broker(2).Stats().Replicas
		held := replicas[len(replicas)-1]
		require.Equal(t, "t", held.Topic)
		require.EqualValues(t, 1, held.End)
		require.EqualValues(t, 2, c.WaitController())
		release()
		c.WaitISR("t", 0)
	})
}

func TestLeadersAndTheControllerMove(t *testing.T) {
	inBubble(t, func(t *testing.T, c *brokertest.Cluster) {
		c.CreateTopic(broker.Topic{Name: "alone", Assignment: []ids{{1}}})
		c.Seed("alone", value("a"))
		for _, id := range (ids{3, 2, 2, 1}) {
			c.MoveController(id)
			require.Equal(t, id, c.WaitController())
			for _, topic := range []string{"t", "alone"} {
				c.MoveLeader(topic, 0, id)
				require.Equal(t, id, c.WaitLeader(topic, 0))
			}
			c.WaitISR("alone", 0, id)
		}
		require.Equal(t, []string{"a"}, values(c.Read("alone")[0]))
	})
}

func TestAGroupsSessionTimesOutAtOnceInABubble(t *testing.T) {
	inBubble(t, func(t *testing.T, c *brokertest.Cluster) {
		c.Seed("t", value("a"), value("b"))
		// A static member says no goodbye.
		client := c.Client(kgo.ConsumerGroup("g"), kgo.ConsumeTopics("t"), kgo.InstanceID("i"))
		require.Equal(t, 2, client.PollFetches(t.Context()).NumRecords())
		require.NoError(t, client.CommitUncommittedOffsets(t.Context()))
		require.Equal(t, "cooperative-sticky", c.WaitGroup("g", 1).Protocol)
		c.WaitCommitted("g", "t", 0, 2)

		client.Close()
		began := time.Now()
		c.WaitGroup("g", 0)
		require.InDelta(t, 45, time.Since(began).Seconds(), 3)
	})
}

func TestConfigureSeesEachStart(t *testing.T) {
	starts := 0
	c := brokertest.Start(t, brokertest.Config{Brokers: 2, Configure: func(cfg *broker.Config) {
		starts++
		cfg.Rack = fmt.Sprint("rack-", cfg.ID)
	}})
	c.Restart(2)
	require.Equal(t, 3, starts)
	require.Equal(t, "rack-2", c.Broker(2).Controller().Metadata().Brokers[1].Rack)
}

// failing keeps the message with which a test is failed.
type failing struct {
	testing.TB
	message string
}

func (f *failing) Fatalf(format string, args ...any) {
	f.message = fmt.Sprintf(format, args...)
	runtime.Goexit()
}

func TestAWaitThatTimesOutSaysWhatItSaw(t *testing.T) {
	inBubble(t, func(t *testing.T, c *brokertest.Cluster) {
		c.Client(kgo.ConsumerGroup("g"), kgo.ConsumeTopics("t"))
		for want, wait := range map[string]func(*brokertest.Cluster){
			"the ISR [1] of t-0: after 1m0s, the ISR is [1 2 3] of replicas [1 2 3]": func(c *brokertest.Cluster) { c.WaitISR("t", 0, 1) },
			"a leader of t-9: after 1m0s, it does not exist":                         func(c *brokertest.Cluster) { c.WaitLeader("t", 9) },
			"with 2 members: after 1m0s, it is Stable with 1":                        func(c *brokertest.Cluster) { c.WaitGroup("g", 2) },
			"offset 5 of t-0: after 1m0s, it has committed none":                     func(c *brokertest.Cluster) { c.WaitCommitted("g", "t", 0, 5) },
			"broker 2 has no link to itself":                                         func(c *brokertest.Cluster) { c.Cut(2, 2) },
		} {
			f, done := &failing{TB: t}, make(chan struct{})
			go func() {
				defer close(done)
				wait(c.For(f))
			}()
			<-done
			require.Contains(t, f.message, want)
		}
	})
}

func TestAStoppingBrokerResetsANewConnection(t *testing.T) {
	c := brokertest.Start(t, brokertest.Config{})
	conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", c.Addrs()[0])
	require.NoError(t, err)
	defer conn.Close()
	c.Stop(1)
	_, err = conn.Read(make([]byte, 1))
	require.ErrorAs(t, err, new(*net.OpError), "franz-go takes EOF to mean that it lacks TLS")
}
