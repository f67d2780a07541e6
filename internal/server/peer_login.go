package server

import (
	"context"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl"

	"github.com/brokerkit/brokerkit/internal/guard"
)

// Login secures a connection to the broker at addr with TLS and then SASL, either of
// which may be nil. What it returns is ready for any request. After an error, the
// connection is closed.
func Login(ctx context.Context, nc net.Conn, addr string, config *tls.Config, mechanism sasl.Mechanism) (_ net.Conn, err error) {
	ctx, cancel := context.WithTimeout(ctx, loginTimeout)
	defer cancel()
	stop := context.AfterFunc(ctx, func() { _ = nc.Close() })
	defer func() {
		if !stop() || err != nil {
			_ = nc.Close()
			err = &net.OpError{Op: "dial", Net: "tcp", Err: fmt.Errorf("log in to %s: %w", addr, errors.Join(err, ctx.Err()))}
		}
	}()
	defer guard.Recover(&err, "the cluster's identity")
	secured := nc
	if config != nil {
		if config = config.Clone(); config.ServerName == "" {
			config.ServerName, _, _ = net.SplitHostPort(addr)
		}
		client := tls.Client(nc, config)
		if err := client.HandshakeContext(ctx); err != nil {
			return nil, err
		}
		secured = abruptTLS{client}
	}
	if mechanism != nil {
		err = runSASL(ctx, secured, addr, mechanism)
	}
	return secured, err
}

// abruptTLS closes without saying goodbye, which could wait for a peer that does not read.
type abruptTLS struct{ *tls.Conn }

func (c abruptTLS) Close() error { return c.NetConn().Close() }

func runSASL(ctx context.Context, nc net.Conn, addr string, mechanism sasl.Mechanism) error {
	offer := &kmsg.SASLHandshakeResponse{Version: 1}
	if err := roundTrip(nc, &kmsg.SASLHandshakeRequest{Version: 1, Mechanism: mechanism.Name()}, offer); err != nil {
		return err
	}
	if err := kerr.ErrorForCode(offer.ErrorCode); err != nil {
		return fmt.Errorf("it offers SASL %v, not %s: %w", offer.SupportedMechanisms, mechanism.Name(), err)
	}
	session, message, err := mechanism.Authenticate(ctx, addr)
	for done := false; err == nil && (!done || len(message) > 0); {
		resp := &kmsg.SASLAuthenticateResponse{}
		if err = roundTrip(nc, &kmsg.SASLAuthenticateRequest{SASLAuthBytes: message}, resp); err == nil {
			err = kerr.ErrorForCode(resp.ErrorCode)
		}
		if err != nil || done {
			break
		}
		done, message, err = session.Challenge(resp.SASLAuthBytes)
	}
	return err
}

// roundTrip is for versions that are not flexible.
func roundTrip(nc net.Conn, req kmsg.Request, resp kmsg.Response) error {
	if _, err := nc.Write(kmsg.NewRequestFormatter().AppendRequest(nil, req, 0)); err != nil {
		return err
	}
	var head [4 + 4]byte
	if _, err := io.ReadFull(nc, head[:]); err != nil {
		return err
	}
	size := binary.BigEndian.Uint32(head[:])
	if size < 4 || size > maxLoginBytes {
		return fmt.Errorf("a reply begins %q, which is not Kafka's protocol", head[:])
	}
	body, err := readFrame(nc, nil, int(size-4))
	if err != nil {
		return err
	}
	return resp.ReadFrom(body)
}
