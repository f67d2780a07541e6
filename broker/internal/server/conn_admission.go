package server

import (
	"errors"
	"fmt"
	"slices"

	"github.com/brokerkit/brokerkit/broker/internal/peer"
	"github.com/brokerkit/brokerkit/internal/settings"
)

// A connClass is what a connection counts as.
//
// Other brokers come by the same port as clients, and show what they are only with their
// first request. So when clients have taken all their seats, a newcomer is let in on
// trial, and stays if it turns out to be a broker.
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
	// maxUnclassified bounds the connections on trial. The oldest gives way to a new one.
	maxUnclassified = 256
)

var errTooManyPeers = fmt.Errorf("other brokers already have %d connections", maxPeerConnections)

// connCounts counts a server's connections. The server's lock guards it.
type connCounts struct {
	maxClients, clients, peers int
	unclassified               []*conn // oldest first
}

// maxClients returns max.connections. Its default leaves descriptors for the logs.
func maxClients(limits settings.Broker, given map[string]string) int {
	const otherDescriptors = maxUnclassified + 256
	descriptors, known := descriptorLimit()
	if _, set := given["max.connections"]; set || !known {
		return limits.MaxConnections
	}
	return min(limits.MaxConnections, max(descriptors-limits.MaxOpenFiles-otherDescriptors, descriptors/4))
}

func (s *connCounts) errFull() error {
	return fmt.Errorf("%w, which is %d", errTooManyConnections, s.maxClients)
}

var errTooManyConnections = errors.New("clients have as many connections as max.connections")

// admit seats a new connection. It returns any that must be closed to make room.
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
		c.class, s.unclassified = unclassifiedConn, append(s.unclassified, c)
	}
	return displaced, nil
}

// reclassify gives a connection the seat of a client or of a peer.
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

// classify settles what a connection is, once its first request has shown its key.
// Brokers have a budget of their own, so that no client can hold up replication.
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
