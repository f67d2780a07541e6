package peerconn

import (
	"bufio"
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"sync"
	"time"
)

const (
	readBufferSize = 4 << 10
	// maxIdlePerPeer is how many connections to one broker are kept between requests.
	maxIdlePerPeer = 4
	// A connection idle for longer than this may have been closed by the peer.
	maxIdleTime = 30 * time.Second
)

// Client carries one part's requests to other brokers. A connection holds one
// request at a time, so a long poll delays nothing else.
type Client struct {
	key          Key
	dial         func(ctx context.Context, network, addr string) (net.Conn, error)
	hangUpCauses string

	mu     sync.Mutex
	idle   map[string][]*clientConn
	closed bool
}

// A clientConn is a connection to another broker, with its buffers.
type clientConn struct {
	net.Conn
	in       *bufio.Reader
	out      []byte
	lastUsed time.Time
}

// An ExpiringConn is a connection whose login has a lifetime. Once it is expiring, a [Client] opens another.
type ExpiringConn interface {
	net.Conn
	Expiring() bool
}

func isExpiring(nc net.Conn) bool {
	c, ok := nc.(ExpiringConn)
	return ok && c.Expiring()
}

// NewClient returns a client that opens its connections with dial. hangUpCauses lists why a broker
// might hang up on a first request, in words that follow "a broker that".
func NewClient(key Key, dial func(ctx context.Context, network, addr string) (net.Conn, error), hangUpCauses string) *Client {
	return &Client{key: key, dial: dial, hangUpCauses: hangUpCauses, idle: map[string][]*clientConn{}}
}

// RoundTrip sends req to the broker at addr and returns its reply. After an error
// it is unknown whether the request took effect.
func (p *Client) RoundTrip(ctx context.Context, addr string, req []byte) ([]byte, error) {
	return p.RoundTripInto(ctx, addr, req, nil)
}

// RoundTripInto is RoundTrip that reads the reply into buf, if that has room.
func (p *Client) RoundTripInto(ctx context.Context, addr string, req, buf []byte) ([]byte, error) {
	c := p.takeIdle(addr)
	isNew := c == nil
	if isNew {
		nc, err := p.dial(ctx, "tcp", addr)
		if err != nil {
			return nil, err
		}
		c = &clientConn{Conn: nc, in: bufio.NewReaderSize(nc, readBufferSize)}
	}
	stop := context.AfterFunc(ctx, func() { _ = c.Close() })
	status, reply, err := c.exchange(p.key, req, buf)
	if !stop() {
		return nil, context.Cause(ctx)
	}
	if err != nil {
		_ = c.Close()
		p.closeIdle(addr) // if the peer restarted, the others are dead too
		if isNew && IsHangUp(err) {
			err = fmt.Errorf("%w: it hung up on the first request, as a broker does that %s", err, p.hangUpCauses)
		}
		return nil, fmt.Errorf("broker at %s: %w", addr, err)
	}
	p.putIdle(addr, c)
	if status != StatusOK {
		return nil, fmt.Errorf("broker at %s: %s", addr, reply)
	}
	return reply, nil
}

// exchange sends one request and reads its response. The correlation id is always zero.
func (c *clientConn) exchange(key Key, req, buf []byte) (status byte, reply []byte, err error) {
	c.out = appendRequest(c.out[:0], key, req)
	if _, err := c.Write(c.out); err != nil {
		return 0, nil, err
	}
	var head [4 + responseHeaderBytes]byte
	if _, err := io.ReadFull(c.in, head[:]); err != nil {
		return 0, nil, err
	}
	size := int(int32(binary.BigEndian.Uint32(head[:]))) - responseHeaderBytes
	if size < 0 || binary.BigEndian.Uint32(head[4:]) != 0 {
		return 0, nil, fmt.Errorf("a reply begins %q, which is not brokerkit's protocol", head[:])
	}
	reply, err = ReadBytes(c.in, buf, size)
	return head[8], reply, err
}

// takeIdle returns the most recently used connection to addr that is still usable, or nil.
func (p *Client) takeIdle(addr string) *clientConn {
	p.mu.Lock()
	defer p.mu.Unlock()
	for conns := p.idle[addr]; len(conns) > 0; conns = p.idle[addr] {
		c := conns[len(conns)-1]
		p.idle[addr] = conns[:len(conns)-1]
		if time.Since(c.lastUsed) < maxIdleTime && !isExpiring(c.Conn) {
			return c
		}
		_ = c.Close()
	}
	return nil
}

func (p *Client) putIdle(addr string, c *clientConn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed || len(p.idle[addr]) >= maxIdlePerPeer {
		_ = c.Close()
		return
	}
	c.lastUsed = time.Now()
	p.idle[addr] = append(p.idle[addr], c)
}

func (p *Client) closeIdle(addr string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, c := range p.idle[addr] {
		_ = c.Close()
	}
	delete(p.idle, addr)
}

// Close closes the idle connections, and each other one as its request returns.
func (p *Client) Close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.closed = true
	for _, conns := range p.idle {
		for _, c := range conns {
			_ = c.Close()
		}
	}
	clear(p.idle)
}
