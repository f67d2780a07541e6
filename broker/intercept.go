package broker

import (
	"context"
	"net"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit/broker/internal/server"
)

// ClientID is the client id of the requests behind [Broker.Produce], [Broker.Transact],
// [Broker.Follow] and the broker's other calls. Any client can claim it.
const ClientID = "brokerkit"

// Request is a client's request, as [Config.Intercept] sees it.
type Request struct {
	// Body has its version set. Changes to it take effect.
	Body       kmsg.Request
	ClientID   string
	RemoteAddr net.Addr
	// Principal is who the client has proved to be. The authorizer is asked afterwards.
	Principal string
}

// Verdict is what [Config.Intercept] wants done with a request. The zero value serves
// it as usual.
type Verdict struct {
	// Disconnect closes the connection, and the request has no effect.
	Disconnect bool
	// Response, unless nil, is the answer, and the request has no effect. Begin with the
	// request's ResponseKind.
	Response kmsg.Response
	// Amend, unless nil, may change the response before it is sent. The records of a
	// fetch are then copied through memory.
	Amend func(kmsg.Response)
	// LoseResponse lets the request take effect, and then closes the connection in place
	// of answering.
	LoseResponse bool
}

func interceptor(intercept func(context.Context, Request) Verdict) func(context.Context, server.Request) server.Verdict {
	if intercept == nil {
		return nil
	}
	return func(ctx context.Context, req server.Request) server.Verdict {
		return server.Verdict(intercept(ctx, Request(req)))
	}
}
