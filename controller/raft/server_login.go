package raft

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"slices"
	"time"

	"github.com/brokerkit/brokerkit/broker/auth"
	"github.com/brokerkit/brokerkit/internal/guard"
	"github.com/brokerkit/brokerkit/internal/principal"
	"github.com/brokerkit/brokerkit/internal/syncx"
)

// A connection to a voter begins with TLS, if that is configured. A SASL login follows, if that
// is, as a series of requests of opLogin. Until its principal is known to be a broker's, a
// connection gets little time and little memory, and no other request is answered.
//
// On a trusted network a voter takes part in both, but insists on neither. So it works beside
// voters that have no security yet, and beside those that already insist.
const (
	loginTimeout  = 10 * time.Second
	maxLoginFrame = 64 << 10
	// refusalDelay slows the guessing of passwords.
	refusalDelay = 100 * time.Millisecond
	// tlsHandshakeRecord is the first byte that a client of TLS sends.
	tlsHandshakeRecord = 0x16
)

var (
	errLoginNeeded = errors.New("it needs a SASL login, with the brokers' own credentials")
	errLoginFailed = errors.New("it refused the SASL login")
	errNoLogins    = errors.New("it takes no SASL login")
)

// A peerSession is the other end of one of a voter's connections.
type peerSession struct {
	// admitted is set once it may make any request, which it can until expires, unless that is zero.
	admitted bool
	expires  time.Time
	// process is that of the announcements on this connection, if it carries any.
	process string

	login    auth.Login
	exchange auth.Exchange
}

// handshake runs the TLS handshake, and returns the connection to use from then on.
func (s *server) handshake(ctx context.Context, conn net.Conn) (net.Conn, *peerSession, error) {
	cfg := s.voter.cfg
	from := &peerSession{login: auth.Login{RemoteAddr: conn.RemoteAddr()}, admitted: cfg.TrustedNetwork || cfg.Authenticator == nil}
	if cfg.ServerTLS == nil {
		return conn, from, nil
	}
	if cfg.TrustedNetwork {
		buffered := bufferedConn{conn, bufio.NewReader(conn)}
		if first, _ := buffered.in.Peek(1); len(first) == 0 || first[0] != tlsHandshakeRecord {
			return buffered, from, nil
		}
		conn = buffered
	}
	secured := tls.Server(conn, cfg.ServerTLS)
	if err := secured.HandshakeContext(ctx); err != nil {
		return conn, nil, err
	}
	from.login.TLS = new(secured.ConnectionState())
	if cfg.TrustedNetwork || cfg.Authenticator != nil || len(cfg.Principals) == 0 {
		return secured, from, nil
	}
	if len(from.login.TLS.VerifiedChains) == 0 {
		return secured, nil, cfg.checkPrincipal(auth.Anonymous)
	}
	name, err := cfg.rules.Of(from.login.TLS.VerifiedChains[0][0])
	if err != nil {
		return secured, nil, denialError{err}
	}
	return secured, from, cfg.checkPrincipal(name)
}

type bufferedConn struct {
	net.Conn
	in *bufio.Reader
}

func (c bufferedConn) Read(p []byte) (int, error) { return c.in.Read(p) }

func (cfg *Config) checkPrincipal(name string) error {
	if !slices.Contains(cfg.Principals, name) {
		return denialError{fmt.Errorf("%q is not among the brokers' principals: list every broker in inter.broker.principals, or in Go in Config.Principals", name)}
	}
	return nil
}

// logIn answers one message of a login. With an error, the reply refuses it.
func (s *server) logIn(ctx context.Context, from *peerSession, req *request) (*reply, error) {
	cfg := s.voter.cfg
	if cfg.Authenticator == nil {
		return failure(denialError{errNoLogins}), errNoLogins
	}
	var step auth.Step
	err := guard.Call("the Authenticator", func() (err error) {
		if !principal.MayBeBroker(req.Mechanism, cfg.SASL.Name()) {
			return errors.New("brokers do not log in with tokens")
		}
		step, err = from.step(ctx, cfg.Authenticator, req)
		return err
	})
	if err != nil {
		syncx.Sleep(ctx, refusalDelay)
		return failure(denialError{errLoginFailed}), fmt.Errorf("SASL %.32q failed: %w", req.Mechanism, err)
	}
	if step.Principal != "" {
		if err := cfg.checkPrincipal(step.Principal); err != nil {
			return failure(err), err
		}
		from.admitted, from.expires = true, step.Expires
	}
	return &reply{Token: step.Reply}, nil
}

func (c *peerSession) step(ctx context.Context, authenticator auth.Authenticator, req *request) (step auth.Step, err error) {
	if c.exchange == nil {
		if offered := authenticator.Mechanisms(); !slices.Contains(offered, req.Mechanism) {
			return step, fmt.Errorf("the mechanisms on offer are %v", offered)
		}
		c.login.Mechanism = req.Mechanism
		if c.exchange, err = authenticator.Begin(ctx, c.login); err != nil {
			return step, err
		}
	}
	step, err = c.exchange(req.Token)
	return step, errors.Join(err, step.Refusal)
}

func (c *peerSession) expired() bool { return !c.expires.IsZero() && time.Now().After(c.expires) }
