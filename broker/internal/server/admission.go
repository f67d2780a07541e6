package server

import (
	"errors"
	"fmt"
	"slices"

	"github.com/brokerkit/brokerkit/broker/internal/peer"
	"github.com/brokerkit/brokerkit/internal/settings"
)

// A seat is what a connection counts as.
//
// Other brokers come by the same port as clients, and show what they are only with their
// first request. So when clients have taken all their seats, a newcomer is let in on
// trial, and stays if it turns out to be a broker.
type seat int8

const (
	// localSeat is for the broker's own program, and is not counted.
	localSeat seat = iota
	clientSeat
	trialSeat
	peerSeat
)

const (
	maxPeerConnections = 4096
	// maxTrials bounds the connections on trial. The oldest gives way to a new one.
	maxTrials = 256
)

var errTooManyPeers = fmt.Errorf("other brokers already have %d connections", maxPeerConnections)

// seats counts a server's connections. The server's lock guards it.
type seats struct {
	maxClients, clients, peers int
	trials                     []*conn // oldest first
}

// maxClients returns max.connections. Its default leaves descriptors for the logs.
func maxClients(limits settings.Broker, given map[string]string) int {
	const otherDescriptors = maxTrials + 256
	descriptors, known := descriptorLimit()
	if _, set := given["max.connections"]; set || !known {
		return limits.MaxConnections
	}
	return min(limits.MaxConnections, max(descriptors-limits.MaxOpenFiles-otherDescriptors, descriptors/4))
}

func (s *seats) errFull() error {
	return fmt.Errorf("%w, which is %d", errTooManyConnections, s.maxClients)
}

var errTooManyConnections = errors.New("clients have as many connections as max.connections")

// admit seats a new connection. It returns any that must be closed to make room.
func (s *seats) admit(c *conn, mayBePeer bool) (displaced *conn, err error) {
	switch {
	case c.listener.Local:
	case s.clients < s.maxClients:
		c.seat = clientSeat
		s.clients++
	case !mayBePeer:
		return nil, s.errFull()
	default:
		if len(s.trials) == maxTrials {
			displaced = s.trials[0]
			s.trials = slices.Delete(s.trials, 0, 1)
		}
		c.seat, s.trials = trialSeat, append(s.trials, c)
	}
	return displaced, nil
}

// move gives a connection the seat of a client or of a peer.
func (s *seats) move(c *conn, to seat) error {
	switch {
	case to == clientSeat && s.clients >= s.maxClients:
		return s.errFull()
	case to == clientSeat:
		s.clients++
	case s.peers >= maxPeerConnections:
		return errTooManyPeers
	default:
		s.peers++
	}
	s.vacate(c)
	c.seat = to
	return nil
}

func (s *seats) vacate(c *conn) {
	switch c.seat {
	case localSeat:
	case clientSeat:
		s.clients--
	case peerSeat:
		s.peers--
	case trialSeat:
		s.trials = slices.DeleteFunc(s.trials, func(other *conn) bool { return other == c })
	}
}

// identify settles what a connection is, once its first request has shown its key.
// Brokers have a budget of their own, so that no client can hold up replication.
func (c *conn) identify(key int16) error {
	to := clientSeat
	if peer.IsKey(key) {
		to = peerSeat
	} else if c.seat != trialSeat {
		return nil
	}
	s := c.server
	s.mu.Lock()
	err := s.seats.move(c, to)
	s.mu.Unlock()
	if err != nil {
		resetOnClose(c.Conn)
	} else if to == peerSeat && c.in.memory.size() == 0 {
		c.account.close()
		c.bankWith(s.peerMemory)
	}
	return err
}
