package server

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/brokerkit/brokerkit/broker/internal/peer"
	"github.com/brokerkit/brokerkit/internal/fdlimit"
	"github.com/brokerkit/brokerkit/internal/settings"
)

// A connClass says which limit a connection counts against.
//
// Other brokers use the same port as clients, and show what they are only with their first
// request. So when clients have reached max.connections, or its address has reached its limit, a
// new connection is still accepted, as unclassified. It stays if it turns out to be a broker, or if
// there is room for a client by then.
type connClass int8

const (
	// localConn is for the broker's own program, and is not counted.
	localConn connClass = iota
	clientConn
	unclassifiedConn
	peerConn
)

const (
	maxPeerConnections = 4096
	// maxUnclassified bounds the unclassified connections. The oldest is closed to admit a new one.
	maxUnclassified = 256
)

var (
	errTooManyPeers       = fmt.Errorf("other brokers already have %d connections", maxPeerConnections)
	errTooManyConnections = errors.New("too many connections")
)

// connCounts counts a server's connections by class. The server's lock guards it.
type connCounts struct {
	clients, peers         int
	clientsFrom, peersFrom map[netip.Addr]int
	unclassified           []*conn // oldest first
}

// connectionLimitsLocked returns the limits in force. Unless max.connections is set, it is lowered
// to leave file descriptors for the logs.
func (s *Server) connectionLimitsLocked() *settings.Connections {
	if md := s.Node.Metadata(); md != s.connLimitsOf {
		limits := settings.ForConnections(s.brokerLayers(md)...)
		if !limits.MaxIsSet {
			limits.Max = fdlimit.ForConnections(limits.Max, cmp.Or(s.limits.MaxOpenFiles, fdlimit.ForLogs(s.limits.MaxConnections)))
		}
		s.connLimits = &limits
		s.connLimitsOf = md
	}
	return s.connLimits
}

// mayBePeer reports whether the connection came in where other brokers do.
func (c *conn) mayBePeer() bool { return c.server.Clustered && c.listener.Name == "" }

// admit counts a connection that is not counted yet. It returns any other that must be closed to
// make room.
func (s *connCounts) admit(c *conn, limits *settings.Connections) (displaced *conn, err error) {
	if c.listener.Local {
		return nil, nil
	}
	if err := s.addClient(c, limits); err == nil || !c.mayBePeer() {
		return nil, err
	}
	if len(s.unclassified) == maxUnclassified {
		displaced = s.unclassified[0]
		s.unclassified = slices.Delete(s.unclassified, 0, 1)
	}
	c.class = unclassifiedConn
	s.unclassified = append(s.unclassified, c)
	return displaced, nil
}

func (s *connCounts) addClient(c *conn, limits *settings.Connections) error {
	if s.clients >= limits.Max {
		return fmt.Errorf("%w: clients have as many as max.connections, which is %d", errTooManyConnections, limits.Max)
	}
	if limit := limits.MaxFrom(c.ip); c.ip.IsValid() && s.clientsFrom[c.ip] >= limit {
		return fmt.Errorf("%w: %s has as many as max.connections.per.ip, which for it is %d", errTooManyConnections, c.ip, limit)
	}
	c.class = clientConn
	s.clients++
	s.clientsFrom[c.ip]++
	return nil
}

func (s *connCounts) addPeer(c *conn) error {
	if s.peers >= maxPeerConnections {
		return errTooManyPeers
	}
	c.class = peerConn
	s.peers++
	s.peersFrom[c.ip]++
	return nil
}

func (s *connCounts) remove(c *conn) {
	uncount := func(from map[netip.Addr]int) {
		from[c.ip]--
		if from[c.ip] == 0 {
			delete(from, c.ip)
		}
	}
	switch c.class {
	case localConn:
	case clientConn:
		s.clients--
		uncount(s.clientsFrom)
	case peerConn:
		s.peers--
		uncount(s.peersFrom)
	case unclassifiedConn:
		s.unclassified = slices.DeleteFunc(s.unclassified, func(other *conn) bool { return other == c })
	}
	c.class = localConn
}

// admitAddress counts the connection again, now by its address too. That could not be asked for
// when it was accepted, since a listener behind a proxy may have to wait for it.
func (c *conn) admitAddress() (err error) {
	s := c.server
	var displaced *conn
	if ip, parseErr := netip.ParseAddr(c.from.host); parseErr == nil {
		s.mu.Lock()
		s.connCounts.remove(c)
		c.ip = usualAddr(ip)
		displaced, err = s.connCounts.admit(c, s.connectionLimitsLocked())
		s.mu.Unlock()
	}
	if displaced != nil {
		displaced.closeWithReset()
	}
	switch {
	case err != nil:
		resetOnClose(c.Conn)
		return err
	case c.listener.Local || c.mayBePeer():
		return nil
	}
	return c.throttleConnection()
}

// usualAddr returns an address in the one form by which limits and quotas know it.
func usualAddr(addr netip.Addr) netip.Addr { return addr.Unmap().WithZone("") }

// classify decides a connection's class from the key of its first request. It moves a broker's
// connection to the peers' memory budget.
func (c *conn) classify(key int16) error {
	isPeer := peer.IsKey(key)
	err := c.recount(isPeer)
	switch {
	case err != nil:
		resetOnClose(c.Conn)
	case isPeer && c.in.memory.Size() == 0:
		c.account.Close()
		c.setMemoryBudget(c.server.peerMemory)
	case !isPeer && c.mayBePeer() && !c.from.trusted:
		err = c.throttleConnection()
	}
	return err
}

func (c *conn) recount(isPeer bool) error {
	if !isPeer && c.class != unclassifiedConn {
		return nil
	}
	s := c.server
	s.mu.Lock()
	defer s.mu.Unlock()
	s.connCounts.remove(c)
	if isPeer {
		return s.connCounts.addPeer(c)
	}
	return s.connCounts.addClient(c, s.connectionLimitsLocked())
}
