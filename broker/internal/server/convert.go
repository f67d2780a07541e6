package server

import (
	"context"
	"net"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/controller"
)

// This file converts between the wire's values and ours.

func millis(ms int32) time.Duration { return time.Duration(ms) * time.Millisecond }

// unixMillis returns -1 for the zero time.
func unixMillis(t time.Time) int64 {
	if t.IsZero() {
		return -1
	}
	return t.UnixMilli()
}

// defaultAdminTimeout bounds an administrative request that sets no timeout, or
// one that is not positive, as some clients do by default.
const defaultAdminTimeout = 30 * time.Second

func adminContext(ctx context.Context, timeoutMillis int32) (context.Context, context.CancelFunc) {
	if timeoutMillis <= 0 {
		return context.WithTimeout(ctx, defaultAdminTimeout)
	}
	return context.WithTimeout(ctx, millis(timeoutMillis))
}

// convertIDs converts a list of broker ids. Only nil gives nil.
func convertIDs[To, From brokerkit.BrokerID | int32](ids []From) []To {
	if ids == nil {
		return nil
	}
	converted := make([]To, len(ids))
	for i, id := range ids {
		converted[i] = To(id)
	}
	return converted
}

// endpoint returns where the caller can reach a broker: on the listener of the same name
// as its own, if the broker has one.
func (c caller) endpoint(b controller.Broker) (e kmsg.MetadataResponseBroker, ok bool) {
	addr := b.Addr
	if c.listener != "" {
		addr = b.Listeners[c.listener]
	}
	// A broker checks its addresses before it registers.
	host, portText, _ := net.SplitHostPort(addr)
	port, _ := strconv.ParseInt(portText, 10, 32)
	return kmsg.MetadataResponseBroker{NodeID: int32(b.ID), Host: host, Port: int32(port), Rack: nullIfEmpty(b.Rack)}, addr != ""
}

// endpointOf is endpoint for a broker that may not be alive.
func (c caller) endpointOf(md *controller.Metadata, id brokerkit.BrokerID) (kmsg.MetadataResponseBroker, bool) {
	b, _ := md.Broker(id)
	return c.endpoint(b)
}
