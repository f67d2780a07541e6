package broker_test

import (
	"context"
	"crypto/tls"
	"log/slog"
	"net"
	"runtime"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl"
	saslplain "github.com/twmb/franz-go/pkg/sasl/plain"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker"
	"github.com/brokerkit/brokerkit/broker/auth"
	"github.com/brokerkit/brokerkit/broker/brokertest"
	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/internal/testing/testcert"
)

// A mine panics the first time that the hook at its place is called, once it is armed.
type mine struct {
	place string
	armed atomic.Bool
}

func (m *mine) at(place string) {
	if place == m.place && m.armed.Swap(false) {
		panic("mine in " + place)
	}
}

type minedListener struct {
	net.Listener
	*mine
}

func (l minedListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	if l.place == "Accept" && l.armed.Load() {
		defer conn.Close()
		l.at("Accept")
	}
	return minedConn{conn, l.mine, "accepted "}, nil
}

func (l minedListener) Close() error {
	defer l.at("Listener.Close")
	return l.Listener.Close()
}

type minedConn struct {
	net.Conn
	*mine
	kind string
}

func (c minedConn) Read(p []byte) (int, error)  { c.at(c.kind + "Read"); return c.Conn.Read(p) }
func (c minedConn) Write(p []byte) (int, error) { c.at(c.kind + "Write"); return c.Conn.Write(p) }
func (c minedConn) RemoteAddr() net.Addr        { c.at(c.kind + "RemoteAddr"); return c.Conn.RemoteAddr() }
func (c minedConn) Close() error                { defer c.at(c.kind + "Close"); return c.Conn.Close() }

type minedAuthenticator struct {
	auth.Plain
	*mine
}

func (a minedAuthenticator) Mechanisms() []string { a.at("Mechanisms"); return a.Plain.Mechanisms() }

func (a minedAuthenticator) Begin(ctx context.Context, login auth.Login) (auth.Exchange, error) {
	a.at("Begin")
	return a.Plain.Begin(ctx, login)
}

type minedHandler struct {
	slog.Handler
	*mine
}

func (h minedHandler) WithAttrs([]slog.Attr) slog.Handler { return h }
func (h minedHandler) Handle(ctx context.Context, r slog.Record) error {
	h.at("Logger")
	return h.Handler.Handle(ctx, r)
}

// lay puts the mine in every hook of a broker in a secured cluster.
func (m *mine) lay(cfg *broker.Config, serving, dialing *tls.Config) {
	cfg.Logger = slog.New(minedHandler{new(logBuffer).logger().Handler(), m})
	cfg.Listener = minedListener{cfg.Listener, m}
	dial := cfg.Dial
	cfg.Dial = func(ctx context.Context, network, addr string) (net.Conn, error) {
		m.at("Dial")
		conn, err := dial(ctx, network, addr)
		return minedConn{conn, m, "dialed "}, err
	}
	cfg.Security.TLS, cfg.Identity.TLS = serving.Clone(), dialing.Clone()
	cfg.Security.TLS.GetConfigForClient = func(*tls.ClientHelloInfo) (*tls.Config, error) { m.at("GetConfigForClient"); return serving, nil }
	cfg.Identity.TLS.VerifyConnection = func(tls.ConnectionState) error { m.at("Identity.TLS"); return nil }
	cfg.Identity.SASL = m.login("broker", "Identity.SASL")
	cfg.Identity.Principals = []string{"User:broker"}
	cfg.Security.Authenticator = minedAuthenticator{func(context.Context, auth.Credentials) error { m.at("Exchange"); return nil }, m}
	cfg.Authorizer = auth.AuthorizerFunc(func(_ context.Context, a auth.Action) bool { m.at("Authorizer " + string(a.Operation)); return true })
	cfg.Intercept = func(_ context.Context, req broker.Request) (v broker.Verdict) {
		if req.Principal == "User:client" {
			m.at("Intercept")
			v.Amend = func(resp kmsg.Response) { m.at("Amend " + kmsg.NameForKey(resp.Key())) }
		}
		return v
	}
}

func (m *mine) login(user, place string) sasl.Mechanism {
	return saslplain.Plain(func(context.Context) (saslplain.Auth, error) {
		m.at(place)
		return saslplain.Auth{User: user, Pass: "any"}, nil
	})
}

func TestAClusterCarriesOnAfterAPanicInAnyHook(t *testing.T) {
	ca := testcert.New(t)
	serving, dialing := ca.Config("server"), ca.Config("")
	now := time.Now() // which the clock in a bubble is not
	dialing.ServerName, dialing.Time = "127.0.0.1", func() time.Time { return now }
	for _, place := range []string{
		"Logger", "Accept", "Listener.Close", "accepted Read", "accepted Write", "accepted RemoteAddr", "accepted Close",
		"Dial", "dialed Read", "dialed Write", "dialed Close", "Identity.TLS", "Identity.SASL",
		"GetConfigForClient", "Mechanisms", "Begin", "Exchange", "Intercept", "Amend Produce", "Amend Fetch",
		"Authorizer " + string(brokerkit.OpWrite), "Authorizer " + string(brokerkit.OpRead), "Authorizer " + string(brokerkit.OpDescribe),
	} {
		t.Run(place, func(t *testing.T) {
			m := &mine{place: place}
			inCluster(t, brokertest.Config{Configure: func(cfg *broker.Config) { m.lay(cfg, serving, dialing) }}, func(t *testing.T, c *brokertest.Cluster) {
				m.armed.Store(true)
				c.Stop(3)
				c.Restart(3)
				client := connect(t, c.Addrs()[0], as("client"), kgo.ConsumeTopics("t"), kgo.FetchMaxWait(time.Minute), kgo.AlwaysRetryEOF(),
					kgo.Dialer(func(ctx context.Context, network, addr string) (net.Conn, error) {
						conn, err := c.Dial(ctx, network, addr)
						if err != nil {
							return nil, err
						}
						return tls.Client(conn, dialing), nil
					}))
				ctx, cancel := context.WithTimeout(t.Context(), 10*time.Minute)
				defer cancel()
				require.NoError(t, client.ProduceSync(ctx, kgo.StringRecord("once")).FirstErr())
				require.Len(t, client.PollFetches(ctx).Records(), 1)
				c.WaitISR("t", 0, 1, 2, 3)
				require.False(t, m.armed.Load(), "the hook was never called")
			})
		})
	}
}

func TestAHookThatEndsItsGoroutineCostsOneConnection(t *testing.T) {
	b := start(t, broker.Config{Intercept: func(context.Context, broker.Request) broker.Verdict {
		runtime.Goexit() // as t.Fatal does
		return broker.Verdict{}
	}})
	conn := dialRaw(t, b.Dial, b.Addr())
	conn.send(frame(kmsg.NewPtrApiVersionsRequest(), 0))
	conn.requireClosedUnanswered()
}

func TestAPanicInPlacementFailsOnlyThatTopic(t *testing.T) {
	b := start(t, broker.Config{Placement: func(ctx context.Context, req controller.PlacementRequest) ([][]brokerkit.BrokerID, error) {
		if req.Topic == "mined" {
			panic("bug")
		}
		return controller.Spread(ctx, req)
	}})
	require.ErrorContains(t, b.CreateTopic(t.Context(), broker.Topic{Name: "mined"}), "panic")
	require.NoError(t, b.CreateTopic(t.Context(), broker.Topic{Name: "t"}))
}

type addresslessListener struct{ net.Listener }

func (addresslessListener) Addr() net.Addr { panic("bug") }

func TestAPanicDuringStartIsAnErrorAndClosesTheListener(t *testing.T) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	_, err = broker.Start(t.Context(), broker.Config{Dir: t.TempDir(), Listener: addresslessListener{l}})
	require.ErrorContains(t, err, "panic")
	require.ErrorIs(t, l.Close(), net.ErrClosed)
}

func TestAPanicInALoopOverRecordsIsTheCallersAndLeavesNothingBehind(t *testing.T) {
	b := start(t, broker.Config{})
	produce(t, b, "t", valued("a")...)
	require.PanicsWithValue(t, "bug", func() {
		for _, err := range b.Follow(t.Context(), "t", 0, broker.Earliest) {
			require.NoError(t, err)
			panic("bug")
		}
	})
	require.Len(t, read(t, b), 1)
}
