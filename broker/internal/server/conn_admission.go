package server

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/brokerkit/brokerkit/broker/internal/peer"
	"github.com/brokerkit/brokerkit/internal/fdlimit"
	"github.com/brokerkit/brokerkit/internal/settings"
)

// A connClass says which limit a connection counts against.
//
// Other brokers use the same port as clients, and show what they are only with their first
// request. So when clients have reached max.connections, a new connection is still accepted, as
// unclassified. It stays if it turns out to be a broker, or if there is room for a client by then.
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

var errTooManyPeers = fmt.Errorf("other brokers already have %d connections", maxPeerConnections)

// connCounts counts a server's connections by class. The server's lock guards it.
type connCounts struct {
	maxClients, clients, peers int
	unclassified               []*conn // oldest first
}

// maxClients returns max.connections. Unless that is set, it is lowered to leave file descriptors
// for the logs.
func maxClients(limits settings.Broker, given map[string]string) int {
	if _, set := given["max.connections"]; set {
		return limits.MaxConnections
	}
	return fdlimit.ForConnections(limits.MaxConnections, cmp.Or(limits.MaxOpenFiles, fdlimit.ForLogs(limits.MaxConnections)))
}

func (s *connCounts) errFull() error {
	return fmt.Errorf("%w, which is %d", errTooManyConnections, s.maxClients)
}

var errTooManyConnections = errors.New("clients have as many connections as max.connections")

// admit counts a new connection. It returns any other that must be closed to make room.
func (s *connCounts) admit(c *conn, mayBePeer bool) (displaced *conn, err error) {
	switch {
	case c.listener.Local:
	case s.clients < s.maxClients:
		c.class = clientConn
		s.clients++
	case !mayBePeer:
		return nil, s.errFull()
	default:
		if len(s.unclassified) == maxUnclassified {
			displaced = s.unclassified[0]
			s.unclassified = slices.Delete(s.unclassified, 0, 1)
		}
		c.class = unclassifiedConn
		s.unclassified = append(s.unclassified, c)
	}
	return displaced, nil
}

// reclassify counts a connection as a client's or as a peer's.
func (s *connCounts) reclassify(c *conn, to connClass) error {
	switch {
	case to == clientConn && s.clients >= s.maxClients:
		return s.errFull()
	case to == clientConn:
		s.clients++
	case s.peers >= maxPeerConnections:
		return errTooManyPeers
	default:
		s.peers++
	}
	s.remove(c)
	c.class = to
	return nil
}

func (s *connCounts) remove(c *conn) {
	switch c.class {
	case localConn:
	case clientConn:
		s.clients--
	case peerConn:
		s.peers--
	case unclassifiedConn:
		s.unclassified = slices.DeleteFunc(s.unclassified, func(other *conn) bool { return other == c })
	}
}

// classify decides a connection's class from the key of its first request. It moves a broker's
// connection to the peers' memory budget.
func (c *conn) classify(key int16) error {
	to := clientConn
	if peer.IsKey(key) {
		to = peerConn
	} else if c.class != unclassifiedConn {
		return nil
	}
	s := c.server
	s.mu.Lock()
	err := s.connCounts.reclassify(c, to)
	s.mu.Unlock()
	if err != nil {
		resetOnClose(c.Conn)
	} else if to == peerConn && c.in.memory.Size() == 0 {
		c.account.Close()
		c.setMemoryBudget(s.peerMemory)
	}
	return err
}
