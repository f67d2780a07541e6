package server

import (
	"context"
	"fmt"

	"github.com/brokerkit/brokerkit/broker/internal/peer"
	"github.com/brokerkit/brokerkit/internal/peerlimit"
)

func peerAPIs() []api {
	return []api{
		{key: int16(peer.ControllerKey), serve: (*Server).controllerPeer, cancelOnDisconnect: true},
		{key: int16(peer.ReplicaKey), serve: (*Server).replicaPeer, cancelOnDisconnect: true},
	}
}

// replicaCostPerByte covers the positions of a follower's request, its session and its answers.
const replicaCostPerByte = 4

// chargePeerRequest claims what a request will decode to in the part that it is for.
func (c *call) chargePeerRequest() error {
	cost := replicaCostPerByte * int64(len(c.payload))
	if c.api.key == int16(peer.ControllerKey) {
		cost = peerlimit.JSONCost(c.payload)
	}
	if cost > peerlimit.MaxCost {
		return fmt.Errorf("%s: %w", apiName(c.api.key), peerlimit.ErrTooLarge)
	}
	c.memory.SetLimit(peerlimit.MaxCost)
	c.memory.Spend(cost)
	return c.memory.Err()
}

func (s *Server) controllerPeer(ctx context.Context, c *call, out *output) error {
	reply, err := s.Node.Handle(ctx, c.payload)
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
