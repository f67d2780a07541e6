package server

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit/broker/auth"
	"github.com/brokerkit/brokerkit/internal/syncx"
)

// Session expiry and re-authentication (KIP-368).
//
// A SASL session ends when its credential does, or after connections.max.reauth.ms. The client is
// told the lifetime, and before that is over it sends a new SaslHandshake on the same connection.
// It must then prove the same principal by the same mechanism. Any other request that arrives
// after the end closes the connection, whether or not the client could have been told.

// minReauthInterval is how soon one re-authentication may follow another.
const minReauthInterval = time.Second

var errSessionExpired = errors.New("its SASL session has expired, and it did not log in again")

// A saslSession is a connection's SASL login. After the first login, only the holder of the
// execution token uses it.
type saslSession struct {
	login auth.Login
	// expires is zero if the session has no end. It may be in the past from the start.
	expires time.Time
	// reauth is the exchange of a re-authentication in progress. The last one began at lastReauth.
	reauth     *saslExchange
	lastReauth time.Time
}

// A saslExchange is the server's side of one SASL conversation.
type saslExchange struct {
	ctx  context.Context
	end  context.CancelFunc
	next auth.Exchange
	// refusal, once set, is the answer to whatever comes next.
	refusal error
	// counted is set once the refusal is among the failed logins.
	counted bool
}

func (c *conn) beginExchange(login auth.Login) *saslExchange {
	e := &saslExchange{}
	e.ctx, e.end = context.WithTimeout(c.connected, loginTimeout)
	e.next, e.refusal = c.listener.Authenticator.Begin(e.ctx, login)
	return e
}

// advance answers one message. It returns the response for a client, and an error if the
// connection must then be closed. The principal is set once the client has proved it.
func (c *conn) advance(e *saslExchange, message []byte) (resp *kmsg.SASLAuthenticateResponse, principal string, err error) {
	var step auth.Step
	if e.refusal == nil {
		step, e.refusal = e.next(message)
	}
	if e.refusal == nil && step.Principal != "" && step.Refusal == nil {
		e.refusal = c.checkPrincipal(step.Principal)
	}
	switch {
	case errors.Is(e.refusal, auth.ErrUnavailable):
		resetOnClose(c.Conn) // clients try again after a reset, and give up after a refusal
		return nil, "", c.loginError(e.refusal)
	case e.refusal != nil:
		c.countRefusal(e)
		message := "Authentication failed: invalid credentials for SASL " + c.session.login.Mechanism
		return &kmsg.SASLAuthenticateResponse{ErrorCode: kerr.SaslAuthenticationFailed.Code, ErrorMessage: &message}, "", c.loginError(e.refusal)
	case step.Refusal != nil:
		e.refusal = step.Refusal
		c.countRefusal(e)
		return &kmsg.SASLAuthenticateResponse{SASLAuthBytes: step.Reply}, "", nil
	case step.Principal == "":
		return &kmsg.SASLAuthenticateResponse{SASLAuthBytes: step.Reply}, "", nil
	}
	return &kmsg.SASLAuthenticateResponse{SASLAuthBytes: step.Reply, SessionLifetimeMillis: c.beginSession(step.Expires)}, step.Principal, nil
}

func (c *conn) checkPrincipal(principal string) error {
	switch {
	case principal == auth.Local:
		return errors.New("the authenticator named the principal that is kept for the broker's own program")
	case c.session.reauth != nil && principal != c.from.principal:
		return fmt.Errorf("%q tried to go on as %q", c.from.principal, principal)
	}
	return nil
}

// loginError describes a failed login. It does not wrap the cause, which could then be taken for
// a hang-up and go unlogged.
func (c *conn) loginError(cause error) error {
	return fmt.Errorf("SASL %s failed: %s", c.session.login.Mechanism, cause.Error())
}

// countRefusal counts a failed login once, and pauses to slow the guessing of passwords.
func (c *conn) countRefusal(e *saslExchange) {
	if e.counted {
		return
	}
	e.counted = true
	c.server.counters.failedLogins.Add(1)
	syncx.Sleep(e.ctx, refusalDelay)
}

// beginSession returns the lifetime to tell the client, in which zero means no limit.
func (c *conn) beginSession(credentialExpires time.Time) (millis int64) {
	now := time.Now()
	expires := credentialExpires
	if limit := c.server.limits.MaxSession; limit > 0 && (expires.IsZero() || expires.Sub(now) > limit) {
		expires = now.Add(limit)
	}
	c.session.expires = expires
	if expires.IsZero() {
		return 0
	}
	return max(expires.Sub(now).Round(time.Millisecond).Milliseconds(), 1)
}

// checkSession fails if the SASL session does not allow a request, which holds the execution token.
// If the request is part of a re-authentication, it says so and sets the call's serve.
func (c *conn) checkSession(next *call) (isReauth bool, err error) {
	s := &c.session
	if s.expires.IsZero() {
		return false, nil
	}
	switch req := next.request.(type) {
	case *kmsg.SASLHandshakeRequest:
		if s.reauth == nil && req.Version > 0 && next.arrived.Sub(s.lastReauth) >= minReauthInterval {
			next.serve = onConn(c.beginReauth)
			return true, c.throttleLogin()
		}
	case *kmsg.SASLAuthenticateRequest:
		if s.reauth != nil && s.reauth.ctx.Err() == nil && len(req.SASLAuthBytes) <= maxLoginBytes {
			next.serve = onConn(c.continueReauth)
			return true, nil
		}
	}
	switch {
	case s.reauth != nil && s.reauth.refusal != nil:
		return false, c.loginError(s.reauth.refusal)
	case s.reauth != nil:
		return false, fmt.Errorf("the client began to log in again, and sent %s that was out of turn, late or too large", next.api.name())
	case !next.arrived.Before(s.expires):
		return false, errSessionExpired
	}
	return false, nil
}

func (c *conn) beginReauth(next *call, out *output) error {
	s := &c.session
	req := next.request.(*kmsg.SASLHandshakeRequest)
	resp, refused := c.handshakeResponse(req)
	if refused == nil {
		s.lastReauth = next.arrived
		s.reauth = c.beginExchange(s.login)
		if req.Mechanism != s.login.Mechanism {
			s.reauth.end() // as in Kafka, its next message closes the connection
			s.reauth.refusal = fmt.Errorf("the client tried to go on with %s", req.Mechanism)
		}
	}
	return errors.Join(refused, out.add(next.correlationID, resp))
}

func (c *conn) continueReauth(next *call, out *output) error {
	s := &c.session
	req := next.request.(*kmsg.SASLAuthenticateRequest)
	resp, principal, err := c.advance(s.reauth, req.SASLAuthBytes)
	if principal != "" {
		s.reauth.end()
		s.reauth = nil
	}
	if resp == nil {
		return err
	}
	resp.Version = req.Version
	return errors.Join(err, out.add(next.correlationID, resp))
}

// onConn adapts a step of a login, which needs only its connection, to a call's serve function.
func onConn(step func(*call, *output) error) serveFunc {
	return func(_ *Server, _ context.Context, next *call, out *output) error { return step(next, out) }
}
