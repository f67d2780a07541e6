package wiring

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"strconv"
	"time"

	"github.com/brokerkit/brokerkit/internal/guard"
	"github.com/brokerkit/brokerkit/internal/guard/guardnet"
	"github.com/brokerkit/brokerkit/internal/peerconn"
)

const (
	// handshakeTimeout bounds the making of a connection, with its TLS handshake.
	handshakeTimeout      = 10 * time.Second
	defaultMaxConnections = 4096
)

// ListenConfig describes the port on which a broker talks to the others. Whoever is let in there can
// read every record and control the cluster. So without TLS the port must be on loopback, or the
// network must be declared trusted.
type ListenConfig struct {
	// Listen is the HOST:PORT to accept connections on. With no host it is loopback, and with port 0
	// or none it picks a free one.
	Listen string
	// Advertise is the HOST:PORT that the other brokers connect to. It defaults to Listen, and is
	// required if that is every interface. Port 0 stands for the port listened on.
	Advertise string

	// TLS turns on mutual TLS, whatever its ClientAuth says. It needs a certificate that is good for both
	// a server and a client, and RootCAs, which also stands in for a nil ClientCAs. [SecretTLS] makes one.
	TLS *tls.Config
	// Principals lists the subjects of the brokers' certificates, such as "CN=broker-1,O=shop". Both ends
	// of a connection check it. With none, any certificate from the authorities will do, so list them if
	// those also sign for anyone else.
	Principals []string
	// TrustedNetwork says that only brokers can reach the port or see its traffic. It takes the place of
	// TLS: anyone is let in, and records are sent in clear text, by sendfile where that is possible.
	TrustedNetwork bool

	// MaxConnections bounds the connections that the other brokers have open to this one. Each call in
	// progress has its own. Zero selects 4,096.
	MaxConnections int
	// Logger hears of refused connections. Nil discards.
	Logger *slog.Logger

	// Listener is used in place of Listen. The link closes it, even if [Listen] fails.
	Listener net.Listener
	// Dial connects to other brokers. Nil uses TCP.
	Dial func(ctx context.Context, network, addr string) (net.Conn, error)
}

// A port is the carrier of a link that uses TCP.
type port struct {
	security *portSecurity
	dial     guardnet.DialFunc
	clients  map[part]*peerconn.Client
	server   *portServer
}

// Listen opens a port, and returns a link to the brokers that have done the same. The context bounds
// only this call.
func Listen(ctx context.Context, cfg ListenConfig) (*Link, error) {
	link, err := listen(ctx, cfg)
	if err != nil {
		return nil, fmt.Errorf("wiring: listen: %w", err)
	}
	return link, nil
}

func listen(ctx context.Context, cfg ListenConfig) (_ *Link, err error) {
	listener := cfg.Listener
	if _, plain := listener.(*net.TCPListener); !plain { // a guard would keep its connections from using sendfile
		listener = guardnet.Listener(listener)
	}
	defer func() {
		if err != nil && listener != nil {
			_ = listener.Close()
		}
	}()
	defer guard.Recover(&err, "Listener.Addr")
	switch {
	case cfg.Listen != "" && listener != nil:
		return nil, errors.New("both Listen and Listener are set")
	case cfg.MaxConnections < 0:
		return nil, fmt.Errorf("MaxConnections is %d, which is negative", cfg.MaxConnections)
	}
	cfg.Logger = guard.Logger(cfg.Logger)
	security, err := newPortSecurity(cfg)
	if err != nil {
		return nil, err
	}
	if listener == nil {
		if listener, err = listenTCP(ctx, cfg.Listen); err != nil {
			return nil, err
		}
	}
	addr, err := advertisedAddr(cfg, listener.Addr())
	if err != nil {
		return nil, err
	}
	if err := security.checkOwnPort(ctx, listener.Addr(), addr, cfg.Logger); err != nil {
		return nil, err
	}

	link := newLink(addr)
	p := &port{security: security, dial: guardnet.Dial(cfg.Dial), clients: map[part]*peerconn.Client{}}
	for to := range partCosts {
		p.clients[to] = peerconn.NewClient(to, p.connect, "is stopping, has too many connections, expects TLS, or refuses this one's certificate")
	}
	p.server = startPortServer(link, listener, security, cmp.Or(cfg.MaxConnections, defaultMaxConnections), cfg.Logger)
	link.carrier = p
	return link, nil
}

func listenTCP(ctx context.Context, addr string) (net.Listener, error) {
	host, number, err := net.SplitHostPort(cmp.Or(addr, ":0"))
	if err != nil {
		return nil, err
	}
	return new(net.ListenConfig).Listen(ctx, "tcp", net.JoinHostPort(cmp.Or(host, "127.0.0.1"), number))
}

// advertisedAddr keeps the host's name as it was given, since that is what a certificate is for.
func advertisedAddr(cfg ListenConfig, bound net.Addr) (string, error) {
	boundHost, boundPort, _ := net.SplitHostPort(bound.String())
	given := cmp.Or(cfg.Advertise, cfg.Listen, bound.String())
	host, number, err := net.SplitHostPort(given)
	if err != nil {
		return "", err
	}
	host = cmp.Or(host, boundHost)
	if number == "" || number == "0" {
		number = boundPort
	}
	if _, err := strconv.ParseUint(number, 10, 16); err != nil || host == "" || net.ParseIP(host).IsUnspecified() {
		return "", fmt.Errorf("the other brokers cannot connect to %q: set Advertise to a HOST:PORT that they can", given)
	}
	return net.JoinHostPort(host, number), nil
}

// connect returns a connection on which any request may be made.
func (p *port) connect(ctx context.Context, network, addr string) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, handshakeTimeout)
	defer cancel()
	socket, err := p.dial(ctx, network, addr)
	if err != nil {
		return nil, err
	}
	conn, err := p.security.dialed(ctx, socket, addr)
	if err != nil {
		_ = socket.Close()
		return nil, err
	}
	return conn, nil
}

func (p *port) roundTrip(ctx context.Context, to part, addr string, req, buf []byte) ([]byte, error) {
	if len(req) > maxRequestBytes {
		return nil, errRequestTooLarge(len(req))
	}
	reply, err := p.clients[to].RoundTripInto(ctx, addr, req, buf)
	switch {
	case err == nil:
		return reply, nil
	case ctx.Err() != nil:
		return nil, context.Cause(ctx)
	}
	return nil, fmt.Errorf("%w: %w", ErrUnreachable, err)
}

func (p *port) close() {
	for _, client := range p.clients {
		client.Close()
	}
	p.server.close()
}
