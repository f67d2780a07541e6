// Package server speaks Kafka's protocol on behalf of a broker's parts.
//
// Each connection has up to two goroutines. The reader takes requests off the wire and
// appends what a Produce carries; the replier answers whatever has to wait, one
// request after another. A handler only translates: what is
// decided belongs to the controller, the replicas or the coordinator.
//
// Brokers reach each other on the same port, under API keys that Kafka does not use.
package server

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker/auth"
	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/internal/burst"
	"github.com/brokerkit/brokerkit/internal/settings"
	"github.com/brokerkit/brokerkit/replica"
	"github.com/brokerkit/brokerkit/wiring"
)

// Config names the parts that a server speaks for. The fields up to Logger are required.
type Config struct {
	ID  brokerkit.BrokerID
	Dir string // absolute
	// Settings are those that the broker started with.
	Settings map[string]string
	Node     *controller.Node
	Replicas *replica.Manager
	Groups   *wiring.Groups
	Logger   *slog.Logger

	Intercept  func(context.Context, Request) Verdict
	Authorizer auth.Authorizer
	// Clustered is set if other brokers may call. Peers, unless empty, holds the
	// principals that they must have, which may do everything.
	Clustered bool
	Peers     []string
	// AdvertisedListeners describes the listeners as Kafka's setting would.
	AdvertisedListeners string
}

// Server answers requests on the connections that it is given.
type Server struct {
	Config
	limits     settings.Broker
	apis       map[int16]api
	advertised []kmsg.ApiVersionsResponseApiKey
	sessions   fetchSessions
	acls       atomic.Pointer[aclIndex]
	counters   counters

	ctx     context.Context // ends at Close
	cancel  context.CancelFunc
	running sync.WaitGroup
	bursts  *burst.Logger // for what one request can cause many times

	mu    sync.Mutex
	conns map[*conn]struct{}
}

// New returns a server with no connections.
func New(cfg Config) *Server {
	s := &Server{Config: cfg, limits: settings.ForBroker(cfg.Settings), apis: apisByKey(), advertised: advertisedAPIs(), conns: map[*conn]struct{}{}}
	s.sessions = fetchSessions{slots: s.limits.FetchSessions, byID: map[int32]*fetchSession{}}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	s.bursts = burst.New(cfg.Logger)
	return s
}

// Serve accepts connections until l is closed. Any other failure to accept, such
// as running out of descriptors, is waited out.
func (s *Server) Serve(l net.Listener, as Listener) {
	const firstPause, longestPause = 5 * time.Millisecond, time.Second
	for pause := firstPause; ; {
		nc, err := l.Accept()
		if err == nil {
			pause = firstPause
			if err := s.Adopt(nc, as); errors.Is(err, errTooManyConnections) {
				s.Logger.Warn("refused a connection", "from", nc.RemoteAddr(), "error", err)
			}
			continue
		}
		if errors.Is(err, net.ErrClosed) || s.ctx.Err() != nil {
			return
		}
		s.Logger.Warn("cannot accept a connection", "error", err)
		select {
		case <-time.After(pause):
			pause = min(2*pause, longestPause)
		case <-s.ctx.Done():
			return
		}
	}
}

var errTooManyConnections = errors.New("max.connections are already open")

// Adopt serves nc in the background. If it cannot, it closes nc and says why.
func (s *Server) Adopt(nc net.Conn, from Listener) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.ctx.Err() != nil:
		resetOnClose(nc)
		_ = nc.Close()
		return net.ErrClosed
	case len(s.conns) >= s.limits.MaxConnections:
		_ = nc.Close()
		return errTooManyConnections
	}
	c := newConn(s, nc, from)
	s.conns[c] = struct{}{}
	s.running.Go(func() {
		c.serve()
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.conns, c)
	})
	return nil
}

// Close ends every connection and waits for their requests to return.
func (s *Server) Close() {
	s.mu.Lock()
	for c := range s.conns {
		c.prepareDismissal()
	}
	s.cancel()
	for c := range s.conns {
		_ = c.Close()
	}
	s.mu.Unlock()
	s.running.Wait()
	s.bursts.Close()
}
