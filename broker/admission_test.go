package broker_test

import (
	"context"
	"net"
	"net/netip"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker"
	"github.com/brokerkit/brokerkit/broker/auth"
	"github.com/brokerkit/brokerkit/broker/brokertest"
	"github.com/brokerkit/brokerkit/internal/memconn"
)

// These only label connections that are made through memory.
const (
	hostA    = "192.0.2.1"
	hostB    = "2001:db8::2"
	loopback = "127.0.0.1"
)

// connFrom is a connection that claims to come from an IP address.
type connFrom struct {
	net.Conn
	ip string
}

func (c connFrom) RemoteAddr() net.Addr {
	return net.TCPAddrFromAddrPort(netip.AddrPortFrom(netip.MustParseAddr(c.ip), 1))
}

// A memoryPort is the listener of a lone broker.
type memoryPort struct {
	t        *testing.T
	conns    chan net.Conn
	closed   context.Context
	setClose context.CancelFunc
}

func (p *memoryPort) Addr() net.Addr { return &net.TCPAddr{IP: net.ParseIP(loopback), Port: 9092} }
func (p *memoryPort) Close() error   { p.setClose(); return nil }

func (p *memoryPort) Accept() (net.Conn, error) {
	select {
	case conn := <-p.conns:
		return conn, nil
	case <-p.closed.Done():
		return nil, net.ErrClosed
	}
}

func (p *memoryPort) dial(ip string) net.Conn {
	near, far := memconn.Pipe()
	p.conns <- connFrom{far, ip}
	p.t.Cleanup(func() { _ = near.Close() })
	return near
}

// isServed reports whether the broker answers on a connection.
func isServed(conn net.Conn) bool {
	_, _ = conn.Write(frame(kmsg.NewPtrApiVersionsRequest(), 0))
	_, err := conn.Read(make([]byte, 4096))
	return err == nil
}

// served opens n connections one after another, and counts those that the broker answers.
func (p *memoryPort) served(ip string, n int) (count int) {
	for range n {
		if isServed(p.dial(ip)) {
			count++
		}
		synctest.Wait()
	}
	return count
}

// rate returns how many connections a second are served to so many clients that keep connecting.
func (p *memoryPort) rate(ip string, clients int, length time.Duration) float64 {
	var count atomic.Int64
	var running sync.WaitGroup
	for end := time.Now().Add(length); clients > 0; clients-- {
		running.Go(func() {
			for time.Now().Before(end) {
				conn := p.dial(ip)
				if !isServed(conn) {
					time.Sleep(time.Second)
				} else if time.Now().Before(end) {
					count.Add(1)
				}
				_ = conn.Close()
			}
		})
	}
	running.Wait()
	return float64(count.Load()) / length.Seconds()
}

func onMemoryPort(t *testing.T, cfg broker.Config, test func(*testing.T, *broker.Broker, *memoryPort)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		p := &memoryPort{t: t, conns: make(chan net.Conn)}
		p.closed, p.setClose = context.WithCancel(context.Background())
		cfg.Listener = p
		test(t, start(t, cfg), p)
	})
}

// alterBrokers sets NAME=VALUE for all brokers.
func alterBrokers(t *testing.T, b *broker.Broker, setting string) {
	t.Helper()
	client, err := b.Client()
	require.NoError(t, err)
	defer client.Close()
	name, value, _ := strings.Cut(setting, "=")
	results, err := kadm.NewClient(client).AlterBrokerConfigs(t.Context(), []kadm.AlterConfig{{Name: name, Value: &value}})
	require.NoError(t, err)
	require.NoError(t, results[0].Err, results[0].ErrMessage)
	synctest.Wait()
}

func TestByDefaultOneAddressLeavesAQuarterOfTheConnections(t *testing.T) {
	logs := new(logBuffer)
	onMemoryPort(t, broker.Config{Logger: logs.logger(), Settings: map[string]string{"max.connections": "8"}}, func(t *testing.T, b *broker.Broker, p *memoryPort) {
		first := p.dial(hostA)
		require.Equal(t, 5, p.served(hostA, 8))
		require.Equal(t, 1, p.served(hostB, 1))
		require.EqualValues(t, 3, b.Stats().RefusedConnections)
		require.Contains(t, logs.String(), hostA+" has as many as max.connections.per.ip")
		require.NoError(t, first.Close())
		synctest.Wait()
		require.Equal(t, 1, p.served(hostA, 2))

		alterBrokers(t, b, "max.connections=40")
		require.Equal(t, 33, p.served(loopback, 40), "loopback may take all that is left")
	})
}

func TestLimitsOnAddressesChangeWhileTheBrokerRuns(t *testing.T) {
	onMemoryPort(t, broker.Config{}, func(t *testing.T, b *broker.Broker, p *memoryPort) {
		early := p.dial(hostA)
		alterBrokers(t, b, "max.connections.per.ip=2")
		require.Equal(t, 1, p.served(hostA, 3))
		require.Equal(t, 2, p.served(loopback, 3))
		alterBrokers(t, b, "max.connections.per.ip.overrides=["+hostB+"]:4, "+hostA+":0")
		require.Equal(t, 4, p.served(hostB, 5))
		require.Zero(t, p.served("::ffff:"+hostA, 1))
		require.True(t, isServed(early), "a lowered limit closes nothing")
	})
}

func TestNewConnectionsAverageTheirRate(t *testing.T) {
	onMemoryPort(t, broker.Config{}, func(t *testing.T, b *broker.Broker, p *memoryPort) {
		setQuota(t, b, brokerkit.QuotaEntity{IP: hostA}, brokerkit.ConnectionCreationRate, 5)
		require.InEpsilon(t, 5, p.rate(hostA, 10, 20*time.Second), 0.1)
		require.Positive(t, b.Stats().RefusedConnections, "those that would wait for over a second")
		began := time.Now()
		require.Equal(t, 20, p.served(hostB, 20))
		require.Zero(t, time.Since(began))

		alterBrokers(t, b, "max.connection.creation.rate=4")
		require.InEpsilon(t, 4, p.rate(hostB, 10, 20*time.Second), 0.1)
		require.Positive(t, b.Stats().Throttles["max.connection.creation.rate"].Count)
	})
}

func TestLoginsFromOneAddressAreLimited(t *testing.T) {
	users, err := auth.Users(map[string]string{"ann": "secret"}, "PLAIN")
	require.NoError(t, err)
	cfg := broker.Config{Security: broker.Security{Authenticator: users}, Settings: map[string]string{"max.login.rate.per.ip": "2"}}
	onMemoryPort(t, cfg, func(t *testing.T, _ *broker.Broker, p *memoryPort) {
		began := time.Now()
		require.Equal(t, 22, p.served(hostA, 22))
		require.Zero(t, time.Since(began), "the burst")
		require.InEpsilon(t, 2, p.rate(hostA, 15, 20*time.Second), 0.1)
		began = time.Now()
		require.Equal(t, 1, p.served(hostB, 1))
		require.Zero(t, time.Since(began))
	})
}

// listenerFrom makes all its connections seem to come from one address.
type listenerFrom struct {
	net.Listener
	ip string
}

func (l listenerFrom) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	return connFrom{conn, l.ip}, err
}

func TestBrokersAreNotLimitedWithTheClientsAtTheirAddress(t *testing.T) {
	cfg := brokertest.Config{
		Settings:  map[string]string{"max.connections.per.ip": "1", "max.connection.creation.rate": "1"},
		Configure: func(cfg *broker.Config) { cfg.Listener = listenerFrom{cfg.Listener, hostA} },
	}
	inCluster(t, cfg, func(t *testing.T, c *brokertest.Cluster) {
		require.True(t, isServed(dialLeader(t, c)))
		require.False(t, isServed(dialLeader(t, c)))
		c.Crash(2)
		c.Restart(2)
		produce(t, c.Broker(1), "t", valued("own")...)
		c.WaitISR("t", 0, 1, 2, 3)
		requireNoThrottles(t, c.Broker(1))
		require.EqualValues(t, 1, c.Broker(1).Stats().RefusedConnections)
	})
}

func TestABrokerTakesOnlySoManyPartitions(t *testing.T) {
	withTwoTopics(t, brokertest.Config{}, func(t *testing.T, c *brokertest.Cluster) {
		alterBrokers(t, c.Broker(1), "max.broker.partitions=6")
		admin := kadm.NewClient(c.Client())
		created, err := admin.CreateTopic(t.Context(), 4, 1, nil, "wide")
		require.ErrorIs(t, err, kerr.PolicyViolation)
		require.Contains(t, created.ErrMessage, "broker 1 to 7 partitions, and max.broker.partitions is 6")
		_, err = admin.CreateTopic(t.Context(), 3, 1, nil, "wide")
		require.NoError(t, err)
	})
}

func TestLogsAtTheirLimitCountAsAFullDisk(t *testing.T) {
	withTwoTopics(t, brokertest.Config{Settings: map[string]string{"log.max.total.bytes": "1048576"}}, func(t *testing.T, c *brokertest.Cluster) {
		c.Seed("other", valued(bigValue)...)
		n, err := produceUntilFull(t, c.Broker(1))
		require.ErrorContains(t, err, "log.max.total.bytes, which is 1048576")
		require.Equal(t, 10, n, "with the other topic's, the last passes the limit")
		require.True(t, c.Broker(1).Stats().DiskFull)

		c.Stop(1)
		c.Restart(1)
		require.ErrorContains(t, produceSoon(t, c.Broker(1), "t", "more"), "log.max.total.bytes")
		require.Len(t, read(t, c.Broker(1)), n)
		admin := kadm.NewClient(c.Client())
		require.NoError(t, admin.CommitAllOffsets(t.Context(), "g", kadm.OffsetsList{{Topic: "t"}}.Offsets()))
		_, err = admin.DeleteTopic(t.Context(), "t")
		require.NoError(t, err)
		require.NoError(t, produceSoon(t, c.Broker(1), "other", "more"))
	})
}
