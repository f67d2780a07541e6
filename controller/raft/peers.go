package raft

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"time"
)

// maxIdle bounds the idle connections to one address.
const maxIdle = 16

// peers makes requests of voters, over connections that it keeps.
type peers struct {
	cfg *Config
	// own, in a voter, is its server, which is reached without the network.
	own      *server
	warnings *throttledLogger

	mu   sync.Mutex
	idle map[string][]net.Conn // nil once closed
}

func newPeers(cfg *Config) *peers {
	return &peers{cfg: cfg, warnings: newThrottledLogger(cfg.Logger), idle: map[string][]net.Conn{}}
}

// call returns the reply of the voter at addr. If that reports an error, it returns both.
func (p *peers) call(ctx context.Context, addr string, req *request) (*reply, error) {
	body := encode(req)
	conn := p.takeIdle(addr)
	for reused := conn != nil; ; reused = false {
		var err error
		if !reused {
			if conn, err = p.dial(ctx, addr); err != nil {
				return nil, err
			}
		}
		r, err := p.exchange(ctx, addr, conn, body)
		if err == nil {
			return r, r.err()
		}
		if !errors.Is(ctx.Err(), context.Canceled) {
			p.closeIdle(addr) // they are likely as dead, and the name may now lead elsewhere
		}
		if !reused || ctx.Err() != nil {
			return nil, err
		}
	}
}

// callWithTimeout is ask for a request that needs no disk.
func (p *peers) callWithTimeout(ctx context.Context, addr string, req *request) (*reply, error) {
	ctx, cancel := context.WithTimeout(ctx, p.cfg.requestTimeout())
	defer cancel()
	return p.call(ctx, addr, req)
}

// probe asks the voter at addr about itself.
func (p *peers) probe(ctx context.Context, addr string) (status, error) {
	r, err := p.callWithTimeout(ctx, addr, &request{Op: opStatus})
	if err != nil {
		return status{}, err
	}
	return r.Status, nil
}

var (
	errTimeout = errors.New("it did not answer in time")
	errHungUp  = errors.New("it closed the connection")
)

// exchange sends one request on conn. It then closes conn, or keeps it for reuse.
func (p *peers) exchange(ctx context.Context, addr string, conn net.Conn, body []byte) (*reply, error) {
	stop := context.AfterFunc(ctx, func() { closeAbruptly(conn) })
	r, err := roundTrip(conn, body, maxFrame)
	if stop() && err == nil && !r.Denied && r.Unable != errNotOurs.Error() {
		p.putIdle(addr, conn)
	} else {
		closeAbruptly(conn)
	}
	if err != nil && ctx.Err() != nil {
		return nil, errTimeout
	}
	return r, err
}

// alertWait bounds the read of a TLS alert that has arrived already, if there is one.
const alertWait = 10 * time.Millisecond

func roundTrip(conn net.Conn, body []byte, limit int64) (*reply, error) {
	err := writeFrame(conn, body)
	if err == nil {
		body, err = readFrame(conn, limit)
	} else if secure, ok := conn.(*tls.Conn); ok {
		// In TLS 1.3 a certificate is refused after the client's handshake has ended.
		// The write may then fail before the alert that says why has been read.
		_ = secure.SetReadDeadline(time.Now().Add(alertWait))
		if _, alert := secure.Read(make([]byte, 1)); isSecurityRefusal(alert) {
			err = alert
		}
	}
	if errors.Is(err, io.EOF) {
		return nil, errHungUp
	} else if err != nil {
		return nil, err
	}
	r, err := decode[reply](body)
	if err != nil {
		return nil, fmt.Errorf("its reply cannot be read: %w", err)
	}
	return r, nil
}

// closeAbruptly closes conn without TLS's close_notify, which can block on a dead peer.
func closeAbruptly(conn net.Conn) {
	if secure, ok := conn.(*tls.Conn); ok {
		conn = secure.NetConn()
	}
	_ = conn.Close()
}

func (p *peers) takeIdle(addr string) (conn net.Conn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if idle := p.idle[addr]; len(idle) > 0 {
		conn = idle[len(idle)-1]
		p.idle[addr] = idle[:len(idle)-1]
	}
	return conn
}

func (p *peers) putIdle(addr string, conn net.Conn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.idle == nil || len(p.idle[addr]) == maxIdle {
		closeAbruptly(conn)
		return
	}
	p.idle[addr] = append(p.idle[addr], conn)
}

func (p *peers) closeIdle(addr string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.closeIdleLocked(addr)
}

func (p *peers) closeIdleLocked(addr string) {
	for _, conn := range p.idle[addr] {
		closeAbruptly(conn)
	}
	delete(p.idle, addr)
}

func (p *peers) close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for addr := range p.idle {
		p.closeIdleLocked(addr)
	}
	p.idle = nil
}
