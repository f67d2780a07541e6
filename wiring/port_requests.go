package wiring

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/brokerkit/brokerkit/internal/guard"
	"github.com/brokerkit/brokerkit/internal/peerconn"
	"github.com/brokerkit/brokerkit/internal/peerlimit"
	"github.com/brokerkit/brokerkit/zerocopy"
)

// A connection carries one request at a time, so a long poll delays nothing else. While one goroutine
// answers, another waits to read. That is how the connection's end is noticed, and ends the request.
const (
	maxRequestBytes = 64 << 20
	// maxRequestMemory bounds all requests in progress, as bytes and once decoded. Those of up to
	// smallRequestBytes are bounded by the number of connections instead, so large ones never keep them out.
	maxRequestMemory  = 256 << 20
	smallRequestBytes = 64 << 10
	// idleTimeout is twice as long as a client keeps a connection unused.
	idleTimeout = time.Minute
)

var errBusy = errors.New("the requests in progress take all the memory that is allowed for them")

func errRequestTooLarge(size int) error {
	return fmt.Errorf("a request has %d bytes, and the limit between brokers is %d MiB", size, maxRequestBytes>>20)
}

// transferDeadline is when a frame that begins now must have been read or written.
func transferDeadline(size int64) time.Time {
	const timePerMiB = time.Second
	return time.Now().Add(30*time.Second + time.Duration(size>>20)*timePerMiB)
}

type peerRequest struct {
	to      part
	message []byte
	// release gives the message's memory back.
	release func()
}

// serveRequests returns why the connection has ended, once its last request has.
func (s *portServer) serveRequests(conn net.Conn) error {
	var answering sync.WaitGroup
	defer answering.Wait()
	ctx, cancel := context.WithCancel(s.link.open)
	defer cancel()
	context.AfterFunc(ctx, func() { _ = conn.Close() })

	in := bufio.NewReader(conn)
	_ = conn.SetReadDeadline(time.Now().Add(idleTimeout))
	for {
		if _, err := in.Peek(1); err != nil {
			return err
		}
		answering.Wait()
		req, err := s.readRequest(conn, in)
		if err != nil {
			return err
		}
		_ = conn.SetReadDeadline(time.Time{})
		answering.Go(func() {
			if err := s.answer(ctx, conn, req); err != nil {
				cancel()
			}
			_ = conn.SetReadDeadline(time.Now().Add(idleTimeout))
		})
	}
}

func (s *portServer) readRequest(conn net.Conn, in *bufio.Reader) (req peerRequest, err error) {
	_ = conn.SetReadDeadline(transferDeadline(0))
	var size int
	if req.to, size, err = peerconn.ReadRequestHeader(in); err != nil {
		return req, err
	}
	if size > maxRequestBytes {
		return req, errRequestTooLarge(size)
	}
	if req.release, err = s.reserve(int64(size)); err != nil {
		return req, err
	}
	if size > smallRequestBytes {
		_ = conn.SetReadDeadline(transferDeadline(int64(size)))
	}
	if req.message, err = peerconn.ReadBytes(in, nil, size); err != nil {
		req.release()
	}
	return req, err
}

// reserve claims memory for a request. It does not wait, since those who hold it may be long polls.
func (s *portServer) reserve(size int64) (release func(), err error) {
	if size <= smallRequestBytes {
		return func() {}, nil
	}
	if !s.memory.TryAcquire(size) {
		return nil, errBusy
	}
	return func() { s.memory.Release(size) }, nil
}

// answer sends a request's reply, or the text of its error. It fails only if the connection does.
func (s *portServer) answer(ctx context.Context, conn net.Conn, req peerRequest) error {
	var reply, frame zerocopy.Message
	defer reply.Reset()
	defer frame.Reset()
	status := byte(peerconn.StatusOK)
	if err := s.handle(ctx, req, &reply); err != nil {
		if errors.Is(err, guard.ErrPanic) {
			s.logger.Error("wiring: a request from another broker caused a panic", "error", err)
		}
		status = peerconn.StatusFailed
		reply.Reset()
		reply.AddBytes([]byte(err.Error()))
	}
	header, err := peerconn.AppendResponseHeader(nil, status, reply.Len())
	if err != nil {
		return err
	}
	frame.AddBytes(header)
	frame.AddMessage(&reply)
	_ = conn.SetWriteDeadline(transferDeadline(frame.Len()))
	return guard.Call("sending a reply", func() error {
		_, err := frame.Send(conn)
		return err
	})
}

func (s *portServer) handle(ctx context.Context, req peerRequest, reply *zerocopy.Message) (err error) {
	defer req.release()
	defer guard.Recover(&err, "a request from another broker")
	var cost int64
	if costOf, known := partCosts[req.to]; known {
		cost = costOf(req.message)
	}
	if cost > peerlimit.MaxCost {
		return peerlimit.ErrTooLarge
	}
	release, err := s.reserve(cost)
	if err != nil {
		return err
	}
	defer release()
	return s.link.handle(ctx, req.to, req.message, reply)
}
