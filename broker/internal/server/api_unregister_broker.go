package server

import (
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker/internal/schema"
	"github.com/brokerkit/brokerkit/controller"
)

// UnregisterBroker, version 0.
//
// It has the controller forget a broker that is down, until it starts again.
//
//   - KIP-631: the request.
var unregisterBrokerAPI = api{
	key:          kmsg.UnregisterBroker.Int16(),
	minVersion:   0,
	maxVersion:   0,
	layout:       schema.ParseLayout("4"),
	requestNeeds: onCluster(brokerkit.OpAlter),
	serve:        handle((*Server).unregisterBroker),
}

// unregisterFormat is the first format in which a broker can be unregistered.
const unregisterFormat = 2

func (s *Server) unregisterBroker(ctx context.Context, _ caller, req *kmsg.UnregisterBrokerRequest, resp *kmsg.UnregisterBrokerResponse) {
	ctx, cancel := context.WithTimeout(ctx, defaultAdminTimeout)
	defer cancel()
	md := s.Node.Metadata()
	id := brokerkit.BrokerID(req.BrokerID)
	registered := slices.ContainsFunc(slices.Concat(md.Brokers, md.Down), func(b controller.Broker) bool { return b.ID == id })
	err := refuse(kerr.BrokerIDNotRegistered, "broker %d is not registered", id)
	// An older format lists no broker that is down, and the controller's refusal names the remedy.
	if registered || md.Format < unregisterFormat {
		err = s.Node.UnregisterBroker(ctx, id)
	}
	resp.ErrorCode, resp.ErrorMessage = s.errorCodeAndMessage(err)
}
