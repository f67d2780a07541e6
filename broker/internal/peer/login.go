package peer

import (
	"context"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl"

	"github.com/brokerkit/brokerkit/internal/guard"
	"github.com/brokerkit/brokerkit/internal/peerconn"
	"github.com/brokerkit/brokerkit/internal/saslclient"
	"github.com/brokerkit/brokerkit/internal/tlsclient"
)

const (
	// loginTimeout bounds the TLS handshake and the SASL exchange together.
	loginTimeout = 10 * time.Second
	// maxLoginBytes bounds each reply during a login.
	maxLoginBytes = 64 << 10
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
		client := tlsclient.New(nc, addr, config)
		if err := client.HandshakeContext(ctx); err != nil {
			return nil, err
		}
		secured = peerconn.WithoutCloseNotify(client)
	}
	if mechanism == nil {
		return secured, nil
	}
	began := time.Now()
	lifetime, err := runSASL(ctx, secured, addr, mechanism)
	if lifetime > 0 {
		secured = expiringConn{secured, began.Add(lifetime - lifetime/10)}
	}
	return secured, err
}

// An expiringConn has a SASL session with a lifetime. A broker does not re-authenticate on it: once
// nine tenths of the lifetime have passed, it opens another connection.
type expiringConn struct {
	net.Conn
	usableUntil time.Time
}

// Expiring implements [peerconn.ExpiringConn].
func (c expiringConn) Expiring() bool { return time.Now().After(c.usableUntil) }

// runSASL logs in, and returns the session's lifetime, which is zero if it has no end.
func runSASL(ctx context.Context, nc net.Conn, addr string, mechanism sasl.Mechanism) (lifetime time.Duration, err error) {
	offer := &kmsg.SASLHandshakeResponse{Version: 1}
	if err := roundTrip(nc, &kmsg.SASLHandshakeRequest{Version: 1, Mechanism: mechanism.Name()}, offer); err != nil {
		return 0, err
	}
	if err := kerr.ErrorForCode(offer.ErrorCode); err != nil {
		return 0, fmt.Errorf("it offers SASL %v, not %s: %w", offer.SupportedMechanisms, mechanism.Name(), err)
	}
	err = saslclient.Run(ctx, mechanism, addr, func(message []byte) ([]byte, error) {
		resp := &kmsg.SASLAuthenticateResponse{Version: 1}
		if err := roundTrip(nc, &kmsg.SASLAuthenticateRequest{Version: 1, SASLAuthBytes: message}, resp); err != nil {
			return nil, err
		}
		lifetime = time.Duration(min(resp.SessionLifetimeMillis, math.MaxInt32)) * time.Millisecond
		return resp.SASLAuthBytes, kerr.ErrorForCode(resp.ErrorCode)
	})
	return lifetime, err
}

// roundTrip sends one Kafka request, of a version that is not flexible, and reads the response.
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
	body, err := peerconn.ReadBytes(nc, nil, int(size-4))
	if err != nil {
		return err
	}
	return resp.ReadFrom(body)
}
