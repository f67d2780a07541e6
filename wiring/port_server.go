package wiring

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/brokerkit/brokerkit/internal/peerconn"
	"github.com/brokerkit/brokerkit/internal/syncx"
)

const (
	// maxHandshakes bounds the connections that have yet to prove who they are. One more closes the
	// oldest, so that silent strangers cannot keep brokers out.
	maxHandshakes = 256
	// warningInterval is the least time between two lines in the log.
	warningInterval = 10 * time.Second
)

// A portServer accepts the connections of other brokers.
type portServer struct {
	link           *Link
	listener       net.Listener
	security       *portSecurity
	maxConnections int
	logger         *slog.Logger
	// memory counts the bytes of the large requests in progress.
	memory  *semaphore.Weighted
	running sync.WaitGroup

	mu sync.Mutex
	// handshakes has the oldest first.
	handshakes  []*pendingHandshake
	admitted    int
	lastWarning time.Time
}

type pendingHandshake struct{ cancel context.CancelFunc }

func startPortServer(link *Link, listener net.Listener, security *portSecurity, maxConnections int, logger *slog.Logger) *portServer {
	s := &portServer{
		link: link, listener: listener, security: security, maxConnections: maxConnections, logger: logger,
		memory: semaphore.NewWeighted(maxRequestMemory),
	}
	s.running.Go(s.acceptLoop)
	return s
}

// close follows the end of link.open, which closes the connections and ends their requests.
func (s *portServer) close() {
	_ = s.listener.Close()
	s.running.Wait()
}

// acceptLoop outlasts any error, such as a lack of file descriptors, until the link closes.
func (s *portServer) acceptLoop() {
	backoff := syncx.Backoff{Min: 5 * time.Millisecond, Max: time.Second}
	for s.link.open.Err() == nil {
		socket, err := s.listener.Accept()
		if err != nil {
			s.warn("wiring: cannot accept connections", "error", err)
			backoff.Wait(s.link.open, nil)
			continue
		}
		backoff.Reset()
		ctx, end := s.beginHandshake()
		s.running.Go(func() {
			defer socket.Close()
			conn, err := s.security.accepted(ctx, socket)
			end()
			if err == nil {
				err = s.serve(conn)
			}
			if err != nil && !isSilentHangUp(err) {
				s.warn("wiring: closed a connection", "from", socket.RemoteAddr(), "error", err)
			}
		})
	}
}

// isSilentHangUp reports whether the other end just went away, and did not refuse this one with a TLS alert.
func isSilentHangUp(err error) bool {
	op, _ := errors.AsType[*net.OpError](err)
	return peerconn.IsHangUp(err) && (op == nil || op.Op != "remote error")
}

// beginHandshake returns a handshake's context, and the function to call when it is over.
func (s *portServer) beginHandshake() (_ context.Context, end func()) {
	ctx, cancel := context.WithTimeout(s.link.open, handshakeTimeout)
	pending := &pendingHandshake{cancel}
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.handshakes) == maxHandshakes {
		s.handshakes[0].cancel()
		s.handshakes = slices.Delete(s.handshakes, 0, 1)
	}
	s.handshakes = append(s.handshakes, pending)
	return ctx, func() {
		cancel()
		s.mu.Lock()
		defer s.mu.Unlock()
		s.handshakes = slices.DeleteFunc(s.handshakes, func(h *pendingHandshake) bool { return h == pending })
	}
}

// serve answers the requests of a broker that has proved itself, if there is room for another connection.
func (s *portServer) serve(conn net.Conn) error {
	count := s.countAdmitted(1)
	defer s.countAdmitted(-1)
	if count > s.maxConnections {
		return fmt.Errorf("%d are open, which is MaxConnections", s.maxConnections)
	}
	return s.serveRequests(conn)
}

func (s *portServer) countAdmitted(change int) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.admitted += change
	return s.admitted
}

// warn drops a line that follows another closely, since a stranger can cause any number.
func (s *portServer) warn(message string, args ...any) {
	s.mu.Lock()
	due := time.Since(s.lastWarning) >= warningInterval && s.link.open.Err() == nil
	if due {
		s.lastWarning = time.Now()
	}
	s.mu.Unlock()
	if due {
		s.logger.Warn(message, args...)
	}
}
