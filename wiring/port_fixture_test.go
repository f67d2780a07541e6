package wiring

import (
	"context"
	"crypto/ed25519"
	"crypto/tls"
	"net"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/internal/memconn"
	"github.com/brokerkit/brokerkit/zerocopy"
)

// secretTLS returns the configuration for a secret whose seed is one letter repeated, which accepts the other
// letters too. It skips the slow derivation of the seeds.
func secretTLS(t *testing.T, letters string) *tls.Config {
	var seeds [][]byte
	for _, letter := range letters {
		seeds = append(seeds, []byte(strings.Repeat(string(letter), ed25519.SeedSize)))
	}
	config, err := seedTLS(seeds[0], seeds[1:])
	require.NoError(t, err)
	return config
}

// listenAndEcho returns a link whose controller's part answers each request with its own bytes.
func listenAndEcho(t *testing.T, cfg ListenConfig) *Link {
	link, err := Listen(t.Context(), cfg)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, link.Close()) })
	link.serve(controllerPart, true, func(_ context.Context, req []byte, reply *zerocopy.Message) error {
		reply.AddBytes(req)
		return nil
	})
	return link
}

func echo(t *testing.T, from, to *Link) error {
	reply, err := from.ControllerTransport().RoundTrip(t.Context(), to.Addr(), []byte("a bicycle"))
	if err == nil {
		require.Equal(t, "a bicycle", string(reply))
	}
	return err
}

// A memoryNetwork has listeners and connections that work in a bubble, under addresses that are only names.
type memoryNetwork map[string]*memoryListener

// config returns cfg with a listener at addr.
func (n memoryNetwork) config(addr string, cfg ListenConfig) ListenConfig {
	n[addr] = &memoryListener{addr: memoryAddr(addr), incoming: make(chan net.Conn), closed: make(chan struct{})}
	cfg.Listener, cfg.Dial = n[addr], n.dial
	return cfg
}

func (n memoryNetwork) dial(ctx context.Context, _, addr string) (net.Conn, error) {
	near, far := memconn.Pipe()
	select {
	case n[addr].incoming <- far:
		return memoryConn{near, memoryAddr(addr)}, nil
	case <-n[addr].closed:
		return nil, syscall.ECONNREFUSED
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

type memoryAddr string

func (a memoryAddr) Network() string { return "memory" }
func (a memoryAddr) String() string  { return string(a) }

type memoryConn struct {
	net.Conn
	remote memoryAddr
}

func (c memoryConn) RemoteAddr() net.Addr { return c.remote }

type memoryListener struct {
	addr     memoryAddr
	incoming chan net.Conn
	closed   chan struct{}
	once     sync.Once
}

func (l *memoryListener) Addr() net.Addr { return l.addr }

func (l *memoryListener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.incoming:
		return conn, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *memoryListener) Close() error {
	l.once.Do(func() { close(l.closed) })
	return nil
}
