package server

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit/broker/internal/schema"
)

// SaslHandshake, versions 0 to 1.
//
// It chooses a SASL mechanism. The connection answers it itself during a login or a re-
// authentication, so the handler here sees only a client that needs neither.
//
//   - KIP-43: the handshake.
//   - KIP-152: the exchange goes on in SaslAuthenticate, from version 1.
var saslHandshakeAPI = api{
	key:        kmsg.SASLHandshake.Int16(),
	minVersion: 0,
	maxVersion: 1,
	layout:     schema.ParseLayout("s"),
	access:     openToAll,
	serve:      handle((*Server).saslHandshake),
}

func (s *Server) saslHandshake(_ context.Context, _ caller, _ *kmsg.SASLHandshakeRequest, resp *kmsg.SASLHandshakeResponse) {
	resp.ErrorCode = kerr.IllegalSaslState.Code
}
