// Package peer is how one broker calls another on Kafka's port: the keys, the client and its login.
//
// Brokers reach each other on the port that clients use, under API keys far above Kafka's, which
// are not advertised. Package peerconn has the framing, and package server the side that answers.
package peer

import (
	"context"
	"net"

	"github.com/brokerkit/brokerkit/internal/peerconn"
)

// Key is the API key of a request between brokers. It says which part the request is for.
type Key = peerconn.Key

// The parts that talk to their peers.
const (
	ControllerKey   Key = 30000
	ReplicaKey      Key = 30001
	TransactionsKey Key = 30002
	SharesKey       Key = 30003
	TablesKey       Key = 30004
)

// The values of a response's status.
const (
	StatusOK     = peerconn.StatusOK
	StatusFailed = peerconn.StatusFailed
)

// IsKey reports whether an API key is in the range that brokers use among themselves.
func IsKey(key int16) bool { return key >= int16(ControllerKey) }

// Client carries one part's requests to other brokers.
type Client = peerconn.Client

// NewClient returns a client that opens its connections with dial.
func NewClient(key Key, dial func(ctx context.Context, network, addr string) (net.Conn, error)) *Client {
	return peerconn.NewClient(key, dial,
		"is stopping, expects TLS or SASL, or does not have this one's principal among the brokers' (inter.broker.principals)")
}

// IsHangUp reports whether err is the ordinary end of a connection.
func IsHangUp(err error) bool { return peerconn.IsHangUp(err) }
