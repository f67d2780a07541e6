package broker

import (
	"context"
	"fmt"
	"net"
	"os"
	"strconv"
	"strings"

	"github.com/brokerkit/brokerkit/broker/internal/peer"
	"github.com/brokerkit/brokerkit/broker/internal/server"
)

// A ListenerConfig describes an additional listener for clients. A client that connects to it is given the
// addresses of the other brokers' listeners of the same name.
type ListenerConfig struct {
	Name string
	// Listen and Advertise are as in [Config].
	Listen, Advertise string
	Security          Security
}

// listeners returns the main listener, which has no name, and then the others.
func (cfg *Config) listeners() []ListenerConfig {
	return append([]ListenerConfig{{Listen: cfg.Listen, Advertise: cfg.Advertise, Security: cfg.Security}}, cfg.OtherListeners...)
}

// A boundListener is a listener's configuration with its open socket. The socket is nil only for the main
// listener of a broker that opens no port.
type boundListener struct {
	ListenerConfig
	socket net.Listener
}

// openListeners listens, and fills in the addresses to advertise.
func (b *Broker) openListeners(ctx context.Context) (listeners []boundListener, err error) {
	for i, l := range b.cfg.listeners() {
		p := boundListener{ListenerConfig: l}
		if i == 0 {
			p.socket = b.cfg.Listener
		}
		if l.Listen != "" {
			if p.socket, err = listen(ctx, l.Listen); err != nil {
				return nil, err
			}
			b.onClose(func() { _ = p.socket.Close() })
		}
		if p.Advertise, err = advertised(l.Advertise, p.socket); err != nil {
			return nil, err
		}
		if p.socket != nil && !l.Security.authenticates() {
			if at, ok := p.socket.Addr().(*net.TCPAddr); ok && !at.IP.IsLoopback() {
				b.cfg.Logger.Warn("a listener is open to the network without authentication", "addr", at)
			}
		}
		listeners = append(listeners, p)
	}
	return listeners, nil
}

func (b *Broker) serve(p boundListener) {
	if p.socket != nil {
		config := server.Listener{Name: p.Name, TLS: p.Security.TLS, Authenticator: p.Security.Authenticator, Rules: p.Security.rules()}
		b.running.Go(func() { b.server.Serve(p.socket, config) })
	}
}

// advertisedListeners returns what Kafka's advertised.listeners would be.
func advertisedListeners(listeners []boundListener) string {
	var all []string
	for _, p := range listeners {
		name := p.Name
		if name == "" {
			name = "PLAINTEXT"
			if p.Security.TLS != nil {
				name = "SSL"
			}
			if p.Security.Authenticator != nil {
				name = "SASL_" + name
			}
		}
		all = append(all, name+"://"+p.Advertise)
	}
	return strings.Join(all, ",")
}

// dialPeer connects to another broker, and logs in as the cluster.
func (b *Broker) dialPeer(ctx context.Context, network, addr string) (net.Conn, error) {
	conn, err := b.cfg.Dial(ctx, network, addr)
	if id := b.cfg.Identity; err == nil && (id.TLS != nil || id.SASL != nil) {
		return peer.Login(ctx, conn, addr, id.TLS, id.SASL)
	}
	return conn, err
}

func listen(ctx context.Context, addr string) (net.Listener, error) {
	host, port, err := net.SplitHostPort(addr)
	if err != nil {
		return nil, fmt.Errorf("the address to listen on must be HOST:PORT: %w", err)
	}
	if host == "" {
		host = "127.0.0.1"
	}
	return new(net.ListenConfig).Listen(ctx, "tcp", net.JoinHostPort(host, port))
}

// inMemoryAddr is the address of a broker that has no port. It resolves nowhere.
const inMemoryAddr = "brokerkit.invalid:9092"

// advertised returns the address that clients are told to use for l, which may be nil. The configured
// address, asked, takes precedence unless it is empty.
func advertised(asked string, l net.Listener) (string, error) {
	actual := inMemoryAddr
	if l != nil {
		actual = l.Addr().String()
	}
	host, port, err := net.SplitHostPort(actual)
	if asked == "" {
		if err != nil {
			return "", fmt.Errorf("the listener's address is not HOST:PORT, so set Advertise: %w", err)
		}
		if isEveryInterface(host) {
			host, err = os.Hostname()
		}
		return net.JoinHostPort(host, port), err
	}

	host, askedPort, err := net.SplitHostPort(asked)
	if err != nil {
		return "", fmt.Errorf("the address to advertise must be HOST:PORT: %w", err)
	}
	if askedPort != "0" {
		port = askedPort
	}
	if _, err := strconv.ParseUint(port, 10, 16); err != nil || isEveryInterface(host) {
		return "", fmt.Errorf("no client could connect to the advertised address %q", asked)
	}
	return net.JoinHostPort(host, port), nil
}

func isEveryInterface(host string) bool { return host == "" || net.ParseIP(host).IsUnspecified() }
