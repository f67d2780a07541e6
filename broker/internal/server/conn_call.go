package server

import (
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit/broker/internal/membudget"
	"github.com/brokerkit/brokerkit/broker/internal/peer"
)

// A call is one request, from its decoding to its response.
type call struct {
	caller
	api servedAPI
	// serve is the API's, unless a verdict or a re-authentication has replaced it.
	serve         serveFunc
	correlationID int32
	arrived       time.Time
	allowance     membudget.Allowance

	// At most one of these is set: a Kafka request, a Produce once it has been appended, or the
	// message in a peer's request.
	request kmsg.Request
	produce *delayedProduce
	payload []byte
}

// caller is what is known of whoever sent a request.
type caller struct {
	clientID string
	host     string // its IP address
	// listener is the name of the listener that accepted the connection.
	listener  string
	principal string
	// formerPrincipal, unless empty, is an earlier spelling of its certificate's principal, which
	// Deny rules may still use.
	formerPrincipal string
	// trusted is set for the program that embeds the broker, and for other brokers. They may do anything.
	trusted bool
	// memory is the allowance of the request being served.
	memory *membudget.Allowance
	// usage is that request's, or nil if no quota applies to it.
	usage *usage
}

// readCall waits for a frame of so many bytes, and decodes it. If borrowed is set, the frame is not
// copied, and the call's byte fields are valid only until the next read.
func (c *conn) readCall(size int, borrowed bool, u *usage) (*call, error) {
	frame, err := c.in.take(size)
	if err != nil {
		return nil, err
	}
	next := &call{caller: c.from, arrived: time.Now()}
	next.allowance = c.account.NewAllowance(c.server.limits.MaxRequestMemory)
	next.memory = &next.allowance
	next.usage = u
	if !borrowed {
		if frame, err = c.in.retain(frame, &next.memory.Claim); err != nil {
			return nil, err
		}
	}
	c.account.BeginWork()
	defer c.account.EndWork()
	u.startWork()
	defer u.stopWork()
	return next, c.server.decodeRequest(frame, next)
}

// decodeRequest decodes a frame, without its size, into c. Byte fields of the call alias it.
//
//	key i16 | version i16 | correlation id i32 | client id | tags, if flexible | body
func (s *Server) decodeRequest(frame []byte, c *call) error {
	r := kbin.Reader{Src: frame}
	key, version := r.Int16(), r.Int16()
	c.correlationID = r.Int32()
	if id := r.NullableString(); id != nil {
		c.clientID = *id
	}
	if !r.Ok() {
		return errors.New("the request header is cut short")
	}
	var known bool
	c.api, known = s.apis[key]
	if !known {
		return fmt.Errorf("API key %d (%s) is not served", key, kmsg.NameForKey(key))
	}
	c.serve = c.api.serve
	supported := c.api.supports(version)
	if !supported && key != kmsg.ApiVersions.Int16() {
		return fmt.Errorf("%s is served at versions %d to %d, not %d", kmsg.NameForKey(key), c.api.minVersion, c.api.maxVersion, version)
	}
	if peer.IsKey(key) {
		c.payload = r.Src
		return c.chargePeerRequest()
	}

	c.request = kmsg.RequestForKey(key)
	c.request.SetVersion(version)
	if !supported {
		return nil // the body's layout is unknown, and the answer does not depend on it
	}
	if c.request.IsFlexible() {
		kmsg.SkipTags(&r)
	}
	if !r.Ok() {
		return errors.New("the request header's tags are cut short")
	}
	size, err := c.api.layout.EstimateDecodedSize(c.request, r.Src, s.limits.MaxRequestElements)
	if err == nil && !c.memory.Spend(size.Cost()+int64(len(c.clientID))) {
		return fmt.Errorf("%s: %w", kmsg.NameForKey(key), c.memory.Err())
	}
	if err == nil {
		err = c.request.ReadFrom(r.Src)
	}
	if err != nil {
		return fmt.Errorf("%s version %d does not decode: %w", kmsg.NameForKey(key), version, err)
	}
	return nil
}

// canServeInline reports whether the reader may serve the call itself. While it does, nobody
// watches for the client to hang up.
func (c *call) canServeInline() bool {
	return !c.api.cancelOnDisconnect || c.api.waitsBriefly != nil && c.api.waitsBriefly(c)
}
