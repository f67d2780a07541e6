// Package server speaks Kafka's protocol on behalf of a broker's parts.
//
// It decides nothing about records, topics or groups. A handler translates a request into calls on
// the controller, the replicas or the coordinator, and their results into a response.
//
//   - The files conn*.go are a connection: admission, login, buffers, and the pipeline that keeps
//     requests in order. Start at the top of conn_pipeline.go.
//   - Each file api_*.go is one API, with its descriptor at the top. api.go lists them, and says
//     how to add one.
//   - The other files are what several APIs share, such as authorization and error codes.
//
// All that a connection holds beyond a few buffers is claimed from a [membudget.Budget]: a frame
// before it is read, a request before it is decoded, and a response before it is built.
//
// Brokers reach each other on the same port, under API keys that Kafka does not use. See package
// peer.
package server

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker/auth"
	"github.com/brokerkit/brokerkit/broker/internal/fetchsession"
	"github.com/brokerkit/brokerkit/broker/internal/membudget"
	"github.com/brokerkit/brokerkit/broker/internal/quota"
	"github.com/brokerkit/brokerkit/broker/internal/sharesession"
	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/internal/burst"
	"github.com/brokerkit/brokerkit/internal/guard"
	"github.com/brokerkit/brokerkit/internal/settings"
	"github.com/brokerkit/brokerkit/internal/syncx"
	"github.com/brokerkit/brokerkit/replica"
	"github.com/brokerkit/brokerkit/wiring"
)

// Config names the parts that a server speaks for. The fields up to Logger are required.
type Config struct {
	ID  brokerkit.BrokerID
	Dir string // absolute
	// Settings are those that the broker started with.
	Settings     map[string]string
	Store        controller.Store
	Node         *controller.Node
	Replicas     *replica.Manager
	Groups       *wiring.Groups
	Transactions *wiring.Transactions
	Shares       *wiring.Shares
	Tables       *wiring.Tables
	Logger       *slog.Logger

	// LogLevel, unless nil, controls Logger.
	LogLevel *LogLevel
	// Intercept and Authorizer, unless nil, see each Kafka request before it is served, in that order.
	Intercept  func(context.Context, Request) Verdict
	Authorizer auth.Authorizer
	// Clustered is set if other brokers may call. Peers, unless empty, holds the
	// principals that they must have, which may do everything.
	Clustered bool
	Peers     []string
	// PeerMechanism is the SASL mechanism by which this broker logs in at the others, if any.
	PeerMechanism string
	// AdvertisedListeners describes the listeners as Kafka's setting would.
	AdvertisedListeners string
}

// Server answers requests on the connections that it is given.
type Server struct {
	Config
	limits             settings.Broker
	groupSettings      settings.Groups
	transactionVersion int16
	apis               map[int16]servedAPI
	advertised         []kmsg.ApiVersionsResponseApiKey
	fetchSessions      *fetchsession.Cache
	shareSessions      *sharesession.Cache[*wiring.ShareSession]
	acls               atomic.Pointer[aclIndex]
	counters           counters
	quotas             *quota.Ledger
	decompressionTiers []decompressionTier

	// Brokers have a budget of their own, so that no client can hold up replication.
	clientMemory, peerMemory *membudget.Budget

	ctx         context.Context // ends at Close
	cancel      context.CancelFunc
	running     sync.WaitGroup
	burstLogger *burst.Logger // for messages that one request can cause many times

	mu         sync.Mutex
	conns      map[*conn]struct{}
	connCounts connCounts
	// connLimits is as of the metadata connLimitsOf.
	connLimits   *settings.Connections
	connLimitsOf *controller.Metadata
}

// New returns a server with no connections.
func New(cfg Config) *Server {
	limits := settings.ForBroker(cfg.Settings)
	groupSettings := settings.ForGroups(cfg.Settings)
	s := &Server{
		Config:             cfg,
		limits:             limits,
		groupSettings:      groupSettings,
		transactionVersion: settings.ForTransactions(cfg.Settings).Version,
		apis:               apisByKey(),
		advertised:         advertisedAPIs(),
		fetchSessions:      fetchsession.NewCache(limits.FetchSessions),
		shareSessions:      sharesession.NewCache(groupSettings.MaxShareSessions, cfg.Shares.OpenSession),
		decompressionTiers: newDecompressionTiers(limits.MaxDecompressedBytes),
		clientMemory:       membudget.New(limits.QueuedRequestBytes),
		peerMemory:         membudget.New(limits.QueuedRequestBytes),
		burstLogger:        burst.New(cfg.Logger),
		quotas:             quota.NewLedger(),
		counters:           counters{throttles: newThrottleCounters()},
		conns:              map[*conn]struct{}{},
		connCounts:         connCounts{clientsFrom: map[netip.Addr]int{}, peersFrom: map[netip.Addr]int{}},
	}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	return s
}

// Serve accepts connections until l is closed. Any other failure to accept, such
// as running out of descriptors, is waited out.
func (s *Server) Serve(l net.Listener, as Listener) {
	backoff := syncx.Backoff{Min: 5 * time.Millisecond, Max: time.Second}
	for {
		nc, err := accept(l)
		if err == nil {
			backoff.Reset()
			if err := s.Adopt(nc, as); errors.Is(err, errTooManyConnections) {
				s.counters.refusedConnections.Add(1)
				s.burstLogger.Log(slog.LevelWarn, "refused a connection", "", "error", err)
			}
			continue
		}
		if errors.Is(err, net.ErrClosed) || s.ctx.Err() != nil {
			return
		}
		s.Logger.Warn("cannot accept a connection", "error", err)
		if !backoff.Wait(s.ctx, nil) {
			return
		}
	}
}

func accept(l net.Listener) (_ net.Conn, err error) {
	defer guard.Recover(&err, "Listener.Accept")
	return l.Accept()
}

// Adopt serves nc in the background. If it cannot, it closes nc and says why.
func (s *Server) Adopt(nc net.Conn, from Listener) error {
	c := newConn(s, nc, from)
	displaced, err := s.register(c)
	if displaced != nil {
		displaced.closeWithReset()
	}
	if err != nil {
		c.closeWithReset()
	}
	return err
}

// register admits a connection and starts its reader. It returns any other that must be closed
// to make room.
func (s *Server) register(c *conn) (displaced *conn, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ctx.Err() != nil {
		return nil, net.ErrClosed
	}
	if displaced, err = s.connCounts.admit(c, s.connectionLimitsLocked()); err != nil {
		return nil, err
	}
	s.conns[c] = struct{}{}
	s.running.Go(func() {
		defer s.unregister(c)
		c.serve()
	})
	return displaced, nil
}

func (s *Server) unregister(c *conn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.conns, c)
	s.connCounts.remove(c)
}

// Close ends every connection and waits for their requests to return.
func (s *Server) Close() {
	s.mu.Lock()
	for c := range s.conns {
		c.resetIfNew()
	}
	s.cancel()
	for c := range s.conns {
		_ = c.Close()
	}
	s.mu.Unlock()
	s.running.Wait()
	s.burstLogger.Close()
}
