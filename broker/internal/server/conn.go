package server

import (
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/brokerkit/brokerkit/broker/internal/membudget"
	"github.com/brokerkit/brokerkit/broker/internal/peer"
	"github.com/brokerkit/brokerkit/broker/internal/quota"
	"github.com/brokerkit/brokerkit/internal/guard"
)

// A conn is one connection, from a client or another broker. The top of conn_pipeline.go explains
// how its two goroutines share it.
type conn struct {
	net.Conn
	server    *Server
	listener  Listener
	addr      string
	ip        netip.Addr // not valid unless addr has one
	from      caller     // with no client id
	session   saslSession
	class     connClass
	fetchTurn quota.Turn // only the holder of the execution token uses it
	account   *membudget.Account
	in        input
	out       output

	replier    sync.WaitGroup
	hasReplier bool // only the reader uses it
	queue      chan *call
	execToken  chan struct{} // full while a request is taking effect
	unanswered atomic.Int32  // calls dispatched and not yet answered
	answeredAt atomic.Int64  // when the last one was, in Unix nanoseconds
	// established is set once a request other than ApiVersions has been answered.
	established atomic.Bool

	// connected ends when the client hangs up, or the replier gives up on it.
	connected  context.Context
	disconnect context.CancelFunc
}

func newConn(s *Server, nc net.Conn, l Listener) *conn {
	if l.TLS != nil {
		nc = tls.Server(nc, l.TLS)
	}
	c := &conn{
		Conn: nc, server: s, listener: l, from: caller{listener: l.Name},
		in:        input{from: nc},
		out:       output{conn: nc, server: s},
		queue:     make(chan *call, pipelineDepth),
		execToken: make(chan struct{}, 1),
	}
	c.connected, c.disconnect = context.WithCancel(s.ctx)
	return c
}

// setMemoryBudget opens the connection's account with b. Its buffers must hold no memory of another.
func (c *conn) setMemoryBudget(b *membudget.Budget) {
	c.account = b.Open(c.connected, c.evict, func() int64 { return deliveredBytes(underTLS(c.Conn)) })
	c.in.memory = c.account.NewClaim()
	c.out.memory = c.account.NewClaim()
}

// evict closes a connection that has stalled while it holds memory for which others wait.
func (c *conn) evict() {
	if c.connected.Err() == nil {
		c.server.burstLogger.Log(slog.LevelWarn, "closing a connection", "it has stalled, and others wait for its share of queued.max.request.bytes", "from", c.addr)
		c.closeWithReset()
	}
}

// closeWithReset closes the connection with a reset, which frees its socket's buffers at once.
func (c *conn) closeWithReset() {
	resetOnClose(c.Conn)
	c.abort()
}

// Close closes the socket without TLS's close_notify alert, whose write could block on a client
// that does not read.
func (c *conn) Close() error {
	return guard.Call("Conn.Close", func() error { return underTLS(c.Conn).Close() })
}

func underTLS(nc net.Conn) net.Conn {
	if secured, ok := nc.(*tls.Conn); ok {
		return secured.NetConn()
	}
	return nc
}

// resetIfNew makes the coming close a reset, unless the connection is established. It is for when
// the broker stops. A client takes an orderly close of a new connection to mean that it lacks TLS
// or SASL, and gives up; after a reset it retries.
func (c *conn) resetIfNew() {
	if !c.established.Load() {
		resetOnClose(c.Conn)
	}
}

func resetOnClose(nc net.Conn) {
	if socket, ok := underTLS(nc).(interface{ SetLinger(int) error }); ok {
		_ = guard.Call("SetLinger", func() error { return socket.SetLinger(0) })
	}
}

func (c *conn) abort() {
	c.disconnect()
	_ = c.Close()
}

// serve is the reader's goroutine. It returns when the connection and its replier have ended.
func (c *conn) serve() {
	growStack()
	defer c.abort()
	if err := guard.Call("RemoteAddr", c.readRemoteAddr); err != nil {
		c.logCloseReason(err)
		return
	}
	c.setMemoryBudget(c.server.clientMemory)
	defer func() {
		c.in.release()
		c.account.Close()
	}()
	if err := c.admitAddress(); err != nil {
		c.logCloseReason(err)
		return
	}
	if err := guard.Call("a login", c.login); err != nil {
		c.logCloseReason(err)
		return
	}
	defer func() {
		close(c.queue) // the requests before a bad one are still answered
		c.startReplier()
		c.replier.Wait()
	}()
	err := guard.Call("a request", c.readLoop)
	c.logCloseReason(err)
	if peer.IsHangUp(err) {
		c.disconnect()
	}
}

func (c *conn) readRemoteAddr() error {
	c.addr = c.RemoteAddr().String()
	c.from.host = c.addr
	if host, _, err := net.SplitHostPort(c.addr); err == nil {
		c.from.host = host
	}
	return nil
}

// logCloseReason logs why a connection ends, unless its client simply hung up.
func (c *conn) logCloseReason(err error) {
	switch {
	case errors.Is(err, errTooManyConnections):
		c.server.counters.refusedConnections.Add(1)
		c.server.burstLogger.Log(slog.LevelWarn, "refused a connection", "", "from", c.addr, "error", err)
	case errors.Is(err, errSessionExpired):
		c.server.burstLogger.Log(slog.LevelInfo, "closing a connection", errSessionExpired.Error(), "from", c.addr, "principal", truncateName(c.from.principal))
	case err != nil && !peer.IsHangUp(err):
		c.server.Logger.Warn("closing a connection", "from", c.addr, "error", err)
	}
}

// deadline returns the time limit after since, or no deadline if limit is not positive.
func deadline(since time.Time, limit time.Duration) time.Time {
	if limit <= 0 {
		return time.Time{}
	}
	return since.Add(limit)
}
