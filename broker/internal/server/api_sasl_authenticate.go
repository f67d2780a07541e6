package server

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit/broker/internal/schema"
)

// SaslAuthenticate, versions 0 to 2.
//
// It carries one message of a SASL exchange. The connection answers it itself during a login or a
// re-authentication, so the handler here sees only a client that needs neither.
//
//   - KIP-152: the request.
//   - KIP-368: the session's lifetime, from version 1.
var saslAuthenticateAPI = api{
	key:        kmsg.SASLAuthenticate.Int16(),
	minVersion: 0,
	maxVersion: 2,
	layout:     schema.ParseLayout("b"),
	access:     openToAll,
	serve:      handle((*Server).saslAuthenticate),
}

func (s *Server) saslAuthenticate(_ context.Context, _ caller, _ *kmsg.SASLAuthenticateRequest, resp *kmsg.SASLAuthenticateResponse) {
	resp.ErrorCode, resp.ErrorMessage = kerr.IllegalSaslState.Code, new("this connection needs no more authentication")
}
