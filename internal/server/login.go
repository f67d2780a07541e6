package server

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit/broker/auth"
)

// Listener is the way in that a connection came by.
type Listener struct {
	// Name is empty for the main one, which brokers use among themselves.
	Name          string
	TLS           *tls.Config
	Authenticator auth.Authenticator
	// Local is set for connections through memory.
	Local bool
}

// A client that has not authenticated gets little time and little memory.
const (
	loginTimeout  = 10 * time.Second
	maxLoginBytes = 64 << 10
	// refusalDelay slows the guessing of passwords.
	refusalDelay = 100 * time.Millisecond
)

// login finds out who the client is, before any of its other requests is read.
func (c *conn) login() error {
	l := c.listener
	if c.from.principal = auth.Anonymous; l.Local {
		c.from.principal, c.from.trusted = auth.Local, true
		return nil
	}
	if l.TLS != nil || l.Authenticator != nil {
		if err := c.prove(); err != nil {
			return err
		}
	}
	// Another listener may have other users of the same names, or anonymous ones.
	c.from.trusted = l.Name == "" && slices.Contains(c.server.Peers, c.from.principal)
	return nil
}

// prove runs whichever of TLS and SASL the listener has.
func (c *conn) prove() error {
	ctx, cancel := context.WithTimeout(c.connected, loginTimeout)
	defer cancel()
	defer context.AfterFunc(ctx, c.abort)()

	login := auth.Login{RemoteAddr: c.RemoteAddr()}
	if secured, ok := c.Conn.(*tls.Conn); ok {
		if err := secured.HandshakeContext(ctx); err != nil {
			if alert, ok := errors.AsType[*net.OpError](err); ok && alert.Op == "remote error" {
				err = errors.New(err.Error()) // the client's reason, which must not pass for a hang-up
			}
			return fmt.Errorf("the TLS handshake failed: %w", err)
		}
		if login.TLS = new(secured.ConnectionState()); len(login.TLS.VerifiedChains) > 0 {
			c.from.principal = "User:" + login.TLS.VerifiedChains[0][0].Subject.String()
		}
	}
	if c.listener.Authenticator == nil {
		return nil
	}
	principal, err := c.sasl(ctx, login)
	if c.from.principal = principal; principal == auth.Local {
		return errors.New("the authenticator named the principal that is kept for the broker's own program")
	}
	return err
}

// sasl answers ApiVersions until a handshake has chosen a mechanism, and then runs that.
func (c *conn) sasl(ctx context.Context, login auth.Login) (principal string, err error) {
	for {
		next, err := c.readLoginCall()
		if err != nil {
			return "", err
		}
		switch req := next.request.(type) {
		case *kmsg.ApiVersionsRequest:
			if err := errors.Join(next.api.serve(c.server, ctx, next, &c.out), c.out.flush()); err != nil {
				return "", err
			}
		case *kmsg.SASLHandshakeRequest:
			resp := &kmsg.SASLHandshakeResponse{Version: req.Version, SupportedMechanisms: c.listener.Authenticator.Mechanisms()}
			if !slices.Contains(resp.SupportedMechanisms, req.Mechanism) {
				resp.ErrorCode = kerr.UnsupportedSaslMechanism.Code
				return "", errors.Join(fmt.Errorf("the client asked for SASL %.32q, and is offered %v", req.Mechanism, resp.SupportedMechanisms), c.answer(next, resp))
			}
			if err := c.answer(next, resp); err != nil {
				return "", err
			}
			login.Mechanism = req.Mechanism
			return c.authenticate(ctx, login, req.Version == 0)
		default:
			return "", fmt.Errorf("the client sent %s without authenticating", apiName(next.api.key))
		}
	}
}

// authenticate runs an exchange. Before SaslHandshake version 1, its messages are bare frames.
func (c *conn) authenticate(ctx context.Context, login auth.Login, bare bool) (principal string, err error) {
	exchange, refusal := c.listener.Authenticator.Begin(ctx, login)
	for step := (auth.Step{}); ; {
		message, respond, err := c.readToken(bare)
		if err != nil {
			return "", err
		}
		if refusal == nil {
			step, refusal = exchange(message)
		}
		if refusal != nil {
			c.server.counters.failedLogins.Add(1)
			select {
			case <-time.After(refusalDelay):
			case <-ctx.Done():
			}
			_ = respond(nil, new("Authentication failed: invalid credentials for SASL "+login.Mechanism))
			// The cause is not wrapped, lest it pass for a client hanging up.
			return "", fmt.Errorf("SASL %s failed: %s", login.Mechanism, refusal.Error())
		}
		if err := respond(step.Reply, nil); err != nil || step.Principal != "" {
			return step.Principal, err
		}
	}
}

// readToken returns the client's next message, and a function that replies or refuses.
func (c *conn) readToken(bare bool) (message []byte, respond func(reply []byte, refusal *string) error, err error) {
	if bare {
		message, err = c.readLoginFrame()
		return message, func(reply []byte, refusal *string) error {
			if refusal == nil {
				c.out.buf = append(kbin.AppendInt32(c.out.buf, int32(len(reply))), reply...)
			}
			return c.out.flush()
		}, err
	}
	next, err := c.readLoginCall()
	if err != nil {
		return nil, nil, err
	}
	req, ok := next.request.(*kmsg.SASLAuthenticateRequest)
	if !ok {
		return nil, nil, fmt.Errorf("the client sent %s in the middle of authenticating", apiName(next.api.key))
	}
	return req.SASLAuthBytes, func(reply []byte, refusal *string) error {
		resp := &kmsg.SASLAuthenticateResponse{Version: req.Version, SASLAuthBytes: reply, ErrorMessage: refusal}
		if refusal != nil {
			resp.ErrorCode = kerr.SaslAuthenticationFailed.Code
		}
		return c.answer(next, resp)
	}, nil
}

func (c *conn) readLoginSize() (int, error) {
	head, err := c.in.take(4)
	if err != nil {
		return 0, err
	}
	size := binary.BigEndian.Uint32(head)
	if size > maxLoginBytes {
		return 0, fmt.Errorf("a client that has not authenticated sent a request of %d bytes; does it use TLS where this listener does not?", size)
	}
	return int(size), nil
}

func (c *conn) readLoginFrame() ([]byte, error) {
	size, err := c.readLoginSize()
	if err != nil {
		return nil, err
	}
	frame, err := c.in.take(size)
	return bytes.Clone(frame), err
}

func (c *conn) readLoginCall() (*call, error) {
	size, err := c.readLoginSize()
	if err != nil {
		return nil, err
	}
	next, err := c.readCall(size, false)
	if err == nil {
		c.out.memory.absorb(&next.memory.claim) // until it is answered
	}
	return next, err
}

func (c *conn) answer(to *call, resp kmsg.Response) error {
	if err := c.out.add(to.correlationID, resp); err != nil {
		return err
	}
	return c.out.flush()
}

// These two answer a client that has authenticated already, or has no need to.

func (s *Server) saslHandshake(_ context.Context, _ caller, _ *kmsg.SASLHandshakeRequest, resp *kmsg.SASLHandshakeResponse) {
	resp.ErrorCode = kerr.IllegalSaslState.Code
}

func (s *Server) saslAuthenticate(_ context.Context, _ caller, _ *kmsg.SASLAuthenticateRequest, resp *kmsg.SASLAuthenticateResponse) {
	resp.ErrorCode, resp.ErrorMessage = kerr.IllegalSaslState.Code, new("this connection needs no more authentication")
}

// admitPeer refuses a request between brokers from anyone else.
func (c *conn) admitPeer() error {
	switch s := c.server; {
	case !s.Clustered || c.listener.Name != "":
		return errors.New("a request between brokers came where none is expected")
	case len(s.Peers) > 0 && !c.from.trusted:
		return fmt.Errorf("a request between brokers came from %q, and the cluster's own principals are %s", c.from.principal, strings.Join(s.Peers, " and "))
	}
	return nil
}
