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

	"github.com/brokerkit/brokerkit/internal/memconn"
	"github.com/brokerkit/brokerkit/internal/syncx"
)

const (
	// maxConns bounds a voter's connections from others. Each watch holds one, and so does each announcer.
	maxConns = 4096
	// idleTimeout is how long a connection may take over its next exchange.
	idleTimeout = 5 * time.Minute
)

// A server carries requests to a voter.
type server struct {
	voter  *voter
	owners *owners
	alive  context.Context
	stop   context.CancelFunc

	mu      sync.Mutex // orders the start of a pipe with close
	running sync.WaitGroup
}

func newServer(v *voter, own *announcer) *server {
	s := &server{voter: v, owners: newOwners(v.cfg, own)}
	s.alive, s.stop = context.WithCancel(context.Background())
	return s
}

// serve accepts connections until the server is closed, which closes l.
func (s *server) serve(l net.Listener) {
	cfg := s.voter.cfg
	slots := make(chan struct{}, maxConns)
	s.running.Go(func() {
		<-s.alive.Done()
		_ = l.Close()
	})
	s.running.Go(func() {
		for s.alive.Err() == nil {
			conn, err := l.Accept()
			if err != nil {
				if syncx.Sleep(s.alive, cfg.retryPause()) {
					s.voter.warnings.warn("raft: cannot accept a connection", "error", err)
				}
				continue
			}
			select {
			case slots <- struct{}{}:
				s.running.Go(func() {
					if from := s.serveConn(conn); from != nil {
						s.owners.disconnected(s.alive, from)
					}
					<-slots
				})
			default:
				s.voter.warnings.warn("raft: too many connections", "limit", maxConns)
				closeAbruptly(conn)
			}
		}
	})
}

// serveConn returns who was at the other end, if that is known, once socket is closed.
func (s *server) serveConn(socket net.Conn) *peerSession {
	defer closeAbruptly(socket)
	defer context.AfterFunc(s.alive, func() { closeAbruptly(socket) })()
	loggingIn, cancel := context.WithTimeout(s.alive, max(loginTimeout, s.voter.cfg.quorumWait()))
	defer cancel()
	deadline, _ := loggingIn.Deadline()
	_ = socket.SetDeadline(deadline)
	conn, from, err := s.handshake(loggingIn, socket)
	if err == nil {
		err = s.serveRequests(loggingIn, conn, from)
	}
	// To hang up without a word is only to check that the port is open.
	if err != nil && !errors.Is(err, io.EOF) && s.alive.Err() == nil {
		s.refuse(conn, err)
	}
	return from
}

// refuse tells a peer what is wrong, unless the reason is for the log alone.
func (s *server) refuse(conn net.Conn, why error) {
	s.voter.warnings.warn("raft: refused a connection", "from", conn.RemoteAddr().String(), "error", why)
	if errors.As(why, &tls.RecordHeaderError{}) {
		why = errNotOurs
	}
	if errors.Is(why, errNotOurs) || errors.As(why, &denialError{}) {
		_ = conn.SetDeadline(time.Now().Add(s.voter.cfg.requestTimeout()))
		_ = writeFrame(conn, encode(failure(why)))
		// Closing with a request unread is a reset, which could overtake the reply.
		_, _ = io.CopyN(io.Discard, conn, maxLoginFrame)
	}
}

// localConn returns a connection to this server that is in memory.
func (s *server) localConn() net.Conn {
	near, far := memconn.Pipe()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.alive.Err() != nil {
		closeAbruptly(far)
	} else {
		s.running.Go(func() {
			defer closeAbruptly(far)
			defer context.AfterFunc(s.alive, func() { closeAbruptly(far) })()
			_ = s.serveRequests(s.alive, far, &peerSession{admitted: true})
		})
	}
	return near
}

// serveRequests answers requests until the connection ends, or there is a reason to turn it away.
func (s *server) serveRequests(loggingIn context.Context, conn net.Conn, from *peerSession) error {
	for {
		limit := int64(maxLoginFrame)
		if from.admitted {
			limit = maxFrame
			_ = conn.SetDeadline(time.Now().Add(idleTimeout))
		}
		body, err := readFrame(conn, limit)
		if errors.Is(err, errNotOurs) || errors.As(err, &denialError{}) {
			return err
		}
		if err != nil || from.expired() { // the peer then opens another, and logs in again
			return nil
		}
		r, err := s.answer(loggingIn, from, body)
		if r != nil && writeFrame(conn, encode(r)) != nil || err != nil {
			return err
		}
	}
}

// answer returns a reply, an error with which to end the connection, or both.
func (s *server) answer(loggingIn context.Context, from *peerSession, body []byte) (*reply, error) {
	req, err := decode[request](body)
	switch {
	case err == nil && req.Op == opLogin:
		r, err := s.logIn(loggingIn, from, req)
		if err != nil {
			err = errors.New(err.Error()) // the reply is all that the peer is told
		}
		return r, err
	case !from.admitted:
		return nil, denialError{errLoginNeeded}
	case err != nil:
		return failure(fmt.Errorf("it cannot read the request: %w", err)), nil
	case req.Op == opAnnounce:
		if err := s.owners.announced(s.alive, from, req); err != nil {
			return failure(err), nil
		}
		return &reply{}, nil
	}
	ctx, cancel := context.WithTimeout(s.alive, min(req.Wait, idleTimeout))
	defer cancel()
	return s.voter.answer(ctx, req), nil
}

func (s *server) close() {
	s.mu.Lock()
	s.stop()
	s.mu.Unlock()
	s.running.Wait()
}
