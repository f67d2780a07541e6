package server

import (
	"context"
	"fmt"

	"github.com/brokerkit/brokerkit/broker/internal/peer"
	"github.com/brokerkit/brokerkit/internal/peerlimit"
)

// PeerControl, PeerFetch, PeerTransactions, PeerShares and PeerTables, version 0, are the requests between brokers.
// They are not Kafka's: package peer has their framing, and the part that each is for decodes its payload.
var (
	peerControlAPI = api{
		key:                int16(peer.ControllerKey),
		peerName:           "PeerControl",
		payloadCost:        peerlimit.JSONCost,
		access:             peersOnly,
		cancelOnDisconnect: true,
		serve:              (*Server).controllerPeer,
	}
	peerFetchAPI = api{
		key:                int16(peer.ReplicaKey),
		peerName:           "PeerFetch",
		payloadCost:        peerlimit.ReplicaCost,
		access:             peersOnly,
		cancelOnDisconnect: true,
		// A follower ends its own long poll, by sending the next.
		waitsBriefly: func(*call) bool { return true },
		serve:        (*Server).replicaPeer,
	}
	peerTransactionsAPI = api{
		key:                int16(peer.TransactionsKey),
		peerName:           "PeerTransactions",
		payloadCost:        peerlimit.TransactionsCost,
		access:             peersOnly,
		cancelOnDisconnect: true,
		serve:              (*Server).transactionsPeer,
	}
	peerSharesAPI = api{
		key:                int16(peer.SharesKey),
		peerName:           "PeerShares",
		payloadCost:        peerlimit.SharesCost,
		access:             peersOnly,
		cancelOnDisconnect: true,
		serve:              (*Server).sharesPeer,
	}
	peerTablesAPI = api{
		key:                int16(peer.TablesKey),
		peerName:           "PeerTables",
		payloadCost:        peerlimit.TablesCost,
		access:             peersOnly,
		cancelOnDisconnect: true,
		// It gives up on a partition after a second.
		waitsBriefly: func(*call) bool { return true },
		serve:        (*Server).tablesPeer,
	}
)

// chargePeerRequest claims the memory that a peer's request will take once it is decoded.
func (c *call) chargePeerRequest() error {
	cost := c.api.payloadCost(c.payload)
	if cost > peerlimit.MaxCost {
		return fmt.Errorf("%s: %w", c.api.name(), peerlimit.ErrTooLarge)
	}
	c.memory.SetLimit(peerlimit.MaxCost)
	c.memory.Spend(cost)
	return c.memory.Err()
}

func (s *Server) controllerPeer(ctx context.Context, c *call, out *output) error {
	return answerPeer(ctx, c, out, s.Node.Handle)
}

func (s *Server) transactionsPeer(ctx context.Context, c *call, out *output) error {
	return answerPeer(ctx, c, out, s.Transactions.Handle)
}

func (s *Server) sharesPeer(ctx context.Context, c *call, out *output) error {
	return answerPeer(ctx, c, out, s.Shares.Handle)
}

func (s *Server) tablesPeer(ctx context.Context, c *call, out *output) error {
	return answerPeer(ctx, c, out, s.Tables.Handle)
}

func answerPeer(ctx context.Context, c *call, out *output, handle func(context.Context, []byte) ([]byte, error)) error {
	reply, err := handle(ctx, c.payload)
	if err != nil {
		return out.addPeerReply(c.correlationID, peer.StatusFailed, []byte(err.Error()))
	}
	return out.addPeerReply(c.correlationID, peer.StatusOK, reply)
}

func (s *Server) replicaPeer(ctx context.Context, c *call, out *output) error {
	out.body.AddBytes([]byte{peer.StatusOK})
	if err := s.Replicas.Handle(ctx, c.payload, &out.body); err != nil {
		out.body.Reset()
		return out.addPeerReply(c.correlationID, peer.StatusFailed, []byte(err.Error()))
	}
	return out.sendBody(c.correlationID, false)
}

func (o *output) addPeerReply(correlationID int32, status byte, reply []byte) error {
	start := len(o.buf)
	o.buf = append(append(appendHeader(o.buf, correlationID, false), status), reply...)
	return setSize(o.buf[start:], int64(len(o.buf)-start))
}
