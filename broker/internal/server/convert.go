package server

import (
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

// textOf returns a nullable string's text, or nothing.
func textOf(s *string) string {
	if s == nil {
		return ""
	}
	return *s
}

// nullIfEmpty is the reverse of textOf.
func nullIfEmpty(s string) *string {
	if s == "" {
		return nil
	}
	return &s
}
