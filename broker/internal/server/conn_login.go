package server

import (
	"bytes"
	"cmp"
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
	"github.com/brokerkit/brokerkit/internal/principal"
)

// Listener describes the listener that accepted a connection.
type Listener struct {
	// Name is empty for the main one, which brokers use among themselves.
	Name          string
	TLS           *tls.Config
	Authenticator auth.Authenticator
	Rules         principal.Rules
	// Local is set for in-memory connections from the program that embeds the broker.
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
	c.from.principal = auth.Anonymous
	if l.Local {
		c.from.principal = auth.Local
		c.from.trusted = true
		return nil
	}
	if l.TLS != nil || l.Authenticator != nil {
		if err := c.throttleLogin(); err != nil {
			return err
		}
		if err := c.secure(); err != nil {
			return err
		}
	}
	// Only the main listener can vouch for a broker. Another may have other users of the same
	// names, or anonymous ones.
	c.from.trusted = l.Name == "" && slices.Contains(c.server.Peers, c.from.principal) &&
		principal.MayBeBroker(c.session.login.Mechanism, c.server.PeerMechanism)
	return nil
}

// secure runs whichever of TLS and SASL the listener has, and sets the client's principal.
func (c *conn) secure() (err error) {
	ctx, cancel := context.WithTimeout(c.connected, loginTimeout)
	defer cancel()
	defer context.AfterFunc(ctx, c.closeWithReset)() // a client takes an orderly close during a login as final

	login := auth.Login{RemoteAddr: c.RemoteAddr(), Stored: storedUsers{c.server}}
	if secured, ok := c.Conn.(*tls.Conn); ok {
		if err := secured.HandshakeContext(ctx); err != nil {
			if alert, ok := errors.AsType[*net.OpError](err); ok && alert.Op == "remote error" {
				err = errors.New(err.Error()) // unwrapped, so that the client's alert is logged and not taken for a hang-up
			}
			return fmt.Errorf("the TLS handshake failed: %w", err)
		}
		login.TLS = new(secured.ConnectionState())
	}
	switch {
	case c.listener.Authenticator != nil:
		c.from.principal, err = c.saslLogin(ctx, login)
	case len(login.TLS.VerifiedChains) > 0:
		cert := login.TLS.VerifiedChains[0][0]
		c.from.principal, err = c.listener.Rules.Of(cert)
		c.from.formerPrincipal = principal.Former(cert, c.from.principal)
	}
	return err
}

// saslLogin answers ApiVersions until a handshake has chosen a mechanism, and then runs that.
func (c *conn) saslLogin(ctx context.Context, login auth.Login) (principal string, err error) {
	for {
		next, err := c.readLoginCall()
		if err != nil {
			return "", err
		}
		switch req := next.request.(type) {
		case *kmsg.ApiVersionsRequest:
			if err := errors.Join(next.serve(c.server, ctx, next, &c.out), c.out.flush()); err != nil {
				return "", err
			}
		case *kmsg.SASLHandshakeRequest:
			resp, refused := c.handshakeResponse(req)
			if err := errors.Join(refused, c.sendNow(next, resp)); err != nil {
				return "", err
			}
			login.Mechanism = req.Mechanism
			c.session.login = login
			return c.authenticate(req.Version == 0)
		default:
			return "", fmt.Errorf("the client sent %s without authenticating", next.api.name())
		}
	}
}

// handshakeResponse returns the response to a SaslHandshake. If it also returns an error, the
// connection must be closed after the response is sent.
func (c *conn) handshakeResponse(req *kmsg.SASLHandshakeRequest) (*kmsg.SASLHandshakeResponse, error) {
	resp := &kmsg.SASLHandshakeResponse{Version: req.Version, SupportedMechanisms: c.listener.Authenticator.Mechanisms()}
	if !slices.Contains(resp.SupportedMechanisms, req.Mechanism) {
		resp.ErrorCode = kerr.UnsupportedSaslMechanism.Code
		return resp, fmt.Errorf("the client asked for SASL %.32q, and is offered %v", req.Mechanism, resp.SupportedMechanisms)
	}
	return resp, nil
}

// authenticate runs a SASL exchange. bare is set after SaslHandshake version 0, when the messages
// come in frames with no Kafka header.
func (c *conn) authenticate(bare bool) (principal string, err error) {
	e := c.beginExchange(c.session.login)
	defer e.end()
	for principal == "" {
		message, respond, err := c.readToken(bare)
		if err != nil && e.refusal != nil {
			err = c.loginError(e.refusal) // which is why the client left
		}
		if err != nil {
			return "", err
		}
		var resp *kmsg.SASLAuthenticateResponse
		resp, principal, err = c.advance(e, message)
		if resp != nil {
			err = cmp.Or(err, respond(resp))
		}
		if err != nil {
			return "", err
		}
	}
	return principal, nil
}

// readToken returns the client's next message, and a function that answers it.
func (c *conn) readToken(bare bool) (message []byte, respond func(*kmsg.SASLAuthenticateResponse) error, err error) {
	if bare {
		message, err = c.readLoginFrame()
		return message, func(resp *kmsg.SASLAuthenticateResponse) error {
			if resp.ErrorCode == 0 {
				c.out.buf = append(kbin.AppendInt32(c.out.buf, int32(len(resp.SASLAuthBytes))), resp.SASLAuthBytes...)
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
		return nil, nil, fmt.Errorf("the client sent %s in the middle of authenticating", next.api.name())
	}
	return req.SASLAuthBytes, func(resp *kmsg.SASLAuthenticateResponse) error {
		resp.Version = req.Version
		return c.sendNow(next, resp)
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
	next, err := c.readCall(size, false, nil)
	if err == nil {
		c.out.memory.Absorb(&next.memory.Claim) // until it is answered
	}
	return next, err
}

func (c *conn) sendNow(to *call, resp kmsg.Response) error {
	if err := c.out.add(to.correlationID, resp); err != nil {
		return err
	}
	return c.out.flush()
}

// authorizePeer refuses a request between brokers from anyone else.
func (c *conn) authorizePeer() error {
	switch s := c.server; {
	case !s.Clustered || c.listener.Name != "":
		return errors.New("a request between brokers came where none is expected")
	case len(s.Peers) > 0 && !c.from.trusted:
		return fmt.Errorf("a request between brokers came from %q, and the cluster's own principals are %s", c.from.principal, strings.Join(s.Peers, " and "))
	}
	return nil
}
