package broker_test

import (
	"bytes"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"net"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	saslplain "github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker"
	"github.com/brokerkit/brokerkit/broker/auth"
	"github.com/brokerkit/brokerkit/broker/brokertest"
	"github.com/brokerkit/brokerkit/broker/internal/peer"
	"github.com/brokerkit/brokerkit/controller/local"
	"github.com/brokerkit/brokerkit/internal/testing/testcert"
)

func connect(t *testing.T, addr string, opts ...kgo.Opt) *kgo.Client {
	client, err := kgo.NewClient(append(opts, kgo.SeedBrokers(addr), kgo.DefaultProduceTopic("t"), kgo.ProducerLinger(0))...)
	require.NoError(t, err)
	t.Cleanup(client.Close)
	return client
}

func as(user string) kgo.Opt { return kgo.SASL(saslplain.Auth{User: user, Pass: "any"}.AsMechanism()) }

// logBuffer is a log that a test can read while the broker writes it.
type logBuffer struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (l *logBuffer) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *logBuffer) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

// take returns the log so far, and empties it.
func (l *logBuffer) take() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	defer l.text.Reset()
	return l.text.String()
}

func (l *logBuffer) logger() *slog.Logger {
	return slog.New(slog.NewTextHandler(l, &slog.HandlerOptions{Level: slog.LevelDebug}))
}

// peerAnswers reports whether a broker answers a request between brokers on a connection.
func peerAnswers(t *testing.T, conn net.Conn, key peer.Key) bool {
	_, err := conn.Write([]byte{0, 0, 0, 11, byte(key >> 8), byte(key), 0, 0, 0, 0, 0, 0, 0xff, 0xff, 0})
	require.NoError(t, err)
	_, err = io.ReadFull(conn, make([]byte, 4))
	return err == nil
}

func TestAClusterReplicatesWithAllSecurityOnAndOnlyItsOwnActAsBrokers(t *testing.T) {
	t.Parallel()
	ca, store, logs := testcert.New(t), local.New(), new(logBuffer)
	t.Cleanup(func() { _ = store.Close() })
	users, err := auth.Users(map[string]string{"broker": "broker-secret", "admin": "admin-secret", "alice": "alice-secret"})
	require.NoError(t, err)
	secret := func(user string) scram.Auth { return scram.Auth{User: user, Pass: user + "-secret"} }
	mutual := ca.Config("server")
	mutual.ClientAuth = tls.RequireAndVerifyClientCert
	var brokers []*broker.Broker
	for id := range brokerkit.BrokerID(3) {
		brokers = append(brokers, start(t, broker.Config{
			ID: id, Store: store, Listen: ":0", Logger: logs.logger(),
			Security:       broker.Security{TLS: ca.Config("server"), Authenticator: users},
			OtherListeners: []broker.ListenerConfig{{Name: "MUTUAL", Listen: ":0", Security: broker.Security{TLS: mutual}}},
			Identity:       broker.Identity{TLS: ca.Config(""), SASL: secret("broker").AsSha512Mechanism(), Principals: []string{"User:broker"}},
			Authorizer:     auth.ACLs{SuperUsers: []string{"User:admin"}},
		}))
		require.NoError(t, brokers[id].Ready(t.Context()))
	}
	addr := brokers[2].Addr()
	login := func(a scram.Auth) *kgo.Client {
		return connect(t, addr, kgo.DialTLSConfig(ca.Config("")), kgo.SASL(a.AsSha256Mechanism()))
	}
	require.NoError(t, brokers[2].CreateTopic(t.Context(), broker.Topic{Name: "t", Assignment: []ids{{0, 1, 2}}}))
	produce(t, brokers[2], "t", valued("from the program")...)
	grant(t, brokers[0], "alice", may(brokerkit.OpWrite, theTopic))
	grant(t, brokers[0], "CN=reader", may(brokerkit.OpRead, theTopic), may(brokerkit.OpRead, theGroup))
	require.Eventually(t, func() bool {
		return len(brokers[1].Controller().Metadata().ACLs())+len(brokers[2].Controller().Metadata().ACLs()) == 6
	}, time.Minute, time.Millisecond)
	require.NoError(t, login(secret("alice")).ProduceSync(t.Context(), kgo.StringRecord("from alice")).FirstErr())
	for _, b := range brokers {
		require.EqualValues(t, 2, b.Stats().Replicas[0].End)
	}

	reader := connect(t, brokers[2].ListenerAddr("MUTUAL"), kgo.DialTLSConfig(ca.Config("reader")), kgo.ConsumerGroup("g"), kgo.ConsumeTopics("t"))
	fetches := reader.PollFetches(t.Context())
	require.NoError(t, fetches.Err())
	require.Equal(t, 2, fetches.NumRecords())
	require.NoError(t, reader.CommitUncommittedOffsets(t.Context()))
	// Two of the brokers are not the coordinator, and two not the leader.
	for _, b := range brokers {
		commitOn(t, b, "own", 1)
		err := b.Consume(t.Context(), broker.Consumer{Group: "own", Topics: []string{"t"}}, func(_ context.Context, m broker.Message) error {
			return fmt.Errorf("%s: %w", m.Value, broker.ErrStop)
		})
		require.ErrorContains(t, err, "from alice")
	}

	require.ErrorIs(t, login(scram.Auth{User: "alice", Pass: "wrong-secret"}).Ping(t.Context()), kerr.SaslAuthenticationFailed)
	require.ErrorIs(t, connect(t, addr, kgo.DialTLSConfig(ca.Config("")), as("alice")).Ping(t.Context()), kerr.UnsupportedSaslMechanism)
	require.Error(t, connect(t, addr, kgo.DialTLSConfig(ca.Config(""))).Ping(t.Context()))
	require.Error(t, connect(t, addr, kgo.SASL(secret("alice").AsSha256Mechanism())).Ping(t.Context()))
	foreign := testcert.New(t).Config("reader")
	foreign.RootCAs = ca.Pool
	for _, config := range []*tls.Config{ca.Config(""), foreign} {
		require.Error(t, connect(t, brokers[0].ListenerAddr("MUTUAL"), kgo.DialTLSConfig(config)).Ping(t.Context()))
	}

	for _, key := range []peer.Key{peer.ControllerKey, peer.ReplicaKey, peer.TransactionsKey, peer.SharesKey, peer.TablesKey} {
		for _, user := range []string{"alice", "admin", "broker"} {
			conn, err := peer.Login(t.Context(), dialRaw(t, new(net.Dialer).DialContext, addr), addr, ca.Config(""), secret(user).AsSha256Mechanism())
			require.NoError(t, err)
			require.Equal(t, user == "broker", peerAnswers(t, conn, key), user)
		}
	}
	_, err = brokers[0].Dial(t.Context(), "tcp", brokers[1].ListenerAddr("MUTUAL"))
	require.ErrorContains(t, err, "no live broker of this cluster advertises")
	require.Contains(t, logs.String(), `the password of \"alice\" is wrong`)
	require.NotContains(t, logs.String(), "secret")
}

func TestRulesSurviveARestartAndTakeEffectOnOpenConnections(t *testing.T) {
	t.Parallel()
	cfg := broker.Config{Dir: t.TempDir(), Listen: ":0", Security: broker.Security{Authenticator: anyPassword}, Authorizer: auth.ACLs{SuperUsers: []string{"User:admin"}}}
	b := start(t, cfg)
	for _, topic := range []string{"t", "team.a", "team.secret", "other"} {
		produce(t, b, topic, valued("a")...)
	}
	admin := kadm.NewClient(connect(t, b.Addr(), as("admin")))
	for _, rules := range []*kadm.ACLBuilder{
		kadm.NewACLs().Allow("User:alice").Topics("team.").ResourcePatternType(kadm.ACLPatternPrefixed).Operations(kadm.OpRead),
		kadm.NewACLs().Deny("User:*").Topics("team.secret").ResourcePatternType(kadm.ACLPatternLiteral).Operations(kadm.OpAll),
		kadm.NewACLs().Allow("User:bob").Topics("*").ResourcePatternType(kadm.ACLPatternLiteral).Operations(kadm.OpDescribe),
	} {
		results, err := admin.CreateACLs(t.Context(), rules)
		require.NoError(t, err)
		require.NoError(t, results[0].Err)
	}
	require.NoError(t, b.Close())

	b = start(t, cfg)
	for user, want := range map[string][]string{"alice": {"team.a"}, "bob": {"other", "t", "team.a"}, "eve": {}} {
		topics, err := kadm.NewClient(connect(t, b.Addr(), as(user))).ListTopics(t.Context())
		require.NoError(t, err)
		require.ElementsMatch(t, want, topics.Names(), user)
	}
	resp, err := ask(t, b, "bob", &kmsg.MetadataRequest{Version: 1, Topics: []kmsg.MetadataRequestTopic{{Topic: new("missing")}}})
	require.NoError(t, err)
	require.True(t, refused(resp), "creating a topic on demand needs the right to create it")

	alice := connect(t, b.Addr(), as("alice"), kgo.ConsumeTopics("team.a"), kgo.FetchMaxWait(10*time.Millisecond))
	require.Equal(t, 1, alice.PollFetches(t.Context()).NumRecords())
	matching := kadm.NewACLs().Allow().AllowHosts().Topics("team.a").ResourcePatternType(kadm.ACLPatternMatch).Operations(kadm.OpRead)
	deleted, err := kadm.NewClient(connect(t, b.Addr(), as("admin"))).DeleteACLs(t.Context(), matching)
	require.NoError(t, err)
	require.Len(t, deleted[0].Deleted, 1)
	require.ErrorIs(t, alice.PollFetches(t.Context()).Err(), kerr.TopicAuthorizationFailed, "within its fetch session")
	require.Len(t, b.Controller().Metadata().ACLs(), 2)
}

func TestAClientThatHasNotLoggedInGetsLittleTimeAndMemory(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := brokertest.Start(t, brokertest.Config{InMemory: true, Configure: func(cfg *broker.Config) {
			cfg.Security.Authenticator = anyPassword
			cfg.Identity = broker.Identity{SASL: saslplain.Auth{User: "broker", Pass: "any"}.AsMechanism(), Principals: []string{"User:broker"}}
		}})
		for wait, sent := range map[time.Duration][]byte{0: {0, 1, 0, 1}, 10 * time.Second: {0, 0, 0, 100, 0}} {
			conn, began := dialRaw(t, c.Dial, c.Addrs()[0]), time.Now()
			conn.send(sent)
			answer, _ := io.ReadAll(conn)
			require.Empty(t, answer)
			require.Equal(t, wait, time.Since(began))
		}
	})
}

func TestAConfigurationWithAWayRoundItsSecurityIsRefused(t *testing.T) {
	store := local.New()
	defer store.Close()
	sasl, open := broker.Security{Authenticator: anyPassword}, testcert.New(t).Config("server")
	open.ClientAuth, open.ClientCAs = tls.RequireAndVerifyClientCert, nil
	for want, cfg := range map[string]broker.Config{
		"principals of its own":  {Store: store, OtherListeners: []broker.ListenerConfig{{Name: "A", Listen: ":0", Security: sasl}}},
		"any client could act":   {Store: store, Authorizer: auth.ACLs{}},
		"exactly where the main": {Store: store, Security: sasl, Identity: broker.Identity{Principals: []string{"User:broker"}}},
		"no certificate":         {Security: broker.Security{TLS: &tls.Config{}}},
		"no ClientCAs":           {Security: broker.Security{TLS: open}},
		"a name of its own":      {OtherListeners: []broker.ListenerConfig{{Name: "A", Listen: ":0"}, {Name: "A", Listen: ":0"}}},
	} {
		cfg.Dir, cfg.Listen = t.TempDir(), ":0"
		_, err := broker.Start(t.Context(), cfg)
		require.ErrorContains(t, err, want)
	}
	lone := start(t, broker.Config{Listen: ":0"})
	require.False(t, peerAnswers(t, dialRaw(t, new(net.Dialer).DialContext, lone.Addr()), peer.ControllerKey))
}

// elsewhere is a loopback listener that claims to be on a network.
type elsewhere struct{ net.Listener }

func (elsewhere) Addr() net.Addr { return &net.TCPAddr{IP: net.IPv4(192, 0, 2, 1), Port: 9092} }

func TestAnOpenListenerOffLoopbackIsWarnedOf(t *testing.T) {
	for _, security := range []broker.Security{{}, {Authenticator: anyPassword}} {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		require.NoError(t, err)
		logs := new(logBuffer)
		start(t, broker.Config{Listener: elsewhere{listener}, Security: security, Logger: logs.logger()})
		require.Equal(t, security.Authenticator == nil, strings.Contains(logs.String(), "without authentication"))
	}
}

func TestDataFilesArePrivateToTheirOwner(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "data")
	b := start(t, broker.Config{Dir: dir})
	produce(t, b, "t", valued("a")...)
	require.NoError(t, b.Close())
	require.NoError(t, filepath.Walk(dir, func(name string, info fs.FileInfo, err error) error {
		require.NoError(t, err)
		require.True(t, info.Mode().Perm()&0o077 == 0 || runtime.GOOS == "windows", "%s is %v", name, info.Mode())
		return nil
	}))
}

func TestAnonymousBrokersLendNothingToAnotherListenersAnonymousClients(t *testing.T) {
	store := local.New()
	t.Cleanup(func() { _ = store.Close() })
	b := start(t, broker.Config{
		Store: store, Listen: ":0", Identity: broker.Identity{Principals: []string{auth.Anonymous}},
		OtherListeners: []broker.ListenerConfig{{Name: "PUBLIC", Listen: ":0"}}, Authorizer: auth.ACLs{},
	})
	for addr, want := range map[string]error{b.Addr(): nil, b.ListenerAddr("PUBLIC"): kerr.TopicAuthorizationFailed} {
		_, err := kadm.NewClient(connect(t, addr)).CreateTopic(t.Context(), 1, 1, nil, "t")
		require.ErrorIs(t, err, want)
		require.Equal(t, want == nil, peerAnswers(t, dialRaw(t, new(net.Dialer).DialContext, addr), peer.ReplicaKey))
	}
}
