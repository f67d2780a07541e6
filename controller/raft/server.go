package raft

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/brokerkit/brokerkit/internal/memconn"
)

const (
	// maxConns bounds a voter's connections from others. Each watch holds one.
	maxConns = 4096
	// idleTimeout is how long a connection may take over its next exchange.
	idleTimeout = 5 * time.Minute
)

// A server carries requests to a voter.
type server struct {
	voter *voter
	alive context.Context
	stop  context.CancelFunc

	mu      sync.Mutex // orders the start of a pipe with close
	running sync.WaitGroup
}

func newServer(v *voter) *server {
	s := &server{voter: v}
	s.alive, s.stop = context.WithCancel(context.Background())
	return s
}

// serve accepts connections until the server is closed, which closes l.
func (s *server) serve(l net.Listener) {
	cfg, slots := s.voter.cfg, make(chan struct{}, maxConns)
	s.running.Go(func() {
		<-s.alive.Done()
		_ = l.Close()
	})
	s.running.Go(func() {
		for s.alive.Err() == nil {
			conn, err := l.Accept()
			if err != nil {
				if sleep(s.alive, cfg.retryPause()) {
					s.voter.nag.warn("raft: cannot accept a connection", "error", err)
				}
				continue
			}
			select {
			case slots <- struct{}{}:
				s.running.Go(func() { s.admit(conn); <-slots })
			default:
				s.voter.nag.warn("raft: too many connections", "limit", maxConns)
				sever(conn)
			}
		}
	})
}

func (s *server) admit(conn net.Conn) {
	if cfg := s.voter.cfg; cfg.TLS != nil {
		secure := tls.Server(conn, cfg.TLS)
		ctx, cancel := context.WithTimeout(s.alive, cfg.quorumWait())
		err := secure.HandshakeContext(ctx)
		cancel()
		if err != nil {
			s.turnAway(conn, err)
			return
		}
		conn = secure
	}
	s.converse(conn)
}

// turnAway tells a peer that did not even begin TLS what is wrong.
func (s *server) turnAway(conn net.Conn, why error) {
	defer sever(conn)
	if s.alive.Err() != nil {
		return
	}
	s.voter.nag.warn("raft: refused a connection", "from", conn.RemoteAddr().String(), "error", why)
	if errors.As(why, &tls.RecordHeaderError{}) || errors.Is(why, errNotOurs) {
		_ = conn.SetDeadline(time.Now().Add(s.voter.cfg.patience()))
		_ = writeFrame(conn, encode(failure(errNotOurs)))
	}
}

// pipe returns a connection to this server that is in memory.
func (s *server) pipe() net.Conn {
	near, far := memconn.Pipe()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.alive.Err() != nil {
		sever(far)
	} else {
		s.running.Go(func() { s.converse(far) })
	}
	return near
}

func (s *server) converse(conn net.Conn) {
	defer sever(conn)
	defer context.AfterFunc(s.alive, func() { sever(conn) })()
	for {
		_ = conn.SetDeadline(time.Now().Add(idleTimeout))
		body, err := readFrame(conn)
		if errors.Is(err, errNotOurs) {
			s.turnAway(conn, err)
		}
		if err != nil || writeFrame(conn, encode(s.answer(body))) != nil {
			return
		}
	}
}

func (s *server) answer(body []byte) *reply {
	req, err := decode[request](body)
	if err != nil {
		return failure(fmt.Errorf("it cannot read the request: %w", err))
	}
	ctx, cancel := context.WithTimeout(s.alive, min(req.Wait, idleTimeout))
	defer cancel()
	return s.voter.answer(ctx, req)
}

func (s *server) close() {
	s.mu.Lock()
	s.stop()
	s.mu.Unlock()
	s.running.Wait()
}
