package server

import (
	"context"
	"fmt"

	"github.com/twmb/franz-go/pkg/kbin"

	"github.com/brokerkit/brokerkit/internal/peerlimit"
)

// PeerKey says which part of a broker a peer's request is for. These keys are far
// above Kafka's, and are not advertised. The request has the header of a Kafka
// request that is not flexible, followed by the part's own message. The response is
//
//	size i32 | correlation id i32 | status i8 | the part's reply, or an error's text
type PeerKey int16

// The parts that talk to their peers.
const (
	ControllerKey PeerKey = 30000
	ReplicaKey    PeerKey = 30001
)

const (
	peerOK     = 0
	peerFailed = 1
)

func isPeerKey(key int16) bool { return key >= int16(ControllerKey) }

func peerAPIs() []api {
	return []api{
		{key: int16(ControllerKey), serve: (*Server).controllerPeer, abandoned: true},
		{key: int16(ReplicaKey), serve: (*Server).replicaPeer, abandoned: true},
	}
}

// replicaCostPerByte covers the positions of a follower's request, its session and its answers.
const replicaCostPerByte = 4

// payForPeerRequest claims what a request will decode to in the part that it is for.
func (c *call) payForPeerRequest() error {
	cost := replicaCostPerByte * int64(len(c.payload))
	if c.api.key == int16(ControllerKey) {
		cost = peerlimit.JSONCost(c.payload)
	}
	if cost > peerlimit.MaxCost {
		return fmt.Errorf("%s: %w", apiName(c.api.key), peerlimit.ErrTooLarge)
	}
	c.memory.most = peerlimit.MaxCost
	c.memory.spend(cost)
	return c.memory.err
}

func (s *Server) controllerPeer(ctx context.Context, c *call, out *output) error {
	reply, err := s.Node.Handle(ctx, c.payload)
	if err != nil {
		return out.addPeerReply(c.correlationID, peerFailed, []byte(err.Error()))
	}
	return out.addPeerReply(c.correlationID, peerOK, reply)
}

func (s *Server) replicaPeer(ctx context.Context, c *call, out *output) error {
	out.body.AddBytes([]byte{peerOK})
	if err := s.Replicas.Handle(ctx, c.payload, &out.body); err != nil {
		out.body.Reset()
		return out.addPeerReply(c.correlationID, peerFailed, []byte(err.Error()))
	}
	return out.sendBody(c.correlationID, false)
}

func (o *output) addPeerReply(correlationID int32, status byte, reply []byte) error {
	start := len(o.buf)
	o.buf = append(append(appendHeader(o.buf, correlationID, false), status), reply...)
	return setSize(o.buf[start:], int64(len(o.buf)-start))
}

func appendPeerRequest(dst []byte, key PeerKey, payload []byte) []byte {
	const header = 2 + 2 + 4 + 2
	dst = kbin.AppendInt32(dst, int32(header+len(payload)))
	dst = kbin.AppendInt16(kbin.AppendInt16(dst, int16(key)), 0)
	dst = kbin.AppendNullableString(kbin.AppendInt32(dst, 0), nil)
	return append(dst, payload...)
}
