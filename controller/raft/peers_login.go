package raft

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"

	"github.com/brokerkit/brokerkit/internal/guard"
	"github.com/brokerkit/brokerkit/internal/saslclient"
	"github.com/brokerkit/brokerkit/internal/tlsclient"
)

// dial returns a connection on which any request may be made.
func (p *peers) dial(ctx context.Context, addr string) (net.Conn, error) {
	if p.own != nil && p.own.voter.self.Addr == addr {
		return p.own.localConn(), nil
	}
	conn, err := p.cfg.Dial(ctx, "tcp", addr)
	if err != nil {
		return nil, err
	}
	conn, err = p.logIn(ctx, conn, addr)
	if err == nil || !p.cfg.TrustedNetwork || ctx.Err() != nil {
		return conn, err
	}
	loginErr := err
	if conn, err = p.cfg.Dial(ctx, "tcp", addr); err != nil {
		return nil, err // the login failed because the voter was stopping
	}
	p.warnings.warn("raft: cannot use TLS or log in, so going on without, since the network is trusted", "voter", addr, "error", loginErr)
	return conn, nil
}

// logIn runs whichever of TLS and SASL are configured. After an error, the connection is closed.
func (p *peers) logIn(ctx context.Context, socket net.Conn, addr string) (net.Conn, error) {
	conn, stop := socket, context.AfterFunc(ctx, func() { closeAbruptly(socket) })
	err := guard.Call("a login", func() error {
		if p.cfg.TLS != nil {
			secured := tlsclient.New(socket, addr, p.cfg.TLS)
			if err := secured.Handshake(); err != nil {
				return fmt.Errorf("the TLS handshake failed: %w", err)
			}
			conn = secured
		}
		if p.cfg.SASL == nil {
			return nil
		}
		return saslclient.Run(ctx, p.cfg.SASL, addr, func(token []byte) ([]byte, error) {
			r, err := roundTrip(conn, encode(&request{Op: opLogin, Mechanism: p.cfg.SASL.Name(), Token: token}), maxLoginFrame)
			if err != nil {
				return nil, err
			}
			return r.Token, r.loginErr()
		})
	})
	if !stop() {
		err = errTimeout
	}
	if err != nil {
		closeAbruptly(socket)
		return nil, err
	}
	return conn, nil
}

// loginErr allows for a voter of a release without logins, which takes one for any unknown request.
func (r *reply) loginErr() error {
	if err := r.err(); err == nil || r.Denied || r.Unable == errNotOurs.Error() {
		return err
	}
	return denialError{errNoLogins}
}

// isSecurityRefusal reports whether an error shows that a voter is running, and set up with other security.
func isSecurityRefusal(err error) bool {
	_, badCertificate := errors.AsType[*tls.CertificateVerificationError](err)
	op, _ := errors.AsType[*net.OpError](err)
	alert := op != nil && op.Op == "remote error"
	return badCertificate || alert || errors.As(err, &denialError{}) || errors.As(err, &tls.RecordHeaderError{}) || err != nil && err.Error() == errNotOurs.Error()
}
